"""Taking far units together keeps to its tolerance, in values and in gradients."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.polynomial.chebyshev import chebpts1, chebvander

import oracle
import topojax as tj
from conftest import ACTIVATION_PER_HZ, NOISE, toy_data, toy_task
from topojax.core.pytree import evolve
from topojax.perturb.base import NODES_A_SIDE
from topojax.perturb.far_field import TOLERANCE, CoarsenedColumns, neighbours_together, tiles_of

SIZES = {"units": 12_001, "sequences": 2}


def bell(distance_mm, variance_mm2):
    return np.exp(-(distance_mm**2) / (2 * variance_mm2))


def tip(distance_mm, current_ua):
    return np.exp(-distance_mm / (0.00505047368 * (current_ua - 5.26062113)))


@pytest.fixture(scope="module")
def task():
    return toy_task(**SIZES)


@settings(max_examples=300)
@given(st.floats(0, 3), st.floats(0, 3), st.floats(0.3, 2.5), st.floats(0.1, 1), st.floats(0.8, 3))
def test_a_polynomial_is_as_close_as_each_field_promises(x_mm, y_mm, width_mm, aspect, log_ua):
    nodes, points = chebpts1(NODES_A_SIDE), np.linspace(-1, 1, 41)
    lagrange = chebvander(points, len(nodes) - 1) @ np.linalg.inv(chebvander(nodes, len(nodes) - 1))
    half_mm = np.array([1, aspect]) * width_mm / 2
    gap_mm = np.hypot(*np.maximum([x_mm, y_mm] - half_mm, 0))

    def distances(at):
        return np.hypot(half_mm[0] * at[:, None] - x_mm, half_mm[1] * at - y_mm)

    for field, law in (
        (tj.Electrical([[0, 0]], 10**log_ua), lambda d: tip(d, 10**log_ua)),
        (tj.OptoExcitation([[0, 0]], 1), lambda d: bell(d, 0.234)),
        (tj.Muscimol([[0, 0]]), lambda d: bell(d, 1.17)),
    ):
        error = np.abs(lagrange @ law(distances(nodes)) @ lagrange.T - law(distances(points))).max()
        assert error <= promised(field, np.float32(gap_mm), np.float32(width_mm)) + 1e-14


promised = jax.jit(lambda field, gap_mm, width_mm: field.polynomial_error(gap_mm, width_mm))


@pytest.fixture(scope="module")
def probes():
    """A sheet that has a third of its units on one line, and a column for each of some units."""
    rng = np.random.default_rng(0)
    x_mm, y_mm = 10 * rng.uniform(0, 1, (2, 20_001)) ** [[1.5], [1]]
    sheet = tj.Sheet(np.c_[np.where(x_mm < 2, 0, x_mm), y_mm])
    units = rng.choice(len(sheet), 120, replace=False)
    weights = np.float32(units[:, None] == np.arange(len(sheet)))
    columns = jax.jit(CoarsenedColumns.of)(sheet, weights, tiles_of(sheet))
    return sheet.positions_mm[units], jax.device_get(columns)


@pytest.mark.parametrize(
    ("kind", "doses", "contacts", "law"),
    [
        (tj.Electrical, (8, 25, 100, 400), 1, lambda d, ua: 200 * tip(d, ua)),
        (tj.Electrical, (50, 900), 3, lambda d, ua: 200 * tip(d, ua)),
        (tj.OptoExcitation, (0.1, 20), 1, lambda d, mw: 200 * mw / (mw + 3) * bell(d, 0.234)),
        (tj.OptoSuppression, (0.5, 20), 1, lambda d, mw: -30 * mw * bell(d, 0.234)),
        (tj.Muscimol, (1, 5), 2, lambda d, ul: -30 * ul * bell(d, 1.17)),
    ],
)
def test_every_unit_gets_its_field_to_the_tolerance(probes, kind, doses, contacts, law):
    (probed_mm, columns), rng, shares = probes, np.random.default_rng(1), []

    boxes = evolve(columns, places_mm=None, weights=None)

    def field_hz(at_mm, site_mm, dose):
        distance_mm = np.linalg.norm(np.float64(at_mm)[:, None] - site_mm, axis=-1)
        return law(distance_mm, dose).sum(1).clip(-30, 200)

    for dose in np.repeat(doses, 6):
        site_mm = rng.uniform(0, 10, (contacts, 2))
        (used,) = np.nonzero(tiles_for(boxes, kind(site_mm[None], dose)))
        nodes_hz = field_hz(columns.places_mm[used].mT.reshape(-1, 2), site_mm, dose)
        error_hz = nodes_hz @ np.vstack(columns.weights[used]) - field_hz(probed_mm, site_mm, dose)
        assert np.abs(error_hz).max() <= TOLERANCE * contacts * abs(law(0, dose))
        shares.append(len(used) / len(columns.weights))
    assert np.median(shares) < 0.45


tiles_for = jax.jit(CoarsenedColumns.tiles_for)


def test_a_sweep_agrees_with_the_direct_rule(task):
    rng, (activations, positions) = np.random.default_rng(2), toy_data(**SIZES)
    sites, currents = rng.uniform(0.1, 9.9, (5000, 2)), rng.choice([0, 20, 100, 300], 5000)
    candidates = tj.Electrical.each(sites, currents, mode="multiplicative")
    assert task.can_coarsen(candidates)
    scores = tj.sweep(task, candidates).delta_auc
    assert scores.max() > 0.2 and not scores[currents == 0].any()
    for row in range(0, 5000, 200):
        field_hz = oracle.electrical_hz(positions, [(sites[row], currents[row], 300)])
        samples = oracle.stimulate(activations, field_hz, "multiplicative", ACTIVATION_PER_HZ)
        assert scores[row] == pytest.approx(oracle.delta_auc(samples, activations, NOISE), abs=1e-6)


@given(st.integers(1, 700), st.integers(1, 3), st.floats(0, 10))
def test_the_order_of_candidates_leaves_none_out(count, contacts, spread_mm):
    sites = np.random.default_rng(count).uniform(0, spread_mm, (count, contacts, 2))
    assert sorted(neighbours_together(tj.Electrical(sites, 50))) == list(range(count))


def test_a_subclass_with_another_profile_keeps_no_promise(task):
    @tj.pytree
    class Ring(tj.Electrical):
        def profile(self, offset, current_ua, frequency_hz):
            return current_ua * jnp.exp(-20 * (offset.distance_mm - 2) ** 2)

    class RingShaped:
        profile = Ring.profile

    class Mixed(RingShaped, tj.Electrical):
        pass

    class Displaced(tj.Electrical):
        def contact_hz(self, contact, x_mm, y_mm):
            return super().contact_hz(contact, x_mm - 2, y_mm)

    class Renamed(tj.Electrical):
        pass

    assert task.can_coarsen(Renamed.each([5, 5], 50))
    for kind in (Ring, Mixed, Displaced):
        field = kind.each([5, 5], 50)
        assert not task.can_coarsen(field)
        assert field.polynomial_error(np.float32(5), np.float32(1)) == np.inf


@pytest.mark.slow
def test_gradients_are_those_of_every_unit(task):
    rng = np.random.default_rng(3)
    light = tj.OptoExcitation.each(rng.uniform(0.1, 9.9, (1100, 2)), 0.2)
    light = light.replace(power_mw=0.2 * (light.site_mm[..., 0] > 5))  # whole blocks have no dose

    def slopes(skip):
        def total(light, task):
            scores = tj.sweep(task, light, skip_far_units=skip).delta_auc
            return scores @ np.linspace(1, 2, 1100, dtype="f4"), scores

        (to_light, to_task), scores = jax.jit(jax.grad(total, (0, 1), has_aux=True))(light, task)
        return scores, to_light.site_mm, to_light.power_mw, to_task.direction

    for coarse, exact in zip(slopes(True), slopes(False), strict=True):
        assert 0 < np.abs(coarse - exact).max() < 1e-4 * np.abs(exact).max()


@pytest.mark.slow
def test_many_starts_climb_as_on_every_unit(task):
    starts = tj.Electrical.each(np.random.default_rng(4).uniform(0.1, 9.9, (1030, 2)), 60)
    coarse, exact = (tj.optimize(task, starts, steps=3, skip_far_units=s) for s in (True, False))
    np.testing.assert_array_equal(coarse.path["site_mm"][:, 0], starts.site_mm)
    assert 0 < np.quantile(np.abs(coarse.path["objective"] - exact.path["objective"]), 0.99) < 1e-4
    np.testing.assert_allclose(coarse.objective, coarse.delta_auc, atol=1e-6)
