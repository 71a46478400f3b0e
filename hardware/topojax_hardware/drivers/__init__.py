"""The stimulators that topojax can program and arm. None has met real hardware."""

import logging
from typing import Protocol

from topojax_hardware.rig import Rig
from topojax_hardware.safety import Program

log = logging.getLogger("topojax_hardware")
"""Has each line that was `commanded`, and apart from it what was `confirmed` by reading back."""


class Stimulator(Protocol):
    """A connected device. Use it through `arming.armed`. No method fires; only a trigger does."""

    def check(self, rig: Rig) -> None:
        """Refuse, changing nothing, unless this is the device that `rig` states, and it is free."""

    def arm(self, program: Program) -> None:
        """Replace what the device holds by `program`, read it back, and wait for triggers."""

    def disarm(self) -> None:
        """Leave no channel that a trigger would fire. Return only once that is confirmed."""

    def close(self) -> None: ...
