"""Optimise site, dose and images by gradient."""

import functools
from collections.abc import Callable, Sequence
from types import NoneType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from topojax.ascent import Point, ascend
from topojax.core.batches import on_cpu, take_rows
from topojax.core.checks import instance, one_of, whole
from topojax.core.devices import together
from topojax.core.numerics import wide_jit
from topojax.core.pytree import evolve, is_staged, pytree, static
from topojax.perturb.base import Perturbation
from topojax.perturb.far_field import MIN_CANDIDATES, neighbours_together, tiles_of
from topojax.search.constraints import MIN_SPACING_MM, Bounds, Constraints, checked_search
from topojax.search.latents import LATENT_SCALE_SD, MovableEnds
from topojax.search.result import Result
from topojax.search.sweeping import sweep
from topojax.tasks.choice import end_margins
from topojax.tasks.two_afc import AnyColumns, TwoAFC
from topojax_hardware import InputError, Limits

Objective = Callable[[TwoAFC, Perturbation], jax.Array]

LEARNING_RATE = 0.1
STEPS, STEPS_WITH_LATENTS = 150, 25
MAX_STEPS, MAX_STARTS = 10**6, 10**6
MAX_KEPT_VALUES, MAX_CONTACT_PAIRS = 10**9, 10**8


@together()
def optimize(
    task: TwoAFC,
    starts: Perturbation,
    over: str | Sequence[str] = "site_mm",
    *,
    objective: Objective | None = None,
    optimizer: optax.GradientTransformation | None = None,
    steps: int | None = None,
    bounds: Bounds | None = None,
    limits: Limits | None = None,
    charge_budget_nc: float | None = None,
    min_spacing_mm: float = MIN_SPACING_MM,
    skip_far_units: bool = True,
) -> Result:
    """Climb from each candidate of `starts`, and return the best point that each one met.

    Whatever the objective and optimiser: doses stay within `limits`, no end image of any sequence
    gets harder to match than it was, and latents stay near the generator's prior. Devices, and
    the processes of `jax.distributed`, share the starts, and each gets the whole result.

    Args:
        over: Any of "site_mm", the perturbation's settings (such as "current_ua") and "latents".
        objective: `objective(task, candidate)`, one number to maximise. The noisy ΔAUC by default.
        optimizer: Adam with a cosine decay by default. To an optimiser, 1 is a tenth of the
            sheet, a setting's whole range, or 0.75 SD of the prior.
        steps: 150 by default, and 25 with latents, where each step draws every image.
        bounds: (low, high) by name; for "site_mm", two corners. The sheet and `limits` by default.
        charge_budget_nc: The charge a phase, summed over contacts, at the limits' phase width.
            Starts are first moved into this budget, the bounds and the spacing.
        min_spacing_mm: The least distance between simultaneous contacts.
        skip_far_units: As in `sweep`, while 1,024 or more starts climb ΔAUC on fixed images. The
            result's ΔAUC always counts every unit.
    """
    limits = checked_search(task, "starts", starts, limits)
    instance("objective", objective, (Callable, NoneType), "a function of (task, candidate)")
    instance(
        "optimizer", optimizer, optax.GradientTransformation | None, "one like optax.adam(0.1)"
    )
    whole("The number of starts", starts.size, high=MAX_STARTS)
    starts = starts.flat()
    names = [over] if isinstance(over, str) else list(over)
    check_request(names, [*starts.values, "latents"], steps, objective is None and task.noise == 0)
    free = [name for name in starts.values if name in names]
    default_steps = STEPS_WITH_LATENTS if "latents" in names else STEPS
    steps = default_steps if steps is None else int(steps)
    kept = (steps + 1) * (starts.size + sum(starts.values[name].size for name in free))
    if "latents" in names and task.sequences is not None:
        kept += starts.size * task.sequences.latents.size
    if kept > MAX_KEPT_VALUES:
        raise InputError(
            f"The paths of {starts.size:,} starts over {steps:,} steps hold {kept:,} numbers, over "
            f"the limit of {MAX_KEPT_VALUES:,}. Use fewer starts or steps."
        )
    whole("starts × contacts²", starts.size * starts.contact_count**2, high=MAX_CONTACT_PAIRS)
    region = Constraints.of(
        starts,
        free,
        task.sheet,
        bounds or {},
        limits,
        charge_budget_nc,
        min_spacing_mm,
    )
    latents = MovableEnds.of(task) if "latents" in names else None
    order, columns = np.arange(starts.size), None
    many = not (objective or latents or is_staged((task, starts))) and starts.size >= MIN_CANDIDATES
    if skip_far_units and many and task.can_coarsen(starts):
        order = neighbours_together(jax.device_get(starts))  # neighbours climb the same hills
        tiles = tiles_of(jax.device_get(task.sheet))
        columns = wide_jit(TwoAFC.columns)(task.essentials(), starts[:1], tiles)
    point = {name: starts.values[name][order] for name in free}
    if latents is not None:
        point["latents"] = np.zeros((*starts.shape, *latents.scores.shape), latents.scores.dtype)
    # A user's objective may read anything in the task.
    seen = task if objective or latents else task.essentials()
    ascent = ascend(
        jax.device_put(_Search(evolve(seen, image_files=()), region, latents, columns, objective)),
        point,
        starts[order],
        optimizer or default_optimizer(steps),
        steps,
        starts_at_once=1 if latents or task.layer != task.readout else 256 if on_cpu() else 4096,
        guard_count=2 * len(task.margins) if latents else 0,
    )
    ascent = take_rows(ascent, np.argsort(order))
    if not np.isfinite(ascent.objective).any():
        raise InputError(
            f"{starts.contact_count} contacts could not be placed {min_spacing_mm:g} mm apart "
            "in the bounds. Use fewer contacts, wider bounds or a smaller min_spacing_mm."
        )
    found = starts.with_values(**{name: ascent.point[name] for name in free})
    if latents is None:
        result = sweep(task, found, skip_far_units=False)
    else:
        result = _score_each(
            task, found, latents, ascent.point["latents"], ascent.objective.argmax()
        )
    return evolve(
        result,
        objective=ascent.objective,
        path=ascent.path,
        limits=limits,
    )


def check_request(
    over: Sequence[str], available: Sequence[str], steps: int | None, hard_rule: Any
) -> None:
    """The checks that need no task, so that a command can make them before it draws images."""
    for name in over or [""]:
        one_of("value to optimise", name, available)
    if steps is not None:
        whole("steps", steps, high=MAX_STEPS)
    if hard_rule:
        raise InputError("noise is 0, and the hard rule has no gradient. Give the task some noise.")


@functools.cache
def default_optimizer(steps: int) -> optax.GradientTransformation:
    # The gradient changes quickly as a site moves among units, so Adam gets a short memory.
    return optax.adam(optax.cosine_decay_schedule(LEARNING_RATE, steps), b1=0.8, b2=0.95, eps=1e-12)


@pytree
class _Search:
    """`optimize`'s `Problem` for the gradient loop."""

    task: TwoAFC
    region: Constraints
    latents: MovableEnds | None
    columns: AnyColumns | None
    objective: Objective | None = static()

    @property
    def scales(self) -> dict[str, Any]:
        spans = {name: jnp.max(high - low) for name, (low, high) in self.region.bounds.items()}
        low, high = self.task.sheet.bounds_mm
        scales = spans | {"site_mm": (high - low).max() / 10, "latents": LATENT_SCALE_SD}
        return {name: jnp.where(scale > 0, scale, 1) for name, scale in scales.items()}

    def evaluate(self, point: Point, fixed: Perturbation) -> tuple[jax.Array, jax.Array]:
        candidates = fixed.with_values(**self.observe(point))
        if self.latents is None:
            return self._value(self.task, candidates), jnp.zeros((*candidates.shape, 0))
        (offsets,) = point["latents"]  # each start draws its own images, so they go one by one
        task = self.task.with_latents(self.latents.moved(offsets))
        # A margin that does not fall keeps that image's accuracy, at any level of noise.
        guards = end_margins(task.margins) / end_margins(self.task.margins)
        return self._value(task, candidates), guards.reshape(1, -1)

    def _value(self, task: TwoAFC, candidates: Perturbation) -> jax.Array:
        if self.objective is None:
            return task.delta_auc_of(task.margin_shift(candidates, self.columns))
        values = jax.vmap(functools.partial(self.objective, task))(candidates)
        if not isinstance(values, jax.Array) or values.size != candidates.shape[0]:
            raise InputError(
                f"The objective gave {jax.tree.map(lambda x: x.shape[1:], values)} values for one "
                "candidate. Return one number, such as a sum or a mean."
            )
        return values.reshape(-1).astype(task.margins.dtype)

    def project(self, point: Point) -> Point:
        if self.latents is None:
            return self.region.project(point)
        return self.region.project(point) | {"latents": self.latents.project(point["latents"])}

    def allows(self, point: Point, fixed: Perturbation) -> jax.Array:
        return self.region.allows(fixed.with_values(**self.observe(point)))

    def observe(self, point: Point) -> Point:
        return {name: value for name, value in point.items() if name != "latents"}


def _score_each(
    task: TwoAFC, found: Perturbation, latents: MovableEnds, offsets: np.ndarray, best: Any
) -> Result:
    """Score each start on its own images."""
    moved = np.stack([latents.moved(each) for each in offsets])
    scores = []
    for index, own in enumerate(moved):
        scored = sweep(task.with_latents(own), found[index], skip_far_units=False)
        scores.append((scored.delta_auc, scored.hard_delta_auc, scored.sham_accuracy))
        if index == best:
            winner = scored.task
    noisy, hard, accuracy = np.array(scores).T
    return Result(found, noisy, hard, noisy, accuracy, winner, moved)
