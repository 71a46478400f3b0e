"""Give a ResNet-18's units positions, and the neighbourhoods that training will use."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Float

from topojax.core.batches import result_array
from topojax.core.checks import check_key, instance, numpy_rng, whole
from topojax.core.progress import stage, track
from topojax.data.gratings import gratings
from topojax.data.image_sets import ImageSet
from topojax.models.files import POSITIONS, WEIGHTS, save_model
from topojax.models.resnet import (
    IMAGE_SIZE,
    LAYERS,
    Classifier,
    ResNet18,
    block_shape,
    checked_image_size,
    depth,
)
from topojax.models.tdann import TDANN
from topojax.sheet.loss import spatial_loss
from topojax.sheet.neighbourhoods import neighbourhoods
from topojax.sheet.retinotopy import retinotopic_positions, tile_mm
from topojax.sheet.swaps import swap_rounds
from topojax.training.neighbourhood_files import NEIGHBOURHOODS, Members, save_neighbourhoods
from topojax_hardware import InputError
from topojax_hardware.files import PathLike, new_entries, save_json

SUMMARY = "layout.json"
FILES = (POSITIONS, WEIGHTS, NEIGHBOURHOODS, SUMMARY)
FORMAT_VERSION = 1

PHOTO_LAYERS = LAYERS[4:]
ROUNDS, MAX_ROUNDS = 100, 10_000
PHOTOS, MIN_PHOTOS, MAX_PHOTOS = 1000, 32, 5000
SCORED_MEMBERS, SCORED_UNITS = 128, 2**15
"""The loss is reported on so many units of a neighbourhood, and so many in all."""


@dataclass(frozen=True)
class Layout:
    """A TDANN, each block's neighbourhoods, and what its swaps did."""

    model: TDANN = field(repr=False)
    neighbourhoods: dict[str, Members] = field(repr=False)
    summary: dict[str, Any]
    """As in layout.json. A swapped block has `loss_before` and `loss_after` under `layers`."""
    fc: nnx.Linear | None = field(default=None, repr=False)


def lay_out(
    key: jax.Array,
    trunk: ResNet18,
    images: ImageSet | None = None,
    *,
    image_size: int = IMAGE_SIZE,
    layers: Sequence[str] = LAYERS,
    image_count: int = PHOTOS,
    rounds: int = ROUNDS,
) -> Layout:
    """Start every block retinotopic, and swap the units of `layers` to lower the spatial loss.

    Correlations come from gratings or, in layers 3 and 4, from up to `image_count` of `images`.
    """
    check_key(key)
    instance("trunk", trunk, ResNet18, "a ResNet-18, such as load_resnet()")
    image_size = checked_image_size(image_size)
    rounds = whole("The number of rounds", rounds, high=MAX_ROUNDS)
    layers = sorted({layers} if isinstance(layers, str) else set(layers), key=depth)
    on_photos = [layer for layer in layers if images is not None and layer in PHOTO_LAYERS]
    photos_key, *keys = jax.random.split(key, 1 + 3 * len(LAYERS))
    start_keys, squares_keys, swap_keys = (
        dict(zip(LAYERS, keys[part::3], strict=True)) for part in range(3)
    )
    photos = None if images is None else _draw_photos(photos_key, images, image_count, on_photos)

    positions_mm, members, blocks = {}, {}, {}
    for layer in track(LAYERS, "drawing neighbourhoods", len(LAYERS)):
        channels, rows, _ = block_shape(layer, image_size)
        positions_mm[layer] = retinotopic_positions(start_keys[layer], layer, channels, rows)
        width_mm, flat_mm = tile_mm(layer, rows), positions_mm[layer].reshape(-1, 2)
        members[layer] = neighbourhoods(squares_keys[layer], flat_mm, width_mm)
        blocks[layer] = {
            "swapped": layer in layers,
            "units": len(flat_mm),
            "width_mm": width_mm,
            "neighbourhoods": len(members[layer]),
            "members": members[layer].shape[1],
        }

    model = TDANN.of(trunk, positions_mm)
    on_gratings = [layer for layer in layers if layer not in on_photos]
    for shown, stimuli in ((on_gratings, None), (on_photos, photos)):
        seen = responses(model, stimuli, shown) if shown else {}
        for layer in shown:
            activations, start_mm = seen.pop(layer), positions_mm[layer]
            flat_mm = start_mm.reshape(-1, 2)
            swaps = swap_rounds(swap_keys[layer], activations, flat_mm, blocks[layer]["width_mm"])
            for order in track(islice(swaps, rounds), f"swapping {layer}", rounds):
                units = np.asarray(order)
            blocks[layer]["stimuli"] = "gratings" if stimuli is None else "photos"
            blocks[layer]["images"] = len(activations)
            blocks[layer] |= _measures("before", activations, start_mm, members[layer])
            # Swaps change which units are in a square, and not which places are.
            members[layer] = units[members[layer]]
            positions_mm[layer] = flat_mm[np.argsort(units)].reshape(start_mm.shape)
            blocks[layer] |= _measures("after", activations, positions_mm[layer], members[layer])

    summary = {"format": "topojax-layout", "version": FORMAT_VERSION, "image_size": image_size}
    summary |= {"rounds": rounds, "layers": blocks}
    fc = trunk.fc if isinstance(trunk, Classifier) else None
    return Layout(TDANN.of(trunk, positions_mm), members, summary, fc)


def responses(
    model: TDANN, photos: ImageSet | None, layers: Sequence[str]
) -> dict[str, Float[np.ndarray, "image unit"]]:
    """To `photos`, or else to gratings. They are kept in bfloat16, which halves their memory."""
    images = gratings(model.image_size) if photos is None else photos
    shapes = {layer: (len(images), int(np.prod(model.shape_of(layer)))) for layer in layers}
    seen = {layer: result_array(shape, jnp.bfloat16) for layer, shape in shapes.items()}
    with stage("gratings" if photos is None else "photos"):
        for rows, part in model.stream(images, layers):
            for layer in layers:
                seen[layer][rows] = part.pop(layer)
    return seen


def neighbourhood_loss(
    activations: Float[np.ndarray, "image unit"], positions_mm: np.ndarray, members: Members
) -> float:
    """The mean (1 − Corr(r, D)) / 2 of the first neighbourhoods, which are in random order."""
    scored = members[:, :SCORED_MEMBERS]
    scored = scored[: SCORED_UNITS // scored.shape[1]]
    losses = [spatial_loss(activations.take(units, 1), positions_mm[units]) for units in scored]
    return float(np.mean(losses)) / 2


def save_layout(layout: Layout, folder: PathLike) -> None:
    """Write a folder that `load_model` and `load_neighbourhoods` read."""
    with new_entries(folder, FILES) as scratch:
        save_model(layout.model, scratch, layout.fc)
        save_neighbourhoods(layout.neighbourhoods, scratch)
        save_json(scratch / SUMMARY, layout.summary)


def _draw_photos(key: jax.Array, images: ImageSet, count: int, layers: Sequence[str]) -> ImageSet:
    instance("images", images, ImageSet, "open_images(folder)")
    count = whole("The image count", count, MIN_PHOTOS, MAX_PHOTOS)
    if len(images) < MIN_PHOTOS:
        raise InputError(f"{images.source} has {len(images)} images. Give {MIN_PHOTOS} or more.")
    if not layers:
        raise InputError(
            f"The images of {images.source} would go unused: only {', '.join(PHOTO_LAYERS)} are "
            "laid out on photos. Swap one of those, or leave out the images."
        )
    photos = images.take(np.sort(numpy_rng(key).permutation(len(images))[:count]))
    photos.check()
    return photos


def _measures(
    when: str, activations: np.ndarray, positions_mm: np.ndarray, members: Members
) -> dict[str, float | None]:
    return {
        f"loss_{when}": neighbourhood_loss(activations, positions_mm.reshape(-1, 2), members),
        f"retinotopy_{when}": _retinotopy(positions_mm),
    }


def _retinotopy(positions_mm: Float[np.ndarray, "channel row column 2"]) -> float | None:
    """The mean correlation of x with the column and of y with the row, if there are several."""
    if positions_mm.shape[1] == 1:
        return None
    _, rows, columns = np.indices(positions_mm.shape[:3]).reshape(3, -1)
    x_mm, y_mm = positions_mm.reshape(-1, 2).T
    return float(np.corrcoef(x_mm, columns)[0, 1] + np.corrcoef(y_mm, rows)[0, 1]) / 2
