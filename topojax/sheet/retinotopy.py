"""Where units start: each near the part of the image that it sees."""

import jax
import numpy as np
from jaxtyping import Float

from topojax.core.checks import numpy_rng, one_of, whole

_SIDES_MM_AND_OVERLAPS = {
    "layer1.0": (4.0, 0.1),
    "layer1.1": (4.0, 0.1),
    "layer2.0": (24.5, 0.2),
    "layer2.1": (24.5, 0.2),
    "layer3.0": (20.0, 0.4),
    "layer3.1": (16.0, 0.4),
    "layer4.0": (10.0, 0.8),
    "layer4.1": (10.0, 0.8),
}
SIDES_MM = {layer: side_mm for layer, (side_mm, _) in _SIDES_MM_AND_OVERLAPS.items()}
"""The side of each block's square sheet, at the macaque scale of the released TDANNs."""
OVERLAPS = {layer: overlap for layer, (_, overlap) in _SIDES_MM_AND_OVERLAPS.items()}
"""The share of its width that a tile has in common with the next, at every image size."""
JITTER_SD_MM = 0.3


def tile_mm(layer: str, rows: int) -> float:
    """The width of the tile that one place of a feature map covers, and of a neighbourhood."""
    one_of("layer", layer, SIDES_MM)
    return SIDES_MM[layer] / (1 + (whole("rows", rows) - 1) * (1 - OVERLAPS[layer]))


def retinotopic_positions(
    key: jax.Array, layer: str, channels: int, rows: int
) -> Float[np.ndarray, "channel row column 2"]:
    """Each unit anywhere in its tile, then jittered. x follows the column, and y the row."""
    rng, width_mm = numpy_rng(key), tile_mm(layer, rows)
    edges_mm = np.linspace(0, SIDES_MM[layer] - width_mm, rows)
    shape = (whole("channels", channels), rows, rows, 2)
    tiled = np.stack(np.meshgrid(edges_mm, edges_mm), -1) + rng.uniform(0, width_mm, shape)
    jittered = tiled + rng.normal(0, JITTER_SD_MM, shape)
    units = (0, 1, 2)
    fractions = (jittered - jittered.min(units)) / np.ptp(jittered, units)
    return (tiled.min(units) + fractions * np.ptp(tiled, units)).astype(np.float32)
