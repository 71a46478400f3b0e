"""SimCLR's augmentations, on the device and a batch at a time."""

import einops
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, UInt8

from topojax.training.config import TrainConfig

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
CROP_ASPECTS = (3 / 4, 4 / 3)
CROP_TRIES = 10
BLUR_SD_AT_224_PX = (0.1, 2.0)

Images = Float[jax.Array, "n height width 3"]


def augment(
    key: jax.Array,
    pixels: UInt8[jax.Array, "image side side 3"],
    aspects: Float[jax.Array, "image"],
    size: int,
    config: TrainConfig,
) -> Images:
    """`config.views` random views of each image in turn, in [0, 1].

    Args:
        pixels: Whole images, each stretched to a square.
        aspects: Their true width over height, so that crops have the shapes that they should.
    """
    crop_key, flip_key, colour_key, grey_key, blur_key = jax.random.split(key, 5)
    images = pixels / np.float32(255)
    if config.mosaics:
        images, aspects = _with_mosaics(images), aspects.at[::4].set(1)
    count, side = len(images) * config.views, images.shape[1]

    start, extent = crop_boxes(crop_key, aspects.repeat(config.views), config.min_crop_area)
    rows, columns = (resampling(start[:, i], extent[:, i], side, size) for i in (0, 1))
    columns = jnp.where(_chosen(flip_key, 0.5, count)[..., 0], columns[:, ::-1], columns)
    rows, columns = (m.reshape(len(images), config.views, size, side) for m in (rows, columns))
    x = jnp.einsum("nvih,nhwc,nvjw->nvijc", rows, images, columns).reshape(count, size, size, 3)

    if config.colour_probability:
        x = jitter(colour_key, x, config.colour_jitter, config.colour_probability)
    if config.grey_probability:
        x = jnp.where(_chosen(grey_key, config.grey_probability, count), grey(x), x)
    if config.blur_probability:
        choice_key, width_key = jax.random.split(blur_key)
        low, high = np.multiply(BLUR_SD_AT_224_PX, size / 224)
        sd_px = jax.random.uniform(width_key, (count,), x.dtype, low, high)
        x = blur(x, sd_px * _chosen(choice_key, config.blur_probability, count).ravel())
    return x


def crop_boxes(key: jax.Array, aspects: jax.Array, min_area: float) -> tuple[jax.Array, jax.Array]:
    """Random (top, left) and (height, width) as shares of each image's own.

    The first of ten draws that fits is taken, or else the largest centred box of an allowed shape.
    """
    area_key, shape_key, place_key = jax.random.split(key, 3)
    draws = (len(aspects), CROP_TRIES)
    area = jax.random.uniform(area_key, draws, aspects.dtype, min_area, 1)
    shape = jnp.exp(jax.random.uniform(shape_key, draws, aspects.dtype, *np.log(CROP_ASPECTS)))
    stretch = shape / aspects[:, None]
    extents = jnp.sqrt(jnp.stack([area / stretch, area * stretch], -1))
    fits = (extents <= 1).all(-1)
    drawn = jnp.take_along_axis(extents, fits.argmax(1)[:, None, None], 1)[:, 0]
    least_stretch = jnp.clip(aspects, *CROP_ASPECTS) / aspects
    largest = jnp.minimum(jnp.stack([1 / least_stretch, least_stretch], -1), 1)
    found = fits.any(1, keepdims=True)
    extent = jnp.where(found, drawn, largest)
    place = jnp.where(found, jax.random.uniform(place_key, extent.shape, extent.dtype), 0.5)
    return place * (1 - extent), extent


def resampling(
    start: jax.Array, extent: jax.Array, side: int, size: int
) -> Float[jax.Array, "n size side"]:
    """Matrices that cut a stretch out of `side` pixels and scale it to `size`, without aliasing."""
    step = (extent * side / size)[:, None, None]
    centres = start[:, None, None] * side + step * (np.arange(size, dtype="f4")[:, None] + 0.5)
    gaps = jnp.abs(centres - (np.arange(side, dtype="f4") + 0.5)) / jnp.maximum(step, 1)
    weights = jnp.maximum(1 - gaps, 0)
    return weights / weights.sum(-1, keepdims=True)


def jitter(key: jax.Array, x: Images, strengths: tuple[float, ...], probability: float) -> Images:
    """Brightness, contrast, saturation and hue, in one random order for the batch."""
    choice_key, amount_key, order_key = jax.random.split(key, 3)
    amounts = jax.random.uniform(amount_key, (4, len(x), 1, 1, 1), x.dtype, -1, 1)
    amounts *= jnp.array(strengths, x.dtype).reshape(4, 1, 1, 1, 1)
    amounts *= _chosen(choice_key, probability, len(x))
    changes = [
        lambda x: _away_from(0, x, amounts[0]),
        lambda x: _away_from(grey(x).mean((1, 2), keepdims=True), x, amounts[1]),
        lambda x: _away_from(grey(x), x, amounts[2]),
        lambda x: turn_hue(x, amounts[3]),
    ]
    order = jax.random.permutation(order_key, 4)
    return jax.lax.fori_loop(0, 4, lambda turn, x: jax.lax.switch(order[turn], changes, x), x)


def grey(x: Images) -> Float[jax.Array, "n height width 1"]:
    red, green, blue = jnp.split(x * LUMA, 3, -1)
    return red + green + blue


def turn_hue(x: Images, turns: jax.Array) -> Images:
    """Shift the hue of HSV, keeping saturation and value."""
    red, green, blue = jnp.split(x, 3, -1)
    value = jnp.maximum(jnp.maximum(red, green), blue)
    chroma = value - jnp.minimum(jnp.minimum(red, green), blue)
    sixths = jnp.where(
        value == red,
        green - blue,
        jnp.where(value == green, 2 * chroma + blue - red, 4 * chroma + red - green),
    ) / jnp.where(chroma > 0, chroma, 1)
    sector = sixths + 6 * turns + np.array([5, 3, 1], np.float32)
    sector -= 6 * jnp.floor(sector / 6)
    return value - chroma * jnp.clip(jnp.minimum(sector, 4 - sector), 0, 1)


def blur(x: Images, sd_px: Float[jax.Array, "n"]) -> Images:
    """A Gaussian blur of square images. An SD of 0 changes nothing."""
    places = np.arange(x.shape[1], dtype="f4")
    gaps = (places[:, None] - places) / jnp.maximum(sd_px, 1e-3)[:, None, None]
    weights = jnp.where(jnp.abs(gaps) <= 4, jnp.exp(-(gaps**2) / 2), 0)
    weights /= weights.sum(-1, keepdims=True)
    return jnp.einsum("nih,nhwc,njw->nijc", weights, x, weights)


def _with_mosaics(images: Images) -> Images:
    """Every fourth image becomes four at half size, which shows small photos at their sharpest."""
    pattern = "(n row column) (h p) (w q) c -> n (row h) (column w) c"
    return images.at[::4].set(einops.reduce(images, pattern, "mean", row=2, column=2, p=2, q=2))


def _away_from(centre: jax.Array | float, x: Images, amount: jax.Array) -> Images:
    return jnp.clip(x + amount * (x - centre), 0, 1)


def _chosen(key: jax.Array, probability: float, count: int) -> jax.Array:
    return jax.random.bernoulli(key, np.float32(probability), (count, 1, 1, 1))
