"""Time every feature beside PyTorch or NumPy, and every command, at two sizes ten times apart.

Prints the tables of docs/performance.md, and writes the rows that have a baseline as JSON.
"""

import argparse
import dataclasses
import importlib
import itertools
import json
import platform
import sys
import traceback
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from timing import SCALE, Row, Size, alone, gemm_flop_per_s
from topojax.core.cores import usable_cores
from topojax_hardware.files import new_file

MODULES = ("sweeps", "networks", "training", "placement", "layout", "features", "commands")
HEADINGS = ("Work", "Time", "A second", "First call", "Peak", "Of the limit", "Ratio to baseline")


def measure(module: str, sizes: Sequence[Size]) -> tuple[list[Row], bool]:
    """The module's rows, and whether it finished. A failure does not cost the other results."""
    rows: list[Row] = []
    try:
        for size in sizes:
            for row in importlib.import_module(module).rows(size):
                rows.append(dataclasses.replace(row, details={"size": size} | row.details))
                print(table_line([row]), file=sys.stderr)
    except Exception:
        traceback.print_exc()
        return rows, False
    return rows, True


def machine() -> str:
    import jax

    device = jax.devices()[0].device_kind
    return (
        f"{device}, {usable_cores()} cores ({platform.machine()}), jax {jax.__version__}, PyTorch "
        f"{version('torch')}. The limit is a float32 matrix product's "
        f"{gemm_flop_per_s() / 1e9:,.0f} GFLOP/s."
    )


def figure(value: float | None, unit: str = "") -> str:
    """To three digits."""
    return "" if value is None else f"{float(f'{value:.3g}'):,.10g}{unit}"


def table_line(rows: Sequence[Row]) -> str:
    """One piece of work, against each of its baselines."""
    row = rows[0]
    cells = (
        row.name,
        figure(row.seconds, " s"),
        figure(row.count and row.count / row.seconds, f" {row.unit}"),
        figure(row.first_call_s, " s"),
        "" if row.peak_gb is None else f"{row.peak_gb:.2f} GB",
        "" if row.share_of_limit is None else f"{row.share_of_limit:.0%}",
        "; ".join(f"**{figure(each.ratio)}×** {each.baseline}" for each in rows if each.baseline),
    )
    return f"| {' | '.join(cells)} |"


def table(rows: Sequence[Row]) -> str:
    lines = [table_line(list(same)) for _, same in itertools.groupby(rows, lambda row: row.name)]
    return "\n".join([f"| {' | '.join(HEADINGS)} |", "|---" * len(HEADINGS) + "|", *lines])


def as_json(row: Row) -> dict[str, object]:
    fields = dataclasses.asdict(row)
    return fields.pop("details") | {name: each for name, each in fields.items() if each is not None}


def main(modules: Sequence[str] = MODULES) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="a new JSON file")
    parser.add_argument("--only", nargs="+", choices=MODULES, default=modules)
    parser.add_argument("--size", nargs="+", choices=list(SCALE), default=list(SCALE))
    options = parser.parse_args()
    with new_file(options.out) as scratch:
        results = {module: alone(measure, module, options.size) for module in options.only}
        rows = [row for its_rows, _ in results.values() for row in its_rows]
        ratios = [as_json(row) for row in rows if row.baseline]
        scratch.write_text(json.dumps(ratios, indent=1, default=float) + "\n")
    print(alone(machine), table(rows), sep="\n\n")
    if failed := [module for module, (_, finished) in results.items() if not finished]:
        sys.exit(f"These benchmarks failed, as shown above: {', '.join(failed)}")


if __name__ == "__main__":
    main()
