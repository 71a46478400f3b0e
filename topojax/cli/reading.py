"""The options that say how a file of responses is read, for every command that reads one."""

import re
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from topojax.cli.options import numbers, with_options
from topojax.data.responses import ReadOptions


def _text(metavar: str, text: str, *names: str, default: str | bool = False) -> Any:
    panel = "Reading the responses"
    option = typer.Option(
        *names, help=text, metavar=metavar, rich_help_panel=panel, show_default=default
    )
    return Annotated[str | None, option]


OPTIONS = {
    "axes": _text("NAMES", "The axes in order, of image, presentation, repeat, channel and time."),
    "variable": _text(
        "NAME", "The variable, NWB series or column of responses.", "--variable", "--series"
    ),
    "stimulus": _text("NAME", "The column or variable of image ids.", default="stimulus_id"),
    "image_number": _text(
        "NAME", "In place of ids, each trial's place among the images from 1, as 'ALLMAT(:,2)'."
    ),
    "window_ms": _text("START,STOP", "The time after the image's onset to average over."),
    "times_ms": _text("NAME|FIRST,STEP", "The times of a time axis."),
    "onset": _text("NAME", "The NWB trials' column of image onsets.", default="start_time"),
    "group": _text("NAME", "The array to keep, in a file of several."),
    "channels": _text(
        "LIST", "Each column's channel on the map: ranges such as 1-96, a file, or a name in it."
    ),
    "reorder": _text(
        "LIST", "The inverse: each channel's column from 1, as in MATLAB's data(mapping, :)."
    ),
    "take": _text("LIST", "Channels to keep and number from 1, such as 513-576."),
}
"""One for each field of `ReadOptions`."""


def reads_responses(command: Callable[..., None]) -> Callable[..., None]:
    """Show a command's parameter `reading: ReadOptions` as options. Goes under `@app.command`."""

    @wraps(command)
    def run(**arguments: Any) -> None:
        given = {name: arguments.pop(name) for name in OPTIONS}
        if given["window_ms"] is not None:
            # A hyphen after a digit is a range, as in 75-175.
            window = re.sub(r"(?<=\d) ?[-–:]", ",", given["window_ms"])
            given["window_ms"] = numbers("--window-ms", window)
        if given["times_ms"] is not None and not given["times_ms"][:1].isalpha():
            given["times_ms"] = numbers("--times-ms", given["times_ms"])
        command(**arguments, reading=ReadOptions(**given))

    return with_options(run, OPTIONS, in_place_of="reading")
