"""How often do the 95% intervals of `topojax analyze` hold the truth, in simulated experiments?"""

import argparse

import numpy as np
from scipy.special import expit

from topojax.analysis.analyzing import analyze
from topojax.data.trials import Trials

LEVELS = np.arange(1, 8)
OBSERVERS = {  # slope a level, shift in levels, lapse rate, sites
    "shallow": (0.5, 0.7, 0.0, 1),
    "typical": (1.1, 0.7, 0.0, 1),
    "steep": (2.0, 0.7, 0.0, 1),
    "no effect": (1.1, 0.0, 0.0, 1),
    "large effect": (1.1, 2.5, 0.0, 1),
    "lapses, fitted": (1.3, 0.7, 0.05, 1),
    "mean of 4 sites": (1.1, 0.7, 0.0, 4),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--experiments", type=int, default=1000)
parser.add_argument("--resamples", type=int, default=2000)
parser.add_argument("--repeats", type=int, nargs="+", default=[2, 5, 20, 100], help="trials a cell")
options = parser.parse_args()

print("Percent covered, ΔAUC / shift (and the percent that got an interval for the shift)")
print("| Observer |", " | ".join(f"{each} a cell" for each in options.repeats), "|")
rng = np.random.default_rng(0)
for name, (slope, shift, lapse, sites) in OBSERVERS.items():
    curves = lapse + (1 - 2 * lapse) * expit(slope * (LEVELS - 4 + np.array([[0], [shift]])))
    truth = {"delta_auc": np.trapezoid(curves[1] - curves[0], dx=1 / 6), "shift": shift}
    cells = []
    for repeats in options.repeats:
        site, arm, level, _ = np.indices((sites, 2, 7, repeats)).reshape(4, -1)
        covered = {measure: [] for measure in truth}
        for seed in range(options.experiments):
            choice = rng.random(len(arm)) < curves[arm, level]
            trials = Trials.from_arrays(arm, LEVELS[level], choice, site=site)
            found = analyze(trials, lapse=lapse > 0, resamples=options.resamples, seed=seed)
            for measure, value in truth.items():
                if interval := getattr(found, f"{measure}_interval"):
                    covered[measure].append(interval[0] <= value <= interval[1])
        rates = " / ".join(
            f"{100 * np.mean(each):.1f}" if each else "-" for each in covered.values()
        )
        given = round(100 * len(covered["shift"]) / options.experiments)
        cells.append(rates + f" ({given})" * (given < 100))
    print(f"| {name} |", " | ".join(cells), "|", flush=True)
