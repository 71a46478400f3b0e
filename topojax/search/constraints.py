"""Where a search may go: bounds, a charge budget, and a spacing between contacts."""

from collections.abc import Collection, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from topojax.core.checks import (
    Array,
    Numbers,
    decimals,
    first,
    floats,
    instance,
    namespace,
    one_of,
    positive,
)
from topojax.core.numerics import bisect, length_mm
from topojax.core.pytree import pytree
from topojax.perturb.base import Perturbation, check_perturbation
from topojax.sheet.geometry import Sheet
from topojax.tasks.two_afc import TwoAFC
from topojax_hardware import InputError, LimitError, Limits

MIN_SPACING_MM = 1.2
"""The closer of the paper's two spacings. Ours is Euclidean, so it holds at any rotation."""
ROUNDING = 2e-6
"""Projections aim this far inside a limit, so that float32 cannot leave a sum just over it."""
SPACING_ROUNDS = 40

Bounds = Mapping[str, tuple[Numbers, Numbers]]


@pytree
class Constraints:
    """The region of a search. `bounds` has the (low, high) of each value that is free."""

    bounds: dict[str, tuple[Array, Array]]
    summed_current_ua: Float[Array, ""]
    spacing_mm: Float[Array, ""]

    @classmethod
    def of(
        cls,
        starts: Perturbation,
        free: Collection[str],
        sheet: Sheet,
        bounds: Bounds,
        limits: Limits,
        charge_budget_nc: float | None,
        min_spacing_mm: float,
    ) -> Self:
        """Check what the user asked for against the limits and the starts."""
        for name in bounds:
            one_of("bound (only what is optimised has one)", name, free)
        for name in limits.per_contact.keys() & starts.settings.keys():
            limits.check_value(name, *decimals(starts.settings[name].max()))
        if (currents := starts.settings.get("current_ua")) is not None:
            limits.check([{"current_ua": c} for c in decimals(currents[currents.sum(-1).argmax()])])
        budget_nc = limits.max_summed_charge_nc if charge_budget_nc is None else charge_budget_nc
        positive("charge_budget_nc", budget_nc)
        if budget_nc > limits.max_summed_charge_nc:
            raise LimitError(
                f"charge_budget_nc is {budget_nc:g}, above the limit of "
                f"{limits.max_summed_charge_nc:g}. Lower it."
            )
        made = cls(
            {name: _bound(name, bounds.get(name), sheet, limits) for name in free},
            _rounded_down(budget_nc / limits.charge_nc(1)),
            floats("min_spacing_mm", positive("min_spacing_mm", min_spacing_mm)),
        )
        made._check_reachable(starts, budget_nc, limits)
        return made

    def _check_reachable(self, starts: Perturbation, budget_nc: float, limits: Limits) -> None:
        if (currents := starts.settings.get("current_ua")) is not None:
            if "current_ua" in self.bounds:
                currents = np.broadcast_to(self.bounds["current_ua"][0], currents.shape)
            least_nc = limits.charge_nc(currents.sum(-1, np.float64).max())
            if least_nc > budget_nc:
                raise LimitError(
                    f"The contacts need {least_nc:g} nC a phase, above the "
                    f"budget of {budget_nc:g} nC. Use less current, or let current_ua go lower."
                )
        if (
            "site_mm" not in self.bounds
            and (closest := closest_mm(starts.site_mm)).min() < self.spacing_mm
        ):
            raise InputError(
                f"{first('The distance between contacts', closest, closest < self.spacing_mm)} mm, "
                f"under min_spacing_mm = {self.spacing_mm:g}. Move them apart, optimise site_mm, "
                "or lower the spacing."
            )

    def project(self, point: Mapping[str, jax.Array]) -> dict[str, jax.Array]:
        """The free values of `point`, brought into the region."""
        moved = {name: jnp.clip(point[name], *span) for name, span in self.bounds.items()}
        if "current_ua" in moved:
            moved["current_ua"] = self._within_budget(point["current_ua"])
        if "site_mm" in moved and moved["site_mm"].shape[-2] > 1:
            moved["site_mm"] = self._apart(moved["site_mm"])
        return moved

    def allows(self, candidates: Perturbation) -> jax.Array:
        """Pushing contacts apart can jam in a corner; the other projections cannot fail."""
        return jnp.asarray(closest_mm(candidates.site_mm) >= self.spacing_mm)

    def _within_budget(self, current_ua: jax.Array) -> jax.Array:
        """The nearest currents in bounds and budget: all are lowered alike, found by bisection."""
        low, high = self.bounds["current_ua"]
        clipped = jnp.clip(current_ua, low, high)

        def over(lowered: jax.Array) -> jax.Array:
            return lowered.sum(-1, keepdims=True) > self.summed_current_ua * (1 - ROUNDING)

        enough = (current_ua - low).max(-1, keepdims=True) + 1
        drop = bisect(lambda by: over(jnp.clip(current_ua - by, low, high)), enough)
        return jnp.where(over(clipped), jnp.clip(current_ua - drop, low, high), clipped)

    def _apart(self, site_mm: jax.Array) -> jax.Array:
        count = site_mm.shape[-2]
        # Contacts on top of each other have no line between them, so each gets a side of its own.
        angles = 0.5 + 2 * np.pi * np.arange(count) / count
        nudges = (1e-6 * np.stack([np.cos(angles), np.sin(angles)], -1)).astype(site_mm.dtype)

        def push(_: int, sites: jax.Array) -> jax.Array:
            gaps = sites[..., :, None, :] - sites[..., None, :, :] + (nudges[:, None] - nudges)
            distance = length_mm(gaps[..., :1], gaps[..., 1:])
            lacking = jax.nn.relu(self.spacing_mm * (1 + 100 * ROUNDING) - distance)
            return jnp.clip(
                sites + (gaps * (lacking / distance)).sum(-2) / 2, *self.bounds["site_mm"]
            )

        return jax.lax.fori_loop(0, SPACING_ROUNDS, push, site_mm)


def checked_search(task: Any, name: str, candidates: Any, limits: Limits | None) -> Limits:
    """Check the arguments that searches and plans share, and return the limits in force."""
    instance("task", task, TwoAFC, "a TwoAFC first, and then the perturbation")
    check_perturbation(name, candidates, task.sheet)
    instance("limits", limits, Limits | None, "Limits(max_current_ua=...)")
    return limits or Limits()


def closest_mm(site_mm: Float[Array, "... contact 2"]) -> Any:
    """The distance between the two closest contacts; infinite for one contact."""
    xp = namespace(site_mm)
    distance = xp.linalg.norm(site_mm[..., :, None, :] - site_mm[..., None, :, :], axis=-1)
    closest = xp.where(np.eye(site_mm.shape[-2], dtype=bool), np.inf, distance).min((-2, -1))
    return closest + 1e-6  # 4.2 and 3.0 are 1.2 apart, whatever float32 says


def within_limits(candidates: Perturbation, limits: Limits) -> np.ndarray:
    """Which candidates a plan could hold."""
    within = np.ones(candidates.shape, bool)
    settings = {name: np.asarray(value) for name, value in candidates.settings.items()}
    for name in limits.per_contact.keys() & settings.keys():
        within &= settings[name].max(-1) <= settings[name].dtype.type(limits.per_contact[name])
    if "current_ua" in settings:
        summed_ua = settings["current_ua"].sum(-1, np.float64)
        within &= limits.charge_nc(summed_ua) <= limits.max_summed_charge_nc
    return within


def _rounded_down(limit: float) -> Array:
    """A limit in the working precision, and not a hair above what was given."""
    rounded = floats("A limit", limit)
    return np.nextafter(rounded, -np.inf) if float(rounded) > limit else rounded


def _bound(name: str, given: Any, sheet: Sheet, limits: Limits) -> tuple[Array, Array]:
    if given is None:
        if name == "site_mm":
            return sheet.bounds_mm
        if name not in limits.per_contact:
            raise InputError(f"{name} has no known range. Give bounds={{{name!r}: (low, high)}}.")
        given = (0, limits.per_contact[name])
    span = floats(f"bounds[{name!r}]", given, "2, 2" if name == "site_mm" else "2")
    low, high = span
    if np.any(low > high):
        raise InputError(f"bounds[{name!r}] runs from {low} down to {high}. Give (low, high).")
    if name == "site_mm":
        sheet.check_sites(span)
    elif name in limits.per_contact:
        for end in given:
            limits.check_value(name, float(end))
        high = _rounded_down(float(given[1]))
    return np.minimum(low, high), np.asarray(high)
