"""The tasks on a linear readout, against float64 NumPy, SciPy and simulated trials."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy import integrate, stats
from scipy.spatial.distance import cdist

import topojax as tj
from topojax.stats import mean_interval
from topojax.tasks import readout as readouts

PER_HZ, NOISE = 0.03, 0.3
RNG = np.random.default_rng(0)
POSITIONS = RNG.uniform(0, 4, (200, 2))
SHEET = tj.Sheet(POSITIONS)
NAMES = np.array(["dog", "bear", "chair"])
PATTERNS = RNG.gamma(2, 0.5, (3, 200))
FITTED, SHOWN = np.arange(30) % 3, np.array([0, 1, 2, 2, 1, 0, 0, 2, 1, 0, 2])
TRAINING, SEEN = (PATTERNS[i] + RNG.gamma(1, 1.5, (len(i), 200)) for i in (FITTED, SHOWN))
READOUT = tj.Readout.fit(TRAINING, NAMES[FITTED], penalty=50)
TRUTH = np.searchsorted(np.sort(NAMES), NAMES[SHOWN])
SITES = np.array([[1.0, 1.0], [3.0, 2.0]])


def made(kind, **options):
    return kind(READOUT, SEEN, NAMES[SHOWN], SHEET, PER_HZ, **{"noise": NOISE} | options)


def true_scores(site_mm=None, mode="additive"):
    """Ridge from its normal equations, on activity under 200 µA as Equation 1 has it."""
    x, y = TRAINING - TRAINING.mean(0), np.equal.outer(NAMES[FITTED], np.sort(NAMES)) * 1.0
    weights = np.linalg.solve(x.T @ x + 50 * np.eye(200), x.T @ y)
    hz = 0
    if site_mm is not None:
        hz = 200 * np.exp(-cdist([site_mm], POSITIONS) / (0.00505047368 * (200 - 5.26062113)))
    seen = SEEN + hz * PER_HZ if mode == "additive" else SEEN * (1 + hz / 30)
    return (seen - TRAINING.mean(0)) @ weights + y.mean(0)


def pulses(mode="additive"):
    return tj.Electrical.each(SITES, 200, mode=mode)


@pytest.mark.parametrize("mode", ["additive", "multiplicative"])
def test_scores_keep_candidate_axes_and_equal_the_perturbed_activitys(mode, monkeypatch):
    monkeypatch.setattr(readouts, "COLUMNS_AT_ONCE", 12)  # several batches, the last one padded
    grid = tj.Electrical.product(SITES, current_ua=[0, 200], mode=mode)
    expected = [[true_scores(), true_scores(site, mode)] for site in SITES]
    np.testing.assert_allclose(made(tj.Identification).scores(grid), expected, atol=1e-5)


def test_the_correlation_readout_ranks_labels_by_pearsons_r():
    means = [TRAINING[NAMES[FITTED] == name].mean(0) for name in np.sort(NAMES)]
    r = np.corrcoef(SEEN, means)[:11, 11:]
    scores = tj.Readout.by_correlation(TRAINING, NAMES[FITTED])(SEEN)
    expected = np.diff(r) * SEEN.std(1, keepdims=True) * 200**0.5
    np.testing.assert_allclose(np.diff(scores), expected, atol=1e-4)


def test_identification_is_the_chance_that_a_noisy_score_is_highest():
    def highest(scores, label):
        leads = (scores[label] - np.delete(scores, label)) / NOISE
        z = np.linspace(-9, 9, 721)
        return integrate.simpson(
            stats.norm.pdf(z) * stats.norm.cdf(leads[:, None] + z).prod(0), x=z
        )

    task = made(tj.Identification)
    expected = np.array([[highest(row, k) for k in range(3)] for row in true_scores(SITES[1])])
    np.testing.assert_allclose(task.p_choice(pulses())[1], expected, atol=1e-5)
    assert task.accuracy(pulses())[1] == pytest.approx(expected[range(11), TRUTH].mean(), abs=1e-5)
    hard = dataclasses.replace(task, noise=0).p_choice(pulses())[1]
    np.testing.assert_allclose(hard, np.eye(3)[true_scores(SITES[1]).argmax(1)], atol=1e-6)


def test_match_to_sample_agrees_with_simulated_trials():
    noisy = true_scores(SITES[0]) + NOISE * np.random.default_rng(1).normal(size=(40_000, 11, 3))
    wins = (noisy[..., None] > noisy[..., None, :]).mean(0)
    task = made(tj.MatchToSample)
    found = np.asarray(task.d_prime(pulses())[0])
    for first, second in [(0, 1), (0, 2), (2, 1)]:
        hits, alarms = (wins[label == TRUTH, first, second].mean() for label in (first, second))
        expected = stats.norm.ppf(hits) - stats.norm.ppf(alarms)
        assert found[first, second] == pytest.approx(expected, abs=0.03)
    assert not found.diagonal().any()
    assert task.accuracy(pulses())[0] == pytest.approx(wins[range(11), TRUTH].sum() / 22, abs=0.003)


def test_same_different_perturbs_only_the_second_image():
    task = made(tj.SameDifferent)
    alike = np.equal.outer(TRUTH, TRUTH)
    same, sham = alike & ~np.eye(11, dtype=bool), cdist(true_scores(), true_scores())
    criterion = (sham[same].mean() + sham[~alike].mean()) / 2
    expected = stats.norm.cdf(cdist(true_scores(), true_scores(SITES[1])), criterion, NOISE)
    np.testing.assert_allclose(task.p_different(pulses())[1], expected, atol=1e-5)
    rates = [1 - expected[same].mean(), expected[~alike].mean()]
    np.testing.assert_allclose(task.accuracies(pulses())[1], rates, atol=1e-5)


def test_the_default_noise_comes_from_unperturbed_accuracy():
    flawless = np.mean(true_scores().argmax(1) == TRUTH)
    default = made(tj.Identification, noise=None)
    assert default.accuracy() == pytest.approx(flawless - (flawless - 1 / 3) / 10, abs=1e-4)
    capped = made(tj.Identification, noise=None, max_accuracy=0.6)
    assert capped.accuracy() == pytest.approx(0.6, abs=1e-4)


@pytest.mark.parametrize(
    "kind",
    [
        tj.SameDifferent,
        pytest.param(tj.Identification, marks=pytest.mark.slow),
        pytest.param(tj.MatchToSample, marks=pytest.mark.slow),
    ],
)
def test_gradients_under_jit_and_vmap_match_finite_differences(kind, float64):
    def accuracy(site_mm, task):
        return task.accuracy(tj.Muscimol(site_mm[None]))

    both = jax.jit(jax.vmap(jax.value_and_grad(accuracy), (0, None)))
    steps_mm = [[0, 0], [1e-5, 0], [-1e-5, 0]]
    values, slopes = jax.device_get(both(SITES[0] + steps_mm, made(kind)))
    assert abs(slopes[0, 0]) > 1e-3
    assert slopes[0, 0] == pytest.approx((values[1] - values[2]) / 2e-5, rel=1e-5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tj.Readout.fit(TRAINING, FITTED[1:]), r"\(29,\). Give one for each of 30"),
        (lambda: tj.Readout.fit(TRAINING, ["a"] * 30), "different labels is 1"),
        (lambda: tj.Readout.fit(TRAINING, FITTED / 2), "only names, or only whole numbers"),
        (lambda: tj.Readout.fit(TRAINING, ["1", 1, 2] * 10), "only names, or only whole numbers"),
        (lambda: tj.Identification(READOUT, SEEN, SHOWN, SHEET, 1), "not know the label 0"),
        (lambda: tj.MatchToSample(READOUT, SEEN, ["dog"] * 11, SHEET, 1), "label 'bear'"),
        (lambda: tj.SameDifferent(READOUT, SEEN, range(11), SHEET, 1), "have 11 identities"),
        (lambda: made(tj.MatchToSample, noise=None, max_accuracy=86), "86. Give a share"),
        (lambda: made(tj.MatchToSample).accuracy(tj.Muscimol([[9, 9]])), "off the sheet"),
        (
            lambda: tj.MatchToSample(READOUT, 2 * SEEN.mean(0) - SEEN, NAMES[SHOWN], SHEET, 1),
            "and chance is 50.0%",
        ),
    ],
)
def test_bad_input_is_refused(make, message):
    with pytest.raises(tj.InputError, match=message):
        make()


def test_a_means_interval_matches_scipy():
    sample = RNG.normal(1, 2, 5)
    student = stats.ttest_1samp(sample, 0).confidence_interval()
    np.testing.assert_allclose(mean_interval(sample), [sample.mean(), *student])
