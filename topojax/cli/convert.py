"""`topojax convert`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from topojax_hardware.files import new_entries

app = typer.Typer()


@app.command(
    epilog="Example: topojax convert model_final_checkpoint_phase199.torch --positions positions "
    "--out models/released"
)
def convert(
    checkpoint: Annotated[str, typer.Argument(help="The TDANN's PyTorch checkpoint.")],
    positions: Annotated[
        Path, typer.Option(help="The folder with its layer1.0 to layer4.1, as .npz or .pkl.")
    ],
    out: Annotated[Path, typer.Option(help="A folder for the model. Nothing is overwritten.")],
    scale: Annotated[
        Literal["macaque", "stored"] | None,
        typer.Option(help="For sheets not at macaque scale: convert human ones, or keep them."),
    ] = None,
) -> None:
    """Turn a released TDANN and its position files into a model that every command takes."""
    from topojax.models.files import POSITIONS, WEIGHTS, save_model
    from topojax.models.released import load_released, released_neighbourhoods
    from topojax.training.neighbourhood_files import NEIGHBOURHOODS, save_neighbourhoods

    with new_entries(out, [POSITIONS, NEIGHBOURHOODS, WEIGHTS]) as scratch:
        model = load_released(checkpoint, positions, scale)
        save_neighbourhoods(released_neighbourhoods(positions), scratch)
        save_model(model, scratch)
    print(f"Model: {out}. Use it with --model {out}")
