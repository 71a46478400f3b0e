"""Convolutions of `(n, height, width, channel)` images. On a CPU, XLA's slow cases are avoided."""

import functools
from typing import Any

import einops
import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from topojax.core.batches import on_cpu, scan_batches
from topojax.core.numerics import EXACT

Padding = tuple[int, int]

CACHED_PIXELS = 3200
"""Images are taken in groups of about this many output pixels, whose patches stay in the cache."""
TILE = 4
TENSOR_CORE_CHANNELS = 8
"""A GPU's fastest 16-bit kernels need a multiple of this many input channels."""

# Winograd's F(4, 3) (Lavin and Gray 2016): 3 taps on 6 pixels give 4 in 6 products, by evaluating
# both as polynomials at these points and at infinity.
_POINTS = np.array([0, 1, -1, 2, -0.5])


def _evaluation(terms: int) -> np.ndarray:
    return np.r_[np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1:]]


_FROM_PIXELS, _FROM_TAPS, _TO_PIXELS = (
    np.kron(matrix, matrix)
    for matrix in (np.linalg.inv(_evaluation(TILE + 2)).T, _evaluation(3), _evaluation(TILE).T)
)

# Doubling an image's pixels and then applying 3 taps equals 2 taps on the image itself, with one
# pair for odd and one for even output pixels: (output phase, merged tap, original tap).
MERGED_TAPS = np.array([[[1, 1, 0], [0, 0, 1]], [[1, 0, 0], [0, 1, 1]]], np.float32)


def convolve(
    x: jax.Array, kernel: jax.Array, padding: Padding | None = None, stride: int = 1
) -> jax.Array:
    """By a `(height, width, in, out)` kernel, with half of it as padding unless that is given."""
    padding = (len(kernel) // 2,) * 2 if padding is None else padding
    if not on_cpu() and x.dtype.itemsize == 2 and (missing := -x.shape[-1] % TENSOR_CORE_CHANNELS):
        x = jnp.pad(x, ((0, 0), (0, 0), (0, 0), (0, missing)))
        kernel = jnp.pad(kernel, ((0, 0), (0, 0), (0, missing), (0, 0)))
    return (_on_cpu if on_cpu() else _by_xla)(x, kernel.astype(x.dtype), padding, stride)


def upsample_and_convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Nearest-neighbour doubling, then a 3 × 3 convolution, in 4/9 of the multiplications."""
    taps = MERGED_TAPS.astype(x.dtype)
    merged = jnp.einsum("pah,qbw,hwio->abipqo", taps, taps, kernel, precision=EXACT)
    # Padding inside the convolution would make its gradient much slower on a CPU.
    padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    phases = convolve(padded, merged.reshape(*merged.shape[:3], -1), padding=(0, 0))
    return einops.rearrange(phases, "n h w (p q c) -> n (h p) (w q) c", p=2, q=2)[:, 1:-1, 1:-1]


def _by_xla(x: jax.Array, kernel: jax.Array, padding: Padding, stride: int) -> jax.Array:
    return jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), [padding] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"), precision=EXACT,
    )  # fmt: skip


def _forward(x: jax.Array, kernel: jax.Array, padding: Padding, stride: int) -> jax.Array:
    # On maps that are smaller than the kernel, XLA's own is 100 times slower.
    is_small = min(x.shape[1:3]) < stride * len(kernel)
    return (_by_patches if is_small else _by_xla)(x, kernel, padding, stride)


_on_cpu = jax.custom_jvp(_forward, nondiff_argnums=(2, 3))


@functools.partial(_on_cpu.defjvp, symbolic_zeros=True)
def _tangent(padding: Padding, stride: int, primals: Any, tangents: Any) -> tuple[jax.Array, Any]:
    """The kernel's part has another formula, whose transpose is a gradient 2 to 4 times as fast."""
    (x, kernel), (dx, dkernel) = primals, tangents
    y, parts = _on_cpu(x, kernel, padding, stride), []
    if not isinstance(dx, SymbolicZero):
        parts.append(_forward(dx, kernel, padding, stride))
    if not isinstance(dkernel, SymbolicZero):
        # Tiles need many pixels to repay the kernel's transform, and more bits than bfloat16 has.
        pays = x.shape[1] >= TILE and x.size >= 2 * x.shape[-1] ** 2 and x.dtype.itemsize >= 4
        if pays and (len(kernel), padding, stride) == (3, (1, 1), 1):
            part = functools.partial(_by_tiles, spectra=_spectra(dkernel))
        else:
            part = functools.partial(_by_patches, kernel=dkernel, padding=padding, stride=stride)
        parts.append(scan_batches(part, x, max(1, CACHED_PIXELS // (y.shape[1] * y.shape[2]))))
    return y, sum(parts[1:], parts[0])


def _by_patches(x: jax.Array, kernel: jax.Array, padding: Padding, stride: int) -> jax.Array:
    patches = jnp.pad(x, ((0, 0), padding, padding, (0, 0)))
    for axis in (2, 1):
        taps = kernel.shape[axis - 1]
        reach = patches.shape[axis] - taps + 1
        shifted = [jax.lax.slice_in_dim(patches, i, i + reach, stride, axis) for i in range(taps)]
        patches = jnp.concatenate(shifted, -1)
    return jnp.matmul(patches, kernel.reshape(-1, kernel.shape[-1]), precision=EXACT)


def _spectra(kernel: jax.Array) -> jax.Array:
    return (_FROM_TAPS.astype(kernel.dtype) @ kernel.reshape(9, -1)).reshape(-1, *kernel.shape[2:])


def _by_tiles(x: jax.Array, spectra: jax.Array) -> jax.Array:
    count, height, width, channels = x.shape
    rows, columns, span = -(-height // TILE), -(-width // TILE), range(TILE + 2)
    x = jnp.pad(x, ((0, 0), (1, TILE * rows + 1 - height), (1, TILE * columns + 1 - width), (0, 0)))
    tiles = jnp.stack(
        [
            jax.lax.slice(
                x, (0, i, j, 0), (count, i + TILE * rows - 3, j + TILE * columns - 3, channels),
                (1, TILE, TILE, 1),
            )
            for i in span
            for j in span
        ]
    )  # fmt: skip
    points = len(spectra)
    products = (_FROM_PIXELS.astype(x.dtype) @ tiles.reshape(points, -1)).reshape(
        points, -1, channels
    ) @ spectra
    y = _TO_PIXELS.astype(x.dtype) @ products.reshape(points, -1)
    y = y.reshape(TILE, TILE, count, rows, columns, -1).transpose(2, 3, 0, 4, 1, 5)
    return y.reshape(count, TILE * rows, TILE * columns, -1)[:, :height, :width]
