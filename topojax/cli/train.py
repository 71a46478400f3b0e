"""`topojax train`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from topojax.cli import options as opt
from topojax.cli.cluster import joins_processes
from topojax.training.config import TrainConfig
from topojax_hardware.files import new_file

app = typer.Typer()

CURVES_FIGURE = "curves.png"


def _recipe(text: str, default: str | bool = False, **details: Any) -> Any:
    return opt.option("Recipe (over the config's)", text, show_default=default, **details)


@app.command(epilog="Example: topojax train imagenet lfw --seeds 0-4 --out runs/faces")
@joins_processes
def train(
    out: Annotated[Path, typer.Option(help="A new folder, or that of a run to resume.")],
    images: Annotated[
        list[Path] | None, typer.Argument(help="Image folders or zips.", show_default=False)
    ] = None,
    config: Annotated[
        Path | None, typer.Option(help="A TOML file with any of the recipe's keys.")
    ] = None,
    task: Annotated[str | None, _recipe("simclr, supervised or distillation.", "simclr")] = None,
    layout: Annotated[
        str | None,
        _recipe("A model folder, for its positions and image size.", "embedded", metavar="PATH"),
    ] = None,
    weights: Annotated[
        str | None, _recipe("A ResNet-18 to start from: a file, folder or hub name.", "random")
    ] = None,
    seeds: Annotated[str | None, _recipe("One model for each, such as 0-4 or 3,7.", "0")] = None,
    epochs: Annotated[float | None, _recipe("Passes over the images.", "200")] = None,
    steps: Annotated[int | None, _recipe("Batches, in place of epochs.")] = None,
    batch_size: Annotated[int | None, _recipe("Images a step, over all devices.", "512")] = None,
    learning_rate: Annotated[float | None, _recipe("At its peak.", "0.6 for 512 images")] = None,
    alpha: Annotated[float | None, _recipe("The spatial loss's weight.", "0.25")] = None,
    retune: Annotated[
        bool,
        typer.Option("--retune", help="Resume with another rate, gradient limit or precision."),
    ] = False,
) -> None:
    """Train TDANNs by the paper's recipe. Run the same command again to resume."""
    given = {
        "images": images or None,
        "task": task,
        "layout": layout,
        "weights": weights,
        "seeds": seeds,
        "epochs": epochs,
        "steps": steps,
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "alpha": alpha,
    }
    changes = {name: value for name, value in given.items() if value is not None}
    recipe = TrainConfig.load(config, **changes) if config else TrainConfig.of(**changes)
    _run(recipe, out, retune)


def _run(recipe: TrainConfig, out: Path, retune: bool) -> None:
    import jax

    from topojax.core.devices import all_or_none
    from topojax.core.progress import progress_bars
    from topojax.training import training

    leads = jax.process_index() == 0
    with progress_bars() if leads else nullcontext():
        folders = training.train(recipe, out, retune=retune)
    with all_or_none():  # a process that left early would wait only a minute for this one
        for folder in folders if leads else ():
            _report(folder)


def _report(folder: Path) -> None:
    from topojax.training.curves import CURVES, read_curves
    from topojax.viz.training import training_curves

    losses = ""
    if (folder / CURVES).exists():
        curves = read_curves(folder / CURVES)
        if not (folder / CURVES_FIGURE).exists():
            with new_file(folder / CURVES_FIGURE) as scratch:
                training_curves({folder.name: curves}).savefig(scratch, dpi=130)
        task_loss, it_loss = curves.iloc[-1][["task_loss", "spatial_layer4.1"]]
        losses = f": task loss {task_loss:.3f}, spatial loss in IT {it_loss:.3f}"
    print(f"{folder} has finished{losses}. Use it with --model {folder}")
