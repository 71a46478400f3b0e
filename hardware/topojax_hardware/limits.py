"""Safety limits on a dose. They refuse; they never clip."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from topojax_hardware.checks import positive
from topojax_hardware.errors import InputError, LimitError


class Limits(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Upper limits for searches and plans. The defaults are cautious, not a safety certificate."""

    max_current_ua: float = 100.0
    max_frequency_hz: float = 300.0
    max_power_mw: float = 11.0
    max_volume_ul: float = 1.0
    max_summed_charge_nc: float = 144.0
    """Charge in one phase, summed over simultaneous contacts."""
    phase_width_us: float = 170.0
    """The width at which current is counted as charge. It does not set the rig's waveform."""

    def __post_init__(self) -> None:
        for name, value in msgspec.structs.asdict(self).items():
            if value is not None or name in Limits.__struct_fields__:
                msgspec.structs.force_setattr(self, name, positive(name, value))

    @property
    def per_contact(self) -> dict[str, float]:
        """The limit on each setting of one contact, by the setting's name."""
        return {
            "current_ua": self.max_current_ua,
            "frequency_hz": self.max_frequency_hz,
            "power_mw": self.max_power_mw,
            "volume_ul": self.max_volume_ul,
        }

    def charge_nc(self, current_ua: Any) -> Any:
        """The charge in one phase of a pulse."""
        return current_ua * self.phase_width_us / 1000

    def check_value(self, name: str, value: float) -> None:
        """Refuse one setting of one contact if it is over its limit."""
        limit = self.per_contact[name]
        if not value >= 0:
            raise InputError(f"{name} is {value:g}. Give a number from 0 to {limit:g}.")
        if value > limit:
            raise LimitError(
                f"{name} is {value:.9g}, above the limit of {limit:g}. Lower it: larger doses are "
                "for pictures only, unless your lab's own Limits allow them."
            )

    def check(self, doses: Sequence[Mapping[str, float]]) -> None:
        """Refuse the doses of simultaneous contacts if one, or their sum, is over its limit."""
        for dose in doses:
            for name, value in dose.items():
                self.check_value(name, value)
        summed_nc = self.charge_nc(sum(dose.get("current_ua", 0) for dose in doses))
        if summed_nc > self.max_summed_charge_nc:
            raise LimitError(
                f"The contacts sum to {summed_nc:.9g} nC a phase at {self.phase_width_us:g} µs, "
                f"above the limit of {self.max_summed_charge_nc:g} nC. Use less current."
            )


class RigLimits(Limits, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A plan's limits, and those that need a rig's waveform. These are a limits file's keys."""

    max_charge_nc: float = 20.0
    """Charge in one phase of one contact. The default is for SIROF electrodes only."""
    max_train_ms: float = 1000.0
    max_duty_cycle: float = 0.5
    """The share of time in trains or light, when they follow each other as fast as they may."""
    min_spacing_mm: float = 1.2
    """Manhattan distance between electrodes that fire together."""
    max_light_ms: float = 200.0
    max_leds: float = 1.0
    max_cumulative_charge_uc: float | None = None
    """Charge of all first phases that one electrode has passed, as the ledger counts it."""
    max_temperature_rise_c: float | None = None
    """Light stops for good when a thermistor is this much warmer than at the start."""
    max_temperature_c: float = 39.0
    """Or this warm at all, since each task takes its own start and those could creep up."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_duty_cycle > 1:
            raise InputError(f"max_duty_cycle is {self.max_duty_cycle:g}. Give a share up to 1.")

    @property
    def for_plans(self) -> Limits:
        return Limits(**{name: getattr(self, name) for name in Limits.__struct_fields__})

    def refuse_above(self, name: str, value: float, what: str, remedy: str) -> None:
        """Refuse `value` if it is over the limit called `name`, where that has one."""
        limit = getattr(self, name)
        # 120 µA for 5 ticks of 30 kHz is 20 nC, whatever the last bit says.
        if limit is not None and not round(value, 9) <= limit:
            raise LimitError(
                f"{what} is {value:.9g}, above the limit {name} = {limit:g}. {remedy} "
                "Only your lab's own limits file can raise a limit."
            )
