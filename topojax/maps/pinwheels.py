"""Points around which a map passes through every orientation."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.ndimage import gaussian_filter

from topojax.core.checks import Numbers
from topojax.maps.smoothing import CELLS_PER_SD, Smoothed, per_unit, smooth

V1_SCALE = 1.5
"""Published lengths in V1 are this many times those on a macaque-sized sheet."""
SD_MM = 1.5 / 12**0.5 / V1_SCALE
"""That of the published square window."""
PUBLISHED_SPACING_MM = 3.5 / V1_SCALE
SURROUND_SDS = 2
LEAST_POWER = 4.0
"""The mean of |z|² around a pinwheel. Shuffled positions give 1."""


@dataclass(frozen=True)
class Pinwheels:
    """The pinwheels of a map, and the map in which they were found."""

    centres_mm: Float[np.ndarray, "pinwheel 2"]
    signs: Int[np.ndarray, "pinwheel"]
    """1 if orientation rises on a way round from x towards y, and −1 if it falls."""
    column_spacing_mm: float | None
    """The map's wavelength. None if no part of it is ordered."""
    field: Smoothed
    """The local mean of exp(2iθ)."""
    ordered: Bool[np.ndarray, "y x"]
    """Where neighbours agree more than by chance."""
    area_mm2: float

    def density(self, spacing_mm: float | None = None) -> float:
        """Pinwheels per squared spacing, which is the map's own by default."""
        return len(self.signs) * (spacing_mm or self.column_spacing_mm or 0) ** 2 / self.area_mm2


def find_pinwheels(
    preferred_deg: Numbers, positions_mm: Numbers, sd_mm: float = SD_MM
) -> Pinwheels:
    """The zeros of the smoothed map, where the map around them is ordered.

    Smoothed noise has zeros too, and about π of them per squared wavelength, like a real map.
    """
    degrees, positions = per_unit("preferred_deg", preferred_deg, positions_mm)
    field = smooth(np.exp(2j * np.deg2rad(degrees)), positions, sd_mm)
    on_sheet = field.mean != 0
    # At a pinwheel itself the units cancel, so order is judged over its surround.
    power = gaussian_filter(np.abs(field.z) ** 2, SURROUND_SDS * CELLS_PER_SD)
    ordered = on_sheet & (power > LEAST_POWER)

    loop = _corners(field.mean)
    turns = np.rint(np.angle(np.roll(loop, -1, 0) * loop.conj()).sum(0) / (2 * np.pi))
    found = (turns != 0) & _corners(ordered).all(0)
    return Pinwheels(
        centres_mm=field.places_mm(np.argwhere(found) + 0.5),
        signs=turns[found].astype(int),
        column_spacing_mm=_wavelength_mm(field) if ordered.any() else None,
        field=field,
        ordered=ordered,
        area_mm2=float(max(on_sheet.sum(), 1) * field.cell_mm**2),
    )


def _corners(cells: np.ndarray) -> np.ndarray:
    """Each four cells that share a corner, anticlockwise along the first axis."""
    return np.stack([cells[:-1, :-1], cells[:-1, 1:], cells[1:, 1:], cells[1:, :-1]])


def _wavelength_mm(field: Smoothed) -> float:
    """That which halves the power: a mean would be drawn to the harmonics of exp(2iθ)."""
    on_sheet = field.mean != 0
    taper = on_sheet * np.outer(*(np.hanning(side + 2)[1:-1] for side in on_sheet.shape))
    power = np.abs(np.fft.fft2(taper * (field.mean - np.average(field.mean, weights=taper)))) ** 2
    down, across = (np.fft.fftfreq(side, field.cell_mm) for side in power.shape)
    per_mm = np.hypot(down[:, None], across).ravel()[1:]
    return float(1 / np.quantile(per_mm, 0.5, weights=power.ravel()[1:], method="inverted_cdf"))
