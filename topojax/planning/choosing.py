"""Choose among models, layers and arrays by how well the first two predict the last."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from topojax.core.checks import whole
from topojax.data.image_sets import ImageSet
from topojax.data.recording import Recording
from topojax.mapping.predictivity import (
    FOLDS,
    MAX_IMAGES,
    MIN_IMAGES,
    Predictivity,
    check_predictable,
    predictivity,
)
from topojax.models.tdann import TDANN

IMAGES = 4000


class Pairing(NamedTuple):
    """How well one layer of one model predicts one array."""

    model: str
    layer: str
    array: str
    recording: Recording
    scores: Predictivity

    def summary(self) -> dict[str, Any]:
        """Plain values, for JSON."""
        unusable, scores = self.recording.unusable(), vars(self.scores)
        return {
            "model": self.model,
            "layer": self.layer,
            "array": self.array,
            "images": self.recording.image_count,
            **self.scores.summary(),
            "channels": [
                {"name": label, "left_out": unusable.get(column)}
                | {name: values[column] for name, values in scores.items()}
                for column, label in enumerate(self.recording.labels())
            ],
        }


def compare_models(
    models: Mapping[str, TDANN],
    layers: Sequence[str],
    recordings: Mapping[str, Recording],
    images: ImageSet,
    *,
    max_images: int = IMAGES,
    folds: int = FOLDS,
    seed: int = 0,
) -> list[Pairing]:
    """Every model and layer on every array's recording, best first.

    Args:
        max_images: A recording with more is cut to its most repeated images, and random others.
    """
    whole("max_images", max_images, MIN_IMAGES, MAX_IMAGES)
    by_images: dict[ImageSet, dict[str, Recording]] = defaultdict(dict)
    for name, recording in recordings.items():
        rows = _most_repeated(recording, max_images, whole("seed", seed, 0))
        check_predictable(recording, len(rows), folds)
        by_images[images.paired_with(recording).take(rows)][name] = _only(recording, rows)
    for shown in by_images:
        shown.check()
    pairings = [
        Pairing(name, layer, array, recording, predictivity(maps, recording, folds, seed))
        for name, model in models.items()
        for shown, arrays in by_images.items()
        for layer, seen in model.view(shown, layers).items()
        for maps in [seen.reshape(len(seen), *model.shape_of(layer))]
        for array, recording in arrays.items()
    ]
    return sorted(pairings, key=lambda pairing: -pairing.scores.median_r)


def _most_repeated(recording: Recording, count: int, seed: int) -> np.ndarray:
    repeats = recording.counts().max(1)
    ties = np.random.default_rng(seed).random(len(repeats))
    return np.sort(np.argsort(ties - repeats)[: min(count, np.count_nonzero(repeats))])


def _only(recording: Recording, images: np.ndarray) -> Recording:
    kept = np.isin(recording.image_index, images)
    return replace(
        recording,
        responses=recording.responses[kept],
        image_index=np.searchsorted(images, recording.image_index[kept]),
        image_count=len(images),
        image_ids=recording.image_ids and tuple(recording.image_ids[row] for row in images),
    )
