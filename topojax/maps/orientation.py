"""Each unit's tuning to orientation."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from topojax.core.checks import Numbers, floats, whole

SELECTIVE_BELOW = 0.6
"""The circular variance under which a unit counts as selective."""
# Of 308 cells in macaque V1 (Ringach, Shapley and Hawken 2002).
MACAQUE_SELECTIVE_SHARE = 0.497
MACAQUE_MEDIAN_VARIANCE = 0.605
MACAQUE_MEDIAN_PEAK_HZ = 33.4
RESPONSIVE_ABOVE_HZ = 1.0
TUNED_QUANTILE = 0.75


@dataclass(frozen=True)
class Tuning:
    """A unit that never responds has a circular variance of 1, prefers 0°, and is in no mask."""

    preferred_deg: Float[np.ndarray, "unit"]
    circular_variance: Float[np.ndarray, "unit"]
    responsive: Bool[np.ndarray, "unit"]
    """A mean over 1 Hz, once the median unit's peak is scaled to the macaque's."""
    tuned: Bool[np.ndarray, "unit"]
    """In the quarter of units whose tuning curves have the widest range."""


def orientation_tuning(curves: Numbers, peaks: Numbers | None = None) -> Tuning:
    """From `(orientation, unit)` mean responses, at even steps from 0° to under 180°.

    Args:
        peaks: Each unit's largest response to any one image. By default, its curve's.
    """
    responses = np.asarray(floats("curves", curves, "orientation, unit", low=0), np.float64)
    count = whole("The number of orientations", len(responses), 3)
    mean, spread = responses.mean(0), np.ptp(responses, axis=0)
    highest = responses.max(0) if peaks is None else floats("peaks", peaks, str(len(mean)), low=0)
    # Without its floor, a flat curve sums to exactly 0, and its rounding has no direction.
    vector = np.exp(2j * np.pi * np.arange(count) / count) @ (responses - responses.min(0)) / count
    median_peak = np.median(highest[highest > 0]) if highest.any() else 0
    return Tuning(
        preferred_deg=(np.angle(vector, deg=True) / 2 + 180) % 180,
        circular_variance=np.maximum(1 - np.abs(vector) / np.where(mean > 0, mean, 1), 0),
        responsive=mean * MACAQUE_MEDIAN_PEAK_HZ > RESPONSIVE_ABOVE_HZ * median_peak,
        tuned=(spread > 0) & (spread >= np.quantile(spread, TUNED_QUANTILE)),
    )
