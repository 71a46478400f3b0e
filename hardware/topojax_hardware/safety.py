"""The one way from a plan to a device or an exported file: round, check, and refuse."""

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from topojax_hardware.devices import Electrical, OptoArray
from topojax_hardware.doses import Flash, Output, Train
from topojax_hardware.errors import InputError, LimitError
from topojax_hardware.plan import Condition, Contact, Method, Plan
from topojax_hardware.rig import Rig

WARN_CHARGE_NC = 4.0
SAME_PLACE_MM = 1e-3
PLAN_AGAIN = (
    "Make the plan for your array: with `topojax plan`, or with `topojax optimize --rig` and "
    "--placement or --array-at."
)


@dataclass(frozen=True)
class Program:
    """A condition as a rig delivers it. One that is over the rig's limits cannot be made."""

    condition: Condition
    rig: Rig = field(repr=False)
    outputs: tuple[Output, ...] = field(init=False)

    def __post_init__(self) -> None:
        self.rig.limits.check([contact.dose for contact in self.condition.contacts])
        outputs = tuple(self._output(contact) for contact in self.condition.contacts)
        object.__setattr__(self, "outputs", outputs)
        channels = [output.channel for output in outputs]
        if len(set(channels)) < len(channels):
            raise InputError(f"Its contacts are on channels {channels}. Use each channel once.")
        if len(outputs) > self.rig.stimulator.max_contacts:
            raise InputError(
                f"{len(outputs)} contacts fire at once, and this {self.rig.stimulator.kind} can "
                f"drive {self.rig.stimulator.max_contacts}. Plan with fewer."
            )
        self._check_trains() if self.trains else self._check_flashes()
        self.rig.limits.refuse_above(
            "max_duty_cycle",
            self.duration_ms / self.min_interval_ms,
            "The duty cycle",
            "Raise min_rest_ms in the rig file.",
        )
        self.files()  # a device's last refusals, now and not half way through an export

    @property
    def trains(self) -> dict[str, Train]:
        """What is delivered, by the device's channel. Empty for light."""
        doses = {output.device_channel: output.delivered for output in self.outputs}
        return {channel: dose for channel, dose in doses.items() if isinstance(dose, Train)}

    @property
    def flashes(self) -> dict[str, Flash]:
        """What is delivered, by the device's channel. Empty for current."""
        doses = {output.device_channel: output.delivered for output in self.outputs}
        return {channel: dose for channel, dose in doses.items() if isinstance(dose, Flash)}

    @property
    def duration_ms(self) -> float:
        """From the trigger to the end of the last pulse, or of the light."""
        durations_ms = [train.train_ms for train in self.trains.values()]
        return max(durations_ms + [flash.duration_ms for flash in self.flashes.values()])

    @property
    def min_interval_ms(self) -> float:
        """The least time from one trigger to the next, which the task must keep."""
        return self.duration_ms + self.rig.min_rest_ms

    @property
    def lockout_ms(self) -> float:
        """The rest that the duty cycle's limit needs. A device that can, enforces it."""
        return self.duration_ms * (1 / self.rig.limits.max_duty_cycle - 1)

    @property
    def warnings(self) -> tuple[str, ...]:
        """What a lab should know about a program that is within its limits."""
        trains, found = self.trains.values(), []
        if (charge_nc := max((train.charge_nc for train in trains), default=0)) >= WARN_CHARGE_NC:
            found.append(
                f"{charge_nc:.3g} nC a phase: {WARN_CHARGE_NC:g} nC, given for 8 hours a day, "
                "killed neurons near the tip in cats."
            )
        if any(train.gap_us is None for train in trains):
            found.append("The device chooses the gap between phases; gap_us does not reach it.")
        return tuple(found)

    def rows(self) -> list[dict[str, object]]:
        """A table of requested beside delivered values, one row a contact."""
        return [
            {"channel": output.channel, "device_channel": output.device_channel}
            | {
                f"{side}_{name}": dose.settings[name]
                for name in output.requested.settings
                for side, dose in (("requested", output.requested), ("delivered", output.delivered))
            }
            for output in self.outputs
        ]

    def files(self) -> dict[str, str]:
        """The program as text, by file name. No name or text of a user's is in either."""
        device = self.rig.stimulator
        if isinstance(device, OptoArray):
            return device.files(self.flashes, self.lockout_ms, self.rig.limits)
        return device.files(self.trains, self.lockout_ms)

    def _output(self, contact: Contact) -> Output:
        rig, device, channel = self.rig, self.rig.stimulator, contact.channel
        if channel is None:
            raise InputError(f"It has sites on the model's sheet, and no channels. {PLAN_AGAIN}")
        if channel not in rig.wiring:
            raise InputError(
                f"Channel {channel} is not wired to the stimulator in {rig.path}. Correct the "
                "wiring, or plan again without that channel."
            )
        requested: Train | Flash
        delivered: Train | Flash
        if isinstance(device, Electrical) and rig.waveform and "current_ua" in contact.dose:
            requested = rig.waveform.train(**contact.dose)
            delivered = device.deliver(requested)
        elif isinstance(device, OptoArray) and rig.light and contact.power_mw is not None:
            requested = Flash(power_mw=contact.power_mw, duration_ms=rig.light.duration_ms)
            delivered = device.deliver(requested, rig.calibration[channel], rig.min_rest_ms)
        else:
            raise InputError(
                f"Its method is {self.condition.method}, with {' and '.join(contact.dose)}, which "
                f"{device.kind} cannot deliver. Use another rig file, or another method."
            )
        return Output(
            channel=channel,
            device_channel=rig.wiring[channel],
            requested=requested,
            delivered=delivered,
        )

    def _check_trains(self) -> None:
        refuse_above, less = self.rig.limits.refuse_above, "Use less current or a shorter phase."
        for channel, train in self.trains.items():
            on = f"on {channel}, as delivered,"
            refuse_above("max_current_ua", train.current_ua, f"The current {on}", "Lower it.")
            refuse_above("max_frequency_hz", train.frequency_hz, f"The frequency {on}", "Lower it.")
            refuse_above("max_charge_nc", train.charge_nc, f"The charge a phase {on}", less)
            refuse_above("max_train_ms", train.train_ms, f"The train {on}", "Lower train_ms.")
        summed_nc = sum(train.charge_nc for train in self.trains.values())
        refuse_above("max_summed_charge_nc", summed_nc, "The contacts' summed charge", less)
        channels = [output.channel for output in self.outputs]
        _check_spacing(
            self.rig, channels, self.rig.limits.min_spacing_mm, "the limit min_spacing_mm"
        )

    def _check_flashes(self) -> None:
        refuse_above = self.rig.limits.refuse_above
        refuse_above("max_leds", len(self.flashes), "The number of LEDs at once", "Use fewer.")
        refuse_above("max_light_ms", self.duration_ms, "The light's duration", "Shorten it.")
        for channel, flash in self.flashes.items():
            refuse_above("max_power_mw", flash.power_mw, f"The power on {channel}", "Lower it.")


def try_dose(rig: Rig, method: Method, dose: Mapping[str, Any]) -> Program:
    """One contact's dose on a wired channel, so that a search hears a refusal before its work."""
    contact = Contact(site_mm=None, channel=min(rig.wiring), **dose)
    return Program(Condition(method=method, contacts=(contact,)), rig)


def programs(plan: Plan, rig: Rig) -> tuple[Program, ...]:
    """One program for each condition, or a refusal of the whole plan."""
    if plan.electrodes:
        _check_same_array(plan, rig)
    made = []
    for number, condition in enumerate(plan.conditions, 1):
        try:
            made.append(Program(condition, rig))
        except InputError as error:
            raise type(error)(f"Condition {number}: {error}") from None
    if not plan.electrodes:
        raise InputError(
            "The plan names channels but not the array that they are on, so it cannot be compared "
            f"with the rig's. {PLAN_AGAIN}"
        )
    if plan.min_manhattan_mm is not None:
        channels = {output.channel for program in made for output in program.outputs}
        _check_spacing(rig, sorted(channels), plan.min_manhattan_mm, "the plan's min_manhattan_mm")
    return tuple(made)


def _check_same_array(plan: Plan, rig: Rig) -> None:
    planned = {electrode.channel: electrode.array_mm for electrode in plan.electrodes}
    mapped = dict(zip(rig.array.channels, rig.array.positions_mm, strict=True))

    def place(places_mm: dict[int, tuple[float, float]], channel: int) -> str:
        return (
            "at ({:g}, {:g}) mm".format(*places_mm[channel]) if channel in places_mm else "absent"
        )

    for channel in sorted(planned.keys() | mapped.keys()):
        in_both = channel in planned and channel in mapped
        if not (in_both and math.dist(planned[channel], mapped[channel]) <= SAME_PLACE_MM):
            raise InputError(
                f"The plan is for another array: channel {channel} is {place(planned, channel)} in "
                f"the plan, and {place(mapped, channel)} in the map of {rig.path}. Name the map "
                "that the plan was made with, or plan again."
            )


def _check_spacing(rig: Rig, channels: Iterable[int], least_mm: float, source: str) -> None:
    places_mm = dict(zip(rig.array.channels, rig.array.positions_mm, strict=True))
    for one, other in itertools.combinations(channels, 2):
        apart_mm = sum(abs(a - b) for a, b in zip(places_mm[one], places_mm[other], strict=True))
        if not round(apart_mm, 5) >= round(least_mm, 5):
            raise LimitError(
                f"Channels {one} and {other} are {apart_mm:g} mm apart (Manhattan), under {source} "
                f"= {least_mm:g}. Plan with electrodes that are further apart."
            )
