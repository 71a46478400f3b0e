"""Responses in a lab's formats. Importing this loads neither NumPy nor any format's library.

A format's module opens a file as a `Stack`: an array and the labels beside it. From there on one
path (`assemble`) serves them all, so the same responses give the same `Recording`.
"""

from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from topojax.data.responses.options import ReadOptions
from topojax_hardware import InputError
from topojax_hardware.files import PathLike, new_file

if TYPE_CHECKING:
    from topojax.data.recording import Recording

__all__ = ["FORMATS", "ReadOptions", "read_responses", "write_responses"]

FORMATS = {
    "nwb": ".nwb",
    "nc": ".nc",
    "mat": ".mat",
    "mat73": ".mat",
    "npz": ".npz",
    "csv": ".csv",
    "npy": ".npy",
}
"""Each format that can be written, and its suffix."""

_MODULES = {
    ".nwb": "nwb",
    ".nc": "netcdf",
    ".mat": "matlab",
    **dict.fromkeys((".npy", ".npz"), "arrays"),
    **dict.fromkeys((".csv", ".tsv", ".txt"), "delimited"),
}


def read_responses(
    path: PathLike, options: ReadOptions | None = None, *, image_count: int | None = None
) -> "Recording":
    """Read a file, with its images in the natural order of their ids and channels ascending.

    `image_count` is how many images the caller holds. It is checked where the file names none.
    """
    from topojax.data.responses.assemble import assemble
    from topojax.data.responses.stack import reading

    path, options = Path(path), options or ReadOptions()
    if path.suffix.lower() not in _MODULES:
        raise InputError(f"{path} is no file of responses. Give one of {', '.join(_MODULES)}.")
    with reading(path), _module(path).open_stack(path, options) as stack:
        left = replace(options, **dict.fromkeys(stack.spent))
        return assemble(stack, left, image_count, str(path))


def write_responses(path: PathLike, recording: "Recording", format: str) -> None:
    """Write a new file that reads back with no options. npy holds the values alone."""
    if format not in FORMATS:
        raise InputError(f"The format is {format!r}. Give one of {', '.join(FORMATS)}.")
    if Path(path).suffix.lower() != FORMATS[format]:
        raise InputError(f"{path} is to hold {format}. End its name in {FORMATS[format]}.")
    with new_file(path) as scratch:
        getattr(_module(scratch), f"write_{format}")(scratch, recording)


def _module(path: Path) -> ModuleType:
    return import_module(f"{__name__}.{_MODULES[path.suffix.lower()]}")
