"""ResNet-18: the trunk of a TDANN, and of an ordinary classifier."""

from collections.abc import Sequence

import einops
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Float

from topojax.core.batches import map_images
from topojax.core.checks import Array, Numbers, check_shape, floats, one_of, whole
from topojax.core.convolution import convolve, in_cached_groups
from topojax.core.numerics import EXACT
from topojax.core.pooling import max_pool
from topojax_hardware import InputError

IMAGE_SIZE = 224
MAX_IMAGE_SIZE = 512
STRIDE = 32
"""Pixels for each row of the last block."""
PIXEL_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
PIXEL_SD = np.array([0.229, 0.224, 0.225], np.float32)
WIDTHS = {f"layer{stage + 1}.{index}": 64 << stage for stage in range(4) for index in range(2)}
LAYERS = tuple(WIDTHS)
IT = LAYERS[-1]
LARGE_MAPS = 4
"""So many blocks have maps that outweigh their kernels. Later ones are faster on a whole batch."""


def depth(layer: str) -> int:
    one_of("layer", layer, LAYERS)
    return LAYERS.index(layer)


def block_shape(layer: str, image_size: int) -> tuple[int, int, int]:
    """A block's (channel, row, column). Units are numbered in that order."""
    side = image_size // 4 >> depth(layer) // 2
    return WIDTHS[layer], side, side


def checked_image_size(size: int) -> int:
    if whole("The image size", size, STRIDE, MAX_IMAGE_SIZE) % STRIDE:
        raise InputError(f"The image size is {size}. Give a multiple of {STRIDE}, such as 224.")
    return size


def as_units(maps: Float[jax.Array, "n row column channel"]) -> Float[jax.Array, "n unit"]:
    return einops.rearrange(maps, "n h w c -> n (c h w)")


def resized(images: jax.Array, size: int) -> jax.Array:
    check_shape("The batch of images", images, "image, height, width, 3")
    return jax.image.resize(images, (len(images), size, size, 3), "bilinear")


class _ConvNorm(nnx.Module):
    def __init__(self, inputs: int, outputs: int, size: int, stride: int, rngs: nnx.Rngs) -> None:
        he_normal = nnx.initializers.variance_scaling(2.0, "fan_out", "normal")
        self.kernel = nnx.Param(he_normal(rngs(), (size, size, inputs, outputs)))
        self.norm = nnx.BatchNorm(outputs, use_running_average=True, momentum=0.9, rngs=rngs)
        self.stride = stride

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.norm(convolve(x, self.kernel[...], stride=self.stride)).astype(x.dtype)


class _Stem(_ConvNorm):
    def __call__(self, x: jax.Array) -> jax.Array:
        # 7 × 7 at stride 2, as 4 × 4 on blocks of 2 × 2 pixels: the same sums, a faster gradient.
        kernel = jnp.pad(self.kernel[...], ((1, 0), (1, 0), (0, 0), (0, 0)))
        kernel = einops.rearrange(kernel, "(h p) (w q) c o -> h w (p q c) o", p=2, q=2)
        blocks = einops.rearrange(x, "n (h p) (w q) c -> n h w (p q c)", p=2, q=2)
        x = self.norm(convolve(blocks, kernel, padding=(2, 1))).astype(x.dtype)
        return jax.nn.relu(max_pool(x))


class _Block(nnx.Module):
    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs) -> None:
        stride = outputs // inputs
        self.first = _ConvNorm(inputs, outputs, 3, stride, rngs)
        self.second = _ConvNorm(outputs, outputs, 3, 1, rngs)
        self.downsample = _ConvNorm(inputs, outputs, 1, stride, rngs) if stride > 1 else None

    def __call__(self, x: jax.Array) -> jax.Array:
        skip = x if self.downsample is None else self.downsample(x)
        return jax.nn.relu(self.second(jax.nn.relu(self.first(x))) + skip)


class ResNet18(nnx.Module):
    """The stem and the eight blocks. They take images of any side that 32 divides."""

    def __init__(self, rngs: nnx.Rngs) -> None:
        widths = list(WIDTHS.values())
        self.stem = _Stem(3, widths[0], 7, 2, rngs)
        self.blocks = nnx.List(
            _Block(inputs, outputs, rngs)
            for inputs, outputs in zip([widths[0], *widths], widths, strict=False)
        )

    def feature_maps(
        self, images: jax.Array, until: str = IT, dtype: DTypeLike | None = None
    ) -> dict[str, jax.Array]:
        """Each block's `(n, row, column, channel)` output, for RGB in [0, 1].

        The maps have `dtype`, or else the images' type.
        """
        x = ((images - PIXEL_MEAN) / PIXEL_SD).astype(dtype or images.dtype)
        return self.run_blocks(x, None, until)

    def run_blocks(self, x: jax.Array, after: str | None, until: str) -> dict[str, jax.Array]:
        """The outputs up to `until`, from those of the block `after`, or with None from pixels."""
        layers = LAYERS[0 if after is None else depth(after) + 1 : depth(until) + 1]
        large = [layer for layer in layers if depth(layer) < LARGE_MAPS]

        def run(x: jax.Array, layers: Sequence[str]) -> dict[str, jax.Array]:
            return {layer: (x := self.blocks[depth(layer)](x)) for layer in layers}

        def begin(x: jax.Array) -> dict[str, jax.Array]:
            return run(x if after else self.stem(x), large)

        if not large:
            return run(x, layers)
        if self.stem.norm.use_running_average:
            maps = in_cached_groups(begin, x, x.shape[1] * x.shape[2] // (1 if after else 16))
        else:
            maps = begin(x)  # a batch's statistics need all of it
        return maps | run(maps[large[-1]], layers[len(large) :])


class Classifier(ResNet18):
    """A ResNet-18 with its last, linear layer."""

    def __init__(self, classes: int, rngs: nnx.Rngs) -> None:
        super().__init__(rngs)
        self.fc = nnx.Linear(WIDTHS[IT], classes, precision=EXACT, rngs=rngs)

    def logits(self, images: jax.Array) -> Float[jax.Array, "n class"]:
        """For one batch, at the size and in the type that it has."""
        return self.fc(self.feature_maps(images)[IT].mean((1, 2), dtype=self.fc.kernel.dtype))

    def __call__(self, images: Numbers) -> Float[Array, "image class"]:
        """Class probabilities for RGB images in [0, 1] of any number and size."""
        pixels = floats("images", images, "image, height, width, 3", low=0, high=1)
        return map_images(_classify, (self,), pixels, "classifying images")


@jax.jit
def _classify(classifier: Classifier, images: jax.Array) -> jax.Array:
    return jax.nn.softmax(classifier.logits(resized(images, IMAGE_SIZE)))
