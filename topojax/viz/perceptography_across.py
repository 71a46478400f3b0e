"""The figures of several searches. Each draws one analysis's results on an empty figure."""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from topojax.perceptography.analysis.images import difference_map
from topojax.perceptography.analysis.inference import Found
from topojax.perceptography.analysis.search import Search
from topojax.viz.maps import COLOURS
from topojax.viz.perceptography_search import BLUE, GREY, RED, approach, size_curve
from topojax.viz.perceptography_words import (
    INTENSITY_MEASURES,
    MEASURE_NAMES,
    POSITION_MEASURES,
    SEED_MEASURES,
)

COLUMNS, TILE_PIXELS = 8, 128


def cost(figure: Figure, found: Found, searches: Sequence[Search]) -> None:
    axes = figure.subplots()
    for row, own in enumerate(found["methods"].values()):
        for name, marker, colour in (("confirmed", "o", BLUE), ("unconfirmed", ">", RED)):
            heights = row + np.linspace(-0.2, 0.2, len(own[name]) + 2)[1:-1]
            axes.plot(own[name], heights, marker, color=colour, label=None if row else name)
        if own["median"]:
            axes.vlines(own["median"], row - 0.3, row + 0.3, "k")
    axes.set_yticks(range(len(found["methods"])), list(found["methods"]))
    axes.set(xlabel="trials, with the median", xlim=(0, None))
    axes.set_ylim(-0.5, len(found["methods"]) - 0.5)
    figure.legend(loc="outside lower center", ncols=2)


def perceptograms(figure: Figure, found: Found, searches: Sequence[Search]) -> None:
    own = [searches[number - 1] for number in found["searches"]]
    lines = [own[start : start + COLUMNS] for start in range(0, len(own), COLUMNS)]
    figure.set_size_inches(9, 2.4 * len(lines) + 0.3)
    for axes, line in zip(figure.subplots(len(lines), squeeze=False).flat, lines, strict=True):
        pixels = np.hstack([np.concatenate(_before_and_after(each)) for each in line])
        _tiles(axes, pixels, ("seed", "perceptogram"), [f"search {s.number}" for s in line])


def pooled_size(figure: Figure, found: Found, searches: Sequence[Search]) -> None:
    size_curve(figure.subplots(), found)


def repeats(figure: Figure, found: Found, searches: Sequence[Search]) -> None:
    axes = figure.subplots()
    for pair, colour in zip(found["pairs"], itertools.cycle(COLOURS)):
        approach(axes, pair, colour, f"{pair['second']} towards {pair['first']}")
    axes.set(ylabel="feature distance to the other's perceptogram", ylim=(0, None))
    figure.legend(loc="outside right center", fontsize="small")


def intensity(figure: Figure, found: Found, searches: Sequence[Search]) -> None:
    pictured = found["rmse"]["pairs"][:COLUMNS]
    figure.set_size_inches(9, 6 if pictured else 3.3)
    layout = [INTENSITY_MEASURES, *[["maps"] * 3] * bool(pictured)]
    grid = figure.subplot_mosaic(layout)  # type: ignore[arg-type]
    for measure in INTENSITY_MEASURES:
        for pair in found[measure]["pairs"]:
            grid[measure].plot(pair["doses"], pair["values"], "o-", color=BLUE, alpha=0.7)
        grid[measure].update_datalim([(0, 0)], updatex=False)
        grid[measure].autoscale_view()
        grid[measure].set(xlabel=found["unit"], ylabel=MEASURE_NAMES[measure])
    if pictured:
        pairs = [[searches[number - 1] for number in pair["searches"]] for pair in pictured]
        maps = [[difference_map(*_before_and_after(each)) for each in two] for two in pairs]
        names = ["{} and {}".format(*pair["searches"]) for pair in pictured]
        _tiles(grid["maps"], np.hstack(list(map(np.vstack, maps))), ("lowest", "highest"), names)
        figure.colorbar(grid["maps"].images[0], ax=grid["maps"], label="RMS change")
        grid["maps"].set_anchor("C")


def position(figure: Figure, found: Found, searches: Sequence[Search]) -> None:
    figure.set_size_inches(9, 5.6)
    points = pd.DataFrame(found["points"])
    for row, axis in zip(figure.subplots(2, 3, sharey="col"), "xy", strict=True):
        for axes, measure in zip(row, POSITION_MEASURES, strict=True):
            for (_, own), colour in zip(points.groupby("set"), itertools.cycle(COLOURS)):
                axes.plot(own[f"{axis}_mm"], own[measure], "o", color=colour, alpha=0.7)
                axes.plot(own.groupby(f"{axis}_mm")[measure].mean(), color=colour, linewidth=1)
            axes.set(xlabel=f"{axis} (mm)", ylabel=MEASURE_NAMES[measure])


def seed_dependence(figure: Figure, found: Found, searches: Sequence[Search]) -> None:
    figure.set_size_inches(9, 3.3)
    kinds = {
        "same_contact": ("one contact, two seed images", RED),
        "other_contact": ("two contacts, two seed images", GREY),
        "same_seed": ("two contacts, one seed image", BLUE),
    }
    bars = {}
    for axes, measure in zip(figure.subplots(1, 3), SEED_MEASURES, strict=True):
        for place, (kind, (label, colour)) in enumerate(kinds.items()):
            if own := found[measure][kind]:
                bars[label] = axes.bar(place, own["mean"], color=colour)
                axes.bar_label(bars[label], fmt="%.2f")
        axes.axhline(0, color="k", linewidth=0.8)
        axes.set(ylabel=MEASURE_NAMES[measure], xticks=[], xlim=(-0.6, 2.6))
        axes.set_ylim(min(axes.get_ylim()[0], 0) - 0.1, 1.1)
    figure.legend(bars.values(), bars, loc="outside lower center", ncols=3)


def _before_and_after(search: Search) -> np.ndarray:
    return search.small([search.seed, search.lead or 0], TILE_PIXELS)


def _tiles(axes: Axes, pixels: np.ndarray, rows: Sequence[str], columns: Sequence[str]) -> None:
    axes.imshow(pixels, "inferno", vmin=0, extent=(0, len(columns), len(rows), 0))
    axes.hlines(range(1, len(rows)), 0, len(columns), "w", linewidth=3)
    axes.vlines(range(1, len(columns)), 0, len(rows), "w", linewidth=3)
    axes.set_xticks(np.arange(len(columns)) + 0.5, columns)
    axes.set_yticks(np.arange(len(rows)) + 0.5, rows)
    axes.tick_params(length=0)
    axes.set_frame_on(False)


FIGURES = (cost, perceptograms, pooled_size, repeats, intensity, position, seed_dependence)
