"""The microstimulation paper's two experiments on the independent subject, as it analysed them."""

import animal
import numpy as np
from lab import Lab, Result, arguments, curves, delta_auc, run_trials
from methods import EXPERIMENTS, PLAN, RANKED, results_of
from summaries import pearson, spell

import topojax as tj

PAPERS_R = 0.58
options = arguments(__doc__).parse_args()
lab = Lab(options.photos, options.out)


def analyse(results: list[Result], prediction: str) -> str:
    p_last = curves(results)
    predicted = np.array([each["predicted"][prediction] for each in results])
    exact, found = delta_auc(p_last), tj.analyze(run_trials(results), resamples=200)
    measured, group = np.array([site.delta_auc for site in found.sites]), found.across_sites
    needed = tj.trials_for_power(*p_last.mean(0))
    return (
        f"{len(results)} | {1000 * predicted.mean():.1f} | {1000 * exact.mean():.1f} | "
        f"{pearson(predicted, exact)} | "
        f"{spell(*1000 * np.array([group.mean_delta_auc, *group.mean_interval]), 1)} | "
        f"{pearson(predicted, measured)} | {group.wilcoxon_p:.3f} | {group.cohens_d:.2f} | "
        f"{needed:,} | {trials_for_r(p_last, predicted)}"
    )


def trials_for_r(p_last: np.ndarray, predicted: np.ndarray) -> str:
    """For each condition, so that the noise of trials leaves the paper's r."""
    exact, levels = delta_auc(p_last), p_last.shape[-1]
    if (r := np.corrcoef(predicted, exact)[0, 1]) <= PAPERS_R:
        return "never"
    weights = np.trapezoid(np.eye(levels), dx=1 / (levels - 1))
    one_trial_a_cell = ((p_last * (1 - p_last)).sum(1) @ weights**2).mean()
    allowed = exact.var(ddof=1) * ((r / PAPERS_R) ** 2 - 1)
    return f"{2 * levels * one_trial_a_cell / allowed:,.0f}"


print(
    "| Experiment | Images | Prediction | Channels | Predicted | Exact | r, exact | "
    f"Measured in {animal.TRIALS:,} trials each | r, measured | Wilcoxon p | d | "
    f"Trials in all for 80% power | Trials each for r = {PAPERS_R} |\n" + "|---" * 13 + "|"
)
by_experiment = {str(number): results_of(lab, number) for number in EXPERIMENTS}
first, second = by_experiment.values()
by_experiment["Both"] = {method: first[method] + second[method] for method in first}
for number, results in by_experiment.items():
    for method, prediction in ((RANKED, "array"), (RANKED, "own site"), (PLAN, "fitted")):
        print(f"| {number} | {method} | {prediction} | {analyse(results[method], prediction)} |")
both = by_experiment["Both"]
whole_plan = both[PLAN] + both["random site"] + both["random sequence"]
print(f"| Both | {PLAN} with its controls | fitted | {analyse(whole_plan, 'fitted')} |")
