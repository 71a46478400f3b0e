"""PyTorch's files and other pickles, read into NumPy without PyTorch and without running code.

Unpickling imports and calls nothing that a file names: each class or function becomes a
`Placeholder`, which only records its arguments. Arrays are made from those records afterwards.
"""

import functools
import io
import math
import mmap
import pickle
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from topojax_hardware import InputError

MAX_BYTES = 8 * 10**9
MAX_ENTRIES = 200_000
"""Tensors and containers in one file. A ResNet-18 with its optimiser has about 400."""

_STREAM_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGE_TYPES: dict[str, Any] = {
    "Double": "<f8", "Float": "<f4", "Half": "<f2", "BFloat16": jnp.bfloat16,
    "Long": "<i8", "Int": "<i4", "Short": "<i2", "Char": "i1", "Byte": "u1", "Bool": "?",
    "ComplexDouble": "<c16", "ComplexFloat": "<c8",
    # Never read, but the stream format needs their sizes to find what follows.
    "QInt32": "V4", "QInt8": "V1", "QUInt8": "V1", "Untyped": "V1",
}  # fmt: skip


class Stored(NamedTuple):
    """An array that stays in its file until it is read."""

    shape: tuple[int, ...]
    read: Callable[[], np.ndarray]


class Placeholder:
    """Stands for a class, a function or an object of a pickle, and does nothing."""

    name = ""
    args: tuple[Any, ...]
    entries: dict[Any, Any]
    state: Any = None

    def __new__(cls, *args: Any, **_: Any) -> "Placeholder":
        self = super().__new__(cls)
        self.args, self.entries = args, {}
        return self

    def __call__(self, *args: Any) -> "Placeholder":
        return Placeholder()

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def append(self, value: Any) -> None:
        self[len(self.entries)] = value


class _Storage(NamedTuple):
    key: str
    dtype: np.dtype


# The C unpickler sizes its memo by an index in the file, so one damaged byte can cost it 60 GB.
class _Unpickler(pickle._Unpickler):
    def __init__(self, file: Any) -> None:
        super().__init__(file, encoding="latin1")  # the strings of Python 2
        self.storages: dict[str, _Storage] = {}

    def find_class(self, module: str, name: str) -> type[Placeholder]:
        return type("Placeholder", (Placeholder,), {"name": name})

    def persistent_load(self, pid: Any) -> Any:
        match pid:
            case ("module", kind, _, _):
                return kind
            case ("storage", kind, key, _, _) | ("storage", kind, key, _, _, None):
                dtype = np.dtype(_STORAGE_TYPES[kind.name.removesuffix("Storage")])
                return self.storages.setdefault(key, _Storage(key, dtype))
        raise ValueError("it refers to an unknown kind of storage")


def is_torch_file(head: bytes) -> bool:
    """Whether a file's first 32 bytes are those of either format of `torch.save`."""
    return head.startswith(b"PK\3\4") or _STREAM_MAGIC.to_bytes(10, "little") in head


def read_checkpoint(path: Path) -> dict[str, Stored]:
    """Every tensor that `torch.save` wrote, under the keys that lead to it, joined by dots."""
    with reading(path):
        contents = _mapped(path)
        root, read_storage = _open_zip(path) if contents[:2] == b"PK" else _open_stream(contents)
        read_storage = functools.lru_cache(1)(read_storage)  # many tensors can share one
        found = {}
        for count, (keys, value) in enumerate(_walk(root, (), ())):
            if count == MAX_ENTRIES:
                raise InputError(
                    f"{path} has over {MAX_ENTRIES:,} entries. Save the network's state_dict alone."
                )
            if stored := _tensor(value, read_storage) or _array(value):
                found[".".join(keys)] = Stored(stored.shape, reading(path)(stored.read))
        return found


def read_attributes(path: Path) -> dict[str, Any]:
    """The attributes of an object that `pickle.dump` wrote, with NumPy's values rebuilt."""

    def rebuilt(value: Any) -> Any:
        if isinstance(value, tuple | list):
            return [rebuilt(item) for item in value]
        return stored.read() if (stored := _array(value)) else value

    with reading(path):
        root = _Unpickler(_mapped(path)).load()
        attributes = root.state if isinstance(root, Placeholder) else root
        return {name: rebuilt(value) for name, value in attributes.items()}


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file when reading fails. Damaged bytes can end in nearly any exception."""
    try:
        yield
    except (InputError, PermissionError):
        raise
    except Exception as error:
        reason = "it ends early" if isinstance(error, EOFError) else f"{error!s:.200}"
        raise InputError(f"{path} is damaged ({reason}). Copy or download it again.") from None


def check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{path} holds {size / 1e9:.1f} GB, over the limit of {MAX_BYTES / 1e9:.0f} GB. "
            "Save only what the network needs."
        )


def _mapped(path: Path) -> mmap.mmap:
    check_size(path, path.stat().st_size)
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _open_zip(path: Path) -> tuple[Any, Callable[[str], bytes]]:
    """Since PyTorch 1.6: one folder, with `data.pkl` and a file in `data` for each storage."""
    archive = zipfile.ZipFile(path)
    check_size(path, sum(member.file_size for member in archive.infolist()))
    names = archive.namelist()
    folder = names[0].partition("/")[0]
    if f"{folder}/data.pkl" not in names:
        raise InputError(f"{path} is a zip, but not one of torch.save. Unpack the weights first.")
    if f"{folder}/byteorder" in names and archive.read(f"{folder}/byteorder") != b"little":
        raise InputError(f"{path} is big-endian. Save it again on a little-endian machine.")
    root = _Unpickler(io.BytesIO(archive.read(f"{folder}/data.pkl"))).load()
    return root, lambda key: archive.read(f"{folder}/data/{key}")


def _open_stream(contents: mmap.mmap) -> tuple[Any, Callable[[str], bytes]]:
    """Before that: three headers, the object, the storages' keys, then each count and its data."""
    for _ in range(3):
        _Unpickler(contents).load()
    unpickler = _Unpickler(contents)
    root, keys = unpickler.load(), _Unpickler(contents).load()
    spans, end = {}, contents.tell()
    for key in keys:
        start = end + 8
        count = int.from_bytes(contents[end:start], "little")
        end = start + count * unpickler.storages[key].dtype.itemsize
        if end > len(contents):
            raise EOFError
        spans[key] = slice(start, end)
    return root, lambda key: contents[spans[key]]


def _walk(
    value: Any, keys: tuple[str, ...], parents: tuple[int, ...]
) -> Iterator[tuple[tuple[str, ...], Any]]:
    yield keys, value
    parents = (*parents, id(value))
    for key, child in _children(value).items():
        if isinstance(child, dict | list | tuple | Placeholder) and id(child) not in parents:
            yield from _walk(
                child, (*keys, str(key) if isinstance(key, str | int) else "?"), parents
            )


def _children(value: Any) -> dict[Any, Any]:
    match value:
        case dict():
            return value
        case list() | tuple():
            return dict(enumerate(value))
        case Placeholder(state={"_parameters": own, "_buffers": buffers, "_modules": modules}):
            return _children(own) | _children(buffers) | _children(modules)  # a whole nn.Module
        case Placeholder(name="OrderedDict", args=[pairs]):  # as Python 2 wrote it
            return dict(pairs)
        case Placeholder():
            return value.entries
    return {}


def _tensor(value: Any, read_storage: Callable[[str], bytes]) -> Stored | None:
    match value:
        case Placeholder(name="_rebuild_parameter" | "_rebuild_parameter_with_state"):
            return _tensor(value.args[0], read_storage)
        case Placeholder(name="_rebuild_from_type_v2", args=[type() as rebuild, _, args, _]):
            return _tensor(rebuild(*args), read_storage)  # a tensor with attributes
        case Placeholder(name="_rebuild_tensor" | "_rebuild_tensor_v2") if len(value.args) <= 6:
            # A seventh argument marks values as negated or conjugated, which weights never are.
            storage, offset, shape, strides = value.args[:4]
            return Stored(
                tuple(shape),
                lambda: _view(read_storage(storage.key), storage.dtype, offset, shape, strides),
            )
    return None


def _view(
    data: bytes, dtype: np.dtype, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]
) -> np.ndarray:
    if 0 in shape:
        return np.empty(shape, dtype)
    last = offset + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
    if min((offset, *shape, *strides)) < 0 or (last + 1) * dtype.itemsize > len(data):
        raise ValueError("a tensor reaches outside its storage")
    if math.prod(shape) * dtype.itemsize > MAX_BYTES:
        raise ValueError(f"a tensor has shape {shape}")
    steps = [step * dtype.itemsize for step in strides]
    return np.ndarray(shape, dtype, data, offset * dtype.itemsize, steps)


def _array(value: Any) -> Stored | None:
    """A NumPy array or scalar of plain numbers."""
    match value:
        case Placeholder(name="_reconstruct", state=(_, shape, kind, fortran, data)):
            order: Any = "F" if fortran else "C"
        case Placeholder(name="_frombuffer", args=(data, kind, shape, "C" | "F" as order)):
            pass
        case Placeholder(name="scalar", args=(kind, data)):
            shape, order = (), "C"
        case _:
            return None
    match kind:
        case Placeholder(args=(str(code), *_), state=(_, endian, *_)) if code[0] in "biuf":
            return Stored(
                tuple(shape),
                lambda: np.frombuffer(_bytes(data), endian + code).reshape(shape, order=order),
            )
    return None


def _bytes(data: Any) -> bytes:
    """Pickle's protocol 2, which PyTorch uses, holds bytes as text."""
    if isinstance(data, Placeholder):
        data = data.args[0] if data.args else ""
    return data.encode("latin1") if isinstance(data, str) else data
