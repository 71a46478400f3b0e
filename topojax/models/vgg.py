"""VGG-16, whose features measure how alike two images look."""

import functools
from typing import Any

import einops
import jax
import numpy as np
from flax import nnx
from jaxtyping import Float

from topojax.core.batches import map_images
from topojax.core.checks import Array, Numbers, floats, one_of
from topojax.core.numerics import EXACT
from topojax.data.weights import HUB_WEIGHTS, build
from topojax.models.checkpoint import Architecture, Checkpoint
from topojax.models.resnet import IMAGE_SIZE, PIXEL_MEAN, PIXEL_SD, as_units, resized
from topojax_hardware import InputError
from topojax_hardware.files import PathLike

_BLOCKS = {
    "block1": (64, (0, 2)),
    "block2": (128, (5, 7)),
    "block3": (256, (10, 12, 14)),
    "block4": (512, (17, 19, 21)),
    "block5": (512, (24, 26, 28)),
}
"""Each block's channels, and the places of its convolutions in torchvision's `features`."""
_DENSE = {"fc1": (512 * 7 * 7, 4096), "fc2": (4096, 4096), "logits": (4096, 1000)}
LAYERS = (*_BLOCKS, *_DENSE)

_PLACES = "|".join(str(place) for _, places in _BLOCKS.values() for place in places)
_ARCHITECTURE = Architecture(
    title="VGG-16",
    timm_name="vgg16",
    anchors=("features.0.weight", "features.module.0.weight"),
    renames={
        "features.module.": "features.",  # PyTorch's ImageNet example wraps only these
        "pre_logits.fc1.": "classifier.0.",
        "pre_logits.fc2.": "classifier.3.",
        "head.fc.": "classifier.6.",
    },
    body="features",
    known=rf"features\.({_PLACES})\.(weight|bias)",
)


class VGG16(nnx.Module):
    """VGG-16 up to `layer`, with no weights past it.

    A block's features are its max-pooled maps averaged over space, one number a channel. `fc1` and
    `fc2` are taken after their ReLU.
    """

    def __init__(self, rngs: nnx.Rngs, layer: str = "block5") -> None:
        one_of("layer of VGG-16", layer, LAYERS)
        self.layers = LAYERS[: LAYERS.index(layer) + 1]
        self.blocks: nnx.List[nnx.List[nnx.Conv]] = nnx.List()
        inputs = 3
        for width, places in list(_BLOCKS.values())[: len(self.layers)]:
            sizes = [inputs] + [width] * (len(places) - 1)
            self.blocks.append(
                nnx.List(nnx.Conv(n, width, (3, 3), precision=EXACT, rngs=rngs) for n in sizes)
            )
            inputs = width
        self.dense = nnx.List(
            nnx.Linear(*_DENSE[name], precision=EXACT, rngs=rngs)
            for name in self.layers[len(_BLOCKS) :]
        )

    def __call__(self, images: Numbers, layer: str | None = None) -> Float[Array, "image feature"]:
        """The features of the last layer or of `layer`, for any RGB images in [0, 1]."""
        pixels = floats("images", images, "image, height, width, 3", low=0, high=1)
        describe = functools.partial(_describe, layer=self._checked(layer))
        return map_images(describe, (self,), pixels, "measuring images")

    def features(self, images: jax.Array, layer: str | None = None) -> jax.Array:
        """For one batch, at the size that it has: a multiple of 32, or 224 for a dense layer."""
        count = LAYERS.index(self._checked(layer)) + 1
        x = (images - PIXEL_MEAN) / PIXEL_SD
        for block in list(self.blocks)[:count]:
            for convolution in block:
                x = jax.nn.relu(convolution(x))
            x = einops.reduce(x, "n (h 2) (w 2) c -> n h w c", "max")
        if count <= len(_BLOCKS):
            return x.mean((1, 2))
        x = as_units(x)
        for name, dense in zip(LAYERS[len(_BLOCKS) : count], self.dense, strict=False):
            x = dense(x) if name == "logits" else jax.nn.relu(dense(x))
        return x

    def _checked(self, layer: str | None) -> str:
        layer = self.layers[-1] if layer is None else layer
        one_of("layer of VGG-16", layer, LAYERS)
        if layer not in self.layers:
            raise InputError(
                f"This VGG-16 ends at {self.layers[-1]}. Use load_vgg16(layer={layer!r})."
            )
        return layer


def load_vgg16(source: PathLike = "timm/vgg16.tv_in1k", layer: str = "block5") -> VGG16:
    """VGG-16 up to `layer`, from a hub name or a file with timm's or torchvision's names."""
    one_of("layer of VGG-16", layer, LAYERS)  # before a download of 550 MB
    weights = Checkpoint(source, HUB_WEIGHTS, _ARCHITECTURE)

    def read(path: tuple[Any, ...], shape: tuple[int, ...]) -> np.ndarray:
        if path[0] == "blocks":
            module = f"features.{_BLOCKS[LAYERS[path[1]]][1][path[2]]}"
        else:
            module = f"classifier.{3 * path[1]}"
        if path[-1] == "bias":
            return weights.tensor(f"{module}.bias", shape)
        *window, inputs, outputs = shape
        if window:
            kernel = weights.tensor(f"{module}.weight", (outputs, inputs, *window))
            return kernel.transpose(2, 3, 1, 0)
        side = 7 if path[1] == 0 else 1  # timm holds the first two as convolutions
        shapes = (outputs, inputs), (outputs, inputs // side**2, side, side)
        return weights.tensor(f"{module}.weight", *shapes).reshape(outputs, inputs).T

    return build(lambda: VGG16(nnx.Rngs(0), layer), read)


@functools.partial(jax.jit, static_argnames="layer")
def _describe(vgg: VGG16, images: jax.Array, layer: str) -> jax.Array:
    return vgg.features(resized(images, IMAGE_SIZE), layer)
