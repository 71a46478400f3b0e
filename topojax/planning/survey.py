"""What a recording says before any plan: good electrodes, and where the array lies in a model."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from topojax.core.checks import positive
from topojax.data.recording import Recording
from topojax.mapping.electrodes import (
    MIN_RELIABILITY,
    SPACING_MM,
    Signals,
    check_signals,
    spaced_set,
)
from topojax.mapping.placement import Placement, check_placeable
from topojax.mapping.pose import Pose
from topojax.models.resnet import IT
from topojax.sheet.geometry import Sheet
from topojax_hardware.arrays import ArrayMap


@dataclass(frozen=True, kw_only=True)
class SurveyOptions:
    """Which electrodes may be stimulated."""

    layer: str = IT
    """The block whose sheet the array lies on."""
    exclude: Collection[int] = ()
    """Channels that are neither stimulated nor used for the placement and the sequences."""
    min_reliability: float = MIN_RELIABILITY
    spacing_mm: float = SPACING_MM
    """The least Manhattan distance between any two electrodes that the experiment stimulates."""
    seed: int = 0


def usable_signals(
    recording: Recording, array: ArrayMap, sheets: Sequence[Sheet], options: SurveyOptions
) -> Signals:
    """The quality of the array's channels, with every refusal that needs no activations."""
    positive("spacing_mm", options.spacing_mm)
    recording = recording.on_array(array)
    signals = check_signals(recording, options.exclude, options.min_reliability)
    images = int(recording.counts().any(1).sum())
    for sheet in sheets:
        check_placeable(sheet, array, recording.source, images, signals.usable.sum())
    return signals


@dataclass(frozen=True)
class Survey:
    """An array's signals, and its placement in each model. The first model leads."""

    signals: Signals
    placements: tuple[Placement, ...]
    spacing_mm: float
    unwired: Collection[int] = ()
    """Channels that record, and so count for the placement, but do not reach the stimulator."""

    @property
    def array(self) -> ArrayMap:
        return self.placements[0].array

    @property
    def left_out(self) -> dict[int, str]:
        """Why a channel is not to be stimulated."""
        unlike = {
            channel: f"does not follow its model site (r = {r:.2f})"
            for placed in self.placements
            if placed.matched
            for channel, r in placed.strays.items()
        }
        unwired = dict.fromkeys(self.unwired, "not wired to the stimulator")
        return dict(sorted((unlike | unwired | self.signals.left_out).items()))

    @property
    def eligible(self) -> tuple[int, ...]:
        left_out = self.left_out
        return tuple(channel for channel in self.array.channels if channel not in left_out)

    @property
    def preselected(self) -> tuple[int, ...]:
        """The most reliable set that keeps the spacing, best first. Empty without a match."""
        return self.spaced_around(()) if all(each.matched for each in self.placements) else ()

    def spaced_around(self, chosen: Collection[int]) -> tuple[int, ...]:
        """The most reliable set that holds `chosen` and keeps the spacing.

        Without repeats, a channel's r² with its model site stands in: reliability is at least that.
        """
        measured = self.signals.reliability
        quality = np.where(np.isnan(measured), self.placements[0].held_out_r ** 2, measured)
        quality = quality + len(quality) * np.isin(self.array.channels, list(chosen))
        by_channel = dict(zip(self.array.channels, quality, strict=True))
        return self.best_spaced({channel: by_channel[channel] for channel in self.eligible})

    def best_spaced(self, worth: dict[int, float], most: int | None = None) -> tuple[int, ...]:
        """The channels of the greatest total worth that keep the spacing, best first."""
        values = [worth.get(channel, 0) for channel in self.array.channels]
        rows = spaced_set(self.array.positions_mm, values, self.spacing_mm, most)
        return tuple(self.array.channels[row] for row in rows)

    def summary(self) -> dict[str, Any]:
        """Plain values, for JSON."""
        first, left_out = self.placements[0], self.left_out
        columns = (self.array.electrodes, first.site_mm, self.signals.reliability, first.held_out_r)
        return {
            "matched": all(placed.matched for placed in self.placements),
            "placements": [
                {
                    "mismatch": placed.mismatch,
                    "rigid": placed.rigid,
                    **(placed.pose._asdict() if placed.rigid else dict.fromkeys(Pose._fields)),
                    "uncertainty_mm": placed.uncertainty_mm,
                    "held_out_r": placed.score,
                    "sd_above_shuffled_images": placed.images_null.sd_above,
                    "sd_above_shuffled_channels": placed.wiring_null.sd_above,
                }
                for placed in self.placements
            ],
            "preselected": self.preselected,
            "electrodes": [
                {
                    "channel": electrode.channel,
                    "array_mm": (electrode.x_mm, electrode.y_mm),
                    "site_mm": site_mm,
                    "reliability": reliability,
                    "held_out_r": r,
                    "left_out": left_out.get(electrode.channel),
                }
                for electrode, site_mm, reliability, r in zip(*columns, strict=True)
            ],
        }
