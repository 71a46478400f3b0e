"""BigGAN-deep against float64 NumPy and pytorch-pretrained-biggan, and its download."""

import functools
import hashlib
import http.server
import sys
import threading
from unittest import mock

import jax
import numpy as np
import pytest
import scipy.special
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save, save_file

import topojax as tj
from topojax.data.weights import fingerprint
from topojax.generators import biggan, biggan_weights
from topojax.generators.protocol import ClassConditional
from topojax_hardware import InputError

WIDTH, NOISE, CLASSES = 8, 3, 5
# The published configurations: the output channels of each doubling, over the width.
DOUBLINGS = {128: [16, 8, 4, 2, 1], 256: [16, 8, 8, 4, 2, 1], 512: [16, 8, 8, 4, 2, 1, 1]}


def blocks(size):
    """(upsample, inputs, outputs) of each block."""
    pairs = zip([16, *DOUBLINGS[size]], DOUBLINGS[size], strict=False)
    return [block for a, b in pairs for block in [(False, a, a), (True, a, b)]]


@functools.cache
def narrow_weights(size=128):
    """Random tensors under the names and shapes of the public files."""
    rng, tensors = np.random.default_rng(size), {}

    def weight(name, *shape, bias=False):
        matrix = rng.normal(size=(shape[0], np.prod(shape[1:])))
        v = rng.normal(size=matrix.shape[1])
        u = matrix @ v
        u *= 1.5 * len(v) ** 0.5 / (u @ u)  # a norm that keeps the activations' scale
        tensors.update({f"{name}.weight_u": u, f"{name}.weight_v": v})
        tensors[f"{name}.weight_orig"] = matrix.reshape(shape)
        if bias:
            tensors[f"{name}.bias"] = rng.normal(0, 0.1, shape[0])

    def statistics(name, channels):
        tensors[f"{name}.running_means"] = rng.normal(0, 0.3, (51, channels))
        tensors[f"{name}.running_vars"] = rng.uniform(0.5, 1.5, (51, channels))

    weight("gen_z", 256 * WIDTH, 2 * NOISE, bias=True)
    for index, (_, inputs, outputs) in enumerate(blocks(size)):
        layer, wide = f"layers.{index + (index >= 8)}", inputs * WIDTH
        sizes = [wide, *[wide // 4] * 3, outputs * WIDTH]
        for step, side in enumerate([1, 3, 3, 1]):
            statistics(f"{layer}.bn_{step}", sizes[step])
            weight(f"{layer}.bn_{step}.scale", sizes[step], 2 * NOISE)
            weight(f"{layer}.bn_{step}.offset", sizes[step], 2 * NOISE)
            weight(f"{layer}.conv_{step}", sizes[step + 1], sizes[step], side, side, bias=True)
    wide = blocks(size)[8][1] * WIDTH
    for name, share in [("theta", 8), ("phi", 8), ("g", 2)]:
        weight(f"layers.8.snconv1x1_{name}", wide // share, wide, 1, 1)
    weight("layers.8.snconv1x1_o_conv", wide, wide // 2, 1, 1)
    statistics("bn", WIDTH)
    weight("conv_to_rgb", WIDTH, WIDTH, 3, 3, bias=True)
    tensors["layers.8.gamma"] = [0.8]
    tensors |= {"bn.weight": rng.uniform(0.4, 0.8, WIDTH), "bn.bias": rng.normal(0, 0.1, WIDTH)}
    named = {f"generator.{key}": values for key, values in tensors.items()}
    named["embeddings.weight"] = rng.normal(0, 0.5, (NOISE, CLASSES))
    return {key: np.float32(values) for key, values in named.items()}


def numpy_image(tensors, vector, entries):
    """One image in float64, channels first, with the statistics `{entry: weight}`."""
    at = {key.removeprefix("generator."): np.float64(value) for key, value in tensors.items()}

    def weight(name):
        raw = at[f"{name}.weight_orig"]
        return raw / (at[f"{name}.weight_u"] @ raw.reshape(len(raw), -1) @ at[f"{name}.weight_v"])

    def conv(name, x):
        kernel = weight(name)
        padded = np.pad(x, [(0, 0), *[(kernel.shape[-1] // 2,) * 2] * 2])
        windows = np.lib.stride_tricks.sliding_window_view(padded, kernel.shape[2:], (1, 2))
        bias = at.get(f"{name}.bias", np.zeros(1))
        return np.tensordot(kernel, windows, [(1, 2, 3), (0, 3, 4)]) + bias[:, None, None]

    def norm(name, x, gain, shift):
        mean, variance = (
            sum(share * at[f"{name}.running_{table}"][entry] for entry, share in entries.items())
            for table in ("means", "vars")
        )
        return np.maximum((x.T - mean) / np.sqrt(variance + 1e-4) * gain + shift, 0).T

    def pooled(name, x):
        return conv(name, x).reshape(-1, 32, 2, 32, 2).max((2, 4)).reshape(-1, 1024)

    x = (weight("gen_z") @ vector + at["gen_z.bias"]).reshape(4, 4, -1).transpose(2, 0, 1)
    for index, (upsample, _, outputs) in enumerate(blocks(128)):
        if index == 8:
            part = "layers.8.snconv1x1_"
            scores = conv(f"{part}theta", x).reshape(-1, 4096).T @ pooled(f"{part}phi", x)
            mixed = pooled(f"{part}g", x) @ scipy.special.softmax(scores, 1).T
            x = x + at["layers.8.gamma"] * conv(f"{part}o_conv", mixed.reshape(-1, 64, 64))
        layer, y, times = f"layers.{index + (index >= 8)}", x, 1 + upsample
        for step in range(4):
            name = f"{layer}.bn_{step}"
            gain, shift = 1 + weight(f"{name}.scale") @ vector, weight(f"{name}.offset") @ vector
            y = norm(name, y, gain, shift)
            y = conv(
                f"{layer}.conv_{step}", np.kron(y, np.ones((times, times))) if step == 1 else y
            )
        x = y + np.kron(x[: outputs * WIDTH], np.ones((times, times)))
    x = conv("conv_to_rgb", norm("bn", x, at["bn.weight"], at["bn.bias"]))
    return (1 + np.tanh(x[:3]).transpose(1, 2, 0)) / 2


def mix(classes, noise_size, count):
    rng = np.random.default_rng(0)
    weights = np.zeros((count, classes))
    for row in weights:
        row[rng.choice(len(row), 3, replace=False)] = rng.dirichlet([2, 2, 2])
    return weights, rng.normal(size=(count, noise_size))


def cut_normal(noise):
    return scipy.stats.truncnorm.ppf(scipy.stats.norm.cdf(noise), -2, 2)


def assert_unsaturated(images):
    """Black, white or flat images would match whatever the network did."""
    assert np.mean(np.abs(images - 0.5) < 0.49) > 0.9
    assert images.std((1, 2)).min() > 0.02


@pytest.fixture(scope="module")
def weights_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("biggan") / "narrow.safetensors"
    save_file(narrow_weights(), path)
    return path


@pytest.fixture(scope="module")
def narrow(weights_file):
    return tj.load_generator(weights_file)


def test_images_match_numpy(narrow):
    tensors, (weights, noise), truncation = (
        narrow_weights(),
        mix(CLASSES, NOISE, 2),
        np.array([0.4, 0.655]),
    )
    images = np.asarray(jax.jit(lambda g, *a: g(g.latents(*a)))(narrow, weights, noise, truncation))
    z, embedded = truncation[:, None] * cut_normal(noise), weights @ tensors["embeddings.weight"].T
    vectors, entries = np.hstack([z, embedded]), [{20: 1}, {32: 0.75, 33: 0.25}]
    expected = np.stack([numpy_image(tensors, *row) for row in zip(vectors, entries, strict=True)])
    assert_unsaturated(expected)
    np.testing.assert_allclose(images, expected, atol=5e-5)


entry_weights = jax.jit(biggan._entry_weights)


@given(st.integers(-20, 80), st.sampled_from([-1e-6, 0, 1e-6]))
def test_rounding_and_excess_do_not_change_the_statistics(entry, rounding):
    (weights,) = entry_weights(np.float32([entry / 50 + rounding]))
    np.testing.assert_array_equal(weights, np.eye(51)[np.clip(entry, 0, 50)])


def test_samples_are_cut_normals_of_the_classes_asked_for(narrow):
    latents = narrow.sample(jax.random.key(0), 1000, ["1", "4"])
    cut = scipy.stats.truncnorm(-2, 2, scale=0.4)
    assert scipy.stats.kstest(latents[:, :NOISE].ravel(), cut.cdf).pvalue > 0.01
    embeddings = narrow_weights()["embeddings.weight"].T[[1, 4]]
    np.testing.assert_array_equal(
        np.unique(latents[:, NOISE:-1], axis=0), np.unique(embeddings, axis=0)
    )
    np.testing.assert_array_equal(narrow.sample(jax.random.key(0), 3, ["1", "4"]), latents[:3])
    with pytest.raises(InputError, match="'0' to '4'"):
        narrow.sample(jax.random.key(0), 3, ["Faces"])


def test_a_search_within_the_prior_leaves_the_truncation_alone(narrow):
    prior = tj.Prior.fit(narrow)
    assert len(prior.sd) == 2 * NOISE
    assert np.abs(prior.axes[:, -1]).max() < 1e-9


def test_the_embedded_generator_mixes_classes(generator):
    (weights, noise), truncation = mix(99, 32, 3), np.array([0, 0.5, 1.0])
    mean, axes = np.float64(generator.class_mean[...]), np.float64(generator.class_axes[...])
    each_class = mean + np.einsum("nk,ckw->ncw", noise * truncation[:, None], axes)
    expected = (weights[..., None] * each_class).sum(1)
    latents = jax.jit(type(generator).latents)(generator, weights, noise, truncation)
    np.testing.assert_allclose(latents, expected, atol=1e-5)


def test_bad_mixes_are_refused(generator, narrow):
    for each in (generator, narrow):
        assert isinstance(each, ClassConditional)
        (weights, noise), ones = mix(len(each.classes), each.noise_size, 2), np.ones(2)
        for arguments, message in [
            ((2 * weights, noise, ones), "sum to 1"),
            ((weights, noise[:1], ones), "noise has shape"),
            ((weights, noise, -ones), "0 or more"),
        ]:
            with pytest.raises(InputError, match=message):
                each.latents(*arguments)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("generator.layers.11.gamma", np.ones(1), "has 12 layers"),
        ("generator.gen_z.bias", np.ones(7), r"gen_z.bias in .* has shape \(7,\)"),
        ("generator.gen_z.weight_v", np.zeros(2 * NOISE), "over its spectral norm"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, key, value, message):
    save_file(narrow_weights() | {key: np.float32(value)}, tmp_path / "bad.safetensors")
    with pytest.raises(InputError, match=message):
        tj.load_generator(tmp_path / "bad.safetensors")


def test_a_wrong_name_or_digest_is_refused(weights_file):
    with pytest.raises(InputError, match="biggan-deep-512, a weights file"):
        tj.load_generator("biggan-deep-1024")
    with pytest.raises(InputError, match=hashlib.sha256(weights_file.read_bytes()).hexdigest()):
        tj.load_generator(weights_file, sha256="0" * 64)


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The files of a local server that stands in for the host, with tmp_path as the cache."""
    files = {}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = files.get(self.path.removeprefix("/").removesuffix("-pytorch_model.bin"))
            self.send_response(404 if body is None else 200)
            self.end_headers()
            self.wfile.write(body or b"")

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(biggan_weights, "HOST", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr("pooch.os_cache", lambda project: tmp_path)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield files
        server.shutdown()


@pytest.mark.slow
def test_a_download_is_kept_and_checked_on_later_use(served, tmp_path, narrow):
    served["biggan-deep-128"] = good = save(narrow_weights())
    tj.load_generator("BigGAN-deep-128")
    served.clear()
    assert fingerprint(tj.load_generator("biggan-deep-128")) == fingerprint(narrow)
    cached = tmp_path / "biggan-deep-128-pytorch_model.bin"
    served["biggan-deep-128"] = changed = good[:-4] + bytes(4)
    cached.write_bytes(changed)
    with pytest.raises(InputError, match=f"not {hashlib.sha256(good).hexdigest()}. Delete it"):
        tj.load_generator("biggan-deep-128")
    cached.unlink()
    with pytest.raises(InputError, match="has the SHA-256"):
        tj.load_generator("biggan-deep-128")


@pytest.mark.parametrize(
    ("size", "body", "message"),
    [
        (128, lambda good: None, "could not be downloaded .404"),
        (128, lambda good: b"<html>Sign in</html>", "is not biggan-deep-128"),
        (128, lambda good: good[:-100], "is not biggan-deep-128"),
        (256, lambda good: good, "not 5900ef40"),
        pytest.param(512, lambda good: good, "draws 128 px", marks=pytest.mark.slow),
    ],
)
def test_a_bad_download_stays_out_of_the_cache(served, tmp_path, size, body, message):
    served[f"biggan-deep-{size}"] = body(save(narrow_weights()))
    with pytest.raises(InputError, match=message):
        tj.load_generator(f"biggan-deep-{size}")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_gradients_match_finite_differences(weights_file, float64):
    generator = tj.load_generator(weights_file)
    point = [*mix(CLASSES, NOISE, 2), np.array([0.31, 1.2])]
    probe = np.random.default_rng(1).normal(size=(2, 128, 128, 3))
    score = jax.jit(jax.value_and_grad(lambda at, g: (g(g.latents(*at)) * probe).sum()))
    for index, slope in enumerate(score(point, generator)[1]):
        step = 1e-8 * np.random.default_rng(index).normal(size=slope.shape)
        up, down = (
            score([*point[:index], point[index] + sign * step, *point[index + 1 :]], generator)[0]
            for sign in (1, -1)
        )
        np.testing.assert_allclose((up - down) / 2, (slope * step).sum(), rtol=1e-3)


@pytest.mark.slow
def test_the_stimuli_command_takes_a_folder_that_pytorch_saved(topojax, tmp_path, narrow):
    torch = pytest.importorskip("torch")
    (tmp_path / "gan").mkdir()
    tensors = {key: torch.tensor(values) for key, values in narrow_weights().items()}
    # The public files are older than PyTorch's zip format.
    torch.save(tensors, tmp_path / "gan/pytorch_model.bin", _use_new_zipfile_serialization=False)
    status, _ = topojax("stimuli --generator gan --count 3 --out set")
    assert not status
    stimuli = tj.load_stimuli(tmp_path / "set")
    assert stimuli.generator_sha256 == fingerprint(narrow)
    assert stimuli.latents.shape == (3, 2 * NOISE + 1)


@pytest.mark.slow
@pytest.mark.parametrize("size", [128, 256, 512])
def test_full_width_matches_pytorch_pretrained_biggan(size, tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    for module in ("boto3", "botocore", "botocore.exceptions"):  # only its downloads need these
        monkeypatch.setitem(sys.modules, module, mock.Mock())
    peer = pytest.importorskip("pytorch_pretrained_biggan")
    torch.manual_seed(size)
    network = peer.BigGAN(peer.BigGANConfig(output_dim=size, layers=blocks(size)))
    (weights, noise), truncation = mix(1000, 128, 1), 0.655

    def fill_statistics(norm, inputs):
        """Entries that scatter around what this norm sees, so that no layer saturates."""
        variance, mean = torch.var_mean(inputs[0], (0, 2, 3))
        norm.running_means.normal_(0, 0.2).mul_(variance.sqrt()).add_(mean)
        norm.running_vars.uniform_(0.7, 1.4).mul_(variance)

    for module in network.modules():
        if hasattr(module, "running_means"):
            module.register_forward_pre_hook(fill_statistics)
    with torch.no_grad():
        network.embeddings.weight.normal_(0, 0.3)
        network.generator.layers[8].gamma.fill_(1.5)
        network.generator.bn.weight.uniform_(0.6, 1.2)
        network.generator.bn.bias.normal_(0, 0.1)
        # In training mode, a pass first moves each u and v from its random start, then uses them.
        inputs = (torch.tensor(x).float() for x in (truncation * cut_normal(noise), weights))
        expected = network(*inputs, truncation).permute(0, 2, 3, 1).numpy()
    assert_unsaturated((expected + 1) / 2)
    path = tmp_path / "pytorch_model.bin"
    torch.save(network.state_dict(), path, _use_new_zipfile_serialization=size == 128)

    generator = tj.load_generator(path)
    draw = jax.jit(lambda g: 2 * g(g.latents(weights, noise, np.array([truncation]))) - 1)
    error = np.abs(draw(generator) - expected).max()
    generator.layers[8].gamma[...] = np.zeros(1, np.float32)
    without = np.abs(draw(generator) - expected).max()
    print(f"{size} px: SD {expected.std():.2f}, error {error:.1e}, without attention {without:.2f}")
    assert expected.shape == (1, size, size, 3)
    assert error < 1e-3 < without / 10
