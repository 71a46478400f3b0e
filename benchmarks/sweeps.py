"""Time sweeps beside PyTorch: 25,088 units, 30 × 7 images, random sites."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import topojax as tj
from timing import SCALE, FirstCall, Row, Size, alone, compare, first_call, median_seconds, on_cpu
from topojax.perturb import far_field

ACTIVATION_PER_HZ, NOISE = 0.034, 10.0
SITES, DIRECT_SITES = 4096, 16
REPEATS = {"small": 5, "large": 1}
ON_A_GPU = 256
"""Times as many sites, but for the gradient."""
CPU_SHAPES = [(64, 1), (128, 1), (256, 8), (512, 32), (1024, 64)]
GPU_SHAPES = [(4096, 1), (16384, 1), (65536, 1)]
"""PyTorch gets the fastest of these (sites a block, tiles of units), timed first."""
COMPILED, SKIPPING, DIRECT = "compiled PyTorch", "PyTorch that skips too", "as labs write it"


def elongated(offset: tj.Offset, peak_hz: jax.Array) -> jax.Array:
    return peak_hz * jnp.exp(-jnp.sqrt(9 * offset.x_mm**2 + 25 * offset.y_mm**2))


FIELDS: dict[str, Callable[..., tj.Perturbation]] = {
    "electrical": tj.Electrical,
    "light": tj.OptoExcitation,
    "muscimol": tj.Muscimol,
    "custom": lambda site_mm, dose, mode: tj.Custom(site_mm, elongated, peak_hz=dose, mode=mode),
}


class Case(NamedTuple):
    name: str
    field: str = "electrical"
    dose: float = 50
    mode: str = "additive"
    contacts: int = 1
    sloped: bool = False
    """With the gradient to each site and dose."""
    in_full: bool = False
    """Also time it on every unit."""

    def count(self, size: Size) -> int:
        return SITES * SCALE[size] * (1 if on_cpu() or self.sloped else ON_A_GPU)

    def draw(self, count: int) -> np.ndarray:
        """`(candidate, contact, 3)`: x, y and the dose. Each contact is anywhere."""
        sites_mm = np.random.default_rng(1).uniform(0, 10, (count, self.contacts, 2))
        return np.float32(np.dstack([sites_mm, np.full((count, self.contacts), self.dose)]))

    def candidates(self, rows: Any) -> tj.Perturbation:
        return FIELDS[self.field](rows[..., :2], rows[..., 2], mode=self.mode)


CASES = [
    Case("additive, 50 µA", in_full=True),
    Case("additive, 100 µA", dose=100),
    Case("multiplicative, 50 µA", mode="multiplicative", in_full=True),
    Case("two contacts, 50 µA each", contacts=2),
    Case("light, 3 mW", "light", 3),
    Case("muscimol, 0.9 µL", "muscimol", 0.9, "multiplicative"),
    Case("a field of one's own", "custom", 100),
    Case("value and gradient, 50 µA", sloped=True, in_full=True),
]


@functools.cache
def make_task(sequences: int = 30) -> tj.TwoAFC:
    """Random activations on the embedded IT sheet. Speed does not depend on their values."""
    rng, sheet = np.random.default_rng(0), tj.load_model().sheet
    first, last = rng.standard_exponential((2, sequences, 1, len(sheet)), np.float32)
    activations = first + np.linspace(0, 0.2, 7, dtype=np.float32)[:, None] * (last - first)
    return tj.TwoAFC.from_activations(activations, sheet, ACTIVATION_PER_HZ, NOISE)


def our_sweep(task: tj.TwoAFC, case: Case, rows: np.ndarray, skip: bool = True) -> np.ndarray:
    if case.sloped:
        return np.asarray(our_slopes(task, case, rows, skip))
    result = tj.sweep(task, case.candidates(rows), skip_far_units=skip)
    return np.c_[result.delta_auc, result.hard_delta_auc]


@functools.partial(jax.jit, static_argnames=("case", "skip"))
def our_slopes(task: tj.TwoAFC, case: Case, rows: jax.Array, skip: bool) -> jax.Array:
    values, pull_back = jax.vjp(
        lambda at: tj.sweep(task, case.candidates(at), skip_far_units=skip).delta_auc, rows
    )
    return jnp.c_[values, pull_back(jnp.ones_like(values))[0].reshape(len(rows), -1)]


def our_runs(case: Case, size: Size) -> dict[str, Callable[[], np.ndarray]]:
    task, rows = make_task(), case.draw(case.count(size))
    runs = {"": functools.partial(our_sweep, task, case, rows)}
    if not on_cpu():
        runs[", Pallas"] = functools.partial(our_sweep, task.using("pallas"), case, rows)
    elif case.in_full and size == "small":
        runs[", every unit"] = functools.partial(our_sweep, task, case, rows, False)
    return runs


@functools.cache
def first_calls() -> dict[tuple[Case, Size, str], FirstCall]:
    """All before PyTorch is imported. A peak is that of the process so far."""
    runs = {(case, size): our_runs(case, size) for size in SCALE for case in CASES}
    return {(*key, way): first_call(run) for key in runs for way, run in runs[key].items()}


@functools.cache
def peer_of(field: str, mode: str) -> Any:
    from torch_sweep import TorchSweep

    task = make_task()
    arrays = np.asarray(task.activations), task.sheet.positions_mm
    return TorchSweep(*arrays, ACTIVATION_PER_HZ, NOISE, mode, field)


@functools.cache
def best_shape(mode: str, sloped: bool) -> tuple[int, int]:
    peer, rows = peer_of("electrical", mode), Case("").draw(2048 if on_cpu() else 2**18)
    shapes = CPU_SHAPES if on_cpu() else GPU_SHAPES
    runs = {shape: functools.partial(peer.compiled, rows, *shape, sloped) for shape in shapes}
    times = median_seconds(runs, 2)
    return min(times, key=times.__getitem__)


@jax.jit
def coarsened(task: tj.TwoAFC, blocks: tj.Perturbation, tiles: np.ndarray) -> tuple[Any, ...]:
    columns: Any = task.columns(blocks, tiles)
    return columns.places_mm, columns.weights, jax.lax.map(columns.tiles_for, blocks)


def their_runs(case: Case, rows: np.ndarray) -> dict[str, Callable[[], np.ndarray]]:
    task, peer = make_task(), peer_of(case.field, case.mode)
    shape = best_shape(case.mode, case.sloped)
    runs = {COMPILED: functools.partial(peer.compiled, rows, *shape, case.sloped)}
    if task.can_coarsen(candidates := case.candidates(rows)):
        order = far_field.neighbours_together(candidates)
        blocks = candidates[order.reshape(-1, far_field.CANDIDATES_AT_ONCE)]
        ready = jax.device_get(coarsened(task, blocks, far_field.tiles_of(task.sheet)))
        runs[SKIPPING] = functools.partial(peer.skipping(order, *ready), rows, case.sloped)
    return runs


def compared(case: Case, size: Size) -> Iterator[Row]:
    firsts, count = first_calls(), case.count(size)
    rows = case.draw(count)
    theirs = their_runs(case, rows)
    expected, *others = (run() for run in theirs.values())
    exact = np.s_[:, : None if case.sloped else 1]  # a hard choice can fall either way
    for way, run in our_runs(case, size).items():
        first = firsts[case, size, way]
        for found in (first.result, *others):
            error = np.abs(found - expected)[exact].max(0) / np.abs(expected)[exact].max(0)
            assert (error < 1e-3).all(), (case, way, error)
        name = f"sweep, {case.name}, {count:,} sites{way}"
        baselines = {COMPILED: theirs[COMPILED]} if way else theirs
        timed = compare(name, run, baselines, first, count, "sites", repeats=REPEATS[size])
        yield from timed
        if case.in_full and not (case.sloped or way):
            few = rows[: DIRECT_SITES * (1 if on_cpu() else ON_A_GPU)]
            direct = functools.partial(peer_of(case.field, case.mode).direct, few)
            np.testing.assert_allclose(direct(), expected[: len(few), 1], atol=0.012)  # 2 choices
            each_s = median_seconds({DIRECT: direct}, warm_up=False)[DIRECT] / len(few)
            yield replace(timed[0], baseline=DIRECT, ratio=each_s * count / timed[0].seconds)


def at_scale(case: Case, count: int, sequences: int) -> Row:
    """Without a baseline, and in a process of its own for the memory."""
    task, rows = make_task(sequences), case.draw(count)
    first = first_call(lambda: our_sweep(task, case, rows[:1]))
    whole = first_call(lambda: our_sweep(task, case, rows))
    name = f"sweep, {case.name}, {count:,} sites, {7 * sequences:,} images"
    return Row(name, whole.seconds, None, None, count, "sites", first.seconds, whole.peak_gb)


def rows(size: Size) -> Iterator[Row]:
    for case in CASES:
        yield from compared(case, size)
    yield alone(at_scale, CASES[0], 10**5 * SCALE[size], 30)
    yield alone(at_scale, CASES[2], 2 * SITES, 30 * SCALE[size])
