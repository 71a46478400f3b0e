"""The reports on an array's placement, and on an experiment planned for it."""

from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from topojax.data.images import read_images
from topojax.mapping.placement import MATCH_SD, Placement
from topojax.planning.experiment import Experiment
from topojax.planning.survey import Survey
from topojax.viz import plots
from topojax.viz.page import panel, write_page
from topojax.viz.wiring import draw_wiring
from topojax_hardware import Condition

BLUE, ORANGE = plots.COLOURS.values()
SITES_SHOWN = 12


def write_survey_report(path: Path, survey: Survey) -> None:
    """A page on an array's signals and placement."""
    marked = survey.preselected
    figures = _survey_figures(survey, marked)
    write_page(path, "placement.html.jinja", figures, survey=survey, marked=marked)


def write_experiment_report(folder: Path, experiment: Experiment) -> None:
    """Write `report.html` beside an experiment's plan and images."""
    planned = [each for each in experiment.plan.conditions if each.role == "planned"]
    marked = [each.contacts[0].channel or 0 for each in planned]
    figures = _survey_figures(experiment.survey, marked)
    figures["effects"] = panel(partial(effects, conditions=experiment.plan.conditions))
    figures["curves"] = panel(partial(_curves, condition=planned[0]))
    rows = {
        f"{each.name}\nsequence {number}": sequence.images
        for each in planned[:SITES_SHOWN]
        for number, sequence in enumerate(each.sequences[: 1 + (len(planned) <= 4)], 1)
    }
    images = np.stack([read_images([folder / n for n in names], 128) for names in rows.values()])
    levels = [f"level {level + 1}" for level in range(images.shape[1])]
    figures["sequences"] = plots.image_grid(images, list(rows), levels)
    context = {"experiment": experiment, "survey": experiment.survey, "marked": marked}
    write_page(folder / "report.html", "experiment.html.jinja", figures, **context)


def _survey_figures(survey: Survey, marked: Collection[int]) -> dict[str, Any]:
    placed = survey.placements[0]
    return {
        "wiring": panel(partial(draw_wiring, array_map=survey.array, marked=marked)),
        "signals": panel(partial(_signals, survey=survey, marked=marked)),
        "placement": panel(partial(placement_map, placed=placed, marked=marked)),
        "nulls": panel(partial(_nulls, placed=placed)),
    }


def placement_map(axes: Axes, placed: Placement, marked: Collection[int] = ()) -> None:
    """The sites on the sheet; a rigid array's over the best score of its centre at each place."""
    if placed.rigid:
        scores = np.ma.masked_invalid(placed.landscape)
        cells = axes.pcolormesh(*placed.grid_mm, scores, cmap="Blues", rasterized=True)
        axes.figure.colorbar(cells, ax=axes, label="mean r with the centre here", shrink=0.8)
    else:
        axes.update_datalim(np.transpose([each[[0, -1]] for each in placed.grid_mm]))
    chosen = np.isin(placed.array.channels, list(marked))
    for rows, size, colour in ((placed.located & ~chosen, 9, "w"), (chosen, 25, ORANGE)):
        x_mm, y_mm = placed.site_mm[rows].T
        axes.scatter(x_mm, y_mm, size, color=colour, edgecolors="k", linewidths=0.4)
    title = "The array on the sheet" if placed.matched else "The best pose, which is no match"
    title = title if placed.rigid else "Each channel at its own best site"
    axes.set(xlabel="x (mm)", ylabel="y (mm)", aspect="equal", title=title)


def _signals(axes: Axes, survey: Survey, marked: Collection[int]) -> None:
    reliability, r = survey.signals.reliability, survey.placements[0].held_out_r
    chosen = np.isin(survey.array.channels, list(marked))
    measured = np.isfinite(reliability).any()
    across = reliability if measured else survey.array.channels
    axes.scatter(across, r, 12 + 14 * chosen, np.where(chosen, ORANGE, BLUE), linewidths=0)
    if measured:
        line = np.linspace(0, 1, 100)
        axes.plot(line, np.sqrt(line), "--", color="0.4", linewidth=1, label="noise ceiling")
        axes.legend(frameon=False, loc="lower right")
    axes.set(xlabel="split-half reliability" if measured else "channel", title="Each channel")
    axes.set(ylabel="held-out r with its model site")
    axes.spines[["top", "right"]].set_visible(False)


def _nulls(axes: Axes, placed: Placement) -> None:
    nulls = {"images shuffled": placed.images_null}
    if placed.rigid:
        nulls["channels shuffled"] = placed.wiring_null
    for place, null in enumerate(nulls.values()):
        spread = place + np.linspace(-0.15, 0.15, len(null.shuffled))
        needed = null.shuffled.mean() + MATCH_SD * null.shuffled.std(ddof=1)
        drawn = [
            axes.plot(place, null.score, "*", color=ORANGE, markersize=13)[0],
            axes.hlines(needed, place - 0.25, place + 0.25, "k", linewidth=1),
            axes.plot(spread, null.shuffled, ".", color="0.6", markersize=3)[0],
        ]
    axes.legend(drawn, ["as recorded", "needed for a match", "shuffled"], frameon=False)
    axes.set_xticks(range(len(nulls)), list(nulls))
    axes.set(ylabel="mean held-out r", xlim=(-0.5, len(nulls) - 0.5), title="Against chance")
    axes.spines[["top", "right"]].set_visible(False)


def effects(axes: Axes, conditions: Sequence[Condition]) -> None:
    """The predicted ΔAUC of each planned channel beside that of its controls."""
    styles = {
        "planned": (-0.2, ORANGE),
        "random-site": (0, BLUE),
        "random-sequence": (0.2, "0.5"),
    }
    names: list[str] = []
    handles = {}
    for each in conditions:
        if each.role == "planned":
            names.append(str(each.contacts[0].channel))
        if each.prediction and each.prediction.delta_auc_interval:
            offset, colour = styles[each.role]
            place = len(names) - 1 + offset
            axes.vlines(place, *each.prediction.delta_auc_interval, colour)
            (handles[each.role],) = axes.plot(place, each.prediction.delta_auc, "o", color=colour)
    axes.axhline(0, color="k", linewidth=0.6)
    axes.legend(handles.values(), handles, frameon=False, fontsize="small")
    axes.set_xticks(range(len(names)), names)
    axes.set(xlabel="planned channel", ylabel="simulated ΔAUC", title="Plans and their controls")
    axes.spines[["top", "right"]].set_visible(False)


def _curves(axes: Axes, condition: Condition) -> None:
    if condition.prediction:
        plots.psychometric_curves(
            axes, {condition.name: condition.prediction}, {condition.name: ORANGE}
        )
