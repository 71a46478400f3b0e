"""A rigid array on a sheet, and the search for the pose at which maps of correlation agree most."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Float

from topojax.ascent import Point, ascend
from topojax.core.checks import Array, namespace
from topojax.core.numerics import EXACT
from topojax.core.pytree import pytree

TURNS = (np.tile(np.arange(0, 360, 10, dtype=np.float32), 2), np.arange(72) >= 36)
"""Angles, and whether mirrored. Half a step moves a 10 × 10 array's corner by 0.2 mm."""
STEPS = 60
OPTIMIZER = optax.adam(optax.cosine_decay_schedule(0.25, STEPS), b1=0.7, eps=1e-12)
SCALES = {"centre_mm": 0.2, "angle_deg": 5.0}


class Pose(NamedTuple):
    """The array is mirrored in x if need be, turned anticlockwise, and centred on `centre_mm`.

    Its centre is the mean of its electrodes. Leading axes are several poses.
    """

    centre_mm: Any
    angle_deg: Any
    mirrored: Any = False

    def sites_mm(self, array_mm: Any) -> Float[Array, "... electrode 2"]:
        """Where the `(electrode, 2)` places of an array's map fall on the sheet."""
        xp = namespace((self, array_mm))
        x_mm, y_mm = (xp.asarray(array_mm) - xp.asarray(array_mm).mean(0)).T
        x_mm = xp.where(xp.asarray(self.mirrored)[..., None], -x_mm, x_mm)
        angle = xp.deg2rad(xp.asarray(self.angle_deg))[..., None]
        cos, sin = xp.cos(angle), xp.sin(angle)
        turned = xp.stack([cos * x_mm - sin * y_mm, sin * x_mm + cos * y_mm], -1)
        return turned + xp.asarray(self.centre_mm)[..., None, :]


@pytree
class PoseSearch:
    """An array, and the grid of sites on which each electrode has a map of correlation.

    Maps are `(electrode, y, x)`, and a pose's score is the sum of their values at its sites.
    """

    array_mm: Float[Array, "electrode 2"]
    x_mm: Float[Array, "x"]
    y_mm: Float[Array, "y"]

    def best(self, maps: Array) -> tuple[Pose, Float[np.ndarray, "y x"]]:
        """For each of several sets of maps, the best of all positions, rotations and the mirror.

        With them comes the first set's best score at each centre.
        """
        offsets = Pose(np.zeros(2), *TURNS).sites_mm(self.array_mm)
        reach_mm = min(offsets.max(1).min(), -offsets.min(1).max())  # no centre is nearer an edge
        margin = int(reach_mm / max(np.diff(self.x_mm)[0], np.diff(self.y_mm)[0]))
        return jax.device_get(_best(self, maps, margin))

    def score(self, pose: Pose, maps: Array) -> jax.Array:
        """The score of a pose, or of several on maps of their own."""
        return _score(self, pose, maps)

    def refine(self, poses: Pose, maps: Array) -> Pose:
        """Climb by gradient from each of several poses, on maps of its own."""
        climb = jax.device_put(_Climb(self, poses.mirrored, maps))
        start = {name: getattr(poses, name) for name in SCALES}
        found = ascend(climb, start, (), OPTIMIZER, STEPS, len(maps), 0).point
        return Pose(found["centre_mm"], found["angle_deg"] % 360, poses.mirrored)

    def centre_range_mm(self, angle_deg: Array, mirrored: Array) -> tuple[jax.Array, jax.Array]:
        """Where the centre may be for every electrode to be on the grid."""
        offsets = Pose(np.zeros(2, np.float32), angle_deg, mirrored).sites_mm(self.array_mm)
        low, high = (jnp.stack([self.x_mm[end], self.y_mm[end]]) for end in (0, -1))
        return low - offsets.min(-2), high - offsets.max(-2)


@pytree
class _Climb:
    """`refine`'s `Problem` for the gradient loop, with all starts at once."""

    search: PoseSearch
    mirrored: Array
    maps: Float[Array, "start electrode y x"]

    @property
    def scales(self) -> dict[str, Any]:
        return SCALES

    def evaluate(self, point: Point, fixed: Any) -> tuple[jax.Array, jax.Array]:
        scores = self.search.score(Pose(**point, mirrored=self.mirrored), self.maps)
        return scores, jnp.zeros((len(scores), 0))

    def project(self, point: Point) -> Point:
        span = self.search.centre_range_mm(point["angle_deg"], self.mirrored)
        return point | {"centre_mm": jnp.clip(point["centre_mm"], *span)}

    def allows(self, point: Point, fixed: Any) -> jax.Array:
        low, high = self.search.centre_range_mm(point["angle_deg"], self.mirrored)
        return (low <= high).all(-1)

    def observe(self, point: Point) -> Point:
        return {}


def _cubic(at_mm: Array, grid_mm: Array) -> jax.Array:
    """Each grid point's weight in the value at `at_mm`, by Catmull-Rom interpolation."""
    d = jnp.abs(at_mm[..., None] - grid_mm) / (grid_mm[1] - grid_mm[0])
    near, far = (1.5 * d - 2.5) * d * d + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2
    weights = jnp.where(d < 1, near, jnp.where(d < 2, far, 0))
    return weights / jnp.maximum(weights.sum(-1, keepdims=True), 0.5)  # some fall off the edge


@jax.jit
def _score(search: PoseSearch, pose: Pose, maps: jax.Array) -> jax.Array:
    sites = pose.sites_mm(search.array_mm)
    across, down = _cubic(sites[..., 0], search.x_mm), _cubic(sites[..., 1], search.y_mm)
    return ((maps * across[..., None, :]).sum(-1) * down).sum((-2, -1))


@jax.jit(static_argnames="margin")
def _best(search: PoseSearch, maps: jax.Array, margin: int) -> tuple[Pose, jax.Array]:
    x_mm, y_mm = (mm[margin : len(mm) - margin] for mm in (search.x_mm, search.y_mm))
    centres = jnp.stack(jnp.meshgrid(x_mm, y_mm), -1)
    by_electrode = maps.transpose(1, 2, 0, 3)  # then neither product moves an axis

    def everywhere(turn: tuple[jax.Array, jax.Array]) -> jax.Array:
        """Shifting a map is a matrix product on each side, and the second one sums them too."""
        offsets = Pose(jnp.zeros(2, maps.dtype), *turn).sites_mm(search.array_mm)
        across = _cubic(x_mm + offsets[:, :1], search.x_mm).mT
        down = _cubic(y_mm + offsets[:, 1:], search.y_mm).swapaxes(0, 1)
        shifted = jnp.matmul(
            by_electrode.reshape(len(across), -1, across.shape[1]), across, precision=EXACT
        )
        scores = jnp.matmul(
            down.reshape(len(y_mm), -1), shifted.reshape(down[0].size, -1), precision=EXACT
        )
        low, high = search.centre_range_mm(*turn)
        fits = ((centres >= low) & (centres <= high)).all(-1)
        return jnp.where(fits, scores.reshape(len(y_mm), len(maps), -1).swapaxes(0, 1), -jnp.inf)

    scores = jax.lax.map(everywhere, TURNS).swapaxes(0, 1)
    best = scores.reshape(len(maps), -1).argmax(1)
    turn, row, column = jnp.unravel_index(best, scores.shape[1:])
    poses = Pose(centres[row, column], *(jnp.asarray(each)[turn] for each in TURNS))
    return poses, jnp.pad(scores[0].max(0), margin, constant_values=-jnp.inf)
