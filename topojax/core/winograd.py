"""3 × 3 convolutions in half of the multiplications, by Winograd's F(4, 3) (Lavin and Gray 2016).

Three taps on six rows give four rows in six products, when both are taken as polynomials and
evaluated at six points. Columns are convolved as usual: tiling them too rounds worse, and XLA's
extra passes over memory take back most of what it saves.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

AlongRows = Callable[[jax.Array, jax.Array], jax.Array]

TILE = 4
_POINTS = np.array([0, 2 / 3, -2 / 3, 3 / 2, -3 / 2])
"""And infinity. With these, a whole network rounds no worse than by direct sums."""


def _evaluation(terms: int) -> np.ndarray:
    return np.r_[np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1:]]


# Each has a row for each point.
_PIXELS = np.linalg.inv(_evaluation(TILE + 2)).T.round(14)
_TAPS, _OUTPUTS = _evaluation(3), _evaluation(TILE)


def convolve(x: jax.Array, kernel: jax.Array, along_rows: AlongRows, flipped: bool) -> jax.Array:
    """With a pixel of padding. `along_rows(x, kernel)` convolves by a kernel of one row."""
    padded = _padded(x, 1)

    def at_point(pixels: Any, taps: Any) -> jax.Array:
        return along_rows(_mix(pixels, _tile_rows(padded, 1)), _mix(taps, kernel)[None])

    # XLA makes at the very start all that does not wait for `x`, and holds it: each point's kernel
    # or, for a loop, the room for its results. So a large kernel takes the loop.
    taps = _TAPS[:, ::-1] if flipped else _TAPS
    products = _at_points(at_point, taps, x, looped=2 * kernel.size > x.size)
    y = _mix(_OUTPUTS.astype(x.dtype)[..., None, None], (each[:, :, None] for each in products))
    return y.reshape(len(x), -1, *y.shape[3:])[:, : x.shape[1]]


def kernel_gradient(x: jax.Array, dy: jax.Array, along_rows: AlongRows) -> jax.Array:
    """`along_rows(x, dy)` is the gradient of a kernel of one row."""
    inputs, outputs = _padded(x, 1), _padded(dy, 0)

    def at_point(pixels: Any, weights: Any) -> jax.Array:
        return along_rows(
            _mix(pixels, _tile_rows(inputs, 1)), _mix(weights, _tile_rows(outputs, 0))
        )

    products = _at_points(at_point, _OUTPUTS, x, looped=True)
    return _mix(_TAPS.astype(x.dtype)[..., None, None, None], products)


def _at_points(function: Any, weights: np.ndarray, x: jax.Array, looped: bool) -> Iterable[Any]:
    if looped:
        rows = (_PIXELS.astype(x.dtype), weights.astype(x.dtype))
        return jax.lax.map(lambda pair: function(*pair), rows)
    return map(function, _PIXELS.tolist(), weights.tolist())


def _padded(x: jax.Array, margin: int) -> jax.Array:
    return jnp.pad(x, ((0, 0), (margin, margin + -x.shape[1] % TILE), (0, 0), (0, 0)))


def _tile_rows(padded: jax.Array, margin: int) -> Sequence[jax.Array]:
    """The first row of every tile, then the second, and so on."""
    span = TILE + 2 * margin
    reach = padded.shape[1] - span + 1
    return [jax.lax.slice_in_dim(padded, row, row + reach, TILE, 1) for row in range(span)]


def _mix(weights: Iterable[Any], parts: Iterable[jax.Array]) -> jax.Array:
    """A weighted sum, which XLA fuses into one pass. A matrix product would be slower."""
    first, *others = (
        weight * part
        for weight, part in zip(weights, parts, strict=True)
        if not isinstance(weight, float) or weight
    )
    return sum(others, first)
