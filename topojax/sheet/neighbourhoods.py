"""The squares of a sheet within which the spatial loss compares units."""

from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import Int
from scipy.spatial import KDTree

from topojax.core.checks import Numbers, floats, numpy_rng, positive, whole
from topojax_hardware import InputError

COUNT, MAX_COUNT = 20_000, 200_000
MIN_UNITS, MAX_UNITS = 25, 500
SPARSE_PERCENTILE = 5
SQUARES_AT_ONCE = 32


def neighbourhoods(
    key: jax.Array, positions_mm: Numbers, width_mm: float, count: int = COUNT
) -> Int[np.ndarray, "neighbourhood member"]:
    """The units of up to `count` random squares that lie wholly on the sheet.

    All have one size: the 5th percentile of the squares' occupancy, held within 25 to 500.
    Emptier squares are dropped, and fuller ones give a random sample.
    """
    rng = numpy_rng(key)
    positions = np.asarray(floats("positions_mm", positions_mm, "unit, 2"))
    positive("width_mm", width_mm)
    count = whole("The number of neighbourhoods", count, high=MAX_COUNT)
    room_mm = np.maximum(np.ptp(positions, axis=0) - width_mm, 0)
    corners_mm = positions.min(0) + rng.uniform(0, room_mm, (count, 2)).astype(positions.dtype)

    members, occupancy = np.empty((count, MAX_UNITS), np.int32), np.empty(count, int)
    for square, inside in _shuffled_members(rng, positions, corners_mm, float(width_mm)):
        occupancy[square] = len(inside)
        members[square, : len(inside)] = inside[:MAX_UNITS]
    size = int(np.clip(np.percentile(occupancy, SPARSE_PERCENTILE), MIN_UNITS, MAX_UNITS))
    if occupancy.max() < size:
        raise InputError(
            f"The fullest square of {width_mm:g} mm holds {occupancy.max()} units, and a "
            f"neighbourhood needs {MIN_UNITS}. Give a larger width, or more units."
        )
    return members[occupancy >= size, :size]


def _shuffled_members(
    rng: np.random.Generator, positions_mm: np.ndarray, corners_mm: np.ndarray, width_mm: float
) -> Iterator[tuple[int, np.ndarray]]:
    """Each square's number and units. Squares that start in one cell share a search for them."""
    tree, origin_mm = KDTree(positions_mm, balanced_tree=False), corners_mm.min(0)
    cells = (corners_mm - origin_mm) // width_mm
    order = np.lexsort(cells.T)
    for squares in np.split(order, 1 + np.flatnonzero(np.diff(cells[order], axis=0).any(1))):
        middle_mm = origin_mm + (cells[squares[0]] + 1) * width_mm
        near = np.array(tree.query_ball_point(middle_mm, 1.001 * width_mm, p=np.inf), np.int32)
        for start in range(0, len(squares), SQUARES_AT_ONCE):
            some = squares[start : start + SQUARES_AT_ONCE]
            rng.shuffle(near)
            inside = np.ones((len(some), len(near)), bool)
            for along_mm, low_mm in zip(positions_mm.T, corners_mm[some].T[..., None], strict=True):
                near_mm = along_mm[near]
                inside &= (near_mm >= low_mm) & (near_mm <= low_mm + width_mm)
            for square, row in zip(some, inside, strict=True):
                yield square, near.compress(row)
