"""Show a model many images, when the activations of all its blocks would not fit in memory."""

from collections.abc import Iterator, Sequence

import numpy as np

from topojax.core.progress import quiet, track
from topojax.data.image_sets import ImageSet
from topojax.models.tdann import TDANN

IMAGES_AT_ONCE = 63
"""All eight blocks take 3 MB an image at 224 px."""

Images = ImageSet | np.ndarray
"""Files, 8-bit pixels, or pixels in [0, 1]."""


def shown_in_parts(
    model: TDANN, images: Images, layers: Sequence[str]
) -> Iterator[tuple[range, dict[str, np.ndarray]]]:
    """Each part's rows, and its activations."""
    starts = range(0, len(images), IMAGES_AT_ONCE)
    for start in track(starts, "showing images", len(starts)):
        rows = range(len(images))[start:][:IMAGES_AT_ONCE]
        if isinstance(images, ImageSet):
            pixels = images.take(rows).read(model.image_size)
        else:
            pixels = images[rows]
        if pixels.dtype == np.uint8:
            pixels = pixels / np.float32(255)
        with quiet():
            seen = model.activations(pixels, layers)
        yield rows, {layer: np.asarray(values) for layer, values in seen.items()}
