"""State that changes on disk: one writer at a time, and each change whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from topojax_hardware import InputError
from topojax_hardware.files import new_file


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system frees the lock when its holder ends, however it ends."""
    try:
        held = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another topojax is working in {folder}. Wait for it to end.") from None
    with held:
        yield


def replace_file(path: Path, content: bytes) -> None:
    """Write a file of our own, inside `locked`. Even a power cut leaves the old or the new."""
    scratch = path.with_name(f".{path.name}.unfinished")
    with scratch.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    scratch.replace(path)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a scratch folder that is flushed to the disk and then becomes `path`."""
    with new_file(path) as scratch:
        scratch.mkdir()
        yield scratch
        flush(scratch)


def flush(folder: Path) -> None:
    """Put a folder's files on the disk, so that no power cut leaves them empty after a rename."""
    for file in filter(Path.is_file, folder.rglob("*")):
        with file.open("ab") as opened:
            os.fsync(opened.fileno())
