"""The options that join several processes, for the commands that can share their work."""

import io
from collections.abc import Callable
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from functools import wraps
from typing import Annotated, Any

from topojax.cli import options as opt
from topojax.core.cache import forgo_programs
from topojax_hardware import InputError

Command = Callable[..., None]


def _option(kind: Any, text: str, *names: str, **details: Any) -> Any:
    return Annotated[kind, opt.option("Several processes", text, *names, **details)]


OPTIONS = {
    "distributed": _option(
        bool | None, "Join the others that srun or mpirun started.", "--distributed"
    ),
    "coordinator": _option(str | None, "Or name the address of process 0.", metavar="HOST:PORT"),
    "processes": _option(int | None, "With --coordinator: how many there are."),
    "process_id": _option(int | None, "With --coordinator: this one's, from 0."),
}


def joins_processes(command: Command) -> Command:
    """Add the options, and join before the command starts. Goes under `@app.command`."""

    @wraps(command)
    def run(**arguments: Any) -> None:
        _join(**{name: arguments.pop(name) for name in OPTIONS})
        command(**arguments)

    return opt.with_options(run, OPTIONS)


def shares_work(command: Command) -> Command:
    """`joins_processes`, for a command that all run `together`. Only the first one prints."""

    @wraps(command)
    def run(**arguments: Any) -> None:
        with ExitStack() as stack:
            if _join(**{name: arguments.pop(name) for name in OPTIONS}):
                from topojax.core.devices import leads, together

                stack.enter_context(together())
                if not leads():
                    stack.enter_context(redirect_stdout(io.StringIO()))
                    stack.enter_context(redirect_stderr(io.StringIO()))
            command(**arguments)

    return opt.with_options(run, OPTIONS)


def _join(
    distributed: bool | None, coordinator: str | None, processes: int | None, process_id: int | None
) -> bool:
    if coordinator is None and (processes, process_id) != (None, None):
        raise InputError("--processes and --process-id need --coordinator. Give its address.")
    if not (distributed or coordinator):
        return False
    forgo_programs()
    from topojax.core.devices import join_processes

    join_processes(coordinator, processes, process_id)
    return True
