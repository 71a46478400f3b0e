"""NumPy's npy and npz. Nothing is unpickled."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from topojax.data.recording import Recording
from topojax.data.responses.options import ReadOptions
from topojax.data.responses.stack import Labels, Stack, check_size, pick_responses, variables_of
from topojax_hardware import InputError


@contextmanager
def open_stack(path: Path, options: ReadOptions) -> Iterator[Stack]:
    if path.suffix.lower() == ".npy":
        options.refuse("an npy file holds one array", "variable")
        yield Stack(data=_mapped(path), labels=Labels.of({}))
        return
    with ZipFile(path) as archive:
        labels = _members(archive)
        shapes = {name: _header(archive.open(f"{name}.npy"))[0] for name in labels.names}
        yield Stack(data=labels.load(pick_responses(shapes, options.variable)), labels=labels)


@contextmanager
def open_labels(path: Path) -> Iterator[Labels]:
    if path.suffix.lower() == ".npy":
        yield Labels.of({"the array": _mapped(path)})
        return
    with ZipFile(path) as archive:
        yield _members(archive)


def write_npz(path: Path, recording: Recording) -> None:
    variables: dict[str, Any] = variables_of(recording)
    with path.open("wb") as file:
        np.savez(file, axes=["presentation", "channel"], **variables)


def write_npy(path: Path, recording: Recording) -> None:
    """`(image, channel)`, or with repeats `(image, channel, repeat)` padded with NaN."""
    repetition = recording.repetitions()
    shape = (recording.image_count, recording.responses.shape[1], repetition.max() + 1)
    values = np.full(shape, np.nan, np.float32)
    values[recording.image_index, :, repetition] = recording.responses
    with path.open("wb") as file:
        np.save(file, values if repetition.any() else values[..., 0])


def _mapped(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        _refuse_objects("it", _header(file)[1])
    return npy.open_memmap(path, mode="r")


def _members(archive: ZipFile) -> Labels:
    def load(name: str) -> np.ndarray:
        shape, dtype = _header(archive.open(f"{name}.npy"))
        _refuse_objects(name, dtype)
        words = (*shape, dtype.itemsize // 8) if dtype.itemsize > 16 else shape
        check_size(name, words, "Save it as an npy file, which is read in parts.")
        return npy.read_array(archive.open(f"{name}.npy"), allow_pickle=False)

    return Labels([name[:-4] for name in archive.namelist() if name.endswith(".npy")], load)


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    old = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
    return shape, dtype


def _refuse_objects(name: str, dtype: np.dtype) -> None:
    if dtype.hasobject:
        raise InputError(
            f"{name} holds pickled Python objects, which could run code. Save numbers padded with "
            "NaN, and ids with .astype(str)."
        )
