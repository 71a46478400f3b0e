"""The task losses, and the spatial loss as training samples it."""

import functools
from typing import Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Float, Int

from topojax.core.checks import Array
from topojax.core.numerics import EXACT, norm
from topojax.core.pytree import pytree
from topojax.sheet.loss import spatial_loss


def contrastive_loss(embeddings: Float[jax.Array, "view feature"], temperature: float) -> jax.Array:
    """SimCLR's loss. Rows 2i and 2i + 1 show one image, and every other row is a negative."""
    rows = jnp.arange(len(embeddings))
    directions = embeddings / norm(embeddings)
    similarity = jnp.matmul(directions, directions.T, precision=EXACT) / temperature
    others = jax.nn.logsumexp(similarity, 1, where=rows[:, None] != rows)
    return (others - jnp.where(rows[:, None] ^ 1 == rows, similarity, 0).sum(1)).mean()


def distillation_loss(logits: jax.Array, teacher: jax.Array, temperature: float) -> jax.Array:
    """KL(teacher ‖ student) of softened classes, times T² to keep the size of its gradient."""
    student, teacher = (jax.nn.log_softmax(each / temperature) for each in (logits, teacher))
    return temperature**2 * optax.losses.kl_divergence_with_log_targets(student, teacher).mean()


@pytree
class Neighbourhoods:
    """One block's, with units numbered as its feature maps lie in memory: no map is transposed."""

    units: Int[Array, "neighbourhood member"]
    positions_mm: Float[Array, "unit 2"]

    @classmethod
    def of(cls, members: np.ndarray, positions_mm: Float[Array, "channel row column 2"]) -> Self:
        """From `members` in the usual order of units."""
        channels, rows, columns, _ = positions_mm.shape
        channel, place = np.divmod(members.astype(np.int32), rows * columns)
        by_place = np.moveaxis(np.asarray(positions_mm), 0, 2)
        return cls(place * channels + channel, by_place.reshape(-1, 2))

    def loss(
        self,
        maps: Float[jax.Array, "view row column channel"],
        chosen: Int[jax.Array, "group draw"],
        kind: Literal["relative", "absolute"],
    ) -> jax.Array:
        """The mean over the `chosen` neighbourhoods, each on its own group of the batch's rows.

        The relative loss is halved, as it was for the released models.
        """
        units = jnp.asarray(self.units)[chosen]
        grouped = maps.reshape(len(units), -1, len(self.positions_mm))
        activity = jax.vmap(lambda rows, at: rows[:, at].swapaxes(0, 1))(grouped, units)
        each = jax.vmap(jax.vmap(functools.partial(spatial_loss, kind=kind)))
        losses = each(activity, jnp.asarray(self.positions_mm)[units])
        return losses.mean() / (2 if kind == "relative" else 1)
