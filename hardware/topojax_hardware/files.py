"""Write results whole or not at all, never over something that exists, and read them back."""

import hashlib
import os
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PureWindowsPath
from typing import Any, TypeVar

import msgspec

from topojax_hardware.errors import InputError

PathLike = str | os.PathLike[str]
R = TypeVar("R", bound=msgspec.Struct)

MAX_JSON_BYTES = 2**29

_unfinished: list[ExitStack] = []
_finishing = threading.RLock()


@contextmanager
def new_entries(folder: PathLike, names: Sequence[str]) -> Iterator[Path]:
    """Yield a scratch folder, and move its `names` into `folder` if the block succeeds.

    A name that is taken is refused on entry, before any work is spent on it.
    """
    folder = Path(folder)
    _refuse_taken(folder, names)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, not a folder. Choose another place for the results.")
    with ExitStack() as cleanup:
        _unfinished.append(cleanup)
        cleanup.callback(_unfinished.remove, cleanup)
        cleanup.enter_context(_made_if_used(folder))
        scratch = cleanup.enter_context(tempfile.TemporaryDirectory("", ".unfinished-", folder))
        yield Path(scratch)
        cleanup.enter_context(_finishing)
        try:
            _refuse_taken(folder, names)
        except InputError as error:
            # Something took the name during the work. Keep theirs, and ours too.
            kept = Path(scratch).rename(folder / Path(scratch).name.replace(".unfinished", "kept"))
            raise InputError(f"{error} The new results are in {kept}.") from None
        for name in names:
            Path(scratch, name).rename(folder / name)


def abandon_unfinished() -> None:
    """From another thread, just before the process is ended: remove all that is half written."""
    _finishing.acquire()  # never released, so that what is being removed cannot become a result
    for cleanup in _unfinished[::-1]:
        cleanup.close()


@contextmanager
def new_file(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` if the block succeeds."""
    path = Path(path)
    with new_entries(path.parent, [path.name]) as scratch:
        yield scratch / path.name


def require_empty(folder: Path) -> None:
    """For results that need a folder to themselves. Hidden files, such as Finder's, may stay."""
    if folder.is_dir() and any(folder.glob("[!.]*")):
        raise InputError(f"{folder} is not empty, and topojax never overwrites. Give a new folder.")


def leaves_folder(name: str) -> bool:
    """Whether a path that a file names is absolute or climbs, on any system."""
    path = PureWindowsPath(name)  # understands both kinds of slash
    return bool(path.anchor) or ".." in path.parts


def sha256_of(path: PathLike) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def to_json(record: Any) -> bytes:
    """Records, dictionaries and NumPy's values as indented JSON. NaN becomes null."""
    text = msgspec.json.encode(record, enc_hook=lambda value: value.tolist())
    return msgspec.json.format(text, indent=1) + b"\n"


def save_json(path: PathLike, record: Any) -> None:
    with new_file(path) as scratch:
        scratch.write_bytes(to_json(record))


class _Header(msgspec.Struct):
    format: str
    version: int


def load_versioned(path: PathLike, kind: type[R], noun: str) -> R:
    """Read JSON as `kind`, whose `format` and `version` default to those that can be read."""
    path = Path(path)
    if (size := path.stat().st_size) > MAX_JSON_BYTES:
        raise InputError(f"{path} has {size:,} bytes; a {noun} has at most {MAX_JSON_BYTES:,}.")
    known = {field.name: field.default for field in msgspec.structs.fields(kind)}
    try:
        text = path.read_text(encoding="utf-8-sig")
        header = msgspec.json.decode(text, type=_Header)
        if header.format == known["format"] and header.version != known["version"]:
            raise InputError(
                f"{path} is a {noun} of format version {header.version}, and this topojax reads "
                f"version {known['version']}. Upgrade topojax."
            )
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        if isinstance(error.__cause__, InputError):
            raise type(error.__cause__)(f"{path}: {error}") from None
        raise InputError(
            f"{path} is not a valid {noun}: {error}. Give the file that topojax wrote, in UTF-8."
        ) from None


@contextmanager
def _made_if_used(folder: Path) -> Iterator[None]:
    missing = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        for path in missing:
            with suppress(OSError):  # it is not empty
                path.rmdir()


def _refuse_taken(folder: Path, names: Sequence[str]) -> None:
    for name in names:
        if os.path.lexists(folder / name):
            raise InputError(
                f"{folder / name} exists, and topojax never overwrites. "
                "Choose another name, or move it away."
            )
