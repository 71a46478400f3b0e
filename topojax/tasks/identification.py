"""Identification: see one image, and report which of all the labels it has."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from topojax.core.checks import Array
from topojax.core.pytree import pytree
from topojax.perturb.base import Perturbation
from topojax.tasks.choice import p_last
from topojax.tasks.readout import ReadoutTask

# On a Gaussian, the trapezoid rule converges faster than any power of its step.
_DRAWS_SD = np.linspace(-6, 6, 41)
_SHARES = np.exp(-(_DRAWS_SD**2) / 2) / np.exp(-(_DRAWS_SD**2) / 2).sum()


@pytree
class Identification(ReadoutTask):
    """The label with the highest score is reported, after independent noise on each score."""

    @property
    def chance(self) -> float:
        return 1 / len(self.readout.labels)

    def p_choice(
        self, perturbation: Perturbation | None = None
    ) -> Float[jax.Array, "... image label"]:
        """The probability of reporting each label."""
        return _p_choice(self.scores(perturbation), self.noise)

    def _accuracy(self, scores: Array, noise: Array) -> jax.Array:
        return _p_highest(scores, self._is_own, noise).mean(-1)


@jax.jit
def _p_choice(scores: jax.Array, noise: Array) -> jax.Array:
    each = np.eye(scores.shape[-1], dtype=bool)
    return jnp.moveaxis(jax.lax.map(lambda one: _p_highest(scores, one, noise), each), 0, -1)


def _p_highest(scores: Array, picked: Array, noise: Array) -> jax.Array:
    """The probability that the picked score tops the others, summed over its own noise."""
    leads = jnp.where(picked, scores, 0).sum(-1, keepdims=True) - scores

    def add(total: jax.Array, draw: jax.Array) -> tuple[jax.Array, None]:
        beats = jnp.where(picked, 1, p_last(leads + draw[0] * noise, noise))
        return total + draw[1] * beats.prod(-1), None

    draws = jnp.asarray(np.stack([_DRAWS_SD, _SHARES], -1), leads.dtype)
    return jax.lax.scan(add, jnp.zeros_like(leads[..., 0]), draws)[0]
