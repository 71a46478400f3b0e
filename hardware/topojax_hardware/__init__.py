"""The rig side of topojax: arrays, plans, safety limits and stimulators. Imports without JAX."""

from topojax_hardware.arming import armed, connect
from topojax_hardware.arrays import ArrayMap, load_array, load_arrays, save_array
from topojax_hardware.errors import DeviceError, InputError, LimitError, MayBeArmedError
from topojax_hardware.ledger import Ledger
from topojax_hardware.limits import Limits
from topojax_hardware.plan import Condition, Contact, ImageSequence, Plan, Prediction
from topojax_hardware.rig import Rig
from topojax_hardware.safety import Program, programs
from topojax_hardware.version import __version__

__all__ = [
    "ArrayMap",
    "Condition",
    "Contact",
    "DeviceError",
    "ImageSequence",
    "InputError",
    "Ledger",
    "LimitError",
    "Limits",
    "MayBeArmedError",
    "Plan",
    "Prediction",
    "Program",
    "Rig",
    "__version__",
    "armed",
    "connect",
    "load_array",
    "load_arrays",
    "programs",
    "save_array",
]
