"""Devices to rehearse on. They fail as the real ones' source says they do, silently too."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from topojax_hardware.devices import CereStim, IntanRhx
from topojax_hardware.errors import InputError
from topojax_hardware.rig import Rig
from topojax_hardware.simulated.cerestim import SimulatedCereStim
from topojax_hardware.simulated.common import Faults, Fired
from topojax_hardware.simulated.rhx import SimulatedRhx

__all__ = ["Faults", "Fired", "SimulatedCereStim", "SimulatedRhx", "simulate"]


@contextmanager
def simulate(rig: Rig, port: int = 0) -> Iterator[SimulatedRhx | SimulatedCereStim]:
    """The device that `rig` states. RHX listens on loopback, by default on a free port."""
    stated = rig.stimulator
    if isinstance(stated, IntanRhx):
        with closing(SimulatedRhx(stated, port)) as server:
            yield server
    elif isinstance(stated, CereStim):
        yield SimulatedCereStim(stated)
    else:
        raise InputError(f"There is no simulated {stated.kind}. Use intan-rhx or cerestim.")
