"""A stand-in for the part of br_stimpy's Stimulator that arming uses, under the same names."""

from enum import IntEnum
from types import SimpleNamespace
from typing import Any

from topojax_hardware.devices import CereStim
from topojax_hardware.drivers.cerestim import CereStimClient
from topojax_hardware.simulated.common import Faults, Fired

COMPLIANCE_V = 9.5
RANGES = {
    "pulses": (1, 255),
    "amp1": (1, 215),
    "amp2": (1, 215),
    "width1": (44, 65535),
    "width2": (44, 65535),
    "frequency": (4, 5000),
    "interphase": (53, 65535),
}


class SimulatedCereStim:
    """A CereStim. Like a real one, it says nothing of its `impedance_kohm` or `electrode_map`."""

    WFType = IntEnum("WFType", "wf_anodic_first wf_cathodic_first", start=0)
    SeqType = IntEnum("SeqType", "stop pause playing writing trigger", start=0)
    TriggerType = IntEnum("TriggerType", "trigger_rising trigger_falling trigger_change")

    def __init__(self, stated: CereStim) -> None:
        self.simulated, self.number_modules, self.faults = (
            stated.simulated,
            stated.modules,
            Faults(),
        )
        self.is_safety_disabled = self.is_device_locked = False
        self.min_max_amplitude = {"min_amp": 1, "max_amp": 215}
        self.impedance_kohm = 20.0
        self.electrode_map: dict[int, int] = {}
        self.commands: list[str] = []
        """All that it has received."""
        self._status, self._edge = "stop", ""
        self._patterns: dict[int, dict[str, Any]] = {}
        self._group: dict[int, int] = {}

    def client(self) -> CereStimClient:
        return CereStimClient(self)

    def ttl(self) -> dict[str, Fired]:
        """Send one pulse to the trigger input, and return what each channel delivers."""
        return {
            str(self.electrode_map.get(electrode, electrode)): self._fired(self._patterns[number])
            for electrode, number in self._group.items()
            if self._status == "trigger"
        }

    def scan_for_devices(self) -> list[int]:
        return [1]

    def connect(self, device_index: int = 0) -> None:
        self._takes("connect")

    def disconnect(self) -> None:
        """It stays armed."""
        self._takes("disconnect")

    @property
    def sequence_status(self) -> IntEnum:
        self._takes("sequence_status")
        return self.SeqType[self._status]

    def configure_stimulus_pattern(self, configID: int, afcf: IntEnum, **values: int) -> None:
        if not self._takes("configure_stimulus_pattern", "stop"):
            return
        for name, (low, high) in RANGES.items():
            _require(isinstance(values[name], int) and low <= values[name] <= high, f"bad {name}")
        _require(1 <= configID <= 15, "bad configID")
        charges = (values[f"amp{phase}"] * values[f"width{phase}"] for phase in (1, 2))
        _require(len(set(charges)) == 1, "the phases are not balanced")
        pulse_us = values["width1"] + values["interphase"] + values["width2"]
        _require(53 <= 1e6 / values["frequency"] - pulse_us <= 65535, "frequency out of range")
        self._patterns[configID] = values | {"anodicFirst": int(afcf.name == "wf_anodic_first")}

    def read_stimulus_pattern(self, configID: int) -> SimpleNamespace:
        self._takes("read_stimulus_pattern", "stop")
        _require(configID in self._patterns, "the pattern is not configured")
        held = dict(self._patterns[configID])
        if (name := self.faults.wrong_read_back) in held:
            held[name] = 1 if name == "anodicFirst" else held[name] + 1
        return SimpleNamespace(**held)

    def begin_sequence(self) -> None:
        if self._takes("begin_sequence", "stop"):
            self._status, self._group = "writing", {}

    def begin_group(self) -> None:
        self._takes("begin_group", "writing")

    def auto_stimulus(self, electrode: int, configID: int) -> None:
        if self._takes("auto_stimulus", "writing"):
            _require(1 <= electrode <= 96 and electrode not in self._group, "bad electrode")
            _require(configID in self._patterns, "the pattern is not configured")
            _require(len(self._group) < self.number_modules, "more stimuli than modules")
            self._group[electrode] = configID

    def end_group(self) -> None:
        self._takes("end_group", "writing")

    def end_sequence(self) -> None:
        if self._takes("end_sequence", "writing"):
            self._status = "stop"

    def trigger_stimulus(self, edge: IntEnum) -> None:
        if self._takes("trigger_stimulus", "stop"):
            self._status, self._edge = "trigger", edge.name

    def stop_trigger_stimulus(self) -> None:
        if self._takes("stop_trigger_stimulus", "trigger"):
            self._status = "stop"

    def _takes(self, command: str, status: str | None = None) -> bool:
        """Whether the command has an effect. In another `status` it is refused."""
        drop_after = self.faults.drop_after
        _require(drop_after is None or len(self.commands) < drop_after, "it is disconnected")
        self.commands.append(command)
        _require(status in (None, self._status), f"{command} while the status is {self._status}")
        return not (self.faults.ignored and command.startswith(self.faults.ignored))

    def _fired(self, pattern: dict[str, Any]) -> Fired:
        most_ua = 1000 * COMPLIANCE_V / self.impedance_kohm
        sign = 1 if pattern["anodicFirst"] else -1
        return Fired(
            sign * min(pattern["amp1"], most_ua),
            pattern["width1"],
            pattern["interphase"],
            -sign * min(pattern["amp2"], most_ua),
            pattern["width2"],
            pattern["frequency"],
            pattern["pulses"] * (2 if self._edge == "trigger_change" else 1),
        )


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise RuntimeError(problem)
