"""A rigid array on a sheet, and the search for the pose at which maps of correlation agree most."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Float
from scipy import fft

from topojax.ascent import Point, ascend
from topojax.core.checks import Array, namespace
from topojax.core.pytree import pytree

TURNS = (np.tile(np.arange(0, 360, 10, dtype=np.float32), 2), np.arange(72) >= 36)
"""Angles, and whether mirrored. Half a step moves a 10 × 10 array's corner by 0.2 mm."""
EDGE = 2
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

    def best(self, maps: Array, wirings: Any = ()) -> tuple[Pose, Float[np.ndarray, "y x"]]:
        """For each of several sets of maps, the best of all positions, rotations and the mirror.

        Each of the `wirings`, an order of the first set's maps, counts as a further set. With the
        poses comes the first set's best score at each centre.
        """
        centres = np.stack(np.meshgrid(self.x_mm, self.y_mm), -1)
        low, high = self.centre_range_mm(*TURNS)
        fits = ((centres[:, :, None] >= low) & (centres[:, :, None] <= high)).all(-1)
        orders = np.array(wirings, int).reshape(-1, len(self.array_mm))
        scores = _all_scores(self, np.asarray(maps), orders)
        scores += np.where(fits, 0, -np.inf).astype(scores.dtype)[:, :, None]
        turn = scores.max((0, 1)).argmax(-1)
        centre = scores[:, :, np.arange(len(turn)), turn].reshape(-1, len(turn)).argmax(0)
        found = Pose(centres.reshape(-1, 2)[centre], *(each[turn] for each in TURNS))
        return found, scores[:, :, 0].max(-1)

    def score(self, pose: Pose, maps: Array) -> jax.Array:
        """The score of a pose, or of several on maps of their own."""
        return _score(self, pose, maps)

    def refine(self, poses: Pose, maps: Array) -> Pose:
        """Climb by gradient from each of several poses, on maps of its own."""
        climb = jax.device_put(_Climb(self, poses.mirrored, maps))
        start = {name: getattr(poses, name) for name in SCALES}
        found = ascend(climb, start, (), OPTIMIZER, STEPS, len(maps), 0).point
        return Pose(found["centre_mm"], found["angle_deg"] % 360, poses.mirrored)

    def centre_range_mm(self, angle_deg: Array, mirrored: Array) -> tuple[Array, Array]:
        """Where the centre may be for every electrode to be on the grid."""
        offsets = Pose(np.zeros(2, np.float32), angle_deg, mirrored).sites_mm(self.array_mm)
        xp = namespace(self)
        low, high = (xp.stack([self.x_mm[end], self.y_mm[end]]) for end in (0, -1))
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
        return jnp.all(low <= high, -1)

    def observe(self, point: Point) -> Point:
        return {}


def _cubic(steps: Array) -> Array:
    """The Catmull-Rom weight of a grid point that is this many steps from where a value is read."""
    xp = namespace(steps)
    d = xp.abs(steps)
    near, far = (1.5 * d - 2.5) * d * d + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2
    return xp.where(d < 1, near, xp.where(d < 2, far, 0))


def _flat(x: Array) -> Array:
    return x.reshape(*x.shape[:-2], -1)


@jax.jit
def _score(search: PoseSearch, pose: Pose, maps: jax.Array) -> jax.Array:
    def stencil(at_mm: Array, grid_mm: Array) -> tuple[jax.Array, Array]:
        steps = (at_mm[..., None] - grid_mm[0]) / (grid_mm[1] - grid_mm[0])
        points = jnp.floor(steps) + np.arange(-1, 3, dtype=np.float32)
        return points.astype(int).clip(0, len(grid_mm) - 1), _cubic(steps - points)

    sites = pose.sites_mm(search.array_mm)
    columns, across = stencil(sites[..., 0], search.x_mm)
    rows, down = stencil(sites[..., 1], search.y_mm)
    cells = _flat(rows[..., None] * maps.shape[-1] + columns[..., None, :])
    near = jnp.take_along_axis(_flat(maps), cells, -1)
    return (near * _flat(down[..., None] * across[..., None, :])).sum((-2, -1))


def _all_scores(
    search: PoseSearch, maps: np.ndarray, wirings: np.ndarray
) -> Float[np.ndarray, "y x set turn"]:
    """For each set of maps, the score of every turn at every centre where the array fits.

    Shifting a map multiplies its spectrum, so at each frequency the sums over electrodes for all
    turns and sets are one matrix product. With y and x in front, nothing is transposed for it.
    """
    offsets = Pose(np.zeros(2), *TURNS).sites_mm(search.array_mm)
    # Interpolation reads past an edge, which must not wrap round to the other one.
    shape = [fft.next_fast_len(size + 2 * EDGE) for size in maps.shape[2:]]
    padded = np.pad(maps.transpose(2, 3, 0, 1), [(EDGE, EDGE)] * 2 + [(0, 0)] * 2, "edge")
    spectra = fft.rfft2(padded, shape, (0, 1), workers=-1)

    def shifts(by_mm: Array, grid_mm: Array, size: int) -> np.ndarray:
        steps = by_mm[..., None] / (grid_mm[1] - grid_mm[0]) - fft.fftfreq(size, 1 / size)
        return np.ascontiguousarray(fft.fft(_cubic(steps)).conj().T, spectra.dtype)

    down = shifts(offsets[..., 1], search.y_mm, shape[0])
    across = shifts(offsets[..., 0], search.x_mm, shape[1])[: spectra.shape[1]]
    summed = np.empty((*spectra.shape[:2], len(maps) + len(wirings), len(offsets)), spectra.dtype)
    for row, own, out in zip(spectra, down, summed, strict=True):
        np.matmul(np.concatenate([row, row[:, 0, wirings]], 1), own * across, out=out)
    scores = fft.irfft2(summed, shape, (0, 1), overwrite_x=True, workers=-1)
    return scores[EDGE : EDGE + maps.shape[2], EDGE : EDGE + maps.shape[3]]
