"""An array's placement beside PyTorch, on the embedded IT sheet."""

import functools
from collections.abc import Iterator

import jax
import numpy as np

import topojax as tj
from timing import SCALE, Row, Size, alone, compare, first_call


def smooth_activations(sheet: tj.Sheet, images: int) -> np.ndarray:
    """Random patterns on the sheet. Speed does not depend on their values."""
    rng = np.random.default_rng(0)
    waves = np.cos(rng.normal(0, 1.5, (64, 2)) @ sheet.positions_mm.T + rng.uniform(0, 7, (64, 1)))
    patterns = np.float32(rng.normal(size=(images, 64))) @ np.float32(waves)
    return np.maximum(patterns, 0, out=patterns)


def placement(images: int) -> list[Row]:
    model, array = tj.load_model(), tj.load_array("8x8")
    activations = smooth_activations(model.sheet, images)
    subject = tj.Subject.sample(jax.random.key(0), model, array)
    recording = subject.record(jax.random.key(1), subject.clean_responses(activations))
    ours = functools.partial(tj.place, activations, model.sheet, recording, array)
    first = first_call(ours)

    from torch_placement import torch_place

    places_mm = (model.sheet.positions_mm, np.array(array.positions_mm))
    theirs = functools.partial(torch_place, activations, recording.means(), *places_mm)
    for site_mm in (first.result.site_mm, theirs()[0]):
        np.testing.assert_allclose(site_mm, subject.site_mm, atol=0.1)
    name = f"placement of an 8 × 8 array, {images:,} images"
    return compare(name, ours, {"PyTorch, same algebra": theirs}, first, images, "images")


def rows(size: Size) -> Iterator[Row]:
    yield from alone(placement, 400 * SCALE[size])


if __name__ == "__main__":
    from run import main

    main(["placement"])
