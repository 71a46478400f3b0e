"""`field(candidates, units) @ columns`, without ever holding the whole field."""

import math
from typing import Literal, Self

import jax
import jax.numpy as jnp
from jaxtyping import Float

from topojax.core.batches import on_cpu, pad_rows, scan_batches
from topojax.core.checks import Array, float_type
from topojax.core.numerics import EXACT
from topojax.core.pytree import pytree, static
from topojax.perturb.base import Perturbation
from topojax.sheet.geometry import Sheet

BACKENDS = ("xla", "pallas")
Backend = Literal["xla", "pallas"]


def _tile_shape() -> tuple[int, int]:
    """Candidates and units whose field is held at once: it should stay in a CPU's cache."""
    return (512, 512) if on_cpu() else (4096, 32768)


@pytree
class Columns:
    """Weights on a sheet's units, cut into tiles once so that many fields can be projected."""

    x_mm: Float[jax.Array, "tile unit"]
    y_mm: Float[jax.Array, "tile unit"]
    weights: Float[jax.Array, "tile unit padded_column"]
    count: int = static()
    backend: Backend = static()

    @classmethod
    def of(
        cls,
        sheet: Sheet,
        weights: Float[Array, "column unit"],
        backend: Backend = "xla",
        candidates: int | None = None,
    ) -> Self:
        """Tile `weights`, for about so many `candidates` at a time."""
        positions_mm, by_unit = jnp.asarray(sheet.positions_mm), jnp.asarray(weights).T
        rows, units = _tile_shape()
        units *= max(1, rows // (candidates or rows))  # few candidates leave room for more units
        tiles = 2 ** max(0, math.ceil(math.log2(len(sheet) / units)))
        padded = tiles * -(-len(sheet) // tiles)
        x_mm, y_mm = pad_rows(positions_mm, padded).T.reshape(2, tiles, -1)
        # 30 columns take a third longer than 32, which fill the vector registers.
        by_unit = jnp.pad(by_unit, ((0, padded - len(sheet)), (0, -len(weights) % 8)))
        tiled = by_unit.reshape(tiles, -1, by_unit.shape[-1])
        return cls(x_mm, y_mm, tiled, len(weights), backend)

    def project(self, perturbation: Perturbation) -> Float[jax.Array, "... column"]:
        """The sum over units of field in Hz × weight, for each candidate and column."""
        flat = perturbation.flat()
        sums = self._project_fused(flat) if self.backend == "pallas" else None
        if sums is None:
            sums = scan_batches(self._project_block, flat, _tile_shape()[0])
        return sums[:, : self.count].reshape(*perturbation.shape, self.count)

    def _project_fused(self, flat: Perturbation) -> jax.Array | None:
        from topojax.perturb import kernel  # Pallas is slow to import

        if not kernel.can_fuse(flat):
            return None
        weights = self.weights.reshape(self.x_mm.size, -1)
        return kernel.project_fused(flat, self.x_mm.ravel(), self.y_mm.ravel(), weights)

    def _project_block(self, block: Perturbation) -> jax.Array:
        def add(tile: jax.Array, sums: jax.Array) -> jax.Array:
            field_hz = block.field_at(self.x_mm[tile], self.y_mm[tile])
            return sums + jnp.matmul(field_hz, self.weights[tile], precision=EXACT)

        zero = jnp.zeros((*block.shape, self.weights.shape[-1]), float_type())
        return jax.lax.fori_loop(0, len(self.x_mm), jax.checkpoint(add, prevent_cse=False), zero)
