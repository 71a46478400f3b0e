"""How a search may move image sequences: by their ends, and near the generator's prior."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from topojax.core.checks import Array
from topojax.core.numerics import norm
from topojax.core.pytree import pytree
from topojax.generators.protocol import Prior
from topojax.tasks.two_afc import TwoAFC
from topojax_hardware import InputError

LATENT_SCALE_SD = 0.75


@pytree
class MovableEnds:
    """Sequences moved by their two ends, in SDs of the prior. The levels between follow."""

    start: Float[Array, "sequence level latent"]
    scores: Float[Array, "sequence 2 axis"]
    radius: Float[Array, "sequence 2 1"]
    prior: Prior

    @classmethod
    def of(cls, task: TwoAFC) -> Self:
        if task.generator is None or task.sequences is None:
            raise InputError(
                "This task has no generator, so it has no latents to optimise. Leave them out, or "
                "make it with TwoAFC(model, generator, sequences)."
            )
        prior, start = Prior.fit(task.generator), task.sequences.latents
        ends = start[:, [0, -1]]
        # An end that starts far from the prior may stay that far, but go no further.
        radius = np.maximum(prior.distance(ends), prior.radius)[..., None]
        return cls(start, prior.scores(ends), radius, prior)

    def take(self, rows: np.ndarray) -> Self:
        """Some of the sequences, as their two ends alone."""
        ends = self.start[rows][:, [0, -1]]
        return type(self)(ends, np.asarray(self.scores)[rows], self.radius[rows], self.prior)

    def moved(self, offsets: Float[Array, "sequence 2 axis"]) -> jax.Array:
        first, last = jnp.split(self.prior.displacement(offsets), 2, 1)
        share = jnp.linspace(0, 1, self.start.shape[1], dtype=first.dtype)[:, None]
        return self.start + (1 - share) * first + share * last

    def project(self, offsets: jax.Array) -> jax.Array:
        scores = self.scores + offsets
        distance = norm(scores) / scores.shape[-1] ** 0.5
        return offsets - scores * jax.nn.relu(1 - self.radius * (1 + 1e-6) / distance)
