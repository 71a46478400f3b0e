"""Estimates and tests. Where the data are too few, they give None: never NaN, and no warning."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

Found = dict[str, Any]
"""A result, as summary.json holds it."""

ALPHA = 0.05
DRAWS = 1999
LEAST_SAMPLE = 3
ROUNDING = 1e-9


class Lacking(Exception):
    """An analysis has not the data that it needs. The message names them."""


def attempt(analysis: Callable[..., Found], *arguments: Any) -> Found:
    try:
        return analysis(*arguments)
    except Lacking as lacking:
        return {"needs": str(lacking)}


def rate(trials: pd.DataFrame) -> Found | None:
    """The share `reported`, with Wilson's interval, widened if an image's showings agree."""
    said = trials["reported"].to_numpy()
    if not (count := len(said)):
        return None
    share, image = said.mean(), np.unique(trials["picture"], return_inverse=True)[1]
    by_image = np.bincount(image, said - share)
    design_effect = max(1, by_image @ by_image / max(count * share * (1 - share), ROUNDING))
    pull = stats.norm.isf(ALPHA / 2) ** 2 * design_effect / count
    reach = np.sqrt(pull * share * (1 - share) + pull**2 / 4) * np.array([-1, 1])
    interval = np.clip((share + pull / 2 + reach) / (1 + pull), 0, 1).tolist()
    return {"trials": count, "reported": int(said.sum()), "rate": share, "interval": interval}


def fisher_p(first: Found | None, second: Found | None) -> float | None:
    """Two-sided, for two results of `rate`."""
    if not (first and second) or min(first["trials"], second["trials"]) < LEAST_SAMPLE:
        return None
    table = [[each["reported"], each["trials"] - each["reported"]] for each in (first, second)]
    return stats.fisher_exact(table).pvalue


def mean(values: ArrayLike) -> Found | None:
    """With the standard error, of the values that are not missing."""
    known = np.asarray(values, float)
    if not (count := len(known := known[~np.isnan(known)])):
        return None
    sem = known.std(ddof=1) / np.sqrt(count) if count > 1 else None
    return {"count": count, "mean": known.mean(), "sem": sem}


def welch_p(first: ArrayLike, second: ArrayLike) -> float | None:
    samples = [np.asarray(each, float) for each in (first, second)]
    if min(map(len, samples)) < LEAST_SAMPLE or max(map(np.ptp, samples)) < ROUNDING:
        return None
    moments = [value for each in samples for value in (each.mean(), each.std(ddof=1), len(each))]
    return stats.ttest_ind_from_stats(*moments, equal_var=False).pvalue


def paired(first: ArrayLike, second: ArrayLike) -> Found:
    """The paired t-test, over the pairs that have both values."""
    both = np.array([first, second], float)
    first, second = both[:, ~np.isnan(both).any(0)]
    tests = len(first) >= LEAST_SAMPLE and np.ptp(second - first) > ROUNDING
    p = stats.ttest_rel(first, second).pvalue if tests else None
    return {"first": mean(first), "second": mean(second), "p": p}


def p_at_least(value: float, null: np.ndarray) -> float:
    """The chance of so high a value, if it is one more draw of `null`."""
    return (1 + (null >= value - ROUNDING).sum()) / (1 + len(null))


def added_effect(values: np.ndarray, held: np.ndarray, added: np.ndarray) -> Found | None:
    """The F-test of the columns `added` to a linear model of `held`, and the last one's slope.

    None if `held` leaves them nothing to explain.
    """

    def fit(design: np.ndarray) -> tuple[float, float, int]:
        weights, _, rank, _ = np.linalg.lstsq(design, values, ROUNDING)
        return weights[-1], ((values - design @ weights) ** 2).sum(), int(rank)

    (_, before, held_rank), (slope, after, rank) = fit(held), fit(np.c_[held, added])
    if rank == held_rank:
        return None
    df, p = (rank - held_rank, len(values) - rank), None
    if df[1] >= LEAST_SAMPLE - 1 and after > ROUNDING**2:
        p = stats.f.sf((before - after) / df[0] / (after / df[1]), *df)
    return {"slope": slope, "df": df, "p": p}
