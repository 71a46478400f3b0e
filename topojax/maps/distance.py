"""How alike two units are, by the distance between them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial.distance import pdist, squareform

from topojax.core.checks import Numbers, floats, positive
from topojax.maps.smoothing import per_unit
from topojax.stats import z_scores

BINS = 9
DRAWS, UNITS_IN_A_DRAW = 20, 1000


@dataclass(frozen=True)
class Curve:
    """Sums over pairs of units, in even bins of distance. Curves of one reach add up."""

    reach_mm: float
    sums: Float[np.ndarray, "bin"]
    pairs: Int[np.ndarray, "bin"]

    def __add__(self, other: Self) -> Self:
        return type(self)(self.reach_mm, self.sums + other.sums, self.pairs + other.pairs)

    @property
    def distance_mm(self) -> Float[np.ndarray, "filled"]:
        """The middles of the bins that hold any pairs."""
        return (np.flatnonzero(self.pairs) + 0.5) * self.reach_mm / BINS

    @property
    def mean(self) -> Float[np.ndarray, "filled"]:
        return self.sums[self.pairs > 0] / self.pairs[self.pairs > 0]


def difference_by_distance(
    values: Numbers, positions_mm: Numbers, reach_mm: float, period: float | None = None
) -> Curve:
    """The mean absolute difference of two units' values. Orientations have a `period` of 180."""
    tuning, positions = per_unit("values", values, positions_mm)
    if period is not None:
        positive("period", period)
        tuning = tuning % period

    def differences(units: np.ndarray) -> np.ndarray:
        apart = pdist(tuning[units, None], "cityblock")
        return apart if period is None else np.minimum(apart, period - apart)

    return _by_distance(differences, positions, reach_mm)


def smoothness(differences: Curve) -> float:
    """How far the nearest pairs' difference is under the curve's highest: 0 if flat, 1 at most."""
    mean = differences.mean
    return float(1 - mean[0] / mean.max()) if mean.any() else 0.0


def correlation_by_distance(activations: Numbers, positions_mm: Numbers, reach_mm: float) -> Curve:
    """The mean Pearson r of two units' `(image, unit)` activations. A constant unit has r = 0."""
    positions = floats("positions_mm", positions_mm, "unit, 2")
    values = floats("activations", activations, f"image, {len(positions)}")

    def correlations(units: np.ndarray) -> np.ndarray:
        scores = z_scores(values[:, units])
        return squareform(scores.T @ scores, checks=False) / len(scores)

    return _by_distance(correlations, positions, reach_mm)


def _by_distance(
    compare: Callable[[np.ndarray], np.ndarray], positions_mm: np.ndarray, reach_mm: float
) -> Curve:
    """Over all pairs, or those within fixed random draws if there are many units."""
    positive("reach_mm", reach_mm)
    count, rng = len(positions_mm), np.random.default_rng(0)
    sums, pairs = np.zeros(BINS), np.zeros(BINS, int)
    for _ in range(DRAWS if count > UNITS_IN_A_DRAW else 1):
        units = rng.choice(count, min(count, UNITS_IN_A_DRAW), replace=False)
        distances_mm = pdist(positions_mm[units])
        bins = np.minimum(distances_mm * (BINS / reach_mm), BINS).astype(int)
        sums += np.bincount(bins, compare(units), BINS)[:BINS]
        pairs += np.bincount(bins, minlength=BINS)[:BINS]
    return Curve(reach_mm, sums, pairs)
