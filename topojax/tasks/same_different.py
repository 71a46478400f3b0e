"""Same or different: see two images in turn, and report whether they show one identity."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from topojax.core.checks import Array, floats, whole
from topojax.core.pytree import assign, pytree
from topojax.perturb.base import Perturbation
from topojax.tasks.choice import p_last
from topojax.tasks.readout import ReadoutTask
from topojax_hardware import InputError

MAX_IMAGES = 2000


@pytree
class SameDifferent(ReadoutTask):
    """Two images differ if the distance of their scores, plus noise, is over `criterion`.

    The labels are identities, which the readout need not know. Trials are all the ordered pairs of
    two images, with both kinds equally likely. Only the second image is perturbed.

    Args:
        criterion: By default, midway between the mean unperturbed distances of the two kinds.
    """

    criterion: Any = None

    def _prepare(self) -> None:
        whole("The number of images", len(self.labels), 3, MAX_IMAGES)
        if not 1 < len(set(self.labels)) < len(self.labels):
            raise InputError(
                f"The {len(self.labels)} images have {len(set(self.labels))} identities. Give two "
                "or more, and two images of at least one."
            )
        criterion = _midway(self) if self.criterion is None else self.criterion
        assign(self, criterion=floats("criterion", criterion, "", low=0))

    @property
    def kinds(self) -> tuple[np.ndarray, np.ndarray]:
        """Which `(first, second)` pairs are trials of the same identity, and of different ones."""
        alike = np.equal.outer(self.labels, self.labels)
        return alike & ~np.eye(len(alike), dtype=bool), ~alike

    def p_different(
        self, perturbation: Perturbation | None = None
    ) -> Float[jax.Array, "... first second"]:
        """The probability of reporting "different" for each pair."""
        return _p_different(self, self.scores(perturbation), self.noise)

    def accuracies(self, perturbation: Perturbation | None = None) -> Float[jax.Array, "... 2"]:
        """The share correct of the "same" trials, and of the "different" ones."""
        return _accuracies(self, self.scores(perturbation), self.noise)

    def _accuracy(self, scores: Array, noise: Array) -> jax.Array:
        return _accuracies(self, scores, noise).mean(-1)


def _distances(task: SameDifferent, second: Array) -> jax.Array:
    gaps = task.readout(task.activations)[:, None] - second[..., None, :, :]
    return jnp.sqrt((gaps**2).sum(-1) + 1e-20)  # a finite gradient for an image and itself


@jax.jit
def _midway(task: SameDifferent) -> jax.Array:
    distances = _distances(task, task.readout(task.activations))
    same, different = (distances.mean(where=kind) for kind in task.kinds)
    return jax.lax.stop_gradient((same + different) / 2)


@jax.jit
def _p_different(task: SameDifferent, scores: Array, noise: Array) -> jax.Array:
    return p_last(_distances(task, scores) - task.criterion, noise)


@jax.jit
def _accuracies(task: SameDifferent, scores: Array, noise: Array) -> jax.Array:
    reported = _p_different(task, scores, noise)
    same, different = (reported.mean((-2, -1), where=kind) for kind in task.kinds)
    return jnp.stack([1 - same, different], -1)
