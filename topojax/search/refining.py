"""Refine sequences by gradient for one electrode, under several placements and models."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from topojax.ascent import Point, ascend
from topojax.core.batches import on_cpu, share
from topojax.core.checks import Array
from topojax.core.progress import track
from topojax.core.pytree import evolve, pytree
from topojax.perturb.base import Perturbation
from topojax.search.constraints import checked_search
from topojax.search.latents import LATENT_SCALE_SD, MovableEnds
from topojax.search.optimizing import check_request, default_optimizer
from topojax.stats import area_under
from topojax.tasks.choice import end_margins, p_last
from topojax.tasks.sequences import Sequences
from topojax.tasks.two_afc import TwoAFC
from topojax_hardware import InputError

STEPS = 20

View = tuple[TwoAFC, Perturbation]
"""One model's task, and as its candidates the places where the electrode may be in that model."""


def refine_sequences(views: Sequence[View], steps: int = STEPS) -> Sequences:
    """Move each sequence to raise its ΔAUC, averaged over the views and their candidates.

    The search draws each sequence's ends and middle, and takes the levels between as straight. In
    no view does an end, or the point half way from it to the middle, get harder to match, and the
    ends stay near the generator's prior. A sequence that turns out no better over all of its
    levels is returned as it was.
    """
    if not views:
        raise InputError("There is no view. Give at least one (task, perturbation).")
    ends = MovableEnds.of(views[0][0])
    for task, candidates in views:
        checked_search(task, "A view's perturbation", candidates, None)
        check_request(["latents"], ["latents"], steps, task.noise == 0)
        if task.sequences is None or not np.array_equal(task.sequences.latents, ends.start):
            raise InputError("The views show different sequences. Make each from the same ones.")
    count, size = len(ends.start), 2 if on_cpu() else 32

    def climb(first: int) -> np.ndarray:
        rows = np.minimum(np.arange(first, first + size), count - 1)
        block = ends.take(rows)
        own = tuple((_three_levels(task, rows), candidates.flat()) for task, candidates in views)
        problem = jax.device_put(_Refinement(own, block, views[0][0].levels))
        start = {"latents": np.zeros_like(block.scores)}
        found = ascend(problem, start, (), default_optimizer(steps), steps, size, 4 * len(views))
        return found.point["latents"]

    firsts = range(0, count, size)
    climbs = share(climb, firsts, reads=(views, steps))
    offsets = np.concatenate(list(track(climbs, "gradient steps", len(firsts))))
    moved = np.asarray(ends.moved(offsets[:count]))
    gains = sum(
        _mean_by_sequence(task.with_latents(moved), candidates)
        - _mean_by_sequence(task, candidates)
        for task, candidates in views
    )
    return Sequences(np.where(np.asarray(gains)[:, None, None] > 0, moved, ends.start))


def _mean_by_sequence(task: TwoAFC, candidates: Perturbation) -> np.ndarray:
    return np.asarray(task.delta_auc_by_sequence(candidates.flat())).mean(0)


def _three_levels(task: TwoAFC, rows: np.ndarray) -> TwoAFC:
    """What `with_latents` needs to show three levels, and the margins at the start."""
    margins = np.asarray(task.margins)[rows]
    unused = dict.fromkeys(("activations", "readout_activations", "direction", "sequences"))
    return evolve(task, levels=np.arange(3, dtype=margins.dtype), margins=margins, **unused)


@pytree
class _Refinement:
    """The `Problem` for the gradient loop. Each sequence is a start of its own."""

    views: tuple[View, ...]
    ends: MovableEnds
    levels: Float[Array, "level"]

    @property
    def scales(self) -> dict[str, Any]:
        return {"latents": LATENT_SCALE_SD}

    def evaluate(self, point: Point, fixed: Any) -> tuple[jax.Array, jax.Array]:
        between = np.maximum(1 - np.abs(np.linspace(0, 2, len(self.levels)) - np.c_[:3]), 0)

        def straight(drawn: Array) -> jax.Array:
            return (drawn[..., None] * between.astype(drawn.dtype)).sum(-2)

        latents, values, guards = self.ends.moved(point["latents"]), [], []
        for before, candidates in self.views:
            task = before.with_latents(latents)
            margins, shift = straight(task.margins), straight(task.margin_shift(candidates))
            change = p_last(margins + shift, task.noise) - p_last(margins, task.noise)
            values.append(area_under(change, self.levels).mean(0))
            # Without the second guard, the inner levels drift over to the first image's side.
            for guarded in (task.margins, (task.margins + task.margins[:, 1:2]) / 2):
                guards.append(end_margins(guarded) / end_margins(before.margins))
        return jnp.stack(values).mean(0), jnp.concatenate(guards, -1)

    def project(self, point: Point) -> Point:
        return {"latents": self.ends.project(point["latents"])}

    def allows(self, point: Point, fixed: Any) -> jax.Array:
        return jnp.array(True)

    def observe(self, point: Point) -> Point:
        return {}
