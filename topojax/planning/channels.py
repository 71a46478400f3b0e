"""Each channel's sequences: ranked within a budget of images, and then refined."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from topojax.core.checks import Array, numpy_rng, seeded_key
from topojax.core.progress import quiet, stage, track
from topojax.core.resume import Steps
from topojax.data.recording import Recording
from topojax.generators.protocol import Generator
from topojax.mapping.directions import latent_directions
from topojax.models.reference import Reference
from topojax.models.tdann import TDANN
from topojax.planning.experiment import Candidate, PlanOptions
from topojax.planning.standins import Standins
from topojax.planning.starts import best_starts, preferred_ends
from topojax.planning.survey import Survey
from topojax.search import refining
from topojax.tasks.sequences import LEVELS, Sequences, rank_sequences

ROBUST_PLACES = 8
FIRST_LOOK_SHARE = 0.25
FIRST_LOOK_STARTS, PREFERRED_A_START = 7, 3


@dataclass(frozen=True)
class ChannelSearch:
    """Each ranking and each refinement is a step that is done once."""

    model: TDANN
    generator: Generator
    networks: Mapping[str, str]
    """The hashes of all models and the generator."""
    standins: Standins
    reference: Reference
    recording: Recording
    """The usable channels' responses to the reference set."""
    options: PlanOptions
    steps: Steps

    def rank_all(
        self, survey: Survey, exhaustive_images: int
    ) -> tuple[dict[int, Candidate], tuple[int, ...]]:
        """Each candidate channel's sequences, and the best `sites` that keep the spacing.

        A screen looks briefly at every channel, and spends the rest of its images on the winners.
        """
        options = self.options
        ranked: dict[int, Candidate] = {}
        channels = survey.eligible if options.all_electrodes else survey.preselected

        def best() -> tuple[int, ...]:
            effects = {
                channel: self._starts(each, FIRST_LOOK_STARTS)[1]
                if options.steps
                else each.delta_auc
                for channel, each in ranked.items()
            }
            return survey.best_spaced(effects, options.sites)

        if options.screen is None:
            ranked = {channel: self._rank(channel, options.sequences, None) for channel in channels}
            return ranked, best()
        budget = int(options.screen * exhaustive_images)
        images = int(FIRST_LOOK_SHARE * budget) // max(len(channels), 1)
        keep = int(np.clip(images // (4 * LEVELS), 1, options.sequences))
        for channel in track(channels, "a first look at each channel", len(channels)):
            with quiet():
                ranked[channel] = self._rank(channel, keep, images)
        winners = best()
        budget -= sum(each.images_drawn for each in ranked.values())
        for channel in winners:
            found = self._rank(channel, options.sequences, budget // len(winners))
            drawn = found.images_drawn + ranked[channel].images_drawn
            ranked[channel] = replace(found, images_drawn=drawn)
        return ranked, winners

    def _rank(self, channel: int, keep: int, images: int | None) -> Candidate:
        """A channel's best `keep` sequences, for at most `images` images with their scoring."""
        options, reference = self.options, self.reference
        direction = self._directions[options.hold_others][channel]
        lead, dose = self.standins.tasks[0], self.standins.at(channel)[0]
        budget = None if images is None else max(0, images - keep * LEVELS)
        settings: dict[str, Any] = {"keep": keep, "span_sd": options.span_sd, "budget": budget}

        def rank() -> dict[str, Any]:
            best = rank_sequences(
                self.model,
                self.generator,
                reference,
                dose.site_mm[0],
                direction=direction,
                **settings,
            )
            with quiet():
                shown = lead.with_latents(best.sequences.latents)
            ((task, _),) = self.standins.views(channel, [shown])
            return {
                "latents": best.sequences.latents,
                "scores": [best.slope_to_noise.mean(), task.delta_auc(dose), task.sham_accuracy],
                "images_drawn": best.images_drawn + keep * LEVELS,
            }

        inputs = (self._standing_in(channel), direction, settings, reference.latents)
        with stage(f"Channel {channel}"):
            found = self.steps.once("ranking", inputs, rank)
        score, delta_auc, accuracy = map(float, found["scores"])
        sequences = Sequences(found["latents"])
        return Candidate(channel, sequences, score, delta_auc, accuracy, int(found["images_drawn"]))

    def refine(self, candidate: Candidate) -> Sequences:
        options, channel = self.options, candidate.channel
        if not options.steps:
            return candidate.sequences
        start, _ = self._starts(candidate, PREFERRED_A_START * len(candidate.sequences))
        doses = self.standins.at(channel, resampled=options.robust)
        if options.robust:
            rng = numpy_rng(jax.random.fold_in(seeded_key(options.seed), channel))
            for index, task in enumerate(self.standins.tasks):
                sites_mm = doses[index].site_mm[:ROBUST_PLACES]
                sites_mm = sites_mm + rng.normal(0, options.jitter_mm, sites_mm.shape)
                doses[index] = self.standins.dose.replace(
                    site_mm=sites_mm.clip(*task.sheet.bounds_mm)
                )

        def climb() -> dict[str, Any]:
            with quiet():
                tasks = [task.with_latents(start) for task in self.standins.tasks]
            fitted = (task for task, _ in self.standins.views(channel, tasks))
            views = list(zip(fitted, doses, strict=True))
            return {"latents": refining.refine_sequences(views, options.steps).latents}

        inputs = (self._standing_in(channel), [dose.values for dose in doses])
        with stage(f"Channel {channel}"):
            found = self.steps.once("refinement", (*inputs, options.steps, start), climb)
        return Sequences(found["latents"])

    def _starts(self, candidate: Candidate, preferred: int) -> tuple[Array, float]:
        """The most promising of the ranked sequences and of some that end on preferred images."""
        channel, ranked = candidate.channel, candidate.sequences
        reach = self.options.span_sd * self._directions[False][channel]
        others = preferred_ends(self.recording, channel, self.reference.latents, reach, preferred)

        def choose() -> dict[str, Any]:
            (view,) = self.standins.views(channel, self.standins.tasks[:1])
            with quiet():
                starts, promise = best_starts(view, ranked, others)
            return {"latents": starts.latents, "promise": promise}

        inputs = (self._standing_in(channel), ranked.latents, others.latents)
        found = self.steps.once("starts", inputs, choose)
        return found["latents"], float(found["promise"])

    def _standing_in(self, channel: int) -> Any:
        """All that a prediction for a channel depends on, but for the images."""
        doses = [dose.values for dose in self.standins.at(channel)]
        settings = (self.options.layer, self.options.mode)
        return self.networks, settings, doses, self.standins.corrections(channel)

    @cached_property
    def _directions(self) -> dict[bool, dict[int, np.ndarray]]:
        """Each channel's direction in the latent space, with the others held fixed and not."""
        channels, latents = self.recording.channels or (), self.reference.latents
        return {
            held: dict(zip(channels, latent_directions(latents, self.recording, held), strict=True))
            for held in (True, False)
        }
