"""BigGAN-deep's generator (Brock, Donahue and Simonyan 2019), for inference."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import einops
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Float

from topojax.core.batches import on_cpu, scan_batches
from topojax.core.checks import Array, check_key, floats, namespace, whole
from topojax.core.convolution import convolve, upsample_and_convolve
from topojax.core.numerics import EXACT
from topojax.generators.embedded import SAMPLED_AT_ONCE
from topojax.generators.protocol import checked_mix
from topojax_hardware import InputError

# Channels at 4, 8, 16 ... px, as multiples of the width.
CHANNELS = {
    128: (16, 16, 8, 4, 2, 1),
    256: (16, 16, 8, 8, 4, 2, 1),
    512: (16, 16, 8, 8, 4, 2, 1, 1),
}
ATTENTION_LAYER = 8  # at 64 px
NOISE_LIMIT_SD = 2.0
NORM_EPSILON = 1e-4
TABLE_ENTRIES = 51  # batch-norm statistics for truncations of 0, 0.02 ... 1
ON_ENTRY = 1e-3  # in steps of the table: far more than rounding moves a latent


class _Condition(NamedTuple):
    vector: Float[jax.Array, "n noise+embedding"]
    entries: Float[jax.Array, "n entry"]
    """The weight of each entry in the tables of statistics."""


def _entry_weights(truncation: Array) -> jax.Array:
    """Between two entries the farther weighs more, as in the port that the weights come from."""
    position = jnp.clip(truncation, 0, 1)[:, None] * (TABLE_ENTRIES - 1)
    distance = jnp.abs(position - jnp.arange(TABLE_ENTRIES))
    # That rule jumps on both sides of an entry, so rounding must not decide which one is used.
    on_entry = (distance < ON_ENTRY).any(1, keepdims=True)
    return jnp.where(on_entry, distance < ON_ENTRY, jnp.where(distance < 1, distance, 0))


def _linear(inputs: int, outputs: int, rngs: nnx.Rngs, bias: bool = True) -> nnx.Linear:
    return nnx.Linear(inputs, outputs, use_bias=bias, precision=EXACT, rngs=rngs)


class _Conv(nnx.Module):
    def __init__(self, inputs: int, outputs: int, upsample: bool, rngs: nnx.Rngs) -> None:
        self.kernel = nnx.Param(nnx.initializers.lecun_normal()(rngs(), (3, 3, inputs, outputs)))
        self.bias = nnx.Param(jnp.zeros(outputs))
        self.upsample = upsample

    def __call__(self, x: jax.Array) -> jax.Array:
        x = (upsample_and_convolve if self.upsample else convolve)(x, self.kernel[...])
        return x + self.bias[...]


class _Norm(nnx.Module):
    """Batch norm by the stored statistics of each image's truncation, then ReLU."""

    def __init__(self, channels: int) -> None:
        self.running_means = nnx.BatchStat(jnp.zeros((TABLE_ENTRIES, channels)))
        self.running_vars = nnx.BatchStat(jnp.ones((TABLE_ENTRIES, channels)))

    def apply(self, x: jax.Array, entries: jax.Array, gain: Array, shift: Array) -> jax.Array:
        mean = jnp.matmul(entries, self.running_means[...], precision=EXACT)
        variance = jnp.matmul(entries, self.running_vars[...], precision=EXACT)
        gain = gain * jax.lax.rsqrt(variance + NORM_EPSILON)
        return jax.nn.relu(x * gain[:, None, None] + (shift - mean * gain)[:, None, None])


class _ConditionedNorm(_Norm):
    def __init__(self, channels: int, vector_size: int, rngs: nnx.Rngs) -> None:
        super().__init__(channels)
        self.scale = _linear(vector_size, channels, rngs, bias=False)
        self.offset = _linear(vector_size, channels, rngs, bias=False)

    def __call__(self, x: jax.Array, given: _Condition) -> jax.Array:
        return self.apply(x, given.entries, 1 + self.scale(given.vector), self.offset(given.vector))


class _LastNorm(_Norm):
    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.weight, self.bias = nnx.Param(jnp.ones(channels)), nnx.Param(jnp.zeros(channels))

    def __call__(self, x: jax.Array, given: _Condition) -> jax.Array:
        return self.apply(x, given.entries, self.weight[...], self.bias[...])


class _Bottleneck(nnx.Module):
    def __init__(
        self, inputs: int, outputs: int, upsample: bool, vector_size: int, rngs: nnx.Rngs
    ) -> None:
        narrow = inputs // 4
        self.norms = nnx.List(
            _ConditionedNorm(channels, vector_size, rngs) for channels in (inputs, *[narrow] * 3)
        )
        self.convs = nnx.List(
            [
                _linear(inputs, narrow, rngs),
                _Conv(narrow, narrow, upsample, rngs),
                _Conv(narrow, narrow, False, rngs),
                _linear(narrow, outputs, rngs),
            ]
        )
        self.upsample = upsample

    def __call__(self, x: jax.Array, given: _Condition) -> jax.Array:
        change = x
        for norm, conv in zip(self.norms, self.convs, strict=True):
            change = conv(norm(change, given))
        kept = x[..., : change.shape[-1]]
        return change + (kept.repeat(2, 1).repeat(2, 2) if self.upsample else kept)


class _Attention(nnx.Module):
    """Every pixel attends to the maxima of every 2 × 2 block."""

    def __init__(self, channels: int, rngs: nnx.Rngs) -> None:
        self.query = _linear(channels, channels // 8, rngs, bias=False)
        self.key = _linear(channels, channels // 8, rngs, bias=False)
        self.value = _linear(channels, channels // 2, rngs, bias=False)
        self.out = _linear(channels // 2, channels, rngs, bias=False)
        self.gamma = nnx.Param(jnp.zeros(1))

    def __call__(self, x: jax.Array, given: _Condition) -> jax.Array:
        keys, values = (
            einops.rearrange(each(x), "n (h p) (w q) c -> n (h w) (p q) c", p=2, q=2).max(2)
            for each in (self.key, self.value)
        )
        shares = jax.nn.softmax(jnp.einsum("nhwc,nkc->nhwk", self.query(x), keys, precision=EXACT))
        attended = jnp.einsum("nhwk,nkc->nhwc", shares, values, precision=EXACT)
        return x + self.gamma[...] * self.out(attended)


class BigGAN(nnx.Module):
    """A `ClassConditional` generator. A latent is z, the class embedding, and the truncation."""

    usual_truncation = 0.4

    def __init__(
        self,
        image_size: int,
        rngs: nnx.Rngs,
        width: int = 128,
        noise_size: int = 128,
        class_count: int = 1000,
    ) -> None:
        if image_size not in CHANNELS:
            raise InputError(f"image_size is {image_size!r}. Give one of {list(CHANNELS)}.")
        self.image_size, self.noise_size = image_size, noise_size
        self.latent_size = 2 * noise_size + 1
        self.classes = tuple(map(str, range(class_count)))
        channels, vector_size = [width * times for times in CHANNELS[image_size]], 2 * noise_size
        self.embeddings = _linear(class_count, noise_size, rngs, bias=False)
        self.base = _linear(vector_size, 16 * channels[0], rngs)
        layers: list[_Bottleneck | _Attention] = []
        for inputs, outputs in itertools.pairwise(channels):
            if len(layers) == ATTENTION_LAYER:
                layers.append(_Attention(inputs, rngs))
            layers.append(_Bottleneck(inputs, inputs, False, vector_size, rngs))
            layers.append(_Bottleneck(inputs, outputs, True, vector_size, rngs))
        self.layers = nnx.List(layers)
        self.norm = _LastNorm(width)
        self.rgb = _Conv(width, 3, False, rngs)

    def sample(
        self, key: jax.Array, count: int, classes: Sequence[str] | None = None
    ) -> Float[Array, "count latent"]:
        """Latents at the usual truncation, of classes drawn evenly from `classes`, or from all."""
        names = (
            self.classes if classes is None else [classes] if isinstance(classes, str) else classes
        )
        if not len(names) or not set(names) <= set(self.classes):
            raise InputError(
                f"classes is {classes!r:.60}. BigGAN's classes are ImageNet's indices as text: "
                f"give one or more from '0' to '{self.classes[-1]}'."
            )
        check_key(key)
        odds = np.isin(self.classes, names).astype(np.float32)
        starts = range(0, whole("count", count), SAMPLED_AT_ONCE)
        blocks = [_sample_block(self, key, start, odds) for start in starts]
        return namespace(blocks).concatenate(blocks)[:count]

    def latents(self, class_weights: Array, noise: Array, truncation: Array) -> jax.Array:
        """z is `noise`, moved to the same quantile of a normal cut at ±2, times `truncation`."""
        weights, noise, truncation = checked_mix(self, class_weights, noise, truncation)
        kept_share = math.erf(NOISE_LIMIT_SD / 2**0.5)
        cut = 2**0.5 * jax.lax.erf_inv(kept_share * jax.lax.erf(noise / 2**0.5))
        column = truncation[:, None]
        return jnp.concatenate([column * cut, self.embeddings(weights), column], 1)

    def __call__(self, latents: Float[Array, "n latent"]) -> Float[jax.Array, "n height width 3"]:
        # A gradient keeps hundreds of MB an image, too much for the callers' batches.
        at_once = (2**19 if on_cpu() else 2**21) // self.image_size**2
        rows = floats("latents", latents, f"n, {self.latent_size}")
        return scan_batches(self._draw, rows, at_once)

    def _draw(self, latents: jax.Array) -> jax.Array:
        given = _Condition(latents[:, :-1], _entry_weights(latents[:, -1]))
        x = self.base(given.vector).reshape(len(latents), 4, 4, -1)
        for layer in self.layers:
            x = layer(x, given)
        return 0.5 + 0.5 * jnp.tanh(self.rgb(self.norm(x, given)))


@jax.jit
def _sample_block(generator: BigGAN, key: jax.Array, start: int, odds: Array) -> jax.Array:
    class_key, noise_key = jax.random.split(jax.random.fold_in(key, start))
    labels = jax.random.choice(class_key, len(odds), (SAMPLED_AT_ONCE,), p=odds)
    noise = jax.random.normal(noise_key, (SAMPLED_AT_ONCE, generator.noise_size))
    truncation = np.full(SAMPLED_AT_ONCE, generator.usual_truncation)
    return generator.latents(jax.nn.one_hot(labels, len(odds)), noise, truncation)
