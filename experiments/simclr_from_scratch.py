"""SimCLR from scratch with and without the spatial loss, both tested on images that neither saw.

Run it again to resume. docs/training.md gives the command and what it found.
"""

import argparse
from pathlib import Path
from zipfile import ZipFile

import jax
import numpy as np
from flax import nnx

import topojax as tj
from topojax.models.resnet import ResNet18
from topojax.training.curves import read_curves
from topojax.viz.training import training_curves
from topojax_hardware.files import new_file

HELD_OUT_EVERY = 5
# The paper's SGD idles near chance for its first hundred steps, which a short run cannot spare. The
# milder augmentations are those that SimCLR is usually given for small images.
SHORT_RUN = {
    "optimizer": "adam",
    "learning_rate": 7e-4,
    "warmup_share": 0.05,
    "temperature": 0.2,
    "min_crop_area": 0.2,
    "colour_jitter": (0.4, 0.4, 0.4, 0.1),
    "blur_probability": 0,
    "checkpoint_every": 50,
}


def split(source: Path, out: Path) -> tuple[Path, Path]:
    """A zip of class folders as two, of which the second has every fifth image."""
    parts = out / "seen.zip", out / "unseen.zip"
    for held_out, part in enumerate(parts):
        if not part.exists():
            with new_file(part) as scratch, ZipFile(source) as old, ZipFile(scratch, "w") as new:
                for index, name in enumerate(tj.open_images(source).names):
                    if (index % HELD_OUT_EVERY == 0) == held_out:
                        new.writestr(name, old.read(name))
    return parts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labelled", type=Path, help="a zip with a folder a class: Caltech-101")
    parser.add_argument("more", type=Path, nargs="*", help="more images to train on")
    parser.add_argument("--layout", required=True, help="from topojax layout --image-size 64")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--batch-size", type=int, default=64)
    options = parser.parse_args()
    seen, unseen = split(options.labelled, options.out)
    recipe = {key: vars(options)[key] for key in ("layout", "steps", "batch_size")}
    recipe |= {"images": [seen, *options.more], **SHORT_RUN}

    models, curves = {}, {}
    for alpha in (0.25, 0):
        (run,) = tj.train(tj.TrainConfig.of(alpha=alpha, **recipe), options.out / f"alpha-{alpha}")
        models[f"α = {alpha}"] = tj.load_model(run)
        curves[f"α = {alpha}"] = read_curves(run / "curves.csv")
    training_curves(curves).savefig(options.out / "curves.png", dpi=110)

    start = ResNet18(nnx.Rngs(jax.random.key(0)))
    models["untrained"] = tj.TDANN.of(start, tj.load_model(options.layout).positions_by_layer)
    right = {}
    for name, model in models.items():
        right[name] = tj.linear_probe(model, tj.open_images(seen), tj.open_images(unseen))
    for name, each in right.items():
        gains = each.astype(float) - right["untrained"]
        margin = 1.96 * gains.std() / np.sqrt(len(gains))
        print(f"{name}: probe {each.mean():.1%}, {gains.mean():+.1%} ± {margin:.1%} over untrained")


if __name__ == "__main__":
    main()
