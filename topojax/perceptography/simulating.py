"""Run a search to its end on a simulated observer, through the same ask and tell as at a rig."""

from dataclasses import replace
from pathlib import Path
from typing import Protocol

import jax
import numpy as np

from topojax.core.checks import Numbers, floats, numpy_rng, whole
from topojax.core.progress import quiet, track
from topojax.data.weights import fingerprint
from topojax.models.tdann import TDANN
from topojax.perceptography.asking import DRAWN_AT_ONCE, next_day, start
from topojax.perceptography.history import History
from topojax.perceptography.observer import REFERENCE_POWER_MW, Observer
from topojax.perceptography.records import DAY_TRIALS, MAX_SEARCH_TRIALS, Settings
from topojax.perceptography.store import ANSWERS, Store, new_search
from topojax.perceptography.studio import Studio
from topojax.perturb.base import Mode
from topojax_hardware import Limits
from topojax_hardware.export.detection import Answer
from topojax_hardware.files import PathLike, save_json

SUMMARY = "summary.json"


class Answering(Protocol):
    def p_report(self, frames: Numbers, shown: Numbers) -> np.ndarray:
        """`(stimulated, image)` chances of reporting stimulation, as `Observer` gives them."""


class Seat:
    """An observer at the rig of one search. It looks at each image once, and answers anew."""

    def __init__(self, store: Store, observer: Answering) -> None:
        self._store, self._observer = store, observer
        self.chances: dict[tuple[int, int], np.ndarray] = {}
        """By (frame, picture), without and with stimulation."""

    def answer(self, key: jax.Array, day: int) -> list[Answer]:
        store = self._store
        slots = store.history.slots.loc[list(store.history.days[day].schedule)]
        for frame, shown in slots.groupby("frame")["picture"]:
            new = [each for each in shown.unique() if (frame, each) not in self.chances]
            starts = range(0, len(new), DRAWN_AT_ONCE)
            for first in track(starts, f"Day {day}: the observer", len(starts)):
                some = new[first : first + DRAWN_AT_ONCE]
                with quiet():
                    chances = self._observer.p_report(store.images([frame]), store.images(some))
                self.chances |= {(frame, each): p for each, p in zip(some, chances.T, strict=True)}
        rows = slots[["frame", "picture", "stimulated"]].to_numpy()
        reported = numpy_rng(key).random(len(rows)) < [self.chances[f, p][s] for f, p, s in rows]
        return [
            Answer(trial_id=store.trial_id(day, trial), reported=int(said))
            for trial, said in enumerate(reported)
        ]


def run_search(
    key: jax.Array, studio: Studio, observer: Answering, max_trials: int = MAX_SEARCH_TRIALS
) -> History:
    """Ask and tell until a perceptogram is confirmed, or `max_trials` are spent.

    A perceptogram is then shown between another seed image, which is no part of its cost.
    """
    store, seat = studio.store, Seat(studio.store, observer)

    def run(day: int | None) -> None:
        if day is not None:
            store.record(seat.answer(jax.random.fold_in(key, day), day))

    while not store.history.winner and (left := max_trials - len(store.history.searched)) >= 2:
        run(next_day(studio, min(DAY_TRIALS, left)))
    if store.history.winner:
        run(next_day(studio, control=True))
    return store.history


def simulate(
    folder: PathLike,
    settings: Settings,
    observer_model: TDANN,
    *,
    max_trials: int = MAX_SEARCH_TRIALS,
    site_mm: Numbers | None = None,
    mode: Mode = "additive",
    sees_images: bool = True,
    seed_images_of: PathLike | None = None,
) -> Store:
    """Train an observer, search on it in a new `folder`, and write summary.json there.

    Settings with the same `seed` give both methods the same seed images and the same observer.
    An error or an interruption leaves no folder.
    """
    whole("max_trials", max_trials, 2, 20 * MAX_SEARCH_TRIALS)
    if site_mm is not None:
        observer_model.sheet.check_sites(floats("site_mm", site_mm, "2")[None])
    Limits().check_value("power_mw", power_mw := settings.power_mw or REFERENCE_POWER_MW)
    with new_search(Path(folder), ANSWERS, SUMMARY) as scratch:
        studio = start(scratch, settings, seed_images_of=seed_images_of)
        # Rounds count up from 1, so this key is none of the search's.
        observer_key, answer_key = jax.random.split(studio.key(2**32 - 1))
        observer = Observer.train(
            observer_key, observer_model, studio.davincis, power_mw,
            site_mm=site_mm, mode=mode, sees_images=sees_images,
        )  # fmt: skip
        weights = fingerprint(observer_model)
        if is_own := weights == studio.settings.hashes["model"]:
            observer = replace(observer, see=studio.see)
        summary = run_search(answer_key, studio, observer, max_trials).summary()
        summary["observer"] = {
            "site_mm": observer.light.site_mm[0],
            "power_mw": power_mw,
            "mode": mode,
            "sees_images": sees_images,
            "noise_hz": observer.readout.noise_hz,
            "model_sha256": weights,
            "has_the_searchs_weights": is_own,
        }
        save_json(scratch / SUMMARY, summary)
    return Store(folder)
