"""What every format is opened as: an array of responses, and named labels beside it."""

import re
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from topojax.data.recording import Recording
from topojax_hardware import InputError
from topojax_hardware.checks import listed
from topojax_hardware.tables import column_key

MAX_ROWS = 2**22
MAX_VALUES = 2**28
"""Of the responses that are kept, and of any variable that can only be read whole."""
BLOCK_VALUES = 2**23

RESPONSE = ("responses", "response", "data", "__xarray_dataarray_variable__", "ALLMUA")
STIMULUS = ("stimulus_id", "image_id", "stimulus_ids", "image_ids", "stimulus", "image")
IMAGE_NUMBER = ("image_number",)
REPETITION = ("repetition", "repeat", "rep")
CHANNEL = ("channel", "channels", "chan")
COLUMN_NAME = ("column_name", "channel_name", "neuroid_id", "label", "electrode", "unit", "neuroid")
GROUP = ("group", "group_name", "arr", "array")
OF_COLUMNS = ("channel", "column_name", "x_mm", "y_mm")
"""Those of `variables_of` that label columns. The others label rows."""

# MATLAB's way to say one column or one row of a matrix.
MATRIX_PART = re.compile(r"(.+)\(\s*(?::\s*,\s*(\d+)|(\d+)\s*,\s*:)\s*\)")


@dataclass(frozen=True)
class Labels:
    """A file's variables, coordinates or columns, each loaded only when it is asked for."""

    names: Collection[str]
    load: Callable[[str], Any]

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> "Labels":
        return cls(values, values.__getitem__)

    def find(self, *names: str) -> str | None:
        """The first of these that the file has, whatever its letter case."""
        spelt = {column_key(name): name for name in self.names}
        found = (name if name in self.names else spelt.get(column_key(name)) for name in names)
        return next(filter(None, found), None)

    def require(self, name: str) -> str:
        if (found := self.find(name)) is None:
            raise InputError(f"nothing in it is called {name!r}. It has {listed(self.names)}.")
        return found

    def vector(self, name: str, length: int | None = None, of: str = "") -> np.ndarray:
        """A list of values, such as `stimulus_id` or `ALLMAT(:,2)`, one for each of `length`."""
        part = MATRIX_PART.fullmatch(name)
        values = np.asarray(self.load(self.require(part[1] if part else name)))
        shape = values.shape
        if part:
            axis, number = (1, int(part[2])) if part[2] else (0, int(part[3]))
            if values.ndim != 2 or not 1 <= number <= shape[axis]:
                raise InputError(f"{part[1]} has the shape {shape}, so there is no {name}.")
            values = values.take(number - 1, axis)
        if np.squeeze(values).ndim > 1:
            raise InputError(
                f"{name} has the shape {shape}. Give a list, or one column or row of a matrix, "
                f"counted from 1, as in '{name}(:,2)' or '{name}(2,:)'."
            )
        if length is not None and values.size != length:
            raise InputError(
                f"{name} has {values.size:,} values for {length:,} {of}. "
                "Give one for each, and check the axes."
            )
        return values.ravel()

    def first(self, names: Sequence[str], length: int, of: str) -> np.ndarray | None:
        return self.vector(name, length, of) if (name := self.find(*names)) else None

    def fitting(self, names: Sequence[str], length: int) -> np.ndarray | None:
        """For names as common as `label`, which may well label something else."""
        for name in filter(None, map(self.find, names)):
            with suppress(InputError):
                return self.vector(name, length)
        return None


@dataclass(frozen=True, kw_only=True)
class Stack:
    data: Any
    """Has `shape` and `dtype`, and reads only what a tuple of slices asks for."""
    labels: Labels
    axes: Sequence[str] | None = None
    """As the file names them."""
    spent: tuple[str, ...] = ()
    """The options that the format has already applied."""
    loose_repetitions: bool = False
    """Whether different presentations of an image may share a repetition, as in BrainIO."""


def pick_responses(shapes: Mapping[str, tuple[int, ...]], asked: str | None) -> str:
    """The variable that is asked for, else the one with a usual name, else the only matrix."""
    labels = Labels.of(shapes)
    if asked is not None:
        return labels.require(asked)
    usual = {found for name in RESPONSE if (found := labels.find(name))}
    matrices = {name for name, shape in shapes.items() if sum(size > 1 for size in shape) > 1}
    if len(candidates := usual or matrices) != 1:
        held = listed(f"{name} {shape}" for name, shape in shapes.items())
        raise InputError(f"it holds {held}. Name the responses with --variable.")
    return candidates.pop()


def variables_of(recording: Recording) -> dict[str, np.ndarray]:
    """What a writer stores, by the names that the readers look for."""
    unseen = np.setdiff1d(np.arange(recording.image_count), recording.image_index)
    index = np.concatenate([recording.image_index, unseen])
    blank = np.full((len(unseen), recording.responses.shape[1]), np.nan)
    variables = {
        "responses": np.concatenate([recording.responses, blank], dtype=np.float32),
        "repetition": np.concatenate([recording.repetitions(), np.zeros_like(unseen)]),
    }
    if recording.image_ids is None:
        variables["image_number"] = index + 1
    else:
        variables["stimulus_id"] = np.array(recording.image_ids)[index]
    if recording.channels is not None:
        variables["channel"] = np.array(recording.channels)
    elif recording.column_names is not None:
        variables["column_name"] = np.array(recording.column_names)
    if recording.positions_mm is not None:
        variables["x_mm"], variables["y_mm"] = recording.positions_mm.T
    return variables


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Put the file's name on every complaint, and on whatever a library raises at a bad file."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    if not path.stat().st_size:
        raise InputError(f"{path} is empty. Copy or save it again.")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # libraries' remarks on older files
            yield
    except InputError as error:
        if str(error).startswith(str(path)):
            raise
        raise InputError(f"{path}: {error}") from None
    except Exception as error:  # the libraries share no narrower type
        raise InputError(
            f"{path} cannot be read as a {path.suffix} file: it is cut short, damaged or of "
            f"another type ({type(error).__name__}: {str(error)[:200]}). Copy or save it again."
        ) from error


def check_size(name: str, shape: Sequence[int], remedy: str) -> None:
    if np.prod(shape, dtype=float) > MAX_VALUES:
        raise InputError(
            f"{name} has the shape {tuple(shape)}, and the limit is {MAX_VALUES:,} values. {remedy}"
        )


def texts(values: np.ndarray) -> np.ndarray:
    """Labels as text, the same whether a format holds 7, 7.0 or "7". What is missing is ""."""

    def text(value: object) -> str:
        if isinstance(value, float) and (value.is_integer() or np.isnan(value)):
            return "" if np.isnan(value) else str(int(value))
        return (value.decode() if isinstance(value, bytes) else str(value)).strip()

    return np.array([text(value) for value in values.tolist()], object)


def natural_codes(names: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The distinct names with "img2" before "img10", and each name's place among them."""

    def key(name: str) -> tuple[list[Any], str]:
        parts = re.split(r"(\d{1,99})", name.casefold())
        return [int(part) if k % 2 else part for k, part in enumerate(parts)], name

    place = {name: k for k, name in enumerate(sorted(set(names), key=key))}
    return list(place), np.array([place[name] for name in names], np.intp)


def whole_numbers(values: np.ndarray, name: str) -> np.ndarray:
    words = texts(values)
    for word in words:
        if not re.fullmatch(r"\d{1,15}(\.0*)?", word):
            raise InputError(f"{name} holds {word or 'a blank'!r}. Give whole numbers from 0 up.")
    return words.astype(float).astype(np.int64)
