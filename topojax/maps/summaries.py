"""Each map's metrics as plain values. Under "shuffled" are the same for shuffled positions."""

from collections.abc import Callable
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from topojax.maps import pinwheels
from topojax.maps.distance import Curve, correlation_by_distance, difference_by_distance, smoothness
from topojax.maps.orientation import SELECTIVE_BELOW, Tuning
from topojax.maps.patches import IT_SCALE, find_patches
from topojax.sheet.loss import spatial_loss

V1_REACH_MM = 3.3 / pinwheels.V1_SCALE
IT_REACH_MM = 60 / IT_SCALE
SELECTIVE_T = 4.0

Summary = dict[str, Any]


def summarise_orientation(
    rng: np.random.Generator, tuning: Tuning, positions_mm: np.ndarray, stretch: float = 1.0
) -> Summary:
    """The map of the tuned units. `stretch` multiplies the lengths at which it is measured."""
    tuned, sd_mm = or_all(tuning.tuned), stretch * pinwheels.SD_MM
    degrees = tuning.preferred_deg[tuned]

    def measure(places_mm: np.ndarray) -> Summary:
        curve = difference_by_distance(degrees, places_mm, stretch * V1_REACH_MM, period=180)
        found = pinwheels.find_pinwheels(degrees, places_mm, sd_mm)
        return {
            "smoothness": smoothness(curve),
            "difference": _plain(curve),
            "pinwheels": len(found.signs),
            "positive_pinwheels": int(np.sum(found.signs > 0)),
            "column_spacing_mm": found.column_spacing_mm,
            "pinwheel_density": found.density(),
            "pinwheel_density_fixed": found.density(stretch * pinwheels.PUBLISHED_SPACING_MM),
        }

    variance = tuning.circular_variance[or_all(tuning.responsive)]
    return {
        "responsive_share": float(tuning.responsive.mean()),
        "selective_share": float(np.mean(variance < SELECTIVE_BELOW)),
        "median_circular_variance": float(np.median(variance)),
        "smoothing_sd_mm": sd_mm,
        **_with_control(rng, measure, positions_mm[tuned]),
    }


def summarise_domain(rng: np.random.Generator, t: np.ndarray, positions_mm: np.ndarray) -> Summary:
    """The map of one domain's t."""
    live = or_all(t != 0)  # dead units that lie together would pass for smoothness

    def measure(places_mm: np.ndarray) -> Summary:
        curve = difference_by_distance(t[live], places_mm[live], IT_REACH_MM)
        patches = [
            {
                "centre_mm": patch.centre_mm.tolist(),
                "area_mm2": patch.area_mm2,
                "units": len(patch.units),
                "mean_t": float(t[patch.units].mean()),
            }
            for patch in find_patches(t, places_mm)
        ]
        return {"smoothness": smoothness(curve), "difference": _plain(curve), "patches": patches}

    selective = float(np.mean(t > SELECTIVE_T))
    return {"selective_share": selective, **_with_control(rng, measure, positions_mm)}


def summarise_block(
    rng: np.random.Generator,
    activations: Float[np.ndarray, "neighbourhood image member"],
    positions_mm: Float[np.ndarray, "neighbourhood member 2"],
    width_mm: float,
) -> Summary:
    """The loss as in training, (1 − Corr) / 2. The control shuffles within each neighbourhood."""

    def measure(places_mm: np.ndarray) -> Summary:
        squares = list(zip(activations, places_mm, strict=True))
        losses = np.array([float(spatial_loss(*square)) / 2 for square in squares])
        curves = (correlation_by_distance(*square, width_mm) for square in squares)
        return {
            "spatial_loss": float(losses.mean()),
            "spatial_loss_sd": float(losses.std()),
            "correlation": _plain(reduce(add, curves)),
        }

    return {
        "neighbourhoods": len(positions_mm),
        "neighbourhood_mm": width_mm,
        "neighbourhood_units": positions_mm.shape[1],
        **_with_control(rng, measure, positions_mm),
    }


def or_all(chosen: Bool[np.ndarray, "unit"]) -> Bool[np.ndarray, "unit"]:
    """The chosen units, or all if there are none, so that a dead layer has metrics too."""
    return chosen if chosen.any() else ~chosen


def _with_control(
    rng: np.random.Generator, measure: Callable[[np.ndarray], Summary], positions_mm: np.ndarray
) -> Summary:
    return {**measure(positions_mm), "shuffled": measure(rng.permutation(positions_mm, axis=-2))}


def _plain(curve: Curve) -> Summary:
    return {"distance_mm": curve.distance_mm.tolist(), "mean": curve.mean.tolist()}
