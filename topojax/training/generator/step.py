"""One step of training: a batch, the critics' update, then the generator's."""

import functools
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Bool, Float, Int, UInt8

from topojax.core.checks import Array
from topojax.generators.embedded import NOISE_SIZE, ClassGAN
from topojax.models.resnet import ResNet18
from topojax.training.generator.critics import Critics
from topojax.training.generator.views import Images, views

M = TypeVar("M", bound=nnx.Module)

ADAM = optax.scale_by_adam(b1=0.5, b2=0.99)
PEAK_RATE = 1e-3
CRITIC_RATE_SHARE = 0.2
WARMUP_STEPS = 200
LATENT_NOISE_SD = 0.3
PIXEL_WEIGHT = 4


class Examples(NamedTuple):
    """The arrays of `Photos`, and the latents, on the device."""

    pixels: UInt8[Array, "photo 128 128 3"]
    labels: Int[Array, "example"]
    odds: Float[Array, "example"]
    latents: Float[Array, "example latent"]


class Batch(NamedTuple):
    photos: Images
    labels: Int[jax.Array, "n"]
    latents: Float[jax.Array, "n latent"]
    of_one_class: Bool[jax.Array, "n"]


class State(NamedTuple):
    """No gradient reaches the class Gaussians or the critics' mixing, so Adam leaves them."""

    step: jax.Array
    generator: ClassGAN
    average: ClassGAN
    """The moving average of `generator`, which is the result."""
    critics: Critics
    generator_moments: optax.OptState
    critic_moments: optax.OptState


# It runs once, so optimising its machine code would cost far more than it saves.
@functools.partial(
    jax.jit, static_argnames="classes", compiler_options={"xla_backend_optimization_level": 0}
)
def initial_state(key: jax.Array, classes: tuple[str, ...], means: Array, axes: Array) -> State:
    rngs = nnx.Rngs(key)
    generator, critics = ClassGAN(classes, rngs), Critics(len(classes), rngs)
    generator.class_mean.set_value(jnp.asarray(means))
    generator.class_axes.set_value(jnp.asarray(axes))
    moments = ADAM.init(generator), ADAM.init(critics)
    return State(jnp.int32(0), generator, generator, critics, *moments)


def schedule(step: jax.Array, steps: int) -> tuple[jax.Array, jax.Array]:
    """The generator's learning rate, and the critics' pull on it relative to reconstruction's."""
    progress = step / steps
    warmed = (step + 1) / jnp.minimum(WARMUP_STEPS, steps / 10)  # a short run must get past it
    rate = PEAK_RATE * jnp.minimum(warmed, jnp.clip(1.6 * (1 - progress), 0.05, 1))
    return rate, jnp.clip(3 * (progress - 0.05), 0, 0.8)


def draw_batch(key: jax.Array, examples: Examples, generator: ClassGAN, size: int) -> Batch:
    """The first half has its photos' latents, and the rest are draws for its photos' classes.

    The last eighth is moved up to half way to other latents, so that blends also look real.
    """
    example_key, noise_key, class_key, blend_key = jax.random.split(key, 4)
    chosen = jax.random.choice(example_key, len(examples.odds), (size,), p=examples.odds)
    photos, labels = examples.pixels[chosen // 2] / 255, jnp.asarray(examples.labels[chosen])
    photos = jnp.where(chosen[:, None, None, None] % 2, photos[:, :, ::-1], photos)

    own = examples.latents[chosen]
    own += LATENT_NOISE_SD * jax.random.normal(noise_key, own.shape, own.dtype)
    noise = jax.random.normal(class_key, (size, NOISE_SIZE))
    drawn = generator.latents(jax.nn.one_hot(labels, len(generator.classes)), noise, jnp.ones(size))
    latents = jnp.concatenate([own[: size // 2], drawn[size // 2 :]])

    of_one_class = jnp.arange(size) < size * 7 // 8
    share = ~of_one_class * jax.random.uniform(blend_key, (size,), own.dtype, maxval=0.5)
    return Batch(photos, labels, latents + share[:, None] * (latents[::-1] - latents), of_one_class)


def reconstruction_loss(fake: Sequence[jax.Array], real: Sequence[jax.Array]) -> jax.Array:
    """The distance in the features' directions and in pixels, over the batch's first half."""

    def first_half(seen: Sequence[jax.Array]) -> list[jax.Array]:
        *stages, pixels = (view[: len(view) // 2].astype(jnp.float32) for view in seen)
        return [*(x * jax.lax.rsqrt((x * x).sum(-1, keepdims=True) + 1e-3) for x in stages), pixels]

    *stages, pixels = map(jnp.subtract, first_half(fake), first_half(real))
    return PIXEL_WEIGHT * jnp.abs(pixels).mean() + sum((x * x).sum(-1).mean() for x in stages)


@functools.partial(jax.jit, static_argnames=("batch_size", "dtype"))
def train_step(
    state: State,
    key: jax.Array,
    examples: Examples,
    trunk: ResNet18,
    steps: int,
    batch_size: int,
    dtype: DTypeLike,
) -> tuple[State, dict[str, jax.Array]]:
    """`key` is the same at every step of a run, and `dtype` is that of the activations."""
    batch_key, view_key = jax.random.split(jax.random.fold_in(key, state.step))
    batch = draw_batch(batch_key, examples, state.generator, batch_size)
    rate, realism = schedule(state.step, steps)
    targets = batch.labels, batch.of_one_class

    # One key gives a photo and its reconstruction the same jitter.
    real = views(trunk, view_key, batch.photos, dtype)
    fake, pull_back = jax.vjp(
        lambda generator: views(trunk, view_key, generator(batch.latents, dtype), dtype),
        state.generator,
    )

    def hinge_loss(critics: Critics) -> jax.Array:
        on_real = critics.loss(real, *targets, lambda score: jax.nn.relu(1 - score))
        return on_real + critics.loss(fake, *targets, lambda score: jax.nn.relu(1 + score))

    hinge, gradient = jax.value_and_grad(hinge_loss)(state.critics)
    critics, critic_moments = _descend(
        state.critics, gradient, state.critic_moments, CRITIC_RATE_SHARE * rate
    )

    reconstruction, to_match = jax.value_and_grad(reconstruction_loss)(fake, real)
    adversarial, to_convince = jax.value_and_grad(critics.loss)(
        fake, *targets, lambda score: jax.nn.softplus(-score)
    )
    (gradient,) = pull_back(
        jax.tree.map(functools.partial(_balanced, realism), to_match, to_convince)
    )
    generator, generator_moments = _descend(
        state.generator, gradient, state.generator_moments, rate
    )
    average = optax.incremental_update(
        generator, state.average, jnp.maximum(1e-3, 20 / (state.step + 20))
    )
    logged = {
        "reconstruction": reconstruction,
        "adversarial": adversarial,
        "critics": hinge,
        "gradient_norm": optax.tree.norm(gradient),  # shows a bad update before it is saved
    }
    return State(
        state.step + 1, generator, average, critics, generator_moments, critic_moments
    ), logged


def _balanced(realism: jax.Array, to_match: jax.Array, to_convince: jax.Array) -> jax.Array:
    """The sum of two gradients at one view, with the second `realism` times the first's length."""
    first, second = (
        jnp.linalg.norm(x.astype(jnp.float32).ravel()) for x in (to_match, to_convince)
    )
    return to_match + (realism * first / (second + 1e-12) * to_convince).astype(to_match.dtype)


def _descend(
    network: M, gradient: M, moments: optax.OptState, rate: jax.Array
) -> tuple[M, optax.OptState]:
    direction, moments = ADAM.update(gradient, moments)
    return optax.apply_updates(network, optax.tree.scale(-rate, direction)), moments
