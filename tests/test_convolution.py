"""The CPU's convolutions and pooling, and their hand-written gradients, against XLA's own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

from topojax.core import convolution
from topojax.core.convolution import convolve, in_cached_groups, upsample_and_convolve
from topojax.core.pooling import max_pool

RNG = np.random.default_rng


def plain(x, kernel, padding=None, stride=1):
    padding = [padding or (len(kernel) // 2,) * 2] * 2
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, padding, None, None, layout)


def doubled(x, kernel):
    return plain(x.repeat(2, 1).repeat(2, 2), kernel)


def assert_same_with_gradients(ours, theirs, *shapes):
    inputs = [RNG(seed).normal(size=shape) for seed, shape in enumerate(shapes)]

    def results(function):
        y, back = jax.vjp(function, *inputs)
        return y, *back(jnp.sin(y))

    # Without XLA's optimisations, which would take most of the time.
    quickly = {"xla_backend_optimization_level": 0}
    both = jax.jit(lambda: (results(ours), results(theirs)), compiler_options=quickly)()
    for found, expected in zip(*both, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize(
    ("images", "kernel", "padding", "stride"),
    [
        ((6, 9, 5), (3, 3, 16, 17), None, 1),  # tiles, on rows that do not fill the last
        ((1, 7, 3), (3, 3, 17, 16), None, 1),  # tiles, in a loop
        ((3, 9, 8), (3, 3, 2, 3), None, 2),
        ((1, 6, 7), (1, 1, 2, 3), None, 2),  # phases that meet no tap
        ((1, 9, 8), (4, 4, 5, 2), (1, 1), 2),  # a last row that no window reaches
        ((2, 6, 5), (4, 4, 2, 3), (2, 1), 1),
    ],
)
def test_convolutions_and_gradients(images, kernel, padding, stride, float64, monkeypatch):
    monkeypatch.setattr(convolution, "CACHED_PIXELS", 90)
    monkeypatch.setattr(convolution, "usable_cores", lambda: 1)
    assert_same_with_gradients(
        lambda *both: convolve(*both, padding, stride),
        lambda *both: plain(*both, padding, stride),
        (*images, kernel[2]),
        kernel,
    )


@pytest.mark.parametrize("on_cpu", [True, False])
def test_upsampling_is_doubling_and_then_convolving(on_cpu, float64, monkeypatch):
    monkeypatch.setattr(convolution, "on_cpu", lambda: on_cpu)
    assert_same_with_gradients(upsample_and_convolve, doubled, (2, 3, 4, 3), (3, 3, 3, 2))


def test_pooling_and_its_gradient(float64):
    def theirs(x):
        padding = ((0, 0), (1, 1), (1, 1), (0, 0))
        return jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)

    def tied(x):
        return x.round() + (x - jax.lax.stop_gradient(x))

    assert_same_with_gradients(lambda x: max_pool(tied(x)), lambda x: theirs(tied(x)), (2, 6, 7, 9))


def test_the_changelogs_way_to_a_directional_derivative(float64):
    x, tangent = RNG(0).normal(size=(2, 1, 4, 4, 2))
    kernel = RNG(1).normal(size=(3, 3, 2, 2))

    def network(x):
        return max_pool(convolve(x, kernel))

    @jax.jit
    def both(x):
        y, pull_back = jax.vjp(network, x)
        (slope,) = jax.vjp(pull_back, y)[1]((tangent,))
        return slope, (network(x + 1e-6 * tangent) - y) / 1e-6

    np.testing.assert_allclose(*both(x), atol=1e-6)


def test_groups_keep_the_images_in_order():
    x, sizes = np.arange(12.0).reshape(6, 2), []
    found = in_cached_groups(lambda rows: sizes.append(len(rows)) or {"y": -rows}, x, 10**9)
    assert sizes == [1]
    np.testing.assert_array_equal(found["y"], -x)


@pytest.mark.parametrize(("side", "size", "stride"), [(2, 3, 1), (4, 3, 2), (1, 3, 1), (5, 3, 2)])
def test_convolutions_of_small_maps(side, size, stride):
    x, kernel = RNG(0).normal(size=(2, side, side, 3)), RNG(1).normal(size=(size, size, 3, 1))
    expected = ndimage.correlate(x, kernel[None, ..., 0], mode="constant")[:, ::stride, ::stride, 1]
    found = jax.jit(lambda *both: convolve(*both, stride=stride))(x, kernel)
    np.testing.assert_allclose(found[..., 0], expected, atol=1e-5)


def test_an_accelerators_padded_channels_change_no_sum(monkeypatch):
    x, kernel = (RNG(0).integers(-1, 2, shape) for shape in ((1, 5, 5, 12), (3, 3, 12, 1)))
    monkeypatch.setattr(convolution, "on_cpu", lambda: False)
    traced = jax.jit(lambda x, k: convolve(x.astype("bfloat16"), k))
    assert "1x5x5x16xbf16" in traced.lower(x, kernel).as_text()
    expected = ndimage.correlate(x, kernel[None, ..., 0], mode="constant")[..., 6]
    np.testing.assert_array_equal(np.float32(traced(x, kernel))[..., 0], expected)


def test_one_traced_convolution_serves_gradients_in_either_argument():
    x, kernel = (np.random.default_rng(0).random(s, "f4") for s in ((1, 5, 5, 2), (3, 3, 2, 2)))

    def twice(convolution):
        def loss(x, kernel):
            return (convolution(convolution(x, kernel), kernel) ** 2).sum()

        return [jax.grad(loss, argument)(x, kernel) for argument in (0, 1, 0)]

    def plain(x, kernel):
        layout = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=layout)

    for found, expected in zip(twice(convolve), twice(plain), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4)
