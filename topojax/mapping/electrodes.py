"""Which electrodes to stimulate: their signal's quality, and the best set under a spacing."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import Bounds, LinearConstraint, milp

from topojax.core.checks import Numbers, floats, positive, whole
from topojax.data.recording import Recording
from topojax_hardware import InputError

SPACING_MM = 1.6
"""The wider of the paper's two spacings; the other is 1.2 mm."""
MIN_RELIABILITY = 0.2
MIN_REPEATS = 20
"""Presentations beyond an image's first. Fewer say too little about a channel's noise."""


def reliability(recording: Recording) -> Float[np.ndarray, "channel"]:
    """Split-half reliability with the Spearman-Brown correction; NaN without enough repeats.

    It is the share of the variance among images' mean responses that is signal, and its root is
    the noise ceiling of a correlation. This closed form stands for all ways to split the repeats,
    so their order does not matter, and it holds where only some images are repeated.
    """
    means, counts = recording.means(), recording.counts()
    shown = counts > 0
    images, repeats = shown.sum(0), counts.sum(0) - shown.sum(0)
    with np.errstate(invalid="ignore", divide="ignore"):
        noise = np.nansum((recording.responses - means[recording.image_index]) ** 2, 0) / repeats
        noise_of_means = noise * (shown / np.maximum(counts, 1)).sum(0) / images
        spread = np.nansum((means - np.nansum(means, 0) / images) ** 2, 0) / (images - 1)
        share = np.maximum(1 - noise_of_means / spread, 0)
    return np.where(repeats >= MIN_REPEATS, share, np.nan)


def spaced_set(
    positions_mm: Numbers, worth: Numbers, spacing_mm: float = SPACING_MM, most: int | None = None
) -> Int[np.ndarray, "chosen"]:
    """The electrodes of the greatest total worth, no two closer than a Manhattan spacing.

    The answer is exact. It gives rows of `(electrode, 2)`, best first, and none of worth 0 or less.
    With `most`, it is the best set of at most that many.
    """
    positions = floats("positions_mm", positions_mm, "electrode, 2").astype(np.float64)
    values = floats("worth", worth, str(len(positions))).astype(np.float64)
    side_mm = positive("spacing_mm", spacing_mm) - 1e-4  # four pitches of 0.4 mm are 1.6 mm
    most = len(values) if most is None else whole("most", most)
    if not (values > 0).any():
        return np.zeros(0, int)
    # Turned by 45°, electrodes are too close if they share a square. One constraint a square is
    # much tighter than one a pair, so the solver hardly branches.
    turned = (positions @ [[1, 1], [1, -1]]).T
    gaps = (axis - np.unique(axis)[:, None] for axis in turned.round(6))
    across, along = ((gap >= 0) & (gap < side_mm) for gap in gaps)
    squares = np.unique((across[:, None] & along).reshape(-1, len(values)), axis=0)
    solved = milp(
        -values / values.max(),
        constraints=[
            LinearConstraint(squares, ub=1),
            LinearConstraint(np.ones(len(values)), ub=most),
        ],
        integrality=1,
        bounds=Bounds(0, values > 0),
        options={"mip_rel_gap": 0},
    )
    chosen = np.flatnonzero(solved.x > 0.5)
    return chosen[np.argsort(-values[chosen], kind="stable")]


@dataclass(frozen=True)
class Signals:
    """The quality of each channel of a recording, and why some cannot be used."""

    channels: tuple[int, ...]
    reliability: Float[np.ndarray, "channel"]
    left_out: dict[int, str]
    """Reasons, by channel. What differs among channels is in brackets at the end."""

    @property
    def usable(self) -> np.ndarray:
        return ~np.isin(self.channels, list(self.left_out))


def check_signals(
    recording: Recording, exclude: Collection[int] = (), min_reliability: float = MIN_RELIABILITY
) -> Signals:
    """Leave out the channels in `exclude`, and those that are dead, patchy or unreliable."""
    if (channels := recording.channels) is None:
        raise InputError(f"{recording.source} names no channels. Give them with --channels.")
    for channel in sorted(set(exclude) - set(channels)):
        raise InputError(
            f"Channel {channel} is to be excluded, but the array has no such channel. Give "
            f"channels of the map, which runs from {min(channels)} to {max(channels)}."
        )
    floats("min_reliability", min_reliability, "", 0, 1)
    shares, unusable = reliability(recording), recording.unusable()
    answered = (recording.counts() > 0).sum(0)
    left_out = {}
    for column, channel in enumerate(channels):
        if channel in exclude:
            left_out[channel] = "excluded"
        elif column in unusable:
            left_out[channel] = unusable[column]
        elif answered[column] < answered.max() / 2:
            left_out[channel] = f"too many missing values (has {answered[column]:,} images)"
        elif shares[column] < min_reliability:
            left_out[channel] = f"reliability under {min_reliability:g} ({shares[column]:.2f})"
    return Signals(channels, shares, left_out)
