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
        f"{needed:,} | {through_noise(p_last, predicted)}"
    )


def through_noise(p_last: np.ndarray, predicted: np.ndarray) -> str:
    """The r to expect of noisy trials, and how many each condition needs for the paper's."""
    exact, levels = delta_auc(p_last), p_last.shape[-1]
    r = np.corrcoef(predicted, exact)[0, 1]
    weights = np.trapezoid(np.eye(levels), dx=1 / (levels - 1))
    noise_of_one_trial = 2 * levels * ((p_last * (1 - p_last)).sum(1) @ weights**2).mean()
    noise_to_signal = noise_of_one_trial / exact.var(ddof=1)
    needed = f"{noise_to_signal / ((r / PAPERS_R) ** 2 - 1):,.0f}" if r > PAPERS_R else "never"
    return f"{r / np.sqrt(1 + noise_to_signal / animal.TRIALS):.2f} | {needed}"


print(
    "| Experiment | Images | Prediction | Channels | Predicted | Exact | r, exact | "
    f"Measured in {animal.TRIALS:,} trials each | r, measured | Wilcoxon p | d | "
    f"Trials in all for 80% power | r, expected | Trials each for r = {PAPERS_R} |\n"
    + "|---" * 14
    + "|"
)
by_experiment = {str(number): results_of(lab, number) for number in EXPERIMENTS}
first, second = by_experiment.values()
by_experiment["Both"] = {method: first[method] + second[method] for method in first}
for number, results in by_experiment.items():
    for method, prediction in ((RANKED, "array"), (RANKED, "own site"), (PLAN, "fitted")):
        print(f"| {number} | {method} | {prediction} | {analyse(results[method], prediction)} |")
