"""A run's losses, as a CSV file that grows by a row at a time."""

import csv
import os
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from topojax_hardware import InputError

CURVES = "curves.csv"


class Curves:
    """Rows after `resume_step` are dropped: a resumed run takes those steps again."""

    def __init__(self, path: Path, resume_step: int | None) -> None:
        self._path = path
        if path.exists():
            header, *rows = path.read_bytes().splitlines(keepends=True) or [b""]
            whole = [row for row in rows if row.endswith(b"\n")]
            try:
                kept = [row for row in whole if int(row.split(b",")[0]) <= (resume_step or 0)]
            except ValueError:
                raise InputError(
                    f"{path} was changed, so the run cannot add to it. Move it away."
                ) from None
            os.truncate(path, sum(map(len, [header, *kept])) if kept else 0)

    def add(self, step: int, values: Mapping[str, float]) -> None:
        with self._path.open("a", newline="", encoding="utf-8") as file:
            rows = csv.writer(file, lineterminator="\n")
            if file.tell() == 0:
                rows.writerow(["step", *values])
            rows.writerow([step, *(f"{float(value):.7g}" for value in values.values())])


def read_curves(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, index_col="step")
