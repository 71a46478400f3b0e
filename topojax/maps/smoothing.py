"""Units' values as a picture of the sheet, and how far that picture is from chance."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Inexact, Int
from scipy.ndimage import gaussian_filter

from topojax.core.checks import Numbers, floats, positive
from topojax_hardware import InputError

CELLS_PER_SD = 3
MAX_CELLS = 2048**2
LEAST_UNITS = 0.5
"""A cell is on the sheet if the Gaussian weights of the units around it sum to this."""


@dataclass(frozen=True)
class Smoothed:
    """A Gaussian-weighted mean of units' values, in square cells."""

    mean: Inexact[np.ndarray, "y x"]
    """0 where there are no units."""
    z: Inexact[np.ndarray, "y x"]
    """`mean` less the whole sheet's, in SDs of what shuffled positions would give there."""
    origin_mm: Float[np.ndarray, "2"]
    cell_mm: float
    cell_of_unit: Int[np.ndarray, "unit"]
    """An index into the flattened cells."""

    def places_mm(self, rows_and_columns: Numbers) -> Float[np.ndarray, "... 2"]:
        """The (x, y) of cells' centres."""
        return self.origin_mm + (np.flip(rows_and_columns, -1) + 0.5) * self.cell_mm

    @property
    def extent_mm(self) -> tuple[float, float, float, float]:
        """Left, right, bottom and top."""
        (left, bottom), (rows, columns) = self.origin_mm, self.mean.shape
        return left, left + columns * self.cell_mm, bottom, bottom + rows * self.cell_mm


def per_unit(name: str, values: Numbers, positions_mm: Numbers) -> tuple[np.ndarray, np.ndarray]:
    """One value for each unit, and `(unit, 2)` positions, checked and in float64."""
    positions = np.asarray(floats("positions_mm", positions_mm, "unit, 2"), np.float64)
    return np.asarray(floats(name, values, str(len(positions))), np.float64), positions


def smooth(values: np.ndarray, positions_mm: np.ndarray, sd_mm: float) -> Smoothed:
    """Smooth real or complex values. The mean is of units, so sparse parts are not dimmed."""
    positive("sd_mm", sd_mm)
    origin_mm, cell_mm = positions_mm.min(0), sd_mm / CELLS_PER_SD
    sides_mm = np.ptp(positions_mm, axis=0)
    if np.prod(sides_mm / cell_mm + 1) > MAX_CELLS:
        raise InputError(
            f"The sheet is {sides_mm[0]:g} by {sides_mm[1]:g} mm, which is over {MAX_CELLS:,} "
            f"cells at an SD of {sd_mm:g} mm. Give positions in mm, or a larger sd_mm."
        )
    columns, rows = ((positions_mm - origin_mm) / cell_mm).astype(int).T
    shape = (rows.max() + 1, columns.max() + 1)

    def summed(weights: np.ndarray | float, sd_cells: float = CELLS_PER_SD) -> np.ndarray:
        """With a weight of 1 at the Gaussian's centre."""
        cells = np.zeros(shape, np.result_type(weights))
        np.add.at(cells, (rows, columns), weights)
        return gaussian_filter(cells, sd_cells, mode="constant") * 2 * np.pi * sd_cells**2

    offsets = values - values[0]  # a constant becomes exactly 0, not nearly 0
    offsets = offsets - offsets.mean()
    total, weights = summed(offsets), summed(1.0)
    on_sheet = weights >= LEAST_UNITS
    # The square of a Gaussian is a narrower one.
    chance = offsets.std() * np.sqrt(summed(1.0, CELLS_PER_SD / np.sqrt(2)))
    return Smoothed(
        np.where(on_sheet, values.mean() + total / np.maximum(weights, LEAST_UNITS), 0),
        total / np.where(on_sheet & (chance > 0), chance, np.inf),
        origin_mm,
        cell_mm,
        np.ravel_multi_index((rows, columns), shape),
    )
