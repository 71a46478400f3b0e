"""Ripple's stimulating front ends, as a string for xippmex. topojax never connects to one."""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import ClassVar

from topojax_hardware.devices.base import Electrical, numbered
from topojax_hardware.doses import CATHODIC_FIRST, Train, exact

CLOCK_HZ = 30000


class Ripple(Electrical, frozen=True, kw_only=True, tag="ripple"):
    channel_names: ClassVar[Mapping[int, str]] = numbered(512)
    max_steps: ClassVar[int] = 127
    max_pulses: ClassVar[int] = 4095

    def __post_init__(self) -> None:
        self.require_one_of("current_step_ua", (1, 2, 5, 10, 20))

    @property
    def tick_us(self) -> Fraction:
        return Fraction(10**6, CLOCK_HZ)

    def timing_us(self, train: Train) -> tuple[None, Fraction]:
        # Whole Hz, and no faster than planned whichever way xippmex rounds the period to ticks.
        frequency_hz = CLOCK_HZ // math.ceil(CLOCK_HZ / exact(train.frequency_hz))
        self.within("frequency_hz", frequency_hz, 1, CLOCK_HZ)
        return None, Fraction(10**6, frequency_hz)

    def command(self, trains: Mapping[str, Train]) -> str:
        """The argument of xippmex('stim', ...), which fires at once."""
        rows = [self._fields(channel, train) for channel, train in trains.items()]
        return "".join(f"{name}={','.join(row[name] for row in rows)},;" for name in rows[0])

    def _fields(self, channel: str, train: Train) -> dict[str, str]:
        # Rounded up to a microsecond, so that the last period is whole.
        length_us = math.ceil(Fraction(10**6 * train.pulses, round(train.frequency_hz)))
        return {
            "Elect": channel,
            "TL": f"{length_us / 1000:.3f}",
            "Freq": f"{train.frequency_hz:.0f}",
            "Dur": f"{train.phase_width_us / 1000:.3f}",
            "Amp": f"{train.current_ua / self.current_step_ua:.0f}",
            "TD": "0.000",
            "FS": "0.00",
            "PL": "1" if train.polarity == CATHODIC_FIRST else "0",
        }

    def files(self, trains: Mapping[str, Train], lockout_ms: float) -> dict[str, str]:
        script = (
            "% Amp counts steps. At any other step size than step_ua the current is wrong: set\n"
            "% the front end's resolution to it, and measure the current on the bench.\n"
            "% This file sends nothing. xippmex('stim', stim_string) fires one train at once.\n"
            f"step_ua = {self.current_step_ua:g};\n"
            f"stim_string = '{self.command(trains)}';\n"
        )
        return {"ripple_stim.m": script}
