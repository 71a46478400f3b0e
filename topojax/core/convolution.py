"""Convolutions of `(n, height, width, channel)` images."""

import jax

from topojax.core.numerics import EXACT


def convolve(
    x: jax.Array, kernel: jax.Array, padding: tuple[int, int] | None = None, stride: int = 1
) -> jax.Array:
    """By a `(height, width, in, out)` kernel, with half of it as padding unless that is given."""
    padding = (len(kernel) // 2,) * 2 if padding is None else padding
    return jax.lax.conv_general_dilated(
        x, kernel.astype(x.dtype), (stride, stride), [padding] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"), precision=EXACT,
    )  # fmt: skip
