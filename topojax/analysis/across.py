"""Statistics across sites, and the side bias."""

import numpy as np
from scipy import special

from topojax.analysis.results import CONFIDENCE, UPPER_QUANTILE, Group, SideBias, Site
from topojax.data.trials import Trials


def group_statistics(sites: list[Site]) -> Group:
    """Is ΔAUC other than 0, and does it follow the predictions?"""
    measured = _measured(sites)
    if len(measured) < 3 or np.ptp(measured) == 0:
        mean = float(measured.mean()) if len(measured) else None
        note = "No test across sites: that needs 3 sites or more, whose ΔAUC differ."
        return Group(sites=len(measured), mean_delta_auc=mean, notes=[note])
    from scipy import stats  # it takes longer to import than one site takes to analyse

    count, mean, spread = len(measured), float(measured.mean()), float(measured.std(ddof=1))
    margin = float(special.stdtrit(count - 1, UPPER_QUANTILE) * spread / np.sqrt(count))
    notes, r, p, interval = [], None, None, None
    if 2.0 ** (1 - count) > 1 - CONFIDENCE:
        notes.append(f"With {count} sites, Wilcoxon's p cannot be below {2.0 ** (1 - count):g}.")
    paired = [site for site in sites if None not in (site.delta_auc, site.predicted_delta_auc)]
    predicted = np.round([site.predicted_delta_auc for site in paired], 9)
    if len(paired) > 2 and np.ptp(predicted) > 0 and np.ptp(_measured(paired)) > 0:
        pearson = stats.pearsonr(predicted, _measured(paired))
        r, p = float(pearson.statistic), float(pearson.pvalue)
        if len(paired) > 3:
            low, high = pearson.confidence_interval(CONFIDENCE)
            interval = float(low), float(high)
    elif paired:
        notes.append("No Pearson r: that needs 3 sites or more, whose predictions differ.")
    return Group(
        sites=count,
        mean_delta_auc=mean,
        mean_interval=(mean - margin, mean + margin),
        wilcoxon_p=float(stats.wilcoxon(measured).pvalue),
        cohens_d=mean / spread,
        pearson_r=r,
        pearson_p=p,
        pearson_interval=interval,
        notes=notes,
    )


def mann_whitney_p(planned: list[Site], controls: list[Site]) -> float:
    from scipy import stats

    return float(stats.mannwhitneyu(_measured(planned), _measured(controls)).pvalue)


def _measured(sites: list[Site]) -> np.ndarray:
    # Rounded, so that ranks see the ties and zeros that counts give.
    return np.round([site.delta_auc for site in sites if site.delta_auc is not None], 12)


def side_bias(trials: Trials) -> SideBias | None:
    """None unless the last image was on both sides. The interval is Agresti and Caffo's."""
    went_right = [
        trials.choice[trials.last_side == "right"],
        ~trials.choice[trials.last_side == "left"],
    ]
    count, right = np.array([(len(each), each.sum()) for each in went_right]).T
    if not count.all():
        return None
    padded = (right + 1) / (count + 2)
    margin = (
        special.ndtri(UPPER_QUANTILE) * np.sqrt((padded * (1 - padded) / (count + 2)).sum()) / 2
    )
    low, high = np.clip(padded.mean() + margin * np.array([-1, 1]), 0, 1)
    return SideBias(right=float((right / count).mean()), interval=(float(low), float(high)))
