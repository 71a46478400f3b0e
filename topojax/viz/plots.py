"""Plots. They draw on axes or return a figure, and never choose a backend."""

from collections.abc import Mapping, Sequence

import einops
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure, FigureBase

from topojax.search.result import Result
from topojax.sheet.geometry import Sheet
from topojax_hardware import InputError, Prediction

COLOURS = {"ranked": "#0072b2", "optimized": "#d55e00"}


def selectivity_map(axes: Axes, sheet: Sheet, d_prime: np.ndarray, title: str) -> None:
    """One dot a unit, the most selective on top."""
    order = np.argsort(np.abs(d_prime))
    scale = CenteredNorm(halfrange=np.quantile(np.abs(d_prime), 0.995))
    x_mm, y_mm = np.asarray(sheet.positions_mm)[order].T
    dots = axes.scatter(x_mm, y_mm, 2, d_prime[order], cmap="RdBu_r", norm=scale, linewidths=0)
    axes.figure.colorbar(dots, ax=axes, label="d′", shrink=0.8)
    _sheet_axes(axes, sheet, title)


def delta_auc_map(axes: Axes, scan: Result, search: Result | None = None) -> None:
    """A sweep over `sheet.grid(side)`, with the paths of a search and its best contacts."""
    side = round(np.size(scan.delta_auc) ** 0.5)
    if np.shape(scan.delta_auc) != (side**2,):
        raise InputError(f"The sweep has shape {np.shape(scan.delta_auc)}. Give one over a grid.")
    (left, bottom), (right, top) = scan.task.sheet.bounds_mm
    cells = np.reshape(scan.delta_auc, (side, side))
    picture = axes.imshow(
        cells, "RdBu_r", CenteredNorm(), origin="lower", extent=(left, right, bottom, top)
    )
    axes.figure.colorbar(picture, ax=axes, label="ΔAUC", shrink=0.8)
    dose = ", ".join(describe_setting(k, v[0, 0]) for k, v in scan.candidates.settings.items())
    _sheet_axes(axes, scan.task.sheet, f"{side**2:,} sites at {dose}")
    if search is None:
        return
    if search.path and "site_mm" in search.path:
        steps = search.path["site_mm"].shape[1]
        x_mm, y_mm = np.transpose(search.path["site_mm"], (3, 1, 0, 2)).reshape(2, steps, -1)
        axes.plot(x_mm, y_mm, "k", linewidth=1)
        axes.plot(x_mm[0], y_mm[0], "ko", markersize=4, markerfacecolor="w", label="start")
    axes.plot(*search.top(1).site_mm[0].T, "k*", markersize=9, markerfacecolor="gold", label="plan")
    axes.legend(loc="lower center", ncols=2, fontsize="small", frameon=False)


def psychometric_curves(
    axes: Axes, predictions: Mapping[str, Prediction], colours: Mapping[str, str] = COLOURS
) -> None:
    """Sham and stimulated curves, with the area between them, for the names in `colours`."""
    for name, colour in colours.items():
        if (curves := predictions.get(name)) is not None:
            levels = np.add(curves.levels, curves.levels == tuple(range(len(curves.levels))))
            label = f"{name}: ΔAUC {curves.delta_auc:.3f}"
            axes.plot(levels, curves.sham, "--", color=colour, linewidth=1)
            axes.plot(levels, curves.stimulated, "o-", color=colour, markersize=4, label=label)
            axes.fill_between(levels, curves.sham, curves.stimulated, color=colour, alpha=0.15)
    axes.set(xlabel="sample's level", ylabel="P(choose the last image)", ylim=(0, 1.02))
    axes.set_title("Stimulated, and sham (dashed)")
    axes.legend(loc="lower right", fontsize="small", frameon=False)
    axes.spines[["top", "right"]].set_visible(False)


def search_progress(axes: Axes, search: Result) -> None:
    """The objective of each start at each step."""
    axes.plot(
        np.transpose((search.path or {})["objective"]), color=COLOURS["optimized"], linewidth=1
    )
    axes.set(xlabel="gradient step", ylabel="ΔAUC", title="The search")
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    axes.spines[["top", "right"]].set_visible(False)


def image_grid(
    images: np.ndarray,
    rows: Sequence[str],
    columns: Sequence[str],
    figure: FigureBase | None = None,
) -> FigureBase:
    """`(row, column, height, width, 3)` images with labels, such as sites × currents."""
    if np.shape(images)[:2] != (len(rows), len(columns)) or np.ndim(images) != 5:
        raise InputError(
            f"images has shape {np.shape(images)}. Give ({len(rows)}, {len(columns)}, height, "
            "width, 3), to match the labels."
        )
    if figure is None:
        figure = Figure((1.3 * len(columns) + 1, 1.3 * len(rows) + 0.4), layout="constrained")
    axes = figure.subplots()
    axes.imshow(
        einops.rearrange(images, "r c h w rgb -> (r h) (c w) rgb"),
        extent=(0, len(columns), len(rows), 0),
    )
    axes.hlines(range(1, len(rows)), 0, len(columns), "w", linewidth=3)
    axes.vlines(range(1, len(columns)), 0, len(rows), "w", linewidth=3)
    axes.set_xticks(np.arange(len(columns)) + 0.5, columns)
    axes.set_yticks(np.arange(len(rows)) + 0.5, rows)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    return figure


def describe_setting(name: str, value: float) -> str:
    """Such as "50 µA"."""
    units = {"current_ua": "µA", "frequency_hz": "Hz", "power_mw": "mW", "volume_ul": "µL"}
    return f"{value:.4g} {units.get(name, name)}"


def _sheet_axes(axes: Axes, sheet: Sheet, title: str) -> None:
    xlim, ylim = np.transpose(sheet.bounds_mm)
    axes.set(xlabel="x (mm)", ylabel="y (mm)", xlim=xlim, ylim=ylim, aspect="equal", title=title)
