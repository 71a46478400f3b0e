"""Training images, and the batches of a run."""

import hashlib
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import grain
import numpy as np

from topojax.data.categories import class_of_each
from topojax.data.image_sets import ImageSet, open_images
from topojax.training.splits import training_split
from topojax.training.workers import packed, prefetched
from topojax_hardware import InputError

MAX_IMAGES = 20_000_000
MAX_REPLACEMENTS = 20


class Batch(NamedTuple):
    """One process's rows of a batch, and why any image had to be replaced."""

    arrays: dict[str, np.ndarray]
    unreadable: list[str]


@dataclass(frozen=True)
class Photos:
    """The images of several sets in a row. Sets never share a class."""

    sets: tuple[ImageSet, ...]
    labels: np.ndarray
    class_count: int

    @classmethod
    def open(cls, paths: Sequence[str], labelled: bool = False) -> Self:
        resolved = [Path(path).expanduser().resolve() for path in paths]
        for index, path in enumerate(resolved):
            for other in resolved[:index]:
                if path.is_relative_to(other) or other.is_relative_to(path):
                    raise InputError(f"{other} and {path} overlap. Give each image once.")
        sets = tuple(training_split(open_images(path, MAX_IMAGES)) for path in resolved)
        if not labelled:
            return cls(sets, np.zeros(sum(map(len, sets)), np.int32), 0)
        classes: dict[tuple[int, str], int] = {}
        labels = []
        for number, images in enumerate(sets):
            labels += [classes.setdefault((number, n), len(classes)) for n in class_of_each(images)]
        if len(classes) < 2:
            raise InputError(f"{paths[0]} has one class. Give two or more, a subfolder each.")
        return cls(sets, np.array(labels, np.int32), len(classes))

    def __len__(self) -> int:
        return len(self.labels)

    def fingerprint(self) -> str:
        """Of the names alone: reading a million files again would take an hour."""
        digest = hashlib.sha256()
        for images in self.sets:
            digest.update("\0".join(images.names).encode(errors="surrogateescape") + b"\n")
        return digest.hexdigest()

    def read(self, indices: Sequence[int], side: int) -> Batch:
        """Each image stretched to a square. One that cannot be read gives its place to another."""
        ends = np.cumsum([len(images) for images in self.sets])
        pixels = np.empty((len(indices), side, side, 3), np.uint8)
        aspects, labels = np.empty(len(indices), np.float32), np.empty(len(indices), np.int32)
        unreadable = []
        for row, index in enumerate(indices):
            for attempt in range(MAX_REPLACEMENTS):
                which = np.searchsorted(ends, index, side="right")
                try:
                    pixels[row], aspects[row] = self.sets[which].stretched(
                        index - ends[which], side
                    )
                    break
                except InputError as error:
                    unreadable.append(str(error))
                    index = int(np.random.default_rng([index, attempt]).integers(len(self)))
            else:
                raise InputError(
                    f"{MAX_REPLACEMENTS} images in a row cannot be read, so the disk or the whole "
                    f"set is at fault. The last: {unreadable[-1]}"
                )
            labels[row] = self.labels[index]
        return Batch({"pixels": pixels, "aspects": aspects, "labels": labels}, unreadable)

    def batches(
        self, seed: int, batch_size: int, steps: range, rows: slice, side: int, workers: int
    ) -> Generator[Batch, None, None]:
        """The `rows` of each step's batch. They depend on the seed and the step, and nothing else.

        Args:
            workers: Processes that decode. With 0, threads of this one do.
        """
        epochs = steps.stop * batch_size // len(self) + 1
        order = grain.MapDataset.range(len(self)).shuffle(seed).repeat(epochs).batch(batch_size)
        sent = replace(self, sets=tuple(map(packed, self.sets)))
        read = order[steps.start : steps.stop].map(lambda all: sent.read(all[rows], side))
        return prefetched(read, workers)
