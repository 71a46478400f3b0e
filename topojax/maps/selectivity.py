"""Selectivity maps."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float

from topojax.core.checks import Numbers, floats, whole
from topojax.sheet.geometry import Sheet
from topojax.stats import d_prime
from topojax_hardware import InputError


def selectivity(preferred: Numbers, others: Numbers) -> Float[np.ndarray, "unit"]:
    """Each unit's d′ for one set of `(image, unit)` activations against another."""
    first = floats("preferred", preferred, "image, unit")
    second = floats("others", others, f"image, {first.shape[1]}")
    if min(len(first), len(second)) < 2:
        raise InputError(
            f"There are {len(first)} and {len(second)} images. Give 2 or more of each."
        )
    return d_prime(first, second)


def streamed_selectivity(
    preferred: Iterable[np.ndarray], others: Iterable[np.ndarray]
) -> Float[np.ndarray, "unit"]:
    """`selectivity` for sets that come in `(image, unit)` batches, of which none is kept."""
    return d_prime(_two_like(preferred), _two_like(others))


def _two_like(batches: Iterable[np.ndarray]) -> np.ndarray:
    """Two rows with the mean and the sample variance of all the rows, from running sums."""
    count, origin, total, squares = 0, np.zeros(1), np.zeros(1), np.zeros(1)
    for batch in batches:
        if not count:
            origin = batch[0].astype(np.float64)  # about this, a constant has no variance at all
        offsets = batch - origin
        count, total = count + len(batch), total + offsets.sum(0)
        squares = squares + (offsets**2).sum(0)
    whole("The number of images in a set", count, 2)
    reach = np.sqrt(np.maximum(squares - total**2 / count, 0) / (count - 1) / 2)
    return origin + total / count + np.stack([-reach, reach])


def patch_centre(sheet: Sheet, values: Numbers, side: int = 32) -> Float[np.ndarray, "2"]:
    """The site on a grid around which units' `values` are highest.

    Sites with less than half of the average density of units are left out: at a sheet's sparse
    edge, a few units would decide.
    """
    sites, dense = _dense_grid(sheet, side)
    return sites[dense][np.argmax(sheet.record(values, sites[dense]))]


def sites_along_y(
    sheet: Sheet, values: Numbers, start_mm: Numbers, count: int, side: int = 32
) -> Float[np.ndarray, "site 2"]:
    """Even steps from a site to the place at its x around which `values` are lowest.

    That place is at least a quarter of the sheet away, and off the sparse edge if it can be.
    """
    start = floats("site_mm", start_mm, "2")
    sites, dense = _dense_grid(sheet, side)
    column = np.argmin(np.abs(sites[0, :, 0] - start[0]))
    y_mm = sites[:, column, 1]
    far = np.abs(y_mm - start[1]) >= np.ptp(y_mm) / 4
    y_mm = y_mm[far & dense[:, column] if np.any(far & dense[:, column]) else far]
    ends = np.stack([np.full_like(y_mm, start[0]), y_mm], -1)
    return np.linspace(start, ends[np.argmin(sheet.record(values, ends))], count)


def _dense_grid(sheet: Sheet, side: int) -> tuple[np.ndarray, np.ndarray]:
    """`(y, x, 2)` sites, and which have half of the average density of units or more."""
    sites = np.asarray(sheet.grid(side)).reshape(side, side, 2)
    x_mm, y_mm = np.asarray(sheet.positions_mm).T
    counts = np.histogram2d(y_mm, x_mm, side)[0]
    return sites, counts >= counts.mean() / 2
