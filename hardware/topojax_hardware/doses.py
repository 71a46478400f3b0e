"""What one contact is asked for, and what it delivers: a train of pulses, or a flash of light."""

import math
from fractions import Fraction

import msgspec

from topojax_hardware.errors import InputError
from topojax_hardware.records import Record

CATHODIC_FIRST, ANODIC_FIRST = "cathodic-first", "anodic-first"


class Train(Record, frozen=True, kw_only=True):
    """Biphasic pulses. Both phases have this current and this width, so they always balance."""

    current_ua: float
    phase_width_us: float
    gap_us: float | None
    """None where the device chooses it."""
    frequency_hz: float
    pulses: int
    train_ms: float
    """As delivered, from the start of the first pulse to the end of the last."""
    polarity: str

    @property
    def pulse_us(self) -> float:
        return 2 * self.phase_width_us + (self.gap_us or 0)

    @property
    def charge_nc(self) -> float:
        """In one phase of one pulse."""
        return self.current_ua * self.phase_width_us / 1000

    @property
    def train_charge_uc(self) -> float:
        """In all first phases of the train."""
        return self.charge_nc * self.pulses / 1000

    @property
    def settings(self) -> dict[str, float | str | None]:
        return {**msgspec.structs.asdict(self), "charge_nc": self.charge_nc}

    def rounded(
        self, current_ua: Fraction, width_us: Fraction, gap_us: Fraction | None, period_us: Fraction
    ) -> "Train":
        """As many pulses of the same polarity, with the values that a device can make."""
        span_us = (self.pulses - 1) * period_us + 2 * width_us + (gap_us or 0)
        return msgspec.structs.replace(
            self,
            current_ua=float(current_ua),
            phase_width_us=float(width_us),
            gap_us=None if gap_us is None else float(gap_us),
            frequency_hz=float(10**6 / period_us),
            train_ms=float(span_us / 1000),
        )


class Flash(Record, frozen=True, kw_only=True):
    """Steady light from one LED."""

    power_mw: float
    duration_ms: float
    fraction: float | None = None
    """Of the driver's full output. A plan asks for none."""

    @property
    def settings(self) -> dict[str, float | str | None]:
        return msgspec.structs.asdict(self)


class Output(Record, frozen=True, kw_only=True):
    """One contact: its channel on the array map and on the stimulator, and its dose."""

    channel: int
    device_channel: str
    requested: Train | Flash
    delivered: Train | Flash


class Waveform(Record, frozen=True, kw_only=True):
    """A rig file's [waveform]: all of a train but the current and frequency, which a plan gives."""

    phase_width_us: float
    gap_us: float
    polarity: str
    train_ms: float
    min_rest_ms: float
    """The least time from the end of one train to the start of the next."""

    def __post_init__(self) -> None:
        self.require_positive("phase_width_us", "train_ms", "min_rest_ms")
        if self.gap_us != 0:
            self.require_positive("gap_us")
        self.require_one_of("polarity", (CATHODIC_FIRST, ANODIC_FIRST))

    def train(self, current_ua: float, frequency_hz: float) -> Train:
        """The train that is asked for, with one pulse for each whole period."""
        pulses = math.floor(exact(self.train_ms) * exact(frequency_hz) / 1000)
        if pulses < 1:
            raise InputError(
                f"{frequency_hz:g} Hz gives no whole period in a train of {self.train_ms:g} ms. "
                "Use a higher frequency or a longer train."
            )
        return Train(
            current_ua=current_ua,
            phase_width_us=self.phase_width_us,
            gap_us=self.gap_us,
            frequency_hz=frequency_hz,
            pulses=pulses,
            train_ms=self.train_ms,
            polarity=self.polarity,
        )


class Light(Record, frozen=True, kw_only=True):
    """A rig file's [light]."""

    duration_ms: float
    min_rest_ms: float
    """The least time from the end of one flash to the start of the next."""
    calibration: str
    """A table of channel, fraction and power_mw."""

    def __post_init__(self) -> None:
        self.require_positive("duration_ms", "min_rest_ms")


def exact(value: float) -> Fraction:
    """The decimal that was typed, so that 0.3 is three whole steps of 0.1."""
    return Fraction(f"{value:.12g}")


def nearest(value: float, step: Fraction) -> Fraction:
    """The nearest whole number of steps."""
    return math.floor(exact(value) / step + Fraction(1, 2)) * step
