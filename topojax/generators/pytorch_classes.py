"""A PyTorch generator with classes, which perceptography can mix."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from topojax.core.checks import Array, instance, positive, whole
from topojax.core.pytree import assign, pytree, static
from topojax.generators.protocol import checked_mix
from topojax.generators.pytorch import TorchGenerator, with_split_latents
from topojax_hardware import InputError


@pytree
class TorchClassGenerator(TorchGenerator):
    """A PyTorch `network(class_weights, noise, truncation)` as a `ClassConditional` generator.

    The three are `(n, class)`, `(n, noise_size)` and `(n,)` tensors, and a latent is all of them
    side by side. The noise is standard normal: the network truncates and scales it.

    Args:
        options: Those of `TorchGenerator`, without `sample`.
    """

    classes: tuple[str, ...] = static()
    noise_size: int = static()
    usual_truncation: float = static()

    def __init__(
        self,
        network: Callable[[Any, Any, Any], Any],
        classes: Sequence[str],
        noise_size: int,
        *,
        usual_truncation: float = 1.0,
        **options: Any,
    ) -> None:
        instance("network", network, Callable, "a torch.nn.Module, or a function of three tensors")
        instance("classes", classes, list | tuple, "a list of names")
        names = tuple(map(str, classes))
        if not 2 <= len(set(names)) == len(names):
            raise InputError(f"classes is {classes!r:.60}. Give two or more names, each once.")
        noise_size = whole("noise_size", noise_size)
        usual = positive("usual_truncation", usual_truncation)

        def sample(seed: int, count: int) -> np.ndarray:
            rng = np.random.default_rng(seed)
            chosen = rng.integers(len(names), size=(count, 1)) == np.arange(len(names))
            return np.c_[chosen, rng.normal(size=(count, noise_size)), np.full(count, usual)]

        size = len(names) + noise_size + 1
        super().__init__(with_split_latents(network, len(names)), size, sample=sample, **options)
        assign(self, classes=names, noise_size=noise_size, usual_truncation=usual)

    def latents(self, class_weights: Array, noise: Array, truncation: Array) -> jax.Array:
        weights, noise, truncation = checked_mix(self, class_weights, noise, truncation)
        return jnp.concatenate([weights, noise, truncation[:, None]], 1)
