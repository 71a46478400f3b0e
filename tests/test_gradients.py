import jax
import jax.numpy as jnp
import numpy as np
import pytest

import oracle
import topojax as tj
from conftest import ACTIVATION_PER_HZ, NOISE, toy_data, toy_task

MODES = ["additive", "multiplicative"]


@pytest.mark.parametrize("mode", MODES)
def test_site_current_and_frequency_agree_with_differences_of_the_oracle(task, mode):
    activations, positions = toy_data()
    contacts = np.array([[4.3, 6.1, 70, 120], [5.9, 6.3, 40, 60]])

    def ours(values):
        candidate = tj.Electrical(values[:, :2], values[:, 2], values[:, 3], mode=mode)
        return tj.sweep(task, candidate).delta_auc

    def direct(values):
        field_hz = oracle.electrical_hz(positions, [(row[:2], *row[2:]) for row in values])
        samples = oracle.stimulate(activations, field_hz, mode, ACTIVATION_PER_HZ)
        return oracle.delta_auc(samples, activations, NOISE)

    expected = [
        oracle.finite_difference(direct, contacts, e, 1e-5) for e in np.eye(8).reshape(8, 2, 4)
    ]
    np.testing.assert_allclose(
        jax.jit(jax.grad(ours))(contacts).ravel(), expected, rtol=2e-3, atol=1e-7
    )


def test_the_blocked_gradient_is_that_of_each_candidate(task):
    sites = task.sheet.grid(24)  # more than one block of candidates, on more than one tile
    gradient = jax.grad(lambda at: task.delta_auc(tj.Electrical.each(at, 60.0)).sum())
    np.testing.assert_allclose(gradient(sites)[-3:], gradient(sites[-3:]), atol=1e-6)


@pytest.mark.parametrize("backend", ["xla", "pallas"])
@pytest.mark.parametrize("mode", MODES)
def test_finite_on_top_of_a_unit_and_at_zero_current(mode, backend):
    task = toy_task(units=311).using(backend)
    threshold = np.float32(5.26062113)
    currents = np.float32([50, 0, threshold, np.nextafter(threshold, 6), 1e-30, 50])
    candidates = tj.Electrical.each(
        task.sheet.positions_mm[:6], currents, [300] * 5 + [0], mode=mode
    )
    gradient = jax.jit(jax.grad(lambda c: task.delta_auc(c).sum()))(candidates)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))
    assert gradient.current_ua[0, 0] != 0
    assert gradient.current_ua[1, 0] == 0


def test_an_own_spread_is_finite_at_zero_current(task):
    def score(current_ua):
        stoney = tj.Electrical([[5, 5]], current_ua, spread_mm=lambda i: jnp.sqrt(i / 1292))
        return task.delta_auc(stoney)

    assert jax.value_and_grad(score)(0.0) == (0, 0)
    assert score(50.0) != 0


def test_light_has_its_slope_at_zero_power(task):
    def score(power_mw):
        return task.delta_auc(tj.OptoExcitation([[7.8, 4]], power_mw))

    assert jax.grad(score)(0.0) == pytest.approx(float(score(0.003)) / 0.003, rel=0.02)


@pytest.mark.slow
def test_latent_site_and_current_through_both_networks(model, generator, float64):
    """The stimulated layer is not the readout, so this also runs back through the resumed part."""
    latents = tj.Sequences.sample(jax.random.key(0), generator, 1, levels=2).latents
    rng = np.random.default_rng(0)

    @jax.jit
    def score(at, model, generator):
        latents, site_mm, current_ua = at
        task = tj.TwoAFC(
            model,
            generator,
            tj.Sequences(latents),
            layer="layer4.0",
            noise=80,
            activation_per_hz=0.03,
        )
        return task.delta_auc(tj.Electrical(site_mm, current_ua))

    at = (np.float64(latents), np.array([[5.0, 8.0]]), np.float64(80))
    gradient = jax.jit(jax.grad(score))(at, model, generator)
    for index, value in enumerate(at):
        direction = rng.normal(size=value.shape)

        def along(changed, index=index):
            return score((*at[:index], changed, *at[index + 1 :]), model, generator)

        expected = oracle.finite_difference(along, value, direction, 1e-8)
        assert (gradient[index] * direction).sum() == pytest.approx(float(expected), rel=2e-3)


def test_the_default_constants_carry_their_gradient():
    activations, positions = toy_data(units=311)

    def score(scale):
        task = tj.TwoAFC.from_activations(scale * activations, tj.Sheet(positions))
        return task.delta_auc(tj.Electrical([[7.8, 4]], 100))

    value, slope = jax.jit(jax.value_and_grad(score))(1.0)
    assert abs(slope) < 1e-3 * abs(value)  # both defaults scale too, so nothing changes
