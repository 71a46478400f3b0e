"""Training images: data sets as they unpack, their classes, and the batches of a run."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import grain
import numpy as np

from topojax.data.image_sets import ImageSet, open_images
from topojax_hardware import InputError

MAX_IMAGES = 20_000_000
MAX_REPLACEMENTS = 20
TRAINING_SPLITS = ("train", "training")
OTHER_SPLITS = ("val", "valid", "validation", "test", "testing")


class Batch(NamedTuple):
    """One process's rows of a batch, and why any image had to be replaced."""

    arrays: dict[str, np.ndarray]
    unreadable: list[str]


@dataclass(frozen=True)
class Photos:
    """The images of several sets in a row. Sets never share a class."""

    sets: tuple[ImageSet, ...]
    labels: np.ndarray
    classes: tuple[str, ...]

    @classmethod
    def open(cls, paths: Sequence[str], labelled: bool = False) -> Self:
        resolved = [Path(path).expanduser().resolve() for path in paths]
        for index, path in enumerate(resolved):
            for other in resolved[:index]:
                if path.is_relative_to(other) or other.is_relative_to(path):
                    raise InputError(f"{other} and {path} overlap. Give each image once.")
        sets = tuple(training_split(open_images(path, MAX_IMAGES)) for path in resolved)
        classes: dict[str, int] = {}
        labels = [
            classes.setdefault(f"{number}/{class_of(name)}", len(classes))
            for number, images in enumerate(sets)
            for name in images.names
        ]
        for images in sets if labelled else ():
            check_classes(images)
        return cls(sets, np.array(labels, np.int32), tuple(classes))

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
    ) -> Iterator[Batch]:
        """The `rows` of each step's batch. They depend on the seed and the step, and nothing else.

        Args:
            workers: Processes that decode. With 0, threads of this one do.
        """
        epochs = steps.stop * batch_size // len(self) + 1
        order = grain.MapDataset.range(len(self)).shuffle(seed).repeat(epochs).batch(batch_size)
        read: Any = order[steps.start : steps.stop].map(lambda all: self.read(all[rows], side))
        ahead = 0 if workers else 2
        read = read.to_iter_dataset(
            grain.ReadOptions(num_threads=ahead, prefetch_buffer_size=ahead)
        )
        with closing(iter(read.mp_prefetch(grain.MultiprocessingOptions(workers)))) as batches:
            yield from batches


def class_of(name: str) -> str:
    return name.rpartition("/")[0]


def check_classes(images: ImageSet) -> None:
    classes = {class_of(name) for name in images.names}
    if len(classes) < 2 or "" in classes:
        raise InputError(
            f"{images.source} does not have one subfolder a class, for two or more classes: "
            f"{min(images.names, key=class_of)} lies in {min(classes) or 'its top folder'}. "
            "Sort the images into subfolders."
        )


def training_split(images: ImageSet) -> ImageSet:
    """Only what lies under `train`, where a set has its own splits.

    A class called train, as ecoset has, is told from a split by the folders beside it.
    """
    folders = {tuple(class_of(name).lower().split("/")) for name in images.names}
    for level in range(max(map(len, folders))):
        here = {folder[level] for folder in folders if len(folder) > level}
        if here & set(TRAINING_SPLITS) and (here & set(OTHER_SPLITS) or len(here) == 1):
            if (here & set(OTHER_SPLITS)) and len(here) > len(OTHER_SPLITS) + len(TRAINING_SPLITS):
                raise InputError(
                    f"{images.source} has folders called train and test or val among {len(here)} "
                    "others, which may be splits or classes. Give the train folder, or rename them."
                )
            parts = (name.lower().split("/")[:-1][level:] for name in images.names)
            return images.take(i for i, at in enumerate(parts) if at and at[0] in TRAINING_SPLITS)
    return images
