"""Time SimCLR steps with the spatial loss beside PyTorch on ready views."""

import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from timing import SCALE, FirstCall, Row, Size, compare, first_call, on_cpu  # first: it sets up JAX

# isort: split
import jax
import numpy as np
from PIL import Image
from safetensors.numpy import load_file

import topojax as tj
from topojax.core.pytree import evolve
from topojax.training.training import Setup

FLOP_A_VIEW = 3 * 3.63e9
"""Forward, and the gradients of inputs and kernels, by direct sums. We need fewer."""


def write_photos(folder: Path, count: int) -> None:
    """JPEGs of ImageNet's usual 500 × 375 px, and of about its 100 kB."""
    folder.mkdir()
    rng = np.random.default_rng(0)
    for index in range(count):
        coarse = Image.fromarray(rng.integers(0, 256, (110, 150, 3), np.uint8))
        coarse.resize((500, 375), Image.Resampling.BICUBIC).save(
            folder / f"{index}.jpg", quality=85
        )


def torch_weights(setup: Setup, folder: Path) -> dict[str, np.ndarray]:
    learner = setup.learner(0)
    tj.save_model(tj.TDANN.of(learner.trunk, setup.positions_mm), folder)
    weights = load_file(folder / "tdann.safetensors")
    for index in (0, 2):
        layer = learner.head.layers[index]
        weights[f"head.{index}.weight"] = np.transpose(layer.kernel[...])
        weights[f"head.{index}.bias"] = np.array(layer.bias[...])
    return weights


@functools.cache
def checked_steps(batch_size: int) -> tuple[Callable[[], Any], Callable[[], Any], FirstCall]:
    """Our step and PyTorch's, and our first call. Both sizes use them, so they compile once."""
    with tempfile.TemporaryDirectory() as scratch:
        photos = Path(scratch, "photos")
        write_photos(photos, batch_size)
        config = tj.TrainConfig.of(images=photos, batch_size=batch_size, learning_rate=0.01)
        setup = Setup(config)
        batch = setup.photos.read(range(batch_size), setup.side)
        weights = torch_weights(setup, Path(scratch, "start"))

    # With one neighbourhood to draw from, both sides must find the same loss and gradient.
    single = {k: evolve(each, units=each.units[:1]) for k, each in setup.neighbourhoods.items()}
    setup.neighbourhoods = single
    state, fixed = setup.begin(0)
    views = np.asarray(jax.jit(setup.trainer.views)(state, fixed, batch.arrays))

    def ours() -> list[np.ndarray]:
        """From 8-bit images on the host. PyTorch's views are ready, and on the device."""
        nonlocal state
        state, metrics = setup.step(state, fixed, batch)
        return jax.device_get([metrics["loss"], metrics["gradient_norm"]])

    first = first_call(ours)
    from torch_training import training_step

    groups = config.spatial_groups
    hoods = [(np.int64(one.units.repeat(groups, 0)), one.positions_mm) for one in single.values()]
    theirs = training_step(weights, views, hoods)
    # On a CPU, PyTorch's own gradient is 0.2% from what it finds in float64.
    np.testing.assert_allclose(theirs(), first.result, rtol=5e-3 if on_cpu() else 0.1)
    return ours, theirs, first


def rows(size: Size) -> Iterator[Row]:
    batch_size, steps = 8 if on_cpu() else 256, SCALE[size]
    ours, theirs, first = checked_steps(batch_size)
    baseline = "channels-last PyTorch" if on_cpu() else "compiled bfloat16 PyTorch"
    images = steps * batch_size
    yield from compare(
        f"training, {steps} × {batch_size} images at 224 px",
        lambda: [ours() for _ in range(steps)],
        {baseline: lambda: [theirs() for _ in range(steps)]},
        first, images, "images", 2 * images * FLOP_A_VIEW, repeats=3 if steps == 1 else 1,
    )  # fmt: skip
