"""Score any number of candidates, in chunks of one size, on every device of every process."""

import functools
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import jax
import numpy as np
from scipy.spatial import KDTree

from topojax.core.batches import on_cpu, pad_rows, share
from topojax.core.checks import namespace, whole
from topojax.core.devices import is_together, require_alike, together
from topojax.core.progress import quiet, track
from topojax.core.pytree import is_staged
from topojax.core.resume import Steps
from topojax.core.serial import digest
from topojax.perturb.base import Perturbation
from topojax.perturb.projection import Columns
from topojax.search.constraints import checked_search
from topojax.search.result import Result
from topojax.tasks.two_afc import TwoAFC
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
        skip_far_units: On a CPU, leave out tiles of units that one of the built-in fields changes
            by at most 0.0001 Hz. docs/performance.md has the bound on the error.
        checkpoint: A folder that keeps the scores piece by piece. The same sweep goes on from
            them, and any other ignores them. Delete it when you have the result.
    """
    limits = checked_search(task, "candidates", candidates, limits)
    whole("The number of candidates", candidates.size, high=MAX_CANDIDATES)
    if is_staged((task, candidates)):
        if checkpoint is not None:
            raise InputError("A sweep inside jit, vmap or grad has no checkpoint. Leave it out.")
        noisy, hard = _score(task.essentials(), None, candidates)
    else:
        with together():
            steps = None if checkpoint is None else Steps(Path(checkpoint).expanduser())
            noisy, hard = _score_in_pieces(
                task.essentials(), jax.device_get(candidates), skip_far_units, steps
            )
    accuracy = _sham_accuracy(task.essentials())
    accuracy = namespace(accuracy).broadcast_to(accuracy, candidates.shape)
    return Result(candidates, noisy, hard, noisy, accuracy, task, limits=limits)


_sham_accuracy = jax.jit(lambda task: task.sham_accuracy)
_columns = jax.jit(lambda task, chunk, order: task.columns(chunk, order))


@jax.jit
def _score(task: TwoAFC, columns: Columns | None, chunk: Perturbation) -> tuple[Any, Any]:
    shift = task.margin_shift(chunk, columns)
    return task.delta_auc_of(shift), task.hard.delta_auc_of(shift)


def _score_in_pieces(
    task: TwoAFC, candidates: Perturbation, skip: bool, steps: Steps | None
) -> np.ndarray:
    size, count = _chunk_size(task), candidates.size
    one_chunk = pad_rows(candidates.take(slice(0, 1)), size)
    projects = task.layer == task.readout
    skip &= projects and on_cpu() and candidates.fades_with_distance and task.backend == "xla"
    columns = None
    if projects:
        order = KDTree(task.sheet.positions_mm, leafsize=64).indices if skip else None
        columns = _columns(task, one_chunk, order)
    fixed, identity = jax.device_put((task, columns)), None
    if steps or is_together():
        # A user's field is known by what it computes: its name outlives a change to its code.
        identity = digest((task, _score.lower(*fixed, one_chunk).as_text().encode()))
    if is_together():
        require_alike({"task, field or number of candidates": (identity, count, bool(steps))})

    def score_piece(piece: Perturbation) -> dict[str, np.ndarray]:
        def score_chunk(task: TwoAFC, columns: Columns | None, rows: np.ndarray) -> np.ndarray:
            return np.array(_score(task, columns, pad_rows(piece.take(rows), size)))[:, : len(rows)]

        order = _neighbours_together(piece) if skip else np.arange(piece.size)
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
        score = functools.partial(score_piece, piece)
        with quiet() if len(starts) > 1 else nullcontext():
            found = steps.once("sweep", (identity, piece.values), score) if steps else score()
        scores[:, rows] = found["scores"]
    return scores.reshape(2, *candidates.shape)


def _chunk_size(task: TwoAFC) -> int:
    """Candidates a device. It never depends on their number, so that nothing compiles twice."""
    if task.layer != task.readout:
        return 1
    most, margins = (2048, 2**22) if on_cpu() else (2**18, 2**27)
    return min(most, max(64, 1 << (margins // task.margins.size).bit_length()))


def _neighbours_together(candidates: Perturbation) -> np.ndarray:
    """An order in which a block of candidates is alike in place and dose, so is far from much."""
    sites = candidates.site_mm[:, 0]
    features = [sites / max(np.ptp(sites, axis=0).max(), 1e-6)]
    features += [v[:, :1] / max(v.max(), 1e-6) for v in candidates.settings.values()]
    return KDTree(np.hstack(features), leafsize=256, compact_nodes=False).indices
