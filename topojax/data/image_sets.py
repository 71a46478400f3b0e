"""A folder or a zip of images, read a part at a time."""

import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise
from pathlib import Path
from threading import Lock
from typing import Any, Self, TypeVar
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

import numpy as np
from jaxtyping import UInt8

from topojax.core.cores import usable_cores
from topojax.data.image_pairing import match_ids, require_clear_order
from topojax.data.images import HIDDEN, SUFFIXES, check_image, read_image, square, stretched
from topojax.data.recording import Recording
from topojax_hardware import InputError
from topojax_hardware.files import PathLike

MAX_IMAGES = 200_000
MAX_IMAGE_BYTES = 2**28
MAX_UNPACKING_RATIO = 200
MAX_THREADS = 8

T = TypeVar("T")


@dataclass(frozen=True)
class ImageSet:
    """Images in an order. It holds their names, and opens a file only when asked for it."""

    source: str
    names: tuple[str, ...] = field(repr=False)
    """Paths within the source, with forward slashes."""
    _contents: Callable[[str], bytes] = field(repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.names)

    def take(self, indices: Iterable[int]) -> Self:
        """These images, in this order."""
        return replace(self, names=tuple(self.names[index] for index in indices))

    def read(self, size: int) -> UInt8[np.ndarray, "image size size 3"]:
        """Padded to a square with mid-grey: nothing is cropped or stretched."""
        pixels = np.empty((len(self), size, size, 3), np.uint8)
        for index, image in enumerate(self._map(lambda *file: square(read_image(*file), size))):
            pixels[index] = image
        return pixels

    def stretched(self, index: int, side: int) -> tuple[np.ndarray, float]:
        """One image stretched to a square, and its true width over height."""
        name = self.names[index]
        return stretched(f"{self.source}/{name}", self._bytes(name), side)

    def check(self) -> None:
        """Refuse a missing or damaged image now, before any long work."""
        for _ in self._map(check_image):
            pass

    def paired_with(self, recording: Recording) -> Self:
        """One image for each of the recording's, in its order."""
        if recording.image_ids is not None:
            return self.take(
                match_ids(recording.image_ids, self.names, recording.source, self.source)
            )
        if len(self) != recording.image_count:
            raise InputError(
                f"{self.source} has {len(self):,} images, and {recording.source} has responses to "
                f"{recording.image_count:,}. Give the same images, or image ids with the responses."
            )
        names = tuple(sorted(self.names))
        require_clear_order(names, recording.source, self.source)
        return replace(self, names=names)

    def _bytes(self, name: str) -> bytes:
        try:
            return self._contents(name)
        except (OSError, EOFError, RuntimeError, UnicodeError, BadZipFile, zlib.error) as error:
            cause = getattr(error, "strerror", None) or str(error) or "it is cut short"
            raise InputError(f"Cannot read {self.source}/{name}: {cause}. Copy it again.") from None

    def _map(self, work: Callable[[str, bytes], T]) -> Iterator[T]:
        """Pillow decodes without the interpreter's lock, so threads use every core."""
        with ThreadPoolExecutor(min(usable_cores(), MAX_THREADS)) as pool:
            for start in range(0, len(self), 256):
                yield from pool.map(
                    lambda name: work(f"{self.source}/{name}", self._bytes(name)),
                    self.names[start : start + 256],
                )


def open_images(path: PathLike, limit: int | None = None) -> ImageSet:
    """Every image of a folder or a zip, subfolders included, sorted by path."""
    limit, place = limit or MAX_IMAGES, Path(path).expanduser()
    found, contents = _open_folder(place) if place.is_dir() else _open_zip(place)
    names = sorted(islice(found, limit + 1))
    if not names:
        raise InputError(
            f"{path} has no images. Give {', '.join(SUFFIXES)}, with any tar unpacked."
        )
    if len(names) > limit:
        raise InputError(f"{path} has more than {limit:,} images. Give at most that many.")
    for name, following in pairwise(names):
        if name == following:
            raise InputError(f"{path} holds {name} twice. Make the zip again.")
    return ImageSet(str(path), tuple(names), contents)


def _open_folder(path: Path) -> tuple[Iterable[str], Callable[[str], bytes]]:
    root = path.resolve()

    def walk(folder: Path, prefix: str, above: tuple[Path, ...]) -> Iterator[str]:
        try:
            entries = list(os.scandir(folder))
        except OSError as error:
            raise InputError(
                f"Cannot list {folder}: {error.strerror}. Make it readable, or move it away."
            ) from None
        for entry in entries:
            if entry.is_dir():
                inner = Path(entry).resolve()
                if not entry.name.startswith(HIDDEN) and inner not in above:  # a link can loop
                    yield from walk(inner, f"{prefix}{entry.name}/", (*above, inner))
            elif _is_image(entry.name):
                yield prefix + entry.name

    def contents(name: str) -> bytes:
        _check_size((root / name).stat().st_size, path, name)
        return (root / name).read_bytes()

    return walk(root, "", (root, *root.parents)), contents


def _open_zip(path: Path) -> tuple[Iterable[str], Callable[[str], bytes]]:
    """The zip stays open, and its index in memory, for as long as a set reads from it."""
    try:
        archive = ZipFile(path)
    except (OSError, BadZipFile, NotImplementedError, UnicodeDecodeError) as error:
        cause = getattr(error, "strerror", None) or "it is no zip, or a damaged one"
        raise InputError(
            f"Cannot read {path}: {cause}. Give a folder or a zip; unpack a tar."
        ) from None
    named = (
        (each.filename.replace("\\", "/").removeprefix("./"), each) for each in archive.filelist
    )
    listed = [(name, member) for name, member in named if _is_image(name)]
    for name, member in listed:
        _check_size(member.file_size, path, name)
        # zipfile can bound what a member unpacks to for these two methods only.
        if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED) or member.flag_bits & 1:
            raise InputError(
                f"{path}/{name} is encrypted, or packed by a method other than deflate. "
                "Unpack the zip, and give the folder."
            )
    unpacked = sum(member.file_size for _, member in listed)
    if unpacked > max(MAX_IMAGE_BYTES, MAX_UNPACKING_RATIO * path.stat().st_size):
        raise InputError(
            f"{path} unpacks to {unpacked:,} bytes, more than {MAX_UNPACKING_RATIO} times its "
            "size. If that is right, unpack it and give the folder."
        )
    return (name for name, _ in listed), _ZipContents(archive, dict(listed), path.resolve())


class _ZipContents:
    def __init__(self, archive: ZipFile, members: dict[str, ZipInfo], path: Path) -> None:
        self._archive, self._members, self._path, self._lock = archive, members, path, Lock()

    def __call__(self, name: str) -> bytes:
        with self._lock, self._archive.open(self._members[name]) as file:
            return file.read(self._members[name].file_size)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process opens the zip for itself."""
        return _zip_contents, (self._path,)


def _zip_contents(path: Path) -> Callable[[str], bytes]:
    return _open_zip(path)[1]


def _is_image(name: str) -> bool:
    hidden = any(part.startswith(HIDDEN) for part in name.split("/"))
    return name.lower().endswith(SUFFIXES) and not hidden


def _check_size(size: int, source: Path, name: str) -> None:
    if size > MAX_IMAGE_BYTES:
        raise InputError(
            f"{source}/{name} has {size:,} bytes. Give images of at most {MAX_IMAGE_BYTES:,}."
        )
