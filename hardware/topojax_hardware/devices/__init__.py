"""Each stimulator's settings, what it can deliver, and its program as text. Nothing connects."""

from topojax_hardware.devices.base import Electrical
from topojax_hardware.devices.cerestim import CereStim
from topojax_hardware.devices.opto import OptoArray
from topojax_hardware.devices.rhx import IntanRhx
from topojax_hardware.devices.ripple import Ripple

Device = IntanRhx | CereStim | Ripple | OptoArray

__all__ = ["CereStim", "Device", "Electrical", "IntanRhx", "OptoArray", "Ripple"]
