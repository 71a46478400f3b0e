"""The effect of stimulation at one site: ΔAUC and the logistic shift, with their bootstraps."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtri, stdtrit

from topojax.analysis.logistic import Logistic, fit_logistic, log_likelihood, one_sided, separated
from topojax.analysis.results import CONFIDENCE, UPPER_QUANTILE, Fit, Interval

MAX_SHIFT_RANGES = 3
"""A shift beyond this many ranges of the levels says only that the curves do not overlap."""
ADDED_CHOICES = 0.15
"""Of each kind, in each cell that is resampled for ΔAUC. A cell at 0 or 1 would not vary."""
FIT_WEIGHT_TRIALS = 20
"""What the fitted curve counts for, in each cell that is resampled for the shift."""
CELLS_AT_ONCE = 2**17


class Counts(NamedTuple):
    """Trials, and how many ended in choice 1, as `(arm, level)`. Sham is arm 0."""

    levels: np.ndarray
    chosen: np.ndarray
    trials: np.ndarray

    @classmethod
    def tally(cls, stimulated: np.ndarray, level: np.ndarray, choice: np.ndarray) -> "Counts":
        levels, index = np.unique(level, return_inverse=True)
        cell, size = stimulated * len(levels) + index, 2 * len(levels)
        chosen, trials = (np.bincount(each, minlength=size) for each in (cell[choice], cell))
        return cls(levels, chosen.reshape(2, -1), trials.reshape(2, -1))


class Estimate(NamedTuple):
    """A value, its resamples (NaN where unbounded), and what qualifies it."""

    value: float | None = None
    resampled: np.ndarray = np.zeros(0)
    notes: tuple[str, ...] = ()

    @classmethod
    def around(cls, value: float, resampled: np.ndarray, limit: float = np.inf) -> "Estimate":
        # Smoothing the cells moves the resamples' centre, so only their spread is kept.
        finite = resampled[np.isfinite(resampled)]
        centred = resampled + value - (np.median(finite) if finite.size else 0)
        return cls(float(value), centred.clip(-limit, limit))

    @property
    def interval(self) -> Interval | None:
        """A percentile interval. An unbounded resample counts against both ends."""
        if self.value is None:
            return None
        outwards = np.nan_to_num([-self.resampled, self.resampled], nan=np.inf)
        below, above = np.quantile(outwards, UPPER_QUANTILE, axis=1, method="higher").tolist()
        return (-below, above) if below + above < np.inf else None


def mean_of(estimates: list[Estimate]) -> Estimate:
    """The mean of those that have a value. Its interval is for these very sites."""
    known = [each for each in estimates if each.value is not None]
    if not known:
        return Estimate()
    values, resampled, _ = zip(*known, strict=True)
    return Estimate.around(float(np.mean(values)), np.mean(resampled, 0))


def delta_auc(counts: Counts, resamples: int, rng: np.random.Generator) -> Estimate:
    """The trapezoid area between the arms, over the levels that both have, scaled to [0, 1]."""
    shared = counts.trials.all(0)
    if shared.sum() < 2:
        return Estimate(notes=("No ΔAUC: stimulated and sham trials share fewer than 2 levels.",))
    notes: tuple[str, ...] = ()
    levels, chosen, trials = (each[..., shared] for each in counts)
    if not shared.all():
        notes = (
            f"ΔAUC is over the {len(levels)} of {shared.size} levels that have both stimulated and "
            f"sham trials, from {levels[0]:g} to {levels[-1]:g}.",
        )

    def area(proportions: np.ndarray) -> np.ndarray:
        difference = proportions[..., 1, :] - proportions[..., 0, :]
        return np.trapezoid(difference, (levels - levels[0]) / np.ptp(levels))

    padded = trials + 2 * ADDED_CHOICES
    smoothed = (chosen + ADDED_CHOICES) / padded
    # A cell's own proportion understates its variance. This undoes that, exactly so at P = 1/2.
    widening = (1 - trials / padded**2) ** -0.5
    draws = (rng.binomial(trials, smoothed, size) for size in _batches(resamples, trials))
    areas = [area(widening * drawn / trials) for drawn in draws]
    estimate = Estimate.around(float(area(chosen / trials)), np.concatenate(areas), limit=1)
    return estimate._replace(notes=notes)


def shift(
    counts: Counts, lapse: bool, resamples: int, rng: np.random.Generator
) -> tuple[Estimate, Fit | None]:
    """The change of level that stimulation is worth, positive towards choice 1, and the fit."""
    levels, chosen, trials = counts
    centre, half_range = (levels[0] + levels[-1]) / 2, np.ptp(levels) / 2
    x = (levels - centre) / (half_range or 1)
    if reason := _why_no_fit(x, chosen, trials):
        return Estimate(notes=(f"No shift: {reason}.",)), None
    fit = Logistic(*(each[0] for each in fit_logistic(x, chosen[None], trials, lapse)))
    if reason := _why_no_shift(x, chosen, trials, fit):
        return Estimate(notes=(f"No shift: {reason}.",)), None

    def shifts(fits: Logistic) -> np.ndarray:
        slope = fits.slope * np.sign(fit.slope)
        bounded = abs(fits.push) < 2 * MAX_SHIFT_RANGES * slope
        return half_range * fits.push / np.where(bounded, slope, np.nan)

    smoothed = (chosen + FIT_WEIGHT_TRIALS * fit.probability(x)) / (trials + FIT_WEIGHT_TRIALS)
    resampled = []
    for size in _batches(resamples, trials):
        drawn = rng.binomial(trials, smoothed, size)
        found = shifts(fit_logistic(x, drawn, trials, lapse, near=fit))
        resampled.append(np.where(one_sided(drawn, trials), np.nan, found))
    widening = _small_sample_widening(trials.sum(), 3 + lapse)
    estimate = Estimate.around(float(shifts(fit)), widening * np.concatenate(resampled))
    notes = []
    if fit.slope < 0:
        notes.append(
            "Choice 1 becomes rarer as the level rises. Positive effects are still towards choice "
            "1: check that it is the choice you mean."
        )
    if estimate.interval is None:
        notes.append("The shift has no interval: there are too few trials to bound it.")
    slope = fit.slope / half_range
    in_levels = (fit.intercept - slope * centre, slope, fit.push, fit.lapse)
    return estimate._replace(notes=tuple(notes)), Fit(*map(float, in_levels))


def _why_no_fit(x: np.ndarray, chosen: np.ndarray, trials: np.ndarray) -> str | None:
    if not trials.any(-1).all():
        return f"there are no {'stimulated' if trials[0].any() else 'sham'} trials"
    if np.count_nonzero(trials, -1).max() < 2:
        return "a slope needs trials at 2 levels or more"
    if one_sided(chosen, trials):
        return "every stimulated trial, or every sham trial, has the same choice"
    if separated(x, chosen, trials):
        return "a threshold splits the choices perfectly, so the slope is unbounded"
    return None


def _why_no_shift(
    x: np.ndarray, chosen: np.ndarray, trials: np.ndarray, fit: Logistic
) -> str | None:
    flat = chosen.sum(-1, keepdims=True) / trials.sum(-1, keepdims=True)
    gain = log_likelihood(chosen, trials, fit.probability(x)) - log_likelihood(chosen, trials, flat)
    if (p_flat := chdtrc(1, max(2 * gain, 0))) > 1 - CONFIDENCE:
        return f"the choices do not measurably depend on the level (p = {p_flat:.2g})"
    on_the_slope = (abs(fit.without_lapses(x) - 0.5) < 0.499) & (trials > 0)
    if fit.lapse > 0 and not (on_the_slope.sum(-1).max() > 1 and on_the_slope.any(-1).all()):
        return "apart from lapses, the choices step between two levels or never change"
    if abs(fit.push) >= 2 * MAX_SHIFT_RANGES * abs(fit.slope):
        return f"the curves are more than {MAX_SHIFT_RANGES} times the range of the levels apart"
    return None


def _small_sample_widening(trials: int, parameters: int) -> float:
    """A fit is closer to its trials than the truth is, so allow for it as Student's t does."""
    freedom = max(trials - parameters, 1)
    return np.sqrt(trials / freedom) * stdtrit(freedom, UPPER_QUANTILE) / ndtri(UPPER_QUANTILE)


def _batches(resamples: int, trials: np.ndarray) -> list[tuple[int, ...]]:
    """Shapes of draws that together make `resamples`, each small enough for the cache."""
    each = max(CELLS_AT_ONCE // trials.size, 1)
    return [(min(each, resamples - done), *trials.shape) for done in range(0, resamples, each)]
