"""The PyTorch adapter against torch.autograd, finite differences and a twin written in JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import topojax as tj
from perceptography_toys import CLASS_MEANS, Likes, ToyClasses
from topojax import perceptography as pg
from topojax.core.batches import overlap
from topojax.data.weights import fingerprint
from topojax.generators.pytorch import TorchGenerator
from topojax.models.reference import default_activation_per_hz
from topojax_hardware import InputError
from toys import FEATURES, ToyGenerator, ToyModel

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.slow

LATENT = 6
USUAL = {"output_range": (-1, 1), "layout": "NCHW", "channels": "RGB"}


def make_network(seed=0, *extra):
    """To 3 × 8 × 10 images."""
    torch.manual_seed(seed)
    nn = torch.nn
    return nn.Sequential(
        nn.Linear(LATENT, 80),
        *extra,
        nn.Unflatten(1, (4, 4, 5)),
        nn.SiLU(),
        nn.ConvTranspose2d(4, 3, 4, 2, 1),
        nn.Tanh(),
    )


def wrap(network, **options):
    return TorchGenerator(network, LATENT, **(USUAL | options))


def in_torch(network, latents):
    return (network(latents).permute(0, 2, 3, 1) + 1) / 2


def draws(*shape):
    return np.float32(np.random.default_rng(0).normal(size=shape))


def test_every_stated_format_gives_the_same_images():
    network, latents = make_network(), draws(19, LATENT)
    expected = in_torch(network, torch.tensor(latents)).detach().numpy()
    bytes_bgr = {"output_range": (0, 255), "layout": "NHWC", "channels": "BGR"}
    for generator in (
        wrap(network),
        wrap(lambda z: 255 * in_torch(network, z).flip(3), **bytes_bgr),
    ):
        np.testing.assert_allclose(tj.render(generator, latents), expected, atol=1e-6)
    grey = wrap(lambda z: network(z)[:, 1:2], channels="grey")
    np.testing.assert_allclose(grey(latents), expected[..., [1, 1, 1]], atol=1e-6)


@pytest.mark.parametrize("x64", [False, True])
def test_gradients_under_jit_and_vmap(x64):
    network, latents, probe = make_network(), draws(2, 11, LATENT), draws(11, 8, 10, 3)
    rows = torch.tensor(latents, requires_grad=True)
    sum((in_torch(network, each) * torch.tensor(probe)).sum() for each in rows).backward()
    network.zero_grad()

    def score(latents, generator):
        return (generator(latents) * probe).sum()

    with jax.enable_x64(x64):
        generator = wrap(network)
        slopes = jax.jit(jax.vmap(jax.grad(score), (0, None)))(latents, generator)
        step = 0.01 * draws(11, LATENT)
        change = float(score(latents[0] + step, generator) - score(latents[0] - step, generator))
    np.testing.assert_allclose(slopes, rows.grad, atol=1e-5)
    assert change / 2 == pytest.approx(np.sum(np.asarray(slopes)[0] * step), rel=0.01)
    assert all(weight.grad is None for weight in network.parameters())


def test_threads_share_a_generator_with_large_images():
    network = make_network()
    generator = wrap(lambda z: network(z).repeat(1, 1, 32, 26))
    slope = jax.jit(jax.grad(lambda z, generator: (generator(z) ** 2).mean()))
    jobs = draws(12, 7, LATENT)
    together = list(overlap(lambda z: slope(z, generator), jobs))
    np.testing.assert_array_equal(together, [slope(z, generator) for z in jobs])


def test_samples_come_from_the_users_prior():
    def sample(seed, count):
        return 3 + torch.rand(count, LATENT, generator=torch.Generator().manual_seed(seed))

    generator, key = wrap(make_network(), sample=sample), jax.random.key(4)
    latents = generator.sample(key, 600)
    assert 3 <= latents.min() < latents.max() <= 4
    assert len(np.unique(latents, axis=0)) == 600
    np.testing.assert_array_equal(jax.jit(lambda key: generator.sample(key, 5))(key), latents[:5])
    assert not np.array_equal(generator.sample(jax.random.key(5), 5), latents[:5])


def toy_twin(gain):
    def draw(latents):
        squares = torch.sigmoid(gain * latents).reshape(-1, 4, 4, 3)
        return squares.repeat_interleave(8, 1).repeat_interleave(8, 2)

    return TorchGenerator(draw, FEATURES, output_range=(0, 1), layout="NHWC", channels="RGB")


def test_perceptography_mixes_a_networks_classes_as_it_does_its_twins(tmp_path):
    def draw(class_weights, noise, truncation):
        latents = class_weights @ torch.tensor(CLASS_MEANS) + truncation[:, None] * noise
        squares = torch.sigmoid(ToyClasses().gain * latents).reshape(-1, 4, 4, 3)
        return squares.repeat_interleave(8, 1).repeat_interleave(8, 2)

    stated = {"output_range": (0, 1), "layout": "NHWC", "channels": "RGB"}
    adapter = tj.TorchClassGenerator(draw, ToyClasses.classes, FEATURES, **stated)
    samples = adapter.sample(jax.random.key(0), 300)[:, : len(adapter.classes)]
    assert (samples.max(1) == 1).all() and (samples.sum(1) == 1).all() and samples.any(0).all()
    shown = []
    for name, generator in (("torch", adapter), ("jax", ToyClasses())):
        studio = pg.start(tmp_path / name, pg.Settings(round_trials=48), generator, ToyModel())
        history = pg.run_search(jax.random.key(0), studio, Likes(), max_trials=96)
        assert "optimised" in set(history.pictures["origin"])  # bred by gradient
        shown.append(studio.store.images(history.pictures.index))
    np.testing.assert_allclose(*shown, atol=1.5 / 255)
    with pytest.raises(InputError, match="each once"):
        tj.TorchClassGenerator(draw, ["cat", "cat"], FEATURES, **stated)


def test_different_generators_are_told_apart():
    first, again, other = (wrap(make_network(seed)) for seed in (0, 0, 1))
    swapped = wrap(make_network(), channels="BGR")
    assert fingerprint(first) == fingerprint(again)
    assert len({fingerprint(each) for each in (first, other, swapped)}) == 3
    assert fingerprint(wrap(make_network(1), identity=first.identity)) == fingerprint(first)
    rates = [default_activation_per_hz(ToyModel(), toy_twin(gain), "layer4.1") for gain in (1, 3)]
    assert rates[1] > 1.5 * rates[0]


def test_a_search_over_latents_follows_its_twin_in_jax():
    @tj.pytree
    class Twin:
        latent_size = FEATURES

        def sample(self, key, count):
            return adapter.sample(key, count)

        def __call__(self, latents):
            return ToyGenerator()(jnp.asarray(latents))

    adapter, model = toy_twin(ToyGenerator().gain), ToyModel()
    sequences = tj.Sequences.sample(jax.random.key(0), adapter, 2)
    start = tj.Electrical.each([[5.0, 5.0]], current_ua=80.0)
    ours, twin = (
        tj.optimize(tj.TwoAFC(model, each, sequences), start, over="latents", steps=5)
        for each in (adapter, Twin())
    )
    climb = ours.path["objective"][0]
    assert climb[-1] > climb[0] + 0.01
    np.testing.assert_allclose(climb, twin.path["objective"][0], atol=1e-3)


@pytest.mark.parametrize(
    ("network", "options", "message"),
    [
        (make_network(), {"layout": "NHWC"}, "is not RGB in the layout NHWC"),
        (make_network(), {"output_range": (1, -1)}, "black, white"),
        (lambda z: 100 * make_network()(z), {}, "but the network gives"),
        (lambda z: make_network()(z) / 0 * 0, {}, "finite"),
        (lambda z: (make_network()(z),), {}, "is a tuple"),
        (make_network(0, torch.nn.Dropout()), {}, "Call eval"),
        (make_network(0, torch.nn.BatchNorm1d(80)), {}, "Call eval"),
        (make_network(), {"sample": lambda seed, count: np.zeros((count, 2))}, "result of sample"),
    ],
)
def test_a_network_unlike_its_description_is_refused(network, options, message):
    with pytest.raises(InputError, match=message):
        wrap(network, **options)


def test_a_network_without_a_gradient_draws_but_is_not_differentiated():
    network, latents = make_network(), draws(2, LATENT)
    generator = wrap(lambda z: network(z.detach()))
    np.testing.assert_array_equal(generator(latents), wrap(network)(latents))
    with pytest.raises(InputError, match="no gradient"):
        jax.grad(lambda z: generator(z).sum())(latents)
