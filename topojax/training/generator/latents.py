"""Each training example's latent, and each class's Gaussian over them."""

from collections.abc import Iterator, Sequence

import einops
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, UInt8

from topojax.core.batches import map_images
from topojax.core.checks import numpy_rng
from topojax.generators.embedded import LATENT_SIZE, NOISE_SIZE
from topojax.models.resnet import ResNet18, resized
from topojax.training.generator.views import stage_maps
from topojax_hardware import InputError

PART_WEIGHTS = (0.5, 1.0, 1.0)  # colour layout, third stage, fourth stage
COLOUR_SIDE = 16
SPARE_COMPONENTS = 128  # the last ones of a subspace iteration are the least exact
ITERATIONS = 3
COLUMNS_AT_ONCE = 1024


def photo_latents(
    key: jax.Array, trunk: ResNet18, pixels: UInt8[np.ndarray, "photo side side 3"]
) -> Float[np.ndarray, "example latent"]:
    """For each photo and then its mirror image."""
    described = map_images(_describe, (trunk,), pixels, "describing photos")
    parts = [part.reshape(2 * len(pixels), -1) for part in described]
    return principal_latents(numpy_rng(key), parts, PART_WEIGHTS)


@jax.jit
def _describe(trunk: ResNet18, pixels: jax.Array) -> list[jax.Array]:
    """Three `(photo, mirroring, feature)` parts, at half precision to save memory."""
    images = jnp.stack([pixels, pixels[:, :, ::-1]], 1).reshape(-1, *pixels.shape[1:]) / 255
    third, fourth = map(jnp.sqrt, stage_maps(trunk, images, jnp.float32)[2:])
    third = einops.reduce(third, "n (h 2) (w 2) c -> n h w c", "mean")
    parts = (resized(images, COLOUR_SIDE), third, fourth)
    return [part.reshape(len(pixels), 2, -1).astype(jnp.float16) for part in parts]


def principal_latents(
    rng: np.random.Generator,
    parts: Sequence[Float[np.ndarray, "example _feature"]],
    weights: Sequence[float],
    size: int = LATENT_SIZE,
) -> Float[np.ndarray, "example size"]:
    """Half-whitened principal components of the parts, each centred and scaled to its weight.

    The latents have an overall SD of 1. With too few examples, their last columns are 0.
    """
    norms = [np.sqrt(sum(np.square(block).sum() for block in _centred(part))) for part in parts]
    if not all(0 < norm < np.inf for norm in norms):
        raise InputError(
            "The photos' features do not vary, or are not finite. Give photos that differ, and a "
            "trained trunk."
        )

    def blocks() -> Iterator[np.ndarray]:
        for part, weight, norm in zip(parts, weights, norms, strict=True):
            yield from (block * (weight / norm) for block in _centred(part))

    count = len(parts[0])
    basis = rng.standard_normal((count, min(size + SPARE_COMPONENTS, count)), np.float32)
    for _ in range(ITERATIONS):
        basis = np.linalg.qr(sum(block @ (block.T @ basis) for block in blocks()))[0]
    projections = ((block.T @ basis).astype(np.float64) for block in blocks())
    variance, axes = np.linalg.eigh(sum(each.T @ each for each in projections))
    rank = min(size, count - 1)
    latents = np.zeros((count, size), np.float32)
    latents[:, :rank] = (basis @ axes * np.abs(variance) ** 0.25)[:, ::-1][:, :rank]
    return latents / latents.std()


def _centred(part: np.ndarray) -> Iterator[np.ndarray]:
    """A few columns at a time, so that the features are never copied whole."""
    for start in range(0, part.shape[1], COLUMNS_AT_ONCE):
        block = part[:, start : start + COLUMNS_AT_ONCE].astype(np.float32)
        yield block - block.mean(0)


def class_gaussians(
    latents: Float[np.ndarray, "example latent"], labels: Int[np.ndarray, "example"]
) -> tuple[Float[np.ndarray, "class latent"], Float[np.ndarray, "class noise latent"]]:
    """Each class's mean, and its main axes, each as long as the SD along it."""
    means = np.zeros((labels.max() + 1, latents.shape[1]), np.float32)
    axes = np.zeros((len(means), NOISE_SIZE, latents.shape[1]), np.float32)
    for label in range(len(means)):
        members = latents[labels == label]
        means[label] = members.mean(0)
        _, lengths, directions = np.linalg.svd(members - means[label], full_matrices=False)
        main = (lengths[:, None] * directions)[:NOISE_SIZE] / len(members) ** 0.5
        axes[label, : len(main)] = main
    return means, axes
