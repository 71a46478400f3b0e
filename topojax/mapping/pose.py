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

ANGLES_DEG = np.arange(0, 360, 10, dtype=np.float32)
"""Half of a step moves the corner of a 10 × 10 array by 0.2 mm, which the gradient then mends."""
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
        """The best pose of all positions, rotations and the mirror, and the best at each centre."""
        return jax.device_get(_best(self, maps))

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


@jax.jit
def _best(search: PoseSearch, maps: jax.Array) -> tuple[Pose, jax.Array]:
    angles, mirrored = (each.ravel() for each in np.meshgrid(ANGLES_DEG, [False, True]))
    centres = jnp.stack(jnp.meshgrid(search.x_mm, search.y_mm), -1)

    def everywhere(turn: tuple[jax.Array, jax.Array]) -> jax.Array:
        """Shifting a map is a matrix product on each side, and the second one sums them too."""
        offsets = Pose(jnp.zeros(2, maps.dtype), *turn).sites_mm(search.array_mm)
        across = _cubic(search.x_mm + offsets[:, :1], search.x_mm)
        down = _cubic(search.y_mm + offsets[:, 1:], search.y_mm)
        shifted = jnp.einsum("eyx,eux->eyu", maps, across, precision=EXACT)
        scores = jnp.einsum("evy,eyu->vu", down, shifted, precision=EXACT)
        low, high = search.centre_range_mm(*turn)
        return jnp.where(((centres >= low) & (centres <= high)).all(-1), scores, -jnp.inf)

    scores = jax.lax.map(everywhere, (angles, mirrored))
    turn, row, column = jnp.unravel_index(scores.argmax(), scores.shape)
    pose = Pose(centres[row, column], jnp.asarray(angles)[turn], jnp.asarray(mirrored)[turn])
    return pose, scores.max(0)
