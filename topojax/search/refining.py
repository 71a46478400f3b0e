"""Refine sequences by gradient for one electrode, so that the gain carries over to a subject."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Float

from topojax.ascent import Point, ascend
from topojax.core.batches import on_cpu, share
from topojax.core.checks import Array
from topojax.core.progress import track
from topojax.core.pytree import evolve, pytree
from topojax.perturb.base import Perturbation
from topojax.search.constraints import checked_search
from topojax.search.latents import MovableEnds
from topojax.search.optimizing import check_request
from topojax.stats import area_under
from topojax.tasks.choice import end_margins, p_last
from topojax.tasks.sequences import Sequences
from topojax.tasks.two_afc import TwoAFC
from topojax_hardware import InputError

STEPS = 20
FIRST_STEP_SD, JITTER_SD = 0.1, 0.2
"""In SDs of the prior."""
JITTERED_SHARE = 0.85
MOMENTUM = 0.7

View = tuple[TwoAFC, Perturbation]
"""One model's task, and as its candidates the places where the electrode may be in that model."""


def refine_sequences(views: Sequence[View], steps: int = STEPS) -> Sequences:
    """Move each sequence to raise its ΔAUC, averaged over the views and their candidates.

    The search draws only each sequence's ends, and takes the levels between as straight, so it
    gains nothing by making those harder to place. In no view does an end get harder to match, and
    the ends stay near the generator's prior. A sequence that turns out no better over all of its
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
    optimizer = _general_steps(steps, tuple(np.asarray(ends.prior.sd).tolist()))

    def climb(first: int) -> np.ndarray:
        rows = np.minimum(np.arange(first, first + size), count - 1)
        block = ends.take(rows)
        own = tuple((_ends_only(task, rows), candidates.flat()) for task, candidates in views)
        problem = jax.device_put(_Refinement(own, block, views[0][0].levels))
        start = {"latents": np.zeros_like(block.scores)}
        return ascend(problem, start, (), optimizer, steps, size, 2 * len(views)).point["latents"]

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


def straight_delta_auc(
    task: TwoAFC, candidates: Perturbation, levels: Float[Array, "level"]
) -> Float[jax.Array, "... sequence"]:
    """ΔAUC from a task on the two ends alone, if the levels between them were straight."""
    along = (levels - levels[0]) / (levels[-1] - levels[0])
    margins, shift = (
        ends[..., :1] + along * (ends[..., -1:] - ends[..., :1])
        for ends in (task.margins, task.margin_shift(candidates))
    )
    return area_under(p_last(margins + shift, task.noise) - p_last(margins, task.noise), levels)


def on_two_levels(task: TwoAFC) -> TwoAFC:
    """The task without its images, for `with_latents` to show it the ends of sequences."""
    unused = dict.fromkeys(("activations", "readout_activations", "direction", "sequences"))
    return evolve(task, levels=np.arange(2, dtype=task.margins.dtype), **unused)


def _mean_by_sequence(task: TwoAFC, candidates: Perturbation) -> np.ndarray:
    return np.asarray(task.delta_auc_by_sequence(candidates.flat())).mean(0)


def _ends_only(task: TwoAFC, rows: np.ndarray) -> TwoAFC:
    return evolve(on_two_levels(task), margins=np.asarray(task.margins)[rows])


@functools.cache
def _general_steps(steps: int, prior_sd: tuple[float, ...]) -> optax.GradientTransformation:
    """Steps towards changes that other networks see too, and not towards one network's quirks.

    They favour the prior's main axes, and each gradient is taken a random way off the path.
    """
    emphasis = np.float32(prior_sd / np.sqrt(np.mean(np.square(prior_sd))))
    length = optax.linear_schedule(FIRST_STEP_SD, 0, steps)

    def unit(x: jax.Array) -> jax.Array:
        return x / jnp.sqrt(jnp.mean(x * x) + 1e-30)

    def off_path(step: jax.Array) -> jax.Array:
        noise = jax.random.normal(jax.random.fold_in(jax.random.key(0), step), emphasis.shape)
        return JITTER_SD * noise * ((step > 0) & (step < JITTERED_SHARE * steps))

    def update(gradient: Point, state: Any, _: Any = None) -> tuple[Point, Any]:
        step, velocity = state
        velocity = MOMENTUM * velocity + unit(emphasis * gradient["latents"])
        move = off_path(step + 1) - off_path(step) - length(step) * emphasis * unit(velocity)
        return {"latents": move.astype(velocity.dtype)}, (step + 1, velocity)

    return optax.GradientTransformation(
        lambda point: (jnp.int32(0), jnp.zeros_like(point["latents"])), update
    )


@pytree
class _Refinement:
    """The `Problem` for the gradient loop. Each sequence is a start of its own."""

    views: tuple[View, ...]
    ends: MovableEnds
    levels: Float[Array, "level"]

    @property
    def scales(self) -> dict[str, Any]:
        return {"latents": 1.0}

    def evaluate(self, point: Point, fixed: Any) -> tuple[jax.Array, jax.Array]:
        latents, values, guards = self.ends.moved(point["latents"]), [], []
        for before, candidates in self.views:
            task = before.with_latents(latents)
            values.append(straight_delta_auc(task, candidates, self.levels).mean(0))
            guards.append(end_margins(task.margins) / end_margins(before.margins))
        return jnp.stack(values).mean(0), jnp.concatenate(guards, -1)

    def project(self, point: Point) -> Point:
        return {"latents": self.ends.project(point["latents"])}

    def allows(self, point: Point, fixed: Any) -> jax.Array:
        return jnp.array(True)

    def observe(self, point: Point) -> Point:
        return {}
