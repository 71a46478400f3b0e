"""Score any number of candidates, in chunks of one size, on every device of every process."""

import functools
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from topojax.core.batches import on_cpu, pad_rows, share, take_rows
from topojax.core.checks import namespace, whole
from topojax.core.devices import is_together, require_alike, together
from topojax.core.numerics import wide_jit
from topojax.core.progress import quiet, track
from topojax.core.pytree import is_staged
from topojax.core.remembering import calls_python
from topojax.core.resume import Steps
from topojax.core.serial import digest
from topojax.perturb.base import Perturbation
from topojax.perturb.far_field import MIN_CANDIDATES, neighbours_together, tiles_of
from topojax.search.constraints import checked_search
from topojax.search.result import Result
from topojax.tasks.two_afc import AnyColumns, TwoAFC
from topojax_hardware import InputError, Limits
from topojax_hardware.files import PathLike

MAX_CANDIDATES = 10**9
CHUNKS_A_PIECE = 64
"""A piece is sorted, shared out and saved as one. Its size never depends on the devices."""


def sweep(
    task: TwoAFC,
    candidates: Perturbation,
    *,
    limits: Limits | None = None,
    skip_far_units: bool = True,
    checkpoint: PathLike | None = None,
) -> Result:
    """The ΔAUC of every candidate, with and without the task's noise.

    Any dose can be scored, for a picture of its effect; the result's `top` keeps to `limits`.
    Devices, and the processes of `jax.distributed`, share the work, and each gets all scores.
    Under `jit`, `vmap` or `grad`, the sweep is one differentiable computation on one device.

    Args:
        skip_far_units: On a CPU, take the units that are far from a built-in field together, or
            leave them out. No unit's field is off by more than 10⁻⁵ of each contact's peak.
        checkpoint: A folder that keeps the scores piece by piece. The same sweep goes on from
            them, and any other ignores them. Delete it when you have the result.
    """
    limits = checked_search(task, "candidates", candidates, limits)
    whole("The number of candidates", candidates.size, high=MAX_CANDIDATES)
    coarsen = skip_far_units and task.can_coarsen(candidates)
    if is_staged((task, candidates)):
        if checkpoint is not None:
            raise InputError("A sweep inside jit, vmap or grad has no checkpoint. Leave it out.")
        coarsen &= candidates.size >= MIN_CANDIDATES
        noisy, hard = _score_at_once(task.essentials(), candidates, coarsen)
    else:
        with together():
            steps = None if checkpoint is None else Steps(Path(checkpoint).expanduser())
            on_host = jax.device_get(candidates)
            noisy, hard = _score_in_pieces(task.essentials(), on_host, coarsen, steps)
    accuracy = _sham_accuracy(task.essentials())
    accuracy = namespace(accuracy).broadcast_to(accuracy, candidates.shape)
    return Result(candidates, noisy, hard, noisy, accuracy, task, limits=limits)


_sham_accuracy = jax.jit(lambda task: task.sham_accuracy)


def _score(task: TwoAFC, columns: AnyColumns | None, chunk: Perturbation) -> tuple[Any, Any]:
    shift = task.margin_shift(chunk, columns)
    return task.delta_auc_of(shift), task.hard.delta_auc_of(shift)


@functools.partial(jax.jit, static_argnames="coarsen")
def _score_at_once(task: TwoAFC, candidates: Perturbation, coarsen: bool) -> tuple[Any, ...]:
    if not coarsen:
        return _score(task, None, candidates)
    flat = candidates.flat()
    order = neighbours_together(jax.lax.stop_gradient(flat))
    columns = task.columns(flat, tiles_of(jax.lax.stop_gradient(task.sheet)))
    return tuple(
        jnp.empty_like(scores).at[order].set(scores, unique_indices=True).reshape(candidates.shape)
        for scores in _score(task, columns, take_rows(flat, order))
    )


def _score_in_pieces(
    task: TwoAFC, candidates: Perturbation, coarsen: bool, steps: Steps | None
) -> np.ndarray:
    size, count = _chunk_size(task), candidates.size
    one_chunk = pad_rows(candidates.take(slice(0, 1)), size)
    columns, score = None, wide_jit(_score)
    if task.layer == task.readout:
        tiles = tiles_of(jax.device_get(task.sheet)) if coarsen else None
        columns = wide_jit(TwoAFC.columns)(task, one_chunk, tiles)
    fixed, identity = jax.device_put((task, columns)), None
    if steps or is_together():
        # A user's field is known by what it computes: its name outlives a change to its code.
        program = score.lower(*fixed, one_chunk).as_text()
        if steps and calls_python(program):
            raise InputError(
                "The field has a callback, so a checkpoint could not tell when it has changed. "
                "Write the field with jax.numpy alone, or leave out the checkpoint."
            )
        identity = digest((task, program.encode()))
    if is_together():
        require_alike({"task, field or number of candidates": (identity, count, bool(steps))})

    def score_piece(piece: Perturbation) -> dict[str, np.ndarray]:
        def score_chunk(task: TwoAFC, columns: AnyColumns | None, rows: np.ndarray) -> np.ndarray:
            return np.array(score(task, columns, pad_rows(piece.take(rows), size)))[:, : len(rows)]

        order = neighbours_together(piece) if coarsen else np.arange(piece.size)
        chunks = np.split(order, range(size, piece.size, size))
        scores = np.empty((2, piece.size), task.margins.dtype)
        parts = track(share(score_chunk, chunks, fixed, reads=piece), "sweeping", len(chunks))
        scores[:, order] = np.hstack(list(parts))
        for row in np.flatnonzero(~np.isfinite(scores[0]))[:1]:
            values = {name: value[row].tolist() for name, value in piece.values.items()}
            raise InputError(f"The field is not finite for {values}. Make it finite at every unit.")
        return {"scores": scores}

    scores = np.empty((2, count), task.margins.dtype)
    starts = range(0, count, size * CHUNKS_A_PIECE)
    for start in track(starts, "sweeping", len(starts)):
        rows = slice(start, min(start + starts.step, count))
        piece = candidates.take(rows)
        work = functools.partial(score_piece, piece)
        with quiet() if len(starts) > 1 else nullcontext():
            found = steps.once("sweep", (identity, piece.values), work) if steps else work()
        scores[:, rows] = found["scores"]
    return scores.reshape(2, *candidates.shape)


def _chunk_size(task: TwoAFC) -> int:
    """Candidates a device. It never depends on their number, so that nothing compiles twice."""
    if task.layer != task.readout:
        return 1
    most, margins = (2048, 2**22) if on_cpu() else (2**18, 2**27)
    return min(most, max(64, 1 << (margins // task.margins.size).bit_length()))
