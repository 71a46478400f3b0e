"""Finished steps on disk, so that long work goes on from where it stopped, and who writes them."""

import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax

from topojax.core.devices import exchanged, is_together, leads, require_alike, together
from topojax.core.serial import digest, packed, unpacked
from topojax_hardware import InputError, __version__
from topojax_hardware.files import PathLike, new_entries, new_file

FOLDER = ".finished-steps"

Arrays = dict[str, Any]


@dataclass(frozen=True)
class Steps:
    """A step's file is named by all that went into it, so a stale one is never found.

    Of several processes, only the first reads and writes the folder, and tells the others.
    """

    folder: Path

    def __post_init__(self) -> None:
        if self.folder.is_file():
            raise InputError(f"{self.folder} is a file. Give a folder to keep finished steps in.")

    def once(self, name: str, inputs: Any, compute: Callable[[], Arrays]) -> Arrays:
        """`compute()`, or what it gave before for these `inputs`: arrays, numbers and text."""
        hashed = digest((__version__, repr(jax.tree.structure(inputs)), inputs))
        path = self.folder / f"{name}-{hashed[:32]}.npz"
        content = path.read_bytes() if leads() and path.exists() else b""
        if is_together():
            require_alike({f"inputs to the {name}": hashed})
            content = exchanged(content)[0]
        with suppress(EOFError, ValueError, zipfile.BadZipFile):  # none, or a power cut's
            return unpacked(content)
        arrays = jax.device_get(compute())
        if leads():
            path.unlink(missing_ok=True)
            # Another run that shares the folder may have stored the same step meanwhile.
            with suppress(InputError), new_file(path) as scratch:
                scratch.write_bytes(packed(**arrays))
        return arrays


@contextmanager
def resumable(
    out: PathLike, keep_in: PathLike | None = None, name: str = FOLDER
) -> Iterator[Steps]:
    """Steps that stay in `out` until the block succeeds, or in `keep_in` for good.

    The block runs `together`.
    """
    with together():
        steps = Steps(Path(out, name) if keep_in is None else Path(keep_in))
        yield steps
        if leads() and keep_in is None and steps.folder.exists():
            shutil.rmtree(steps.folder)


@contextmanager
def new_results(folder: PathLike, names: Sequence[str]) -> Iterator[Path]:
    """`new_entries` for a block that runs `together`.

    Every process can run the same code, which reads some of what it writes: all but the first get
    a temporary folder, which is thrown away.
    """
    with together(), new_entries(folder, names) if leads() else tempfile.TemporaryDirectory() as at:
        yield Path(at)
