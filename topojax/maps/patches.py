"""Connected regions of the sheet that prefer one domain."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import ndimage
from scipy.stats import rankdata

from topojax.core.checks import Numbers
from topojax.maps.smoothing import Smoothed, per_unit, smooth

IT_SCALE = 7
"""Published lengths in IT are this many times those on a macaque-sized sheet."""
SD_MM = 2.4 / IT_SCALE
AREAS_MM2 = (100 / IT_SCALE**2, 4500 / IT_SCALE**2)
THRESHOLD_T = 2.0
LEAST_UNITS = 10
LEAST_Z = 4.5
"""Somewhere in a patch, the mean rank of t is this many SDs over that of a shuffled map."""


@dataclass(frozen=True)
class Patch:
    centre_mm: Float[np.ndarray, "2"]
    """The centroid of its smoothed t."""
    area_mm2: float
    units: Int[np.ndarray, "member"]
    field: Smoothed
    cells: Bool[np.ndarray, "y x"]
    """The part of `field` that it covers."""


def find_patches(
    t: Numbers,
    positions_mm: Numbers,
    sd_mm: float = SD_MM,
    areas_mm2: tuple[float, float] = AREAS_MM2,
) -> list[Patch]:
    """The regions in which units' smoothed t is over 2, the largest first.

    Where units are few or their t is widely spread, chance alone makes such regions. Those that
    shuffled positions could have given are left out.
    """
    values, positions = per_unit("t", t, positions_mm)
    field = smooth(values, positions, sd_mm)
    z = smooth(rankdata(values), positions, sd_mm).z  # t has long tails, and its ranks have none
    labels, _ = ndimage.label(field.mean > THRESHOLD_T, np.ones((3, 3)))
    patches = []
    for label, cells in ndimage.value_indices(labels, ignore_value=0).items():
        area_mm2 = len(cells[0]) * field.cell_mm**2
        if areas_mm2[0] <= area_mm2 <= areas_mm2[1] and z[cells].max() >= LEAST_Z:
            centre = np.average(cells, axis=1, weights=field.mean[cells])
            units = np.flatnonzero(labels.ravel()[field.cell_of_unit] == label)
            if len(units) >= LEAST_UNITS:
                patches.append(
                    Patch(field.places_mm(centre), area_mm2, units, field, labels == label)
                )
    return sorted(patches, key=lambda patch: -patch.area_mm2)
