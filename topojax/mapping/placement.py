"""Place a real array on the model's sheet, and test whether it matches there."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from topojax.core.checks import Numbers, floats, instance, whole
from topojax.core.progress import quiet
from topojax.data.recording import Recording
from topojax.mapping.pose import Pose, PoseSearch
from topojax.mapping.predictivity import paired
from topojax.sheet.geometry import Sheet
from topojax.stats import correlation, z_scores
from topojax_hardware import InputError
from topojax_hardware.arrays import ArrayMap

HELD_OUT_SHARE = 0.25
MIN_IMAGES, MIN_CHANNELS = 40, 8
MAX_SHEET_MM = 50
IMAGE_SHUFFLES = 200
SHUFFLES = 24
"""Of the channels; and as many resamples of the images. Each gets a search of its own."""
MATCH_SD = 4.0
"""A match stands this many SDs above each of the two nulls."""


class Null(NamedTuple):
    """A held-out score beside the scores of shuffled data."""

    score: float
    shuffled: np.ndarray

    @property
    def sd_above(self) -> float:
        return float((self.score - self.shuffled.mean()) / max(self.shuffled.std(ddof=1), 1e-6))


@dataclass(frozen=True)
class Placement:
    """A one-to-one map between an array's channels and model sites, in the order of the map."""

    array: ArrayMap
    pose: Pose
    site_mm: Float[np.ndarray, "channel 2"]
    resampled_site_mm: Float[np.ndarray, "resample channel 2"]
    """From the whole search again on resampled images: the placement's uncertainty."""
    held_out_r: Float[np.ndarray, "channel"]
    """Each channel's r with its site, on images that took no part. NaN for an unused channel."""
    held_out_images: int
    images_null: Null
    """The mean of `held_out_r`, and the same with the images shuffled."""
    wiring_null: Null
    """The grid search's held-out score, and the same with the channels shuffled over the array."""
    grid_mm: tuple[Float[np.ndarray, "x"], Float[np.ndarray, "y"]]
    landscape: Float[np.ndarray, "y x"]
    """The best mean r with the array centred at each place; -inf where it does not fit."""

    @property
    def score(self) -> float:
        return self.images_null.score

    @property
    def uncertainty_mm(self) -> float:
        """The root mean square distance of a resampled site from the chosen one."""
        return float(np.sqrt(((self.resampled_site_mm - self.site_mm) ** 2).sum(-1).mean()))

    @property
    def mismatch(self) -> str | None:
        """Why the placement cannot be trusted, or None if it is a match."""
        if self.images_null.sd_above < MATCH_SD:
            return (
                f"the held-out r is {self.score:.3f}, {self.images_null.sd_above:.1f} SD above "
                f"that of shuffled images, and a match needs {MATCH_SD:g}. Check that the "
                "responses belong to these images, in this order, and that the model predicts them"
            )
        if self.wiring_null.sd_above < MATCH_SD:
            return (
                f"the array fits {self.wiring_null.sd_above:.1f} SD better than with its channels "
                f"shuffled, and a match needs {MATCH_SD:g}. Check the array map and the order of "
                "the channels"
            )
        return None

    @property
    def matched(self) -> bool:
        return self.mismatch is None

    def site_of(self, channel: int) -> Float[np.ndarray, "2"]:
        """The model site that stands for a channel."""
        if channel not in self.array.channels:
            raise InputError(f"{self.array.name} has no channel {channel}. Give one of its own.")
        return self.site_mm[self.array.channels.index(channel)]

    def channel_at(self, site_mm: Numbers, reach_mm: float = 0.3) -> int:
        """The channel whose site is nearest to `(x, y)`, if one is within `reach_mm`."""
        gaps_mm = np.linalg.norm(self.site_mm - floats("site_mm", site_mm, "2"), axis=-1)
        if gaps_mm.min() > reach_mm:
            raise InputError(
                f"site_mm is {site_mm}, {gaps_mm.min():.2f} mm from the nearest electrode. Give a "
                f"site within {reach_mm:g} mm of one."
            )
        return self.array.channels[gaps_mm.argmin()]


def place(
    activations: Numbers,
    sheet: Sheet,
    recording: Recording,
    array: ArrayMap,
    *,
    usable: np.ndarray | None = None,
    seed: int = 0,
) -> Placement:
    """The pose at which channels correlate best with the model sites under them.

    Args:
        activations: `(image, unit)`, for the recording's images.
        usable: Which of the map's channels count. Dead and constant ones never do.
    """
    instance("sheet", sheet, Sheet, "Sheet(positions_mm), or a model's sheet")
    recording = recording.on_array(array)
    features, means = paired(activations, recording)
    sheet.check_activations("activations", features)
    used = np.array(np.broadcast_to(True if usable is None else usable, len(array.channels)))
    used[list(recording.unusable())] = False
    check_placeable(sheet, array, recording.source, len(means), used.sum())
    means = np.where(used, means, np.nan)

    rng = np.random.default_rng(whole("seed", seed, 0))
    held_out, train = np.split(rng.permutation(len(means)), [int(HELD_OUT_SHARE * len(means))])
    x_mm, y_mm, everywhere = sheet.record_everywhere(features)
    search = PoseSearch(*(np.asarray(mm, np.float32) for mm in (array.positions_mm, x_mm, y_mm)))
    draws = rng.multinomial(len(train), np.full(len(train), 1 / len(train)), SHUFFLES)
    maps = _correlation_maps(means[train], everywhere[train], [np.ones(len(train)), *draws])
    maps /= used.sum()
    coarse, landscape = search.best(maps)
    with quiet():
        poses = search.refine(coarse, maps)
    site_mm = np.asarray(poses.sites_mm(search.array_mm))

    measured = means[held_out]
    modelled = np.asarray(sheet.record(features[held_out], site_mm[0]), np.float64)
    r = correlation(modelled, measured)
    z_model, z_measured = z_scores(modelled), z_scores(measured) / _counts(measured) / used.sum()
    shuffled = [np.vdot(rng.permutation(z_model), z_measured) for _ in range(IMAGE_SHUFFLES)]

    (tested,) = _correlation_maps(measured, everywhere[held_out], [np.ones(len(held_out))])
    tested /= used.sum()

    wirings = np.tile(np.arange(len(used)), (1 + SHUFFLES, 1))
    wirings[1:, used] = rng.permuted(wirings[1:, used], axis=1)
    rewired = np.asarray(search.score(search.best(maps[0, wirings])[0], tested[wirings]))

    return Placement(
        array=array,
        pose=Pose(poses.centre_mm[0], float(poses.angle_deg[0]), bool(poses.mirrored[0])),
        site_mm=site_mm[0],
        resampled_site_mm=site_mm[1:],
        held_out_r=np.where(used, r, np.nan),
        held_out_images=len(held_out),
        images_null=Null(float(r[used].mean()), np.array(shuffled)),
        wiring_null=Null(float(rewired[0]), rewired[1:]),
        grid_mm=(x_mm, y_mm),
        landscape=landscape,
    )


def check_placeable(sheet: Sheet, array: ArrayMap, source: str, images: int, channels: int) -> None:
    """The checks that need no activations, so that a command can make them first."""
    if images < MIN_IMAGES or channels < MIN_CHANNELS:
        raise InputError(
            f"{source} has {images} images and {channels} usable channels on {array.name}, and a "
            f"placement needs {MIN_IMAGES} and {MIN_CHANNELS}. The other channels are dead, "
            "unreliable or excluded, so there is no match. Check the recording."
        )
    width_mm, height_mm = np.ptp(np.asarray(sheet.positions_mm), axis=0)
    centred = Pose(np.zeros(2), 0).sites_mm(array.positions_mm)
    needed_mm = 2 * np.linalg.norm(centred, axis=-1).max() + 0.4
    if not needed_mm <= min(width_mm, height_mm) <= max(width_mm, height_mm) <= MAX_SHEET_MM:
        raise InputError(
            f"The sheet is {width_mm:.3g} × {height_mm:.3g} mm, and {array.name} needs "
            f"{needed_mm:.3g} mm to turn. Give one array, and a sheet of at most {MAX_SHEET_MM} mm "
            "that holds it, both in mm."
        )


def _counts(means: np.ndarray) -> np.ndarray:
    return np.maximum(np.isfinite(means).sum(0), 1)


def _correlation_maps(
    means: np.ndarray, everywhere: np.ndarray, weightings: list[np.ndarray]
) -> Float[np.ndarray, "weighting channel y x"]:
    """Each channel's r with each site of the grid, under each weighting of the images."""
    # A missing value counts as the mean, which shrinks r by the root of the share that is there.
    present = np.sqrt(_counts(means) / len(means))[:, None]
    responses = z_scores(means).astype(np.float32)
    sites = (everywhere - everywhere.mean(0)).astype(np.float32).reshape(len(means), -1)
    weights = np.array(weightings, np.float32) / len(means)

    def sd(values: np.ndarray) -> np.ndarray:
        variance = weights @ values**2 - (weights @ values) ** 2
        return np.sqrt(np.where(variance > 0, variance, np.inf))

    products = np.stack([((responses - w @ responses).T * w) @ sites for w in weights])
    maps = products / sd(responses)[..., None] / sd(sites)[:, None] / np.float32(present)
    return maps.reshape(*maps.shape[:2], *everywhere.shape[1:])
