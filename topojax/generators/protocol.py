"""What topojax needs of an image generator."""

from collections.abc import Iterator
from typing import Any, Protocol, Self, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from topojax.core.batches import map_images
from topojax.core.checks import Array, Numbers, first, floats
from topojax.core.numerics import EXACT, norm
from topojax.core.progress import quiet
from topojax.core.pytree import is_traced, pytree
from topojax_hardware import InputError

DRAWN_AT_ONCE = 252
PRIOR_SAMPLES = 8192
PRIOR_QUANTILE = 0.99


@runtime_checkable
class Generator(Protocol):
    """A pytree, such as an `nnx.Module`, that turns latents into images differentiably."""

    @property
    def latent_size(self) -> int: ...

    def sample(self, key: jax.Array, count: int) -> Float[Array, "count latent"]:
        """Latents from the prior."""

    def __call__(self, latents: Float[Array, "n latent"]) -> Float[jax.Array, "n height width 3"]:
        """RGB images in [0, 1]."""


@runtime_checkable
class ClassConditional(Generator, Protocol):
    """A `Generator` whose latents come from a mix of classes, noise and a truncation."""

    @property
    def classes(self) -> tuple[str, ...]: ...

    @property
    def noise_size(self) -> int: ...

    @property
    def usual_truncation(self) -> float:
        """The truncation of `sample`. Less gives more typical images, and 0 a class's centre."""

    def latents(
        self,
        class_weights: Float[Array, "n class"],
        noise: Float[Array, "n noise"],
        truncation: Float[Array, "n"],
    ) -> Float[jax.Array, "n latent"]:
        """Pure, and differentiable in all three. Each row of `class_weights` sums to 1.

        `noise` is a standard normal draw, which the generator itself truncates and scales.
        """


def checked_mix(
    generator: ClassConditional, class_weights: Numbers, noise: Numbers, truncation: Numbers
) -> tuple[Any, Any, Any]:
    """The arguments of `ClassConditional.latents` as arrays."""
    weights = floats("class_weights", class_weights, f"n, {len(generator.classes)}")
    if not is_traced(weights) and (wrong := np.abs(weights.sum(1) - 1) > 0.01).any():
        found = first("The sum of class_weights", weights.sum(1), wrong)
        raise InputError(f"{found}. Give rows that sum to 1.")
    return (
        weights,
        floats("noise", noise, f"{len(weights)}, {generator.noise_size}"),
        floats("truncation", truncation, f"{len(weights)}", low=0),
    )


def checked_latents(generator: Generator, latents: Numbers, axes: str = "...") -> Any:
    """`latents` as an array that this generator can take inside `jit`."""
    if not isinstance(generator, Generator) or jax.tree_util.all_leaves([generator]):
        raise InputError(
            f"{type(generator).__name__} is not a Generator. Give an nnx.Module or a @tj.pytree "
            "class with latent_size, sample(key, count) and __call__(latents)."
        )
    return floats("latents", latents, f"{axes}, {generator.latent_size}")


def render(generator: Generator, latents: Numbers) -> Float[Array, "... height width 3"]:
    """Images for any number of `(..., latent)` latents, made in batches."""
    rows = checked_latents(generator, latents)
    flat = rows.reshape(-1, rows.shape[-1])
    images = map_images(_render, (generator,), flat, "drawing images", keep=False)
    return images.reshape(*rows.shape[:-1], *images.shape[1:])


def draw(generator: Generator, latents: Numbers) -> Iterator[np.ndarray]:
    """The image of each of `(image, latent)` latents in turn, without holding them all."""
    rows = checked_latents(generator, latents, "image")
    for start in range(0, len(rows), DRAWN_AT_ONCE):
        with quiet():
            images = render(generator, rows[start : start + DRAWN_AT_ONCE])
        yield from np.asarray(images)


def to_8_bit(images: Array) -> np.ndarray:
    return np.rint(255 * np.clip(np.asarray(images), 0, 1)).astype(np.uint8)


@jax.jit
def _render(generator: Generator, latents: jax.Array) -> jax.Array:
    return generator(latents)


@pytree
class Prior:
    """A Gaussian fitted to a generator's latents: the ruler for "near the prior"."""

    mean: Float[Array, "latent"]
    axes: Float[Array, "axis latent"]
    sd: Float[Array, "axis"]
    radius: Float[Array, ""]
    """The `distance` within which 99% of the generator's own samples lie."""

    @classmethod
    def fit(cls, generator: Generator) -> Self:
        """From a fixed draw of the generator's samples."""
        samples = np.asarray(generator.sample(jax.random.key(0), PRIOR_SAMPLES), np.float64)
        variance, axes = np.linalg.eigh(np.atleast_2d(np.cov(samples.T)))
        used = variance > 1e-9 * variance.max()
        mean, axes, sd = samples.mean(0), axes.T[used], np.sqrt(variance[used])
        distances = np.sqrt(np.mean(((samples - mean) @ axes.T / sd) ** 2, -1))
        fitted = (mean, axes, sd, np.quantile(distances, PRIOR_QUANTILE))
        return cls(*(floats("The generator's prior", part) for part in fitted))

    def scores(self, latents: Array) -> Float[jax.Array, "... axis"]:
        """Latents in SDs from the mean, along the prior's principal axes."""
        return jnp.matmul(latents - self.mean, self.axes.T, precision=EXACT) / self.sd

    def displacement(self, scores: Array) -> Float[jax.Array, "... latent"]:
        """The change of latent that changes its scores by `scores`."""
        return jnp.matmul(scores * self.sd, self.axes, precision=EXACT)

    def distance(self, latents: Array) -> Float[jax.Array, "..."]:
        """The root mean square of the scores: about 1 for a typical sample."""
        return norm(self.scores(latents))[..., 0] / len(self.sd) ** 0.5
