"""A lab's responses to images, whatever file they came from."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from topojax_hardware import InputError
from topojax_hardware.arrays import ArrayMap

POSITION_TOLERANCE_MM = 0.1
"""A quarter of a Utah array's pitch."""


@dataclass(frozen=True, kw_only=True)
class Recording:
    """One row a presentation, so that images may be shown any number of times."""

    responses: Float[np.ndarray, "presentation channel"]
    """NaN where a value is missing."""
    image_index: Int[np.ndarray, "presentation"]
    """Which of the `image_count` images each row answers."""
    image_count: int
    image_ids: tuple[str, ...] | None = None
    """None where the file names no images, which then pair by their order."""
    channels: tuple[int, ...] | None = None
    """Each column's channel on the array map. None where nobody has said."""
    column_names: tuple[str, ...] | None = None
    """What the file calls columns that have no channel."""
    positions_mm: Float[np.ndarray, "channel 2"] | None = None
    """Where the file itself puts each electrode; NaN where it does not say."""
    source: str = "the recording"
    """What messages call it."""

    def __post_init__(self) -> None:
        if self.responses.ndim != 2 or self.image_index.shape != self.responses.shape[:1]:
            raise InputError(
                f"{self.source} has responses of shape {self.responses.shape} and image indices "
                f"of shape {self.image_index.shape}. Give a row and an index a presentation."
            )
        index = self.image_index
        if index.dtype.kind not in "iu" or ((index < 0) | (index >= self.image_count)).any():
            raise InputError(
                f"{self.source} has {self.image_count} images. Give image indices that are whole "
                f"numbers from 0 to {self.image_count - 1}."
            )
        width = self.responses.shape[1]
        for name, values, count in (
            ("image ids", self.image_ids, self.image_count),
            ("channels", self.channels, width),
            ("column names", self.column_names, width),
            ("positions", self.positions_mm, width),
        ):
            if values is not None and len(values) != count:
                raise InputError(f"{self.source} has {len(values)} {name}. Give {count}.")
        for name, labels in (("image id", self.image_ids), ("channel", self.channels)):
            if twice := [label for label, count in Counter(labels).items() if count > 1]:
                raise InputError(f"{self.source} has the {name} {twice[0]!r} twice. Give it once.")

    def counts(self) -> Int[np.ndarray, "image channel"]:
        """How many values each image has on each channel."""
        return self._sum_by_image(np.isfinite(self.responses), np.int32)

    def means(self) -> Float[np.ndarray, "image channel"]:
        """The mean over repeats; NaN where there is none."""
        present = np.where(np.isfinite(self.responses), self.responses, 0)
        sums = self._sum_by_image(present, np.float64)
        with np.errstate(invalid="ignore"):
            return np.divide(sums, self.counts(), out=sums)

    def repetitions(self) -> Int[np.ndarray, "presentation"]:
        """How many earlier rows answer the same image."""
        return occurrences(self.image_index)

    def labels(self) -> tuple[str, ...]:
        """What to call each column: its channel, the file's name for it, or its place from 1."""
        if self.channels is not None:
            return tuple(map(str, self.channels))
        return self.column_names or tuple(f"column {k + 1}" for k in range(self.responses.shape[1]))

    def unusable(self) -> dict[int, str]:
        """The columns that say nothing of the images: "dead" (no values) or "constant"."""
        low = np.fmin.reduce(self.responses, axis=0)
        high = np.fmax.reduce(self.responses, axis=0)
        return {
            int(column): "dead" if np.isnan(low[column]) else "constant"
            for column in np.flatnonzero(~(low < high))
        }

    def take_channels(self, columns: Sequence[int] | np.ndarray) -> Self:
        """These columns, counted from 0, in this order."""
        picked = np.arange(self.responses.shape[1])[np.asarray(columns)]
        labels = self.labels()
        return replace(
            self,
            responses=self.responses.take(picked, axis=1),
            channels=self.channels and tuple(self.channels[k] for k in picked),
            column_names=None if self.channels else tuple(labels[k] for k in picked),
            positions_mm=None if self.positions_mm is None else self.positions_mm[picked],
        )

    def on_array(self, array_map: ArrayMap) -> Self:
        """A column for each of the map's channels, in its order; NaN for those not recorded."""
        if self.channels is None:
            raise InputError(
                f"{self.source} does not say which channel of {array_map.name} each of its "
                f"{self.responses.shape[1]} columns is. Give each column's channel with "
                f"--channels; if they are in order from 1, that is 1-{self.responses.shape[1]}."
            )
        self._check_numbering(set(self.channels), array_map)
        column_of = {channel: column for column, channel in enumerate(self.channels)}
        columns = np.array([column_of.get(channel, -1) for channel in array_map.channels])
        positions_mm = None
        if self.positions_mm is not None:
            positions_mm = np.where(columns[:, None] < 0, np.nan, self.positions_mm[columns])
            self._check_positions(positions_mm, array_map)
        return replace(
            self,
            responses=np.where(columns < 0, np.nan, self.responses.take(columns, axis=1)),
            channels=array_map.channels,
            column_names=None,
            positions_mm=positions_mm,
        )

    def _sum_by_image(self, values: np.ndarray, dtype: type) -> np.ndarray:
        from scipy.sparse import csr_array

        rows = np.arange(len(values))
        shape = (self.image_count, len(rows))
        return csr_array((np.ones(len(rows), dtype), (self.image_index, rows)), shape) @ values

    def _check_numbering(self, ours: set[int], array_map: ArrayMap) -> None:
        theirs = set(array_map.channels)
        both = (
            f"{self.source} has channels {ranges(ours)}, and {array_map.name} has {ranges(theirs)}"
        )
        shift = min(theirs) - min(ours)
        fits_if_moved = not ours <= theirs and {channel + shift for channel in ours} <= theirs
        if fits_if_moved or 0 in ours - theirs:
            raise InputError(
                f"{both}: the numbering looks shifted. Number the array's channels from 1 with "
                f"--take {min(ours)}-{min(ours) + len(theirs) - 1}, or give each column's channel "
                "with --channels."
            )
        needed = int(np.ceil(max(len(theirs) / 4, min(len(ours), len(theirs)) / 2)))
        if len(ours & theirs) < needed:
            raise InputError(
                f"{both}: {len(ours & theirs)} are in both, and {needed} are needed. Give this "
                "recording's own map, or each column's channel with --channels."
            )

    def _check_positions(self, positions_mm: np.ndarray, array_map: ArrayMap) -> None:
        known = np.isfinite(positions_mm).all(axis=1)
        if not known.any():
            return
        ours, theirs = positions_mm[known], np.array(array_map.positions_mm)[known]
        ours, theirs = ours - ours.mean(axis=0), theirs - theirs.mean(axis=0)
        left, _, right = np.linalg.svd(ours.T @ theirs)  # the best rotation, mirrored or not
        errors_mm = np.linalg.norm(ours @ left @ right - theirs, axis=1)
        if errors_mm.max() > POSITION_TOLERANCE_MM:
            channel = np.array(array_map.channels)[known][errors_mm.argmax()]
            raise InputError(
                f"The electrode positions in {self.source} contradict {array_map.name}: after the "
                f"best move, turn and mirror, channel {channel} is {errors_mm.max():.2f} mm off "
                f"(the limit is {POSITION_TOLERANCE_MM} mm). Check the map, and --channels."
            )


def occurrences(keys: np.ndarray) -> np.ndarray:
    """For each key, how many equal keys come before it."""
    order = np.argsort(keys, kind="stable")
    counts = np.empty(len(keys), np.intp)
    counts[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return counts


def ranges(numbers: Iterable[int], most: int = 8) -> str:
    """Such as "1-32, 40"."""
    ordered = np.unique(list(numbers))
    runs = np.split(ordered, np.flatnonzero(np.diff(ordered) > 1) + 1)
    texts = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return ", ".join(texts if len(texts) <= most else [*texts[: most - 2], "…", texts[-1]])
