"""Intan's stimulation and recording controller, as the RHX software's TCP commands set it."""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import ClassVar

from topojax_hardware.devices.base import Electrical
from topojax_hardware.doses import CATHODIC_FIRST, Train, exact, nearest
from topojax_hardware.errors import InputError

STEPS_UA = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10)
SAMPLE_RATES_HZ = (20000, 25000, 30000)
TRIGGERS = tuple(f"DigitalIn{number:02}" for number in range(1, 17))
CHANNELS = {number: f"{'ABCD'[number // 32]}-{number % 32:03}" for number in range(128)}
AMP_SETTLE_US = 1000
MAX_PERIOD_US = 10**6


class IntanRhx(Electrical, frozen=True, kw_only=True, tag="intan-rhx"):
    channel_names: ClassVar[Mapping[int, str]] = CHANNELS
    # RHX accepts more steps, and reads them back, but the chip then gives no current.
    max_steps: ClassVar[int] = 255
    max_pulses: ClassVar[int] = 256

    sample_rate_hz: int
    trigger_input: str
    host: str = "127.0.0.1"
    port: int | None = None
    simulated: bool = False

    def __post_init__(self) -> None:
        self.require_one_of("current_step_ua", STEPS_UA)
        self.require_one_of("sample_rate_hz", SAMPLE_RATES_HZ)
        self.require_one_of("trigger_input", TRIGGERS)
        if self.port is not None and not 0 < self.port < 2**16:
            raise InputError(f"port is {self.port}. Give that of RHX's command server, 1 to 65535.")

    @property
    def tick_us(self) -> Fraction:
        return Fraction(10**6, self.sample_rate_hz)

    def timing_us(self, train: Train) -> tuple[Fraction, Fraction]:
        gap_us = nearest(train.gap_us or 0, self.tick_us)
        period_us = math.ceil(self.sample_rate_hz / exact(train.frequency_hz)) * self.tick_us
        self.within("phase_width_us", self.width_us(train.phase_width_us), 0, 5000)
        self.within("gap_us", gap_us, 0, 5000)
        self.within("The pulse period in µs", period_us, 0, MAX_PERIOD_US)
        return gap_us, period_us

    def parameters(self, train: Train, lockout_ms: float) -> dict[str, str]:
        """Every stimulation setting of a channel, so that none is left from an earlier use.

        The controller ignores triggers for `lockout_ms` after a train, or for its most, 1 s.
        """
        refractory_us = min(max(1000 * lockout_ms, AMP_SETTLE_US), MAX_PERIOD_US)
        settings = {
            "Shape": "BiphasicWithInterphaseDelay" if train.gap_us else "Biphasic",
            "Polarity": "NegativeFirst" if train.polarity == CATHODIC_FIRST else "PositiveFirst",
            "Source": self.trigger_input,
            "TriggerEdgeOrLevel": "Edge",
            "TriggerHighOrLow": "High",
            "PulseOrTrain": "PulseTrain",
            "NumberOfStimPulses": train.pulses,
            "FirstPhaseDurationMicroseconds": train.phase_width_us,
            "SecondPhaseDurationMicroseconds": train.phase_width_us,
            "InterphaseDelayMicroseconds": train.gap_us,
            "FirstPhaseAmplitudeMicroAmps": train.current_ua,
            "SecondPhaseAmplitudeMicroAmps": train.current_ua,
            "PostTriggerDelayMicroseconds": 0,
            "PulseTrainPeriodMicroseconds": 1e6 / train.frequency_hz,
            "RefractoryPeriodMicroseconds": refractory_us,
            "EnableAmpSettle": True,
            "MaintainAmpSettle": False,
            "PreStimAmpSettleMicroseconds": 0,
            "PostStimAmpSettleMicroseconds": AMP_SETTLE_US,
            "EnableChargeRecovery": False,
            "PostStimChargeRecovOnMicroseconds": 0,
            "PostStimChargeRecovOffMicroseconds": 0,
            "StimEnabled": True,
        }
        return {
            name: f"{value:.8g}" if isinstance(value, float) else str(value)
            for name, value in settings.items()
        }

    def files(self, trains: Mapping[str, Train], lockout_ms: float) -> dict[str, str]:
        """Commands that program a stopped controller. They do not start it."""
        commands = [f"set {channel}.StimEnabled False" for channel in CHANNELS.values()]
        for channel, train in trains.items():
            settings = self.parameters(train, lockout_ms)
            commands += [f"set {channel}.{name} {value}" for name, value in settings.items()]
        commands.append("execute UploadStimParameters")
        return {"rhx_commands.txt": "".join(f"{command};\n" for command in commands)}
