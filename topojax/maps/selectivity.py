"""Selectivity maps."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Self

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
    return d_prime(Moments.of(preferred).two_like(), Moments.of(others).two_like())


@dataclass(frozen=True)
class Moments:
    """What selectivity needs of a set's activations. Those of two sets add up."""

    count: int
    mean: Float[np.ndarray, "unit"]
    squares: Float[np.ndarray, "unit"]
    """The sum of squared deviations from the mean."""

    @classmethod
    def of(cls, batches: Iterable[Numbers]) -> Self:
        """From `(image, unit)` batches, of which none is kept."""
        total = cls(0, np.zeros(1), np.zeros(1))
        for batch in batches:
            rows = floats("activations", batch, "image, unit")
            offsets = rows - rows[0].astype(np.float64)  # so a constant has no variance at all
            total += cls(len(rows), rows[0] + offsets.mean(0), len(rows) * offsets.var(0))
        whole("The number of images in a set", total.count, 2)
        return total

    def __add__(self, other: Self) -> Self:
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / count
        squares = self.squares + other.squares + gap**2 * self.count * share
        return type(self)(count, self.mean + gap * share, squares)

    @property
    def variance(self) -> Float[np.ndarray, "unit"]:
        return self.squares / (self.count - 1)

    def two_like(self) -> Float[np.ndarray, "2 unit"]:
        """Two rows with this mean and this sample variance."""
        return self.mean + np.outer([-1, 1], np.sqrt(self.variance / 2))


def domain_t(domains: Mapping[str, Moments]) -> dict[str, Float[np.ndarray, "unit"]]:
    """Welch's t for each domain against the others together. 0 where neither side varies."""
    whole("The number of domains", len(domains), 2)
    t = {}
    for name, own in domains.items():
        rest = reduce(add, (moments for other, moments in domains.items() if other != name))
        error = np.sqrt(own.variance / own.count + rest.variance / rest.count)
        t[name] = (own.mean - rest.mean) / np.where(error > 0, error, np.inf)
    return t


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
