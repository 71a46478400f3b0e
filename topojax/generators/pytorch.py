"""Any PyTorch generator as a `Generator`. PyTorch is imported only here, and only on use."""

import functools
import hashlib
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import einops
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from topojax.core.checks import Array, check_key, float_type, floats, instance, one_of, whole
from topojax.core.pytree import assign, is_traced, pytree, static
from topojax_hardware import InputError

LAYOUTS = ("NCHW", "NHWC")
RGB_CHANNELS = {"RGB": [0, 1, 2], "BGR": [2, 1, 0], "grey": [0, 0, 0]}
SAMPLED_AT_ONCE = 256
TRIAL_IMAGES = 4
GREY_LEVEL = 1 / 255
SKETCH_SIZE = 17  # a prime, so that each sum takes pixels of every place and colour

# A module need not be safe for threads, two adapters can share one, and each call uses every core.
_ONE_CALL_AT_A_TIME = threading.RLock()


@dataclass(frozen=True, eq=False)
class _Network:
    """The PyTorch side, on NumPy arrays. To `jit` and to caches, it equals only itself."""

    draw: Callable[[Any], Any]
    sample: Callable[[int, int], Any]
    latent_size: int
    output_range: tuple[float, float]
    layout: str
    channels: str
    batch_size: int

    def latents(self, count: int, key_data: Array) -> np.ndarray:
        """In blocks with a seed each, so that a larger sample starts with a smaller."""
        import torch

        blocks = -(-count // SAMPLED_AT_ONCE)
        seeds = np.random.SeedSequence(np.asarray(key_data)).generate_state(blocks).tolist()
        with _ONE_CALL_AT_A_TIME, torch.no_grad():
            drawn = [_array(self.sample(seed, SAMPLED_AT_ONCE)) for seed in seeds]
        for block in drawn:
            floats("The result of sample", block, f"{SAMPLED_AT_ONCE}, {self.latent_size}")
        return np.concatenate(drawn)[:count]

    def unclipped(self, latents: Any) -> Any:
        """Tensors in and out: `(n, height, width, 3)` RGB, with `output_range` as 0 to 1."""
        import torch

        if isinstance(self.draw, torch.nn.Module):
            latents = latents.to(next(self.draw.parameters(), latents))
        output, rgb = self.draw(latents), RGB_CHANNELS[self.channels]
        instance("The network's output", output, torch.Tensor, "a function that returns a tensor")
        wanted = {"N": len(latents), "C": max(rgb) + 1}
        sizes = dict(zip(self.layout, output.shape, strict=False))
        if output.ndim != 4 or not wanted.items() <= sizes.items():
            raise InputError(
                f"For {len(latents)} latents the network gave shape {tuple(output.shape)}, which "
                f"is not {self.channels} in the layout {self.layout}. Correct layout or channels."
            )
        low, high = self.output_range
        images = einops.rearrange(output, f"{' '.join(self.layout)} -> N H W C")[..., rgb]
        return (images.float() - low) / (high - low)

    def images(self, latents: Array) -> np.ndarray:
        import torch

        with _ONE_CALL_AT_A_TIME, torch.no_grad():
            parts = [_array(self.unclipped(rows).clamp(0, 1)) for rows in self._batches(latents)]
        return np.concatenate(parts)

    def pull_back(self, latents: Array, slopes: Array) -> np.ndarray:
        """Each batch is drawn again, so that only one batch's graph is ever in memory."""
        import torch

        parts = []
        with _ONE_CALL_AT_A_TIME, torch.enable_grad():
            for rows, slope in zip(self._batches(latents), self._batches(slopes), strict=True):
                images = self.unclipped(rows.requires_grad_()).clamp(0, 1)
                parts.append(_array(torch.autograd.grad(images, rows, slope.to(images))[0]))
        return np.concatenate(parts)

    def _batches(self, array: Array) -> Any:
        import torch

        rows, starts = np.asarray(array), range(0, len(array), self.batch_size)
        return (torch.tensor(rows[start : start + self.batch_size]) for start in starts)


def _array(values: Any) -> np.ndarray:
    import torch

    return torch.as_tensor(values).detach().to("cpu", torch.float32).numpy()


@pytree
class TorchGenerator:
    """A PyTorch module or function from `(n, latent_size)` tensors to images, with its gradient.

    Do not change its weights afterwards: make a new `TorchGenerator` for new weights.

    Args:
        output_range: The network's values for black and white. Values beyond them are clipped.
        layout: The order of the output's axes.
        channels: The order of its colours.
        sample: `sample(seed, count)` draws latents from the prior; a standard normal by default.
        batch_size: The most images in one call to the network.
        identity: What tells this generator from others in saved files. By default, a digest of
            four of its images.
    """

    digest: Float[Array, "32"]
    """`identity` as numbers, since a fingerprint reads only a pytree's arrays."""
    identity: str = static()
    latent_size: int = static()
    image_shape: tuple[int, ...] = static()
    has_gradient: bool = static()
    network: _Network = static()

    def __init__(
        self,
        network: Callable[[Any], Any],
        latent_size: int,
        *,
        output_range: tuple[float, float],
        layout: Literal["NCHW", "NHWC"],
        channels: Literal["RGB", "BGR", "grey"],
        sample: Callable[[int, int], Any] | None = None,
        batch_size: int = 8,
        identity: str | None = None,
    ) -> None:
        def normal(seed: int, count: int) -> np.ndarray:
            return np.random.default_rng(seed).normal(size=(count, latent_size))

        instance("network", network, Callable, "a torch.nn.Module, or a function of a tensor")
        instance("sample", sample or normal, Callable, "a function of (seed, count)")
        instance("identity", identity, str | None, "a name")
        one_of("layout", layout, LAYOUTS)
        one_of("channels", channels, RGB_CHANNELS)
        low, high = floats("output_range", output_range, "2").tolist()
        if low >= high:
            raise InputError(f"output_range is {output_range}. Give (black, white), as in (-1, 1).")
        latent_size, batch_size = whole("latent_size", latent_size), whole("batch_size", batch_size)
        wrapped = _Network(
            network, sample or normal, latent_size, (low, high), layout, channels, batch_size
        )
        images, has_gradient = _try_out(wrapped)
        identity = identity or _identity(images)
        digest = np.frombuffer(hashlib.sha256(identity.encode()).digest(), np.uint8)
        assign(self, digest=digest.astype(np.float32), identity=identity, latent_size=latent_size)
        assign(self, image_shape=images.shape[1:], has_gradient=has_gradient, network=wrapped)

    def sample(self, key: jax.Array, count: int) -> Float[Array, "count latent"]:
        check_key(key)
        draw = functools.partial(self.network.latents, whole("count", count))
        if not is_traced(data := jax.random.key_data(key)):
            return draw(data).astype(float_type())
        return _call_back(draw, (count, self.latent_size), data).astype(float_type())

    def __call__(self, latents: Float[Array, "n latent"]) -> Float[jax.Array, "n height width 3"]:
        rows = floats("latents", latents, f"n, {self.latent_size}")
        # Callbacks run in threads of their own, which do not see `jax.enable_x64`.
        images = _draw(self.network, self.image_shape, self.has_gradient, rows.astype(np.float32))
        return images.astype(rows.dtype)


def with_split_latents(network: Callable[[Any, Any, Any], Any], class_count: int) -> Any:
    """A module, so that the adapter still finds the network's device and its batch norms."""
    import torch

    class Split(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.network = network

        def forward(self, latents: Any) -> Any:
            return network(latents[:, :class_count], latents[:, class_count:-1], latents[:, -1])

    return Split()


def _call_back(function: Any, shape: tuple[int, ...], *arrays: Array) -> jax.Array:
    result = jax.ShapeDtypeStruct(shape, jnp.float32)
    return jax.pure_callback(function, result, *arrays, vmap_method="sequential")


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2))
def _draw(network: _Network, shape: tuple[int, ...], has_gradient: bool, latents: Array) -> Any:
    return _call_back(network.images, (len(latents), *shape), latents)


def _forward(network: _Network, shape: Any, has_gradient: bool, latents: Array) -> Any:
    if not has_gradient:
        raise InputError(
            "The PyTorch network's images have no gradient. Take torch.no_grad(), detach() and "
            "conversions to integers out of it."
        )
    return _draw(network, shape, has_gradient, latents), latents


def _backward(network: _Network, shape: Any, has_gradient: bool, latents: Any, slopes: Any) -> Any:
    return (_call_back(network.pull_back, latents.shape, latents, slopes),)


_draw.defvjp(_forward, _backward)


def _try_out(network: _Network) -> tuple[np.ndarray, bool]:
    """A few images, and whether they have a gradient. In a callback, errors would be obscure."""
    import torch

    if isinstance(network.draw, torch.nn.Module) and any(
        part.training and getattr(part, "track_running_stats", False)
        for part in network.draw.modules()
    ):
        raise InputError(
            "The network's batch norm would change with every image. Call eval() on it."
        )
    latents = network.latents(TRIAL_IMAGES, np.zeros(2, np.uint32))
    images = floats("The network's output", network.images(latents))
    with _ONE_CALL_AT_A_TIME, torch.enable_grad():
        first = torch.tensor(latents[:1], requires_grad=True)
        alone = network.unclipped(first)
        slope = alone.requires_grad and torch.autograd.grad(alone.sum(), first, allow_unused=True)
    again = _array(alone)
    if np.mean(np.abs(again - 0.5) > 0.6) > 0.1:
        low, high = network.output_range
        least, most = low + (high - low) * np.array([again.min(), again.max()])
        raise InputError(
            f"output_range is ({low:g}, {high:g}), but the network gives {least:.3g} to "
            f"{most:.3g}. Give its values for black and white."
        )
    if np.mean((again.clip(0, 1) - images[0]) ** 2) > GREY_LEVEL**2:
        raise InputError(
            "The network drew two different images for one latent. Call eval() on it, and make "
            'its noise constant (noise_mode="const" in a StyleGAN).'
        )
    return images, bool(slope) and slope[0] is not None


def _identity(images: np.ndarray) -> str:
    """Changes if the images change by a grey level or more, and rarely with float32's rounding."""
    values = images.ravel() * np.random.RandomState(0).standard_normal(images.size)
    sums = np.bincount(np.arange(images.size) % SKETCH_SIZE, values)
    levels = np.rint(sums * (SKETCH_SIZE / images.size) ** 0.5 / GREY_LEVEL).astype(int)
    return hashlib.sha256(f"{images.shape}{levels.tolist()}".encode()).hexdigest()[:16]
