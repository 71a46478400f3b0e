"""The projection with far units taken together, which is several times less work on a CPU.

Away from its contact a field is smooth, so over a cell of the sheet it is all but a polynomial.
The sum of polynomial × weight over the cell's units is a sum over a few Chebyshev nodes, whose
weights are worked out once. Near cells keep their units, and the farthest are left out.
"""

import functools
import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Float

from topojax.core.batches import on_cpu, scan_batches
from topojax.core.checks import Array, namespace
from topojax.core.numerics import EXACT
from topojax.core.pytree import pytree, static
from topojax.perturb.base import NODES_A_SIDE, Perturbation
from topojax.sheet.geometry import Sheet

TOLERANCE = 1e-5
"""No contact's field on any unit is off by more than this share of its peak."""
NEGLIGIBLE = TOLERANCE / 10
"""Leaving out errs to one side, and a polynomial through so weak a field can be 7 times it."""

MARGIN_MM = 1e-3
"""Around a cell, whose nodes then stay apart even if its units are on one line."""
TILE = NODES_A_SIDE**2
TILES_AT_ONCE, CANDIDATES_AT_ONCE = 4, 128
MIN_UNITS = 8000
"""On fewer, the cells are so large that most are near."""
MIN_CANDIDATES = 1024
"""Fewer do not repay the making of the nodes' weights, or the compilation."""

_NODES = np.polynomial.chebyshev.chebpts1(NODES_A_SIDE)
_TO_LAGRANGE = np.linalg.inv(np.polynomial.chebyshev.chebvander(_NODES, NODES_A_SIDE - 1))

Boxes = Float[jax.Array, "2 2 cell"]
"""The low and the high corner, as x and y."""


def is_worthwhile(sheet: Sheet, perturbation: Perturbation) -> bool:
    """An accelerator would lose more to the small steps than it gains."""
    return on_cpu() and perturbation.fades_with_distance and len(sheet) >= MIN_UNITS


def neighbours_together(candidates: Perturbation) -> Any:
    """An order of `(n,)` candidates in which a block is compact, and so far from most cells.

    They are cut into strips along x, those along y, and so on for the two contacts that move most.
    """
    sites_mm, count = candidates.site_mm, candidates.size
    xp, ranks = namespace(sites_mm), np.arange(count)
    spread = sites_mm[:: 1 + count // 997].var(0).sum(-1)
    movers = xp.argsort(-spread)[:2]
    movers = xp.where(spread[movers] > 0.1 * spread.max(), movers, movers[0])
    axes = sites_mm[:, movers].reshape(count, -1).T
    cuts = max(1, round((count / CANDIDATES_AT_ONCE) ** (1 / len(axes))))
    order, group_size = ranks, count
    for done, along_mm in enumerate(axes, 1):
        within = (along_mm - along_mm.min()) / (2 * xp.ptp(along_mm) + 1e-6)
        order = xp.take(order, xp.argsort(ranks // group_size + within[order]))
        group_size = CANDIDATES_AT_ONCE * cuts ** (len(axes) - done)
    return order


def tiles_of(sheet: Sheet) -> Any:
    """`(tile, unit)` indices, in which each four tiles make a cell, and each four cells another.

    Strips of equal counts are cut into tiles of equal counts. -1 fills what is left of a tile.
    """
    positions_mm, count = sheet.positions_mm, len(sheet)
    xp, side = namespace(positions_mm), 4 * math.ceil(math.sqrt(count / TILE) / 4)
    ranks = np.full((side, side * TILE), -1)
    ranks.flat[np.arange(count) * ranks.size // count] = np.arange(count)
    strips, real = xp.argsort(positions_mm[:, 0])[ranks], ranks >= 0
    by_y = xp.argsort(xp.where(real, positions_mm[strips, 1], np.inf), axis=1)
    strips = xp.take_along_axis(strips, xp.take_along_axis(by_y, real.cumsum(1) - 1, 1), 1)
    nested = "(x a b) (y c d unit) -> (x y a c b d) unit"
    return rearrange(xp.where(real, strips, -1), nested, a=2, b=2, c=2, d=2, unit=TILE)


@pytree
class CoarsenedColumns:
    """`Columns` at three grains: tiles of units, of small cells' nodes and of large cells'."""

    places_mm: Float[jax.Array, "tile 2 point"]
    weights: Float[jax.Array, "tile point padded_column"]
    """The last tile weighs nothing, and fills up a step."""
    boxes_mm: tuple[Boxes, ...]
    """Of the small cells, and of the large."""
    count: int = static()

    @classmethod
    def of(cls, sheet: Sheet, weights: Float[Array, "column unit"], tiles: Array) -> Self:
        """`tiles` is `tiles_of(sheet)`."""
        units = jnp.where(tiles < 0, tiles.max(1, keepdims=True), tiles)
        places = [jnp.asarray(sheet.positions_mm)[units].mT]
        by_unit = jnp.pad(jnp.asarray(weights).T, ((0, 1), (0, -len(weights) % 8)))
        tiled, boxes = [by_unit[tiles]], []
        for level in (1, 2):
            members = rearrange(places[0], "(cell tile) xy u -> xy cell (tile u)", tile=4**level)
            corners = [members.min(-1) - MARGIN_MM, members.max(-1) + MARGIN_MM]
            boxes.append(jax.lax.stop_gradient(jnp.stack(corners)))
            nodes_mm, node_weights = _onto_nodes(boxes[-1], places[-1], tiled[-1])
            places.append(nodes_mm)
            tiled.append(node_weights)
        return cls(
            jnp.concatenate([*places, places[0][:1]]),
            jnp.concatenate([*tiled, jnp.zeros_like(tiled[0][:1])]),
            tuple(boxes),
            len(weights),
        )

    def project(self, perturbation: Perturbation) -> Float[jax.Array, "... column"]:
        """`Columns.project`, to the tolerance. It is fast with `neighbours_together`."""
        sums = scan_batches(self._project_block, perturbation.flat(), CANDIDATES_AT_ONCE)
        return sums[:, : self.count].reshape(*perturbation.shape, self.count)

    def _project_block(self, block: Perturbation) -> jax.Array:
        used = self.tiles_for(jax.lax.stop_gradient(block))
        unit_tiles = 4 * self.boxes_mm[0].shape[-1]  # the most that are ever used
        (tiles,) = jnp.nonzero(used, size=unit_tiles, fill_value=len(used))

        @functools.partial(jax.checkpoint, prevent_cse=False)
        def project(places_mm: jax.Array, weights: jax.Array) -> jax.Array:
            return jnp.matmul(block.field_at(*places_mm), weights, precision=EXACT)

        def add(sums: jax.Array, some: jax.Array) -> jax.Array:
            places_mm = jnp.concatenate([self.places_mm[tile] for tile in some], 1)
            weights = jnp.concatenate([self.weights[tile] for tile in some])
            return sums + project(jax.lax.optimization_barrier(places_mm), weights)

        # A loop that ended early would have no gradient. The checkpoints leave an idle step of the
        # gradient nothing to carry but one step's weights.
        @functools.partial(jax.checkpoint, prevent_cse=False)
        def step(sums: jax.Array, some: jax.Array) -> tuple[jax.Array, None]:
            return jax.lax.cond(some[0] < len(used), add, lambda sums, _: sums, sums, some), None

        zero = jnp.zeros((*block.shape, self.weights.shape[-1]), self.weights.dtype)
        return jax.lax.scan(step, zero, tiles.reshape(-1, TILES_AT_ONCE))[0]

    def tiles_for(self, block: Perturbation) -> jax.Array:
        """Each part of the sheet at the coarsest grain that serves every candidate."""
        contacts = block.contact_arrays()
        x_mm, y_mm = contacts["x_mm"][..., None], contacts["y_mm"][..., None]
        peak_hz = jnp.abs(block.contact_hz(contacts, x_mm, y_mm))
        used, undecided = [], jnp.array(True)
        for low, high in reversed(self.boxes_mm):
            # A field that fades with distance is strongest at the nearest point of a box.
            near_x, near_y = jnp.clip(x_mm, low[0], high[0]), jnp.clip(y_mm, low[1], high[1])
            strongest_hz = block.contact_hz(contacts, near_x, near_y)
            weak = jnp.abs(strongest_hz) < NEGLIGIBLE * peak_hz  # never at no dose, for its slope
            gap_mm = jnp.sqrt((near_x - x_mm) ** 2 + (near_y - y_mm) ** 2)
            smooth = block.polynomial_error(gap_mm, (high - low).max(0)) <= TOLERANCE
            uncapped = block.capped(strongest_hz.sum(0)) == strongest_hz.sum(0)
            serves = (smooth | weak).all((0, 1)) & uncapped.all(0)
            undecided &= ~weak.all((0, 1))
            used.append(undecided & serves)
            undecided = jnp.repeat(undecided & ~serves, 4)
        return jnp.concatenate([undecided, *reversed(used)])


def _onto_nodes(boxes: Boxes, places_mm: jax.Array, weights: jax.Array) -> tuple[jax.Array, ...]:
    """Each four tiles as one of nodes, on which any polynomial has the same weighted sum."""
    low, high = boxes[..., None]
    middle, half = (low + high) / 2, (high - low) / 2
    within = (rearrange(places_mm, "(cell tile) xy u -> xy cell (tile u)", tile=4) - middle) / half
    chebyshev = [jnp.ones_like(within), within]
    while len(chebyshev) < NODES_A_SIDE:
        chebyshev.append(2 * within * chebyshev[-1] - chebyshev[-2])
    to_lagrange = _TO_LAGRANGE.astype(within.dtype)
    across, down = jnp.einsum("kn,kxcu->xcnu", to_lagrange, jnp.stack(chebyshev), precision=EXACT)
    shares = rearrange(across[:, :, None] * down[:, None], "cell x y u -> cell (x y) u")
    by_cell = weights.reshape(len(shares), -1, weights.shape[-1])
    grid = np.stack(np.meshgrid(_NODES, _NODES, indexing="ij"), dtype=within.dtype).reshape(
        2, 1, -1
    )
    return (middle + half * grid).swapaxes(0, 1), jnp.matmul(shares, by_cell, precision=EXACT)
