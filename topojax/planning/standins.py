"""The models that stand in for a subject, and what each expects of stimulating a channel."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from topojax.core.checks import Array
from topojax.core.pytree import assign, pytree
from topojax.data.recording import Recording
from topojax.mapping.electrodes import MIN_RELIABILITY, Signals
from topojax.mapping.placement import Placement
from topojax.mapping.predictivity import paired
from topojax.mapping.tuning import fit_tuning
from topojax.perturb.base import Perturbation
from topojax.search.refining import View
from topojax.stats import z_scores
from topojax.tasks.two_afc import TwoAFC


class ChannelFit(NamedTuple):
    """What firing a channel does to a model, by the channel's own tuning. In the map's order."""

    site_share: Float[np.ndarray, "channel"]
    """How much of the field at its model site counts."""
    push: Float[np.ndarray, "channel unit"]
    """Activation that is added to it."""
    held_out_r: Float[np.ndarray, "channel"]


def fit_channels(
    activations: np.ndarray,
    recording: Recording,
    signals: Signals,
    placed: Placement,
    task: TwoAFC,
    dose: Perturbation,
) -> ChannelFit:
    """An electrode stimulates the neurons that it and its neighbours record.

    So a sample is pushed as far as their response differs between the two ends, and the recording
    says what that response is. It cannot say how many neurons respond: that scale is the model's.
    """
    features, means = paired(activations, recording)
    # Without repeats, the site's r² is too low a guess at reliability, which would inflate effects.
    reliability = np.nan_to_num(signals.reliability, nan=1).clip(MIN_RELIABILITY)
    x_mm, y_mm = np.transpose(placed.array.positions_mm)
    reach = dose.replace(site_mm=np.c_[x_mm, y_mm][:, None]).field_at(x_mm, y_mm) * signals.usable
    felt = (z_scores(means) / np.sqrt(reliability)) @ reach.T
    fields_hz = np.asarray(dose.replace(site_mm=placed.site_mm[:, None]).field_hz(task.sheet))
    under_fields = features @ (fields_hz - fields_hz.mean(1, keepdims=True)).T
    if placed.rigid:
        at_sites = z_scores(np.asarray(task.sheet.record(features, placed.site_mm))) @ reach.T
        sd = np.maximum(at_sites.std(0), 1e-12)
        at_sites = at_sites / sd
    else:  # the neighbours' sites lie anywhere, and the field at this one does not reach them
        signal = felt.var(0) - reach**2 @ (1 / reliability - 1)
        sd = np.maximum(np.sqrt(np.maximum(signal, MIN_RELIABILITY * felt.var(0))), 1e-12)
        at_sites = z_scores(under_fields)
    tuning = fit_tuning(features, np.asarray(at_sites), np.asarray(felt / sd))
    scale = np.median(under_fields.std(0)[signals.usable]) * task.activation_per_hz
    return ChannelFit(tuning.site_share, np.float32(scale) * tuning.weights, tuning.held_out_r)


@pytree
class _FittedTask(TwoAFC):
    """The task for one channel at one dose, wherever the contact is said to be."""

    site_share: Any = 1.0
    push: Any = None

    def margin_shift(self, perturbation: Perturbation, columns: Any = None) -> jax.Array:
        by_site = TwoAFC.margin_shift(self, perturbation, columns)
        return self.site_share * by_site + (self.direction * self.push).sum(-1, keepdims=True)


@dataclass(frozen=True)
class Standins:
    """The models that stand in for a subject, each with the array placed in it. The first leads."""

    tasks: tuple[TwoAFC, ...]
    """Each model's task, on any images."""
    placements: tuple[Placement, ...]
    dose: Perturbation
    """One contact, anywhere."""
    fits: tuple[ChannelFit, ...] = ()
    """Without them, a channel is its model site, as in the paper."""

    def at(self, channel: int, resampled: bool = False) -> list[Perturbation]:
        """For each model, the dose at a channel's site, or at each of its resampled sites."""
        row = self._row(channel)
        return [
            self.dose.replace(site_mm=sites_mm[..., row, None, :])
            for placed in self.placements
            for sites_mm in [placed.resampled_site_mm if resampled else placed.site_mm]
        ]

    def corrections(self, channel: int) -> list[dict[str, Array]]:
        """What each model's fit adds to the dose at a channel's site."""
        row = self._row(channel)
        return [
            {"site_share": np.asarray(fit.site_share[row], "f4"), "push": fit.push[row]}
            for fit in self.fits
        ]

    def views(self, channel: int, tasks: Sequence[TwoAFC], resampled: bool = False) -> list[View]:
        """The first models' `tasks`, on any images, as they are when `channel` fires."""
        fitted = [
            assign(object.__new__(_FittedTask), **vars(task), **correction)
            for task, correction in zip(tasks, self.corrections(channel), strict=False)
        ]
        return list(zip(fitted or tasks, self.at(channel, resampled), strict=False))

    def _row(self, channel: int) -> int:
        return self.placements[0].array.channels.index(channel)
