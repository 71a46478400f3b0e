"""What a file of responses may leave unsaid."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from topojax_hardware import InputError
from topojax_hardware.files import PathLike

MAX_COLUMNS = 2**16
RANGE = re.compile(r"(\d{1,9})(?:[-–:](\d{1,9}))?")
FILES = ("--channels", "--reorder", "--take")
"""The options that may name a file of numbers."""

Numbers = str | PathLike | Sequence[int]
"""Ranges such as "1-32,65-96", a name in the file, another file, "FILE:NAME", or the numbers."""


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Each field is the command-line option of the same name, and overrides the file."""

    axes: str | Sequence[str] | None = None
    """In order, of image, presentation, repeat, channel and time."""
    variable: str | None = None
    """The variable, NWB series or CSV column that holds the responses."""
    stimulus: str | None = None
    """The column or variable of image ids."""
    image_number: str | None = None
    """In place of ids: each presentation's place among the images, from 1, as "ALLMAT(:,2)"."""
    window_ms: tuple[float, float] | None = None
    """The time to average over, from the image's onset: the start is in, the stop is out."""
    times_ms: str | tuple[float, float] | None = None
    """The times of a time axis: a variable's name, or the first time and the step."""
    onset: str | None = None
    """The column of an NWB file's trials that holds the image's onset, if not start_time."""
    group: str | None = None
    """The array to keep, as the file's `group` or `arr` calls it."""
    channels: Numbers | None = None
    """Entry k is the channel of column k."""
    reorder: Numbers | None = None
    """The inverse: entry k is the column, from 1, of channel k, as in MATLAB's data(mapping, :)."""
    take: str | Sequence[int] | None = None
    """The channels to keep and number from 1. Without channel numbers, the columns from 1."""

    def __post_init__(self) -> None:
        for first, second in (("stimulus", "image_number"), ("channels", "reorder")):
            if getattr(self, first) is not None and getattr(self, second) is not None:
                raise InputError(f"{flag(first)} and {flag(second)} were both given. Give one.")
        window, times = self.window_ms, self.times_ms
        if window is not None and not (_is_pair(window) and window[0] < window[1]):
            raise InputError(f"--window-ms is {window}. Give a start and a later stop: 75,175.")
        if not isinstance(times, str | None) and not (_is_pair(times) and times[1] > 0):
            raise InputError(f"--times-ms is {times}. Give the first time and the step: -100,1.")

    def refuse(self, reason: str, *fields: str) -> None:
        """An option that would do nothing shows that the file is not what the user thinks."""
        for field in fields:
            if getattr(self, field) is not None:
                raise InputError(f"{flag(field)} does not apply, as {reason}. Leave it out.")


def parse_ranges(option: str, text: str) -> list[int]:
    """The numbers in a list such as "1-32,65-96"."""
    numbers: list[int] = []
    for part in re.findall(r"[^\s,;\[\]\"]+", re.sub(r" ?([-–:]) ?", r"\1", text)):
        with suppress(ValueError):  # np.savetxt writes 7 as 7.000000000000000000e+00
            part = f"{float(part.replace('_', '?')):.15g}"
        if not (match := RANGE.fullmatch(part)):
            raise InputError(
                f"{option} holds {part[:80]!r}. Give numbers and ranges, as in 1-32,65-96."
                + (" For a table with a header, give FILE:COLUMN." if option in FILES else "")
            )
        first, last = int(match[1]), int(match[2] or match[1])
        if len(numbers) + abs(last - first) >= MAX_COLUMNS:
            raise InputError(f"{option} reaches {part}. Give at most {MAX_COLUMNS:,} numbers.")
        numbers += range(first, last + 1) if first <= last else range(first, last - 1, -1)
    return numbers


def flag(field: str) -> str:
    return "--" + field.replace("_", "-")


def _is_pair(values: Sequence[float]) -> bool:
    return len(values) == 2 and all(map(math.isfinite, values))
