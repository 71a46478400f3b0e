"""Nothing compiles inside a loop: once a short run is done, a longer one needs no new program."""

import jax
import numpy as np
import pytest

import topojax as tj
from perceptography_toys import toy_search
from topojax.sheet.swaps import swap_rounds
from toys import ToyGenerator, ToyModel, toy_reference


def rank(times, folder):
    networks = ToyModel(), ToyGenerator()
    for site in range(times):
        tj.rank_sequences(*networks, toy_reference(), [5, 1 + site], 2, budget=150 * times)


def refine(times, folder):
    sequences = tj.Sequences.sample(jax.random.key(times), ToyGenerator(), 2)
    task = tj.TwoAFC(ToyModel(), ToyGenerator(), sequences)
    for site in range(times):  # as a plan does for its channels
        tj.refine_sequences([(task, tj.Electrical.each([5, 1 + site], 50))], steps=2)


def swap(times, folder):
    reference = toy_reference()
    places_mm = np.asarray(reference.sheet.positions_mm[:320])
    rounds = swap_rounds(jax.random.key(times), reference.activations[:, :320], places_mm, 4.0)
    for _ in range(2 * times):
        next(rounds)


def guided(times, folder):
    toy_search(folder, "guided", seed=times, max_trials=200 * times, round_trials=64)


def ahab(times, folder):
    toy_search(folder, "ahab", seed=times, max_trials=400 * times, pool=20)


@pytest.mark.parametrize(
    "loop", [rank, ahab, *(pytest.param(x, marks=pytest.mark.slow) for x in (refine, swap, guided))]
)
def test_a_longer_run_compiles_nothing(loop, compilations, tmp_path):
    loop(1, tmp_path / "short")
    compilations.clear()
    loop(3, tmp_path / "long")
    assert compilations == []
