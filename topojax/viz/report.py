"""One self-contained HTML page for a study, and one picture of it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from topojax.data.images import read_images
from topojax.generators.protocol import render, to_8_bit
from topojax.planning.facephenes import Facephenes
from topojax.planning.study import Study
from topojax.viz import plots
from topojax.viz.page import panel, write_page

REPORT_FILES = ("report.html", "overview.png")
SEQUENCES_SHOWN = 4

Grid = tuple[np.ndarray, list[str], list[str]]
"""Images, and the labels of their rows and columns."""


def write_report(folder: Path, study: Study, facephenes: Facephenes | None = None) -> None:
    """Write `REPORT_FILES` beside the study's plan."""
    panels = _panels(study)
    grids = {"sequences": _sequences(folder, study)}
    if facephenes is not None:
        grids["facephenes"] = _facephenes(facephenes)
    figures: dict[str, Any] = {name: panel(draw) for name, draw in panels.items()}
    figures |= {name: plots.image_grid(*grid) for name, grid in grids.items()}
    context = {"study": study, "describe_setting": plots.describe_setting}
    write_page(folder / "report.html", "report.html.jinja", figures, **context)

    overview = Figure((13, 5.8), layout="constrained")
    top, bottom = np.ravel(overview.subfigures(2, height_ratios=(1.6, 1), squeeze=False))
    drawn = [draw for name, draw in panels.items() if name != "progress"]
    for axes, draw in zip(top.subplots(1, len(drawn)), drawn, strict=True):
        draw(axes)
    places = np.ravel(bottom.subfigures(1, len(grids), squeeze=False))
    for place, (images, rows, columns) in zip(places, grids.values(), strict=True):
        plots.image_grid(images[:2], rows[:2], columns, place)
    overview.savefig(folder / "overview.png", dpi=100, bbox_inches="tight")


def _panels(study: Study) -> dict[str, Callable[[Axes], None]]:
    panels: dict[str, Callable[[Axes], None]] = {}
    if (d_prime := study.setup.face_d_prime) is not None:
        sheet = study.setup.task.sheet
        panels["faces"] = lambda axes: plots.selectivity_map(
            axes, sheet, d_prime, "Face selectivity"
        )
    panels["sites"] = lambda axes: plots.delta_auc_map(axes, study.scan, study.search)
    panels["curves"] = lambda axes: plots.psychometric_curves(axes, study.predictions)
    panels["progress"] = lambda axes: plots.search_progress(axes, study.search)
    return panels


def _sequences(folder: Path, study: Study) -> Grid:
    """The plan's images, each row under what it started from if the search changed it."""
    task, images, rows = study.setup.task, [], []
    for index, sequence in enumerate(study.plan.conditions[0].sequences[:SEQUENCES_SHOWN]):
        size, label = 128, f"sequence {index + 1}"
        if study.search.latents is not None and task.generator and task.sequences:
            images.append(to_8_bit(render(task.generator, task.sequences.latents[index])))
            rows.append(f"{label}\nranked")
            size, label = images[-1].shape[1], f"{label}\noptimized"
        images.append(read_images([folder / name for name in sequence.images], size))
        rows.append(label)
    return np.stack(images), rows, [f"level {level + 1}" for level in range(len(task.levels))]


def _facephenes(grid: Facephenes) -> Grid:
    images, rows = [], []
    for index, shown in enumerate(grid.shown):
        for name, (x_mm, y_mm), percepts in zip(
            grid.site_names, grid.site_mm, grid.percepts, strict=True
        ):
            images.append([shown, *percepts[:, index]])
            rows.append(f"{name}\n({x_mm:.1f}, {y_mm:.1f}) mm")
    columns = ["shown", *(f"{current} µA" for current in grid.currents_ua)]
    return to_8_bit(np.array(images)), rows, columns
