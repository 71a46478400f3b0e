"""A client for the command server of Intan's RHX software."""

import math
import re
import socket
import time

from topojax_hardware.devices import IntanRhx
from topojax_hardware.devices.rhx import CHANNELS
from topojax_hardware.drivers import log
from topojax_hardware.errors import DeviceError
from topojax_hardware.rig import Rig
from topojax_hardware.safety import Program

# Replies have no terminator, and success has no reply. So each message ends with a question
# whose answer is known, and all that comes before that answer belongs to the message.
LAST_ANSWER = re.compile(r"Return: Type (ControllerStimRecord|ControllerRecordUSB[23])\Z")
FRESH_ANSWER = re.compile(r"Return: Playback (True|False)\Z")
MAX_REPLY_CHARACTERS = 2**16


class RhxClient:
    """`settle_s` is the pause after starting or stopping, which RHX reports before it is done."""

    def __init__(self, host: str, port: int, timeout_s: float = 60, settle_s: float = 0.2) -> None:
        self._address, self._timeout_s, self._settle_s = (host, port), timeout_s, settle_s
        self._connect()

    def check(self, rig: Rig) -> None:
        stated = rig.stimulator
        if not isinstance(stated, IntanRhx):
            raise DeviceError(f"{rig.path} is for {stated.kind}, and this is RHX.")
        if self._exchange("")[1] != "ControllerStimRecord":
            raise DeviceError("This Intan controller only records. Connect one that stimulates.")
        for name, expected, meaning in (
            ("Playback", "False", "a live controller"),
            ("Synthetic", str(stated.simulated), f"simulated = {str(stated.simulated).lower()}"),
            ("SampleRateHertz", str(stated.sample_rate_hz), "sample_rate_hz"),
            ("StimStepSizeMicroAmps", f"{stated.current_step_ua:g}", "current_step_ua"),
        ):
            if not _same(found := self._get(name), expected):
                raise DeviceError(
                    f"RHX has {name} {found}, and {rig.path} needs {expected} ({meaning}). Start "
                    "RHX again with that setting, or correct the rig file."
                )
        if self._get("RunMode") not in ("Stop", "Run"):
            raise DeviceError("RHX is recording, and arming would end that. Stop it first.")

    def arm(self, program: Program) -> None:
        device = program.rig.stimulator
        assert isinstance(device, IntanRhx), "check has seen to it"
        # Every enabled channel with the same trigger would fire too.
        self._clear()
        for channel, train in program.trains.items():
            settings = device.parameters(train, program.lockout_ms)
            for name, value in settings.items():
                self._command(f"set {channel}.{name} {value}")
                self._confirm(f"{channel}.{name}", value)
        self._upload()
        self._set_run_mode("Run")

    def disarm(self) -> None:
        try:
            self._clear()
        except DeviceError as error:
            # Unlike a command that arms, these are safe to send again.
            log.info("failed     %s", error)
            self.close()
            self._connect()
            self._clear()

    def close(self) -> None:
        self._socket.close()

    def _connect(self) -> None:
        try:
            self._socket = socket.create_connection(self._address, min(self._timeout_s, 5))
        except (OSError, UnicodeError) as error:
            raise DeviceError(
                "Cannot reach RHX at {!r}, port {}: {}. In RHX, open Network > Remote TCP Control "
                "and press Connect under Commands.".format(*self._address, error)
            ) from None
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def _clear(self) -> None:
        """Stop, and disable every channel in the controller as well as in RHX."""
        self._send("get Playback;")
        self._read_until(FRESH_ANSWER)  # past the replies to a message that was interrupted
        if self._get("RunMode") != "Stop":
            self._set_run_mode("Stop")
        log.info("commanded  set StimEnabled False, on every channel")
        names = {channel: f"{channel}.StimEnabled" for channel in CHANNELS.values()}
        replies = {c: self._exchange(f"set {n} False;get {n};")[0] for c, n in names.items()}
        self._upload()
        for channel, reply in replies.items():
            if reply not in ("Return: StimEnabled False", 2 * "Unrecognized parameter"):
                raise DeviceError(f"Told to disable {channel}, RHX answered {reply[:200]!r}.")
        log.info("confirmed  StimEnabled False, on every channel")

    def _upload(self) -> None:
        # All channels: RHX cannot say what the controller holds, and the upload of one channel
        # fails silently where this one gives an error.
        self._command("execute UploadStimParameters")
        deadline = time.monotonic() + self._timeout_s
        while self._get("UploadInProgress") != "False":
            if time.monotonic() > deadline:
                raise DeviceError(f"RHX has not finished its upload in {self._timeout_s:g} s.")
            time.sleep(self._settle_s)
        log.info("confirmed  UploadInProgress False")

    def _set_run_mode(self, mode: str) -> None:
        # Alone: RHX does not come back to the rest of a message while it runs.
        log.info("commanded  set RunMode %s", mode)
        self._send(f"set RunMode {mode};")
        time.sleep(self._settle_s)
        self._confirm("RunMode", mode)

    def _command(self, command: str) -> None:
        log.info("commanded  %s", command)
        if reply := self._exchange(f"{command};")[0]:
            raise DeviceError(f"RHX answered {command!r} with {reply[:200]!r}. Check its settings.")

    def _confirm(self, name: str, expected: str) -> None:
        if not _same(found := self._get(name), expected):
            raise DeviceError(f"RHX was given {name} {expected}, and reads back {found}.")
        log.info("confirmed  %s %s", name, found)

    def _get(self, name: str) -> str:
        reply = self._exchange(f"get {name};")[0]
        if not (answer := re.fullmatch(rf"Return: {name.rpartition('.')[2]} ([\w.+-]+)", reply)):
            raise DeviceError(f"Asked for {name}, RHX answered {reply[:200]!r}.")
        return answer[1]

    def _exchange(self, message: str) -> tuple[str, str]:
        """All that RHX says to `message`, and the controller's type."""
        self._send(f"{message}get Type;")
        end = self._read_until(LAST_ANSWER)
        return end.string[: end.start()], end[1]

    def _send(self, message: str) -> None:
        try:
            self._socket.sendall(message.encode("ascii"))
        except OSError as error:
            raise DeviceError(f"The connection to RHX failed: {error}.") from None

    def _read_until(self, answer: re.Pattern[str]) -> re.Match[str]:
        text, deadline = "", time.monotonic() + self._timeout_s
        while not (end := answer.search(text)):
            try:
                self._socket.settimeout(max(deadline - time.monotonic(), 1e-3))
                received = self._socket.recv(4096)
            except OSError as error:
                raise DeviceError(f"The connection to RHX failed: {error}.") from None
            if not received:
                raise DeviceError("RHX closed the connection.")
            text += received.decode("latin-1")
            if len(text) > MAX_REPLY_CHARACTERS:
                raise DeviceError("This is not RHX's command server. Check the port.")
        return end


def _same(found: str, expected: str) -> bool:
    try:  # RHX prints six digits
        return math.isclose(float(found), float(expected), rel_tol=1e-5)
    except ValueError:
        return found == expected
