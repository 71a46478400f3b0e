"""NWB, through pynwb, which is an extra."""

from importlib.util import find_spec

from topojax_hardware import InputError

if find_spec("pynwb") is None:
    raise InputError("NWB files need pynwb. Install it with: pip install 'topojax[nwb]'")

from topojax.data.responses.nwb.read import open_stack
from topojax.data.responses.nwb.write import write_nwb

__all__ = ["open_stack", "write_nwb"]
