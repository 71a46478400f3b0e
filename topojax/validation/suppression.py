"""Suppression in either mode. The library's fields multiply; this adds their counterpart."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from topojax.perturb.base import Mode, Offset, Perturbation
from topojax.perturb.fields import Custom


def suppress(
    kind: type[Perturbation], site_mm: np.ndarray, mode: Mode, **dose: float
) -> Perturbation:
    """One candidate for each site.

    Additive suppression takes from every unit the Hz that the multiplicative field takes from a
    unit at the base rate. It is linear, as additive excitation is: a quiet unit goes under 0.
    """
    if mode == "multiplicative":
        return kind.each(site_mm, **dose)
    return Custom(site_mm[:, None], _lost_hz(kind), mode=mode, **dose)  # type: ignore[arg-type]


@functools.cache  # one function for each kind, so that it is compiled once
def _lost_hz(kind: type[Perturbation]) -> Callable[..., jax.Array]:
    constants = kind.each([0, 0], 0)

    def field(offset: Offset, **dose: jax.Array) -> jax.Array:
        return jnp.maximum(constants.profile(offset, **dose), -constants.base_rate_hz)

    return field
