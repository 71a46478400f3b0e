"""What the commands of `lab.py` do, and print."""

import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import typer
from msgspec.structs import asdict

from topojax.core.progress import progress_bars
from topojax.data.image_sets import ImageSet, open_images
from topojax.data.recording import Recording, ranges
from topojax.data.responses import ReadOptions, read_responses
from topojax.data.weights import fingerprint
from topojax.generators.loading import load_generator
from topojax.mapping import placement
from topojax.models.files import load_model
from topojax.models.tdann import Precision
from topojax.planning.choosing import compare_models
from topojax.planning.experiment import PlanOptions as PlanOptions
from topojax.planning.implant import PlacementFile
from topojax.planning.planner import plan_experiment
from topojax.planning.stimuli import load_stimuli, write_stimuli
from topojax.planning.survey import Survey, usable_signals
from topojax.planning.survey import SurveyOptions as SurveyOptions
from topojax_hardware import InputError
from topojax_hardware.arrays import ArrayMap, load_arrays
from topojax_hardware.arrays import load_array as load_array
from topojax_hardware.files import new_entries, save_json, sha256_of, to_json
from topojax_hardware.rig import Rig as Rig


def stimuli(out: Path, generator: str, count: int, seed: int) -> None:
    with progress_bars():
        write_stimuli(out, load_generator(generator), count, seed)
    print(
        f"Wrote {count:,} images to {out / 'images'}. Record the responses under the ids in "
        f"{out / 'stimuli.csv'}, with 100 or more of the images shown at least twice."
    )


def read_arrays(
    paths: Sequence[Path], reading: ReadOptions, images: Path, array_map: str | None
) -> tuple[dict[str, Recording], ImageSet]:
    """Each file's recording, or that of each of the map's arrays in it, and the images."""
    shown, recordings = open_images(images), {}
    for path in paths:
        whole = read_responses(path, reading, image_count=len(shown))
        arrays = {} if array_map is None else load_arrays(array_map)
        present = {k: v for k, v in arrays.items() if set(v.channels) & set(whole.channels or ())}
        for name, array in (present or arrays).items():
            source = f"{path}, {name}"
            recordings[source] = replace(whole.on_array(array), source=source)
        if not arrays:
            recordings[str(path)] = whole
    return recordings, shown


def predictivity(
    recordings: Mapping[str, Recording],
    images: ImageSet,
    models: Sequence[str],
    layers: Sequence[str],
    settings: Mapping[str, int],
    as_json: bool,
) -> None:
    for name, recording in recordings.items():
        for column, why in recording.unusable().items():
            label = recording.labels()[column]
            print(f"{name}: channel {label} is {why}, and is left out.", file=sys.stderr)
    with progress_bars():
        networks = {name: load_model(name) for name in models}
        pairings = compare_models(networks, layers, recordings, images, **settings)
    results = [pairing.summary() for pairing in pairings]
    if as_json:
        best = {name: value for name, value in results[0].items() if name != "channels"}
        typer.echo(to_json(best | {"results": results}), nl=False)
        return
    print("median r  shuffled  ceiling  images  model, layer and array, best first")
    for each in results:
        ceiling = "-" if each["median_ceiling"] is None else f"{each['median_ceiling']:.3f}"
        print(
            f"{each['median_r']:8.3f}  {each['median_shuffled_r']:8.3f}  {ceiling:>7}  "
            f"{each['images']:6,}  {each['model']}, {each['layer']}, {each['array']}"
        )


def place(
    out: Path | None,
    responses: Path,
    reading: ReadOptions,
    images: Path,
    array: ArrayMap,
    model: str,
    options: SurveyOptions,
    as_json: bool,
) -> None:
    names = ("placement.json", "report.html")
    with nullcontext() if out is None else new_entries(out, names) as scratch, progress_bars():
        shown, network = open_images(images), load_model(model)
        recording = read_responses(responses, reading, image_count=len(shown))
        shown, sheet = shown.paired_with(recording), network.sheet_of(options.layer)
        signals = usable_signals(recording, array, [sheet], options)
        shown.check()
        (seen,) = network.view(shown, [options.layer]).values()
        placed = placement.place(
            seen, sheet, recording, array, usable=signals.usable, seed=options.seed
        )
        survey = Survey(signals, (placed,), options.spacing_mm)
        header = PlacementFile(
            model_sha256=fingerprint(network), layer=options.layer, matched=False, electrodes=()
        )
        summary = asdict(header) | survey.summary()
        if scratch is not None:
            from topojax.viz.experiment import write_survey_report

            save_json(scratch / "placement.json", summary)
            write_survey_report(scratch / "report.html", survey)
    if as_json:
        typer.echo(to_json(summary), nl=False)
    else:
        _print_survey(survey, responses)
        if out is not None:
            print(f"Report: {out / 'report.html'}")
    if placed.mismatch:
        raise InputError(f"No match. For {responses}, {placed.mismatch}.")


def plan(
    out: Path,
    responses: Path,
    reading: ReadOptions,
    stimuli: Path,
    target: Rig | ArrayMap,
    networks: tuple[Sequence[str], str, Precision],
    options: PlanOptions,
    keep_steps: Path | None,
) -> None:
    from topojax.viz.experiment import write_experiment_report

    reference = load_stimuli(stimuli)
    recording = read_responses(responses, reading, image_count=len(reference.images))
    models = [load_model(name).in_precision(networks[2]) for name in networks[0]]
    generator = load_generator(networks[1])
    provenance: dict[str, Any] = {"responses": responses.name}
    provenance["responses_sha256"] = sha256_of(responses)
    provenance |= {f"read_{k}": str(v) for k, v in vars(reading).items() if v is not None}
    with progress_bars():
        experiment = plan_experiment(
            out,
            models,
            generator,
            reference,
            recording,
            target,
            options,
            provenance=provenance,
            keep_steps_in=keep_steps,
            report=write_experiment_report,
        )
    _print_survey(experiment.survey, responses)
    print(f"{'Condition':<22} channel  simulated ΔAUC (95% interval)  sham accuracy  trials needed")
    for each in experiment.summary()["conditions"]:
        low, high = each["delta_auc_interval"]
        trials = f"{each['trials_needed']:15,}" if each["trials_needed"] else ""
        print(
            f"{each['name']:<22} {each['channel']:7}  {each['delta_auc']:10.3f} "
            f"({low:6.3f} to {high:6.3f})  {each['sham_accuracy']:13.1%}{trials}"
        )
    print(
        "The trials assume that the subject is like the model. A simulated one with other weights "
        "needed about 20 times as many."
    )
    roles = [each.role for each in experiment.plan.conditions]
    if (found := roles.count("planned")) < options.sites:
        print(
            f"Planned {found} of {options.sites} sites: no other candidate both keeps the spacing "
            "and shifts choices towards the last image."
        )
    if "random-site" not in roles:
        print("There is no random-site control: no other eligible channel keeps the spacing.")
    print(f"Plan:   {out / 'plan.json'}\nReport: {out / 'report.html'}")


def _print_survey(survey: Survey, responses: Path) -> None:
    by_reason = defaultdict(list)
    for channel, why in survey.left_out.items():
        by_reason[why.partition(" (")[0]].append(channel)
    for why, channels in by_reason.items():
        listed = ranges(channels, most=len(channels))
        print(f"{responses}: left out channel{'s' * (len(channels) > 1)} {listed}: {why}")
    if np.isnan(survey.signals.reliability).all():
        print(
            "Too few images were repeated to measure reliability, so r² with the model stands in."
        )
    for placed in survey.placements:
        (x_mm, y_mm), angle_deg, mirrored = placed.pose
        if placed.matched and not placed.rigid:
            print(f"Each channel has a site of its own. Their held-out r is {placed.score:.3f}.")
        elif placed.matched:
            print(
                f"The array lies at ({x_mm:.2f}, {y_mm:.2f}) ± {placed.uncertainty_mm:.3f} mm, "
                f"turned {angle_deg:.1f}°{' and mirrored' * mirrored}. Its held-out r is "
                f"{placed.score:.3f}: {placed.images_null.sd_above:.0f} SD above shuffled images, "
                f"and {placed.wiring_null.sd_above:.0f} SD above shuffled channels."
            )
    if listed := ", ".join(map(str, survey.preselected)):
        print(f"The most reliable channels {survey.spacing_mm:g} mm apart: {listed}")
