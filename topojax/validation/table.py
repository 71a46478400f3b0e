"""A validation's measures as one table, for the terminal and the page."""

import math
from collections.abc import Mapping
from typing import Any

from topojax.core.text import aligned
from topojax.perturb.base import MODES

HEADER = ("Monkeys", "Additive", "shuffled", "Multiplicative", "shuffled")
MARKS = {"opposite": " ✗", "unclear": " ?"}


def legend(summary: Mapping[str, Any]) -> str:
    return (
        f"Simulated with the {summary['readout']} readout: means of {summary['repeats']} repeats, "
        "with 95% intervals. ✗: the opposite of the monkeys' direction. ?: the interval holds 0. "
        "The model has no hemispheres, so no effect of hemifield is tested."
    )


def cell(found: Mapping[str, Any], marked: bool = False) -> str:
    """A value and its interval, to the precision that the larger end of it calls for."""
    if math.isnan(found["value"]):
        return "none"
    size = max(abs(found["low"]), abs(found["high"]))
    decimals = 0 if size >= 20 else 1 if size >= 5 else 2 if size >= 0.1 else 3
    value, low, high = (f"{found[key]:z.{decimals}f}" for key in ("value", "low", "high"))
    return f"{value} [{low}, {high}]" + (MARKS.get(found["direction"], "") if marked else "")


def rows(experiment: Mapping[str, Any]) -> list[list[str]]:
    """For each measure, its label and then the cells under `HEADER`."""
    return [
        [
            measure["label"],
            ", ".join(f"{value:g}" for value in measure["published"]),
            *(
                cell(found, marked=positions == "model")
                for mode in MODES
                for positions, found in measure[mode].items()
            ),
        ]
        for measure in experiment["measures"].values()
    ]


def as_text(summary: Mapping[str, Any]) -> str:
    table: list[list[str]] = []
    for each in summary["experiments"].values():
        table += [[each["title"], *HEADER], *rows(each), [""] * (1 + len(HEADER))]
    return "\n".join([*aligned(table), legend(summary)])
