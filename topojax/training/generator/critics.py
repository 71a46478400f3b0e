"""Five small critics: one for each stage of the frozen trunk, and one for pixels."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Bool, Float, Int

from topojax.core.convolution import convolve
from topojax.core.numerics import norm
from topojax.generators.embedded import scaled_normal
from topojax.training.generator.views import PIXEL_CHANNELS

Scores = Float[jax.Array, "n row column"]

STAGE_WIDTHS = (64, 128, 256, 512)
WIDTHS = (
    (64, 128, 256, 256),
    (128, 256, 256),
    (256, 256),
    (512, 256),
    (PIXEL_CHANNELS, 32, 64, 128, 256),
)
WEIGHTS = (1, 1, 1, 1, 0.5)
CODE_SIZE = 71  # with the score for realism, a multiple of 8


def _kernel(side: int, inputs: int, outputs: int, rngs: nnx.Rngs) -> jax.Array:
    return scaled_normal()(rngs(), (side, side, inputs, outputs), jnp.float32)


class _Mixer(nnx.Module):
    """Fixed, random mixing across channels and scales, so that no critic can ignore a feature."""

    def __init__(self, rngs: nnx.Rngs) -> None:
        self.channels = nnx.List(nnx.Variable(_kernel(1, n, n, rngs)) for n in STAGE_WIDTHS)
        self.scales = nnx.List(
            nnx.Variable(_kernel(1, coarse, fine, rngs)) for fine, coarse in pairwise(STAGE_WIDTHS)
        )

    def __call__(self, stages: Sequence[jax.Array]) -> list[jax.Array]:
        def mix(x: jax.Array, kernel: nnx.Variable) -> jax.Array:
            return convolve(x, jax.lax.stop_gradient(kernel[...]))

        mixed = [mix(x, kernel) for x, kernel in zip(stages, self.channels, strict=True)]
        mixed[-1] *= 0.5
        for fine in reversed(range(len(self.scales))):
            mixed[fine] += mix(mixed[fine + 1], self.scales[fine]).repeat(2, 1).repeat(2, 2)
        return mixed


class _Layer(nnx.Module):
    """A convolution, a norm by the batch's own statistics, and a leaky ReLU."""

    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs) -> None:
        # The last stage has only 7 rows, and keeps them.
        side, self.stride = (3, 1) if inputs == STAGE_WIDTHS[-1] else (4, 2)
        self.kernel = nnx.Param(_kernel(side, inputs, outputs, rngs))
        self.scale = nnx.Param(jnp.ones(outputs, jnp.float32))
        self.bias = nnx.Param(jnp.zeros(outputs, jnp.float32))

    def __call__(self, x: jax.Array) -> jax.Array:
        y = convolve(x, self.kernel[...], (1, 1), self.stride).astype(jnp.float32)
        y = jax.nn.standardize(y, (0, 1, 2), epsilon=1e-5) * self.scale[...] + self.bias[...]
        return jax.nn.leaky_relu(y, 0.2).astype(x.dtype)


class _Critic(nnx.Module):
    def __init__(self, widths: Sequence[int], classes: int, rngs: nnx.Rngs) -> None:
        self.layers = nnx.List(_Layer(*pair, rngs) for pair in pairwise(widths))
        self.head = nnx.Param(_kernel(4, widths[-1], 1 + CODE_SIZE, rngs))
        self.codes = nnx.Param(jax.random.normal(rngs(), (classes, CODE_SIZE), jnp.float32) / 8)

    def __call__(self, x: jax.Array, labels: Int[jax.Array, "n"]) -> tuple[Scores, Scores]:
        """For each patch: does it look real, and does it look like a real one of its class?"""
        for layer in self.layers:
            x = layer(x)
        head, codes = self.head[...], self.codes[...][labels]
        y = convolve(x, head * jax.lax.rsqrt((head**2).sum((0, 1, 2))), (0, 0)).astype(jnp.float32)
        real = y[..., 0]
        return real, real + jnp.einsum("nhwc,nc->nhw", y[..., 1:], codes / norm(codes))


class Critics(nnx.Module):
    def __init__(self, classes: int, rngs: nnx.Rngs) -> None:
        self.mixer = _Mixer(rngs)
        self.each = nnx.List(_Critic(widths, classes, rngs) for widths in WIDTHS)

    def loss(
        self,
        views: Sequence[jax.Array],
        labels: Int[jax.Array, "n"],
        of_one_class: Bool[jax.Array, "n"],
        penalty: Callable[[Scores], Scores],
    ) -> jax.Array:
        """The weighted sum of the critics' mean penalties. A blend has no score for its class."""
        total = jnp.float32(0)
        inputs = [*self.mixer(views[:-1]), views[-1]]
        for critic, x, weight in zip(self.each, inputs, WEIGHTS, strict=True):
            real, of_class = critic(x, labels)
            total += (
                weight * (penalty(real) + of_one_class[:, None, None] * penalty(of_class)).mean()
            )
        return total
