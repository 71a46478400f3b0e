"""MATLAB's v5 and v7.3 files. In both, axes are in the order that MATLAB's size() shows."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from scipy.io import loadmat, savemat, whosmat

from topojax.data.recording import Recording
from topojax.data.responses.options import ReadOptions
from topojax.data.responses.stack import Labels, Stack, check_size, pick_responses, variables_of
from topojax_hardware import InputError

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NUMERIC = ("double", "single", "logical", *INTEGERS)
HEADER_BYTES = 512
# 116 bytes of text, 8 unused, the version 0x0200, and the mark of little-endian order.
HEADER = b"MATLAB 7.3 MAT-file, Platform: topojax, HDF5 schema 1.00 .".ljust(116)
HEADER += bytes(8) + b"\x00\x02IM"


@dataclass(frozen=True)
class _Reversed:
    """An HDF5 dataset with MATLAB's axes, still on disk."""

    dataset: h5py.Dataset

    @property
    def shape(self) -> tuple[int, ...]:
        return (0, 0) if self.dataset.attrs.get("MATLAB_empty") else self.dataset.shape[::-1]

    @property
    def dtype(self) -> np.dtype:
        return self.dataset.dtype

    def __getitem__(self, slices: tuple[slice, ...]) -> np.ndarray:
        return self.dataset[slices[::-1]].T


@contextmanager
def open_stack(path: Path, options: ReadOptions) -> Iterator[Stack]:
    with _open(path) as file:
        name = pick_responses(file.shapes, options.variable)
        if file.classes[name] not in NUMERIC:
            raise InputError(
                f"{name} is a {file.classes[name]}. Save the responses as a numeric array of "
                "their own, and name it with --variable."
            )
        yield Stack(data=file.numbers(name), labels=Labels(file.shapes, file.load))


@contextmanager
def open_labels(path: Path) -> Iterator[Labels]:
    with _open(path) as file:
        yield Labels(file.shapes, file.load)


class _Version5:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            found = whosmat(path, appendmat=False)
        except TypeError:  # SciPy finds neither an object's shape nor its name, which may be ids
            raise InputError(
                "it is damaged, or holds a string, table or other MATLAB object. Save text with "
                "cellstr(), or save the file with -v7.3."
            ) from None
        self.shapes = {name: shape for name, shape, _ in found if not name.startswith("__")}
        self.classes = {name: kind for name, _, kind in found}

    def numbers(self, name: str) -> Any:
        check_size(name, self.shapes[name], "Save it with -v7.3, which is read in parts.")
        return loadmat(self.path, appendmat=False, variable_names=[name])[name]

    def load(self, name: str) -> np.ndarray:
        _check_class(name, self.classes[name])
        values = self.numbers(name)
        return _cells(name, values) if self.classes[name] == "cell" else values


class _Version73:
    def __init__(self, file: h5py.File) -> None:
        self.file = file
        nodes = {name: node for name, node in file.items() if not name.startswith("#")}
        self.classes = {name: _class_of(node) for name, node in nodes.items()}
        self.shapes = {name: getattr(node, "shape", ())[::-1] for name, node in nodes.items()}
        for name, kind in self.classes.items():
            if kind == "char":  # a row is one text
                self.shapes[name] = self.shapes[name][:1]

    def numbers(self, name: str) -> Any:
        return _Reversed(self.file[name])

    def load(self, name: str) -> np.ndarray:
        return self._value(name, self.file[name])

    def _value(self, name: str, node: h5py.Dataset) -> np.ndarray:
        _check_class(name, kind := _class_of(node))
        if "MATLAB_empty" in node.attrs:
            return np.array([])
        check_size(name, node.shape, "Name a list of labels.")
        values = node[()].T
        if kind == "char":
            return _lines(values)
        if kind != "cell":
            return values
        cells = np.empty(values.shape, object)
        for place, reference in np.ndenumerate(values):
            cells[place] = self._cell(name, reference)
        return _cells(name, cells)

    def _cell(self, name: str, reference: h5py.Reference) -> np.ndarray:
        # Each cell is a dataset. For a line of text, h5py's low level is several times as fast.
        cell = h5py.h5r.dereference(reference, self.file.id)
        if not h5py.h5a.exists(cell, b"MATLAB_int_decode") or cell.shape[1:] != (1,):
            return self._value(name, self.file[reference])
        cell.read(h5py.h5s.ALL, h5py.h5s.ALL, codes := np.empty(cell.shape, "<u2"))
        return _lines(codes.T)


@contextmanager
def _open(path: Path) -> Iterator[_Version5 | _Version73]:
    # The header's text is no guide: some HDF5 files call themselves "MATLAB 7.0".
    if h5py.is_hdf5(path):
        with h5py.File(path, "r") as file:
            yield _Version73(file)
    else:
        yield _Version5(path)


def _lines(codes: np.ndarray) -> np.ndarray:
    return np.array([row.astype("<u2").tobytes().decode("utf-16-le") for row in codes])


def _class_of(node: h5py.HLObject) -> str:
    if "MATLAB_sparse" in node.attrs:
        return "sparse"
    kind = node.attrs.get("MATLAB_class", "variable that MATLAB did not write")
    return kind.decode() if isinstance(kind, bytes) else kind


def _check_class(name: str, kind: str) -> None:
    if kind not in (*NUMERIC, "char", "cell"):
        raise InputError(f"{name} is a {kind}. Save it as numbers, or as text with cellstr().")


def _cells(name: str, cells: np.ndarray) -> np.ndarray:
    if any(cell.size > 1 for cell in cells.flat):
        raise InputError(f"a cell of {name} holds several values. Give one text or number a cell.")
    values = [cell.item() if cell.size else "" for cell in cells.flat]
    return np.array(values, object).reshape(cells.shape)


def _variables(recording: Recording) -> dict[str, np.ndarray]:
    """As MATLAB holds them: columns of doubles, and text in cells."""
    variables = variables_of(recording) | {"axes": np.array(["presentation", "channel"])}
    types = {"U": object, "i": float, "u": float}
    return {
        name: values.reshape(len(values), -1).astype(types.get(values.dtype.kind, values.dtype))
        for name, values in variables.items()
    }


def write_mat(path: Path, recording: Recording) -> None:
    savemat(path, _variables(recording), appendmat=False)


def write_mat73(path: Path, recording: Recording) -> None:
    with h5py.File(path, "w", userblock_size=HEADER_BYTES) as file:
        references: dict[str, h5py.Reference] = {}

        def store(name: str, values: np.ndarray, kind: str) -> h5py.Dataset:
            dataset = file.create_dataset(name, data=values.T)
            dataset.attrs["MATLAB_class"] = np.bytes_(kind)
            return dataset

        def refer(text: str) -> h5py.Reference:
            if text not in references:
                codes = np.frombuffer(text.encode("utf-16-le"), "<u2")[None]
                dataset = store(f"#refs#/t{len(references)}", codes, "char")
                dataset.attrs["MATLAB_int_decode"] = np.int32(2)
                references[text] = dataset.ref
            return references[text]

        for name, values in _variables(recording).items():
            if values.dtype == object:
                cells = np.array([[refer(text)] for text in values.flat], h5py.ref_dtype)
                store(name, cells, "cell")
            else:
                store(name, values, "single" if values.dtype == np.float32 else "double")
    with path.open("r+b") as raw:
        raw.write(HEADER)
