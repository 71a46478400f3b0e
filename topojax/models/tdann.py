"""A ResNet-18 whose units have positions. It runs up to any block, and resumes from there."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, Self, get_args

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Float

from topojax.core.batches import map_images, on_cpu, result_array
from topojax.core.checks import Array, Numbers, floats, one_of
from topojax.core.progress import quiet, track
from topojax.data.image_sets import ImageSet
from topojax.data.weights import build
from topojax.generators.embedded import ClassGAN
from topojax.generators.protocol import Generator, checked_latents
from topojax.models.resnet import (
    IMAGE_SIZE,
    IT,
    LAYERS,
    STRIDE,
    ResNet18,
    as_units,
    block_shape,
    checked_image_size,
    depth,
    resized,
)
from topojax.sheet.geometry import Sheet
from topojax_hardware import InputError

STREAMED_ON_A_CPU, STREAMED_ELSEWHERE = 84, 256
"""Images in a part. All eight blocks take 3 MB an image at 224 px."""

Images = ImageSet | np.ndarray
"""Files, 8-bit pixels, or pixels in [0, 1]."""
Precision = Literal["float32", "bfloat16"]


class TDANN(ResNet18):
    """A topographic deep network. Activations are `(image, unit)`, matching `sheet_of(layer)`."""

    layers = LAYERS
    image_size = IMAGE_SIZE
    """The side, in pixels, to which it scales every image."""
    precision: Precision = "float32"

    def __init__(self, rngs: nnx.Rngs, image_size: int = IMAGE_SIZE) -> None:
        super().__init__(rngs)
        self.image_size = checked_image_size(image_size)
        self.positions_mm = nnx.List(
            nnx.Variable(jnp.zeros((*self.shape_of(layer), 2))) for layer in LAYERS
        )

    @classmethod
    def of(cls, trunk: ResNet18, positions_mm: Mapping[str, Numbers]) -> "TDANN":
        """A trunk's weights with `(channel, row, column, 2)` positions for each block."""
        for layer in set(LAYERS) - set(positions_mm):
            raise InputError(f"There are no positions for {layer}. Give all of {LAYERS}.")
        rows = floats(IT, positions_mm[IT], "channel, row, column, 2").shape[1]
        weights = dict(nnx.to_flat_state(nnx.state(trunk)))

        def read(path: tuple[Any, ...], shape: tuple[int, ...]) -> Any:
            if path[0] != "positions_mm":
                return weights[path][...]
            layer = LAYERS[path[1]]
            return floats(f"The positions of {layer}", positions_mm[layer], str(shape)[1:-1])

        return build(lambda: cls(nnx.Rngs(0), STRIDE * rows), read)

    def in_precision(self, precision: Precision) -> Self:
        """The same model, with "bfloat16" or "float32" between its layers.

        bfloat16 is for a GPU's tensor cores; docs/precision.md gives its errors. It covers the
        embedded generator under `respond`. Weights, results and all that follows stay float32.
        """
        one_of("precision", precision, get_args(Precision))
        if precision == self.precision:
            return self
        model = nnx.clone(self)
        model.precision = precision
        return model

    @property
    def sheet(self) -> Sheet:
        """The sheet of IT, the last block."""
        return self.sheet_of(IT)

    @property
    def positions_by_layer(self) -> dict[str, Float[np.ndarray, "channel row column 2"]]:
        """As `of` takes them."""
        return {layer: np.asarray(self.positions_mm[depth(layer)][...]) for layer in LAYERS}

    def sheet_of(self, layer: str) -> Sheet:
        positions = floats("positions_mm", self.positions_mm[depth(layer)].get_value())
        return Sheet(positions.reshape(-1, 2))

    def shape_of(self, layer: str) -> tuple[int, ...]:
        """A layer's (channel, row, column), whose product is its number of units."""
        return block_shape(layer, self.image_size)

    def channel_means(self, activations: Array) -> Float[np.ndarray, "image channel"]:
        """IT's `(image, unit)` activations, averaged over rows and columns."""
        return np.asarray(activations).reshape(len(activations), self.shape_of(IT)[0], -1).mean(-1)

    def __call__(self, images: Numbers, layer: str = IT) -> Float[Array, "image unit"]:
        """The activations of `layer`, for RGB images in [0, 1] of any number and size."""
        return self.activations(images, (layer,))[layer]

    def activations(self, images: Numbers, layers: Sequence[str]) -> dict[str, Array]:
        """The activations of several layers, from one pass."""
        pixels = floats("images", images, "image, height, width, 3", low=0, high=1)
        return map_images(_see(_ordered(layers)), (self, None), pixels, "showing images")

    def view(self, images: ImageSet, layers: Sequence[str] = (IT,)) -> dict[str, np.ndarray]:
        """`activations` for a folder or zip of images, which are never all in memory."""
        layers = _ordered(layers)
        ends = np.cumsum([np.prod(self.shape_of(layer)) for layer in layers])
        parts = np.split(result_array((len(images), ends[-1])), ends[:-1], axis=1)
        for rows, seen in self.stream(images, layers):
            for layer, part in zip(layers, parts, strict=True):
                part[rows] = seen[layer]
        return dict(zip(layers, parts, strict=True))

    def stream(
        self, images: Images, layers: Sequence[str] = (IT,)
    ) -> Iterator[tuple[range, dict[str, np.ndarray]]]:
        """Rows and their activations, a part at a time, when they need not all be kept."""
        at_once = STREAMED_ON_A_CPU if on_cpu() else STREAMED_ELSEWHERE
        starts = range(0, len(images), at_once)
        for start in track(starts, "showing images", len(starts)):
            rows = range(len(images))[start:][:at_once]
            if isinstance(images, ImageSet):
                pixels = images.take(rows).read(self.image_size)
            else:
                pixels = images[rows]
            if pixels.dtype == np.uint8:
                pixels = pixels / np.float32(255)
            with quiet():
                seen = self.activations(pixels, layers)
            yield rows, {layer: np.asarray(values) for layer, values in seen.items()}

    def respond(
        self, generator: Generator, latents: Numbers, layers: Sequence[str] = (IT,)
    ) -> dict[str, Float[Array, "... unit"]]:
        """The activations for `(..., latent)` latents. The images are never all in memory."""
        rows = checked_latents(generator, latents)
        flat = rows.reshape(-1, rows.shape[-1])
        seen = map_images(_see(_ordered(layers)), (self, generator), flat, "showing images")
        return {layer: values.reshape(*rows.shape[:-1], -1) for layer, values in seen.items()}

    def resume(
        self, activations: Numbers, layer: str, until: str = IT
    ) -> Float[Array, "image unit"]:
        """Carry `(image, unit)` activations of `layer`, perturbed or not, on to `until`."""
        check_order(layer, until)
        values = floats("activations", activations, f"image, {np.prod(self.shape_of(layer))}")
        return map_images(_resume(layer, until), (self,), values, "resuming the network")


def check_order(layer: str, later: str) -> None:
    if depth(layer) > depth(later):
        raise InputError(
            f"{later} comes before {layer}, so it cannot be read out. Choose {layer} or later."
        )


def _ordered(layers: Sequence[str]) -> tuple[str, ...]:
    return tuple(sorted({layers} if isinstance(layers, str) else set(layers), key=depth))


def _reduced_type(model: TDANN) -> str | None:
    return None if model.precision == "float32" else model.precision


@functools.cache
def _see(layers: tuple[str, ...]) -> Any:
    @jax.jit
    def see(model: TDANN, generator: Generator | None, rows: jax.Array) -> Mapping[str, jax.Array]:
        dtype = _reduced_type(model)
        if dtype and isinstance(generator, ClassGAN):
            images = generator(rows, dtype)
        else:
            images = rows if generator is None else generator(rows)
        images = resized(images, model.image_size)
        maps = model.feature_maps(images, layers[-1], dtype)
        return {layer: as_units(maps[layer]).astype(images.dtype) for layer in layers}

    return see


@functools.cache
def _resume(layer: str, until: str) -> Any:
    @jax.jit
    def resume(model: TDANN, activations: jax.Array) -> jax.Array:
        x = activations.reshape(-1, *model.shape_of(layer)).transpose(0, 2, 3, 1)
        maps = model.run_blocks(x.astype(_reduced_type(model) or x.dtype), layer, until)
        return as_units(maps.get(until, x)).astype(x.dtype)

    return resume
