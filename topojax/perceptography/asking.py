"""Start a search, and ask it for its next day of trials."""

import secrets
from collections.abc import Callable, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

import jax
import msgspec
import numpy as np
from PIL import Image

from topojax.core.checks import numpy_rng, whole
from topojax.core.progress import quiet, stage, track
from topojax.data.weights import fingerprint
from topojax.generators.loading import load_generator
from topojax.generators.protocol import render, to_8_bit
from topojax.models.files import load_model
from topojax.models.tdann import TDANN
from topojax.models.vgg import load_vgg16
from topojax.perceptography import ahab, guided
from topojax.perceptography.bundling import Bench
from topojax.perceptography.davinci import DaVinci
from topojax.perceptography.history import History
from topojax.perceptography.leftovers import evened, is_judged
from topojax.perceptography.records import DAY_TRIALS, Day, Picture, Settings
from topojax.perceptography.rounds import Round
from topojax.perceptography.store import DAY, SETTINGS, Store, image_name, new_search
from topojax.perceptography.studio import Studio
from topojax_hardware import InputError
from topojax_hardware.export.trials import MAX_TRIALS
from topojax_hardware.files import PathLike, to_json

DRAWN_AT_ONCE = 112


def start(
    folder: PathLike,
    settings: Settings,
    generator: Any = None,
    model: TDANN | None = None,
    *,
    seed_images_of: PathLike | None = None,
) -> Studio:
    """Make a search's folder, with its seed images and one more for the mismatch control.

    With the `seed_images_of` an earlier search and another `seed`, it repeats that independently.
    """
    changes: dict[str, Any] = {"tag": f"p{secrets.token_hex(3)}"}
    if settings.rig is not None:
        changes["position_mm"] = Bench.load(settings, settings.rig).position_mm
    for name in ("rig", "generator", "model"):
        if (source := getattr(settings, name)) not in (None, "embedded") and Path(source).exists():
            changes[name] = str(Path(source).resolve())
    with new_search(Path(folder)) as scratch:
        generator = generator or load_generator(settings.generator)
        model = model or load_model(settings.model)
        if (settings.method, settings.features) == ("ahab", "vgg16"):
            load_vgg16()  # if it cannot be had, say so now, and not after days of trials
        changes["hashes"] = {"generator": fingerprint(generator), "model": fingerprint(model)}
        seeds: list[DaVinci] = []
        if seed_images_of is not None:
            earlier = Studio(Store(seed_images_of), generator)
            if earlier.settings.seed == settings.seed:
                raise InputError(
                    f"{seed_images_of} has the seed {settings.seed} too, so both searches would "
                    "draw the same random images. Give another --seed."
                )
            seeds = earlier.davincis
            changes |= {"seed_images": len(seeds), "classes": earlier.settings.classes}
        settings = msgspec.structs.replace(settings, **changes)
        (scratch / SETTINGS).write_bytes(to_json(settings))
        keys = jax.random.split(jax.random.key(settings.seed), settings.seed_images + 1)
        seeds += [
            DaVinci.random(key, generator, name)
            for key, name in [*zip_longest(keys, settings.classes)][len(seeds) :]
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
    rig_changed: bool = False,
    control: bool = False,
    skip: bool = False,
) -> int | None:
    """Schedule at most `trials`, and return the day's number, or None when nothing is left.

    A day of which nothing is recorded is returned again.

    Args:
        rig: A rig file, in place of the one that the search began with.
        rig_changed: Accept another map, wiring, calibration or task than the last bundle had.
        control: Once there is a perceptogram, show it between another seed image.
        skip: Give up a day of which nothing is recorded, and schedule its trials anew.
    """
    store, settings = studio.store, studio.settings
    whole("The number of trials", trials, 2, MAX_TRIALS)
    with store.writing():
        history = store.history
        if control and not history.winner:
            raise InputError("No perceptogram is confirmed yet, so there is none to control for.")
        if history.winner and history.waiting.empty and not control:
            return None
        rig_file = rig or settings.rig
        bench = None if rig_file is None else Bench.load(settings, rig_file)
        if history.unrecorded_day and not skip:
            if bench:
                bench.check_bundle(store, history.unrecorded_day)
            return history.unrecorded_day
        if bench:
            bench.check_unchanged(store, rig_changed)

        method_key, order_key = jax.random.split(studio.key(history.rounds + 1))
        draft = _next_round(method_key, studio)
        added = tuple(draft.slots[i] for i in numpy_rng(order_key).permutation(len(draft.slots)))
        day = Day(pictures=tuple(draft.pictures), slots=added)
        slots = History(settings, (*history.days, day)).slots
        wanted = [*history.waiting.index, *range(len(history.slots), len(slots))]
        # In a new order each day, so that trials that were aborted do not come first, or in a row.
        rng = numpy_rng(jax.random.fold_in(order_key, len(history.days)))
        schedule = rng.permutation(evened(rng, slots, wanted, trials) if bench else wanted[:trials])
        if bench:
            bench.check_charge(store, slots.loc[schedule, "stimulated"].sum())
        day = msgspec.structs.replace(day, schedule=tuple(schedule.tolist()))
        with store.new_day(day) as scratch:
            see = studio.see if settings.method == "guided" else None
            _draw(scratch, len(history.pictures), day, np.array(draft.genes), draft.davincis, see)
            if bench:
                bench.export(store, slots.loc[schedule], scratch)
    return len(history.days)


def _next_round(key: jax.Array, studio: Studio) -> Round:
    """Empty while the last one needs more answers. After the perceptogram, its control."""
    history = studio.store.history
    draft = Round(history, studio.davincis)
    with stage(f"Round {history.rounds + 1}"):
        if history.winner and history.waiting.empty:
            draft.control(history.winner.picture)
            draft.dilute(key, fresh=False)
        elif not history.winner and is_judged(history):
            {"ahab": ahab, "guided": guided}[studio.settings.method].propose(key, studio, draft)
    return draft


def _draw(
    folder: Path,
    first: int,
    day: Day,
    genes: np.ndarray,
    davincis: Sequence[DaVinci],
    see: Callable[[np.ndarray], Any] | None,
) -> None:
    """Write a day's new pictures and their genes, and what `see` makes of them if it is given."""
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
            if see is not None:
                seen = np.asarray(see(pixels / np.float32(255)), np.float16)
                activity.update(zip(rows, seen, strict=True))
        for row, image in zip(rows, pixels, strict=True):
            Image.fromarray(image).save(folder / image_name(first + row))
    if activity:
        np.save(folder / "activity.npy", [activity[row] for row in range(len(seeds))])
