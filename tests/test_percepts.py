import jax
import numpy as np
import pytest
from flax import nnx

import topojax as tj
from topojax.stats import RELATIVE_PENALTIES, ridge


def primal_ridge(x, y, penalty):
    centred = x - x.mean(0)
    weights = np.linalg.solve(centred.T @ centred + penalty * np.eye(x.shape[1]), centred.T @ y)
    return weights, y.mean(0) - x.mean(0) @ weights


@pytest.mark.parametrize("features", [8, 60])
def test_ridge_and_its_penalty_agree_with_refitting_without_each_sample(features):
    rng = np.random.default_rng(0)
    x = rng.normal(2, 1, (25, features)) * 0.85 ** np.arange(features)
    y = x @ rng.normal(size=(features, 3)) + rng.normal(5, 0.7, (25, 3))

    def left_out_error(penalty):
        fits = (primal_ridge(np.delete(x, i, 0), np.delete(y, i, 0), penalty) for i in range(25))
        return sum(((x[i] @ w + b - y[i]) ** 2).sum() for i, (w, b) in enumerate(fits))

    fit = ridge(x, y)
    best = min(x.var(0).sum() * RELATIVE_PENALTIES, key=left_out_error)
    assert fit.penalty == pytest.approx(best)
    assert fit.leave_one_out_r2 == pytest.approx(1 - left_out_error(best) / (25 * y.var(0).sum()))
    np.testing.assert_allclose(fit.weights, primal_ridge(x, y, best)[0], atol=1e-8)


def test_a_fitted_decoder_recovers_its_latents_and_survives_its_file(model, generator, tmp_path):
    reference = tj.Reference.sample(jax.random.key(0), model, generator, 7)
    tj.Decoder.fit(model, generator, reference.latents, rank=6, penalty=1.0).save(tmp_path)
    np.testing.assert_allclose(
        tj.load_decoder(tmp_path)(reference.activations), reference.latents, atol=0.02
    )


def test_the_embedded_decoder_predicts_new_latents(model, generator):
    new = tj.Reference.sample(jax.random.key(77), model, generator, 28)
    assert (
        np.mean((tj.load_decoder()(new.activations) - new.latents) ** 2)
        < 0.75 * new.latents.var(0).mean()
    )


@pytest.mark.slow
def test_the_grid_of_sites_and_currents(model, generator):
    decoder, latents = tj.load_decoder(), generator.sample(jax.random.key(0), 1, ["rooster"])
    grid = tj.Electrical.product([[5, 8], [1.75, 4.75]], current_ua=[0, 1000])
    percepts = tj.perceive(model, generator, decoder, latents, grid)
    assert percepts.shape == (2, 2, 1, 128, 128, 3)
    plain = tj.render(generator, decoder(model.respond(generator, latents)["layer4.1"]))
    np.testing.assert_allclose(percepts[:, 0], [plain, plain], atol=1e-3)
    faces = tj.render(generator, generator.sample(jax.random.key(1), 7, ["Faces", "Faces_easy"]))
    face_pattern = model(faces).mean(0)
    likeness = np.corrcoef(face_pattern, model(percepts.reshape(4, 128, 128, 3)))[0, 1:].reshape(
        2, 2
    )
    assert likeness[0, 1] > max(likeness[0, 0], likeness[1, 1]) + 0.1


def test_a_decoder_for_other_weights_is_refused(model, generator):
    other = nnx.clone(generator)
    other.rgb.bias[...] += 0.1
    with pytest.raises(tj.InputError, match="another model or generator"):
        tj.perceive(
            model, other, tj.load_decoder(), np.zeros((1, 512)), tj.Electrical.each([5, 8], 50)
        )
