"""`topojax-rig`: the command for a PC that has no JAX."""

import logging
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Annotated

import typer

from topojax_hardware import arming, cli_ledger, simulated
from topojax_hardware.cli_options import RigPath, Source, Which, describe, open_plan, open_program
from topojax_hardware.drivers import log as device_log
from topojax_hardware.errors import DeviceError, InputError, run_command
from topojax_hardware.export import cli as cli_export
from topojax_hardware.export.manifest import ARMED, MANIFEST
from topojax_hardware.ledger import Ledger
from topojax_hardware.rig import RIG_NAME, Rig
from topojax_hardware.safety import programs

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.add_typer(cli_export.app)
app.add_typer(cli_ledger.app, name="ledger")

RigFile = Annotated[Path, typer.Argument(metavar="RIG", help="A rig file, or a bundle.")]
Port = Annotated[
    int | None, typer.Option(min=1, max=65535, help="RHX's port, in place of the rig file's.")
]


@app.callback()
def rig() -> None:
    """Work with topojax plans at the rig."""


@app.command(epilog="Example: topojax-rig check results/plan.json --rig rig.toml")
def check(source: Source, rig: RigPath = None) -> None:
    """Check a plan's doses and images. With a rig, check what its stimulator would deliver."""
    plan, found = open_plan(source, rig)
    made = programs(plan, found) if found else ()
    for index, condition in enumerate(plan.conditions):
        print(
            f"Condition {index + 1}{f' {condition.name!r}' * bool(condition.name)}: "
            f"{condition.method}, {len(condition.sequences)} image sequences"
        )
        for contact in condition.contacts:
            place = f"channel {contact.channel}, with no model site"
            if contact.site_mm is not None:
                place = "model site ({:.2f}, {:.2f}) mm".format(*contact.site_mm)
            dose = ", ".join(f"{name} {value:g}" for name, value in contact.dose.items())
            print(f"  {place}: {dose}")
        if made:
            print(describe(made[index]))
    limits = f"the limits of {found.path}" if found else "the default limits"
    print(f"The plan is within {limits}, and its images are intact.")


@app.command(epilog="Example: topojax-rig arm bundle --condition 1 --live")
def arm(
    source: Source,
    condition: Which = None,
    rig: RigPath = None,
    live: Annotated[bool, typer.Option("--live", help="Really arm. Otherwise a dry run.")] = False,
    ledger: Annotated[Path | None, typer.Option(help="The implant's charge ledger.")] = None,
    trains: Annotated[
        int | None, typer.Option(min=1, help="The most stimulated trials that you will run.")
    ] = None,
    log: Annotated[
        Path, typer.Option(help="What was commanded and confirmed is added to this file.")
    ] = Path("topojax-rig.log"),
    port: Port = None,
) -> None:
    """Program the stimulator for one condition, and keep it armed until Enter or Ctrl-C."""
    program = open_program(source, rig, condition)
    if (ledger is None) != (trains is None):
        raise InputError("Give --ledger and --trains together: the one is checked for the other.")
    record = None if ledger is None else Ledger.load(ledger)
    print(f"Condition {program.condition.name!r}\n{describe(program)}")
    if not live:
        if record is not None and trains is not None:
            record.check(program, trains)
        print("Dry run: nothing was sent. Add --live to arm.")
        return
    arming.check_allowed(program, record, trains)
    with ExitStack() as stack:
        stack.enter_context(_logged_to(log))
        stack.enter_context(_signals_as_ctrl_c())
        stand_in = None
        if program.rig.simulated and port is None:
            stand_in = stack.enter_context(simulated.simulate(program.rig))
        stimulator = stand_in.client() if stand_in else arming.connect(program.rig, port)
        stack.enter_context(arming.armed(program, stimulator, record, trains))
        if stand_in:
            _print_fired(stand_in.ttl())
        state = "SIMULATED: no real stimulator is armed"
        if not program.rig.simulated:
            state = "ARMED: each trigger stimulates"
            stack.callback(_tell_tasks, source, "")  # before the device is disarmed
            _tell_tasks(source, program.condition.name)
        with suppress(KeyboardInterrupt):
            print(f"{state}. Press Enter or Ctrl-C to disarm.", flush=True)
            sys.stdin.readline()
    print("Disarmed, and the device confirms it.")


@app.command(epilog="Example: topojax-rig disarm bundle")
def disarm(path: RigFile, port: Port = None) -> None:
    """Disarm every channel, as after a crash. On RHX this also ends a recording."""
    rig = _rig_in(path)
    try:
        stimulator = arming.connect(rig, port)
    except DeviceError as error:
        raise arming.unconfirmed(error) from None
    with closing(stimulator):
        arming.disarm(stimulator)
    if not rig.simulated:
        _tell_tasks(path, "")
    print("Disarmed, and the device confirms it.")


@app.command(epilog="Example: topojax-rig simulate demo/rig.toml")
def simulate(
    path: RigFile,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 0,
) -> None:
    """Run a simulated RHX on this computer. Enter sends it a trigger, and Ctrl-C ends it."""
    rig = _rig_in(path)
    if rig.stimulator.kind != "intan-rhx" or not rig.simulated:
        raise InputError(f'{path} must have kind = "intan-rhx" and simulated = true. Use a copy.')
    with simulated.simulate(rig, port) as server, suppress(KeyboardInterrupt):
        assert isinstance(server, simulated.SimulatedRhx)
        print(f"Arm it with --live --port {server.port}. Enter sends a trigger.", flush=True)
        for _ in sys.stdin:
            _print_fired(server.ttl())


def _rig_in(path: Path) -> Rig:
    return Rig.load(path / RIG_NAME if path.is_dir() else path)


def _tell_tasks(source: Path, condition: str) -> None:
    """If `source` is a bundle or a file of one, its tasks stop unless they are for `condition`."""
    folder = source if source.is_dir() else source.parent
    if (folder / MANIFEST).exists():
        (folder / ARMED).write_text(condition, encoding="utf-8")


def _print_fired(fired: Mapping[str, simulated.Fired]) -> None:
    lines = [f"A simulated trigger fires {channel}: {train}" for channel, train in fired.items()]
    print("\n".join(lines) or "A simulated trigger fires nothing.", flush=True)


@contextmanager
def _logged_to(path: Path) -> Iterator[None]:
    # A handler reports a full disk and carries on, so the log cannot get in the way of disarming.
    handler = logging.FileHandler(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    device_log.setLevel(logging.INFO)
    device_log.addHandler(handler)
    try:
        yield
    finally:
        device_log.removeHandler(handler)
        with suppress(OSError):  # it must not hide a warning that the device may be armed
            handler.close()


@contextmanager
def _signals_as_ctrl_c() -> Iterator[None]:
    """So that `kill`, or a terminal that closes, disarms too."""
    names = [name for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]

    def interrupt(*_: object) -> None:
        for number in before:  # a closing terminal can signal twice
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    before = {signal.Signals[name]: signal.getsignal(signal.Signals[name]) for name in names}
    for number in before:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def main() -> None:
    run_command(app)
