"""Figures of models' maps, and a page that holds them."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from topojax.maps.orientation import SELECTIVE_BELOW
from topojax.maps.patches import find_patches
from topojax.maps.pinwheels import find_pinwheels
from topojax.maps.summaries import Summary, or_all
from topojax.viz.maps_table import stimuli, table
from topojax.viz.page import write_page

FIGURES = ("orientation.png", "tuning.png", "selectivity.png", "smoothness.png", "blocks.png")
REPORT_FILES = ("report.html", *FIGURES)
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
LABEL_LETTERS = 32


def write_report(folder: Path, summary: Summary, units: Sequence[xr.Dataset]) -> None:
    """Write `REPORT_FILES`."""
    models = summary["models"]
    with matplotlib.rc_context({"text.parse_math": False}):  # a folder's name may hold a $
        drawn = [
            orientation_maps(models, units),
            tuning_curves(models, units, summary["macaque"]),
            selectivity_maps(models, units),
            domain_curves(models),
            block_curves(models),
        ]
        figures = dict(zip(FIGURES, drawn, strict=True))
        for name, figure in figures.items():
            figure.savefig(folder / name, dpi=130)
            figure.set_layout_engine("none")  # it is laid out, and the page draws it again
        hashes = {f"model {n}, SHA-256": each["model_sha256"] for n, each in enumerate(models, 1)}
        write_page(
            folder / "report.html",
            "maps.html.jinja",
            figures,
            models=models,
            table=table(summary),
            stimuli=stimuli(models[0]),
            provenance={"seed": models[0]["seed"], **hashes, **summary["provenance"]},
        )


def orientation_maps(models: Sequence[Summary], units: Sequence[xr.Dataset]) -> Figure:
    """For each model, the tuned units, and the smoothed map with its pinwheels."""
    figure = Figure((10, 4.6 * len(models)), layout="constrained")
    rows = figure.subplots(len(models), 2, squeeze=False, sharex="row", sharey="row")
    for (left, right), label, model, own in zip(rows, _labels(models), models, units, strict=True):
        tuned = or_all(own.tuned.values)
        degrees, positions_mm = own.preferred_deg.values[tuned], own.v1_position_mm.values[tuned]
        size = min(80_000 / len(degrees), 20)
        dots = left.scatter(*positions_mm.T, size, degrees, cmap="hsv", vmin=0, vmax=180, lw=0)
        left.set(title=label, xlabel="x (mm)", ylabel="y (mm)", aspect="equal")

        found = find_pinwheels(degrees, positions_mm, model["v1"]["smoothing_sd_mm"])
        colours = dots.to_rgba(np.angle(found.field.mean, deg=True) / 2 % 180)
        colours[..., 3] = np.where(found.ordered, 1, 0.15) * (found.field.mean != 0)
        right.imshow(colours, origin="lower", extent=found.field.extent_mm)
        faces = np.where(found.signs > 0, "w", "k")
        right.scatter(*found.centres_mm.T, 9, faces.tolist(), edgecolors="k", lw=0.4)
        right.set(title=f"Smoothed: {len(found.signs):,} pinwheels", xlabel="x (mm)")
        figure.colorbar(dots, ax=right, label="preferred orientation (°)", ticks=range(0, 181, 45))
    return figure


def tuning_curves(
    models: Sequence[Summary], units: Sequence[xr.Dataset], macaque: Summary
) -> Figure:
    """Circular variance, and the difference of preferred orientations by distance."""
    figure = Figure((10, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    for own, colour in zip(units, COLOURS, strict=False):
        variance = own.circular_variance.values[or_all(own.responsive.values)]
        counts, edges = np.histogram(variance, 20, (0, 1))
        left.stairs(100 * counts / len(variance), edges, color=colour, linewidth=1.5)
    left.axvline(macaque["median_circular_variance"], color="k", linestyle=":")
    left.set(xlabel=f"circular variance; selective under {SELECTIVE_BELOW}", ylabel="% of units")
    left.set_title("Tuning, and the macaque's median (dotted)")
    left.spines[["top", "right"]].set_visible(False)
    _curves(right, [model["v1"] for model in models], "difference", "Orientation by distance")
    right.set(ylabel="mean difference (°)", ylim=(0, None))
    _legend(figure, right, models)
    return figure


def selectivity_maps(models: Sequence[Summary], units: Sequence[xr.Dataset]) -> Figure:
    """Each unit's t for each model and domain, on one scale, with the patches."""
    names = list(models[0]["domains"])
    figure = Figure((2.5 * len(names) + 1.2, 2.8 * len(models) + 0.2), layout="constrained")
    rows = figure.subplots(len(models), len(names), squeeze=False, sharex="row", sharey="row")
    most = max(1, *(np.quantile(np.abs(own.t.values), 0.99) for own in units))
    for row, label, own in zip(rows, _labels(models), units, strict=True):
        positions_mm = own.it_position_mm.values
        for axes, name, t in zip(row, names, own.t.values, strict=True):
            order = np.random.default_rng(0).permutation(len(t))  # no channel is always on top
            size = min(40_000 / len(t), 12)
            dots = axes.scatter(
                *positions_mm[order].T, size, t[order], cmap="RdBu_r", vmin=-most, vmax=most, lw=0
            )
            _outline_patches(axes, t, positions_mm)
            axes.set(title=name, aspect="equal")
        xlim, ylim = np.quantile(positions_mm, [0, 1], axis=0).T
        row[0].set(xlim=xlim, ylim=ylim)
        row[0].set_ylabel(f"{label}\ny (mm)", fontsize="small")
    for axes in rows[-1]:
        axes.set_xlabel("x (mm)", fontsize="small")
    figure.colorbar(dots, ax=rows, label="Welch's t", shrink=0.9, pad=0.02)
    return figure


def domain_curves(models: Sequence[Summary]) -> Figure:
    """The difference of two IT units' t by distance, for each domain."""
    names = list(models[0]["domains"])
    figure = Figure((2.5 * len(names) + 1.2, 3), layout="constrained")
    row = figure.subplots(1, len(names), sharey=True)
    for axes, name in zip(row, names, strict=True):
        _curves(axes, [model["domains"][name] for model in models], "difference", name)
    row[0].set(ylabel="mean difference of t", ylim=(0, None))
    _legend(figure, row[0], models)
    return figure


def block_curves(models: Sequence[Summary]) -> Figure:
    """Correlation by distance within the neighbourhoods of each block."""
    figure = Figure((11, 5.4), layout="constrained")
    grid = figure.subplots(2, 4, sharey=True)
    for axes, layer in zip(grid.flat, models[0]["blocks"], strict=True):
        _curves(axes, [model["blocks"][layer] for model in models], "correlation", layer)
        axes.locator_params(axis="x", nbins=4)
    for axes in grid[:, 0]:
        axes.set_ylabel("mean correlation")
    _legend(figure, grid[0, 0], models)
    return figure


def _outline_patches(axes: Axes, t: np.ndarray, positions_mm: np.ndarray) -> None:
    disc = {"boxstyle": "circle,pad=0.15", "facecolor": "w", "linewidth": 0.5}
    for number, patch in enumerate(find_patches(t, positions_mm), 1):
        extent = patch.field.extent_mm
        axes.contour(patch.cells, [0.5], colors="k", linewidths=0.9, origin="lower", extent=extent)
        x_mm, y_mm = patch.centre_mm
        axes.text(x_mm, y_mm, str(number), size=7, ha="center", va="center", bbox=disc)


def _curves(axes: Axes, parts: Sequence[Summary], key: str, title: str) -> None:
    """For each model its curve, then that for shuffled positions."""
    for part, colour in zip(parts, COLOURS, strict=False):
        for curve, style in ((part[key], "o-"), (part["shuffled"][key], "--")):
            axes.plot(
                curve["distance_mm"], curve["mean"], style, color=colour, markersize=3, lw=1.2
            )
    axes.set(title=title, xlabel="distance (mm)", xlim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)


def _legend(figure: Figure, axes: Axes, models: Sequence[Summary]) -> None:
    lines, labels = [*axes.lines[::2], axes.lines[1]], [*_labels(models), "shuffled positions"]
    figure.legend(lines, labels, loc="outside lower center", ncols=3, frameon=False)


def _labels(models: Sequence[Summary]) -> list[str]:
    """The ends of paths are what tells runs apart."""
    return [
        f"{number}: {'…' * (len(name) > LABEL_LETTERS)}{name[-LABEL_LETTERS:]}"
        for number, name in enumerate((model["model"] for model in models), 1)
    ]
