"""Statistics that know nothing of networks."""

import math
from statistics import NormalDist
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from scipy.linalg import cho_solve
from scipy.special import expit, stdtrit

from topojax.core.checks import Array, Numbers, floats, whole
from topojax_hardware import InputError

RELATIVE_PENALTIES = np.logspace(-4, 4, 33)


def area_under(curve: Float[Array, "... level"], levels: Float[Array, "level"]) -> jax.Array:
    """The trapezoid area under a psychometric curve, with the levels scaled to [0, 1]."""
    return jnp.trapezoid(curve, (levels - levels[0]) / (levels[-1] - levels[0]))


def slope_to_noise(responses: Numbers, floor: float = 1e-3) -> Float[np.ndarray, "..."]:
    """The least-squares slope a level of `(..., level)` responses, over the SD of the residuals."""
    values = floats("responses", responses, "..., level").astype(np.float64)
    count = values.shape[-1]
    if count < 3:
        raise InputError(f"There are {count} levels, which a line fits exactly. Give at least 3.")
    levels = np.arange(count) - (count - 1) / 2
    slope = values @ levels / (levels @ levels)
    return slope / np.maximum((values - slope[..., None] * levels).std(-1), floor)


def d_prime(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The difference of means along axis 0, over the root mean variance. 0 for a constant."""
    spread = np.sqrt((first.var(0, np.float64, ddof=1) + second.var(0, np.float64, ddof=1)) / 2)
    return (first.mean(0) - second.mean(0)) / np.where(spread > 0, spread, np.inf)


def correlation(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Pearson's r along axis 0, over the rows where both have a value. 0 for a constant."""
    both = np.isfinite(first) & np.isfinite(second)
    x, y = (z_scores(np.where(both, each, np.nan)) for each in (first, second))
    return (x * y).sum(0) / np.maximum(both.sum(0), 1)


def z_scores(values: np.ndarray) -> np.ndarray:
    """Each column in SDs from its mean. A missing value, or a constant column, becomes 0."""
    present = np.isfinite(values)
    count = np.maximum(present.sum(0), 1)
    mean = np.where(present, values, 0).sum(0, np.float64) / count
    centred = np.where(present, values - mean, 0)
    sd = np.sqrt((centred**2).sum(0) / count)
    return centred / np.where(sd > 1e-12 * np.abs(mean), sd, np.inf)


class Measured(NamedTuple):
    """A value and its 95% interval."""

    value: float
    low: float
    high: float


def mean_interval(values: Numbers) -> Measured:
    """A mean with Student's interval. All NaN if a value is."""
    sample = np.ravel(values).astype(np.float64)
    count, mean = whole("The size of a sample", len(sample), 2), float(sample.mean())
    reach = float(stdtrit(count - 1, 0.975) * sample.std(ddof=1) / np.sqrt(count))
    return Measured(mean, mean - reach, mean + reach)


def trials_for_power(
    sham: Numbers, stimulated: Numbers, power: float = 0.8, alpha: float = 0.05
) -> int | None:
    """The trials that a two-sided test of ΔAUC needs, spread evenly over levels and both arms.

    The curves are P(last) at evenly spaced levels. None if they have the same area.
    """
    curves = floats("The curves", [sham, stimulated], "2, level", 0, 1).astype(np.float64)
    if not 0 < alpha < power < 1:
        raise InputError(f"power is {power} and alpha is {alpha}. Give 0 < alpha < power < 1.")
    weights = np.trapezoid(np.eye(curves.shape[1]), dx=1 / (curves.shape[1] - 1))
    if (effect := weights @ (curves[1] - curves[0])) == 0:
        return None
    variance = (curves * (1 - curves)).sum(0) @ weights**2
    z = NormalDist().inv_cdf(1 - alpha / 2) + NormalDist().inv_cdf(power)
    return curves.size * max(1, math.ceil(z**2 * variance / effect**2))


class Ridge(NamedTuple):
    """A fit that predicts `(x - x_mean) @ weights + y_mean`."""

    weights: np.ndarray
    x_mean: np.ndarray
    y_mean: np.ndarray
    penalty: float
    leave_one_out_r2: float


class RidgePath:
    """Ridge regression with an intercept at every penalty, from one eigendecomposition."""

    def __init__(self, variances: np.ndarray, basis: np.ndarray, y: np.ndarray) -> None:
        """From the eigenvalues and `(sample, k)` eigenvectors of the centred Gram matrix."""
        self.scale = variances.sum() / len(basis)
        self.y_mean = y.mean(0, np.float64)
        self.y = y - self.y_mean
        if self.scale == 0 or not self.y.any():
            raise InputError(
                "Every sample is the same, so nothing can be fitted. Give varied ones."
            )
        self.variances, self.basis = variances, basis
        self.rotated, self.squared = basis.T @ self.y, basis**2
        # With fewer features than samples, this part of y is beyond every fit.
        thin = basis.shape[1] < len(basis) - 1
        self.beyond = thin * (self.y - basis @ self.rotated)
        self.beyond_share = thin * np.maximum(1 - 1 / len(basis) - self.squared.sum(1), 0)

    @classmethod
    def of_gram(cls, gram: np.ndarray, y: np.ndarray) -> "RidgePath":
        """From the products of centred samples, for more features than samples."""
        # The intercept has no penalty. Lifting its direction to the top makes it easy to leave out.
        variances, basis = np.linalg.eigh(gram + 2 * np.trace(gram) / len(gram))
        return cls(np.maximum(variances[:-1], 0), basis[:, :-1], y)

    @property
    def penalties(self) -> np.ndarray:
        return self.scale * RELATIVE_PENALTIES

    def dual(self, penalty: float | np.ndarray) -> np.ndarray:
        """Each sample's weight in a prediction, for one penalty or one for each target."""
        return self.basis @ (self.rotated / (self.variances[:, None] + penalty))

    def best_penalties(self) -> np.ndarray:
        """For each target, the penalty of the least leave-one-out error."""
        return self.penalties[np.argmin([*map(self.leave_one_out_errors, self.penalties)], 0)]

    def leave_one_out_errors(self, penalty: float) -> np.ndarray:
        """For each target, the summed squared error of predicting each sample from the others."""
        residuals = self.dual(penalty) + self.beyond / penalty
        shares = self.squared @ (1 / (self.variances + penalty)) + self.beyond_share / penalty
        return ((residuals / shares[:, None]) ** 2).sum(0)


def ridge(x: np.ndarray, y: np.ndarray, penalty: float | None = None) -> Ridge:
    """Ridge regression. Without a `penalty`, that of the least leave-one-out error is taken."""
    x_mean = x.mean(0, np.float64).astype(x.dtype)
    x = x - x_mean
    if x.shape[1] < len(x) - 1:
        basis, singular, _ = np.linalg.svd(np.float64(x), full_matrices=False)
        used = singular > 1e-6 * singular[0]
        path = RidgePath(singular[used] ** 2, basis[:, used], y)
    else:
        path = RidgePath.of_gram((x @ x.T).astype(np.float64), y)
    penalties = path.penalties if penalty is None else [penalty]
    error, penalty = min((path.leave_one_out_errors(each).sum(), each) for each in penalties)
    weights = x.T @ path.dual(penalty).astype(x.dtype)
    return Ridge(weights, x_mean, path.y_mean, float(penalty), 1 - error / (path.y**2).sum())


class LogisticPosterior(NamedTuple):
    """Laplace's approximation: a Gaussian whose precision is `root @ root.T`."""

    mode: np.ndarray
    root: np.ndarray
    log_evidence: float


def bayesian_logistic(design: np.ndarray, yes: np.ndarray, trials: np.ndarray) -> LogisticPosterior:
    """Logistic regression of `yes` in `trials` a row, with a standard normal prior on weights."""

    def log_joint(weights: np.ndarray) -> float:
        logits = design @ weights
        return yes @ logits - trials @ np.logaddexp(0, logits) - weights @ weights / 2

    weights = np.zeros(design.shape[1])
    while True:
        p = expit(design @ weights)
        scaled = design * np.sqrt(trials * p * (1 - p))[:, None]
        root = np.linalg.cholesky(scaled.T @ scaled + np.eye(len(weights)))
        slope, now = design.T @ (yes - trials * p) - weights, log_joint(weights)
        step = cho_solve((root, True), slope)
        if step @ slope < 1e-6:
            return LogisticPosterior(weights + step, root, now - np.log(root.diagonal()).sum())
        while log_joint(weights + step) < now:  # Newton's step can overshoot
            step /= 2
        weights = weights + step
