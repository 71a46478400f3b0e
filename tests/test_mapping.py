import itertools
from dataclasses import replace

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs
from scipy import stats

import topojax as tj
from topojax.mapping.electrodes import check_signals
from topojax.mapping.pose import TURNS, PoseSearch
from topojax.mapping.tuning import fit_tuning
from topojax.stats import RELATIVE_PENALTIES, correlation
from topojax.subject.files import irregular_array
from toys import ToyModel, toy_recording, toy_reference

GRID = tj.load_array("8x8")


def recording_of(values, **fields):
    """From `(repeat, image, channel)`."""
    repeats, images, channels = values.shape
    index, rows = np.tile(np.arange(images), repeats), values.reshape(-1, channels)
    return tj.Recording(responses=rows, image_index=index, image_count=images, **fields)


def test_reliability_is_that_of_random_split_halves():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(800, 3)) + rng.normal(size=(6, 800, 3)) * [1, 2.5, 5]
    halves = (rng.permuted(values, axis=0).reshape(2, 3, 800, 3).mean(1) for _ in range(60))
    r = np.mean([stats.pearsonr(*pair).statistic for pair in halves], 0)
    np.testing.assert_allclose(tj.reliability(recording_of(values)), 2 * r / (1 + r), atol=0.015)


def test_reliability_where_only_some_images_are_repeated_or_none():
    rng = np.random.default_rng(1)
    values = rng.normal(size=(4000, 2)) + rng.normal(size=(30, 4000, 2)) * [1, 2]
    values[1:, 100:] = np.nan
    np.testing.assert_allclose(tj.reliability(recording_of(values)), [0.506, 0.204], atol=0.05)
    assert np.isnan(tj.reliability(recording_of(values[:1]))).all()


def test_each_bad_channel_gets_its_reason():
    rng = np.random.default_rng(2)
    values = rng.normal(size=(200, 6)) + rng.normal(size=(2, 200, 6)) * [0.5, 0.5, 9, 0.5, 0.5, 0.5]
    values[..., 0], values[..., 1], values[:, 60:, 3] = np.nan, 4, np.nan
    recording = recording_of(values, channels=(11, 12, 13, 14, 15, 16))
    left_out = check_signals(recording, exclude=[15]).left_out
    assert left_out.pop(13).startswith("reliability under 0.2 (0.")
    assert left_out == {
        11: "dead",
        12: "constant",
        14: "too many missing values (has 60 images)",
        15: "excluded",
    }
    with pytest.raises(tj.InputError, match="Channel 7 is to be excluded"):
        check_signals(recording, exclude=[7])


@given(st.integers(0, 10**6), st.sampled_from([0.8, 1.2, 1.6]), st.booleans(), st.integers(1, 6))
def test_the_spaced_set_is_the_best_of_all_sets(seed, spacing_mm, on_a_grid, most):
    rng = np.random.default_rng(seed)
    places = 0.4 * rng.permutation(np.indices((6, 6)).reshape(2, -1).T)[:10]
    places = places if on_a_grid else rng.uniform(0, 2.4, (10, 2))
    worth = rng.uniform(-0.2, 1, 10)
    close = np.triu(np.abs(places[:, None] - places).sum(-1) < spacing_mm - 1e-4, 1)
    sets = np.array(list(itertools.product([0, 1], repeat=10)))
    allowed = sets[(((sets @ close) * sets).sum(1) == 0) & (sets.sum(1) <= most)]
    chosen = tj.spaced_set(places, worth, spacing_mm, most)
    assert not close[np.ix_(chosen, chosen)].any()
    assert worth[chosen].sum() == pytest.approx((allowed @ worth).max(), abs=1e-5)


def test_correlation_skips_missing_values():
    x, y = np.random.default_rng(0).normal(size=(2, 30, 3))
    x[:5, 0], y[25:, 0], y[:, 2] = np.nan, np.nan, 0.1
    expected = [stats.pearsonr(x[5:25, 0], y[5:25, 0])[0], stats.pearsonr(x[:, 1], y[:, 1])[0], 0]
    np.testing.assert_allclose(correlation(x, y), expected, atol=1e-12)


def test_predictivity_equals_nested_cross_validation_by_refitting():
    rng = np.random.default_rng(3)
    x = np.float32(rng.normal(3, 1, (24, 40)) * 0.8 ** np.arange(40))
    y = x @ rng.normal(size=(40, 2)) + rng.normal(size=(24, 2)) * [0.3, 2]

    def predict(train, test, column, penalty):
        centred = np.float64(x[train]) - x[train].mean(0, np.float64)
        weights = np.linalg.solve(
            centred.T @ centred + penalty * np.eye(40), centred.T @ y[train, column]
        )
        return (x[test] - x[train].mean(0, np.float64)) @ weights + y[train, column].mean()

    def score(test, column):
        train = np.setdiff1d(range(24), test)
        penalty = min(
            x[train].var(0).sum() * RELATIVE_PENALTIES,
            key=lambda p: sum(
                (predict(train[train != i], i, column, p) - y[i, column]) ** 2 for i in train
            ),
        )
        return stats.pearsonr(predict(train, test, column, penalty), y[test, column])[0]

    folds = np.array_split(np.random.default_rng(0).permutation(24), 2)
    expected = [np.mean([score(test, column) for test in folds]) for column in range(2)]
    found = tj.predictivity(x, recording_of(y[None]), folds=2)
    np.testing.assert_allclose(found.r, expected, atol=1e-4)


def test_maps_add_the_sums_of_neighbours_as_features():
    rng = np.random.default_rng(5)
    maps = np.float32(rng.normal(size=(40, 3, 3, 4)))
    recording = recording_of(maps.sum((1, 2))[None] + rng.normal(size=(1, 40, 4)))
    padded = np.pad(maps, ((0, 0), (0, 0), (0, 1), (0, 0)))
    units, sums = (
        maps.reshape(40, -1),
        padded.reshape(40, 3, 2, 2, 2, 2).sum((3, 5)).reshape(40, -1),
    )
    both = np.hstack([units, sums * np.sqrt(units.var(0).sum() / sums.var(0).sum())])
    expected = tj.predictivity(both, recording, folds=2).r
    np.testing.assert_allclose(tj.predictivity(maps, recording, folds=2).r, expected, atol=1e-4)


def test_predictivity_reaches_the_ceiling_and_is_zero_when_shuffled():
    subject = tj.Subject.sample(
        jax.random.key(0), ToyModel(), GRID, dead_channels=(3,), missing_share=0.05
    )
    found = tj.predictivity(toy_reference().activations, toy_recording(subject))
    scores = found.summary()
    assert np.flatnonzero(np.isnan(found.r)).tolist() == [2]
    assert scores["median_ceiling"] == pytest.approx(0.5**0.5, abs=0.03)
    assert 0.9 < scores["median_r_over_ceiling"] < 1.02
    assert abs(scores["median_shuffled_r"]) < 0.08
    with pytest.raises(tj.InputError, match="Every channel of day1 is dead"):
        tj.predictivity(np.eye(20), recording_of(np.ones((1, 20, 2)), source="day1"))


def test_recording_everywhere_is_recording_at_each_site():
    reference = toy_reference()
    x_mm, y_mm, found = reference.sheet.record_everywhere(reference.activations[:40])
    gaps = np.stack(np.meshgrid(x_mm, y_mm), -1)[::5, ::5, None] - reference.sheet.positions_mm
    weights = np.exp(-(gaps**2).sum(-1) / 0.08)
    expected = np.moveaxis(
        weights @ reference.activations[:40].T / weights.sum(-1)[..., None], 2, 0
    )
    assert (found[:, ::5, ::5] - expected).std() < 0.02 * expected.std()


def test_a_pose_mirrors_then_turns_anticlockwise():
    array_mm = [[0, 0], [3, 0], [0, 3]]
    np.testing.assert_allclose(
        tj.Pose([5, 5], 90, True).sites_mm(array_mm), [[6, 6], [6, 3], [3, 6]], atol=1e-12
    )


def test_the_search_scores_every_pose_that_fits():
    """Cubic interpolation is exact for quadratic maps, which NumPy can score directly."""
    rng, (x_mm, y_mm) = np.random.default_rng(0), (np.arange(21) * 0.2, np.arange(16) * 0.19 - 1)
    array_mm, peaks_mm = rng.uniform(0, 1.5, (5, 2)), rng.uniform([1, 0], [3, 1], (2, 5, 1, 1, 2))
    centres = np.stack(np.meshgrid(x_mm, y_mm), -1)
    maps = -((centres - peaks_mm) ** 2).sum(-1)
    found, landscape = PoseSearch(array_mm, x_mm, y_mm).best(maps)
    sites = tj.Pose(centres[:, :, None], *TURNS).sites_mm(array_mm)
    fits = ((sites >= centres[0, 0]) & (sites <= centres[-1, -1])).all((-2, -1))
    scores = [np.where(fits, -((sites - p[:, 0, 0]) ** 2).sum((-2, -1)), -np.inf) for p in peaks_mm]
    np.testing.assert_allclose(landscape, scores[0].max(-1), rtol=0.02)  # less so at an edge
    best = [sites.reshape(-1, 5, 2)[each.argmax()] for each in scores]
    np.testing.assert_allclose(found.sites_mm(array_mm), best, atol=1e-5)
    wirings, search = [[4, 3, 2, 1, 0], [1, 2, 0, 4, 3]], PoseSearch(array_mm, x_mm, y_mm)
    rewired, whole = search.best(maps, wirings)[0], search.best(maps[0, wirings])[0]
    np.testing.assert_array_equal(rewired.sites_mm(array_mm)[2:], whole.sites_mm(array_mm))


def placed(recording, array=GRID):
    return tj.place(toy_reference().activations, toy_reference().sheet, recording, array)


@pytest.mark.parametrize(
    ("pose", "irregular"),
    [(tj.Pose([3.3, 6.1], 357), False), (tj.Pose([6, 4.45], 123.5, True), True)],
)
def test_a_planted_pose_is_recovered_at_reliability_one_half(pose, irregular):
    array = irregular_array(jax.random.key(1)) if irregular else GRID
    traits = tj.Traits(reliability=0.5, dead_channels=(9, 40), missing_share=0.1)
    subject = tj.Subject(ToyModel(), array, pose, traits)
    recording = toy_recording(subject)
    found = placed(
        recording.take_channels(np.random.default_rng(0).permutation(64 + 32 * irregular)), array
    )
    assert found.matched
    assert found.pose.mirrored == pose.mirrored
    assert abs((found.pose.angle_deg - pose.angle_deg + 180) % 360 - 180) < 1
    error_mm = np.linalg.norm(found.site_mm - subject.site_mm, axis=-1)
    assert error_mm.max() < 0.05
    assert error_mm.mean() < 4 * found.uncertainty_mm < 0.2
    assert found.score == pytest.approx(np.nanmean(tj.reliability(recording) ** 0.5), abs=0.04)
    assert [found.channel_at(found.site_of(c)) for c in array.channels] == list(array.channels)


def test_noise_and_a_wrong_channel_order_are_no_match():
    subject = tj.Subject.sample(jax.random.key(2), ToyModel(), GRID, reliability=0)
    assert "shuffled images" in placed(toy_recording(subject)).mismatch
    good = toy_recording(replace(subject, traits=tj.Traits()))
    wrong = replace(
        good, channels=tuple(np.random.default_rng(0).permutation(good.channels).tolist())
    )
    assert "order of the channels" in placed(wrong).mismatch


@pytest.mark.parametrize(
    ("shift", "cause"), [(1, "number lowered by 1"), (32, "in the order 33-64, 1-32")]
)
def test_a_slip_in_the_numbering_is_named_though_it_beats_the_shuffles(shift, cause):
    winding = (  # as real arrays are wired: on a plain grid, a shift is nearly a move
        structs.replace(each, x_mm=2.8 - each.x_mm) if row // 8 % 2 else each
        for row, each in enumerate(GRID.electrodes)
    )
    array = structs.replace(GRID, electrodes=tuple(winding))
    good = toy_recording(tj.Subject(ToyModel(), array, tj.Pose([4, 5], 20)))
    found = placed(replace(good, channels=tuple(np.roll(good.channels, -shift).tolist())), array)
    assert found.wiring_null.sd_above > 4
    assert cause in found.mismatch


def test_two_swapped_channels_are_strays():
    subject = tj.Subject.sample(jax.random.key(2), ToyModel(), GRID, reliability=0.8)
    order = np.arange(1, 65)
    order[[16, 23]] = order[[23, 16]]
    found = placed(replace(toy_recording(subject), channels=tuple(order.tolist())))
    assert (found.matched, set(found.strays)) == (True, {17, 24})


def test_what_cannot_be_placed_is_refused():
    recording = toy_recording(tj.Subject.sample(jax.random.key(2), ToyModel(), GRID))
    reference = toy_reference()
    with pytest.raises(tj.InputError, match="600 images, and there are activations for 599"):
        tj.place(reference.activations[1:], reference.sheet, recording, GRID)
    with pytest.raises(tj.InputError, match=r"needs 4\.36 mm"):
        small = tj.Sheet(reference.sheet.positions_mm / 3)
        tj.place(reference.activations, small, recording, GRID)
    with pytest.raises(tj.InputError, match="--channels"):
        placed(replace(recording, channels=None))


def test_the_latent_map_holds_the_other_channels_fixed():
    rng = np.random.default_rng(4)
    latents, tuning = rng.normal(size=(2000, 4)), np.eye(4) + 0.5
    activity = latents @ tuning
    recording, sd = recording_of(activity[None]), activity.std(0)
    np.testing.assert_allclose(
        tj.latent_directions(latents, recording) @ tuning / sd, np.eye(4), atol=1e-3
    )
    np.testing.assert_allclose(
        tj.latent_directions(latents, recording, hold_others=False) @ tuning / sd,
        np.corrcoef(activity.T),
        atol=1e-4,
    )


def test_the_trials_needed_give_the_stated_power():
    sham, stimulated = stats.norm.cdf(np.linspace(-1.5, 1.5, 7) + np.array([[0], [0.25]]))
    each = tj.trials_for_power(sham, stimulated, 0.8) // 14
    shares = np.random.default_rng(0).binomial(each, [sham, stimulated], (20_000, 2, 7)) / each
    effects = np.trapezoid(shares[:, 1] - shares[:, 0], dx=1 / 6)
    assert np.mean(np.abs(effects) > 1.96 * effects.std()) == pytest.approx(0.8, abs=0.015)
    assert tj.trials_for_power(sham, sham) is None


def test_tuning_is_the_ridge_fit_of_what_the_site_leaves():
    rng = np.random.default_rng(0)
    features = rng.normal(3, 1, (40, 8)) @ rng.normal(size=(8, 60)) + rng.normal(size=(40, 60))
    centred = features - features.mean(0)
    at_sites = centred[:, :2]
    responses = 0.8 * at_sites + centred[:, 2:4] * [1, 0] + rng.normal(0, 0.5, (40, 2))
    responses -= responses.mean(0)
    tuning = fit_tuning(features, at_sites, responses)
    penalties = RELATIVE_PENALTIES * (centred**2).sum() / 40

    def weights(x, y, penalty):
        x = x - x.mean(0)
        return np.linalg.solve(x.T @ x + penalty * np.eye(60), x.T @ y)

    def missed(y, penalty, row):
        x, rest = np.delete(features, row, 0), np.delete(y, row)
        return y[row] - rest.mean() - (features[row] - x.mean(0)) @ weights(x, rest, penalty)

    for channel, (site, y) in enumerate(zip(at_sites.T, responses.T, strict=True)):
        left = y - (share := stats.linregress(site, y).slope) * site
        errors = np.array([[missed(left, each, row) for row in range(40)] for each in penalties])
        best = (errors**2).sum(1).argmin()
        assert tuning.site_share[channel] == pytest.approx(share)
        expected = weights(features, left, penalties[best])
        np.testing.assert_allclose(tuning.weights[channel], expected, atol=1e-8)
        assert tuning.held_out_r[channel] == pytest.approx(stats.pearsonr(y - errors[best], y)[0])


def test_channels_on_their_own_find_their_sites_in_any_order():
    subject, reference = tj.Subject.sample(jax.random.key(0), ToyModel(), GRID), toy_reference()
    recording, order = toy_recording(subject), np.random.default_rng(0).permutation(64)
    order[1] = order[0]
    scrambled = replace(recording, responses=recording.responses[:, order])
    options = {"usable": np.arange(64) != 5, "rigid": False}
    placed = tj.place(reference.activations, reference.sheet, scrambled, GRID, **options)
    assert placed.matched
    assert "--own-sites" in replace(placed, rigid=True).mismatch
    assert np.median(np.linalg.norm(placed.site_mm - subject.site_mm[order], axis=1)) < 0.15
    assert placed.channel_at(placed.site_of(3)) == 3
    assert placed.channel_at(placed.site_of(6), reach_mm=10) != 6
    with pytest.raises(tj.InputError, match="Channels 1, 2 share"):
        placed.channel_at(placed.site_of(2))
