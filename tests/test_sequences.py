"""Ranking, screening and refinement."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import topojax as tj
from topojax.tasks.screening import screen
from toys import ToyGenerator, ToyModel, toy_reference

SITE_MM = np.array([4.0, 6.0])


def scores_of(curves):
    fit = stats.linregress(np.arange(curves.shape[1]), curves, axis=1)
    line = fit.intercept[:, None] + fit.slope[:, None] * np.arange(curves.shape[1])
    return fit.slope / np.maximum((curves - line).std(1), 1e-3)


@given(st.integers(0, 999), st.integers(3, 9), st.integers(1, 40), st.none() | st.integers(0, 3000))
def test_a_screen_keeps_its_budget_and_gives_exact_scores(seed, levels, keep, budget):
    curves = np.random.default_rng(seed).normal(size=(300, levels)).cumsum(1)
    shown = []

    def show(rows, columns):
        shown.extend(zip(rows, columns, strict=True))
        return curves[rows, columns]

    best, scores, drawn = screen(show, curves[:, levels // 2], levels, keep, budget)
    each = levels - levels % 2
    assert drawn == len(shown) == len(set(shown))
    assert len(set(best)) == keep
    np.testing.assert_allclose(scores, scores_of(curves)[best], rtol=1e-4, atol=1e-6)
    if budget is None or budget >= 300 * each:
        np.testing.assert_allclose(scores, np.sort(scores_of(curves))[::-1][:keep], rtol=1e-4)
    else:
        assert 0.9 * budget - 2 * each <= drawn <= max(budget, keep * each)


def test_a_screen_keeps_more_than_ranking_fewer_candidates_in_full():
    rng = np.random.default_rng(0)
    curves = (rng.normal(size=(4000, 7)) + rng.normal(size=(4000, 1))).cumsum(1)
    scores = scores_of(curves)
    _, found, drawn = screen(lambda *at: curves[at], curves[:, 3], 7, 30, 6000)
    assert found.mean() > 0.9 * np.sort(scores)[-30:].mean()
    assert found.mean() > 1.2 * np.sort(scores[: drawn // 6])[-30:].mean()


def test_ranking_along_a_given_direction_equals_drawing_everything():
    model, generator, reference = ToyModel(), ToyGenerator(), toy_reference()
    direction = np.float32(np.random.default_rng(0).normal(0, 0.1, 48))
    found = tj.rank_sequences(model, generator, reference, SITE_MM, 5, 60, direction=direction)
    latents = reference.latents[:60, None] + np.linspace(-5, 5, 7, dtype="f4")[:, None] * direction
    seen = model.respond(generator, latents)["layer4.1"]
    scores = scores_of(np.asarray(model.sheet.record(seen, [SITE_MM]))[..., 0])
    np.testing.assert_allclose(found.sequences.latents, latents[np.argsort(-scores)[:5]], atol=1e-5)
    assert found.images_drawn == 360


def test_refinement_gains_in_every_view_without_cheating():
    generator, models = ToyGenerator(), [ToyModel(), ToyModel(blend=0.5)]
    start = tj.Sequences.sample(jax.random.key(1), generator, 3)
    jitter_mm = np.random.default_rng(0).normal(0, 0.1, (4, 2))
    views = [
        (tj.TwoAFC(model, generator, start), tj.Electrical.each(site_mm + jitter_mm, 50))
        for model, site_mm in zip(models, (SITE_MM, SITE_MM[::-1]), strict=True)
    ]
    refined = tj.refine_sequences(views, steps=30)
    np.testing.assert_allclose(np.diff(refined.latents, 2, axis=1), 0, atol=1e-5)
    prior = tj.Prior.fit(generator)
    allowed = np.maximum(prior.radius, prior.distance(start.latents))
    assert (prior.distance(refined.latents) <= 1.001 * allowed.max(1, keepdims=True)).all()
    for before, dose in views:
        after = before.with_latents(refined.latents)
        assert after.delta_auc(dose).mean() > 0.04 > 2 * abs(before.delta_auc(dose).mean())
        assert (np.abs(after.margins) >= 0.9999 * np.abs(before.margins))[:, [0, -1]].all()
        np.testing.assert_allclose(
            after.delta_auc_by_sequence(dose).mean(-1), after.delta_auc(dose), rtol=1e-5
        )
    other = tj.TwoAFC(models[1], generator, tj.Sequences.sample(jax.random.key(0), generator, 3))
    with pytest.raises(tj.InputError, match="different sequences"):
        tj.refine_sequences([views[0], (other, views[1][1])])
