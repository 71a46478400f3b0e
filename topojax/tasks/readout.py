"""A linear readout of labels, and what the tasks that decide by its scores share."""

from collections.abc import Hashable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from topojax.core.batches import scan_batches
from topojax.core.checks import Array, Numbers, floats, instance, owned, positive, whole
from topojax.core.numerics import EXACT, bisect
from topojax.core.pytree import assign, is_traced, pytree, static
from topojax.perturb.base import Perturbation, check_perturbation
from topojax.perturb.projection import Columns
from topojax.sheet.geometry import Sheet
from topojax.stats import ridge, z_scores
from topojax_hardware import InputError

MAX_FITTED_IMAGES = 10_000
MAX_LABELS = 1000
COLUMNS_AT_ONCE = 512
KEPT_ABOVE_CHANCE = 0.9
"""The default noise leaves this much: 95% correct for a flawless choice of two, as in TwoAFC."""

Labels = Sequence[Hashable] | np.ndarray


@pytree
class Readout:
    """A score for each label, linear in the activity."""

    weights: Float[Array, "label unit"]
    activation_mean: Float[Array, "unit"]
    score_mean: Float[Array, "label"]
    labels: tuple[Any, ...] = static()
    """Sorted. Every label axis is in this order."""

    @classmethod
    def fit(cls, activations: Numbers, labels: Labels, penalty: float | None = None) -> Self:
        """Ridge regression on unperturbed `(image, unit)` activations, with one label an image.

        Scores aim at 1 for an image's label and 0 for the others. By default, the penalty is that
        of the least leave-one-out error.
        """
        values, names, is_own = _examples(activations, labels)
        penalty = None if penalty is None else positive("penalty", penalty)
        fit = ridge(values, is_own, penalty)
        return cls._of(names, fit.weights.T, fit.x_mean, fit.y_mean)

    @classmethod
    def by_correlation(cls, activations: Numbers, labels: Labels) -> Self:
        """The rule of `TwoAFC`: the label whose mean pattern correlates best scores highest."""
        values, names, is_own = _examples(activations, labels)
        weights = z_scores(values.T @ is_own).T / np.sqrt(values.shape[1])
        mean = values.mean(0, np.float64)
        scores = weights @ mean  # their large common part would cost precision, and decides nothing
        return cls._of(names, weights, mean, scores - scores.mean())

    @classmethod
    def _of(cls, names: tuple[Any, ...], *arrays: np.ndarray) -> Self:
        weights, activation_mean, score_mean = (floats("The readout", each) for each in arrays)
        return cls(weights, activation_mean, score_mean, names)

    def __call__(self, activations: Numbers) -> Float[jax.Array, "... label"]:
        """The scores of `(..., unit)` activations."""
        values = floats("activations", activations, f"..., {len(self.activation_mean)}")
        centred = values - self.activation_mean
        return jnp.matmul(centred, self.weights.T, precision=EXACT) + self.score_mean


@pytree
class ReadoutTask:
    """Images whose activity a fixed readout scores. A perturbation acts on the units it reads.

    Methods that take a perturbation keep its candidate axes, and are sham without one.

    Args:
        activations: Unperturbed, and of other images than the readout was fitted on.
        labels: One for each image.
        activation_per_hz: For additive fields. By convention, the mean activation is 30 Hz.
        noise: The SD of Gaussian noise on the decision. By default, it takes away a tenth of the
            unperturbed accuracy above chance, or more if that is still over `max_accuracy`.
        max_accuracy: A subject's own unperturbed accuracy, for the default noise.
    """

    readout: Readout
    activations: Float[Array, "image unit"]
    labels: Any = static()
    sheet: Sheet
    activation_per_hz: Any
    noise: Any = None
    max_accuracy: float = static(default=1.0, kw_only=True)

    def __post_init__(self) -> None:
        instance("readout", self.readout, Readout, "Readout.fit(activations, labels)")
        instance("sheet", self.sheet, Sheet, "Sheet(positions_mm)")
        values = owned(floats("activations", self.activations, "image, unit"))
        self.sheet.check_activations("activations", values)
        self.sheet.check_activations("The readout", self.readout.weights)
        assign(self, activations=jax.device_put(values), labels=_one_each(self.labels, len(values)))
        scale = floats("activation_per_hz", self.activation_per_hz, "", low=0)
        assign(self, activation_per_hz=scale)
        self._prepare()
        noise = self._default_noise() if self.noise is None else self.noise
        assign(self, noise=floats("noise", noise, "", low=0))

    def _prepare(self) -> None:
        """Check the labels, and fit what the task needs beside its noise."""
        for label in self.labels:
            if label not in self.readout.labels:
                raise InputError(
                    f"The readout does not know the label {label!r}. Fit it on images of every "
                    f"label; it has {self.readout.labels!r:.200}."
                )

    def _accuracy(self, scores: Array, noise: Array) -> jax.Array:
        raise NotImplementedError

    @property
    def chance(self) -> float:
        return 0.5

    @property
    def _is_own(self) -> np.ndarray:
        """`(image, label)`: whether that is the image's label."""
        return np.equal.outer(self.labels, self.readout.labels)

    def scores(self, perturbation: Perturbation | None = None) -> Float[jax.Array, "... img label"]:
        """The readout's scores, without noise."""
        if perturbation is not None:
            check_perturbation("The perturbation", perturbation, self.sheet)
        return _scores(self, perturbation)

    def accuracy(self, perturbation: Perturbation | None = None) -> Float[jax.Array, "..."]:
        """The expected share of correct choices."""
        return _accuracy(self, self.scores(perturbation), self.noise)

    def _default_noise(self) -> jax.Array:
        if not self.chance < positive("max_accuracy", self.max_accuracy) <= 1:
            raise InputError(
                f"max_accuracy is {self.max_accuracy}. Give a share above chance, which is "
                f"{self.chance:.3g}, and at most 1."
            )
        flawless, noise = _calibrate(self)
        if not is_traced(flawless) and flawless <= self.chance:
            raise InputError(
                f"Without noise, the readout is right in {flawless:.1%} of the trials, and chance "
                f"is {self.chance:.1%}. Fit it on more images, or on labels that the units tell "
                "apart."
            )
        return noise


def _examples(activations: Numbers, labels: Labels) -> tuple[Any, tuple[Any, ...], np.ndarray]:
    """Checked activations, the sorted labels, and `(image, label)` ones and zeros."""
    values = floats("activations", activations, "image, unit")
    whole("The number of images to fit on", len(values), 3, MAX_FITTED_IMAGES)
    names, index = np.unique(_one_each(labels, len(values)), return_inverse=True)
    whole("The number of different labels", len(names), 2, MAX_LABELS)
    return values, tuple(names.tolist()), np.eye(len(names))[index]


def _one_each(labels: Labels, count: int) -> tuple[Any, ...]:
    array = np.asarray(labels, object)
    if array.shape != (count,):
        raise InputError(f"labels has shape {array.shape}. Give one for each of {count} images.")
    if np.asarray(array.tolist()).dtype.kind not in "biuU" or len(set(map(_is_text, array))) > 1:
        raise InputError(f"labels is {labels!r:.60}. Give only names, or only whole numbers.")
    return tuple(np.asarray(array.tolist()).tolist())


def _is_text(label: Any) -> bool:
    return isinstance(label, str)


@jax.jit
def _scores(task: ReadoutTask, perturbation: Perturbation | None) -> jax.Array:
    sham = task.readout(task.activations)
    if perturbation is None:
        return sham
    labels = len(task.readout.labels)

    def shifts(activations: Array) -> jax.Array:
        """`(image, ..., label)`, with one image if they all move alike."""
        per_hz = perturbation.change_per_hz(activations[:, None], task.activation_per_hz)
        weights = (task.readout.weights * per_hz).reshape(-1, len(task.sheet))
        sums = Columns.of(task.sheet, weights, candidates=perturbation.size).project(perturbation)
        return jnp.moveaxis(sums.reshape(*perturbation.shape, -1, labels), -2, 0)

    at_once = len(sham) if perturbation.mode == "additive" else max(1, COLUMNS_AT_ONCE // labels)
    return sham + jnp.moveaxis(scan_batches(shifts, task.activations, at_once), 0, -2)


@jax.jit
def _accuracy(task: ReadoutTask, scores: jax.Array, noise: Array) -> jax.Array:
    return task._accuracy(scores, noise)


@jax.jit
def _calibrate(task: ReadoutTask) -> tuple[jax.Array, jax.Array]:
    """The unperturbed accuracy without noise, and the default noise."""
    scores = jax.lax.stop_gradient(task.readout(task.activations))
    flawless = task._accuracy(scores, jnp.zeros(()))
    kept = task.chance + KEPT_ABOVE_CHANCE * (flawless - task.chance)
    aim = jnp.minimum(kept, task.max_accuracy)
    return flawless, bisect(lambda sd: task._accuracy(scores, sd) > aim, 1e3 * jnp.ptp(scores))
