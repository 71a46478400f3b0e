"""The streamed ridge against float64 NumPy, with blocks small enough to cross many of them."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import topojax as tj
from topojax.percepts import decoder, streamed_ridge
from topojax.percepts.streamed_ridge import streamed_ridge as fit


@pytest.fixture(autouse=True, scope="module")
def small_blocks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streamed_ridge, "BLOCK", 48)
        patch.setattr(streamed_ridge, "TARGETS_AT_ONCE", 4)
        yield


def problem(samples, features, targets=5, noise=1.0, seed=0):
    """Correlated features far from 0, sorted so that the batches' means could differ."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(samples, 3)) @ rng.normal(size=(3, features)) / 3
    x = np.float32(x + rng.normal(50, 1, x.shape))
    x = x[np.argsort(x[:, 0])]
    y = (x - 50) @ rng.normal(size=(features, targets)) + rng.normal(3, noise, (samples, targets))
    return x, np.float32(y)


def exact_weights(x, y, penalty):
    x, y = x - x.mean(0, np.float64), y - y.mean(0, np.float64)
    return np.linalg.solve(x.T @ x + penalty * np.eye(x.shape[1]), x.T @ y)


def assert_close(found, expected):
    assert np.linalg.norm(found - expected) < 2e-4 * np.linalg.norm(expected)


@given(st.integers(20, 200), st.integers(1, 150), st.integers(1, 40), st.sampled_from([None, 9.0]))
def test_it_is_the_ridge_solution_for_every_sample(samples, features, targets, penalty):
    x, y = problem(samples, features, targets, noise=5)
    asked = []
    found = fit(lambda rows: (asked.extend(rows), x[rows])[1], y, penalty)
    assert sorted(asked) == list(range(samples))
    assert penalty in (None, found.penalty)
    weights = exact_weights(x, y, found.penalty)
    assert_close(found.weights, weights)
    assert_close(found.x_mean, x.mean(0))
    assert_close(found.y_mean, y.mean(0))
    predicted = (x - x.mean(0, np.float64)) @ weights
    assert_close(found.predicted_scatter, predicted.T @ predicted)


@pytest.mark.parametrize("noise", [3, 12, 50])
def test_the_penalty_is_near_the_one_that_theory_gives(noise):
    """For weights of variance 1, the best penalty is the variance of the noise."""
    x, y = problem(200, 130, targets=100, noise=noise)
    assert 0.5 < fit(x.__getitem__, y).penalty / noise**2 < 2


def test_memory_does_not_grow_with_the_samples():
    def peak_bytes(samples):
        x, y = problem(samples, 400, targets=1, noise=20)
        tracemalloc.start()
        fit(x.__getitem__, y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak_bytes(3000) < 1.1 * peak_bytes(300)


def test_what_cannot_be_solved_is_refused():
    x, y = problem(100, 60)
    with pytest.raises(tj.InputError, match="penalty is 1e-06, too small"):
        fit(x.__getitem__, y, 1e-6)
    with pytest.raises(tj.InputError, match="Every sample is the same"):
        fit(np.ones_like(x).__getitem__, y)


@tj.pytree
class Toy:
    """Stands for both networks."""

    mixing: np.ndarray
    latent_size = 6

    def sample(self, key, count): ...

    def __call__(self, latents): ...

    def respond(self, generator, latents):
        return {"layer4.1": np.maximum(latents @ self.mixing, 0)}


@pytest.mark.parametrize("in_memory", [4000, 100])
def test_both_solvers_give_the_reduced_rank_decoder(monkeypatch, in_memory):
    monkeypatch.setattr(decoder, "MAX_IMAGES_IN_MEMORY", in_memory)
    rng = np.random.default_rng(0)
    toy = Toy(np.float32(rng.normal(size=(6, 110))))
    latents, new = np.float32(rng.normal(1, np.arange(1, 7), (2, 150, 6)))
    x, new_x = (toy.respond(toy, each)["layer4.1"] for each in (latents, new))
    weights = exact_weights(x, latents, 500)
    leading = np.linalg.svd((x - x.mean(0)) @ weights).Vh[:3]
    expected = (new_x - x.mean(0)) @ weights @ leading.T @ leading + latents.mean(0)

    fitted = tj.Decoder.fit(toy, toy, latents, rank=3, penalty=500)
    assert_close(fitted(new_x), expected)
    r2 = 1 - ((new - expected) ** 2).sum() / ((new - new.mean(0)) ** 2).sum()
    assert fitted.r2(toy, toy, new) == pytest.approx(r2, abs=1e-4)
