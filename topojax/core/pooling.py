"""A ResNet's max pooling. XLA's own, and above all its gradient, is slow on a CPU."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float


def max_pool(x: Float[jax.Array, "n row column channel"]) -> jax.Array:
    """Over 3 × 3 pixels at stride 2. Of equals, the first takes the gradient."""
    rows, columns = (side % 2 for side in x.shape[1:3])
    if rows or columns:
        x = jnp.pad(x, ((0, 0), (0, rows), (0, columns), (0, 0)), constant_values=-np.inf)
    return _pool_even_sides(x)


@jax.custom_vjp
def _pool_even_sides(x: jax.Array) -> jax.Array:
    return functools.reduce(jnp.maximum, _windows(x))


def _windows(x: jax.Array) -> list[jax.Array]:
    """The first pixel of every window, then the second, and so on."""
    ends = np.subtract(x.shape, (0, 1, 1, 0))
    x = jnp.pad(x, ((0, 0), (1, 0), (1, 0), (0, 0)), constant_values=-np.inf)
    starts = [(0, row, column, 0) for row, column in np.ndindex(3, 3)]
    return [jax.lax.slice(x, start, (ends + start).tolist(), (1, 2, 2, 1)) for start in starts]


def _with_winners(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    largest, *others = _windows(x)
    winners = jnp.zeros(largest.shape, np.int8)
    for place, pixels in enumerate(others, 1):
        winners = jnp.where(pixels > largest, np.int8(place), winners)
        largest = jnp.maximum(largest, pixels)
    return largest, winners


def _gradient(winners: jax.Array, dy: jax.Array) -> tuple[jax.Array]:
    """A block of 2 × 2 pixels lies in its own window, and partly in those below and beside it."""
    count, rows, columns, channels = dy.shape
    winners, dy = (jnp.pad(each, ((0, 0), (0, 1), (0, 1), (0, 0))) for each in (winners, dy))
    places = np.pad(np.arange(9, dtype=np.int8).reshape(3, 3), (1, 0), constant_values=-1)
    dx = jnp.zeros((), dy.dtype)
    for down, right in np.ndindex(2, 2):
        at = np.s_[:, down : down + rows, None, right : right + columns, None]
        own = places[2 - 2 * down :][:2, 2 - 2 * right :][:, :2].reshape(2, 1, 2, 1)
        dx += jnp.where(winners[at] == own, dy[at], 0)
    return (dx.reshape(count, 2 * rows, 2 * columns, channels),)


_pool_even_sides.defvjp(_with_winners, _gradient)
