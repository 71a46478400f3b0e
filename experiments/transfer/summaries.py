"""Intervals and tables that the scripts share. Intervals are 95%, over channels."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from lab import Result, curves, delta_auc, sham_accuracy
from methods import RANKED
from scipy import stats


def resampled(statistic: Callable[..., float], *values: np.ndarray) -> tuple[float, float, float]:
    """A statistic of paired values, with its bootstrap interval."""
    rows = np.random.default_rng(0).integers(len(values[0]), size=(2000, len(values[0])))
    drawn = [statistic(*(each[row] for each in values)) for row in rows]
    return statistic(*values), *np.quantile(drawn, [0.025, 0.975])


def spell(value: float, low: float, high: float, digits: int = 2) -> str:
    return f"{value:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def pearson(first: np.ndarray, second: np.ndarray) -> str:
    found = stats.pearsonr(first, second)
    return spell(found.statistic, *found.confidence_interval())


def print_methods(results: Mapping[str, Sequence[Result]]) -> None:
    """Each method's ΔAUC on the subject, from its exact probabilities."""
    baseline = delta_auc(curves(results[RANKED]))
    print("| Method | Channels | ΔAUC × 1,000 | Less twice the ranked | Sham accuracy |")
    print("|---|---|---|---|---|")
    for method, conditions in results.items():
        p_last = curves(conditions)
        effects = delta_auc(p_last)
        # The ranked effect can be near 0, where a ratio has no useful interval.
        paired = method != RANKED and not method.startswith("random")
        gain = spell(*resampled(np.mean, 1000 * (effects - 2 * baseline)), 1) if paired else ""
        mean = spell(*resampled(np.mean, 1000 * effects), 1)
        print(
            f"| {method} | {len(effects)} | {mean} | {gain} | {sham_accuracy(p_last).mean():.1%} |"
        )
