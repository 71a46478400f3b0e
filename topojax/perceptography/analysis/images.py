"""Measures of images: feature distance, motion energy and a classifier's labels."""

import functools
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy import fft

from topojax.perceptography.analysis.inference import ROUNDING, Found

LAYERS = ("layer1.1", "layer2.1", "layer3.1", "layer4.1")
SIDE = 64
"""Images are scaled to this for motion energy, and to compare those of different searches."""
CYCLES, DIRECTIONS = (2, 4, 8, 16), 4
"""Of the Gabor filters: 0.25 to 2 cycles a degree, for the paper's image of 8°."""
LUMA = np.array([0.2126, 0.7152, 0.0722], np.float32)
LEAST_CONFIDENCE = 0.05
NATURAL_CHANGE, NATURAL_NEW_CONFIDENCE = 0.1, 0.2

Images = Float[np.ndarray, "image height width 3"]


def feature_changes(model: Any, images: Images) -> Float[np.ndarray, "image feature"]:
    """Each image's change from the first, in each channel's mean and SD over space.

    The squared distance of two rows is the Fréchet distance of the images' features with diagonal
    covariances, averaged over layers, each in units of the first image's mean square.
    """
    parts = []
    for layer, units in model.activations(images, LAYERS).items():
        maps = np.asarray(units).reshape(len(images), model.shape_of(layer)[0], -1)
        moments = np.c_[maps.mean(-1), maps.std(-1)].astype(float)
        parts.append((moments - moments[0]) / max(np.linalg.norm(moments[0]), ROUNDING))
    return np.hstack(parts) / np.sqrt(len(parts))


def difference_map(seed: np.ndarray, image: np.ndarray) -> Float[np.ndarray, "height width"]:
    """Each pixel's root mean square change over the colours."""
    return np.sqrt(np.mean((image - seed) ** 2, -1))


def motion_energy(seed: np.ndarray, shown: Images) -> Float[np.ndarray, "image"]:
    """Adelson and Bergen's opponent energy for the step from `seed` to each image.

    In space the filters are quadrature Gabors. In time they have two taps, a quarter of a cycle
    apart. So a change of contrast in place has none, and the step back has as much.
    """

    def filtered(image: np.ndarray) -> np.ndarray:
        return fft.ifft2(fft.fft2(image @ LUMA) * _gabors(len(image)))

    before = filtered(seed)
    return np.array(
        [
            np.abs(np.abs(before + 1j * after) ** 2 - np.abs(before - 1j * after) ** 2).mean()
            for after in map(filtered, shown)
        ],
        float,
    )


@functools.cache
def _gabors(side: int) -> Float[np.ndarray, "filter height width"]:
    """Their spectra, each about an octave and a half wide."""
    cycles = fft.fftfreq(side, 1 / side)
    plane = cycles + 1j * cycles[:, None]
    turns = np.exp(1j * np.pi * np.arange(DIRECTIONS) / DIRECTIONS)
    centres = np.outer(CYCLES, turns).reshape(-1, 1, 1)
    spectra = np.exp(-0.5 * (np.abs(plane / centres - 1) / 0.4) ** 2)
    return (spectra * (plane != 0)).astype(np.float32)


def compare_labels(seed: np.ndarray, image: np.ndarray) -> Found:
    """The paper's label overlap and naturalness, from two images' class probabilities."""
    before, after = (
        np.flatnonzero(each >= min(LEAST_CONFIDENCE, each.max())) for each in (seed, image)
    )
    main, added = seed.argmax(), np.setdiff1d(after, before)
    steady = abs(image[main] - seed[main]) < NATURAL_CHANGE * seed[main]
    return {
        "main_label": main,
        "seed_confidence": seed[main],
        "confidence": image[main],
        "seed_labels": before,
        "labels": after,
        "added": added,
        "shared": 1 - len(added) / len(after),
        "natural": bool(steady and not (image[added] > NATURAL_NEW_CONFIDENCE).any()),
    }
