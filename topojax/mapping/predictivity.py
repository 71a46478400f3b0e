"""How well a layer predicts recorded responses, by cross-validated ridge regression."""

import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from topojax.core.checks import Numbers, floats, whole
from topojax.core.progress import track
from topojax.data.recording import Recording
from topojax.mapping.electrodes import reliability
from topojax.stats import RidgePath, correlation, z_scores
from topojax_hardware import InputError

FOLDS = 10
MIN_IMAGES, MAX_IMAGES = 20, 10_000
UNITS_AT_ONCE = 8192


@dataclass(frozen=True)
class Predictivity:
    """Scores for each channel. They are NaN for a dead or constant one."""

    r: Float[np.ndarray, "channel"]
    """Pearson's r of predicted and measured responses to held-out images, averaged over folds."""
    shuffled_r: Float[np.ndarray, "channel"]
    """The same with the images in a random order."""
    ceiling: Float[np.ndarray, "channel"]
    """The r of a perfect model, given the noise. NaN without repeats."""

    @property
    def median_r(self) -> float:
        return float(np.nanmedian(self.r))

    def summary(self) -> dict[str, float | None]:
        """Medians over channels. None where there is no value."""
        reached = self.r / np.where(self.ceiling > 0, self.ceiling, np.nan)
        scores = {**vars(self), "r_over_ceiling": reached}
        known = {name: each[np.isfinite(each)] for name, each in scores.items()}
        return {f"median_{k}": float(np.median(v)) if v.size else None for k, v in known.items()}


def predictivity(
    activations: Numbers, recording: Recording, folds: int = FOLDS, seed: int = 0
) -> Predictivity:
    """Predict each channel's mean responses from `(image, unit)` activations.

    Each channel's penalty is chosen inside each fold, by leave-one-out error on its training
    images, so the held-out images take no part in any choice.

    Activations of shape `(image, channel, row, column)` also get the prior that a receptive field
    is smooth: the sums of 2 × 2 neighbours are features too, with as much variance in all.
    """
    maps = np.asarray(floats("activations", activations, "..., unit"))
    features, means = paired(maps.reshape(len(maps), -1) if maps.ndim == 4 else maps, recording)
    check_predictable(recording, len(means), folds)
    rng = np.random.default_rng(whole("seed", seed, 0))
    order, targets = rng.permutation(len(means)), np.hstack([means, rng.permutation(means)])
    gram, scores = image_products(features, maps.shape[2:]), []
    for held_out in track(np.array_split(order, folds), "cross-validating", folds):
        train = np.setdiff1d(order, held_out)
        # Centring on the training images alone, done on the products.
        products = gram[:, train] - gram[np.ix_(train, train)].mean(0)
        products -= products.mean(1, keepdims=True)
        path = RidgePath.of_gram(products[train], z_scores(targets[train]))
        predicted = products[held_out] @ path.dual(path.best_penalties())
        scores.append(correlation(predicted, targets[held_out]))
    r = np.mean(scores, 0).reshape(2, -1)
    r[:, list(recording.unusable())] = np.nan
    return Predictivity(r[0], r[1], np.sqrt(reliability(recording)))


def check_predictable(recording: Recording, images: int, folds: int) -> None:
    """The checks that need no activations, so that a command can make them first."""
    source = recording.source
    if len(recording.unusable()) == recording.responses.shape[1]:
        raise InputError(f"Every channel of {source} is dead or constant. Leave that array out.")
    whole(f"The number of images with responses in {source}", images, MIN_IMAGES, MAX_IMAGES)
    whole("folds", folds, 2, images // 4)


def paired(activations: Numbers, recording: Recording) -> tuple[np.ndarray, np.ndarray]:
    """Activations and mean responses, for the images that have any response."""
    features = np.asarray(floats("activations", activations, "image, unit"))
    if len(features) != recording.image_count:
        raise InputError(
            f"{recording.source} has {recording.image_count:,} images, and there are activations "
            f"for {len(features):,}. Give one row for each of its images, in its order."
        )
    means = recording.means()
    answered = np.isfinite(means).any(1)
    return (features, means) if answered.all() else (features[answered], means[answered])


def image_products(features: np.ndarray, map_shape: tuple[int, ...] = ()) -> np.ndarray:
    """Products of images. Centring first keeps float32's digits for what differs among them."""
    count, per_map = len(features), math.prod(map_shape)
    plain, smooth = np.zeros((2, count, count))
    step = per_map * max(1, UNITS_AT_ONCE // per_map)
    for start in range(0, features.shape[1], step):
        block = features[:, start : start + step]
        block = block - block.mean(0)
        plain += block @ block.T
        if map_shape:
            sums = block.reshape(count, -1, *map_shape)
            for axis, size in enumerate(map_shape, 2):
                sums = np.add.reduceat(sums, range(0, size, 2), axis)
            sums = sums.reshape(count, -1)
            smooth += sums @ sums.T
    return plain + smooth * (np.trace(plain) / (np.trace(smooth) or 1))
