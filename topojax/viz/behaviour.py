"""Plots of measured behaviour."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from matplotlib.ticker import MaxNLocator

from topojax.analysis.logistic import Logistic
from topojax.analysis.results import Analysis, Interval, Site
from topojax.analysis.wording import number
from topojax.core.text import printable

ARMS = {"sham": "#555555", "stimulated": "#d55e00"}
ROLES = {"planned": "#0072b2", "random-site": "#999999", "random-sequence": "#cc79a7"}
SUBJECT_MARKERS = "os^Dv<>P"
MAX_NAMED_SITES = 60
MAX_NAME_LENGTH = 24


def measured_curves(axes: Axes, site: Site) -> None:
    """Each arm's proportions, and its fitted curve where there is one."""
    levels = np.array(site.levels)
    fine = np.linspace(levels[0], levels[-1], 100)
    for row, (name, arm) in enumerate((("sham", site.sham), ("stimulated", site.stimulated))):
        run = np.array(arm.trials) > 0
        share = np.array(arm.chosen)[run] / np.array(arm.trials)[run]
        style = "o" if site.fit else "o:"
        axes.plot(levels[run], share, style, color=ARMS[name], markersize=4, label=name)
        if fit := site.fit:
            curves = Logistic(*np.array([fit.intercept, fit.slope, fit.push, fit.lapse]))
            axes.plot(fine, curves.probability(fine)[row], color=ARMS[name], linewidth=1.2)
    axes.set(ylim=(-0.04, 1.04), yticks=(0, 0.5, 1))
    axes.xaxis.set_major_locator(MaxNLocator(7, steps=(1, 2, 5, 10)))
    effect = number(site.delta_auc, site.delta_auc_interval, ".2f")
    axes.set_title(f"{_plain(site.label)}\nΔAUC {effect}", fontsize="medium", y=1)
    axes.spines[["top", "right"]].set_visible(False)


def all_curves(sites: Sequence[Site]) -> Figure:
    """A small plot a site. The margins are fixed, as a layout engine is slow with this many."""
    columns = min(len(sites), 4)
    rows = math.ceil(len(sites) / columns)
    width, height = 2.3 * columns + 0.8, 2.2 * rows + 0.3
    figure = Figure((width, height))
    margins = {"left": 0.7 / width, "right": 0.99, "bottom": 0.55 / height, "top": 1 - 0.5 / height}
    grid = figure.add_gridspec(rows, columns, hspace=0.6, wspace=0.25, **margins)
    for index, site in enumerate(sites):
        measured_curves(axes := figure.add_subplot(grid[index]), site)
        axes.set_xlabel("level" * (index + columns >= len(sites)))
        axes.set_ylabel("P(choice 1)" * (index % columns == 0))
    figure.axes[0].legend(fontsize="small", frameon=False)
    return figure


def predictions_figure(analysis: Analysis) -> Figure:
    """Measured against predicted ΔAUC, and the curves of the best and the worst prediction."""
    ranked = by_prediction(analysis)
    examples = [ranked[0], *ranked[1:][-1:]]
    paired = [s for s in analysis.sites if None not in (s.delta_auc, s.predicted_delta_auc)]
    widths = [5.0] * bool(paired) + [3.0] * len(examples)
    figure = Figure((sum(widths) + 0.5, 4), layout="constrained")
    panels = figure.subplots(1, len(widths), width_ratios=widths, squeeze=False)[0]
    if paired:
        _against_predictions(panels[0], analysis, paired, examples)
    for axes, site in zip(panels[bool(paired) :], examples, strict=True):
        measured_curves(axes, site)
        axes.set(xlabel="level", ylabel="P(choice 1)")
    panels[-1].legend(fontsize="small", frameon=False)
    return figure


def effects_figure(analysis: Analysis, images: Mapping[str, Mapping[int, np.ndarray]]) -> Figure:
    """Each site's ΔAUC, beside some sites' images by their number in the sequence."""
    width = 11 if images else min(2.5 + 0.4 * len(analysis.sites), 11)
    figure = Figure((width, 4.6), layout="constrained")
    if images:
        left, right = np.ravel(figure.subfigures(1, 2, squeeze=False, width_ratios=(3, 2)))
        _site_effects(left.subplots(), analysis)
        _sequences(right, images)
    else:
        _site_effects(figure.subplots(), analysis)
    return figure


def by_prediction(analysis: Analysis) -> list[Site]:
    """Planned sites, from the largest prediction. Examples are never picked by their result."""
    planned = [site for site in analysis.sites if site.role == "planned"] or analysis.sites
    return sorted(planned, key=lambda site: -(site.predicted_delta_auc or 0))


def _against_predictions(
    axes: Axes, analysis: Analysis, sites: list[Site], examples: list[Site]
) -> None:
    subjects = sorted({site.subject for site in sites})
    for role, subject in sorted({(site.role, site.subject) for site in sites}):
        group = [site for site in sites if (site.role, site.subject) == (role, subject)]
        x, y = np.array([(site.predicted_delta_auc, site.delta_auc) for site in group]).T
        axes.errorbar(
            x,
            y,
            _reach(y, [site.delta_auc_interval for site in group]),
            _reach(x, [site.predicted_interval for site in group]),
            SUBJECT_MARKERS[subjects.index(subject) % len(SUBJECT_MARKERS)],
            color=ROLES[role],
            markersize=5,
            elinewidth=0.6,
            label=_plain(f"{role} {subject}"),
        )
    for site in (each for each in examples if each in sites):
        place = np.array([site.predicted_delta_auc, site.delta_auc])
        axes.plot(*place, "ko", markersize=11, markerfacecolor="none")
    axes.axline((0, 0), slope=1, color="k", linestyle=":", linewidth=0.8, label="as predicted")
    axes.axhline(0, color="k", linewidth=0.5)
    if (across := analysis.across_sites) and across.pearson_r is not None:
        pairs = [(s.predicted_delta_auc, s.delta_auc) for s in sites if s.role == "planned"]
        x, y = np.array(pairs).T
        ends = np.array([x.min(), x.max()])
        axes.plot(ends, np.polyval(np.polyfit(x, y, 1), ends), color=ROLES["planned"])
        axes.set_title(f"Pearson r = {across.pearson_r:.2f}, p = {across.pearson_p:.2g}")
    axes.set(xlabel="predicted ΔAUC", ylabel="measured ΔAUC")
    _legend_below(axes)
    axes.spines[["top", "right"]].set_visible(False)


def _site_effects(axes: Axes, analysis: Analysis) -> None:
    names: list[str] = []
    for role, colour in ROLES.items():
        sites = [
            site for site in analysis.sites if site.role == role and site.delta_auc is not None
        ]
        if not sites:
            continue
        sites.sort(key=lambda site: -(site.delta_auc or 0))
        x, y = len(names) + np.arange(len(sites)), np.array([site.delta_auc for site in sites])
        reach = _reach(y, [site.delta_auc_interval for site in sites])
        axes.errorbar(x, y, reach, fmt="o", color=colour, markersize=5, elinewidth=1, label=role)
        axes.hlines(y.mean(), x[0] - 0.4, x[-1] + 0.4, colour, "dashed", linewidth=1)
        names += [_plain(site.label) for site in sites]
    named = names if len(names) <= MAX_NAMED_SITES else []
    axes.set_xticks(range(len(named)), named, rotation=90, fontsize="small")
    axes.axhline(0, color="k", linewidth=0.5)
    axes.set_ylabel("measured ΔAUC")
    if (across := analysis.across_sites) and across.wilcoxon_p is not None:
        axes.set_title(
            f"Wilcoxon p = {across.wilcoxon_p:.2g}, Cohen's d = {across.cohens_d:.2f}",
            fontsize="medium",
        )
    if analysis.controls and names:
        _legend_below(axes)
    axes.spines[["top", "right"]].set_visible(False)


def _sequences(figure: FigureBase, images: Mapping[str, Mapping[int, np.ndarray]]) -> None:
    grid = figure.add_gridspec(len(images), 3)
    for row, (name, pictures) in enumerate(images.items()):
        for column, (position, picture) in enumerate(pictures.items()):
            axes = figure.add_subplot(grid[row, column], xticks=[], yticks=[])
            axes.imshow(picture)
            axes.set_title(f"image {position}", fontsize="small")
            axes.set_ylabel(_plain(name) * (column == 0), fontsize="small")


def _legend_below(axes: Axes) -> None:
    """Matplotlib's own choice of a place does not avoid error bars."""
    entries = axes.get_legend_handles_labels()
    axes.figure.legend(*entries, loc="outside lower left", ncols=6, fontsize="small", frameon=False)


def _reach(values: np.ndarray, intervals: Sequence[Interval | None]) -> np.ndarray:
    """The lengths of error bars, below and above."""
    ends = np.array([each or (value, value) for value, each in zip(values, intervals, strict=True)])
    return np.maximum((ends.T - values) * [[-1], [1]], 0)


def _plain(name: str) -> str:
    """A user's name on one short line, which matplotlib will not read as mathematics."""
    if len(name) > MAX_NAME_LENGTH:
        name = f"{name[: MAX_NAME_LENGTH - 9]}…{name[-8:]}"
    return printable(name).replace("$", r"\$")
