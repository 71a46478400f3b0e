"""Small numerical pieces that stay exact, or finite, where the plain ones do not."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from topojax.core.batches import on_cpu
from topojax.core.checks import Array

EXACT = jax.lax.Precision.HIGHEST
"""Accelerators round the inputs of a float32 product to 8 or 11 bits unless told not to."""


@functools.cache
def wide_jit(function: Callable[..., Any], *static_argnames: str) -> Any:
    """`jit` with a CPU's widest vectors, which halves a field's time with AVX-512.

    XLA keeps to 256 bits unless told, and can be told only by the outermost `jit`.
    """
    options = {"xla_cpu_prefer_vector_width": 512} if on_cpu() else None
    return jax.jit(function, static_argnames=static_argnames, compiler_options=options)


def length_mm(dx_mm: Array, dy_mm: Array) -> jax.Array:
    """Euclidean length, with gradient 0 at 0."""
    return _root(dx_mm * dx_mm + 1e-20 + dy_mm * dy_mm)


@jax.custom_jvp
def _root(x: jax.Array) -> jax.Array:
    # A GPU's rsqrt is one instruction, and its sqrt is not. On a CPU it is the other way round.
    return jnp.sqrt(x) if on_cpu() else x * jax.lax.rsqrt(x)


_root.defjvps(lambda tangent, root, x: tangent * (0.5 / root))


def decay(x: Array, length: Array | float) -> jax.Array:
    """exp(−x / length), for x ≥ 0. Most of a sweep's time is spent here."""
    return _exp2(x * (-math.log2(math.e) / length))


@jax.custom_jvp
def _exp2(x: jax.Array) -> jax.Array:
    return _exp2_of_negative(x) if on_cpu() and x.dtype == jnp.float32 else jnp.exp2(x)


_exp2.defjvps(lambda tangent, power, x: tangent * (math.log(2) * power))

# A polynomial for 2^f on [-0.5, 0.5] that is exactly 1 at 0, highest power first.
_FRACTIONS = 0.5 * np.polynomial.chebyshev.chebpts1(32)
_EXP2_TERMS = [
    *np.linalg.lstsq(np.vander(_FRACTIONS, 6)[:, :-1], np.exp2(_FRACTIONS) - 1)[0].tolist(),
    1.0,
]


def _exp2_of_negative(x: jax.Array) -> jax.Array:
    """2^x to float32's precision and faster than XLA's own, since x ≤ 0 cannot overflow."""
    x = jnp.where(x < -127, -127, x)
    whole = jnp.round(x)
    fraction = x - whole
    polynomial = functools.reduce(lambda high, term: high * fraction + term, _EXP2_TERMS)
    # Adding 2^23 leaves the biased exponent in the lowest bits, ready to shift into place.
    exponent = jax.lax.bitcast_convert_type(whole + (2**23 + 127), jnp.int32) << 23
    return polynomial * jax.lax.bitcast_convert_type(exponent, jnp.float32)


def norm(x: Array, axis: int = -1) -> jax.Array:
    """Length along an axis, which is kept. It is 1 for a zero vector, so it can be divided by."""
    squared = jnp.sum(x * x, axis, keepdims=True)
    return jnp.sqrt(jnp.where(squared == 0, 1, squared))


def bisect(too_small: Callable[[jax.Array], jax.Array], enough: jax.Array) -> jax.Array:
    """The least value from 0 to `enough` that is not `too_small`, elementwise and from above."""

    def halve(_: int, span: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        low, high = span
        middle = (low + high) / 2
        short = too_small(middle)
        return jnp.where(short, middle, low), jnp.where(short, high, middle)

    return jax.lax.fori_loop(0, 50, halve, (jnp.zeros_like(enough), enough))[1]


@jax.custom_jvp
def clear_residue(x: jax.Array, is_zero: jax.Array) -> jax.Array:
    """Make exactly 0 what is 0 but for rounding. The gradient, which need not be 0, is kept."""
    return jnp.where(is_zero, 0, x)


@clear_residue.defjvp
def _clear_residue_jvp(
    primals: tuple[jax.Array, jax.Array], tangents: tuple[jax.Array, jax.Array]
) -> tuple[jax.Array, jax.Array]:
    return clear_residue(*primals), tangents[0]
