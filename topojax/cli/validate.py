"""`topojax validate`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from topojax.cli import options as opt
from topojax_hardware.files import new_entries, save_json, to_json

app = typer.Typer()


def _images(text: str) -> Any:
    return opt.option("Images, each a folder or a zip", text)


@app.command(
    epilog="Example: topojax validate --out runs/validation --caltech caltech101.zip "
    "--floc floc.zip --moeller moeller2017"
)
def validate(
    out: Annotated[Path, typer.Option(help="A folder for the report. Nothing is overwritten.")],
    only: Annotated[
        str | None,
        typer.Option(
            help="Some of afraz2006, afraz2015, rajalingham2019 and moeller2017.",
            metavar="NAMES",
            show_default="all",
        ),
    ] = None,
    caltech: Annotated[
        Path | None, _images("Caltech-101, for afraz2006 and rajalingham2019.")
    ] = None,
    floc: Annotated[Path | None, _images("fLoc, for afraz2015 and moeller2017.")] = None,
    moeller: Annotated[Path | None, _images("Faces/ and Objects/ of moeller2017.")] = None,
    points: Annotated[
        Path | None, typer.Option(help="A folder with the monkeys' digitised points, to plot.")
    ] = None,
    readout: Annotated[
        Literal["ridge", "correlation"],
        typer.Option(help="A ridge regression, or the correlation rule that plans use."),
    ] = "ridge",
    repeats: Annotated[
        int, typer.Option(help="Draws of images, readout and sites. Intervals are over them.")
    ] = 5,
    model: opt.Model = "embedded",
    seed: opt.PlainSeed = 0,
    as_json: opt.Json = False,
) -> None:
    """Repeat published monkey experiments on a model, beside a control with shuffled positions."""
    names = opt.names("--only", only and only.casefold())
    from topojax.core.progress import progress_bars
    from topojax.models.files import load_model
    from topojax.validation import running
    from topojax.validation.digitised import read_digitised
    from topojax.viz.validation import write_report

    monkeys = {} if points is None else read_digitised(points)
    with new_entries(out, ["report.html", "summary.json"]) as scratch, progress_bars():
        found = running.validate(
            load_model(model),
            names,
            caltech=caltech,
            floc=floc,
            moeller=moeller,
            readout=readout,
            repeats=repeats,
            seed=seed,
        )
        found.summary["provenance"]["model"] = model
        save_json(scratch / "summary.json", found.summary)
        write_report(scratch / "report.html", found.summary, monkeys)
    if as_json:
        typer.echo(to_json(found.summary), nl=False)
    else:
        print(f"{found}\nReport: {out / 'report.html'}")
