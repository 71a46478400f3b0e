"""Time the generator and the TDANN, their gradient, and sweeps of an earlier layer."""

from collections.abc import Callable, Iterator
from typing import Any

from timing import SCALE, Row, Size, alone, compare, first_call, on_cpu  # first: it sets up JAX

# isort: split
import jax
import numpy as np

import topojax as tj
from topojax.data.weights import EMBEDDED

IT = "layer4.1"
REPEATS = 2
FLOP_AN_IMAGE = 5.8e9
"""By direct sums, as the stock networks do them. We need fewer, and so can pass the limit."""


def networks() -> tuple[tj.TDANN, Any]:
    model = tj.load_model().in_precision("float32" if on_cpu() else "bfloat16")
    return model, tj.load_generator()


def torch_networks() -> dict[str, Any]:
    import torch_networks as theirs

    name = "channels-last PyTorch" if on_cpu() else "compiled bfloat16 PyTorch"
    stock = theirs.stock(EMBEDDED)
    return {name: stock, f"{name} with our rewrites": theirs.rewritten(*stock)}


def check(
    ours: np.ndarray, baselines: dict[str, Callable[[], np.ndarray]], exact: float, reduced: float
) -> None:
    """Errors must be under a share of the results' size: one for float32, and one for bfloat16."""
    for name, run in baselines.items():
        error = np.linalg.norm(run() - ours) / np.linalg.norm(ours)
        if not error < (exact if on_cpu() else reduced):
            raise AssertionError(f"{name} differs from topojax by {error:.2g} of the results.")


def forward(count: int) -> list[Row]:
    model, generator = networks()
    latents = np.asarray(generator.sample(jax.random.key(0), count))

    def ours() -> np.ndarray:
        return np.asarray(model.respond(generator, latents)[IT])

    first = first_call(ours)
    from torch_networks import responses

    theirs = {name: responses(*pair, latents) for name, pair in torch_networks().items()}
    check(first.result, theirs, 2e-5, 0.1)
    name, flop = f"generator and TDANN, {count:,} images", count * FLOP_AN_IMAGE
    return compare(name, ours, theirs, first, count, "images", flop, REPEATS)


def gradient(count: int) -> list[Row]:
    model, generator = networks()
    latents = np.asarray(generator.sample(jax.random.key(0), count))

    @jax.jit
    def of_energy(model: tj.TDANN, generator: Any, latents: jax.Array) -> jax.Array:
        return jax.grad(lambda rows: (model.respond(generator, rows)[IT] ** 2).sum())(latents)

    def ours() -> np.ndarray:
        return np.asarray(of_energy(model, generator, latents))

    first = first_call(ours)
    from torch_networks import latent_gradients

    theirs = {k: latent_gradients(*pair, latents) for k, pair in torch_networks().items()}
    check(first.result, theirs, 1e-2, 0.8)  # rounding moves a few units across a ReLU's corner
    name, flop = f"gradient to the latent, {count:,} images", 2 * count * FLOP_AN_IMAGE
    return compare(name, ours, theirs, first, count, "images", flop, REPEATS)


def earlier_layer(layer: str, count: int) -> list[Row]:
    model, generator = networks()
    sequences = tj.Sequences.sample(jax.random.key(0), generator, 1 if on_cpu() else 30)
    task = tj.TwoAFC(model, generator, sequences, layer=layer, noise=70, activation_per_hz=0.01)
    places = np.random.default_rng(0).uniform(*task.sheet.bounds_mm, (count, 2))
    sites = tj.Electrical.each(places, current_ua=100.0)

    def ours() -> np.ndarray:
        return np.asarray(tj.sweep(task, sites).delta_auc)

    first = first_call(ours)
    from torch_networks import stimulated_sweep

    (name, stock), (_, rewritten) = torch_networks().items()
    fields = np.asarray(sites.field_hz(task.sheet) * task.activation_per_hz)
    constants = {"direction": np.asarray(task.direction), "noise": np.asarray(task.noise)}
    given = (np.asarray(sequences.latents), layer, fields, constants)
    theirs = {
        f"a forward hook in {name}": stimulated_sweep(*stock, *given, resume=False),
        "PyTorch that resumes too": stimulated_sweep(*rewritten, *given, resume=True),
    }
    check(first.result, theirs, 1e-2, 0.3)
    name = f"sweep of {layer}, {count:,} sites × {task.margins.size} images"
    return compare(name, ours, theirs, first, count, "sites", repeats=REPEATS)


def rows(size: Size) -> Iterator[Row]:
    scale = SCALE[size]
    yield from alone(forward, scale * (7 if on_cpu() else 512))
    yield from alone(gradient, scale * (4 if on_cpu() else 64))  # a plan's step has 4 or 64
    # The first block leaves the most to run again, and so is the hardest case.
    yield from alone(earlier_layer, "layer1.0", 2 * scale)
    if size == "small":
        yield from alone(earlier_layer, "layer3.1", 4)
