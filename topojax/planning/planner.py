"""From a lab's recordings to a ranked and refined experiment."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from topojax.core.batches import result_array
from topojax.core.checks import floats, instance, positive, seeded_key, whole
from topojax.core.progress import quiet, stage, track
from topojax.core.resume import Steps, new_results, resumable
from topojax.data.recording import Recording
from topojax.data.weights import fingerprint
from topojax.generators.protocol import Generator
from topojax.mapping.electrodes import Signals
from topojax.mapping.placement import Placement, place
from topojax.models.reference import Reference
from topojax.models.resnet import IT
from topojax.models.tdann import TDANN
from topojax.perturb.fields import Electrical
from topojax.planning.channels import ChannelSearch
from topojax.planning.conditions import write_conditions
from topojax.planning.experiment import Experiment, PlanOptions
from topojax.planning.plans import PLAN_FILES, mapped_electrodes
from topojax.planning.standins import ChannelFit, Standins, fit_channels
from topojax.planning.stimuli import Stimuli
from topojax.planning.survey import Survey, usable_signals
from topojax.search.optimizing import MAX_STEPS
from topojax.search.result import describe
from topojax.stats import trials_for_power
from topojax.tasks.sequences import LEVELS, Sequences
from topojax.tasks.two_afc import TwoAFC
from topojax_hardware import InputError, Limits, Plan
from topojax_hardware.arrays import ArrayMap
from topojax_hardware.files import PathLike, save_json
from topojax_hardware.rig import Rig
from topojax_hardware.safety import programs, try_dose

EXPERIMENT_FILES = (*PLAN_FILES, "summary.json")
IMAGES_A_STEP = 504
MAX_SEQUENCES = 200
MAX_SEQUENCES_IN_ALL = 2000  # with their latents and controls, a plan.json of 400 MB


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
    if options.layer != IT:  # the fit acts on the units that decide
        options = replace(options, fitted=False)
    if isinstance(target, Rig):
        array, limits, options = target.array, target.search_limits(), _deliverable(options, target)
        unwired = set(array.channels) - set(target.wiring)
    else:
        array, limits, unwired = target, Limits(), set()
    names = (*EXPERIMENT_FILES, *(["report.html"] if report else []))
    with resumable(folder, keep_steps_in) as steps, new_results(folder, names) as scratch:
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
    dose = {"current_ua": options.current_ua, "frequency_hz": options.frequency_hz}
    (train,) = try_dose(rig, "electrical", dose).trains.values()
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
        survey, standins, reference = self._survey(recording, array, latents, dose)
        # Excluded and unreliable channels take no part in the map, as if they were not there.
        usable = recording.take_channels(np.flatnonzero(survey.signals.usable))

        exhaustive_images = len(array.channels) * len(latents) * LEVELS
        networks = (self.models[0], self.generator, self._networks)
        search = ChannelSearch(*networks, standins, reference, usable, options, self.steps)
        ranked, winners = search.rank_all(survey, exhaustive_images)
        if not winners:
            raise InputError(
                f"None of the {len(ranked)} eligible channels of {recording.source} shifts the "
                "model's choices towards the last image, so no plan is made. Try another model."
            )
        candidates = tuple(sorted(ranked.values(), key=lambda each: -each.delta_auc))
        chosen = {c.channel: search.refine(c) for c in candidates if c.channel in winners}
        pool, key = survey.spaced_around(winners), seeded_key(options.seed)
        plan = Plan(
            limits=limits,
            provenance={**self._provenance(standins, recording), **provenance},
            electrodes=mapped_electrodes(array, survey.placements[0].site_mm),
            min_manhattan_mm=options.spacing_mm,
            conditions=write_conditions(folder, standins, chosen, pool, key, options.power),
        )
        fitted_r = {
            channel: float(fit.held_out_r[array.channels.index(channel)])
            for fit in standins.fits[:1]
            for channel in ranked
        }
        experiment = Experiment(plan, survey, candidates, options, exhaustive_images, fitted_r)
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
        whole("sites × sequences", options.sites * options.sequences, high=MAX_SEQUENCES_IN_ALL)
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
        self, recording: Recording, array: ArrayMap, latents: np.ndarray, dose: Electrical
    ) -> tuple[Survey, Standins, Reference]:
        layer, seed, rigid = self.options.layer, self.options.seed, not self.options.own_sites
        sheets = [model.sheet_of(layer) for model in self.models]
        signals = usable_signals(recording, array, sheets, self.options)
        if self.unwired >= set(signals.channels) - set(signals.left_out):
            raise InputError(
                f"No usable channel of {recording.source} is wired to the stimulator: those are "
                "dead, unreliable or excluded. Check the rig file's wiring."
            )
        placements, tasks, fits = [], [], []
        some = Sequences.sample(jax.random.key(0), self.generator, 1)
        # The leading model comes last, so that only one model's activations are ever in memory.
        for index, sheet in reversed(list(enumerate(sheets))):
            seen = self._activations(self.models[index], latents)
            placements.append(
                place(seen, sheet, recording, array, usable=signals.usable, seed=seed, rigid=rigid)
            )
            if why := placements[-1].mismatch:
                raise InputError(
                    f"No match, so no plan is made. For {recording.source} in model {index + 1}, "
                    f"{why}."
                )
            tasks.append(TwoAFC(self.models[index], self.generator, some, layer=layer))
            if self.options.fitted:
                shown = (self._networks, latents, index)
                fits.append(
                    self._fit(shown, seen, recording, signals, placements[-1], tasks[-1], dose)
                )
        survey = Survey(signals, tuple(placements[::-1]), self.options.spacing_mm, self.unwired)
        standins = Standins(tuple(tasks[::-1]), survey.placements, dose, tuple(fits[::-1]))
        return survey, standins, Reference(latents, seen, sheets[0], layer)

    def _fit(
        self,
        shown: Any,
        seen: np.ndarray,
        recording: Recording,
        signals: Signals,
        placed: Placement,
        task: TwoAFC,
        dose: Electrical,
    ) -> ChannelFit:
        def fit() -> dict[str, Any]:
            return fit_channels(seen, recording, signals, placed, task, dose)._asdict()

        measured = (recording.means(), signals.usable, signals.reliability)
        inputs = (shown, measured, placed.array.positions_mm, placed.site_mm, dose.values)
        with stage("Fitting the channels"):
            return ChannelFit(**self.steps.once("tuning", inputs, fit))

    def _activations(self, model: TDANN, latents: np.ndarray) -> np.ndarray:
        layer, networks = (
            self.options.layer,
            (fingerprint((model, self.generator)), model.precision),
        )
        seen = result_array((len(latents), len(model.sheet_of(layer))))
        starts = range(0, len(latents), IMAGES_A_STEP)
        for start in track(starts, "showing the reference set", len(starts)):
            part = latents[start : start + IMAGES_A_STEP]
            show = partial(model.respond, self.generator, part, (layer,))
            with quiet():
                shown = self.steps.once("activations", (networks, layer, part), show)
            seen[start : start + IMAGES_A_STEP] = shown[layer]
        return seen

    @cached_property
    def _networks(self) -> dict[str, str]:
        names = ["model", *(f"model{number}" for number in range(2, len(self.models) + 1))]
        networks = dict(zip(names, self.models, strict=True)) | {"generator": self.generator}
        hashes = {f"{name}_sha256": fingerprint(network) for name, network in networks.items()}
        return hashes | {"precision": ",".join(dict.fromkeys(m.precision for m in self.models))}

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
