"""From a lab's recordings to a ranked and refined experiment."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from topojax.core.batches import result_array
from topojax.core.checks import floats, instance, numpy_rng, seeded_key, whole
from topojax.core.progress import quiet, stage, track
from topojax.data.recording import Recording
from topojax.data.weights import fingerprint
from topojax.generators.protocol import Generator
from topojax.mapping.directions import latent_directions
from topojax.mapping.placement import place
from topojax.models.reference import Reference
from topojax.models.tdann import TDANN
from topojax.perturb.fields import Electrical
from topojax.planning.conditions import Standins, write_conditions
from topojax.planning.experiment import Candidate, Experiment, PlanOptions
from topojax.planning.plans import PLAN_FILES, mapped_electrodes
from topojax.planning.resume import Steps, resumable
from topojax.planning.stimuli import Stimuli
from topojax.planning.survey import Survey, usable_signals
from topojax.search import refining
from topojax.search.optimizing import MAX_STEPS
from topojax.search.result import describe
from topojax.stats import trials_for_power
from topojax.tasks.sequences import LEVELS, Sequences, rank_sequences
from topojax.tasks.two_afc import TwoAFC
from topojax_hardware import Condition, Contact, InputError, Limits, Plan
from topojax_hardware.arrays import ArrayMap
from topojax_hardware.files import PathLike, new_entries, save_json
from topojax_hardware.limits import positive
from topojax_hardware.rig import Rig
from topojax_hardware.safety import Program, programs

EXPERIMENT_FILES = (*PLAN_FILES, "summary.json")
IMAGES_A_STEP = 504
MAX_SEQUENCES = 200
ROBUST_PLACES = 8
FIRST_LOOK_SHARE = 0.25


def plan_experiment(
    folder: PathLike,
    models: TDANN | Sequence[TDANN],
    generator: Generator,
    stimuli: Stimuli,
    recording: Recording,
    target: Rig | ArrayMap,
    options: PlanOptions | None = None,
    *,
    provenance: Mapping[str, str | int | float] | None = None,
    keep_steps_in: PathLike | None = None,
    report: Callable[[Path, Experiment], None] | None = None,
) -> Experiment:
    """Place the array, rank and refine sequences, and write `EXPERIMENT_FILES`.

    The same call after an interruption skips the steps that were finished. No plan is made for an
    array that matches nowhere.

    Args:
        models: The first ranks the sequences. Refinement and predictions average over all.
        target: An array, under the default limits; or a rig, whose array, wiring and limits hold,
            and whose rounding of the dose is what is predicted.
        keep_steps_in: A folder that keeps finished steps, for planning again with other options.
        report: Given the folder and the result, writes `report.html` there.
    """
    options = options or PlanOptions()
    instance("options", options, PlanOptions, "PlanOptions(...)")
    instance("target", target, Rig | ArrayMap, "load_array(...) or Rig.load(...)")
    if isinstance(target, Rig):
        array, limits, options = target.array, target.search_limits(), _deliverable(options, target)
        unwired = set(array.channels) - set(target.wiring)
    else:
        array, limits, unwired = target, Limits(), set()
    names = (*EXPERIMENT_FILES, *(["report.html"] if report else []))
    with resumable(folder, keep_steps_in) as steps, new_entries(folder, names) as scratch:
        networks = [models] if isinstance(models, TDANN) else list(models)
        planner = _Planner(networks, generator, stimuli, options, unwired, steps)
        experiment = planner.run(scratch, recording, array, limits, provenance or {})
        if isinstance(target, Rig):
            programs(experiment.plan, target)
        if report:
            report(scratch, experiment)
    return experiment


def _deliverable(options: PlanOptions, rig: Rig) -> PlanOptions:
    """The options with the current on a device's step."""
    if rig.waveform is None:
        raise InputError(
            f"{rig.path} is for light, and this plan is for current. Give another rig."
        )
    contact = Contact(
        site_mm=(0, 0),
        channel=min(rig.wiring),
        current_ua=options.current_ua,
        frequency_hz=options.frequency_hz,
    )
    (train,) = Program(Condition(contacts=(contact,)), rig).trains.values()
    return replace(options, current_ua=train.current_ua)


@dataclass(frozen=True)
class _Planner:
    """The stages of `plan_experiment`. Each of the long ones is a step that is done once."""

    models: Sequence[TDANN]
    generator: Generator
    stimuli: Stimuli
    options: PlanOptions
    unwired: set[int]
    steps: Steps

    def run(
        self,
        folder: Path,
        recording: Recording,
        array: ArrayMap,
        limits: Limits,
        provenance: Mapping[str, str | int | float],
    ) -> Experiment:
        options, recording = self.options, recording.on_array(array)
        latents = self.stimuli.latents_for(recording, self.generator)
        dose = self._checked_dose(limits, len(latents))
        survey, reference = self._survey(recording, array, latents)
        # Excluded and unreliable channels take no part in the map, as if they were not there.
        usable = recording.take_channels(np.flatnonzero(survey.signals.usable))
        directions = latent_directions(latents, usable, options.hold_others)
        tuning = dict(zip(usable.channels or (), directions, strict=True))
        some = Sequences.sample(jax.random.key(0), self.generator, 1)
        tasks = (TwoAFC(each, self.generator, some, layer=options.layer) for each in self.models)
        standins = Standins(tuple(tasks), survey.placements, dose)

        exhaustive_images = len(array.channels) * len(latents) * LEVELS
        ranked, winners = self._rank_channels(
            standins, survey, reference, tuning, exhaustive_images
        )
        if not winners:
            raise InputError(
                f"None of the {len(ranked)} eligible channels of {recording.source} shifts the "
                "model's choices towards the last image, so no plan is made. Try another model."
            )
        candidates = tuple(sorted(ranked.values(), key=lambda each: -each.delta_auc))
        chosen = {c.channel: self._refine(standins, c) for c in candidates if c.channel in winners}
        pool, key = survey.spaced_around(winners), seeded_key(options.seed)
        plan = Plan(
            limits=limits,
            provenance={**self._provenance(standins, recording), **provenance},
            electrodes=mapped_electrodes(array, survey.placements[0].site_mm),
            min_manhattan_mm=options.spacing_mm,
            conditions=write_conditions(folder, standins, chosen, pool, key, options.power),
        )
        experiment = Experiment(plan, survey, candidates, options, exhaustive_images)
        plan.save(folder / "plan.json")
        save_json(folder / "summary.json", experiment.summary())
        return experiment

    def _checked_dose(self, limits: Limits, images: int) -> Electrical:
        """Refuse now whatever would be refused after minutes of work."""
        options = self.options
        whole("The number of models", len(self.models))
        for model in self.models:
            instance("A model", model, TDANN, "one or more from load_model()")
        whole("sites", options.sites)
        whole("sequences", options.sequences, high=min(images, MAX_SEQUENCES))
        whole("steps", options.steps, 0, MAX_STEPS)
        seeded_key(options.seed)
        positive("span_sd", options.span_sd)
        floats("jitter_mm", options.jitter_mm, "", 0, 2)
        floats("screen", 1 if options.screen is None else options.screen, "", 0, 1)
        trials_for_power([0, 0], [1, 1], options.power)
        doses = {"current_ua": options.current_ua, "frequency_hz": options.frequency_hz}
        limits.check([doses])
        dose = Electrical(np.zeros((1, 2)), **doses, mode=options.mode)  # type: ignore[arg-type]
        if not dose.field_at(np.zeros(1), np.zeros(1)).any():
            raise InputError(
                f"{options.current_ua:g} µA at {options.frequency_hz:g} Hz excites nothing in the "
                "model. Give more than 5.3 µA and 0 Hz."
            )
        return dose

    def _survey(
        self, recording: Recording, array: ArrayMap, latents: np.ndarray
    ) -> tuple[Survey, Reference]:
        layer, seed = self.options.layer, self.options.seed
        sheets = [model.sheet_of(layer) for model in self.models]
        signals = usable_signals(recording, array, sheets, self.options)
        if self.unwired >= set(signals.channels) - set(signals.left_out):
            raise InputError(
                f"No usable channel of {recording.source} is wired to the stimulator: those are "
                "dead, unreliable or excluded. Check the rig file's wiring."
            )
        placements = []
        # The leading model comes last, so that only one model's activations are ever in memory.
        for index, sheet in reversed(list(enumerate(sheets))):
            seen = self._activations(self.models[index], latents)
            placements.append(
                place(seen, sheet, recording, array, usable=signals.usable, seed=seed)
            )
            if why := placements[-1].mismatch:
                raise InputError(
                    f"No match, so no plan is made. For {recording.source} in model {index + 1}, "
                    f"{why}."
                )
        survey = Survey(signals, tuple(placements[::-1]), self.options.spacing_mm, self.unwired)
        return survey, Reference(latents, seen, sheets[0], layer)

    def _activations(self, model: TDANN, latents: np.ndarray) -> np.ndarray:
        layer, networks = self.options.layer, fingerprint((model, self.generator))
        seen = result_array((len(latents), len(model.sheet_of(layer))))
        starts = range(0, len(latents), IMAGES_A_STEP)
        for start in track(starts, "showing the reference set", len(starts)):
            part = latents[start : start + IMAGES_A_STEP]
            show = partial(model.respond, self.generator, part, (layer,))
            with quiet():
                shown = self.steps.once("activations", (networks, layer, part), show)
            seen[start : start + IMAGES_A_STEP] = shown[layer]
        return seen

    def _rank_channels(
        self,
        standins: Standins,
        survey: Survey,
        reference: Reference,
        tuning: Mapping[int, np.ndarray],
        exhaustive_images: int,
    ) -> tuple[dict[int, Candidate], tuple[int, ...]]:
        """Each candidate channel's sequences, and the best `sites` that keep the spacing.

        A screen looks briefly at every channel, and spends the rest of its images on the winners.
        """
        options = self.options
        ranked: dict[int, Candidate] = {}
        channels = survey.eligible if options.all_electrodes else survey.preselected

        def rank(channel: int, keep: int, images: int | None) -> Candidate:
            return self._rank(standins, reference, channel, tuning[channel], keep, images)

        def best() -> tuple[int, ...]:
            effects = {channel: each.delta_auc for channel, each in ranked.items()}
            return survey.best_spaced(effects, options.sites)

        if options.screen is None:
            ranked = {channel: rank(channel, options.sequences, None) for channel in channels}
            return ranked, best()
        budget = int(options.screen * exhaustive_images)
        images = int(FIRST_LOOK_SHARE * budget) // max(len(channels), 1)
        keep = int(np.clip(images // (4 * LEVELS), 1, options.sequences))
        for channel in track(channels, "a first look at each channel", len(channels)):
            with quiet():
                ranked[channel] = rank(channel, keep, images)
        winners = best()
        budget -= sum(each.images_drawn for each in ranked.values())
        for channel in winners:
            found = rank(channel, options.sequences, budget // len(winners))
            drawn = found.images_drawn + ranked[channel].images_drawn
            ranked[channel] = replace(found, images_drawn=drawn)
        return ranked, winners

    def _rank(
        self,
        standins: Standins,
        reference: Reference,
        channel: int,
        direction: np.ndarray,
        keep: int,
        images: int | None,
    ) -> Candidate:
        """A channel's best `keep` sequences, for at most `images` images with their scoring."""
        options, model, dose = self.options, self.models[0], standins.at(channel)[0]
        budget = None if images is None else max(0, images - keep * LEVELS)
        settings: dict[str, Any] = {"keep": keep, "span_sd": options.span_sd, "budget": budget}

        def rank() -> dict[str, Any]:
            best = rank_sequences(
                model, self.generator, reference, dose.site_mm[0], direction=direction, **settings
            )
            with quiet():
                task = standins.tasks[0].with_latents(best.sequences.latents)
            return {
                "latents": best.sequences.latents,
                "scores": [best.slope_to_noise.mean(), task.delta_auc(dose), task.sham_accuracy],
                "images_drawn": best.images_drawn + keep * LEVELS,
            }

        inputs = (self._networks, options.layer, options.mode, dose.values, direction, settings)
        with stage(f"Channel {channel}"):
            found = self.steps.once("ranking", (*inputs, reference.latents), rank)
        score, delta_auc, accuracy = map(float, found["scores"])
        sequences = Sequences(found["latents"])
        return Candidate(channel, sequences, score, delta_auc, accuracy, int(found["images_drawn"]))

    def _refine(self, standins: Standins, candidate: Candidate) -> Sequences:
        options, channel, start = self.options, candidate.channel, candidate.sequences.latents
        if not options.steps:
            return candidate.sequences
        doses = standins.at(channel, resampled=options.robust)
        if options.robust:
            rng = numpy_rng(jax.random.fold_in(seeded_key(options.seed), channel))
            for index, task in enumerate(standins.tasks):
                sites_mm = doses[index].site_mm[:ROBUST_PLACES]
                sites_mm = sites_mm + rng.normal(0, options.jitter_mm, sites_mm.shape)
                doses[index] = standins.dose.replace(site_mm=sites_mm.clip(*task.sheet.bounds_mm))

        def refine() -> dict[str, Any]:
            with quiet():
                tasks = [task.with_latents(start) for task in standins.tasks]
            views = list(zip(tasks, doses, strict=True))
            return {"latents": refining.refine_sequences(views, options.steps).latents}

        inputs = (self._networks, options.layer, options.mode, [dose.values for dose in doses])
        with stage(f"Channel {channel}"):
            found = self.steps.once("refinement", (*inputs, options.steps, start), refine)
        return Sequences(found["latents"])

    @cached_property
    def _networks(self) -> dict[str, str]:
        names = ["model", *(f"model{number}" for number in range(2, len(self.models) + 1))]
        networks = dict(zip(names, self.models, strict=True)) | {"generator": self.generator}
        return {f"{name}_sha256": fingerprint(network) for name, network in networks.items()}

    def _provenance(self, standins: Standins, recording: Recording) -> dict[str, Any]:
        settings = asdict(self.options) | {
            "exclude": ",".join(map(str, sorted(self.options.exclude)))
        }
        return {
            **describe(standins.tasks[0], standins.dose),
            "jax_version": jax.__version__,
            **self._networks,
            "stimuli_sha256": self.stimuli.sha256,
            "mean_responses_sha256": fingerprint(np.nan_to_num(recording.means())),
            **{k: v if type(v) in (int, float) else str(v) for k, v in settings.items()},
        }
