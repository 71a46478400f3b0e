"""The training photos: their classes, how often each is drawn, and their pixels."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int, UInt8

from topojax.core.checks import one_of
from topojax.core.progress import track
from topojax.data.categories import class_of_each
from topojax.data.image_sets import ImageSet
from topojax.generators.embedded import check_class_names
from topojax.training.generator.options import GeneratorOptions
from topojax_hardware import InputError

SIDE = 128
MAX_PHOTOS = 50_000  # their pixels and features take 10 GB
FAVOUR = 2


@dataclass(frozen=True)
class Photos:
    """Photo i gives two examples: 2i is itself, and 2i + 1 is its mirror image."""

    classes: tuple[str, ...]
    pixels: UInt8[np.ndarray, "photo 128 128 3"]
    labels: Int[np.ndarray, "example"]
    odds: Float[np.ndarray, "example"]


def read_photos(images: ImageSet, options: GeneratorOptions) -> Photos:
    """A class is drawn in proportion to the square root of its number of photos."""
    names = class_of_each(images)
    for name in (*options.left_out, *options.favoured):
        one_of("class", name, sorted(set(names)))
    kept = [index for index, name in enumerate(names) if name not in options.left_out]
    if not 2 <= len(kept) <= MAX_PHOTOS:
        raise InputError(
            f"{images.source} has {len(kept):,} photos to train on. Give 2 to {MAX_PHOTOS:,}."
        )
    classes, labels, counts = np.unique(
        np.take(names, kept), return_inverse=True, return_counts=True
    )
    check_class_names(classes.tolist())
    class_odds = np.sqrt(counts) * np.where(np.isin(classes, options.favoured), FAVOUR, 1)
    labels = labels.repeat(2).astype(np.int32)
    odds = (class_odds / counts)[labels]
    # Stretched, since the generator would learn to draw any padding.
    squares = (
        images.stretched(index, SIDE)[0] for index in track(kept, "reading photos", len(kept))
    )
    pixels = np.fromiter(squares, np.dtype((np.uint8, (SIDE, SIDE, 3))))
    return Photos(tuple(classes.tolist()), pixels, labels, (odds / odds.sum()).astype(np.float32))
