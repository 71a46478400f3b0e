"""The small class-conditional GAN that ships with topojax."""

import functools
import itertools
from collections.abc import Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Float

from topojax.core.checks import Array, check_key, namespace, one_of, whole
from topojax.core.convolution import convolve, in_cached_groups, upsample_and_convolve
from topojax.core.numerics import EXACT
from topojax.data.weights import WeightFile, build, save_tensors
from topojax.generators.protocol import checked_mix
from topojax_hardware import InputError
from topojax_hardware.files import PathLike

FILE_NAME = "generator.safetensors"
LATENT_SIZE = 512
NOISE_SIZE = 32
WIDTHS = (128, 256, 192, 96, 48, 32)  # channels at 4, 8, 16, 32, 64 and 128 px
SMALL_MAPS = 2  # blocks whose kernels outweigh their maps, and are faster on a whole batch
NORM_GROUPS = 8
SAMPLED_AT_ONCE = 256  # one size, so that a new count compiles nothing
FACE_CLASSES = ("Faces", "Faces_easy")


def scaled_normal(gain: float = 1.0) -> nnx.Initializer:
    """Random weights that multiply the size of their input by `gain`."""
    return nnx.initializers.variance_scaling(gain**2, "fan_in", "normal")


class _StyledConv(nnx.Module):
    """A 3 × 3 convolution, group norm, a scale and shift from the latent, and SiLU."""

    def __init__(self, inputs: int, outputs: int, upsample: bool, rngs: nnx.Rngs) -> None:
        self.kernel = nnx.Param(scaled_normal()(rngs(), (3, 3, inputs, outputs)))
        self.style = nnx.Linear(
            LATENT_SIZE, 2 * outputs, kernel_init=scaled_normal(0.1), precision=EXACT, rngs=rngs
        )
        self.upsample = upsample

    def __call__(self, x: jax.Array, latents: jax.Array) -> jax.Array:
        scale, shift = jnp.split(self.style(latents), 2, -1)
        y = (upsample_and_convolve if self.upsample else convolve)(x, self.kernel[...])
        return _styled(y, scale, shift)


@functools.partial(jax.checkpoint, prevent_cse=False)  # a gradient keeps one map, not four
def _styled(x: jax.Array, scale: jax.Array, shift: jax.Array) -> jax.Array:
    y = x.astype(scale.dtype)  # a variance needs more bits than bfloat16 has
    # As a product: XLA would fuse a `repeat` into the loop over pixels, and not vectorise it.
    size = y.shape[-1] // NORM_GROUPS
    groups = np.kron(np.eye(NORM_GROUPS), np.full((size, size), 1 / size)).astype(y.dtype)
    mean, square = (jnp.matmul(each.mean((1, 2)), groups, precision=EXACT) for each in (y, y * y))
    gain = (1 + scale) * jax.lax.rsqrt(jnp.maximum(square - mean**2, 0) + 1e-5)
    y = y * gain[:, None, None] + (shift - mean * gain)[:, None, None]
    return jax.nn.silu(y).astype(x.dtype)


class _Block(nnx.Module):
    def __init__(self, inputs: int, outputs: int, residual: bool, rngs: nnx.Rngs) -> None:
        self.a = _StyledConv(inputs, outputs, True, rngs)
        self.b = _StyledConv(outputs, outputs, False, rngs) if residual else None

    def __call__(self, x: jax.Array, latents: jax.Array) -> jax.Array:
        x = self.a(x, latents)
        return x if self.b is None else x + self.b(x, latents)


class _ToImage(nnx.Module):
    def __init__(self, inputs: int, rngs: nnx.Rngs) -> None:
        self.kernel = nnx.Param(scaled_normal(0.5)(rngs(), (3, 3, inputs, 3)))
        self.bias = nnx.Param(jnp.zeros(3))

    def __call__(self, x: jax.Array) -> jax.Array:
        return 0.5 + 0.5 * jnp.tanh(convolve(x, self.kernel[...]) + self.bias[...])


class ClassGAN(nnx.Module):
    """A `Generator` of 128 px images, whose prior is one Gaussian a class."""

    latent_size = LATENT_SIZE
    noise_size = NOISE_SIZE
    usual_truncation = 1.0

    def __init__(self, classes: Sequence[str], rngs: nnx.Rngs) -> None:
        self.classes = tuple(classes)
        self.class_mean = nnx.Variable(jnp.zeros((len(classes), LATENT_SIZE)))
        self.class_axes = nnx.Variable(jnp.zeros((len(classes), NOISE_SIZE, LATENT_SIZE)))
        self.base = nnx.Linear(
            LATENT_SIZE, 16 * WIDTHS[0], kernel_init=scaled_normal(), precision=EXACT, rngs=rngs
        )
        self.block = nnx.List(
            _Block(inputs, outputs, outputs != WIDTHS[-1], rngs)
            for inputs, outputs in itertools.pairwise(WIDTHS)
        )
        self.rgb = _ToImage(WIDTHS[-1], rngs)

    def sample(
        self, key: jax.Array, count: int, classes: Sequence[str] | None = None
    ) -> Float[Array, "count latent"]:
        """Latents of classes drawn evenly from `classes`, or from all."""
        names = (
            self.classes if classes is None else [classes] if isinstance(classes, str) else classes
        )
        if not names:
            raise InputError("classes is empty. Name at least one, or leave it out for all.")
        for name in names:
            one_of("class", name, self.classes)
        check_key(key)
        odds = np.isin(self.classes, names).astype(np.float32)
        prior = (self.class_mean[...], self.class_axes[...], odds)
        starts = range(0, whole("count", count), SAMPLED_AT_ONCE)
        blocks = [_sample_block(key, start, *prior) for start in starts]
        return namespace(blocks).concatenate(blocks)[:count]

    def latents(self, class_weights: Array, noise: Array, truncation: Array) -> jax.Array:
        """The mix of the classes' means and axes, at `noise` times `truncation`."""
        weights, noise, truncation = checked_mix(self, class_weights, noise, truncation)
        along_axes = weights[:, :, None] * (noise * truncation[:, None])[:, None]
        offsets = jnp.tensordot(along_axes, self.class_axes[...], 2, precision=EXACT)
        return jnp.matmul(weights, self.class_mean[...], precision=EXACT) + offsets

    def __call__(
        self, latents: Float[Array, "n latent"], dtype: DTypeLike | None = None
    ) -> Float[jax.Array, "n 128 128 3"]:
        """`dtype` is the type of the activations, but not of the images."""
        latents = jnp.asarray(latents)
        x = self.base(latents).reshape(len(latents), 4, 4, WIDTHS[0])
        x = x if dtype is None else x.astype(dtype)
        for index in range(SMALL_MAPS):
            x = self.block[index](x, latents)
        return in_cached_groups(self._finish, (x, latents), 64 * 64)

    def _finish(self, begun: tuple[jax.Array, jax.Array]) -> jax.Array:
        x, latents = begun
        for index in range(SMALL_MAPS, len(self.block)):
            x = self.block[index](x, latents)
        return self.rgb(x)


@jax.jit
def _sample_block(key: jax.Array, start: int, mean: Array, axes: Array, odds: Array) -> jax.Array:
    class_key, noise_key = jax.random.split(jax.random.fold_in(key, start))
    labels = jax.random.choice(class_key, len(mean), (SAMPLED_AT_ONCE,), p=odds)
    noise = jax.random.normal(noise_key, (SAMPLED_AT_ONCE, NOISE_SIZE), mean.dtype)
    return mean[labels] + (noise[..., None] * axes[labels]).sum(1)


def load_class_gan(source: PathLike = "embedded") -> ClassGAN:
    """The embedded generator, or one from a folder that holds `generator.safetensors`."""
    file = WeightFile(source, "generator.safetensors")
    if "classes" not in file.metadata:
        raise InputError(f"{file.path} names no classes. See docs/formats.md for its metadata.")

    def read(path: tuple[str | int, ...], shape: tuple[int, ...]) -> np.ndarray:
        return file.tensor(".".join(map(str, path)).replace("block.", "block"), shape)

    return build(lambda: ClassGAN(file.metadata["classes"].split(","), nnx.Rngs(0)), read)


def save_generator(generator: ClassGAN, folder: PathLike, dtype: DTypeLike = np.float32) -> None:
    """Write the file that `tj.load_generator` reads. The embedded one is float16."""
    check_class_names(generator.classes)
    tensors = {
        ".".join(map(str, path)).replace("block.", "block"): np.asarray(value[...], dtype)
        for path, value in nnx.to_flat_state(nnx.state(generator))
    }
    save_tensors(Path(folder, FILE_NAME), tensors, classes=",".join(generator.classes))


def check_class_names(classes: Sequence[str]) -> None:
    for name in classes:
        if "," in name:
            raise InputError(
                f"The class {name!r} has a comma, which separates the classes in {FILE_NAME}. "
                "Rename it."
            )
