"""What stimulators share. Rounding never adds current, pulses or frequency to what was planned."""

from collections.abc import Mapping
from fractions import Fraction
from typing import ClassVar

from topojax_hardware.doses import Train, exact, nearest
from topojax_hardware.errors import InputError
from topojax_hardware.records import Record

MAX_ROUNDING_LOSS = 0.1
"""A dose that loses more than this share is no longer the one that the predictions are for."""


class Settings(Record, frozen=True, kw_only=True, tag_field="kind"):
    """A rig file's [stimulator]."""

    channel_names: ClassVar[Mapping[int, str]]
    """The device's own name for each of its channels, by number."""

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    def within(self, name: str, value: float | Fraction, low: float, high: float) -> None:
        if not low <= value <= high:
            raise InputError(
                f"{name} comes to {float(value):.9g}, and {self.kind} can do {low:g} to {high:g}. "
                "Change the plan's dose, or the rig file's settings."
            )


class Electrical(Settings, frozen=True, kw_only=True):
    max_steps: ClassVar[int]
    max_pulses: ClassVar[int]

    current_step_ua: float

    @property
    def tick_us(self) -> Fraction:
        raise NotImplementedError

    @property
    def max_contacts(self) -> int:
        return len(self.channel_names)

    def timing_us(self, train: Train) -> tuple[Fraction | None, Fraction]:
        """The gap and the period that the device makes of `train`, or a refusal."""
        raise NotImplementedError

    def width_us(self, requested_us: float) -> Fraction:
        width_us = nearest(requested_us, self.tick_us)
        if not width_us:
            raise InputError(
                f"phase_width_us is {requested_us:g}, under the {float(self.tick_us):.3g} µs that "
                f"{self.kind} counts in. Give the width in microseconds."
            )
        return width_us

    def deliver(self, train: Train) -> Train:
        """`train` in whole steps and ticks."""
        step_ua = exact(self.current_step_ua)
        steps = exact(train.current_ua) // step_ua
        self.within(
            f"The current in steps of {self.current_step_ua:g} µA", steps, 1, self.max_steps
        )
        self.within("The number of pulses", train.pulses, 1, self.max_pulses)
        width_us = self.width_us(train.phase_width_us)
        delivered = train.rounded(steps * step_ua, width_us, *self.timing_us(train))
        if delivered.pulse_us * delivered.frequency_hz >= 1e6:
            raise InputError(
                f"Pulses of {delivered.pulse_us:g} µs run into each other at "
                f"{delivered.frequency_hz:g} Hz. Use a shorter pulse or a lower frequency."
            )
        for name in ("current_ua", "frequency_hz"):
            asked, given = getattr(train, name), getattr(delivered, name)
            if given < (1 - MAX_ROUNDING_LOSS) * asked:
                raise InputError(
                    f"{name} {asked:g} would become {given:g} in the steps of {self.kind}, too "
                    "far from what was predicted. Use finer steps, or plan on whole ones."
                )
        return delivered


def numbered(count: int) -> dict[int, str]:
    return {number: str(number) for number in range(1, count + 1)}
