"""A model's results beside the monkeys': a figure for each experiment, and the page."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from topojax.perturb.base import MODES
from topojax.validation import moeller2017, rajalingham2019, table
from topojax.viz.page import write_page

Points = Mapping[str, Any]
"""What each repeat gave in one mode, under "model" and "shuffled"."""

COLOURS = {"model": "#d55e00", "shuffled": "#0072b2", "monkeys": "#333333"}
EFFECTS = {"afraz2006": "shift (% signal)", "afraz2015": "change of accuracy (points)"}
CAPTIONS = {
    "afraz2006": "One dot a site, from all repeats. d′ is measured without noise, as the monkeys' "
    "was. A positive shift is towards “face”.",
    "afraz2015": "One dot a site of optogenetic suppression, from all repeats.",
    "rajalingham2019": "The mean correlation of two sites' deficits over the 10 tasks. The thin "
    "lines are the repeats.",
    "moeller2017": "The change of accuracy that stimulation brings. One dot a monkey.",
}


def write_report(path: Path, summary: Mapping[str, Any], monkeys: Mapping[str, np.ndarray]) -> None:
    """`monkeys` has digitised points for some experiments, or none."""
    experiments = summary["experiments"]
    write_page(
        path,
        "validation.html.jinja",
        {name: both_modes(name, each, monkeys.get(name)) for name, each in experiments.items()},
        experiments=experiments,
        rows={name: table.rows(each) for name, each in experiments.items()},
        header=table.HEADER,
        legend=table.legend(summary),
        captions=CAPTIONS,
        provenance=summary["provenance"],
    )


def both_modes(name: str, experiment: Mapping[str, Any], monkeys: np.ndarray | None) -> Figure:
    """An experiment of a summary, with a panel for each mode."""
    figure = Figure((9.6, 3.4), layout="constrained")
    for axes, mode in zip(figure.subplots(1, len(MODES), sharey=True), MODES, strict=True):
        points = experiment["points"][mode]
        if name in EFFECTS:
            _by_selectivity(axes, points, monkeys, EFFECTS[name])
        else:
            (_by_distance if name == "rajalingham2019" else _by_condition)(axes, points)
        axes.axhline(0, color="k", linewidth=0.5)
        axes.set_title(f"{experiment['title']}, {mode}")
        axes.spines[["top", "right"]].set_visible(False)
        axes.label_outer()
    handles = figure.axes[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside right center", frameon=False)
    return figure


def _by_selectivity(axes: Axes, points: Points, monkeys: np.ndarray | None, effect: str) -> None:
    for name, repeats in points.items():
        x, y = np.hstack([[each["face_d_prime"], each["effect"]] for each in repeats])
        axes.plot(x, y, ".", color=COLOURS[name], ms=4, mew=0, alpha=0.7, label=name)
    if monkeys is not None:
        axes.plot(*monkeys, "o", color=COLOURS["monkeys"], mfc="none", ms=4, label="monkeys")
    axes.set(xlabel="the site's face d′", ylabel=effect)


def _by_distance(axes: Axes, points: Points) -> None:
    published = rajalingham2019.DISTANCES_MM, rajalingham2019.SIMILARITIES
    axes.plot(*published, "o--", color=COLOURS["monkeys"], mfc="none", label="monkeys")
    for name, repeats in points.items():
        curves = np.array([each["similarity"] for each in repeats], float)
        axes.plot(published[0], curves.T, color=COLOURS[name], linewidth=0.5, alpha=0.5)
        axes.plot(published[0], curves.mean(0), ".-", color=COLOURS[name], label=name)
    axes.set(xlabel="distance between sites (mm)", ylabel="similarity of deficits")


def _by_condition(axes: Axes, points: Points) -> None:
    conditions = {"faces": "Faces", "outside": "Faces, outside the patch", "objects": "Objects"}
    places = 2.5 * np.arange(len(conditions))[:, None] + [0, 1]
    for offset, (name, repeats) in zip((-0.2, 0.2), points.items(), strict=True):
        percent = [[each["percent_correct"][key] for key in conditions] for each in repeats]
        changes = np.diff(percent, axis=2).mean(0)
        axes.bar(places.ravel() + offset, np.ravel(changes), 0.4, color=COLOURS[name], label=name)
    dots = [
        (place, np.subtract(on, off))
        for place, each in zip(places, conditions, strict=True)
        for off, on in moeller2017.PERCENT_CORRECT[each]
    ]
    x, y = np.hstack(dots)
    axes.plot(x, y, "o", color=COLOURS["monkeys"], mfc="w", ms=5, label="monkeys")
    axes.set_xticks(places.ravel(), ["same", "different"] * len(conditions), fontsize="small")
    groups = axes.secondary_xaxis(-0.09)
    groups.set_xticks(places.mean(1), list(conditions.values()), fontsize="small")
    groups.tick_params(length=0)
    groups.spines[:].set_visible(False)
    axes.set_ylabel("change of accuracy (points)")
