"""Blackrock's CereStim R96, with micro-stimulation modules."""

import json
import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Any, ClassVar

from topojax_hardware.devices.base import Electrical, numbered
from topojax_hardware.doses import CATHODIC_FIRST, Train, exact, nearest
from topojax_hardware.errors import InputError

MAX_PATTERNS = 15
MIN_WIDTH_US, MIN_GAP_US, MAX_US = 44, 53, 65535


class CereStim(Electrical, frozen=True, kw_only=True, tag="cerestim"):
    channel_names: ClassVar[Mapping[int, str]] = numbered(96)
    max_steps: ClassVar[int] = 215
    max_pulses: ClassVar[int] = 255

    modules: int
    """Current modules: one for each electrode that fires at once."""
    simulated: bool = False

    def __post_init__(self) -> None:
        self.require_one_of("current_step_ua", (1,))
        self.require_one_of("modules", range(1, 17))

    @property
    def tick_us(self) -> Fraction:
        return Fraction(1)

    @property
    def max_contacts(self) -> int:
        return self.modules

    def timing_us(self, train: Train) -> tuple[Fraction, Fraction]:
        frequency_hz = math.floor(exact(train.frequency_hz))
        self.within("frequency_hz", frequency_hz, 4, 5000)
        width_us, period_us = self.width_us(train.phase_width_us), Fraction(10**6, frequency_hz)
        gap_us = nearest(train.gap_us or 0, self.tick_us)
        self.within("phase_width_us", width_us, MIN_WIDTH_US, MAX_US)
        self.within("gap_us", gap_us, MIN_GAP_US, MAX_US)
        between_us = period_us - 2 * width_us - gap_us
        self.within("The time between pulses in µs", between_us, MIN_GAP_US, MAX_US)
        return gap_us, period_us

    def script(self, trains: Mapping[str, Train]) -> dict[str, Any]:
        """Patterns by br_stimpy's argument names, and the group of electrodes that plays them."""
        distinct = list(dict.fromkeys(trains.values()))
        if len(distinct) > MAX_PATTERNS:
            raise InputError(
                f"The contacts have {len(distinct)} different doses, and a CereStim holds "
                f"{MAX_PATTERNS}. Give two of them the same."
            )
        patterns = [
            {
                "configID": number,
                # By name: the vendor's C++ and MATLAB interfaces number the two differently.
                "afcf": f"wf_{'cathodic' if train.polarity == CATHODIC_FIRST else 'anodic'}_first",
                "pulses": train.pulses,
                "amp1": round(train.current_ua),
                "amp2": round(train.current_ua),
                "width1": round(train.phase_width_us),
                "width2": round(train.phase_width_us),
                "frequency": round(train.frequency_hz),
                "interphase": round(train.gap_us or 0),
            }
            for number, train in enumerate(distinct, 1)
        ]
        group = [
            {"electrode": int(channel), "configID": distinct.index(train) + 1}
            for channel, train in trains.items()
        ]
        return {"patterns": patterns, "group": group, "trigger": "trigger_rising"}

    def files(self, trains: Mapping[str, Train], lockout_ms: float) -> dict[str, str]:
        return {"cerestim.json": json.dumps(self.script(trains), indent=1) + "\n"}
