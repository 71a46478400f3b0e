"""The figures of one search. Each draws one analysis's results on an empty figure."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from topojax.perceptography.analysis.images import difference_map
from topojax.perceptography.analysis.inference import Found
from topojax.perceptography.analysis.search import Search
from topojax.viz.maps import COLOURS

BLUE, RED = COLOURS[:2]
GREY = "#777777"
FAMILY_PICTURES = 7


def difference(figure: Figure, found: Found, search: Search) -> None:
    figure.set_size_inches(9, 3.3)
    seed, image = search.store.images([search.seed, search.lead or 0])
    row = figure.subplots(1, 3)
    shown = {"seed": seed, "perceptogram": image, "difference": difference_map(seed, image)}
    for axes, (title, pixels) in zip(row, shown.items(), strict=True):
        heat = axes.imshow(pixels, "inferno", vmin=0)
        axes.set_title(title)
        axes.set_axis_off()
    figure.colorbar(heat, ax=row[-1], label="RMS change", shrink=0.8)


def fresh_trials(figure: Figure, found: Found, search: Search) -> None:
    _bars(figure, {"perceptogram": found["perceptogram"], "random images": found["random"]})


def mismatch(figure: Figure, found: Found, search: Search) -> None:
    _bars(figure, {"its own seed image": found["own_seed"], "another": found["other_seed"]})


def size(figure: Figure, found: Found, search: Search) -> None:
    above, below = figure.subplots(2, height_ratios=(1, 3))
    strip(above, search, {each["picture"]: f"{each['size']:.2f}" for each in found["examples"]})
    size_curve(below, found)


def size_curve(axes: Axes, found: Found) -> None:
    rates(axes, [each["size"] for each in found["bins"]], found["bins"], fmt="o-", color=BLUE)
    axes.set(xlabel="share of other classes in the image", xlim=(0, 1), ylim=(0, None))


def progress(figure: Figure, found: Found, search: Search) -> None:
    periods = ("round", "day") if search.history.rounds != len(search.history.days) - 1 else ["day"]
    row = figure.subplots(1, len(periods), sharey=True, squeeze=False)[0]
    styles = {"chosen": ("o-", RED), "random": ("o-", GREY), "confirm": ("*", BLUE)}
    for axes, period in zip(row, periods, strict=True):
        for role, (style, colour) in styles.items():
            if own := found[f"{period}s"][role]:
                label = "confirmation" if role == "confirm" else role
                rates(axes, [each[period] for each in own], own, fmt=style, c=colour, label=label)
        whole_numbers(axes, period)
        axes.set_ylim(0, 1)
        axes.label_outer()
    row[0].legend(loc="upper left")


def families(figure: Figure, found: Found, search: Search) -> None:
    figure.set_size_inches(9, 5.2)
    layout = [["all", "lead"], ["pictures", "pictures"]]
    grid = figure.subplot_mosaic(layout, height_ratios=(3, 1))  # type: ignore[arg-type]
    nodes, lead = found["nodes"], found["lead"]
    family = [each for each in nodes if each["family"] == found["lead_family"]]
    others = [each for each in nodes if each not in family]
    palette = [colour for colour in COLOURS if colour != RED]
    _tree(grid["all"], others, [palette[each["family"] % len(palette)] for each in others], 0.6)
    for name in ("all", "lead"):
        _tree(grid[name], family, [RED] * len(family), 1)
    grid["all"].set(title="Sampled families", ylabel="feature distance from the seed")
    grid["lead"].set(title="The leading family", ymargin=0.1)
    widths = [Line2D([], [], c=GREY, lw=_width(rate)) for rate in (0, 0.5, 1)]
    grid["lead"].legend(widths, ["0%", "50%", "100%"], title="false alarms", loc="lower right")

    line = search.lineage(lead)
    first = sorted(
        family, key=lambda n: (n["picture"] != lead, n["picture"] not in line, -n["presentations"])
    )
    pictured = sorted(first[:FAMILY_PICTURES], key=lambda each: each["picture"])
    names = {search.seed: "seed"}
    for letter, each in zip("abcdefg", pictured, strict=False):
        place = each["round"], each["distance"]
        grid["lead"].annotate(letter, place, (0, 6), textcoords="offset points", ha="center")
        names[each["picture"]] = f"{letter}: {each['picture']}"
    names[lead] += " (leads)"
    strip(grid["pictures"], search, names)


def _tree(axes: Axes, nodes: Sequence[Found], colours: Sequence[str], alpha: float) -> None:
    places = {each["picture"]: (each["round"], each["distance"]) for each in nodes}
    branches = [(places.get(each["parent"], (0, 0)), places[each["picture"]]) for each in nodes]
    widths = [_width(each["false_alarm_rate"] or 0) for each in nodes]
    axes.add_collection(LineCollection(branches, linewidths=widths, colors=colours, alpha=alpha))
    axes.plot(*np.reshape(list(places.values()), (-1, 2)).T, "k.", alpha=alpha)
    axes.plot(0, 0, "k*", markersize=10)
    whole_numbers(axes, "round in which it was made")


def _width(rate: float) -> float:
    return 0.4 + 4 * rate


def chance(figure: Figure, found: Found, search: Search) -> None:
    axes = figure.subplots()
    random, shuffled = (found[name]["histogram"] for name in ("random_answers", "all_answers"))
    edges = np.linspace(0, 1, len(random) + 1)
    axes.stairs(random, edges, fill=True, color=GREY, label="random images' answers")
    axes.stairs(shuffled, edges, color=BLUE, linewidth=1.5, label="all answers, shuffled")
    axes.axvline(found["rate"], color=RED, linewidth=2, label="observed")
    axes.set(xlabel="false alarms of the best family", ylabel="share of draws")
    axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    figure.legend(loc="outside lower center", ncols=3)


def convergence(figure: Figure, found: Found, search: Search) -> None:
    axes = figure.subplots()
    approach(axes, found, RED, "other families")
    axes.set(ylabel="feature distance to the perceptogram", ylim=(0, None))
    axes.legend(loc="lower left")


def approach(axes: Axes, found: Found, colour: str, label: str) -> None:
    """Means with their standard errors. The band is that of random survivors."""
    rounds, means, sems = (
        [each[key] or 0 for each in found["rounds"]] for key in ("round", "mean", "sem")
    )
    axes.errorbar(rounds, means, sems, fmt="o-", color=colour, label=label)
    if random := found["random_survival"]:
        middle, sem = random["mean"], random["sem"] or 0
        name = None if axes.patches else "random survival"
        axes.axhline(middle, color=colour, linestyle="--", linewidth=1, label=name)
        axes.axhspan(middle - sem, middle + sem, color=colour, alpha=0.1, linewidth=0)
    whole_numbers(axes, "round")


def motion(figure: Figure, found: Found, search: Search) -> None:
    axes = figure.subplots()
    shares, edges = np.histogram(found["random_energies"], 15)
    axes.stairs(shares, edges, fill=True, color=GREY, label="random sequences")
    axes.axvline(found["perceptogram"], color=RED, linewidth=2, label="perceptogram")
    axes.set(xlabel="opponent motion energy", ylabel="sequences")
    axes.ticklabel_format(axis="x", scilimits=(-2, 2))
    figure.legend(loc="outside lower center", ncols=2)


def _bars(figure: Figure, two: Mapping[str, Found]) -> None:
    axes = figure.subplots()
    for (label, found), shift, colour in zip(two.items(), (-0.2, 0.2), (RED, GREY), strict=True):
        known = {x + shift: each for x, each in enumerate(found.values()) if each}
        heights = [each["rate"] for each in known.values()]
        axes.bar(list(known), heights, 0.38, color=colour, label=label)
        rates(axes, list(known), list(known.values()), fmt="none", color="k")
    axes.set_xticks((0, 1), ("unstimulated: false alarms", "stimulated: hits"))
    axes.set(ylabel="reported as stimulated", ylim=(0, 1))
    figure.legend(loc="outside lower center", ncols=2)


def rates(axes: Axes, places: Sequence[float], found: Sequence[Found], **style: Any) -> None:
    """With their 95% intervals."""
    middle = np.array([each["rate"] for each in found])
    reach = np.abs(np.transpose([each["interval"] for each in found]) - middle)
    axes.errorbar(places, middle, reach, elinewidth=1, **style)
    axes.set_ylabel("false alarms")
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def strip(axes: Axes, search: Search, names: Mapping[int, str]) -> None:
    """Pictures side by side, with a name under each."""
    for place, image in enumerate(search.store.images(names)):
        axes.imshow(image, extent=(place - 0.48, place + 0.48, 0, 0.96))
    axes.set(xlim=(-0.5, len(names) - 0.5), yticks=[], frame_on=False)
    axes.set_xticks(range(len(names)), list(names.values()), fontsize="small")
    axes.tick_params(length=0)


def whole_numbers(axes: Axes, label: str) -> None:
    axes.set_xlabel(label)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))


FIGURES = (
    difference,
    fresh_trials,
    size,
    progress,
    families,
    chance,
    convergence,
    motion,
    mismatch,
)
