"""What commands keep between runs, in the user's cache folder: compiled code and activations.

Anything in it can be deleted at any time, and a cache that cannot be used costs only time.
"""

import hashlib
import logging
import os
import platform
import re
import shutil
import tempfile
import threading
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import platformdirs

from topojax.core.cores import usable_cores

VARIABLE, PROGRAMS = "TOPOJAX_CACHE", "JAX_COMPILATION_CACHE_DIR"
MAX_RESULT_BYTES, MAX_COMPILED_BYTES = 4 * 10**9, 5 * 10**8
SPARE_DISK_BYTES = 2 * 10**9
"""Nothing is stored on a disk with less free, which a run's own results may need."""
CHECKSUM_BYTES = 32

_DAMAGED_PROGRAM = re.compile(r"Error reading persistent compilation cache entry for '([\w.-]+)'")


class Store:
    """Bytes under keys. Threads and processes can share it, and a damaged entry is a miss."""

    def __init__(self, folder: Path, max_bytes: int = MAX_RESULT_BYTES) -> None:
        self.folder, self._max_bytes = folder, max_bytes
        self._opened_s, self._room, self._full = time.time(), 0, False
        self._lock = threading.Lock()

    def read(self, key: str) -> bytes | None:
        with suppress(OSError):
            stored = (self.folder / key).read_bytes()
            if stored[:CHECKSUM_BYTES] == _checksum(key, content := stored[CHECKSUM_BYTES:]):
                self._mark_used(key)
                return content
        return None

    def write(self, key: str, content: bytes) -> None:
        with suppress(OSError):
            if self._reserve(CHECKSUM_BYTES + len(content)):
                with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as scratch:
                    scratch.writelines([_checksum(key, content), content])
                Path(scratch.name).replace(self.folder / key)
                self._mark_used(key)

    def _mark_used(self, key: str) -> None:
        os.utime(self.folder / key, (time.time(),) * 2)  # by our clock, which `_opened_s` is on

    def _reserve(self, size: int) -> bool:
        """Room is made in steps, so that few writes list the folder and other runs are noticed."""
        with self._lock:
            if size > self._room and not self._full:
                self.folder.mkdir(exist_ok=True)
                self._room = max(size, self._max_bytes // 32)
                # Work that is larger than the cache would otherwise push out its own beginning.
                held = trim(self.folder.iterdir(), self._max_bytes - self._room, self._opened_s)
                self._full = (
                    held + self._room > self._max_bytes
                    or shutil.disk_usage(self.folder).free < SPARE_DISK_BYTES + self._room
                )
            self._room -= size
            return not self._full


store: ContextVar[Store | None] = ContextVar("store", default=None)
"""Where networks' results are kept. The library keeps none unless a command asks."""


def _checksum(key: str, content: bytes) -> bytes:
    digest = hashlib.sha256(key.encode())
    digest.update(content)
    return digest.digest()


def trim(files: Iterable[Path], max_bytes: int, keep_from_s: float = float("inf")) -> int:
    """Delete the files that were used longest ago, and return the size of the rest."""
    entries = []
    for file in files:
        with suppress(FileNotFoundError):  # another run is trimming too
            found = file.stat()
            entries.append((max(found.st_atime, found.st_mtime), found.st_size, file))
    held = sum(size for _, size, _ in entries)
    for used_s, size, file in sorted(entries):
        if held <= max_bytes or used_s >= keep_from_s:
            break
        file.unlink(missing_ok=True)
        held -= size
    return held


def processor() -> str:
    """A name for this kind of CPU. A cluster's nodes share a home, but not their instructions."""
    described = platform.node()
    with suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text(encoding="utf-8").partition("\n\n")[0].splitlines()
        kinds = ("model name", "flags", "Features", "CPU part")
        described = "".join(line for line in lines if line.startswith(kinds)) or described
    # XLA splits its loops, and so orders its sums, by the number of cores.
    cores = usable_cores()
    return hashlib.sha256(f"{platform.machine()} {described} {cores}".encode()).hexdigest()[:16]


@contextmanager
def caching() -> Iterator[None]:
    """Use the cache inside the block. Enter it before JAX is imported."""
    if (folder := _private_folder()) is None:
        yield
        return
    token = store.set(Store(folder / "activations"))
    try:
        with _keeping_programs(folder):
            yield
    finally:
        store.reset(token)


def forgo_programs() -> None:
    """Keep no compiled code in this run. Call it before JAX is imported.

    GPUs on several hosts tune their kernels together, so one that finds a program that the others
    lack would leave them waiting.
    """
    if (kept := store.get()) and Path(os.environ[PROGRAMS]).parent == kept.folder.parent:
        os.environ[PROGRAMS] = ""


def _private_folder() -> Path | None:
    """Whoever can write compiled code there can run it as this user."""
    chosen = os.environ.get(VARIABLE, "")
    if chosen.lower() == "off":
        return None
    root = Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("topojax")
    folder = root.absolute() / "computed"
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        found = folder.lstat()
        if os.name == "posix" and (found.st_uid != os.getuid() or found.st_mode & 0o077):
            raise PermissionError(f"{folder} is not a folder for you alone")
    except OSError as error:
        logging.getLogger(__name__).warning(
            "Nothing is kept for later runs: %s. Set %s to another folder, or to off.",
            error,
            VARIABLE,
        )
        return None
    return folder


@contextmanager
def _keeping_programs(folder: Path) -> Iterator[None]:
    """JAX's own cache, unless the user has set that up.

    JAX's own size limit is not used. It lists the folder at each write, and after one
    interrupted write it never writes again.
    """
    if PROGRAMS in os.environ:
        yield
        return
    programs, show = folder / f"compiled-{processor()}", warnings.showwarning

    def mend(message: Warning | str, *where: Any) -> None:
        """JAX compiles when an entry is cut short or damaged, but leaves the entry there."""
        if damaged := _DAMAGED_PROGRAM.match(str(message)):
            with suppress(OSError):
                trim(programs.glob(f"{damaged[1]}-*"), 0)
        else:
            show(message, *where)

    settings = {PROGRAMS: str(programs), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    added = {name: value for name, value in settings.items() if name not in os.environ}
    os.environ.update(added)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Error writing persistent compilation cache")
            warnings.filterwarnings("always", _DAMAGED_PROGRAM.pattern)
            warnings.showwarning = mend  # type: ignore[assignment]
            yield
    finally:
        for name in added:
            del os.environ[name]
        with suppress(OSError):
            trim(folder.glob("compiled-*/*"), MAX_COMPILED_BYTES)
