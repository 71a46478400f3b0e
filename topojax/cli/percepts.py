"""`topojax percepts`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from topojax.cli import options as opt
from topojax_hardware.files import new_entries

app = typer.Typer()


def _option(panel: str, text: str, metavar: str, default: str | bool = False) -> Any:
    return typer.Option(help=text, rich_help_panel=panel, metavar=metavar, show_default=default)


@app.command(epilog="Example: topojax percepts --out runs/percepts --classes panda,rooster")
def percepts(
    out: Annotated[Path, typer.Option(help="A folder for the figures. Nothing is overwritten.")],
    classes: Annotated[
        str | None, _option("Images", "The generator's classes to show.", "NAMES", "random ones")
    ] = None,
    count: Annotated[
        int | None, _option("Images", "Images to show.", "N", "4, or one a class")
    ] = None,
    seed: opt.Seed = 0,
    current: Annotated[
        str | None,
        _option("Perturbation", "Currents in µA, such as 0,50,200.", "NUMBERS", "0 to 1000"),
    ] = None,
    mode: opt.Mode = None,
    site: Annotated[
        str | None, _option("Perturbation", "The site in mm.", "X,Y", "the face patch")
    ] = None,
    localiser: Annotated[
        Path | None,
        _option("Face map", "A folder or zip, one subfolder a category.", "PATH", "generated"),
    ] = None,
    faces: Annotated[
        str | None,
        _option("Face map", "Its categories that are faces.", "NAMES", "adult, child, face(s)"),
    ] = None,
    model: opt.Model = "embedded",
    fit: Annotated[
        int | None, _option("Model", "Fit a decoder on this many generated images.", "N")
    ] = None,
    decoder: Annotated[
        str | None, _option("Model", "The folder of an earlier run with --fit.", "PATH", "embedded")
    ] = None,
) -> None:
    """Picture what a subject may see under stimulation of a face patch. Simulated; no doses."""
    parsed: dict[str, Any] = {
        "classes": opt.names("--classes", classes),
        "faces": opt.names("--faces", faces),
        "currents_ua": None if current is None else opt.numbers("--current", current),
        "site_mm": None if site is None else opt.site("--site", site),
        "mode": mode or "additive",
    }
    from topojax.core.progress import progress_bars
    from topojax.generators.loading import load_generator
    from topojax.models.files import load_model
    from topojax.percepts.decoder import FILE_NAME
    from topojax.planning.facephenes import PerceptOptions, study_percepts
    from topojax.viz.percepts import describe_localiser, report_files, write_report

    options = PerceptOptions(
        **parsed, decoder=decoder, fit=fit, localiser=localiser, count=count, seed=seed
    )
    files = [*report_files(options.shown_count), "summary.json", *([FILE_NAME] if fit else [])]
    with new_entries(out, files) as scratch, progress_bars():
        study = study_percepts(scratch, load_model(model), load_generator(), options)
        write_report(scratch, study)

    summary = study.summary
    print(f"Face map: {describe_localiser(summary['localiser'])}.")
    if fit:
        score, held_out = (summary["decoder"][name] for name in ("held_out_r2", "held_out_images"))
        print(f"Decoder: R² {score:.3f} on {held_out} held-out images. Reuse: --decoder {out}")
    stimulated = summary["sites"][summary["figure_5"]["site"]]
    (x_mm, y_mm), d_prime = stimulated["site_mm"], stimulated["face_d_prime"]
    print(f"Simulated stimulation at ({x_mm:.2f}, {y_mm:.2f}) mm, where face d′ is {d_prime:.2f}.")
    print(f"Report: {out / 'report.html'}")
