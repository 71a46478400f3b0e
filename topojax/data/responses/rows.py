"""Which image each row answers, and the rows' canonical order."""

from dataclasses import dataclass

import numpy as np

from topojax.data.recording import occurrences
from topojax.data.responses.options import ReadOptions
from topojax.data.responses.stack import (
    IMAGE_NUMBER,
    MATRIX_PART,
    MAX_ROWS,
    REPETITION,
    STIMULUS,
    Labels,
    natural_codes,
    texts,
    whole_numbers,
)
from topojax_hardware import InputError
from topojax_hardware.checks import listed


@dataclass(frozen=True)
class Rows:
    order: np.ndarray
    """The file's rows to keep: by image, then by repetition or else as the file has them."""
    index: np.ndarray
    count: int
    ids: tuple[str, ...] | None
    twins: tuple[int, ...] = ()
    """The places in `order` of rows whose image and repetition the next row has too."""

    def name(self, index: int) -> str:
        return repr(self.ids[index]) if self.ids else str(index + 1)


def _image_label(labels: Labels, options: ReadOptions) -> tuple[str | None, bool]:
    """What says which image was shown, and whether it holds places from 1 rather than ids."""
    if options.image_number is not None:
        return options.image_number, True
    if name := options.stimulus or labels.find(*STIMULUS):
        return name, False
    return labels.find(*IMAGE_NUMBER), True


def identify_rows(
    labels: Labels, options: ReadOptions, axis: str, length: int, image_count: int | None
) -> Rows:
    name, numbered = _image_label(labels, options)
    if name is None:
        if axis == "presentation":
            raise InputError(
                "it does not say which image each presentation shows. Name the ids with "
                f"--stimulus, or their places with --image-number. It has {listed(labels.names)}."
            )
        if image_count not in (None, length):
            raise InputError(
                f"it has responses to {length:,} images, and there are {image_count:,} images. "
                "Without ids they pair by order, so give the same number, and check the axes."
            )
        return Rows(np.arange(length), np.arange(length), length, None)
    values = labels.vector(name, length, f"{axis}s")
    ids = None
    if numbered:
        index = _places(values, name, image_count)
        count = image_count or int(index.max()) + 1
    else:
        distinct, index = natural_codes(words := texts(values))
        if "" in distinct:
            raise InputError(
                f"{name} is blank for {axis} {list(words).index('') + 1}. Give each an image id."
            )
        ids, count = tuple(distinct), len(distinct)
    repetition = labels.first(REPETITION, length, "rows") if axis == "presentation" else None
    if repetition is not None:
        repeat = natural_codes(texts(repetition))[1]
    else:
        repeat = occurrences(index) if axis == "presentation" else np.zeros_like(index)
    order = np.lexsort((repeat, index))
    order = order[index[order] >= 0]
    twins = np.flatnonzero((np.diff(index[order]) == 0) & (np.diff(repeat[order]) == 0))
    if len(twins) and axis == "image":
        raise InputError(
            f"the image {texts(values)[order[twins[0]]]!r} is twice on the image axis. Give each "
            "its own id or, if these are repeats, call that axis presentation in --axes."
        )
    return Rows(order, index[order], count, ids, tuple(twins))


def _places(values: np.ndarray, name: str, image_count: int | None) -> np.ndarray:
    """From 0, with -1 for the rows that a column of a trial matrix leaves to another image set."""
    numbers = whole_numbers(values, name)
    last, limit = numbers.max(), image_count or MAX_ROWS
    if last > limit:
        raise InputError(
            f"{name} goes up to {last:,}, past the {limit:,} images. Give the images that were "
            "shown or, if these are ids, use --stimulus."
        )
    if numbers.min() == 0 and (not MATRIX_PART.fullmatch(name) or last in (0, limit - 1)):
        raise InputError(f"{name} runs from 0 to {last:,}. Count the images from 1.")
    if image_count not in (None, last):
        raise InputError(
            f"{name} goes up to {last:,}, and there are {image_count:,} images. They pair by "
            "order, so give only the images that it counts."
        )
    return numbers - 1
