import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.spatial.distance import pdist

import topojax as tj
from conftest import toy_task
from topojax.tasks.choice import end_margins


def start(task, side=4, current_ua=60.0):
    return tj.Electrical.each(task.sheet.grid(side), current_ua=current_ua)


def test_many_starts_reach_the_best_of_a_dense_grid(task):
    dense = tj.sweep(task, start(task, 300)).delta_auc.max()
    found = tj.optimize(task, start(task, 8))
    assert found.delta_auc.max() >= dense > 1.05 * tj.sweep(task, start(task, 8)).delta_auc.max()
    np.testing.assert_allclose(found.objective, found.delta_auc, atol=1e-6)
    assert (found.candidates.current_ua == 60).all()
    assert found.path["site_mm"].shape == (64, 151, 1, 2)


def test_current_stops_at_the_default_limit_and_at_a_labs_own(task):
    best = tj.sweep(task, start(task)).top()
    default = tj.optimize(task, best, "current_ua", steps=40)
    assert default.path["current_ua"].max() == default.top().current_ua == 100
    raised = tj.optimize(task, best, "current_ua", steps=40, limits=tj.Limits(max_current_ua=110.1))
    assert 110.09 < float(raised.top().current_ua[0, 0]) <= 110.1
    assert (raised.candidates.site_mm == best.site_mm).all()


def test_bounds_hold_at_every_step(task):
    bounds = {"site_mm": ((2, 3), (4, 3.5)), "current_ua": (20, 45)}
    path = tj.optimize(task, start(task), tuple(bounds), bounds=bounds, steps=30).path
    assert ((path["site_mm"] >= (2, 3)) & (path["site_mm"] <= (4, 3.5))).all()
    assert 20 <= path["current_ua"].min() < path["current_ua"].max() == 45


def test_a_charge_budget_is_shared_as_scipy_shares_it(task):
    gains = np.array([1.0, 2.0, 1.5])

    def worth(task, candidate):
        return (gains * jnp.sqrt(candidate.current_ua + 1)).sum()

    starts = tj.Electrical([[2, 2], [5, 5], [8, 8]], current_ua=40.0)
    found = tj.optimize(task, starts, "current_ua", objective=worth, charge_budget_nc=20.4)
    budget = {"type": "ineq", "fun": lambda current: 120 - current.sum()}
    expected = minimize(
        lambda current: -gains @ np.sqrt(current + 1),
        [40.0] * 3,
        bounds=[(0, 100)] * 3,
        constraints=budget,
        tol=1e-12,
    )
    np.testing.assert_allclose(found.top().current_ua[0], expected.x, atol=0.5)


@given(st.integers(0, 10**6), st.floats(5, 60), st.floats(0.3, 3))
def test_no_result_breaks_the_budget_or_the_spacing(seed, budget_nc, spacing_mm):
    task, rng = toy_task(units=311), np.random.default_rng(seed)
    sites = np.repeat(rng.uniform(0.5, 9.5, (4, 1, 2)), 3, 1)  # the contacts start on one spot
    starts = tj.Electrical(sites, rng.uniform(0, 100, (4, 3)))
    options = {"charge_budget_nc": budget_nc, "min_spacing_mm": spacing_mm}
    found = tj.optimize(task, starts, ("site_mm", "current_ua"), steps=8, **options)
    best = found.top(int(np.isfinite(found.objective).sum()))
    assert np.float64(best.current_ua).sum(-1).max() * 0.17 <= budget_nc
    assert 0 <= best.current_ua.min() <= best.current_ua.max() <= 100
    assert min(pdist(np.float64(sites)).min() for sites in best.site_mm) >= spacing_mm - 2e-6


def test_contacts_that_cannot_fit_are_refused(task):
    starts = tj.Electrical([[5, 5], [5.1, 5.1]], 50.0)
    with pytest.raises(tj.InputError, match=r"could not be placed 1\.2 mm apart"):
        tj.optimize(task, starts, bounds={"site_mm": ((5, 5), (5.2, 5.2))}, steps=2)
    with pytest.raises(tj.InputError, match=r"0\.1414.* mm, under min_spacing_mm"):
        tj.optimize(task, starts, "current_ua")


@pytest.mark.parametrize(
    "optimizer",
    [optax.sgd(2.0, momentum=0.5), optax.lbfgs(), optax.adamw(0.1)],
    ids=["sgd", "lbfgs", "adamw"],
)
def test_any_optax_optimiser_finds_the_peak_of_an_own_objective(optimizer):
    task = toy_task(units=311)

    def nearness(task, candidate):
        return -0.1 * ((candidate.site_mm - jnp.array([3.0, 7.0])) ** 2).sum()

    found = tj.optimize(task, start(task, 2), objective=nearness, optimizer=optimizer)
    np.testing.assert_allclose(found.candidates.site_mm[:, 0], [[3, 7]] * 4, atol=0.02)


def test_an_own_field_is_optimised_over_its_own_setting(task):
    def disc(offset, radius_mm):
        return 50 * jax.nn.sigmoid((radius_mm - offset.distance_mm) / 0.2)

    site = tj.sweep(task, start(task)).top().site_mm[0]
    radii = tj.sweep(task, tj.Custom.product(site, disc, radius_mm=np.linspace(0.1, 6, 300)))
    starts = tj.Custom.each(site, disc, radius_mm=0.5)
    found = tj.optimize(task, starts, "radius_mm", bounds={"radius_mm": (0.1, 6)})
    assert found.top().radius_mm == pytest.approx(radii.top().radius_mm, abs=0.03)
    assert found.to_xarray().attrs["field"] == "disc"
    with pytest.raises(tj.InputError, match="radius_mm has no known range"):
        tj.optimize(task, starts, "radius_mm")


def test_more_starts_than_fit_at_once_each_get_their_own_result():
    task = toy_task(units=311)
    starts = start(task, 17)
    together, alone = (tj.optimize(task, some, steps=3) for some in (starts, starts[-2:]))
    np.testing.assert_allclose(
        together.candidates.site_mm[-2:], alone.candidates.site_mm, atol=1e-3
    )


def test_a_second_search_compiles_nothing(task, compilations):
    tj.optimize(task, start(task), steps=5)
    compilations.clear()
    tj.optimize(task, start(task, current_ua=30.0), steps=5)
    assert compilations == []


@pytest.mark.slow
def test_latents_improve_and_keep_to_the_guards(real_task, generator, tmp_path):
    electrode = tj.Electrical.each([5, 8], 50.0)
    found = tj.optimize(real_task, electrode, "latents", steps=6)
    assert found.delta_auc > real_task.delta_auc(electrode) + 0.01
    assert (end_margins(found.task.margins) >= end_margins(real_task.margins)).all()
    assert found.sham_accuracy >= real_task.sham_accuracy
    np.testing.assert_allclose(np.diff(found.latents, 2, axis=2), 0, atol=1e-5)  # still a line
    found.save(tmp_path / "search.nc")
    np.testing.assert_array_equal(tj.open_result(tmp_path / "search.nc").latents, found.latents)


@tj.pytree
class Blobs:
    """A generator of a user's own: its latent mixes four fixed patterns."""

    patterns: jax.Array
    latent_size = 4

    def sample(self, key, count):
        return jax.random.normal(key, (count, 4))

    def __call__(self, latents):
        return jax.nn.sigmoid(jnp.tensordot(latents, self.patterns, 1))


@pytest.mark.parametrize("cheat", ["same ends", "far latents"])
def test_an_objective_that_rewards_cheating_is_held_back(model, cheat):
    blobs = Blobs(np.float32(np.random.default_rng(0).normal(size=(4, 8, 8, 3))))
    sequences = tj.Sequences.along([[0.5, 0, 0, 0]], [0, 0.5, 0, 0], levels=2)
    task = tj.TwoAFC(
        model,
        blobs,
        sequences,
        layer="layer1.0",
        readout="layer1.0",
        noise=20,
        activation_per_hz=0.03,
    )

    def reward(task, candidate):
        latents = task.sequences.latents
        return (
            -(jnp.diff(latents, axis=1) ** 2).sum() if cheat == "same ends" else (latents**2).sum()
        )

    found = tj.optimize(
        task,
        tj.Electrical.each([2, 2], 50),
        "latents",
        objective=reward,
        optimizer=optax.adam(0.4),
        steps=20,
    )
    prior = tj.Prior.fit(blobs)
    assert prior.radius == pytest.approx(np.sqrt(13.28 / 4), rel=0.04)  # chi-square's 99% point
    assert prior.distance(found.latents[0][:, [0, -1]]).max() <= prior.radius * 1.0001
    assert (end_margins(found.task.margins) >= end_margins(task.margins)).all()
    if cheat == "far latents":
        assert prior.distance(found.latents[0]).max() > 0.99 * prior.radius
    else:
        assert found.path["objective"].max() > -0.8  # the optimiser did try to close the gap


def test_snapping_keeps_the_spacing_and_rounds_current_down():
    electrodes = 0.4 * np.stack(np.meshgrid(range(8), range(8)), -1).reshape(-1, 2) + 3
    wanted = tj.Electrical([[3.1, 3.1], [3.3, 3.1]], current_ua=[49.9, 50.0])
    snapped = tj.snap(wanted, electrodes, current_step_ua=2)
    np.testing.assert_allclose(snapped.site_mm, [[3, 3], [4.2, 3]])
    np.testing.assert_array_equal(snapped.current_ua, [48, 50])
    with pytest.raises(tj.InputError, match="No electrode is left for contact 1"):
        tj.snap(wanted, electrodes[:2])
    with pytest.raises(tj.InputError, match=r"\(3.1, 3.1\), over 0.5 mm from every electrode"):
        tj.snap(wanted, electrodes * 1000)
