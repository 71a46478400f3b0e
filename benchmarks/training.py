"""Time a SimCLR step with the spatial loss beside PyTorch, and training from JPEG files."""

import argparse
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

from run import ON_CPU, Row, median_seconds, seconds  # first: it sets JAX's use of GPU memory

# isort: split
import jax
import numpy as np
from PIL import Image
from safetensors.numpy import load_file

import topojax as tj
from topojax.core.pytree import evolve
from topojax.training.curves import read_curves
from topojax.training.training import Setup
from topojax_hardware.files import new_file
from torch_training import training_step

BASELINES = {
    "PyTorch float32": {"channels_last": False},
    "PyTorch float32, channels last": {"channels_last": True},
} | (
    {}
    if ON_CPU
    else {"compiled bfloat16 PyTorch": {"channels_last": True, "compiled_bfloat16": True}}
)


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


def compare(config: tj.TrainConfig, scratch: Path, repeats: int) -> Iterator[Row]:
    setup = Setup(config)
    size, groups = setup.layout.image_size, config.spatial_groups
    state, fixed = setup.begin(0)
    batch = setup.photos.read(range(config.batch_size), setup.side)
    views = np.float32(np.random.default_rng(0).random((2 * config.batch_size, size, size, 3)))

    # With one neighbourhood to draw from, both sides must find the same loss and gradient.
    single = {
        name: evolve(each, units=each.units[:1]) for name, each in setup.neighbourhoods.items()
    }
    hoods = [
        (np.int64(each.units.repeat(groups, 0)), each.positions_mm) for each in single.values()
    ]
    checked = evolve(fixed, neighbourhoods=single), views, None, jax.random.key(0)
    ours = jax.jit(setup.trainer.descend)(state, *checked)[1]
    weights = torch_weights(setup, scratch / "start")
    steps = {name: training_step(weights, views, hoods, **how) for name, how in BASELINES.items()}
    for step in steps.values():
        expected = [ours["loss"], ours["gradient_norm"]]
        np.testing.assert_allclose(step(), expected, rtol=2e-3 if ON_CPU else 0.1)

    def our_step() -> None:
        """From 8-bit images on the host. PyTorch's views are ready, and on the device."""
        nonlocal state
        state, metrics = setup.step(state, fixed, batch)
        jax.block_until_ready(metrics)

    first_call_s = seconds(our_step)
    times = median_seconds({"ours": our_step, **steps}, repeats)
    name, rate = f"{config.batch_size} images at {size} px", config.batch_size / times["ours"]
    for baseline in steps:
        yield {
            "name": f"training step, {name}",
            "ratio": times[baseline] / times["ours"],
            "baseline": baseline,
            "images_per_s": rate,
            "first_call_s": first_call_s,
        }
    del steps, state
    (folder,) = tj.train(config, scratch / "run")
    from_files = read_curves(folder / "curves.csv")["images_per_s"].iloc[-1]
    yield {
        "name": f"training from JPEG files, {name}",
        "ratio": from_files / rate,
        "baseline": "our step on one batch",
        "images_per_s": from_files,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="a new JSON file")
    parser.add_argument("--batch-size", type=int, default=8 if ON_CPU else 256)
    parser.add_argument("--layout", default="embedded", help="a model folder, for its image size")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    timed = 5 if ON_CPU else 100
    with new_file(options.out) as result, tempfile.TemporaryDirectory() as scratch:
        write_photos(Path(scratch, "photos"), 4 * options.batch_size)
        config = tj.TrainConfig.of(
            images=Path(scratch, "photos"), layout=options.layout, batch_size=options.batch_size,
            learning_rate=0.01, steps=2 * timed, log_every=timed,
        )  # fmt: skip
        rows = list(compare(config, Path(scratch), options.repeats))
        print(*rows, sep="\n")
        result.write_text(json.dumps(rows, indent=1) + "\n")


if __name__ == "__main__":
    main()
