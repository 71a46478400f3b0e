"""An analysis in words, for the terminal and the report."""

import math

from topojax.analysis.results import Analysis, Effect, Group, Interval, Site

SITE_HEADER = ("Site", "Role", "Channel", "Trials", "Shift", "ΔAUC", "Predicted ΔAUC")


def number(value: float | None, interval: Interval | None = None, form: str = ".3f") -> str:
    if value is None:
        return "none"
    ends = f" [{interval[0]:{form}}, {interval[1]:{form}}]" if interval else ""
    return f"{value:{form}}{ends}"


def findings(analysis: Analysis) -> list[tuple[str, str]]:
    """What was measured, and the result."""
    counts, mean = analysis.counts, "Mean " if analysis.across_sites else ""
    lines = [
        (f"{mean}shift".capitalize(), _shift(analysis, analysis.sites[0].levels)),
        (f"{mean}ΔAUC", number(analysis.delta_auc, analysis.delta_auc_interval)),
        ("Trials", f"{counts.stimulated:,} stimulated, {counts.sham:,} sham"),
        ("Left out", f"{counts.aborted:,} aborted, {counts.misdelivered:,} misdelivered"),
    ]
    if bias := analysis.side_bias:
        lines.append(("Choices to the right", number(bias.right, bias.interval, ".1%")))
    if analysis.across_sites:
        lines.append(("Planned sites", _group(analysis.across_sites)))
    if len(analysis.subjects) > 1:
        lines += [(f"Subject {name}", _group(group)) for name, group in analysis.subjects.items()]
    for role, control in analysis.controls.items():
        lines.append((f"Controls, {role}", _group(control.group, tests=False)))
        if control.difference is not None:
            gap = number(control.difference, control.difference_interval)
            test = f"Mann-Whitney p = {control.mann_whitney_p:.2g}"
            lines.append((f"Planned minus {role}", f"ΔAUC {gap}; {test}"))
    return lines


def _shift(effect: Effect, levels: list[float]) -> str:
    """To about a thousandth of the range of the levels."""
    decimals = 3 - math.floor(math.log10(levels[-1] - levels[0] or 1))
    return number(effect.shift, effect.shift_interval, f".{max(decimals, 0)}f")


def _group(group: Group, tests: bool = True) -> str:
    parts = [f"n = {group.sites}", f"ΔAUC {number(group.mean_delta_auc, group.mean_interval)}"]
    if tests and group.wilcoxon_p is not None:
        parts += [f"Wilcoxon p = {group.wilcoxon_p:.2g}", f"Cohen's d = {group.cohens_d:.2f}"]
    if tests and group.pearson_r is not None:
        r = number(group.pearson_r, group.pearson_interval, ".2f")
        parts.append(f"Pearson r with the predictions = {r}, p = {group.pearson_p:.2g}")
    return "; ".join(parts)


def site_row(site: Site) -> tuple[str, ...]:
    """The cells under `SITE_HEADER`."""
    return (
        site.label,
        site.role,
        ", ".join(map(str, site.channels)),
        f"{sum(site.sham.trials) + sum(site.stimulated.trials):,}",
        _shift(site, site.levels),
        number(site.delta_auc, site.delta_auc_interval),
        number(site.predicted_delta_auc, site.predicted_interval),
    )


def notes(analysis: Analysis) -> list[str]:
    """All that qualifies the results."""
    across = analysis.across_sites.notes if analysis.across_sites else []
    sites = analysis.sites if len(analysis.sites) > 1 or analysis.controls else []
    of_sites = [f"{site.label}: {note}" for site in sites for note in site.notes]
    return [*analysis.notes, *across, *of_sites]
