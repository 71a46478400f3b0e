"""Start a search, and ask it for its next day of trials."""

import secrets
from pathlib import Path
from typing import Any

import jax
import msgspec
import numpy as np
from PIL import Image

from topojax.core.checks import numpy_rng, whole
from topojax.core.progress import quiet, stage, track
from topojax.core.storage import new_folder
from topojax.data.weights import fingerprint
from topojax.generators.loading import load_generator
from topojax.generators.protocol import render, to_8_bit
from topojax.models.files import load_model
from topojax.models.tdann import TDANN
from topojax.perceptography import ahab, guided
from topojax.perceptography.davinci import DaVinci
from topojax.perceptography.history import History
from topojax.perceptography.records import DAY_TRIALS, Day, Picture, Settings
from topojax.perceptography.rounds import Round
from topojax.perceptography.store import DAY, SETTINGS, Store, image_name
from topojax.perceptography.studio import Studio
from topojax_hardware import InputError, Plan
from topojax_hardware.export.detection import DetectionTrial, detection_plan, export_detection
from topojax_hardware.export.trials import MAX_TRIALS
from topojax_hardware.files import PathLike, to_json
from topojax_hardware.rig import Rig

LEFT_OVER_SHARE = 0.2
"""A round with no more than this unanswered is judged, and its rest is run with the next."""
DRAWN_AT_ONCE = 112


def start(
    folder: PathLike, settings: Settings, generator: Any = None, model: TDANN | None = None
) -> Studio:
    """Make a search's folder, with its seed images and one more for the mismatch control."""
    changes: dict[str, Any] = {"tag": f"p{secrets.token_hex(3)}"}
    if settings.rig is not None:
        rig = Rig.load(settings.rig)
        _plan(settings, rig)
        changes["position_mm"] = rig.array.positions_mm[
            rig.array.channels.index(settings.channel or 0)
        ]
    for name in ("rig", "generator", "model"):
        if (source := getattr(settings, name)) not in (None, "embedded") and Path(source).exists():
            changes[name] = str(Path(source).resolve())
    if Path(folder).is_dir() and not any(Path(folder).iterdir()):
        Path(folder).rmdir()
    with new_folder(Path(folder)) as scratch:
        generator = generator or load_generator(settings.generator)
        model = model or load_model(settings.model)
        changes["hashes"] = {"generator": fingerprint(generator), "model": fingerprint(model)}
        (scratch / SETTINGS).write_bytes(to_json(msgspec.structs.replace(settings, **changes)))
        keys = jax.random.split(jax.random.key(settings.seed), settings.seed_images + 1)
        names = [*settings.classes, *[None] * len(keys)]
        seeds = [
            DaVinci.random(key, generator, name) for key, name in zip(keys, names, strict=False)
        ]
        day = Day(pictures=tuple(Picture("seed", index) for index in range(len(seeds))))
        first = scratch / "days" / "0000"
        genes = np.stack([each.seed_genes for each in seeds])
        _draw(first, 0, day, genes, seeds, model if settings.method == "guided" else None)
        (first / DAY).write_bytes(msgspec.json.encode(day))
    return Studio(Store(folder), generator, model)


def next_day(
    studio: Studio,
    trials: int = DAY_TRIALS,
    *,
    rig: PathLike | None = None,
    control: bool = False,
    skip: bool = False,
) -> int | None:
    """Schedule at most `trials`, and return the day's number, or None when nothing is left.

    A day of which nothing is recorded is returned again.

    Args:
        rig: A rig file, in place of the one that the search began with.
        control: Once there is a perceptogram, show it between another seed image.
        skip: Give up such a day, and schedule its trials anew.
    """
    store, settings = studio.store, studio.settings
    whole("The number of trials", trials, 2, MAX_TRIALS)
    with store.writing():
        history = store.history
        if history.unrecorded_day and not skip:
            return history.unrecorded_day
        if control and not history.winner:
            raise InputError("No perceptogram is confirmed yet, so there is none to control for.")
        rig_file = rig or settings.rig
        lab_rig = None if rig_file is None else Rig.load(rig_file)
        plan = None if lab_rig is None else _plan(settings, lab_rig)

        round = Round(history, studio.davincis)
        method_key, order_key = jax.random.split(studio.key(history.rounds + 1))
        with stage(f"Round {history.rounds + 1}"):
            if history.winner:
                if control and history.waiting.empty:
                    round.control(history.winner.picture)
                    round.dilute(method_key, fresh=False)
            elif _is_judged(history):
                {"ahab": ahab, "guided": guided}[settings.method].propose(method_key, studio, round)
        slots = tuple(round.slots[i] for i in numpy_rng(order_key).permutation(len(round.slots)))
        wanted = [
            *history.waiting.index,
            *range(len(history.slots), len(history.slots) + len(slots)),
        ]
        if not wanted:
            return None
        # In a new order each day, so that trials that were aborted do not come first, or in a row.
        day_key = jax.random.fold_in(order_key, len(history.days))
        schedule = tuple(numpy_rng(day_key).permutation(wanted[:trials]).tolist())
        day = Day(pictures=tuple(round.pictures), slots=slots, schedule=schedule)
        with store.new_day(day) as scratch:
            watcher = studio.model if settings.method == "guided" else None
            _draw(
                scratch, len(history.pictures), day, np.array(round.genes), studio.davincis, watcher
            )
            if plan and lab_rig:
                _export(store, day, scratch, plan, lab_rig)
    return len(history.days)


def _is_judged(history: History) -> bool:
    if any(each.verdict == "open" for each in history.confirmations):
        return False
    asked, left = (
        (each["round"] == history.rounds).sum() for each in (history.slots, history.waiting)
    )
    return left <= LEFT_OVER_SHARE * asked


def _plan(settings: Settings, rig: Rig) -> Plan:
    if settings.channel is None:
        raise InputError("A search at a rig needs its channel. Give it, as the array's map has it.")
    dose = {name: getattr(settings, name) for name in ("power_mw", "current_ua", "frequency_hz")}
    return detection_plan(rig, settings.channel, **dose)


def _draw(
    folder: Path,
    first: int,
    day: Day,
    genes: np.ndarray,
    davincis: list[DaVinci],
    model: TDANN | None,
) -> None:
    """Write a day's new pictures and their genes, and what a model makes of them if it is given."""
    (folder / "images").mkdir(parents=True)
    np.save(folder / "genes.npy", genes)
    seeds = np.array([each.seed for each in day.pictures])
    activity: dict[int, np.ndarray] = {}
    groups = [np.flatnonzero(seeds == seed) for seed in np.unique(seeds)]
    parts = [
        part
        for rows in groups
        for part in np.split(rows, range(DRAWN_AT_ONCE, len(rows), DRAWN_AT_ONCE))
    ]
    for rows in track(parts, "drawing images", len(parts)):
        with quiet():
            pixels = to_8_bit(render(davincis[seeds[rows[0]]], genes[rows]))
            if model is not None:
                seen = np.asarray(model(pixels / np.float32(255)), np.float16)
                activity.update(zip(rows, seen, strict=True))
        for row, image in zip(rows, pixels, strict=True):
            Image.fromarray(image).save(folder / image_name(first + row))
    if activity:
        np.save(folder / "activity.npy", [activity[row] for row in range(len(seeds))])


def _export(store: Store, day: Day, scratch: Path, plan: Plan, rig: Rig) -> None:
    old = store.history
    slots = History(old.settings, (*old.days, day)).slots.loc[list(day.schedule)]
    trials = [
        DetectionTrial(store.trial_id(len(old.days), index), str(frame), str(picture), stimulated)
        for index, (frame, picture, stimulated) in enumerate(
            slots[["frame", "picture", "stimulated"]].to_numpy().tolist()
        )
    ]
    images = {
        str(each): store.image_path(each)
        if each < len(old.pictures)
        else scratch / image_name(each)
        for each in {*slots["picture"], *slots["frame"]}
    }
    export_detection(plan, rig, scratch / "bundle", trials, images)
