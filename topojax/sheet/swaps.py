"""Swap units' positions until neighbours respond alike.

Within a window, swaps leave the means and spreads of correlation r and nearness D as they are,
so the spatial loss falls as their covariance rises. Summed over all windows, that covariance is
close to Σ r·K over pairs of units, for one `coupling` K of their offset. r is a product of response
vectors, so one convolution gives what every place offers, and a small product scores many swaps.
"""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int
from scipy.fft import next_fast_len

from topojax.core.checks import Array, Numbers, check_shape, numpy_rng, positive
from topojax.sheet.geometry import Sheet
from topojax_hardware import InputError

GROUP = 32
"""Units that are offered each other's places. A power of 2."""
MATCHINGS = 4
COMPONENTS = 64
"""Of the responses. A smooth map has room for few: in IT, 256 give the same loss."""
SAMPLED_UNITS, POWER_STEPS = 2048, 3
UNITS_AT_ONCE = 512
UNITS_PER_CELL, MAX_CELLS_PER_WINDOW = 2, 20


def swap_rounds(
    key: jax.Array, activations: Float[np.ndarray, "image unit"], start_mm: Numbers, width_mm: float
) -> Iterator[Int[jax.Array, "place"]]:
    """After each round, without end: which unit is at each of the places `start_mm`.

    No unit is ever more than `width_mm` from its start along x or y, which keeps retinotopy.
    """
    rng, sheet = numpy_rng(key), Sheet(start_mm)  # type: ignore[arg-type]
    check_shape("activations", activations, "image, unit")
    sheet.check_activations("activations", activations)
    positive("width_mm", width_mm)
    if len(sheet) % GROUP:
        raise InputError(f"There are {len(sheet):,} units. Give a multiple of {GROUP}.")
    places = np.asarray(sheet.positions_mm - sheet.bounds_mm[0]) / width_mm  # in windows
    side = max(places.max(), 1)
    cells = min(round(np.sqrt(len(sheet) / UNITS_PER_CELL) / side), MAX_CELLS_PER_WINDOW)
    if cells < 2:
        raise InputError(f"A window of {width_mm:g} mm holds too few units. Give a larger width.")

    size = next_fast_len(int(side * cells) + 2 + cells, real=True)  # the convolution cannot wrap
    kernel = coupling(size, cells, width_mm, side)
    fixed = jax.device_put((leading_components(rng, activations), places, kernel))
    units = jax.device_put(np.arange(len(sheet), dtype=np.int32))
    while True:
        # Windows and cells move each round, so that their edges leave no mark on the map.
        across, down = np.floor(places + rng.random(2)).T
        by_window = np.argsort(across * size + down + rng.random(len(sheet)))
        groups = by_window.astype(np.int32).reshape(-1, GROUP)
        units = _round(units, groups, rng.random(2), cells, *fixed).block_until_ready()
        yield units


def leading_components(
    rng: np.random.Generator, activations: Float[np.ndarray, "image unit"]
) -> Float[np.ndarray, "unit component"]:
    """Vectors whose products are the units' correlations, within the strongest components."""
    images, units = activations.shape
    sample = _standardised(activations[:, np.sort(rng.permutation(units)[:SAMPLED_UNITS])])
    axes = rng.standard_normal((images, min(images, COMPONENTS)), np.float32)
    for _ in range(POWER_STEPS):
        axes = np.linalg.qr(sample @ (sample.T @ axes))[0]
    parts = np.split(activations, range(UNITS_AT_ONCE, units, UNITS_AT_ONCE), axis=1)
    return np.concatenate([_standardised(part).T @ axes for part in parts])


def coupling(size: int, cells: int, width_mm: float, side: float) -> Float[np.ndarray, "size size"]:
    """K by the offset between two cells; negative offsets count from the end.

    It is nearness less a window's mean nearness, times how often a window holds such a pair. A
    window is `cells` wide, and lies wholly on a sheet that is `side` windows wide.
    """
    offsets = np.minimum(np.arange(size), np.arange(size, 0, -1)) / cells  # in windows
    in_window = np.maximum(1 - offsets, 0)  # the pairs at each offset, along one axis
    held = in_window / np.where(in_window > 0, 1 - offsets / side, 1)
    nearness = 1 / (1 + width_mm * np.hypot(offsets[:, None], offsets))
    mean = np.average(nearness, weights=np.outer(in_window, in_window))
    return (np.outer(held, held) * (nearness - mean)).astype(np.float32)


def swap_gains(
    responses: Float[Array, "group member component"],
    cells: Int[Array, "group member 2"],
    kernel: Float[Array, "size size"],
) -> Float[jax.Array, "group member member"]:
    """By how much Σ r·K, over all pairs of all groups' units, rises if two members alone swap."""
    x, y = cells[..., 0], cells[..., 1]
    sums = jnp.zeros((*kernel.shape, responses.shape[-1]), responses.dtype).at[x, y].add(responses)
    spectrum = jnp.fft.rfft2(sums, axes=(0, 1)) * jnp.fft.rfft2(kernel).real[..., None]
    field = jnp.fft.irfft2(spectrum, kernel.shape, axes=(0, 1))

    def over_staying(offers: Array) -> jax.Array:
        fit = jnp.einsum("gic,gjc->gij", responses, offers)
        return fit - jnp.diagonal(fit, axis1=1, axis2=2)[..., None]

    # The field counts the two units themselves, whose distance a swap does not change.
    between = jnp.asarray(kernel)[_differences(x, x), _differences(y, y)]
    moving = over_staying(field[x, y]) - over_staying(responses) * (kernel[0, 0] - between)
    return moving + moving.swapaxes(1, 2)


def best_partners(gains: Float[jax.Array, "group member member"]) -> Int[jax.Array, "group member"]:
    """Disjoint swaps that gain: members who are each other's best pair off, and the rest go on."""
    members = jnp.arange(GROUP, dtype=jnp.int32)
    # Positive floats sort as their bits. With the pair in the lowest ones, a maximum names it, at
    # a fraction of argmax's cost, and both members break a tie in the same way.
    bits = jax.lax.bitcast_convert_type(gains.astype(jnp.float32), jnp.int32)
    ranked = jnp.where(gains > 0, (bits & -GROUP) | (members[:, None] ^ members), 0)

    def pair_off(_: int, partners: jax.Array) -> jax.Array:
        free = partners == members
        best = (jnp.where(free[:, :, None] & free[:, None], ranked, 0).max(1) % GROUP) ^ members
        return jnp.where(free & (jnp.take_along_axis(best, best, 1) == members), best, partners)

    return jax.lax.fori_loop(0, MATCHINGS, pair_off, jnp.broadcast_to(members, gains.shape[:2]))


@jax.jit
def _round(
    units: jax.Array,
    groups: Array,
    shift: Array,
    cells_per_window: int,
    responses: jax.Array,
    places: jax.Array,
    kernel: jax.Array,
) -> jax.Array:
    members = units[groups]
    start, now = places[members], places[groups]
    gains = swap_gains(responses[members], jnp.int32(now * cells_per_window + shift), kernel)
    across, down = (jnp.abs(_differences(start[..., axis], now[..., axis])) for axis in (0, 1))
    in_reach = jnp.maximum(across, down) <= 1
    partners = best_partners(jnp.where(in_reach & in_reach.swapaxes(1, 2), gains, 0))
    return units.at[groups].set(jnp.take_along_axis(members, partners, 1))


def _differences(rows: Array, columns: Array) -> Array:
    return rows[:, :, None] - columns[:, None]


def _standardised(activations: np.ndarray) -> np.ndarray:
    """Columns of mean 0 and length 1, or exactly 0 for a unit that never changes."""
    if not np.isfinite(scores := activations.astype(np.float32)).all():
        raise InputError("Some activations are not finite. Check the network's weights.")
    scores -= scores[0].copy()
    scores -= scores.mean(0)
    lengths = np.sqrt(np.einsum("iu,iu->u", scores, scores))
    scores /= np.where(lengths > 0, lengths, 1)
    return scores
