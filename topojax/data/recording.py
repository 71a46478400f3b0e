"""A lab's responses to images, whatever file they came from."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int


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
    source: str = "the recording"
    """What messages call it."""

    def counts(self) -> Int[np.ndarray, "image channel"]:
        """How many values each image has on each channel."""
        counts = np.zeros((self.image_count, self.responses.shape[1]), np.int32)
        np.add.at(counts, self.image_index, np.isfinite(self.responses))
        return counts

    def means(self) -> Float[np.ndarray, "image channel"]:
        """The mean over repeats; NaN where there is none."""
        counts = self.counts()
        sums = np.zeros(counts.shape)
        np.add.at(sums, self.image_index, np.nan_to_num(self.responses))
        return np.where(counts > 0, sums / np.maximum(counts, 1), np.nan)
