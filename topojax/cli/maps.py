"""`topojax maps`."""

from pathlib import Path
from typing import Annotated

import typer

from topojax.cli import options as opt
from topojax_hardware import InputError
from topojax_hardware.files import new_entries, to_json

MAX_MODELS = 6

app = typer.Typer()


@app.command(epilog="Example: topojax maps --out runs/maps --localiser floc.zip --images photos")
def maps(
    out: Annotated[Path, typer.Option(help="A folder for the report. Nothing is overwritten.")],
    models: Annotated[
        list[str] | None,
        typer.Option(
            "--model",
            help="A folder with a TDANN. Repeat to compare.",
            metavar="PATH",
            show_default="embedded",
        ),
    ] = None,
    localiser: Annotated[
        Path | None,
        typer.Option(
            help="A folder or zip, one subfolder a category, such as fLoc.",
            show_default="generated faces and objects",
        ),
    ] = None,
    images: Annotated[
        Path | None,
        typer.Option(
            help="A folder or zip of held-out photos, for the spatial loss.",
            show_default="generated objects",
        ),
    ] = None,
    seed: opt.PlainSeed = 0,
    as_json: opt.Json = False,
) -> None:
    """Measure models' maps: pinwheels, category patches, smoothness and the spatial loss."""
    names = models or ["embedded"]
    if len(names) > MAX_MODELS:
        raise InputError(f"--model is given {len(names)} times. Compare at most {MAX_MODELS}.")
    from topojax.core.progress import progress_bars
    from topojax.models.files import load_model
    from topojax.training.measuring import measure_maps, save_summary
    from topojax.viz.maps import REPORT_FILES, write_report
    from topojax.viz.maps_table import as_text

    unit_files = [f"units-{number}.nc" for number in range(1, len(names) + 1)]
    with new_entries(out, [*REPORT_FILES, "summary.json", *unit_files]) as scratch, progress_bars():
        loaded = [load_model(name) for name in names]  # a wrong path is refused before any work
        measured = [measure_maps(model, localiser, images, seed) for model in loaded]
        for each, name in zip(measured, unit_files, strict=True):
            each.save_units(scratch / name)
        summary = save_summary(scratch / "summary.json", names, measured)
        write_report(scratch, summary, [each.units for each in measured])
    if as_json:
        typer.echo(to_json(summary), nl=False)
    else:
        print(f"{as_text(summary)}\nReport: {out / 'report.html'}")
