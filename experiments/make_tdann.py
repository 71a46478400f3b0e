"""Make the embedded TDANN again: lay out a trained ResNet-18, and distil it with the spatial loss.

The defaults are for a GPU. Run it again to resume. docs/model-card.md has a short run for a CPU.
"""

import argparse
from pathlib import Path

import jax

import topojax as tj
from topojax.training.curves import read_curves


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="+", help="Caltech-101, then Tiny ImageNet's photos")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--weights", default="timm/resnet18.tv_in1k")
    parser.add_argument("--layout", help="a layout of those weights, if there is one already")
    parser.add_argument("--steps", type=int, default=4805)
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--learning-rate", type=float, default=1e-4)
    parser.add_argument("--alpha", type=float, default=0.25)
    options = parser.parse_args()

    layout = Path(options.layout or options.out / "layout")
    with tj.progress_bars():
        if not (layout / "layout.json").exists():
            trunk, photos = tj.load_resnet(options.weights), tj.open_images(options.photos[0])
            tj.save_layout(tj.lay_out(jax.random.key(0), trunk, photos, image_count=4096), layout)
        config = tj.TrainConfig.of(
            task="distillation", images=options.photos, weights=options.weights, layout=layout,
            steps=options.steps, batch_size=options.batch_size, alpha=options.alpha,
            learning_rate=options.learning_rate,
        )  # fmt: skip
        (model,) = tj.train(config, options.out / "model")
    curves = read_curves(model / "curves.csv").filter(regex="loss|spatial")
    print(curves.round(3).to_string(max_rows=20))


if __name__ == "__main__":
    main()
