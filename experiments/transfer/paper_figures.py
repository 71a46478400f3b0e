"""Every figure of both papers that a simulation can make.

Choices are the independent subject's, and percepts the embedded model's.

In `--out`/figures: `microstimulation-3.png` and `-4.png`; `percepts/` for its figures 5 and 9 to
15; and `perceptography/` for figures 1 to 6 of the second paper. The first paper's figure 2 is the
report of a placement, in `placement/`. Its other figures are drawings of the method.
"""

import subprocess
import sys
from pathlib import Path

import animal
import numpy as np
from lab import Lab, arguments, curves, delta_auc, run_trials
from matplotlib.figure import Figure, FigureBase
from methods import PLAN, RANKED, results_of
from PIL import Image

import topojax as tj
from topojax.viz.plots import COLOURS, image_grid

parser = arguments(__doc__)
parser.add_argument("--search-seeds", type=int, nargs="+", default=range(5, 10))
parser.add_argument("--power-seeds", type=int, default=3)
options = parser.parse_args()
lab, folder = Lab(options.photos, options.out), options.out / "figures"
folder.mkdir(parents=True, exist_ok=True)
STYLES = {RANKED: ("array", COLOURS["ranked"]), PLAN: ("fitted", COLOURS["optimized"])}


def measured(results: list) -> np.ndarray:
    return np.array([site.delta_auc for site in tj.analyze(run_trials(results)).sites])


def figure_3(figure: FigureBase) -> None:
    results, (trials, exact, curve) = results_of(lab, 1), figure.subplots(1, 3)
    for method, (prediction, colour) in STYLES.items():
        predicted = [each["predicted"][prediction] for each in results[method]]
        trials.scatter(predicted, measured(results[method]), c=colour, label=method)
        exact.scatter(predicted, delta_auc(curves(results[method])), c=colour)
    for axes, title in ((trials, f"{animal.TRIALS:,} trials a channel"), (exact, "Exact")):
        axes.axhline(0, color="k", linewidth=0.6)
        axes.set(xlabel="predicted ΔAUC", ylabel="the subject's ΔAUC", title=title)
    exact.legend(*trials.get_legend_handles_labels(), frameon=False)
    p_last = curves(results[PLAN])
    curve.plot(range(1, 8), p_last[delta_auc(p_last).argmax()].T, label=["sham", "stimulated"])
    curve.set(xlabel="level", ylabel="P(last)", title="The best channel, exact")
    curve.legend(frameon=False)


def figure_4(figure: FigureBase) -> None:
    results, (left, right) = results_of(lab, 2), figure.subfigures(1, 2)
    axes = left.subplots()
    for method, (_, colour) in STYLES.items():
        axes.plot(measured(results[method]), "o", color=colour, label=method)
        axes.plot(delta_auc(curves(results[method])), "_", color=colour, markersize=12)
    axes.axhline(0, color="k", linewidth=0.6)
    axes.set(xlabel="planned channel", ylabel="ΔAUC", title="Measured (dots) and exact (bars)")
    axes.legend(frameon=False)
    best = [results[PLAN][row] for row in np.argsort(-delta_auc(curves(results[PLAN])))[:3]]
    name = "implant-{implant}/images/ch{channel}/sequence01_level{level}.png"
    images = [
        [Image.open(lab.out / name.format(**each, level=level)) for level in (1, 4, 7)]
        for each in best
    ]
    rows = [f"channel {each['channel']}" for each in best]
    image_grid(np.array(images), rows, ["level 1", "level 4", "level 7"], right)


def command(name: str, *words: object) -> None:
    if not (folder / name).exists():
        line = [sys.executable, "-m", "topojax", *map(str, words), "--out", folder / name]
        subprocess.run(line, check=True)


for number, draw in ((3, figure_3), (4, figure_4)):
    figure = Figure((11, 3.8), dpi=110, layout="constrained")
    draw(figure)
    figure.suptitle(f"Experiment {number - 2} on the simulated, independent subject")
    figure.savefig(folder / f"microstimulation-{number}.png")

if not (responses := lab.out / "responses-0.npz").exists():
    tj.write_responses(responses, lab.implant(0)[1], "npz")
command("placement", "place", responses, "--images", lab.out / "stimuli", "--array", animal.ARRAY)
command("percepts", "percepts", "--count", 7)
searches = [Path(__file__).parents[1] / "compare_searches.py", "--observer", lab.out / "subject"]
searches += ["--out", lab.out / "searches", "--power-seeds", options.power_seeds]
subprocess.run(
    [sys.executable, *map(str, [*searches, "--seeds", *options.search_seeds])], check=True
)
command("perceptography", "perceptography", "report", *sorted((lab.out / "searches").iterdir()))
