"""Plan brain stimulation in simulation. The public names are listed in `__init__.pyi`."""

import lazy_loader

from topojax_hardware import InputError as InputError
from topojax_hardware import LimitError as LimitError
from topojax_hardware import Limits as Limits
from topojax_hardware import Plan as Plan
from topojax_hardware import __version__ as __version__
from topojax_hardware.arrays import ArrayMap as ArrayMap
from topojax_hardware.arrays import load_array as load_array
from topojax_hardware.rig import Rig as Rig

# Names load on first use, so that `topojax --help` does not wait for JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
