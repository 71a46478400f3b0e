"""The monkeys' own sites, from a user's copy of the points digitised from the papers' figures."""

from pathlib import Path

import numpy as np

from topojax_hardware import InputError
from topojax_hardware.files import PathLike
from topojax_hardware.tables import read_table

MAX_BYTES = 10**6
FILES = {
    "afraz2006": ("afraz2006/100-150ms.csv", "afraz2006.csv"),
    "afraz2015": ("afraz2015/fig3C.csv", "afraz2015_fig3C.csv"),
}
COLUMNS = {
    "afraz2006": ("face_selectivity", "psychometric_shift"),
    "afraz2015": ("face_detection_index_dprime", "delta_accuracy"),
}


def read_digitised(folder: PathLike) -> dict[str, np.ndarray]:
    """For each experiment with a file there, `(2, site)`: face d′, and the effect."""
    found = {}
    for experiment, names in FILES.items():
        paths = (Path(folder).expanduser() / name for name in names)
        if path := next(filter(Path.is_file, paths), None):
            found[experiment] = _read(path, COLUMNS[experiment])
    if not found:
        wanted = " or ".join(name for names in FILES.values() for name in names)
        raise InputError(f"{folder} has no digitised points. Give a folder with {wanted}.")
    return found


def _read(path: Path, columns: tuple[str, str]) -> np.ndarray:
    table = read_table(path, columns, MAX_BYTES)
    if not len(table):
        raise InputError(f"{path} has no rows. Give one for each site.")
    points = np.array([table.numbers(name) for name in columns])
    for column, row in np.argwhere(np.isnan(points)):
        raise table.error(row, columns[column], "Give a number, or delete the row.")
    return points
