"""Write a plan and its images."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import jax
from msgspec.structs import replace
from PIL import Image

from topojax.core.checks import Numbers, decimals, floats
from topojax.data.images import read_image
from topojax.data.weights import fingerprint
from topojax.generators.protocol import render, to_8_bit
from topojax.perturb.base import DOSES, Perturbation
from topojax.search.constraints import checked_search
from topojax.search.result import describe
from topojax.tasks.sequences import Sequences
from topojax.tasks.two_afc import TwoAFC
from topojax_hardware import Condition, Contact, ImageSequence, InputError, Limits, Plan, Prediction
from topojax_hardware.arrays import ArrayMap
from topojax_hardware.checks import listed
from topojax_hardware.files import PathLike, new_entries, sha256_of
from topojax_hardware.plan import MappedElectrode

PLAN_FILES = ("images", "plan.json")
MAX_CONDITIONS = 1024


def write_plan(
    folder: PathLike,
    task: TwoAFC,
    candidates: Perturbation,
    *,
    limits: Limits | None = None,
    provenance: Mapping[str, str | int | float] | None = None,
    array: ArrayMap | None = None,
    site_mm: Numbers = (),
) -> Plan:
    """Write `plan.json` and `images/`, with one condition for each candidate.

    A dose above `limits` is refused. Predictions are made afresh, for exactly these candidates
    and for the 8-bit images that are written.

    Args:
        array: The lab's array, so that contacts get their channels. A rig needs those.
        site_mm: With `array`, the model site of each electrode, as in a `Placement`.
    """
    limits = checked_search(task, "candidates", candidates, limits)
    if (count := candidates.size) > MAX_CONDITIONS:
        raise InputError(
            f"A plan of {count:,} conditions is over {MAX_CONDITIONS:,}. Give a top(n)."
        )
    flat = jax.device_get(candidates).flat()
    networks = {"model": task.model, "generator": task.generator}
    hashes = {f"{k}_sha256": fingerprint(v) for k, v in networks.items() if v is not None}
    electrodes = () if array is None else mapped_electrodes(array, site_mm)
    draft = Plan(
        limits=limits,
        electrodes=electrodes,
        provenance={
            **describe(task, flat),
            **hashes,
            "jax_version": jax.__version__,
            **(provenance or {}),
        },
        conditions=tuple(
            Condition(
                name=f"condition{index + 1}",
                method=flat.method,
                contacts=contacts_of(flat[index], electrodes),
            )
            for index in range(count)
        ),
    )
    with new_entries(folder, PLAN_FILES) as scratch:
        task, sequences = write_images(scratch, task)
        conditions = tuple(
            replace(condition, sequences=sequences, prediction=predict(task, flat[i]))
            for i, condition in enumerate(draft.conditions)
        )
        plan = replace(draft, conditions=conditions)
        plan.save(scratch / "plan.json")
    return plan


def predict(task: TwoAFC, candidate: Perturbation) -> Prediction:
    """The curves and scores of one candidate."""
    shift = task.margin_shift(candidate)
    return Prediction(
        delta_auc=float(task.delta_auc_of(shift)),
        hard_delta_auc=float(task.hard.delta_auc_of(shift)),
        sham_accuracy=float(task.sham_accuracy),
        levels=decimals(task.levels),
        sham=decimals(task.curve()),
        stimulated=decimals(task.curve(candidate)),
    )


def contacts_of(
    candidate: Perturbation, electrodes: Sequence[MappedElectrode] = ()
) -> tuple[Contact, ...]:
    """One candidate's contacts. With `electrodes`, each must be on one, and gets its channel."""
    contacts = []
    for index, (x_mm, y_mm) in enumerate(map(decimals, candidate.site_mm)):
        channels = [each.channel for each in electrodes if each.site_mm == (x_mm, y_mm)]
        if len(channels) > 1:
            raise InputError(
                f"Channels {listed(channels)} share the site ({x_mm:g}, {y_mm:g}) mm, so it does "
                "not say which to fire. Give a rigid placement's sites, or use plan_experiment."
            )
        if electrodes and not channels:
            raise InputError(
                f"No electrode of the array is at ({x_mm:g}, {y_mm:g}) mm. Move the contact to one "
                "with snap(candidates, site_mm)."
            )
        own = {name: decimals(values)[index] for name, values in candidate.settings.items()}
        dose = {name: own.pop(name) for name in DOSES if name in own}
        site_mm, channel = (x_mm, y_mm), next(iter(channels), None)
        contacts.append(Contact(site_mm=site_mm, channel=channel, **dose, field_settings=own))
    return tuple(contacts)


def mapped_electrodes(array: ArrayMap, site_mm: Numbers) -> tuple[MappedElectrode, ...]:
    """An array's electrodes, each with the model site in its row of `(channel, 2)`."""
    sites = floats("site_mm", site_mm, f"{len(array.electrodes)}, 2")
    return tuple(
        MappedElectrode(channel=channel, array_mm=array_mm, site_mm=(x_mm, y_mm))
        for channel, array_mm, (x_mm, y_mm) in zip(
            array.channels, array.positions_mm, map(decimals, sites), strict=True
        )
    )


def write_images(
    folder: Path, task: TwoAFC, subfolder: str = "images", sequences: Sequences | None = None
) -> tuple[TwoAFC, tuple[ImageSequence, ...]]:
    """Save the images of `sequences`, or the task's own, as PNG.

    Returns the task on those very files, and their records.
    """
    sequences = sequences or task.sequences
    (folder / subfolder).mkdir(parents=True)
    if task.generator is not None and sequences is not None:
        pixels = to_8_bit(render(task.generator, sequences.latents))
        rows = [map(Image.fromarray, row) for row in pixels]
    else:
        rows = [map(read_image, files) for files in task.image_files]
    records = []
    for index, row in enumerate(rows):
        names = []
        for level, image in enumerate(row, 1):
            names.append(f"{subfolder}/sequence{index + 1:02}_level{level}.png")
            image.save(folder / names[-1])
        hashes = tuple(sha256_of(folder / name) for name in names)
        latents = () if sequences is None else map(decimals, sequences.latents[index])
        records.append(ImageSequence(images=tuple(names), sha256=hashes, latents=tuple(latents)))
    written = [[folder / name for name in record.images] for record in records]
    return task.with_files(written) if written else task, tuple(records)
