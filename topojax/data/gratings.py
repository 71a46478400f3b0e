"""The sine gratings on which orientation is measured and early layers are laid out."""

import numpy as np
from jaxtyping import Float

ORIENTATIONS_DEG = np.arange(8) * 22.5
"""Of the stripes, anticlockwise from horizontal as seen on a screen."""
CYCLES_AT_224_PX = np.linspace(5.5, 110, 9)[:-1]
PHASES = np.arange(5) * 2 * np.pi / 5
SHAPE = (len(ORIENTATIONS_DEG), len(CYCLES_AT_224_PX), len(PHASES), 2)
"""Orientation, frequency, phase and colour: black and white, then red and cyan."""


def gratings(size: int) -> Float[np.ndarray, "640 size size 3"]:
    """Images in [0, 1], in the order of `SHAPE`. A period has as many pixels at every size."""
    down, across = np.mgrid[:size, :size].astype(np.float32) / 224
    images = np.empty((*SHAPE, size, size, 3), np.float32)
    for index, angle in enumerate(np.deg2rad(ORIENTATIONS_DEG)):
        along_normal = across * np.sin(angle) + down * np.cos(angle)
        turns = np.multiply.outer(CYCLES_AT_224_PX, along_normal)[:, None]
        wave = 0.5 + 0.5 * np.sin(2 * np.pi * turns + PHASES[:, None, None])
        images[index] = wave[:, :, None, :, :, None]
        images[index, :, :, 1, :, :, 1:] = 1 - wave[..., None]
    return images.reshape(-1, size, size, 3)
