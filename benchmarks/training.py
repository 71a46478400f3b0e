"""Time SimCLR steps with the spatial loss beside PyTorch on ready views, and from JPEG files."""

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
from topojax.training.curves import read_curves
from topojax.training.training import Setup

FLOP_A_VIEW = 3 * 3.63e9
"""Forward, and the gradients of inputs and kernels, by direct sums. We need fewer."""

Step = Callable[[], Any]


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
def checked_steps(batch_size: int) -> tuple[Step, dict[str, Step], FirstCall]:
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
    best = "channels-last PyTorch" if on_cpu() else "compiled bfloat16 PyTorch"
    names = (best, "float32 PyTorch")
    theirs = {name: training_step(weights, views, hoods, name == best) for name in names}
    for step in theirs.values():
        # On a CPU, PyTorch's own gradient is 0.2% from what it finds in float64.
        np.testing.assert_allclose(step(), first.result, rtol=5e-3 if on_cpu() else 0.1)
    return ours, theirs, first


def rate_from_files(batch_size: int) -> float:
    """Images a second over the second half of a short run."""
    timed = 5 if on_cpu() else 100
    with tempfile.TemporaryDirectory() as scratch:
        write_photos(photos := Path(scratch, "photos"), 4 * batch_size)
        sizes = {"batch_size": batch_size, "steps": 2 * timed, "log_every": timed}
        config = tj.TrainConfig.of(images=photos, learning_rate=0.01, **sizes)
        (folder,) = tj.train(config, Path(scratch, "run"))
        return read_curves(folder / "curves.csv")["images_per_s"].iloc[-1]


def rows(size: Size) -> Iterator[Row]:
    batch_size, steps = 8 if on_cpu() else 256, SCALE[size]
    ours, theirs, first = checked_steps(batch_size)
    images = steps * batch_size

    def repeated(step: Step) -> Step:
        return lambda: [step() for _ in range(steps)]

    compared = compare(
        f"training, {steps} × {batch_size} images at 224 px",
        repeated(ours), {name: repeated(step) for name, step in theirs.items()},
        first, images, "images", 2 * images * FLOP_A_VIEW, repeats=3 if steps == 1 else 1,
    )  # fmt: skip
    yield from compared
    if size == "large":
        took_s = images / rate_from_files(batch_size)
        ratio = compared[0].seconds / took_s
        yield Row("training from JPEG files", took_s, "our step alone", ratio, images, "images")
