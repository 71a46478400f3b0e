"""Convolutions of `(n, height, width, channel)` images. On a CPU, XLA's slow cases are avoided."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from topojax.core import winograd
from topojax.core.batches import on_cpu, row_count
from topojax.core.cores import usable_cores
from topojax.core.numerics import EXACT

R = TypeVar("R")
Padding = tuple[int, int]
Bilinear = Callable[[jax.Array, jax.Array], jax.Array]

CACHED_PIXELS = 1600
"""A core's share of a batch has about this many pixels in a map, which then stays in its cache."""
TILED_CHANNELS = 16
"""With fewer, the transforms of Winograd's tiles cost more than they save."""
TENSOR_CORE_CHANNELS = 8
"""A GPU's fastest 16-bit kernels need a multiple of this many input channels."""


class _Window(NamedTuple):
    size: tuple[int, ...]
    padding: tuple[Padding, ...]
    stride: int = 1


_SAME_3 = _Window((3, 3), ((1, 1), (1, 1)))
_ROW_3 = _Window((1, 3), ((0, 0), (1, 1)))
_HALVING = _Window((3, 3), ((0, 0), (0, 0)), 2)
_PHASES = ((0, 0), (0, 1), (1, 0), (1, 1))


def convolve(
    x: jax.Array, kernel: jax.Array, padding: Padding | None = None, stride: int = 1
) -> jax.Array:
    """By a `(height, width, in, out)` kernel, with half of it as padding unless that is given."""
    padding = (len(kernel) // 2,) * 2 if padding is None else padding
    if not on_cpu() and x.dtype.itemsize == 2 and (missing := -x.shape[-1] % TENSOR_CORE_CHANNELS):
        x = jnp.pad(x, ((0, 0), (0, 0), (0, 0), (0, missing)))
        kernel = jnp.pad(kernel, ((0, 0), (0, 0), (0, missing), (0, 0)))
    window = _Window(kernel.shape[:2], (padding, padding), stride)
    kernel = kernel.astype(x.dtype)
    if on_cpu():
        return _on_cpu(_widened(x), _widened(kernel), window).astype(x.dtype)
    return _by_xla(x, kernel, window)


def upsample_and_convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Nearest-neighbour doubling, then a 3 × 3 convolution, in a quarter of the multiplications.

    To double is to put zeros between pixels and sum boxes of 2 × 2, and the sums can come last.
    """
    kernel = kernel.astype(x.dtype)
    if on_cpu():
        return _upsample_on_cpu(_widened(x), _widened(kernel)).astype(x.dtype)
    return _box_sums(_by_xla(x, kernel, _Window((3, 3), ((2, 2), (2, 2))), spacing=2))


def in_cached_groups(function: Callable[[Any], R], images: Any, pixels: int) -> R:
    """`function(images)`, on a CPU a few at a time. `pixels` is one image's, in a typical map.

    A whole batch's maps would not only miss the cache: past 32 MB, the memory of each call comes
    fresh from the system, at a cost like that of the arithmetic.
    """
    groups = _groups(images, pixels)
    if not on_cpu() or row_count(groups) == 1:
        return function(images)
    return jax.tree.map(lambda y: jax.lax.collapse(y, 0, 2), jax.lax.map(function, groups))


def _groups(images: Any, pixels: int) -> Any:
    most, count = max(1, CACHED_PIXELS * usable_cores() // pixels), row_count(images)
    size = max(size for size in range(1, most + 1) if count % size == 0)
    return jax.tree.map(lambda x: x.reshape(-1, size, *x.shape[1:]), images)


def _widened(x: jax.Array) -> jax.Array:
    """XLA would widen bfloat16 for a CPU's convolution anyway, and tiles need the bits."""
    return x.astype(jnp.promote_types(x.dtype, np.float32))


def _with_gradients(forward: Bilinear, of_input: Bilinear, of_kernel: Bilinear) -> Bilinear:
    """`forward(x, kernel)`, whose gradients are `of_input(dy, kernel)` and `of_kernel(x, dy)`."""

    # Both are always kept, and XLA drops what is not used. JAX remembers one shape of residuals
    # for a traced function, so they cannot depend on which argument is differentiated.
    function = jax.custom_vjp(forward)
    function.defvjp(
        lambda x, kernel: (forward(x, kernel), (x, kernel)),
        lambda kept, dy: (of_input(dy, kept[1]), of_kernel(kept[0], dy)),
    )
    return function


@functools.partial(jax.jit, static_argnums=2)
def _on_cpu(x: jax.Array, kernel: jax.Array, window: _Window) -> jax.Array:
    return _with_gradients(
        lambda x, kernel: _forward(x, kernel, window),
        functools.partial(_input_gradient, window=window, shape=x.shape),
        functools.partial(_kernel_gradient, window=window),
    )(x, kernel)


@jax.jit
def _upsample_on_cpu(x: jax.Array, kernel: jax.Array) -> jax.Array:
    def forward(x: jax.Array, kernel: jax.Array) -> jax.Array:
        corners, above, beside, centres = (
            _forward(x, kernel[p::2, q::2], _Window((2 - p, 2 - q), ((1 - p,) * 2, (1 - q,) * 2)))
            for p, q in _PHASES
        )
        rows, columns = ([slice(0, side), slice(1, side + 1)] for side in x.shape[1:3])
        phases = {
            (p, q): corners[:, rows[p], columns[q]]
            + above[:, rows[p]]
            + beside[:, :, columns[q]]
            + centres
            for p, q in _PHASES
        }
        return _interleaved(phases, 2)

    def boxes(dy: jax.Array) -> jax.Array:
        return _box_sums(jnp.pad(dy, ((0, 0), (1, 1), (1, 1), (0, 0))))

    return _with_gradients(
        forward,
        lambda dy, kernel: _forward(boxes(dy), kernel, _HALVING, backwards=True),
        lambda x, dy: _kernel_gradient(boxes(dy), x, _HALVING)[::-1, ::-1].swapaxes(2, 3),
    )(x, kernel)


def _box_sums(x: jax.Array) -> jax.Array:
    return x[:, 1:, 1:] + x[:, 1:, :-1] + x[:, :-1, 1:] + x[:, :-1, :-1]


def _by_xla(x: jax.Array, kernel: jax.Array, window: _Window, spacing: int = 1) -> jax.Array:
    return jax.lax.conv_general_dilated(
        x, kernel, (window.stride,) * 2, window.padding, (spacing,) * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"), precision=EXACT,
    )  # fmt: skip


def _tiles_pay(x: jax.Array, channels: tuple[int, ...], window: _Window) -> bool:
    is_large = x.shape[1] >= winograd.TILE and min(channels) >= TILED_CHANNELS
    return window == _SAME_3 and is_large


def _forward(
    x: jax.Array, kernel: jax.Array, window: _Window, backwards: bool = False
) -> jax.Array:
    """`backwards` turns the kernel half round, and takes its outputs as its inputs."""
    if _tiles_pay(x, kernel.shape[2:], window):
        along_rows = functools.partial(_forward, window=_ROW_3, backwards=backwards)
        return winograd.convolve(x, kernel, along_rows, backwards)
    if backwards and 4 * kernel.size > x.size:  # then patches cost less than a transposed kernel
        by_output = jnp.moveaxis(kernel[::-1, ::-1], 2, 0).reshape(kernel.shape[2], -1)
        return jnp.inner(_patches(x, window), by_output)
    kernel = kernel[::-1, ::-1].swapaxes(2, 3) if backwards else kernel
    # On maps that are smaller than the kernel, XLA's own is 100 times slower.
    if (np.multiply(window.stride, window.size) > x.shape[1:3]).any():
        return _patches(x, window) @ kernel.reshape(-1, kernel.shape[-1])
    return _by_xla(x, kernel, window)


def _input_gradient(
    dy: jax.Array, kernel: jax.Array, window: _Window, shape: tuple[int, ...]
) -> jax.Array:
    """With a stride, each phase of pixels meets only its own taps. XLA would multiply by zeros."""
    stride, phases = window.stride, {}
    for phase in np.ndindex(stride, stride):
        shift, first = np.divmod(np.add(phase, [before for before, _ in window.padding]), stride)
        if (taps := kernel[first[0] :: stride, first[1] :: stride]).size:
            before = np.subtract(taps.shape[:2], 1) - shift
            after = -(np.negative(shape[1:3]) // stride) + shift - dy.shape[1:3]
            padding = tuple(zip(before.tolist(), after.tolist(), strict=True))
            phases[phase] = _forward(dy, taps, _Window(taps.shape[:2], padding), backwards=True)
    return _interleaved(phases, stride)[:, : shape[1], : shape[2]]


def _interleaved(phases: Mapping[Any, jax.Array], stride: int) -> jax.Array:
    """Maps with a pixel from each (row, column) phase in turn, and 0 where a phase is missing."""
    if stride == 1:
        return phases[0, 0]
    places = np.eye(stride**2, dtype=bool).reshape(stride, stride, stride, 1, stride, 1)
    first, *others = (places[at] * part[:, :, None, :, None] for at, part in phases.items())
    count, rows, _, columns, _, channels = first.shape
    return sum(others, first).reshape(count, stride * rows, stride * columns, channels)


def _kernel_gradient(x: jax.Array, dy: jax.Array, window: _Window) -> jax.Array:
    inputs, outputs = x.shape[-1], dy.shape[-1]

    def over_pixels(a: jax.Array, b: jax.Array) -> jax.Array:
        # In this form XLA reads the first factor as it lies. For `tensordot` it would copy it.
        return a.reshape(-1, a.shape[-1]).T @ b.reshape(-1, b.shape[-1])

    def along_rows(x: jax.Array, dy: jax.Array) -> jax.Array:
        products = over_pixels(x, _patches(dy, _ROW_3))
        return products.reshape(inputs, 3, outputs).swapaxes(0, 1)[None, ::-1]

    def of_group(pair: tuple[jax.Array, jax.Array]) -> jax.Array:
        if _tiles_pay(x, (inputs, outputs), window):
            return winograd.kernel_gradient(*pair, along_rows)
        products = over_pixels(_patches(pair[0], window), pair[1])
        return products.reshape(*window.size, inputs, outputs)

    groups = _groups((x, dy), dy.shape[1] * dy.shape[2])
    # Each group writes a whole kernel, which takes many pixels to repay.
    if row_count(groups) == 1 or math.prod(groups[1].shape[1:4]) < 4 * outputs:
        return of_group((x, dy))
    return jax.lax.map(of_group, groups).sum(0)


def _patches(x: jax.Array, window: _Window) -> jax.Array:
    widths = [(*padding, 0) for padding in ((0, 0), *window.padding, (0, 0))]
    patches = jax.lax.pad(x, np.zeros((), x.dtype), widths)
    for axis in (2, 1):
        taps = window.size[axis - 1]
        reach = patches.shape[axis] - taps + 1
        shifted = (
            jax.lax.slice_in_dim(patches, i, i + reach, window.stride, axis) for i in range(taps)
        )
        patches = jnp.concatenate([*shifted], -1)
    return patches
