"""`topojax layout`."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any

import typer

from topojax.cli import options as opt
from topojax_hardware import InputError
from topojax_hardware.files import new_entries, to_json

app = typer.Typer()


@app.command(epilog="Example: topojax layout timm/resnet18.tv_in1k --images photos --out my-model")
def layout(
    weights: Annotated[
        str, typer.Argument(help="A ResNet-18: a file, a model's folder or a hub name.")
    ],
    out: Annotated[Path, typer.Option(help="A folder for the model. Nothing is overwritten.")],
    images: Annotated[
        Path | None,
        typer.Option(help="A folder or zip of photos for layers 3 and 4.", show_default="gratings"),
    ] = None,
    image_count: Annotated[
        int | None, typer.Option(help="At most so many of them, at random.", show_default="1000")
    ] = None,
    image_size: Annotated[int, typer.Option(help="The model's input, in pixels a side.")] = 224,
    layers: Annotated[
        str | None,
        typer.Option(
            help="The blocks to swap, such as layer4.0,layer4.1. The rest stay retinotopic.",
            metavar="NAMES",
            show_default="all",
        ),
    ] = None,
    rounds: Annotated[
        int | None, typer.Option(help="Rounds of swaps in each block.", show_default="100")
    ] = None,
    seed: opt.PlainSeed = 0,
    as_json: opt.Json = False,
) -> None:
    """Give a ResNet-18's units positions: retinotopic, then swapped until neighbours are alike."""
    if images is None and image_count is not None:
        raise InputError(f"--image-count {image_count} is for photos. Give --images too.")
    names = opt.names("--layers", layers and layers.lower())
    given: dict[str, Any] = {"layers": names, "image_count": image_count, "rounds": rounds}
    options = {name: value for name, value in given.items() if value is not None}
    from topojax.core.checks import seeded_key
    from topojax.core.progress import progress_bars
    from topojax.data.image_sets import open_images
    from topojax.models.files import load_trunk
    from topojax.training.layout import FILES, lay_out, save_layout
    from topojax.training.photos import MAX_IMAGES

    with new_entries(out, FILES) as scratch, progress_bars():
        key, photos = seeded_key(seed), None if images is None else open_images(images, MAX_IMAGES)
        made = lay_out(key, load_trunk(weights), photos, image_size=image_size, **options)
        sources = {"weights": weights, "photos": photos and photos.source, "seed": seed}
        made = dataclasses.replace(made, summary=made.summary | sources)
        save_layout(made, scratch)

    if as_json:
        typer.echo(to_json(made.summary), nl=False)
        return
    for name, block in made.summary["layers"].items():
        print(f"{name}: {_describe(block)}")
    print(f"Model: {out}")


def _describe(block: dict[str, Any]) -> str:
    if not block["swapped"]:
        return "retinotopic, not swapped"
    text = "spatial loss {loss_before:.3f} → {loss_after:.3f} on {images:,} {stimuli}"
    if block["retinotopy_after"] is not None:
        text += "; retinotopy {retinotopy_before:.2f} → {retinotopy_after:.2f}"
    return text.format(**block)
