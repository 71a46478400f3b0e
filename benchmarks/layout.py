"""Time the layout of one block beside one-swap-at-a-time NumPy, to the losses that NumPy reaches.

Both start from the same positions and activations, and are scored on neighbourhoods that neither
sees. The network's forward pass, which both need, is not timed.
"""

import math
import time
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import jax
import numpy as np
from scipy.spatial.distance import cdist

from timing import REPEATS, SCALE, Row, Size, alone, peak_gb
from topojax.models.files import load_resnet
from topojax.models.resnet import IT
from topojax.sheet.neighbourhoods import neighbourhoods
from topojax.sheet.retinotopy import tile_mm
from topojax.sheet.swaps import swap_rounds
from topojax.training.layout import ROUNDS, lay_out, neighbourhood_loss, responses

MIN_UNITS, MAX_UNITS, ATTEMPTS = 5, 500, 500
IMAGE_SIZES = {"small": 64, "large": 224}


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


def timed(steps: Iterator[Any]) -> Iterator[tuple[np.ndarray, float]]:
    """Each step's units, with the seconds so far. The caller's time is left out."""
    spent_s = 0.0
    while True:
        began = time.perf_counter()
        units = np.asarray(next(steps))
        spent_s += time.perf_counter() - began
        yield units, spent_s


def layout(image_size: int, budget_s: float) -> list[Row]:
    """NumPy gets `budget_s`, and topojax is timed until its loss is as low."""
    model = lay_out(jax.random.key(0), load_resnet(), image_size=image_size, layers=()).model
    activations = responses(model, None, [IT])[IT].astype(np.float32)
    places_mm, width_mm = np.asarray(model.sheet.positions_mm), tile_mm(IT, model.shape_of(IT)[1])
    held_out = neighbourhoods(jax.random.key(1), places_mm, width_mm)

    def loss(units: np.ndarray) -> float:
        return neighbourhood_loss(activations, places_mm[np.argsort(units)], units[held_out])

    def ours() -> Iterator[tuple[np.ndarray, float]]:
        return timed(swap_rounds(jax.random.key(0), activations, places_mm, width_mm))

    first_call = ((loss(units), spent_s) for units, spent_s in islice(ours(), ROUNDS))
    trace: list[tuple[float, float]] = []
    found = []
    for baseline, gain in BASELINES.items():
        steps = timed(one_at_a_time(activations, places_mm, width_mm, gain))
        units, theirs_s = next(step for step in steps if step[1] >= budget_s)
        level = loss(units)
        while all(each > level for each, _ in trace) and (step := next(first_call, None)):
            trace.append(step)
        rounds = next((n for n, (each, _) in enumerate(trace, 1) if each <= level), ROUNDS)
        reached, first_s = trace[rounds - 1]
        took_s = np.median([list(islice(ours(), rounds))[-1][1] for _ in range(REPEATS)])
        found.append(
            Row(
                f"layout of {len(places_mm):,} units to a loss of {level:.3f}",
                took_s,
                baseline,
                (reached <= level) * theirs_s / took_s,  # a loss that we do not reach counts as 0
                first_call_s=first_s,
                peak_gb=peak_gb(),
                details={"loss": reached, "baseline_loss": level, "rounds": rounds},
            )
        )
    return found


def rows(size: Size) -> Iterator[Row]:
    yield from alone(layout, IMAGE_SIZES[size], SCALE[size])
