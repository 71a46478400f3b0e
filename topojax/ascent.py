"""The one gradient loop: any Optax optimiser, many starts at once, with bounds and guards."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax

from topojax.core.batches import pad_rows, row_count, share, stop_if_abandoned, take_rows
from topojax.core.checks import Array
from topojax.core.devices import own_count
from topojax.core.numerics import wide_jit
from topojax.core.progress import counter
from topojax.core.pytree import is_staged
from topojax_hardware import InputError

Point = dict[str, Any]
"""The free arrays by name. Each has a leading axis of starts."""

GUARD_CUSHION = 0.05
"""The penalty starts this far above a guard's floor, so that a search settles above it."""
PENALTY_RANGE = (0.5, 50.0)
PENALTY_GROWTH, PENALTY_DECAY = 2.0, 0.9
PROBE_STEP = 0.01
BLOCKS_A_DEVICE = 2
"""At once. More would fill more cores, but a gradient through networks holds gigabytes."""


class Problem(Protocol):
    """A pytree that says what to maximise. `fixed` is whatever else belongs to each start."""

    @property
    def scales(self) -> dict[str, Any]:
        """For each free array, the change that the optimiser sees as 1."""

    def evaluate(self, point: Point, fixed: Any) -> tuple[jax.Array, jax.Array]:
        """The `(start,)` objective, and `(start, guard)` quantities that may not fall."""

    def project(self, point: Point) -> Point:
        """A point within the constraints that is near this one."""

    def allows(self, point: Point, fixed: Any) -> jax.Array:
        """Which starts meet every constraint, since a projection can fail."""

    def observe(self, point: Point) -> Point:
        """The part of a point that is worth keeping from every step."""


class Ascent(NamedTuple):
    """For each start, the best allowed point at which no guard was under its starting value."""

    point: Point
    objective: Array
    """-inf for a start that never reached an allowed point."""
    path: Point
    """`observe` and "objective" at each step, as `(start, step, ...)`."""


class _State(NamedTuple):
    point: Point
    optimizer: Any
    best: Point
    best_value: jax.Array
    first_value: jax.Array
    floors: jax.Array
    penalties: jax.Array


def ascend(
    problem: Problem,
    start: Point,
    fixed: Any,
    optimizer: optax.GradientTransformation,
    steps: int,
    starts_at_once: int,
    guard_count: int,
) -> Ascent:
    """Maximise from each start, with an optimiser state of its own. Devices share the blocks."""
    if is_staged((problem, start, fixed)):
        raise InputError("A search cannot run inside jit, vmap or grad. Call it outside of them.")
    count = row_count(start)
    size = min(starts_at_once, 1 << (count - 1).bit_length())
    firsts, starts = range(0, count, size), jax.device_get((start, fixed))

    take_step = wide_jit(_step, "optimizer")

    def climb(problem: Problem, first: int) -> tuple[Ascent, Point]:
        rows = np.s_[first : first + size]
        point, context = jax.device_put(pad_rows(take_rows(starts, rows), size))
        state, path = _begin(problem, point, optimizer, guard_count), []
        for step in range(steps + 1):
            stop_if_abandoned()
            state, seen, finite, sloped = take_step(problem, state, context, step == 0, optimizer)
            path.append(jax.device_get(seen))
            if step == 0:
                first_slopes = jax.device_get(sloped)
                _check_finite(first + np.flatnonzero(~np.asarray(finite)))
                if len(firsts) == 1:
                    _check_sloped([first_slopes])
            advance()
        stacked = jax.tree.map(lambda *each: np.stack(each, 1), *path)
        return Ascent(state.best, state.best_value, stacked), first_slopes

    with counter("gradient steps", own_count(len(firsts)) * (steps + 1)) as advance:
        climbs = share(climb, firsts, (problem,), reads=starts, threads_a_device=BLOCKS_A_DEVICE)
        blocks, slopes = zip(*climbs, strict=True)
    _check_sloped(slopes)
    return jax.tree.map(lambda *each: np.concatenate(each)[:count], *blocks)


def _check_finite(not_finite: np.ndarray) -> None:
    if len(not_finite):
        raise InputError(
            f"The objective or its gradient is not finite at start {not_finite[0]}. Look for a "
            "square root, a logarithm or a division at 0 in the objective or the field."
        )


def _check_sloped(blocks: Sequence[Point]) -> None:
    if stuck := [name for name in blocks[0] if not any(block[name] for block in blocks)]:
        raise InputError(
            f"The gradient of {' and '.join(sorted(stuck))} is 0 at every start, so it would never "
            "move. Leave it out, or start where it matters: by default, that is a current above "
            "5.3 µA and a frequency under 170 Hz."
        )


def _scaled(problem: Problem, point: Point, power: int) -> Point:
    return {name: value * problem.scales[name] ** power for name, value in point.items()}


def _by_start(values: jax.Array, like: jax.Array) -> jax.Array:
    return values.reshape(-1, *[1] * (like.ndim - 1))


@functools.partial(jax.jit, static_argnames=("optimizer", "guard_count"))
def _begin(problem: Problem, point: Point, optimizer: Any, guard_count: int) -> _State:
    point = problem.project(point)
    zero = jnp.zeros(row_count(point), next(iter(point.values())).dtype)
    guards = jnp.zeros((len(zero), guard_count), zero.dtype)
    state = jax.vmap(optimizer.init)(_scaled(problem, point, -1))
    state = jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), state)  # weak types would recompile
    return _State(point, state, point, zero - jnp.inf, zero, guards, guards + PENALTY_RANGE[0])


def _step(
    problem: Problem, state: _State, fixed: Any, is_first: jax.Array, optimizer: Any
) -> tuple[_State, Point, jax.Array, Point]:
    point = state.point
    (value, guards), pull_back = jax.vjp(lambda at: problem.evaluate(at, fixed), point)
    floors = jnp.where(is_first, guards, state.floors)
    first_value = jnp.where(is_first, value, state.first_value)
    better = jnp.isfinite(value) & (value > state.best_value)
    better &= (guards >= floors).all(-1) & problem.allows(point, fixed)
    best = jax.tree.map(lambda a, b: jnp.where(_by_start(better, a), a, b), point, state.best)

    # A guard's weight is in proportion to the objective, and grows while the guard is broken.
    growth = jnp.where(guards < floors, PENALTY_GROWTH, PENALTY_DECAY)
    penalties = jnp.clip(state.penalties * growth, *PENALTY_RANGE)
    weights = penalties * jnp.maximum(jnp.abs(value), jnp.abs(value - first_value))[:, None]

    def loss(value: jax.Array, guards: jax.Array, floors: jax.Array, weights: jax.Array) -> Any:
        cushions_short = jax.nn.relu(floors + GUARD_CUSHION - guards) / GUARD_CUSHION
        return GUARD_CUSHION * (weights * optax.huber_loss(cushions_short)).sum() - value

    losses, slopes = jax.vmap(jax.value_and_grad(loss, (0, 1)))(value, guards, floors, weights)
    (gradient,) = pull_back(slopes)
    finite = jnp.isfinite(value)
    for leaf in gradient.values():
        finite &= jnp.isfinite(leaf).reshape(len(leaf), -1).all(-1)
    gradient = {name: jnp.where(_by_start(finite, g), g, 0) for name, g in gradient.items()}

    def update(gradient: Point, inner: Any, at: Point, value: jax.Array, own: Any) -> Any:
        def value_fn(trial: Point) -> jax.Array:  # for optimisers with a line search
            tried, its_fixed = take_rows((_scaled(problem, trial, 1), own[0]), None)
            scores = take_rows(problem.evaluate(problem.project(tried), its_fixed), 0)
            return loss(*scores, *own[1:])

        return optax.with_extra_args_support(optimizer).update(
            gradient, inner, at, value=value, grad=gradient, value_fn=value_fn
        )

    updates, inner = jax.vmap(update)(
        _scaled(problem, _along_constraints(problem, point, gradient), 1),
        state.optimizer,
        _scaled(problem, point, -1),
        losses,
        (fixed, floors, weights),
    )
    moved = optax.apply_updates(point, _scaled(problem, updates, 1))
    moved = jax.tree.map(lambda new, old: jnp.where(jnp.isfinite(new), new, old), moved, point)
    best_value = jnp.where(better, value, state.best_value)
    state = _State(problem.project(moved), inner, best, best_value, first_value, floors, penalties)
    sloped = {name: (slope != 0).any() for name, slope in gradient.items()}
    return state, {**problem.observe(point), "objective": value}, finite, sloped


def _along_constraints(problem: Problem, point: Point, gradient: Point) -> Point:
    """The gradient without the part that pushes into a constraint.

    Adam gives each coordinate a step of the same size. Two contacts that both want more of a
    shared budget would get equal steps, which the projection undoes, and never trade.
    """
    rates = {}
    for name, slope in gradient.items():
        steepest = jnp.abs(slope).reshape(len(slope), -1).max(-1)
        rates[name] = (
            _by_start(PROBE_STEP / jnp.maximum(steepest, 1e-20), slope) * problem.scales[name]
        )
    probe = {name: point[name] - rates[name] * slope for name, slope in gradient.items()}
    landed = problem.project(probe)
    return {
        name: slope + (probe[name] - landed[name]) / rates[name] for name, slope in gradient.items()
    }
