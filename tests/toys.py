"""A tiny generator and a tiny topographic model, so that a whole plan takes seconds."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

import topojax as tj
from topojax.core.batches import map_images

FEATURES, UNITS = 48, 3000


@tj.pytree
class ToyGenerator:
    """Each latent sets one colour of one of 4 × 4 squares."""

    gain: float = 0.7
    latent_size = FEATURES

    def sample(self, key, count):
        seed = np.asarray(jax.random.key_data(key))
        return np.float32(np.random.default_rng(seed).normal(size=(count, FEATURES)))

    def __call__(self, latents):
        squares = jax.nn.sigmoid(self.gain * latents).reshape(-1, 4, 4, 3)
        return squares.repeat(8, 1).repeat(8, 2)


class ToyModel(tj.TDANN):
    """One layer, whose tuning changes smoothly over a 10 mm sheet."""

    image_size = 32

    def __init__(self, seed=0, blend=0.0):
        """With `blend`, a relative: partly other weights, on a mirrored sheet."""
        rng = np.random.default_rng(seed)
        positions = rng.uniform(0, 10, (UNITS, 2))
        waves = positions @ rng.normal(0, 1.2, (2, FEATURES)) + rng.uniform(0, 7, FEATURES)
        weights = np.cos(waves) + 0.5 * rng.normal(size=waves.shape)
        if blend:
            weights += blend * rng.normal(size=waves.shape)
            positions = positions[:, ::-1]
        self.weights = nnx.Variable(jnp.float32(weights.T))
        self.places_mm = nnx.Variable(jnp.float32(positions))

    def sheet_of(self, layer):
        return tj.Sheet(self.places_mm[...])

    def shape_of(self, layer):
        return (UNITS,)

    def activations(self, images, layers):
        return dict.fromkeys(layers, map_images(_see, (self, None), images, "showing images"))

    def respond(self, generator, latents, layers=("layer4.1",)):
        rows = (latents if hasattr(latents, "shape") else np.array(latents)).reshape(
            -1, generator.latent_size
        )
        seen = map_images(_see, (self, generator), rows, "showing images")
        return dict.fromkeys(layers, seen.reshape(*np.shape(latents)[:-1], -1))


@jax.jit
def _see(model, generator, rows):
    images = rows if generator is None else generator(rows)
    side = images.shape[1] // 4
    squares = images.reshape(-1, 4, side, 4, side, 3)[:, :, side // 2, :, side // 2]
    return jax.nn.relu((squares.reshape(-1, FEATURES) - 0.5) @ model.weights[...] + 0.2)


@functools.cache
def toy_reference(count=600):
    return tj.Reference.sample(jax.random.key(0), ToyModel(), ToyGenerator(), count)


def toy_recording(subject, seed=0, count=600, **options):
    activations = subject.model.respond(ToyGenerator(), toy_reference(count).latents)["layer4.1"]
    return subject.record(jax.random.key(seed), subject.clean_responses(activations), **options)
