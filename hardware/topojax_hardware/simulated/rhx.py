"""RHX's command server and its controller, on loopback."""

import math
import select
import socket
import threading
from contextlib import suppress

from topojax_hardware.devices import IntanRhx
from topojax_hardware.drivers.rhx import RhxClient
from topojax_hardware.simulated.common import Faults, Fired

BOOLEAN = ("False", "True")
CHOICES = {
    "Shape": ("Biphasic", "BiphasicWithInterphaseDelay", "Triphasic"),
    "Polarity": ("NegativeFirst", "PositiveFirst"),
    "Source": (
        *(f"DigitalIn{n:02}" for n in range(1, 17)),
        *(f"AnalogIn{n:02}" for n in range(1, 9)),
        *(f"KeyPressF{n}" for n in range(1, 9)),
    ),
    "TriggerEdgeOrLevel": ("Edge", "Level"),
    "TriggerHighOrLow": ("High", "Low"),
    "PulseOrTrain": ("SinglePulse", "PulseTrain"),
    "StimEnabled": BOOLEAN,
    "MaintainAmpSettle": BOOLEAN,
    "EnableAmpSettle": BOOLEAN[::-1],
    "EnableChargeRecovery": BOOLEAN,
}
"""The default is first."""
NUMBERS = {
    "FirstPhaseDurationMicroseconds": (100, 5000),
    "SecondPhaseDurationMicroseconds": (100, 5000),
    "InterphaseDelayMicroseconds": (100, 5000),
    "FirstPhaseAmplitudeMicroAmps": (0, 2550),
    "SecondPhaseAmplitudeMicroAmps": (0, 2550),
    "PostTriggerDelayMicroseconds": (0, 5e5),
    "PulseTrainPeriodMicroseconds": (10000, 1e6),
    "RefractoryPeriodMicroseconds": (1000, 1e6),
    "PreStimAmpSettleMicroseconds": (0, 5e5),
    "PostStimAmpSettleMicroseconds": (1000, 5e5),
    "PostStimChargeRecovOnMicroseconds": (0, 1e6),
    "PostStimChargeRecovOffMicroseconds": (0, 1e6),
    "NumberOfStimPulses": (2, 256),
}
"""The default, and the most."""
DEFAULTS: dict[str, str] = {name: choices[0] for name, choices in CHOICES.items()}
DEFAULTS |= {name: str(default) for name, (default, _) in NUMBERS.items()}
UNKNOWN = "Unrecognized parameter"


class SimulatedRhx:
    """RHX on loopback. What is set stays in `channels` until an upload sends it on.

    It reports itself as synthetic exactly if `stated` is simulated. Time is not simulated: an
    upload is done at once, and no trigger falls in a refractory period.
    """

    def __init__(self, stated: IntanRhx, port: int = 0) -> None:
        self.stated, self.faults = stated, Faults()
        self.commands: list[str] = []
        """All that it has received."""
        self.status = {
            "Type": "ControllerStimRecord",
            "Synthetic": str(stated.simulated),
            "Playback": "False",
            "SampleRateHertz": str(stated.sample_rate_hz),
            "StimStepSizeMicroAmps": f"{stated.current_step_ua:g}",
            "UploadInProgress": "False",
            "RunMode": "Stop",
        }
        self.channels = {f"{bank}-{n:03}": dict(DEFAULTS) for bank in "ABCD" for n in range(32)}
        self._controller: dict[str, dict[str, str]] = {}
        self._listener = socket.create_server(("127.0.0.1", port))
        self.port: int = self._listener.getsockname()[1]
        self._closing, self._closed = socket.socketpair()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def client(self) -> RhxClient:
        return RhxClient("127.0.0.1", self.port, timeout_s=10, settle_s=0)

    def ttl(self) -> dict[str, Fired]:
        """Send one pulse to the rig's trigger input, and return what each channel delivers."""
        return {
            channel: self._fired(held)
            for channel, held in list(self._controller.items())
            if self.status["RunMode"] != "Stop"
            and (held["StimEnabled"], held["Source"]) == ("True", self.stated.trigger_input)
        }

    def close(self) -> None:
        self._closing.close()
        self._thread.join()
        self._closed.close()

    def answer(self, message: str) -> str:
        """Run the commands in `message`. Replies have nothing between them; success has none."""
        replies = []
        for number, command in enumerate(filter(str.strip, message.split(";")), 1):
            if len(self.commands) == self.faults.drop_after:
                self.faults.drop_after = None
                raise ConnectionAbortedError
            self.commands.append(command := command.strip())
            if self.faults.ignored and command.startswith(self.faults.ignored):
                continue
            match [word.strip().lower() for word in command.split(" ") if word.strip()]:
                case ["get", name]:
                    replies.append(self._get(name))
                case ["set", "runmode", mode]:
                    replies.append(self._set_run_mode(mode))
                case ["set", name, value]:
                    replies.append(self._set(name, value))
                case ["execute", "uploadstimparameters", *channel] if len(channel) < 2:
                    replies.append(self._upload(*channel))
                case ["execute", *_]:
                    replies.append("Unrecognized action")
                case _:
                    replies.append(f"Error - Command {number}: Unrecognized command")
        return "".join(replies)

    def _find(self, name: str) -> tuple[dict[str, str], str | None]:
        channel, _, name = name.rpartition(".")
        table = self.channels.get(channel.upper(), {}) if channel else self.status
        return table, next((key for key in table if key.lower() == name), None)

    def _get(self, name: str) -> str:
        table, key = self._find(name)
        if key is None:
            return UNKNOWN
        value = table[key]
        if key == self.faults.wrong_read_back:
            others = (choice for choice in CHOICES.get(key, ()) if choice != value)
            value = next(others, f"1{value}")
        return f"Return: {key} {f'{float(value):g}' if key in NUMBERS else value}"

    def _set(self, name: str, value: str) -> str:
        table, key = self._find(name)
        if key is None:
            return UNKNOWN
        accepted = [choice for choice in CHOICES.get(key, ()) if choice.lower() == value]
        with suppress(KeyError, ValueError):
            if 0 <= (int if key == "NumberOfStimPulses" else float)(value) <= NUMBERS[key][1]:
                accepted = [value]
        if not accepted:
            return f"Invalid value for {key} command."
        table[key] = accepted[0]
        return ""

    def _set_run_mode(self, mode: str) -> str:
        if mode not in ("run", "record", "stop"):
            return "Invalid value for SetRunMode command"
        is_stopped = self.status["RunMode"] == "Stop"
        if mode == "stop" and is_stopped:
            return "Board must be running in order to stop"
        if mode != "stop" and not is_stopped:
            return "Board must be stopped in order to start running"
        self.status["RunMode"] = mode.capitalize()
        return ""

    def _upload(self, channel: str | None = None) -> str:
        if channel is None and self.status["RunMode"] != "Stop":
            return "UploadStimParameters cannot be executed while the board is running"
        for name, settings in self.channels.items():
            if channel in (None, name.lower()):  # a name that no channel has is not an error
                self._controller[name] = dict(settings)
        return ""

    def _fired(self, held: dict[str, str]) -> Fired:
        tick_us = 1e6 / float(self.status["SampleRateHertz"])
        step_ua = float(self.status["StimStepSizeMicroAmps"])

        def time_us(name: str) -> float:
            return math.floor(float(held[f"{name}Microseconds"]) / tick_us + 0.5) * tick_us

        def current_ua(phase: str) -> float:
            steps = math.floor(float(held[f"{phase}PhaseAmplitudeMicroAmps"]) / step_ua + 0.5)
            return steps * step_ua if steps <= 255 else 0

        sign = -1 if held["Polarity"] == "NegativeFirst" else 1
        return Fired(
            sign * current_ua("First"),
            time_us("FirstPhaseDuration"),
            time_us("InterphaseDelay") if held["Shape"] == "BiphasicWithInterphaseDelay" else 0,
            -sign * current_ua("Second"),
            time_us("SecondPhaseDuration"),
            1e6 / max(time_us("PulseTrainPeriod"), tick_us),
            int(held["NumberOfStimPulses"]) if held["PulseOrTrain"] == "PulseTrain" else 1,
        )

    def _serve(self) -> None:
        """One client at a time, as RHX does."""
        with self._listener:
            while self._is_readable(self._listener):
                with self._listener.accept()[0] as client:
                    try:
                        self._talk(client)
                    except ConnectionAbortedError:
                        if not self.faults.reconnects:
                            self._listener.close()
                            return
                    except OSError:  # the client has gone
                        pass

    def _talk(self, client: socket.socket) -> None:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Each read is parsed as it comes, so a command that is split in two is lost.
        while self._is_readable(client) and (message := client.recv(2**16)):
            reply = self.answer(message.decode("latin-1")).encode("latin-1")
            size = self.faults.reply_bytes or 2**16
            for start in range(0, len(reply), size):
                client.sendall(reply[start : start + size])

    def _is_readable(self, source: socket.socket) -> bool:
        """Wait for `source`. False once the server is closed."""
        return self._closed not in select.select([source, self._closed], [], [])[0]
