"""Where units are."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from scipy.special import softmax

from topojax.core.batches import overlap
from topojax.core.checks import Array, Numbers, first, floats, owned, positive, whole
from topojax.core.numerics import EXACT
from topojax.core.pytree import assign, is_traced, pytree
from topojax_hardware import InputError

MAX_GRID_SIDE = 8192
IMAGES_AT_ONCE = 32
COLUMNS_A_SIDE = 20
"""On IT, columns are then 0.5 mm apart."""
RECORDING_SD_MM = 0.2
"""An electrode averages the units in a Gaussian this wide: half of a Utah array's pitch."""


@pytree
class Sheet:
    """The positions of a layer's units, in the order of its activations."""

    positions_mm: Float[Array, "unit 2"]

    def __post_init__(self) -> None:
        assign(self, positions_mm=owned(floats("positions_mm", self.positions_mm, "unit, 2")))

    def __len__(self) -> int:
        return len(self.positions_mm)

    @property
    def bounds_mm(self) -> tuple[Float[Array, "2"], Float[Array, "2"]]:
        """The lowest and the highest (x, y) of any unit."""
        return self.positions_mm.min(0), self.positions_mm.max(0)

    def grid(self, side: int) -> Float[Array, "site 2"]:
        """The centres of `side` × `side` cells. x runs fastest, so results reshape to (y, x)."""
        side = whole("The grid's side", side, high=MAX_GRID_SIDE)
        low, high = self.bounds_mm
        centres = (np.arange(side, dtype=low.dtype) + 0.5) / side
        return low + (high - low) * np.stack(np.meshgrid(centres, centres), -1).reshape(-1, 2)

    def check_sites(self, site_mm: Float[Array, "... 2"]) -> None:
        """Refuse a site that is further outside the units than they are apart."""
        if is_traced((self, site_mm)):
            return
        low, high = jax.device_get(self).bounds_mm
        slack_mm = (high - low).max() / np.sqrt(len(self))
        # Candidates on a grid of sites × currents share their sites: look at each once.
        sites = np.asarray(site_mm)
        sites = sites[tuple(slice(None) if step else slice(1) for step in sites.strides[:-1])]
        (left, bottom), (right, top) = low - slack_mm, high + slack_mm
        x_mm, y_mm = sites[..., 0], sites[..., 1]
        outside = (x_mm < left) | (x_mm > right) | (y_mm < bottom) | (y_mm > top)
        if outside.any():
            raise InputError(
                f"{first('site_mm', sites, outside)}, off the sheet. Give x from {low[0]:g} to "
                f"{high[0]:g} mm and y from {low[1]:g} to {high[1]:g} mm."
            )

    def check_activations(self, name: str, activations: Array) -> None:
        """Refuse activations whose last axis is not this sheet's units."""
        if activations.shape[-1] != len(self):
            raise InputError(
                f"{name} has shape {activations.shape}, and the sheet has {len(self)} units. "
                "Put the units on the last axis, in the order of the sheet's positions."
            )

    def record(
        self, activations: Numbers, site_mm: Numbers, sd_mm: float = RECORDING_SD_MM
    ) -> Float[jax.Array, "... site"]:
        """What electrodes at `(site, 2)` would record from `(..., unit)` activations."""
        values = floats("activations", activations, "..., unit")
        sites = floats("site_mm", site_mm, "site, 2")
        positive("sd_mm", sd_mm)
        self.check_activations("activations", values)
        self.check_sites(sites)
        return _record(values, self.positions_mm, sites, sd_mm)

    def column_weights(self, side: int = COLUMNS_A_SIDE) -> Float[np.ndarray, "unit column"]:
        """`activations @ column_weights()` is what `record` gives on a `grid`."""
        gaps_mm2 = cdist(self.positions_mm, self.grid(side), "sqeuclidean")
        weights = softmax(-gaps_mm2 / (2 * RECORDING_SD_MM**2), 0)
        return np.where(weights > 1e-20, weights, 0).astype(np.float32)  # denormals are slow

    def record_everywhere(
        self, activations: Float[np.ndarray, "image unit"]
    ) -> tuple[np.ndarray, np.ndarray, Float[np.ndarray, "image y x"]]:
        """x, y and `record` for a grid whose pitch is an electrode's SD, to about 1% of an SD.

        Units are first shared among the corners of fine cells. The Gaussian is then one small
        matrix product an axis, in place of one over all units for each site.
        """
        positions = np.asarray(self.positions_mm, np.float64)
        low, cell_mm = positions.min(0), RECORDING_SD_MM / 2
        cells, within = np.divmod((positions - low) / cell_mm, 1)
        width, height = cells.max(0).astype(int) + 2
        corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])[:, None]
        shares = np.abs(1 - corners - within).prod(-1).astype(activations.dtype)
        rows = (cells + corners).astype(int) @ [1, width]
        units = np.tile(np.arange(len(self)), 4)
        share_out = csr_array((shares.ravel(), (rows.ravel(), units)), (width * height, len(self)))

        variance_mm2 = RECORDING_SD_MM**2 - cell_mm**2 / 6  # sharing has blurred by the rest
        axes, blurs = [], []
        for start, end, count in zip(low, positions.max(0), (width, height), strict=True):
            axes.append(np.linspace(start, end, 2 + int((end - start) / RECORDING_SD_MM)))
            gaps_mm = axes[-1][:, None] - (start + cell_mm * np.arange(count))
            # The floor keeps a site that is far from every unit finite, and out of denormals.
            blurs.append(np.maximum(np.exp(-(gaps_mm**2) / (2 * variance_mm2)), 1e-12))
        across, down = (blur.astype(activations.dtype) for blur in blurs)

        def summed(values: np.ndarray) -> np.ndarray:
            fine = (share_out @ values.T).reshape(height, -1)
            return np.moveaxis(across @ (down @ fine).reshape(len(down), width, -1), -1, 0)

        parts = np.split(activations, range(IMAGES_AT_ONCE, len(activations), IMAGES_AT_ONCE))
        sums = np.concatenate(list(overlap(summed, parts)))
        return axes[0], axes[1], sums / summed(np.ones_like(activations[:1]))


@jax.jit
def _record(activations: Array, positions_mm: Array, site_mm: Array, sd_mm: float) -> jax.Array:
    def one_site(site: jax.Array) -> jax.Array:
        dx_mm, dy_mm = positions_mm[:, 0] - site[0], positions_mm[:, 1] - site[1]
        weights = jax.nn.softmax(-(dx_mm**2 + dy_mm**2) / (2 * sd_mm**2))
        return jnp.matmul(activations, weights, precision=EXACT)

    return jnp.moveaxis(jax.lax.map(one_site, site_mm, batch_size=256), 0, -1)
