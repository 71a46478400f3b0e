import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import oracle
import topojax as tj
from conftest import ACTIVATION_PER_HZ, NOISE, toy_data, toy_task

MODES = ["additive", "multiplicative"]


def direct(activations, positions, contacts, mode, noise, similarity="pearson"):
    field_hz = oracle.electrical_hz(positions, contacts)
    samples = oracle.stimulate(activations, field_hz, mode, ACTIVATION_PER_HZ)
    return oracle.delta_auc(samples, activations, noise, similarity)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("similarity", ["pearson", "cosine", "euclidean"])
def test_agrees_with_the_direct_rule(mode, similarity):
    activations, positions = toy_data()
    rng = np.random.default_rng(1)
    sites, currents = rng.uniform(0.1, 9.9, (40, 2)), rng.uniform(0, 300, 40)
    frequencies = rng.uniform(0, 300, 40)
    task = tj.TwoAFC.from_activations(
        activations, tj.Sheet(positions), ACTIVATION_PER_HZ, NOISE, similarity=similarity
    )
    result = tj.sweep(task, tj.Electrical.each(sites, currents, frequencies, mode=mode))
    for noise, scores in ((NOISE, result.delta_auc), (0, result.hard_delta_auc)):
        expected = [
            direct(activations, positions, [contact], mode, noise, similarity)
            for contact in zip(sites, currents, frequencies, strict=True)
        ]
        assert np.abs(expected).max() > 0.2
        np.testing.assert_allclose(scores, expected, atol=5e-6)


@pytest.mark.parametrize("mode", MODES)
def test_agrees_with_the_direct_rule_on_the_real_network(real_task, mode):
    sites = np.array([[5.0, 8.0], [1.75, 4.75], [6.0, 4.0]])
    result = tj.sweep(real_task, tj.Electrical.each(sites, current_ua=100.0, mode=mode))
    for site, score in zip(sites, result.delta_auc, strict=True):
        field_hz = oracle.electrical_hz(real_task.sheet.positions_mm, [(site, 100, 300)])
        sham = np.asarray(real_task.activations)
        samples = oracle.stimulate(sham, field_hz, mode, float(real_task.activation_per_hz))
        assert score == pytest.approx(
            oracle.delta_auc(samples, sham, float(real_task.noise)), abs=1e-6
        )


@pytest.mark.parametrize("contacts", [3, 12])
@pytest.mark.parametrize("mode", MODES)
def test_simultaneous_contacts_add_and_are_capped(task, mode, contacts):
    rng = np.random.default_rng(2)
    sites, currents = rng.uniform(4, 5.5, (5, contacts, 2)), rng.uniform(20, 100, (5, contacts))
    result = tj.sweep(task, tj.Electrical(sites, currents, mode=mode))
    expected = [
        direct(*toy_data(), [(s, c, 300) for s, c in zip(*row, strict=True)], mode, NOISE)
        for row in zip(sites, currents, strict=True)
    ]
    np.testing.assert_allclose(result.delta_auc, expected, atol=5e-6)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("skip", [True, False])
def test_sham_changes_nothing_exactly(task, mode, skip):
    sites = task.sheet.positions_mm[:4]
    sham = tj.Electrical.each(sites, [0, 5.26, 50, 0], [300, 300, 0, 0], mode=mode)
    result = tj.sweep(task, sham, skip_far_units=skip)
    assert not result.delta_auc.any()
    assert not result.hard_delta_auc.any()
    assert (sham.apply(task.activations, task.sheet, 0.03) == task.activations).all()


def test_a_product_has_an_axis_for_each_list(task):
    sites, currents, frequencies = task.sheet.grid(3), [20, 60], [50, 100, 300]
    grid = tj.Electrical.product(sites, current_ua=currents, frequency_hz=frequencies)
    result = tj.sweep(task, grid)
    assert result.delta_auc.shape == (9, 2, 3)
    expected = direct(*toy_data(), [(sites[7], 60, 100)], "additive", NOISE)
    assert result.delta_auc[7, 1, 1] == pytest.approx(expected, abs=5e-6)
    picked = result.to_xarray().sel(current_ua=60, frequency_hz=100).isel(site=7)
    assert picked.delta_auc == result.delta_auc[7, 1, 1]
    np.testing.assert_array_equal(picked.site_mm, [sites[7]])


def test_a_new_count_compiles_nothing(compilations):
    task = toy_task(units=313)  # a size of its own, so that the first sweep does compile
    tj.sweep(task, tj.Electrical.each(task.sheet.grid(3), current_ua=50.0)).top(2)
    assert compilations
    compilations.clear()
    for side in (1, 20, 70):
        tj.sweep(task, tj.Electrical.each(task.sheet.grid(side), current_ua=40.0)).top(1)
    tj.sweep(task, tj.Electrical.product(task.sheet.grid(5), current_ua=[10, 20]))
    assert compilations == []


def test_works_under_jit_and_vmap(task):
    sites = task.sheet.grid(2)

    def score(current_ua, task=task):
        return tj.sweep(task, tj.Electrical.each(sites, current_ua=current_ua)).delta_auc

    expected = np.stack([score(30.0), score(80.0)])
    np.testing.assert_allclose(jax.vmap(score)(jnp.array([30.0, 80.0])), expected, atol=1e-6)
    np.testing.assert_allclose(jax.jit(score)(80.0, task), expected[1], atol=1e-6)
    np.testing.assert_allclose(jax.jit(lambda: score(80.0))(), expected[1], atol=1e-6)


@given(st.floats(0.1, 9.9), st.floats(0.1, 9.9), st.floats(0, 1000))
def test_reversing_the_sequences_reverses_the_effect(x_mm, y_mm, current_ua):
    forward = toy_task(units=311)
    backward = tj.TwoAFC.from_activations(
        np.asarray(forward.activations)[:, ::-1], forward.sheet, ACTIVATION_PER_HZ, NOISE
    )
    site = tj.Electrical.each([x_mm, y_mm], current_ua)
    assert tj.sweep(forward, site).delta_auc == pytest.approx(
        -tj.sweep(backward, site).delta_auc, abs=1e-5
    )


def test_top_ranks_and_leaves_out_what_is_over_the_limit(task):
    result = tj.sweep(task, tj.Electrical.product(task.sheet.grid(6), current_ua=[50, 100, 150]))
    assert result.delta_auc[:, 2].max() > result.delta_auc[:, :2].max()
    best = result.top(5)
    expected = np.sort(result.delta_auc[:, :2], None)[::-1][:5]
    np.testing.assert_allclose(task.delta_auc(best), expected, atol=1e-6)
    with pytest.raises(tj.LimitError, match="pictures only"):
        tj.sweep(task, tj.Electrical.each([5, 5], 101)).top()
    raised = tj.sweep(task, result.candidates, limits=tj.Limits(max_current_ua=200))
    assert raised.top().current_ua == 150


def test_a_field_that_is_not_finite_is_named(task):
    broken = tj.Custom.each([[5, 5]], lambda offset: jnp.log(offset.x_mm))
    with pytest.raises(tj.InputError, match=r"not finite for .*5\.0, 5\.0"):
        tj.sweep(task.hard, broken)


def test_results_survive_netcdf_and_are_never_overwritten(task, tmp_path):
    result = tj.sweep(task, tj.Electrical.product(task.sheet.grid(3), current_ua=[20, 60]))
    path = tmp_path / "a folder é" / "scan.nc"
    result.save(path)
    opened = tj.open_result(path)
    assert opened.identical(result.to_xarray())
    assert (opened.attrs["noise"], opened.attrs["mode"]) == (NOISE, "additive")
    with pytest.raises(tj.InputError, match="never overwrites"):
        result.save(path)
    opened.assign_attrs(format_version=2).to_netcdf(tmp_path / "newer.nc", engine="h5netcdf")
    with pytest.raises(tj.InputError, match="version 2"):
        tj.open_result(tmp_path / "newer.nc")


def test_a_nan_under_jit_is_not_turned_into_a_number(task):
    @jax.jit
    def scores(current_ua, frequency_hz):
        result = tj.sweep(task, tj.Electrical.each([5, 5], current_ua, frequency_hz))
        return result.delta_auc, result.hard_delta_auc

    assert np.isnan([scores(np.nan, 300.0), scores(50.0, np.nan)]).all()


def test_changing_an_array_afterwards_does_not_change_a_result(task):
    sites = np.float32([[5, 5]])
    result = tj.sweep(task, tj.Electrical.each(sites, 50))
    sites += 1
    np.testing.assert_array_equal(result.top().site_mm, [[[5, 5]]])
