"""Run every analysis on searches' folders."""

import itertools
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from topojax.core.checks import whole
from topojax.core.progress import quiet, track
from topojax.data.weights import fingerprint
from topojax.models.files import load_classifier, load_model
from topojax.perceptography.analysis.across import analyze_subject
from topojax.perceptography.analysis.inference import ROUNDING, Found
from topojax.perceptography.analysis.paper import PAPER
from topojax.perceptography.analysis.search import Search
from topojax.perceptography.analysis.within import analyze_search
from topojax_hardware import InputError
from topojax_hardware.files import PathLike, to_json
from topojax_hardware.version import __version__

SUMMARY_VERSION = 1
MAX_SEARCHES = 100
IMAGES, IMAGES_A_SEARCH = 640, (24, 150)
"""Shown to the model: a minute of one core, within these bounds for each search."""
SAME_IMAGE = 1 / 255
"""A mean difference under this is rounding, as between two machines."""


class Report(NamedTuple):
    summary: Found
    """Every number, as summary.json holds it."""
    searches: list[Search]


def analyze_searches(
    folders: PathLike | Sequence[PathLike],
    model: Any = "embedded",
    classifier: Any = "embedded",
    seed: int = 0,
) -> Report:
    """The paper's analyses of each search, and across the searches of each subject.

    Args:
        model: A TDANN or its folder. Its features measure the images of all searches.
        classifier: A function from images to class probabilities, or a ResNet-18's weights.
        seed: Of the sampled images and of the tests.
    """
    whole("seed", seed, 0, 2**32 - 1)
    paths = [folders] if isinstance(folders, str | os.PathLike) else folders
    whole("The number of searches", len(paths), 1, MAX_SEARCHES)
    searches = [Search(path, number) for number, path in enumerate(paths, 1)]
    _number_seed_images(searches)
    _refuse_copies(searches)
    provenance: Found = {"topojax_version": __version__, "seed": seed}
    model = _network("model", model, load_model, provenance)
    classifier = _network("classifier", classifier, load_classifier, provenance)

    count = int(np.clip(IMAGES // len(searches), *IMAGES_A_SEARCH))
    for search in track(searches, "measuring images", len(searches)):
        with quiet():
            search.measure(model, count, np.random.default_rng(seed))
    for same in _grouped(searches, "subject", "seed_image"):
        largest = max(np.max((each.changes.values**2).sum(1), initial=ROUNDING) for each in same)
        for each in same:
            each.largest_distance = largest
    results = [
        analyze_search(search, classifier, np.random.default_rng(seed))
        for search in track(searches, "analysing", len(searches))
    ]
    across = [
        analyze_subject(own, [results[s.number - 1] for s in own], np.random.default_rng(seed))
        for own in _grouped(searches, "subject")
    ]
    summary = {
        "format": "topojax-perceptography-report",
        "version": SUMMARY_VERSION,
        "searches": results,
        "across": across,
        "paper": PAPER,
        "provenance": provenance,
    }
    return Report(msgspec.json.decode(to_json(summary)), searches)


def _network(name: str, given: Any, load: Any, provenance: Found) -> Any:
    if not isinstance(given, str | os.PathLike):
        provenance[name] = type(given).__name__
        return given
    network = load(given)
    provenance |= {name: str(given), f"{name}_sha256": fingerprint(network)}
    return network


def _grouped(searches: Sequence[Search], *names: str) -> list[list[Search]]:
    groups: dict[Any, list[Search]] = {}
    for search in searches:
        groups.setdefault(tuple(getattr(search, name) for name in names), []).append(search)
    return list(groups.values())


def _refuse_copies(searches: Sequence[Search]) -> None:
    """A simulation that is run again gives the same answers, and would count twice."""
    for first, second in itertools.combinations(searches, 2):
        one, other = (
            (each.seed_image, each.position_mm, each.dose, each.history.replies, each.history.days)
            for each in (first, second)
        )
        copied = first.history.settings.tag == second.history.settings.tag
        if copied or (first.history.replies and one == other):
            raise InputError(
                f"{first.store.folder} and {second.store.folder} are the same search, which would "
                "count twice. Give one of them."
            )


def _number_seed_images(searches: Sequence[Search]) -> None:
    known: list[np.ndarray] = []
    for search in searches:
        image = search.small([search.seed])
        same = [np.abs(image - other).mean() < SAME_IMAGE for other in known]
        search.seed_image = [*same, True].index(True) + 1
        if not any(same):
            known.append(image)
