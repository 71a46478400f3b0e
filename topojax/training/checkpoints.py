"""Orbax checkpoints. One counts only once it is whole, so a kill leaves the one before it."""

from pathlib import Path
from typing import Any, Self, TypeVar

import jax
import orbax.checkpoint as ocp

from topojax_hardware import InputError

T = TypeVar("T")

KEPT = 2


class Checkpoints:
    """The last states of a run. Every process of the run calls every method."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        options = ocp.CheckpointManagerOptions(max_to_keep=KEPT, cleanup_tmp_directories=True)
        self._manager = ocp.CheckpointManager(self._folder, options=options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._manager.close()  # waits for a checkpoint that is still being written

    @property
    def latest(self) -> int | None:
        return self._manager.latest_step()

    def save(self, step: int, state: Any) -> None:
        """Start writing a pytree of arrays. The run goes on meanwhile."""
        self._manager.save(step, args=ocp.args.StandardSave(jax.tree.leaves(state)), force=True)

    def restore(self, like: T) -> T:
        """The latest state, with the structure and the devices of `like`."""
        leaves, structure = jax.tree.flatten(like)
        try:
            restored = self._manager.restore(self.latest, args=ocp.args.StandardRestore(leaves))
        except Exception as error:  # Orbax and its storage library raise many kinds
            raise InputError(
                f"The checkpoint {self._folder / str(self.latest)} cannot be read "
                f"({error!s:.200}). Move it away to resume from the one before it."
            ) from None
        return jax.tree.unflatten(structure, restored)
