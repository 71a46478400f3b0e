"""What the losses see of an image: the frozen trunk's features and the pixels, after jitter."""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Float

from topojax.models.resnet import IMAGE_SIZE, LAYERS, ResNet18, resized

Images = Float[jax.Array, "n side side 3"]

STAGE_ENDS = LAYERS[1::2]
PIXEL_CHANNELS = 8  # red, green, blue and zeros: tensor cores take multiples of 8
MAX_SHIFT_PX = 16
HOLE_RADIUS_PX = 24


def stage_maps(trunk: ResNet18, images: Images, dtype: DTypeLike) -> list[jax.Array]:
    """The outputs of the trunk's four stages, with 56, 28, 14 and 7 rows."""
    maps = trunk.feature_maps(resized(images, IMAGE_SIZE).astype(dtype))
    return [maps[layer] for layer in STAGE_ENDS]


def views(trunk: ResNet18, key: jax.Array, images: Images, dtype: DTypeLike) -> list[jax.Array]:
    """The four stages, then the pixels from −1 to 1."""
    images = augment(key, images)
    pixels = jnp.pad(2 * images - 1, [(0, 0)] * 3 + [(0, PIXEL_CHANNELS - 3)])
    return [*stage_maps(trunk, images, dtype), pixels.astype(dtype)]


def augment(key: jax.Array, images: Images) -> Images:
    """Differentiable changes of colour and place, and a grey hole. The key alone decides them."""
    count, side = images.shape[:2]
    colour_key, shift_key, hole_key = jax.random.split(key, 3)
    brightness, saturation, contrast = jax.random.uniform(colour_key, (3, count, 1, 1, 1))
    images = images + (brightness - 0.5) / 2
    grey = images.mean(-1, keepdims=True)
    images = grey + (images - grey) * 2 * saturation
    level = images.mean((1, 2, 3), keepdims=True)
    centred = level + (images - level) * (0.5 + contrast) - 0.5

    # A shift as two matrix products, whose gradient needs no scatter.
    index = jnp.arange(side)
    shift = jax.random.randint(shift_key, (2, count, 1), -MAX_SHIFT_PX, MAX_SHIFT_PX + 1)
    rows, columns = jax.nn.one_hot(index + shift, side, dtype=centred.dtype)
    shifted = jnp.einsum("nih,nhwc,njw->nijc", rows, centred, columns)

    near = jnp.abs(index - jax.random.randint(hole_key, (2, count, 1), 0, side)) < HOLE_RADIUS_PX
    hole = near[0, :, :, None, None] & near[1, :, None, :, None]
    return 0.5 + jnp.where(hole, 0, shifted)
