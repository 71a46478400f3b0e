"""The features other than sweeps, the embedded networks and training, each beside its twin."""

import functools
from collections.abc import Iterator

import jax
import numpy as np
from flax import nnx
from numpy.testing import assert_allclose
from scipy.special import expit

import topojax as tj
from placement import smooth_activations
from timing import SCALE, Row, Size, alone, compare, first_call
from topojax.data.weights import build
from topojax.maps.distance import correlation_by_distance
from topojax.perceptography.belief import Belief
from topojax.perceptography.guided import DRAWS
from topojax.perceptography.history import Tally
from topojax.stats import ridge

SAME = "PyTorch, same algebra"
CHANNELS_LAST = "channels-last PyTorch"
LEVELS, TRIALS_A_CELL, RESAMPLES = 7, 100, 2000


def noisy_activations(images: int) -> tuple[np.ndarray, tj.Sheet]:
    sheet = tj.load_model().sheet
    activations = smooth_activations(sheet, images)
    return activations + 4 * np.random.default_rng(1).random(activations.shape, np.float32), sheet


def readouts(activations: np.ndarray, count: int) -> np.ndarray:
    """Some of the units, with as much noise as signal."""
    rng = np.random.default_rng(2)
    signal = activations[:, rng.choice(activations.shape[1], count)]
    return signal + signal.std() * rng.standard_normal(signal.shape, np.float32)


def predictivity(images: int) -> list[Row]:
    activations, _ = noisy_activations(images)
    responses, index = readouts(activations, 96), np.arange(images)
    recording = tj.Recording(responses=responses, image_index=index, image_count=images)
    ours = functools.partial(tj.predictivity, activations, recording)
    first = first_call(ours)
    import torch_features

    theirs = functools.partial(torch_features.predictivity, activations, recording.means())
    assert_allclose(theirs(), [first.result.r, first.result.shuffled_r], atol=1e-3)
    name = f"predictivity, 96 channels, {images:,} images"
    return compare(name, ours, {SAME: theirs}, first, images, "images")


def decoder_fit(images: int) -> list[Row]:
    activations, _ = noisy_activations(images)
    latents = readouts(activations, 512)
    ours = functools.partial(ridge, activations, latents)
    first = first_call(ours)
    import torch_features

    theirs, weights = functools.partial(torch_features.ridge, activations, latents), first.result[0]
    assert_allclose(theirs(), weights, atol=1e-3 * np.abs(weights).max())
    name = f"decoder's ridge fit, {images:,} images"
    return compare(name, ours, {SAME: theirs}, first, images, "images")


def spatial_loss(pairs: int) -> list[Row]:
    (activations, sheet), units = noisy_activations(210), int((2 * pairs) ** 0.5)
    given = np.ascontiguousarray(activations[:, :units]), np.array(sheet.positions_mm[:units])

    def ours() -> float:
        return float(tj.spatial_loss(*given))

    first = first_call(ours)
    import torch_features

    theirs = functools.partial(torch_features.spatial_loss, *given)
    assert_allclose(theirs(), first.result, atol=1e-4)
    name, flop = f"spatial loss, {units:,} units, 210 images", 2 * 210 * units**2
    return compare(name, ours, {"compiled PyTorch": theirs}, first, pairs, "pairs", flop)


def maps(images: int) -> list[Row]:
    activations, sheet = noisy_activations(images)
    positions_mm = np.array(sheet.positions_mm)

    def ours() -> tuple[np.ndarray, np.ndarray]:
        curve = correlation_by_distance(activations, positions_mm, 5)
        return tj.selectivity(*np.split(activations, 2)), curve.mean

    first = first_call(ours)
    import torch_features

    theirs = functools.partial(torch_features.maps, activations, positions_mm, 5)
    for found, expected in zip(theirs(), first.result, strict=True):
        assert_allclose(found, expected, atol=1e-4)
    name = f"maps: d′ and correlation by distance, {images:,} images"
    return compare(name, ours, {SAME: theirs}, first, images, "images")


def analysis(sites: int) -> list[Row]:
    site, stimulated, level, _ = np.indices((sites, 2, LEVELS, TRIALS_A_CELL)).reshape(4, -1)
    choice = np.random.default_rng(0).random(len(site)) < expit(level - 3 + stimulated / 2)
    trials = tj.Trials.from_arrays(stimulated, level, choice, site=site + 100)
    ours = functools.partial(tj.analyze, trials, resamples=RESAMPLES)
    first = first_call(ours)
    import torch_features

    theirs = functools.partial(torch_features.analyze, site, stimulated, level, choice, RESAMPLES)
    shifts, areas = theirs()
    found = first.result.sites
    assert_allclose(shifts[:, 0], [each.shift for each in found], atol=1e-4)
    assert_allclose(areas[:, 0], [each.delta_auc for each in found], atol=1e-6)
    assert_allclose(shifts[:, 1:], [each.shift_interval for each in found], atol=0.06)
    assert_allclose(areas[:, 1:], [each.delta_auc_interval for each in found], atol=0.01)
    name = f"analysis with a bootstrap, {sites} sites"
    return compare(name, ours, {"PyTorch, batched Newton": theirs}, first, len(trials), "trials")


def perceptography(pictures: int) -> list[Row]:
    """The guided search's update. The rest of its step is the networks' gradient."""
    (activations, sheet), rng = noisy_activations(pictures), np.random.default_rng(0)
    changes, columns, shown = activations - activations.mean(0), sheet.column_weights(), 4
    alarms, hits = rng.binomial(shown, expit(changes[:, 0] / changes.std() + [[-2], [3]]))
    counts = np.full(pictures, shown)
    tally = Tally(unstimulated=counts, false_alarms=alarms, stimulated=counts, hits=hits)

    def ours() -> np.ndarray:
        return Belief.fit(changes, columns, tally).draw(np.random.default_rng(0), DRAWS)[0]

    first = first_call(ours)
    import torch_features

    theirs = functools.partial(torch_features.belief, changes, columns, alarms, hits, shown, DRAWS)
    assert_allclose(theirs(), first.result, atol=1e-3)
    name = f"perceptography's update, {pictures:,} pictures"
    return compare(name, ours, {SAME: theirs}, first, pictures, "pictures")


def random_weights(path: tuple[object, ...], shape: tuple[int, ...]) -> np.ndarray:
    """Speed does not depend on them, and these keep an image from saturating."""
    if path[-1] in ("running_vars", "weight", "gamma"):
        return np.ones(shape, np.float32)
    inputs = np.prod(shape[:-1]) if len(shape) > 1 else 100
    return np.random.default_rng(0).standard_normal(shape, np.float32) / np.float32(inputs**0.5)


@jax.jit
def apply(network: nnx.Module, inputs: jax.Array) -> jax.Array:
    return network(inputs)


def biggan(images: int) -> list[Row]:
    network = build(lambda: tj.BigGAN(128, nnx.Rngs(0)), random_weights)
    latents = np.float32(np.random.default_rng(0).normal(0, 0.2, (images, network.latent_size)))
    latents[:, -1] = network.usual_truncation

    def ours() -> np.ndarray:
        return np.asarray(apply(network, latents))

    first = first_call(ours)
    import torch_features

    theirs = functools.partial(torch_features.biggan(network), latents)
    assert first.result.std() > 0.05
    assert_allclose(theirs(), first.result, atol=2e-3)
    name = f"BigGAN-deep at 128 px, batch of {images}"
    return compare(name, ours, {CHANNELS_LAST: theirs}, first, images, "images", repeats=2)


def vgg16(images: int) -> list[Row]:
    network = build(lambda: tj.VGG16(nnx.Rngs(0)), random_weights)
    pixels = np.random.default_rng(0).random((images, 224, 224, 3), np.float32)

    def ours() -> np.ndarray:
        return np.asarray(apply(network, pixels))

    first = first_call(ours)
    import torch_features

    theirs = functools.partial(torch_features.vgg16(network), pixels)
    assert_allclose(theirs(), first.result, atol=1e-3 * first.result.max())
    name, flop = f"VGG-16, batch of {images}", 30.7e9 * images
    return compare(name, ours, {CHANNELS_LAST: theirs}, first, images, "images", flop, repeats=2)


SMALL = {
    predictivity: 60,
    decoder_fit: 60,
    spatial_loss: 8_000_000,
    maps: 50,
    analysis: 3,
    perceptography: 50,
    biggan: 1,
    vgg16: 1,
}


def rows(size: Size) -> Iterator[Row]:
    for case, count in SMALL.items():
        yield from alone(case, count * SCALE[size])
