"""DaVinci, the illustrator: a generated layer, partly transparent, over a seed image."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Float

from topojax.core.checks import Array, instance, namespace, numpy_rng, whole
from topojax.core.pytree import evolve, pytree
from topojax.generators.protocol import ClassConditional, render
from topojax_hardware import InputError

TRUNCATION_SPAN = (0.5, 1.5)
"""In units of the generator's usual truncation."""
MAX_OTHER_CLASSES = 3
MUTATION_SIZE = 0.25
"""The most of a parent's class mix that a mutation replaces. The paper gives no size."""
MAX_NOISE_RMS = 1.25
MAX_LISTED_CLASSES = 200

Genes = Float[Array, "... gene"]


class Parts(NamedTuple):
    """The genes of top layers, by name."""

    class_weights: Any
    noise: Any
    truncation: Any
    opacity: Any

    def genes(self) -> Genes:
        scalars = [self.truncation[..., None], self.opacity[..., None]]
        return namespace(self).concatenate([self.class_weights, self.noise, *scalars], -1)


@pytree
class DaVinci:
    """A `Generator` of perturbed versions of one seed image. Its latents are the top layer's genes.

    The seed's own genes have an opacity of 0, and give the seed image.
    """

    generator: ClassConditional
    seed_genes: Genes
    seed_image: Float[Array, "height width 3"]

    @classmethod
    def of(cls, generator: ClassConditional, seed_genes: Genes) -> Self:
        """For the seed image that these genes draw."""
        instance("generator", generator, ClassConditional, "one with classes, such as BigGAN")
        blank = cls(generator, seed_genes, np.zeros((1, 1, 3), np.float32))
        opaque = blank.parts(seed_genes)._replace(opacity=np.ones((), np.float32)).genes()
        image = render(evolve(blank, seed_image=_blank_like(blank)), opaque)
        return evolve(blank, seed_image=image)

    @classmethod
    def random(cls, key: jax.Array, generator: ClassConditional, name: str | None = None) -> Self:
        """For a seed image of the class `name`, or of any."""
        instance("generator", generator, ClassConditional, "one with classes, such as BigGAN")
        rng, classes = numpy_rng(key), generator.classes
        name = classes[rng.integers(len(classes))] if name is None else name
        if name not in classes:
            listed = (
                classes if len(classes) <= MAX_LISTED_CLASSES else (*classes[:3], "…", classes[-1])
            )
            raise InputError(f"Unknown class {name!r}. Choose from {', '.join(listed)}.")
        weights, noise = np.equal(classes, name), rng.normal(size=generator.noise_size)
        seed = Parts(weights, noise, np.array(generator.usual_truncation), np.array(0))
        return cls.of(generator, seed.genes().astype(np.float32))

    @property
    def latent_size(self) -> int:
        return self.seed_genes.shape[-1]

    def parts(self, genes: Genes) -> Parts:
        classes = len(self.generator.classes)
        return Parts(genes[..., :classes], genes[..., classes:-2], genes[..., -2], genes[..., -1])

    def __call__(self, latents: Genes) -> Float[jax.Array, "n height width 3"]:
        *layer, opacity = self.parts(latents)
        top = self.generator(self.generator.latents(*layer))
        return self.seed_image + opacity[:, None, None, None] * (top - self.seed_image)

    def size(self, genes: Genes) -> Float[Array, "..."]:
        """The share of an image that comes from other classes than the seed's: 0 to 1."""
        parts, seed = self.parts(genes), self.parts(self.seed_genes)
        return parts.opacity * (1 - parts.class_weights @ seed.class_weights)

    def sample(self, key: jax.Array, count: int) -> Genes:
        """Random perturbations, of sizes spread evenly from 0 to 1."""
        rng = numpy_rng(key)
        size = rng.random(whole("count", count))
        opacity = rng.uniform(size, 1)
        moved = self._moved(rng, np.tile(self.seed_genes, (count, 1)), size / opacity)
        return moved._replace(opacity=opacity).genes().astype(np.float32)

    def mutate(self, key: jax.Array, parents: Genes) -> Genes:
        """A child of each of `(n, gene)` parents, with every kind of gene a little changed."""
        rng = numpy_rng(key)
        moved = self._moved(rng, parents, rng.uniform(0, MUTATION_SIZE, len(parents)))
        opacity = moved.opacity + rng.normal(0, MUTATION_SIZE / 2, len(parents))
        return moved._replace(opacity=np.clip(opacity, 0, 1)).genes().astype(np.float32)

    def _moved(self, rng: np.random.Generator, genes: Genes, share: np.ndarray) -> Parts:
        """Each row a `share` of the way to a random layer of a few other classes."""
        old, usual = self.parts(genes), self.generator.usual_truncation
        odds = 1 - np.asarray(self.parts(self.seed_genes).class_weights, np.float64)
        others = np.zeros(old.class_weights.shape)
        for row in others:
            count = rng.integers(1, MAX_OTHER_CLASSES + 1)
            chosen = rng.choice(len(odds), count, p=odds / odds.sum())
            np.add.at(row, chosen, rng.dirichlet(np.ones(count)))
        turn = np.pi / 2 * share[:, None]  # a turn keeps the noise standard normal
        truncation = usual * rng.uniform(*TRUNCATION_SPAN, len(share))
        return Parts(
            old.class_weights + share[:, None] * (others - old.class_weights),
            np.cos(turn) * old.noise + np.sin(turn) * rng.normal(size=old.noise.shape),
            old.truncation + share * (truncation - old.truncation),
            old.opacity,
        )

    def allowed(self, parts: Parts) -> Parts:
        """The nearest genes that DaVinci could have drawn, for a search by gradient."""
        rms = jnp.sqrt((parts.noise**2).mean(-1, keepdims=True))
        return Parts(
            jax.vmap(optax.projections.projection_simplex)(parts.class_weights),
            parts.noise / jnp.maximum(rms / MAX_NOISE_RMS, 1),
            jnp.clip(
                parts.truncation, *np.multiply(TRUNCATION_SPAN, self.generator.usual_truncation)
            ),
            jnp.clip(parts.opacity, 0, 1),
        )


def _blank_like(davinci: DaVinci) -> np.ndarray:
    """Black at the generator's size, so that the seed is drawn by the code that draws the rest."""
    return np.zeros(jax.eval_shape(davinci, davinci.seed_genes[None]).shape[1:], np.float32)
