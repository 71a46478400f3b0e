"""Time the layout of one block beside one-swap-at-a-time NumPy, to the losses that NumPy reaches.

Both start from the same positions and activations, and are scored on neighbourhoods that neither
sees. The network's forward pass, which both need, is not timed.
"""

import argparse
import json
import math
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import jax
import numpy as np
from scipy.spatial.distance import cdist

from topojax.data.image_sets import open_images
from topojax.models.files import load_resnet
from topojax.sheet.neighbourhoods import neighbourhoods
from topojax.sheet.retinotopy import tile_mm
from topojax.sheet.swaps import swap_rounds
from topojax.training.layout import ROUNDS, lay_out, neighbourhood_loss, responses
from topojax_hardware.files import new_file

MIN_UNITS, MAX_UNITS, ATTEMPTS = 5, 500, 500
PHOTOS = 640


def pearson_gain(r: np.ndarray, near: np.ndarray, i: int, j: int) -> float:
    """The published test: Pearson(r, D) on the rows of i and j, after the swap less before it."""
    rows, before = r.take((i, j), 0), near.take((i, j), 0)
    after = before[::-1].copy()
    after[:, i], after[:, j] = after[:, j], after[:, i].copy()
    rows, before, after = (
        (each - each.sum() / each.size).ravel() for each in (rows, before, after)
    )
    old, new = (rows.dot(each) / math.sqrt(each.dot(each)) for each in (before, after))
    return (new - old) / (math.sqrt(rows.dot(rows)) or 1)  # two dead units correlate 0


def product_gain(r: np.ndarray, near: np.ndarray, i: int, j: int) -> float:
    """The same decision by our algebra: a swap only reorders those rows of D."""
    return (r[i] - r[j]).dot(near[j] - near[i]) + 2 * r.item(i, j) * near.item(i, j)


BASELINES = {
    "NumPy, one swap at a time, as published": pearson_gain,
    "NumPy, one swap at a time, scored by one dot product": product_gain,
}


def one_at_a_time(
    activations: np.ndarray, places_mm: np.ndarray, width_mm: float, gain: Callable[..., float]
) -> Iterator[np.ndarray]:
    """Which unit is at each place, after each random window."""
    rng, units = np.random.default_rng(0), np.arange(len(places_mm))
    scores = np.ascontiguousarray((activations - activations.mean(0)).T)
    lengths = np.linalg.norm(scores, axis=1, keepdims=True)
    scores /= np.where(lengths > 0, lengths, 1)
    x_mm, y_mm = np.ascontiguousarray(places_mm.T)
    low_mm, room_mm = places_mm.min(0), np.maximum(np.ptp(places_mm, axis=0) - width_mm, 0)
    while True:
        x, y = (low_mm + rng.uniform(0, room_mm) + width_mm / 2).tolist()
        inside = np.flatnonzero(np.maximum(abs(x_mm - x), abs(y_mm - y)) <= width_mm / 2)
        if len(inside) < MIN_UNITS:
            continue
        inside = rng.choice(inside, min(len(inside), MAX_UNITS), replace=False)
        members = units[inside]
        chosen = scores[members]
        r = chosen @ chosen.T
        near = 1 / (1 + cdist(places_mm[inside], places_mm[inside]).astype(np.float32))
        np.fill_diagonal(r, 0)
        np.fill_diagonal(near, 0)
        for i, j in rng.integers(len(inside), size=(ATTEMPTS, 2)).tolist():
            if gain(r, near, i, j) > 0:
                r[i], r[j] = r[j], r[i].copy()
                r[:, i], r[:, j] = r[:, j], r[:, i].copy()
                members[i], members[j] = members[j], members[i]
        units[inside] = members
        yield units


def timed(steps: Iterator[Any]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each step's units, with the wall and CPU seconds so far. The caller's time is left out."""
    spent = np.zeros(2)
    while True:
        began = np.array([time.perf_counter(), time.process_time()])
        units = np.asarray(next(steps))
        spent = spent + np.array([time.perf_counter(), time.process_time()]) - began
        yield units, spent


def compare(
    activations: np.ndarray, places_mm: np.ndarray, width_mm: float, budgets_s: Sequence[float]
) -> Iterator[dict[str, Any]]:
    held_out = neighbourhoods(jax.random.key(1), places_mm, width_mm)

    def loss(units: np.ndarray) -> float:
        return neighbourhood_loss(activations, places_mm[np.argsort(units)], units[held_out])

    def ours() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return timed(swap_rounds(jax.random.key(0), activations, places_mm, width_mm))

    first_call = ((loss(units), spent) for units, spent in islice(ours(), ROUNDS))
    trace: list[tuple[float, np.ndarray]] = []
    for name, gain in BASELINES.items():
        baseline = enumerate(timed(one_at_a_time(activations, places_mm, width_mm, gain)), 1)
        for budget_s in sorted(budgets_s):
            windows, (units, theirs) = next(step for step in baseline if step[1][1][1] >= budget_s)
            level = loss(units)
            while all(each > level for each, _ in trace) and (step := next(first_call, None)):
                trace.append(step)
            rounds = next((n for n, (each, _) in enumerate(trace, 1) if each <= level), ROUNDS)
            reached, cold = trace[rounds - 1]
            warm = np.median([list(islice(ours(), rounds))[-1][1] for _ in range(3)], axis=0)
            matched = theirs * (reached <= level)  # a loss that we do not reach counts as 0
            yield {
                "name": f"layout of {len(places_mm):,} units to a loss of {level:.3f}",
                "baseline": name,
                "ratio": matched[0] / warm[0],
                "ratio_with_compilation": matched[0] / cold[0],
                "cpu_time_ratio": matched[1] / warm[1],
                "loss": reached,
                "rounds": rounds,
                "seconds": warm[0],
                "compilation_s": cold[0] - warm[0],
                "cpu_seconds": warm[1],
                "baseline_loss": level,
                "baseline_windows": windows,
                "baseline_seconds": theirs[0],
                "baseline_cpu_seconds": theirs[1],
            }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="a new JSON file")
    parser.add_argument("--weights", default="embedded")
    parser.add_argument("--images", help="a folder or zip of photos, in place of gratings")
    parser.add_argument("--layer", default="layer4.1")
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument(
        "--budgets", type=float, nargs="+", default=(20, 80), help="the baseline's CPU seconds"
    )
    options = parser.parse_args()
    layer, photos, results = options.layer, None, []
    with new_file(options.out) as scratch:
        if options.images:
            photos = open_images(options.images)
            photos = photos.take(np.random.default_rng(0).permutation(len(photos))[:PHOTOS])
        trunk = load_resnet(options.weights)
        model = lay_out(jax.random.key(0), trunk, image_size=options.image_size, layers=()).model
        activations = responses(model, photos, [layer])[layer].astype(np.float32)
        places_mm = np.asarray(model.sheet_of(layer).positions_mm)
        width_mm = tile_mm(layer, model.shape_of(layer)[1])
        for row in compare(activations, places_mm, width_mm, options.budgets):
            results.append(row | {"layer": layer, "stimuli": options.images or "gratings"})
            print(json.dumps(results[-1]))
        scratch.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
