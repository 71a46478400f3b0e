"""Finished steps on disk, so that an interrupted plan goes on from where it stopped."""

import hashlib
import shutil
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from topojax_hardware import InputError, __version__
from topojax_hardware.files import PathLike, new_file

FOLDER = ".finished-steps"

Arrays = dict[str, Any]


@dataclass(frozen=True)
class Steps:
    """A step's file is named by all that went into it, so a stale one is never found."""

    folder: Path

    def once(self, name: str, inputs: Any, compute: Callable[[], Arrays]) -> Arrays:
        """`compute()`, or what it gave before for these `inputs`: arrays, numbers and text."""
        digest = hashlib.sha256(repr((__version__, jax.tree.structure(inputs))).encode())
        for leaf in map(np.asarray, jax.tree.leaves(inputs)):
            digest.update(repr((leaf.shape, leaf.dtype)).encode() + leaf.tobytes())
        path = self.folder / f"{name}-{digest.hexdigest()[:32]}.npz"
        try:
            with np.load(path) as stored:
                return dict(stored)
        except (FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile):
            path.unlink(missing_ok=True)  # a power cut can leave a damaged one
        arrays = jax.device_get(compute())
        # Another run that shares the folder may have stored the same step meanwhile.
        with suppress(InputError), new_file(path) as scratch:
            np.savez(scratch, **arrays)
        return arrays


@contextmanager
def resumable(out: PathLike, keep_in: PathLike | None = None) -> Iterator[Steps]:
    """Steps that stay in `out` until the block succeeds, or in `keep_in` for good."""
    steps = Steps(Path(out, FOLDER) if keep_in is None else Path(keep_in))
    if steps.folder.is_file():
        raise InputError(f"{steps.folder} is a file. Give a folder to keep finished steps in.")
    yield steps
    if keep_in is None and steps.folder.exists():
        shutil.rmtree(steps.folder)
