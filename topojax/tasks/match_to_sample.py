"""Match to sample: see one image, then choose between its object and one other."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from topojax.core.checks import Array
from topojax.core.numerics import EXACT
from topojax.core.pytree import pytree
from topojax.perturb.base import Perturbation
from topojax.tasks.choice import p_last
from topojax.tasks.readout import ReadoutTask
from topojax_hardware import InputError

LEAST_ERROR_RATE = 1e-4
"""Keeps d′ finite: at most 7.4."""


@pytree
class MatchToSample(ReadoutTask):
    """Of the two labels on offer, the higher score wins, after independent noise on each.

    Every other label is the distractor equally often. Only the sample is perturbed.
    """

    def _prepare(self) -> None:
        super()._prepare()
        for label in sorted(set(self.readout.labels) - set(self.labels)):
            raise InputError(f"No image has the label {label!r}. Give samples of every label.")

    def p_correct(
        self, perturbation: Perturbation | None = None
    ) -> Float[jax.Array, "... image label"]:
        """The probability of a match against each distractor. 0.5 for the image's own label."""
        return self._p_correct(self.scores(perturbation), self.noise)

    def d_prime(
        self, perturbation: Perturbation | None = None
    ) -> Float[jax.Array, "... label label"]:
        """z(hits) − z(false alarms) for each pair of labels: symmetric, with 0 on the diagonal."""
        return _d_prime(self, self.scores(perturbation))

    def _p_correct(self, scores: Array, noise: Array) -> jax.Array:
        leads = jnp.where(self._is_own, scores, 0).sum(-1, keepdims=True) - scores
        return jnp.where(self._is_own, 0.5, p_last(leads, 2**0.5 * noise))

    def _accuracy(self, scores: Array, noise: Array) -> jax.Array:
        return self._p_correct(scores, noise).mean((-2, -1), where=~self._is_own)


@jax.jit
def _d_prime(task: MatchToSample, scores: jax.Array) -> jax.Array:
    shares = (task._is_own / task._is_own.sum(0)).T
    rates = jnp.matmul(shares, task._p_correct(scores, task.noise), precision=EXACT)
    z = jax.scipy.special.ndtri(rates.clip(LEAST_ERROR_RATE, 1 - LEAST_ERROR_RATE))
    return jnp.where(np.eye(len(shares), dtype=bool), 0, z + z.swapaxes(-1, -2))
