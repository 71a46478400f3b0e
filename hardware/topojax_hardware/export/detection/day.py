"""A bundle for detection, from trials that a search chose."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from topojax_hardware.errors import InputError
from topojax_hardware.export import sheet, tasks
from topojax_hardware.export.contents import (
    Image,
    check_png,
    chosen_conditions,
    copied_rig,
    image_bytes,
    image_name,
)
from topojax_hardware.export.manifest import REPORTED, DetectionBlock, Manifest
from topojax_hardware.export.timing import detection_timing
from topojax_hardware.export.trials import (
    MAX_TRIALS,
    TEMPLATE,
    TRIALS,
    DetectionTrial,
    channel_text,
    trials_csv,
)
from topojax_hardware.export.writing import MAX_SHOWINGS, block_inputs, write_bundle
from topojax_hardware.files import PathLike, require_empty, to_json
from topojax_hardware.plan import Condition, Contact, MappedElectrode, Plan
from topojax_hardware.rig import Rig
from topojax_hardware.safety import Program, programs

KEY = "c01"
REQUEUE_AFTER = 20
TRIAL_ID = re.compile(r"[a-z](?=.*[0-9])[a-z0-9_-]{1,63}")
"""Stays text in every task file. Of one case, so that a log's case does not matter."""


def detection_plan(
    rig: Rig,
    channel: int,
    *,
    power_mw: float | None = None,
    current_ua: float | None = None,
    frequency_hz: float | None = None,
) -> Plan:
    """A checked plan for one LED or electrode, which claims no site on the model's sheet."""
    given = {"mW": power_mw, "uA": current_ua, "Hz": frequency_hz}
    # The name is what a person confirms at the rig, so it says the channel and the dose.
    parts = [f"ch{channel}", *(f"{value:g}{unit}" for unit, value in given.items() if value)]
    if channel not in rig.wiring:
        raise InputError(
            f"Channel {channel} is not wired to the stimulator in {rig.path}. Give one of "
            f"{sorted(rig.wiring)}."
        )
    if [unit for unit, value in given.items() if value is not None] not in (["mW"], ["uA", "Hz"]):
        raise InputError(
            "Give one dose: the power for an LED, or the current and frequency for an electrode."
        )
    contact = Contact(
        site_mm=None,
        channel=channel,
        power_mw=power_mw,
        current_ua=current_ua,
        frequency_hz=frequency_hz,
    )
    condition = Condition(
        name="-".join(parts),
        method="electrical" if power_mw is None else "opto-excitation",
        contacts=(contact,),
    )
    electrodes = tuple(
        MappedElectrode(channel=each, array_mm=place_mm, site_mm=None)
        for each, place_mm in zip(rig.array.channels, rig.array.positions_mm, strict=True)
    )
    plan = Plan(limits=rig.limits.for_plans, electrodes=electrodes, conditions=(condition,))
    check_detection(plan, rig)
    return plan


def check_detection(plan: Plan, rig: Rig, stimulated: int = 1) -> Program:
    """Refuse what an export would for the dose, rig or timing of a day with `stimulated` trials.

    Returns the program, which has the dose as it is delivered.
    """
    condition, *others = plan.conditions
    if others or len(condition.contacts) != 1 or condition.sequences:
        raise InputError(
            "Detection needs a plan of one condition, with one contact and no image sequences. "
            "Make it with detection_plan."
        )
    (program,) = programs(chosen_conditions(plan, ()), rig)
    tasks.check_rig(rig)
    sheet.checked_dose_rows({_block(program, stimulated, stimulated, log=""): program})
    copied_rig(rig)
    return program


def export_detection(
    plan: Plan,
    rig: Rig | PathLike,
    out: PathLike,
    trials: Sequence[DetectionTrial],
    images: Mapping[str, bytes | Path],
) -> Manifest:
    """Write a day's bundle into a new or empty folder, and return its manifest.

    The trials run in the order given. `images` are square PNGs, of which only those that a trial
    names are read.
    """
    rig = rig if isinstance(rig, Rig) else Rig.load(rig)
    require_empty(out := Path(out))
    _check_trials(trials)
    stimulated = sum(int(trial.stimulated) for trial in trials)
    program = check_detection(plan, rig, stimulated)
    names = (name for trial in trials for name in (trial.seed_image, trial.perturbed_image))
    used = {name: _image(name, images) for name in dict.fromkeys(names)}
    paths = {name: image_name(image.sha256) for name, image in used.items()}
    rows = [
        DetectionTrial(t.trial_id, paths[t.seed_image], paths[t.perturbed_image], int(t.stimulated))
        for t in trials
    ]
    schedule = trials_csv(rows, DetectionTrial.__struct_fields__)
    files, log = block_inputs(KEY, program, schedule)
    block = _block(program, len(rows), stimulated, log)
    files |= tasks.detection_files(block, program, rows)
    files[TRIALS] = schedule
    files[TEMPLATE] = trials_csv(
        rows, ("trial_id", "stimulated"), (REPORTED, "aborted", "delivered")
    )
    return write_bundle(
        out,
        chosen_conditions(plan, ()),
        {block: program},
        files,
        {paths[name]: image for name, image in used.items()},
        seed=None,
        source_plan_sha256=hashlib.sha256(to_json(plan)).hexdigest(),
    )


def _block(program: Program, trials: int, stimulated: int, log: str) -> DetectionBlock:
    return DetectionBlock(
        key=KEY,
        number=1,
        condition=program.condition.name,
        channel=channel_text(program.condition),
        trials=trials,
        stimulated=stimulated,
        requeue_after=REQUEUE_AFTER,
        max_showings=MAX_SHOWINGS,
        log=log,
        timing=detection_timing(program),
    )


def _check_trials(trials: Sequence[DetectionTrial]) -> None:
    if not 1 <= len(trials) <= MAX_TRIALS:
        raise InputError(f"The day has {len(trials):,} trials. Give 1 to {MAX_TRIALS:,}.")
    seen = set()
    for trial in trials:
        if not TRIAL_ID.fullmatch(trial.trial_id) or trial.trial_id in seen:
            raise InputError(
                f"A trial has the id {trial.trial_id[:80]!r}. Give each its own, such as "
                "d003-00417: a small letter, then up to 63 of a-z, 0-9, _ and -, with a digit."
            )
        if trial.stimulated not in (0, 1):
            raise InputError(
                f"Trial {trial.trial_id} has stimulated = {trial.stimulated!r}. Give 0 or 1."
            )
        seen.add(trial.trial_id)


def _image(name: str, images: Mapping[str, bytes | Path]) -> Image:
    if (source := images.get(name)) is None:
        raise InputError(f"A trial shows the image {name!r}, which was not given. Add it.")
    content = source if isinstance(source, bytes) else image_bytes(source)
    check_png(content, name)
    return Image(source, hashlib.sha256(content).hexdigest())
