"""A ResNet-18 whose units have positions. It runs up to any block, and resumes from there."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import einops
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Float

from topojax.core.batches import map_images, result_array
from topojax.core.checks import Array, Numbers, check_shape, floats, one_of
from topojax.core.numerics import EXACT, convolve
from topojax.core.progress import quiet, track
from topojax.data.image_sets import ImageSet
from topojax.data.weights import WeightFile, build
from topojax.generators.protocol import Generator, checked_latents
from topojax.sheet.geometry import Sheet
from topojax_hardware import InputError
from topojax_hardware.files import PathLike

IMAGE_SIZE = 224
READ_AT_ONCE = 252
PIXEL_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
PIXEL_SD = np.array([0.229, 0.224, 0.225], np.float32)
SHAPES = {
    f"layer{stage + 1}.{index}": (64 << stage, 56 >> stage, 56 >> stage)
    for stage in range(4)
    for index in range(2)
}
"""Each block's (channel, row, column). Units are numbered in that order."""
LAYERS = tuple(SHAPES)
IT = LAYERS[-1]


class _ConvNorm(nnx.Module):
    def __init__(self, inputs: int, outputs: int, size: int, stride: int, rngs: nnx.Rngs) -> None:
        self.conv = nnx.Conv(
            inputs, outputs, (size, size), stride,
            padding=size // 2, use_bias=False, precision=EXACT, rngs=rngs,
        )  # fmt: skip
        self.norm = nnx.BatchNorm(outputs, use_running_average=True, momentum=0.9, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.norm(self.conv(x))


class _Block(nnx.Module):
    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs) -> None:
        stride = outputs // inputs
        self.first = _ConvNorm(inputs, outputs, 3, stride, rngs)
        self.second = _ConvNorm(outputs, outputs, 3, 1, rngs)
        self.downsample = _ConvNorm(inputs, outputs, 1, stride, rngs) if stride > 1 else None

    def __call__(self, x: jax.Array) -> jax.Array:
        skip = x if self.downsample is None else self.downsample(x)
        return jax.nn.relu(self.second(jax.nn.relu(self.first(x))) + skip)


def _stem_convolution(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """7 × 7 at stride 2, as 4 × 4 on blocks of 2 × 2 pixels: the same sums, a faster gradient."""
    kernel = jnp.pad(kernel, ((1, 0), (1, 0), (0, 0), (0, 0)))
    kernel = einops.rearrange(kernel, "(h p) (w q) c o -> h w (p q c) o", p=2, q=2)
    blocks = einops.rearrange(x, "n (h p) (w q) c -> n h w (p q c)", p=2, q=2)
    return convolve(blocks, kernel, padding=(2, 1))


def _max_pool(x: jax.Array) -> jax.Array:
    """3 × 3, stride 2, as maxima of slices: the gradient of `reduce_window` is slow on a CPU."""
    for axis in (1, 2):
        even, odd = jnp.unstack(
            x.reshape(*x.shape[:axis], -1, 2, *x.shape[axis + 1 :]), axis=axis + 1
        )
        shift = [(1, -1, 0) if index == axis else (0, 0, 0) for index in range(x.ndim)]
        before = jax.lax.pad(odd, np.array(-np.inf, x.dtype), shift)
        x = jnp.maximum(jnp.maximum(even, odd), before)
    return x


class TDANN(nnx.Module):
    """A topographic deep network. Activations are `(image, unit)`, matching `sheet_of(layer)`."""

    layers = LAYERS

    def __init__(self, rngs: nnx.Rngs) -> None:
        widths = [shape[0] for shape in SHAPES.values()]
        self.stem = _ConvNorm(3, widths[0], 7, 2, rngs)
        self.blocks = nnx.List(
            _Block(inputs, outputs, rngs)
            for inputs, outputs in zip([widths[0], *widths], widths, strict=False)
        )
        self.positions_mm = nnx.List(
            nnx.Variable(jnp.zeros((*shape, 2))) for shape in SHAPES.values()
        )

    @property
    def sheet(self) -> Sheet:
        """The sheet of IT, the last block."""
        return self.sheet_of(IT)

    def sheet_of(self, layer: str) -> Sheet:
        positions = floats("positions_mm", self.positions_mm[depth(layer)].get_value())
        return Sheet(positions.reshape(-1, 2))

    def shape_of(self, layer: str) -> tuple[int, ...]:
        """A layer's (channel, row, column), whose product is its number of units."""
        return SHAPES[LAYERS[depth(layer)]]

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
        ends = np.cumsum([np.prod(SHAPES[layer]) for layer in layers])
        parts = np.split(result_array((len(images), ends[-1])), ends[:-1], axis=1)
        starts = range(0, len(images), READ_AT_ONCE)
        for start in track(starts, "showing images", len(starts)):
            rows = range(len(images))[start : start + READ_AT_ONCE]
            with quiet():
                seen = self.activations(
                    images.take(rows).read(IMAGE_SIZE) / np.float32(255), layers
                )
            for layer, part in zip(layers, parts, strict=True):
                part[rows] = seen[layer]
        return dict(zip(layers, parts, strict=True))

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
        values = floats("activations", activations, f"image, {np.prod(SHAPES[layer])}")
        return map_images(_resume(layer, until), (self,), values, "resuming the network")

    def _run(self, x: jax.Array, start: int, layers: tuple[str, ...]) -> dict[str, jax.Array]:
        outputs = {}
        for index in range(start, depth(layers[-1]) + 1):
            x = self.blocks[index](x)
            if LAYERS[index] in layers:
                outputs[LAYERS[index]] = einops.rearrange(x, "n h w c -> n (c h w)")
        return outputs


def depth(layer: str) -> int:
    one_of("layer", layer, LAYERS)
    return LAYERS.index(layer)


def check_order(layer: str, later: str) -> None:
    if depth(layer) > depth(later):
        raise InputError(
            f"{later} comes before {layer}, so it cannot be read out. Choose {layer} or later."
        )


def _ordered(layers: Sequence[str]) -> tuple[str, ...]:
    return tuple(sorted({layers} if isinstance(layers, str) else set(layers), key=depth))


@functools.cache
def _see(layers: tuple[str, ...]) -> Any:
    @jax.jit
    def see(model: TDANN, generator: Generator | None, rows: jax.Array) -> Mapping[str, jax.Array]:
        images = rows if generator is None else generator(rows)
        check_shape("The batch of images", images, "image, height, width, 3")
        images = jax.image.resize(images, (len(images), IMAGE_SIZE, IMAGE_SIZE, 3), "bilinear")
        x = _stem_convolution((images - PIXEL_MEAN) / PIXEL_SD, model.stem.conv.kernel[...])
        return model._run(jax.nn.relu(_max_pool(model.stem.norm(x))), 0, layers)

    return see


@functools.cache
def _resume(layer: str, until: str) -> Any:
    @jax.jit
    def resume(model: TDANN, activations: jax.Array) -> jax.Array:
        x = activations.reshape(-1, *SHAPES[layer]).transpose(0, 2, 3, 1)
        return model._run(x, depth(layer) + 1, (until,)).get(until, activations)

    return resume


def _torchvision_key(path: tuple[Any, ...]) -> str:
    """The name that torchvision's ResNet-18 has for one of our variables."""
    *owner, part, variable = path
    prefix = "" if owner == ["stem"] else f"{LAYERS[owner[1]]}."
    conv, norm = {
        "stem": ("conv1", "bn1"),
        "first": ("conv1", "bn1"),
        "second": ("conv2", "bn2"),
        "downsample": ("downsample.0", "downsample.1"),
    }[owner[-1]]
    names = {"bias": "bias", "mean": "running_mean", "var": "running_var"}
    return f"{prefix}{conv if part == 'conv' else norm}.{names.get(variable, 'weight')}"


def load_model(source: PathLike = "embedded") -> TDANN:
    """The embedded TDANN, or one from a folder with `tdann.safetensors` and its positions."""
    weights = WeightFile(source, "tdann.safetensors")
    positions = WeightFile(source, "positions.safetensors")

    def read(path: tuple[Any, ...], shape: tuple[int, ...]) -> np.ndarray:
        if path[0] == "positions_mm":
            return positions.tensor(LAYERS[path[1]], shape)
        if path[-1] == "kernel":
            return weights.tensor(
                _torchvision_key(path), (shape[3], shape[2], *shape[:2])
            ).transpose(2, 3, 1, 0)
        return weights.tensor(_torchvision_key(path), shape)

    return build(lambda: TDANN(nnx.Rngs(0)), read)
