"""A CereStim, through the Stimulator of br_stimpy or a stand-in for it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from topojax_hardware.devices import CereStim
from topojax_hardware.drivers import log
from topojax_hardware.errors import DeviceError
from topojax_hardware.rig import Rig
from topojax_hardware.safety import Program


class CereStimClient:
    def __init__(self, api: Any = None) -> None:
        with _device_errors():
            self._api = _real_api() if api is None else api
            if len(serials := self._api.scan_for_devices()) != 1:
                raise DeviceError(f"{len(serials)} CereStims are plugged in. Plug in exactly one.")
            self._api.connect(0)

    def check(self, rig: Rig) -> None:
        api, stated = self._api, rig.stimulator
        if not isinstance(stated, CereStim):
            raise DeviceError(f"{rig.path} is for {stated.kind}, and this is a CereStim.")
        with _device_errors():
            if (status := api.sequence_status.name) != "stop":
                raise DeviceError(f"The CereStim's status is {status}. Run topojax-rig disarm.")
            for is_wrong, problem in (
                (
                    getattr(api, "simulated", False) != stated.simulated,
                    "differs in being simulated",
                ),
                (api.is_safety_disabled, "has its own safety limits switched off"),
                (api.is_device_locked, "is locked"),
                (api.min_max_amplitude["max_amp"] > stated.max_steps, "is a macro-stimulator"),
                (api.number_modules != stated.modules, f"has {api.number_modules} modules"),
            ):
                if is_wrong:
                    raise DeviceError(f"The CereStim {problem}. Check it against {rig.path}.")

    def arm(self, program: Program) -> None:
        device = program.rig.stimulator
        assert isinstance(device, CereStim), "check has seen to it"
        script = device.script(program.trains)
        with _device_errors():
            for pattern in script["patterns"]:
                self._configure(pattern)
            self._command("begin_sequence")
            self._command("begin_group")
            for stimulus in script["group"]:
                self._command("auto_stimulus", **stimulus)
            self._command("end_group")
            self._command("end_sequence")
            self._command(
                "trigger_stimulus", edge=getattr(self._api.TriggerType, script["trigger"])
            )
            self._confirm_status("trigger")

    def disarm(self) -> None:
        with _device_errors():
            with suppress(RuntimeError):  # it may not be armed; the status decides
                self._command("stop_trigger_stimulus")
            status = self._api.sequence_status.name
            if status in ("playing", "pause"):
                self._command("stop")
            elif status == "writing":
                with suppress(RuntimeError):  # no group may be open
                    self._command("end_group")
                self._command("end_sequence")
            self._confirm_status("stop")

    def close(self) -> None:
        with suppress(RuntimeError):  # it is gone already
            self._api.disconnect()

    def _configure(self, pattern: dict[str, Any]) -> None:
        # br_stimpy documents the flag that is read back as 1 for anodic first, and fills it with
        # 0. Under either coding it must change when the other polarity is replaced by ours.
        flags = []
        for name in sorted({"wf_anodic_first", "wf_cathodic_first"}, key=pattern["afcf"].__eq__):
            afcf = getattr(self._api.WFType, name)
            self._command("configure_stimulus_pattern", **(pattern | {"afcf": afcf}))
            held = self._api.read_stimulus_pattern(pattern["configID"])
            flags.append(held.anodicFirst)
        if flags[0] == flags[1]:
            raise DeviceError("The CereStim reads back the same polarity, whichever it is given.")
        numbers = {
            name: getattr(held, name) for name in pattern if name not in ("configID", "afcf")
        }
        for name, found in numbers.items():
            if found != pattern[name]:
                raise DeviceError(
                    f"The CereStim was given {name} {pattern[name]}, and reads back {found}."
                )
        log.info("confirmed  pattern %s %s, anodicFirst %s", pattern["configID"], numbers, flags[1])

    def _confirm_status(self, expected: str) -> None:
        if (status := self._api.sequence_status.name) != expected:
            raise DeviceError(f"The CereStim's status is {status}, and should be {expected}.")
        log.info("confirmed  status %s", status)

    def _command(self, name: str, **arguments: Any) -> None:
        log.info("commanded  %s %s", name, arguments or "")
        getattr(self._api, name)(**arguments)


def _real_api() -> Any:
    try:
        from br_stimpy import stimpy
    except ImportError as error:
        raise DeviceError(
            f"A CereStim needs br_stimpy ({error}). Build it against Blackrock's CereStim API, as "
            "github.com/pitt-rnel/br_stimpy describes."
        ) from None
    return stimpy.Stimulator()


@contextmanager
def _device_errors() -> Iterator[None]:
    try:
        yield
    except DeviceError:
        raise
    except RuntimeError as error:
        raise DeviceError(f"The CereStim refused: {error}") from None
