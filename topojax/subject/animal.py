"""A subject: any model, with an array at a pose that the planner is not told."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Float
from scipy.special import ndtr

from topojax.core.checks import Numbers, floats, numpy_rng, one_of, positive, whole
from topojax.core.pytree import evolve
from topojax.data.recording import Recording
from topojax.mapping.pose import Pose
from topojax.models.resnet import IT
from topojax.models.tdann import TDANN
from topojax.perturb.base import MODES, Mode
from topojax.perturb.fields import Electrical, linear_spread_mm
from topojax.tasks.two_afc import TwoAFC
from topojax_hardware import InputError
from topojax_hardware.arrays import ArrayMap

MAX_REPEATS = 100
NOISE_SPREAD = 0.3
"""The SD, over channels, of the logarithm of the recording noise."""


@dataclass(frozen=True, kw_only=True)
class Traits:
    """How a subject differs from what the planner assumes. A gain of 1 is the planner's value."""

    layer: str = IT
    reliability: float = 0.5
    """Of the median channel's mean over repeats."""
    dead_channels: tuple[int, ...] = ()
    missing_share: float = 0.0
    spread_gain: float = 1.0
    """On the decay length λ of the field."""
    rate_gain: float = 1.0
    """On the activation that 1 Hz adds."""
    mode: Mode = "additive"
    noise_gain: float = 1.0
    """On the noise of the choice."""
    lapse_rate: float = 0.0
    """The share of trials that are answered at random."""
    side_bias_sd: float = 0.0
    """A pull towards the image on the right, in SDs of the noise."""

    def __post_init__(self) -> None:
        for name in ("reliability", "missing_share", "lapse_rate"):
            floats(name, getattr(self, name), "", 0, 1)
        for name in ("spread_gain", "noise_gain"):
            positive(name, getattr(self, name))
        floats("rate_gain", self.rate_gain, "", low=0)
        floats("side_bias_sd", self.side_bias_sd, "")
        one_of("mode", self.mode, MODES)


@dataclass(frozen=True)
class Subject:
    """It gives noisy recordings and choices, and is reached through channels alone."""

    model: TDANN
    array: ArrayMap
    pose: Pose
    traits: Traits = Traits()

    def __post_init__(self) -> None:
        self.model.sheet_of(self.traits.layer).check_sites(self.site_mm)
        self._sites_of(self.traits.dead_channels)

    @classmethod
    def sample(cls, key: jax.Array, model: TDANN, array: ArrayMap, **traits: Any) -> Self:
        """A subject whose array lies anywhere on its sheet, at any angle, mirrored or not."""
        rng, own = numpy_rng(key), Traits(**traits)
        turned = Pose(np.zeros(2), rng.uniform(0, 360), bool(rng.integers(2)))
        offsets_mm = turned.sites_mm(array.positions_mm)
        low, high = model.sheet_of(own.layer).bounds_mm
        low, high = low - offsets_mm.min(0), high - offsets_mm.max(0)
        if (low > high).any():
            raise InputError(f"{array.name} does not fit on {own.layer}. Give one array, in mm.")
        return cls(model, array, turned._replace(centre_mm=rng.uniform(low, high)), own)

    @property
    def site_mm(self) -> Float[np.ndarray, "channel 2"]:
        """Where the electrodes truly are, in the order of the map."""
        return np.asarray(self.pose.sites_mm(self.array.positions_mm))

    def clean_responses(self, activations: Numbers) -> Float[np.ndarray, "image channel"]:
        """What the array picks up from its own model's `(image, unit)` activations."""
        return np.asarray(self.model.sheet_of(self.traits.layer).record(activations, self.site_mm))

    def record(
        self,
        key: jax.Array,
        clean: Numbers,
        repeats: int = 2,
        image_ids: Sequence[str] | None = None,
    ) -> Recording:
        """A passive-viewing session from `clean_responses`: each channel has a gain, a baseline
        and noise of its own. A reliability of 0 gives noise alone.
        """
        rng, traits, count = numpy_rng(key), self.traits, len(self.array.channels)
        signal = floats("clean", clean, f"image, {count}").astype(np.float64)
        signal = (signal - signal.mean(0)) / np.maximum(signal.std(0), 1e-12)
        shown = np.tile(np.arange(len(signal)), whole("repeats", repeats, high=MAX_REPEATS))
        spread = rng.normal(0, NOISE_SPREAD, count)
        noise_sd = np.sqrt(repeats * (1 - traits.reliability)) * np.exp(spread - np.median(spread))
        noise = noise_sd * rng.normal(size=(len(shown), count))
        gains_hz, baselines_hz = rng.uniform(3, 9, count), rng.uniform(30, 60, count)
        rates_hz = baselines_hz + gains_hz * (np.sqrt(traits.reliability) * signal[shown] + noise)
        rates_hz[rng.random(rates_hz.shape) < traits.missing_share] = np.nan
        rates_hz[:, np.isin(self.array.channels, traits.dead_channels)] = 0
        return Recording(
            responses=rates_hz.astype(np.float32),
            image_index=shown,
            image_count=len(signal),
            image_ids=None if image_ids is None else tuple(image_ids),
            channels=self.array.channels,
            source="the simulated recording",
        )

    def view(self, files: Sequence[Sequence[Path]]) -> TwoAFC:
        """The task on a list of image files for each sequence, with this subject's constants."""
        task = TwoAFC.from_files(self.model, files, layer=self.traits.layer)
        return evolve(
            task,
            noise=task.noise * self.traits.noise_gain,
            activation_per_hz=task.activation_per_hz * self.traits.rate_gain,
        )

    def p_last(
        self, task: TwoAFC, pulses: Mapping[int, tuple[float, float]] | None = None
    ) -> Float[np.ndarray, "side sequence level"]:
        """The probability of choosing the last image, when it is on the left and on the right.

        Args:
            task: From `view`.
            pulses: (current_ua, frequency_hz) for each channel that fires. None is sham.
        """
        evidence = np.asarray(task.margins, np.float64)
        if pulses:
            current_ua, frequency_hz = np.transpose(list(pulses.values()))
            sites_mm, spread_mm = self._sites_of(list(pulses)), _Spread(self.traits.spread_gain)
            field = Electrical(
                sites_mm, current_ua, frequency_hz, mode=self.traits.mode, spread_mm=spread_mm
            )
            evidence = evidence + np.asarray(task.margin_shift(field))
        pull = self.traits.side_bias_sd * np.array([-1, 1])[:, None, None]
        attended = ndtr(evidence / float(task.noise) + pull)
        return self.traits.lapse_rate / 2 + (1 - self.traits.lapse_rate) * attended

    def _sites_of(self, channels: Sequence[int]) -> np.ndarray:
        for channel in set(channels) - set(self.array.channels):
            raise InputError(f"The subject's array has no channel {channel}. Check the array map.")
        return self.site_mm[[self.array.channels.index(channel) for channel in channels]]


@dataclass(frozen=True)
class _Spread:
    """λ(I) times a gain. Equal gains are equal functions, so nothing compiles twice."""

    gain: float

    def __call__(self, current_ua: jax.Array) -> jax.Array:
        return self.gain * linear_spread_mm(current_ua)
