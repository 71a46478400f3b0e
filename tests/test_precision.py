"""bfloat16 inside the networks: how it is asked for, and what it changes."""

import jax
import numpy as np
import pytest
from scipy.stats import spearmanr

import topojax as tj
from topojax.data.weights import fingerprint
from topojax.search.result import describe

IT = "layer4.1"


def test_a_reduced_model_has_the_same_weights_and_gives_float32(model, generator):
    reduced = model.in_precision("bfloat16")
    assert (model.precision, reduced.precision) == ("float32", "bfloat16")
    assert fingerprint(reduced) == fingerprint(model)
    latents = np.zeros((1, 512), np.float32)
    respond = jax.jit(lambda network: network.respond(generator, latents)[IT])
    traced = respond.trace(reduced)
    assert traced.out_info.dtype == np.float32
    assert {"bf16[1,128,128,32]", "bf16[1,7,7,512]"} <= set(
        str(traced.jaxpr).replace(":", " ").split()
    )
    assert "bf16" not in str(respond.trace(model).jaxpr)
    with pytest.raises(tj.InputError, match=r"float16.*bfloat16"):
        model.in_precision("float16")


@pytest.mark.slow
def test_bfloat16_keeps_rankings_and_delta_auc(model, generator):
    """The tolerances of docs/precision.md."""
    key, found = jax.random.key(0), []
    sites = tj.Electrical.each(model.sheet.grid(32), current_ua=50.0)
    for network in (model, model.in_precision("bfloat16")):
        reference = tj.Reference.sample(key, network, generator, 70)
        ranking = tj.rank_sequences(network, generator, reference, (5, 8), keep=12, candidates=12)
        kept = found[0]["ranking"].sequences if found else ranking.sequences
        task = tj.TwoAFC(network, generator, kept)
        assert task.direction.dtype == np.float32
        assert describe(task, sites)["precision"] == network.precision
        # The middle of a sequence is its reference image, whatever the tuning.
        scores = np.asarray(ranking.slope_to_noise)[np.argsort(ranking.sequences.latents[:, 3, 0])]
        found.append(
            {"ranking": ranking, "scores": scores, "scan": tj.sweep(task, sites).delta_auc}
        )
    exact, reduced = (each["scan"] for each in found)
    assert 1e-6 < np.abs(reduced - exact).max() < 1e-3
    assert spearmanr(exact, reduced)[0] > 0.99
    assert exact[reduced.argmax()] > 0.99 * exact.max()
    assert spearmanr(*(each["scores"] for each in found))[0] > 0.95
