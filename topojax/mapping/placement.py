"""Place a real array on the model's sheet, and test whether it matches there."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from topojax.core.batches import take_rows
from topojax.core.checks import Numbers, floats, instance, whole
from topojax.core.progress import quiet
from topojax.data.recording import Recording
from topojax.mapping.miswirings import miswirings
from topojax.mapping.pose import Pose, PoseSearch
from topojax.mapping.predictivity import paired
from topojax.sheet.geometry import Sheet
from topojax.stats import correlation, z_scores
from topojax_hardware import InputError
from topojax_hardware.arrays import ArrayMap
from topojax_hardware.checks import listed

HELD_OUT_SHARE = 0.25
MIN_IMAGES, MIN_CHANNELS = 40, 8
MAX_SHEET_MM = 50
IMAGE_SHUFFLES = 200
SHUFFLES = 24
"""Of the channels; and as many resamples of the images. Each gets a search of its own."""
MATCH_SD = 4.0
"""A match stands this many SDs above each of the two nulls."""
MISWIRED_SHARE = 0.5
"""A slip in the numbering is named if it explains this much of what a rigid array loses."""
CHANCE_SE = 2.0
OWN_SITE_SHARE = 0.75


class Null(NamedTuple):
    """A held-out score beside the scores of shuffled data."""

    score: float
    shuffled: np.ndarray

    @property
    def sd_above(self) -> float:
        return float((self.score - self.shuffled.mean()) / max(self.shuffled.std(ddof=1), 1e-6))


@dataclass(frozen=True)
class Placement:
    """A model site for each of an array's channels, in the order of the map."""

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
    miswired: dict[str, float]
    """That score under each of the common slips in the numbering of channels."""
    unbound_r: Float[np.ndarray, "channel"]
    """Each channel's held-out r at its own best site, wherever that is. NaN for an unused one."""
    grid_mm: tuple[Float[np.ndarray, "x"], Float[np.ndarray, "y"]]
    landscape: Float[np.ndarray, "y x"]
    """The best mean r with the array centred at each place; -inf where it does not fit."""
    rigid: bool = True
    """If not, each channel has its own best site, and `pose` is only the best that an array has."""

    @property
    def score(self) -> float:
        return self.images_null.score

    @property
    def located(self) -> np.ndarray:
        """Which channels' sites were found. On its own, an unused channel has nothing to go by."""
        return self.rigid | np.isfinite(self.held_out_r)

    @property
    def uncertainty_mm(self) -> float:
        """The root mean square distance of a resampled site from the chosen one."""
        squares_mm2 = ((self.resampled_site_mm - self.site_mm) ** 2).sum(-1)
        return float(np.sqrt(squares_mm2.compress(self.located, 1).mean()))

    @property
    def mismatch(self) -> str | None:
        """Why the placement cannot be trusted, or None if it is a match."""
        if self.images_null.sd_above < MATCH_SD:
            return (
                f"the held-out r is {self.score:.3f}, {self.images_null.sd_above:.1f} SD above "
                f"that of shuffled images, and a match needs {MATCH_SD:g}. Check that the "
                "responses belong to these images, in this order, and that the model predicts them"
            )
        score, shuffled = self.wiring_null
        slip, slipped = max(self.miswired.items(), key=lambda each: each[1])
        lost = np.nanmean(self.unbound_r) - score
        needed = max(MATCH_SD * shuffled.std(ddof=1), MISWIRED_SHARE * lost)
        if slipped - score > needed:
            return (
                f"the held-out r is {score:.3f}, but {slipped:.3f} {slip}. Check the array map "
                "against your wiring, and give each column's channel with --channels"
            )
        if self.rigid and self.wiring_null.sd_above < MATCH_SD:
            return (
                f"the array fits {self.wiring_null.sd_above:.1f} SD better than with its channels "
                f"shuffled, and a match needs {MATCH_SD:g}. Check the array map and the order of "
                "the channels. If they are right, `topojax plan --own-sites` maps each on its own"
            )
        return None

    @property
    def matched(self) -> bool:
        return self.mismatch is None

    @property
    def strays(self) -> dict[int, float]:
        """The held-out r of each channel that its model site does not stand for.

        Such a channel is at chance there, or is clearly much more like another site.
        """
        chance = CHANCE_SE / np.sqrt(self.held_out_images)
        stray = self.held_out_r < np.maximum(chance, OWN_SITE_SHARE * self.unbound_r - chance)
        return {self.array.channels[row]: self.held_out_r[row] for row in np.flatnonzero(stray)}

    def site_of(self, channel: int) -> Float[np.ndarray, "2"]:
        """The model site that stands for a channel."""
        if channel not in self.array.channels:
            raise InputError(f"{self.array.name} has no channel {channel}. Give one of its own.")
        return self.site_mm[self.array.channels.index(channel)]

    def channel_at(self, site_mm: Numbers, reach_mm: float = 0.3) -> int:
        """The channel whose site is nearest to `(x, y)`, if one is within `reach_mm`."""
        gaps_mm = np.linalg.norm(self.site_mm - floats("site_mm", site_mm, "2"), axis=-1)
        gaps_mm = np.where(self.located, gaps_mm, np.inf)
        if gaps_mm.min() > reach_mm:
            raise InputError(
                f"site_mm is {site_mm}, {gaps_mm.min():.2f} mm from the nearest electrode. Give a "
                f"site within {reach_mm:g} mm of one."
            )
        sharing = self.located & (self.site_mm == self.site_mm[gaps_mm.argmin()]).all(-1)
        channels = [self.array.channels[row] for row in np.flatnonzero(sharing)]
        if len(channels) > 1:
            raise InputError(
                f"Channels {listed(channels)} share the site nearest to {site_mm} mm. Choose among "
                "them by number."
            )
        return channels[0]


def place(
    activations: Numbers,
    sheet: Sheet,
    recording: Recording,
    array: ArrayMap,
    *,
    usable: np.ndarray | None = None,
    seed: int = 0,
    rigid: bool = True,
) -> Placement:
    """The pose at which channels correlate best with the model sites under them.

    Args:
        activations: `(image, unit)`, for the recording's images.
        usable: Which of the map's channels count. Dead and constant ones never do.
        rigid: False gives each channel the site that is most like it, wherever that is. The map's
            geometry is then not tested, but for common slips in its numbering.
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
    slips, shuffles = miswirings(array), np.tile(np.arange(len(used)), (SHUFFLES, 1))
    shuffles[:, used] = rng.permuted(shuffles[:, used], axis=1)
    wirings = np.array([np.arange(len(used)), *shuffles, *slips.values()])
    coarse, landscape = search.best(maps, wirings[1:])
    with quiet():
        poses = search.refine(take_rows(coarse, np.s_[: len(maps)]), maps)
    site_mm = np.asarray(poses.sites_mm(search.array_mm))
    own_best = maps.reshape(*maps.shape[:2], -1).argmax(-1)
    if not rigid:
        row, column = np.unravel_index(own_best, maps.shape[2:])
        own_mm = np.stack([x_mm[column], y_mm[row]], -1).astype(site_mm.dtype)
        site_mm = np.where(used[:, None], own_mm, site_mm)

    measured = means[held_out]
    modelled = np.asarray(sheet.record(features[held_out], site_mm[0]), np.float64)
    r = correlation(modelled, measured)
    z_model, z_measured = z_scores(modelled), z_scores(measured) / _counts(measured) / used.sum()
    shuffled = [(rng.permutation(z_model) * z_measured).sum() for _ in range(IMAGE_SHUFFLES)]

    (tested,) = _correlation_maps(measured, everywhere[held_out], [np.ones(len(held_out))])
    rewired = take_rows(coarse, np.r_[0, len(maps) : len(coarse.angle_deg)])
    scores = np.asarray(search.score(rewired, tested[wirings])) / used.sum()
    unbound = np.take_along_axis(tested.reshape(len(used), -1), own_best[0, :, None], 1)

    return Placement(
        array=array,
        pose=Pose(poses.centre_mm[0], float(poses.angle_deg[0]), bool(poses.mirrored[0])),
        site_mm=site_mm[0],
        resampled_site_mm=site_mm[1:],
        held_out_r=np.where(used, r, np.nan),
        held_out_images=len(held_out),
        images_null=Null(float(r[used].mean()), np.array(shuffled)),
        wiring_null=Null(float(scores[0]), scores[1 : 1 + SHUFFLES]),
        miswired=dict(zip(slips, scores[1 + SHUFFLES :].tolist(), strict=True)),
        unbound_r=np.where(used, unbound[:, 0], np.nan),
        grid_mm=(x_mm, y_mm),
        landscape=landscape,
        rigid=rigid,
    )


def check_placeable(sheet: Sheet, array: ArrayMap, source: str, images: int, channels: int) -> None:
    """The checks that need no activations, so that a command can make them first."""
    whole(f"The number of images with responses in {source}", images, MIN_IMAGES)
    if channels < MIN_CHANNELS:
        raise InputError(
            f"{source} has {channels} usable channels on {array.name}, and a placement needs "
            f"{MIN_CHANNELS}, so there is no match. The others are dead, unreliable or excluded. "
            "Check the recording, its image ids, --exclude and --min-reliability."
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
    sites = (everywhere - everywhere.mean(0)).astype(np.float32, copy=False).reshape(len(means), -1)
    weights = np.array(weightings, np.float32) / len(means)

    def sd(values: np.ndarray) -> np.ndarray:
        variance = weights @ values**2 - (weights @ values) ** 2
        return np.sqrt(np.where(variance > 0, variance, np.inf))

    products = np.stack([((responses - w @ responses).T * w) @ sites for w in weights])
    maps = products / sd(responses)[..., None] / sd(sites)[:, None] / np.float32(present)
    return maps.reshape(*maps.shape[:2], *everywhere.shape[1:])
