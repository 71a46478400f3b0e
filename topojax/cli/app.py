"""The commands and their options. JAX is imported only once one of them runs."""

import logging
from pathlib import Path
from typing import Annotated, Any

import typer

from topojax.cli import (
    analyze,
    array,
    convert,
    lab,
    layout,
    maps,
    perceptography,
    percepts,
    simulate,
    train,
    validate,
)
from topojax.cli import options as opt
from topojax.cli.cluster import shares_work
from topojax.cli.interrupts import prompt_interrupts
from topojax.core.cache import caching
from topojax_hardware import InputError, Limits, __version__
from topojax_hardware.errors import run_command
from topojax_hardware.export import cli as export
from topojax_hardware.rig import Rig

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for _commands in (
    lab,
    array,
    percepts,
    simulate,
    export,
    analyze,
    perceptography,
    layout,
    train,
    maps,
    validate,
    convert,
):
    app.add_typer(_commands.app)

Folder = Annotated[
    Path, typer.Option(help="A folder for the plan and report. Nothing is overwritten.")
]


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def topojax(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Plan brain stimulation in simulation: where, how strongly, and with which images."""


@app.command(epilog="Example: topojax demo --out runs/demo")
def demo(out: Folder, seed: opt.Seed = 0) -> None:
    """Sweep 4,096 sites, optimise site, current and images, and write a plan and a report."""
    from topojax.cli import runs

    runs.demo(out, seed)


@app.command(epilog="Example: topojax sweep --out scan.nc --grid 128 --current 25,50,100")
@shares_work
def sweep(
    out: Annotated[
        Path, typer.Option(help="A new NetCDF file for the scores. Run again to resume.")
    ],
    grid: opt.Grid = None,
    site: Annotated[
        list[str] | None,
        typer.Option(help="A site in mm, in place of the grid. Repeat for more.", metavar="X,Y"),
    ] = None,
    pictures_only: Annotated[
        bool,
        typer.Option(
            "--pictures-only", help="Allow doses above the limits. No plan can hold them."
        ),
    ] = False,
    method: opt.MethodName = "electrical",
    mode: opt.Mode = None,
    current: opt.Current = None,
    frequency: opt.Frequency = None,
    power: opt.Power = None,
    volume: opt.Volume = None,
    images: opt.Images = None,
    levels: opt.Levels = None,
    tuned_to: opt.TunedTo = None,
    sequences: opt.SequenceCount = 8,
    candidates: opt.Candidates = 32,
    reference: opt.ReferenceCount = 210,
    seed: opt.Seed = 0,
    model: opt.Model = "embedded",
    layer: opt.Layer = "layer4.1",
    noise: opt.Noise = None,
    backend: opt.Backend = "xla",
    precision: opt.Precision = "float32",
) -> None:
    """Score every site at every dose. A dose can be a list, such as 25,50,100."""
    doses = opt.doses(
        method, current_ua=current, frequency_hz=frequency, power_mw=power, volume_ul=volume
    )
    if not pictures_only:
        for name, values in doses.items():
            Limits().check_value(name, max(values))
    if site and grid is not None:
        raise InputError(f"--grid {grid} and --site were both given. Give one of them.")
    sites_mm = [opt.site("--site", text) for text in site or ()]
    shown = _images(images, levels, tuned_to, sequences, candidates, reference, seed)
    from topojax.cli import runs

    task = runs.TaskOptions(**shown, layer=layer, noise=noise, backend=backend)
    runs.sweep(out, model, precision, task, runs.Method(method, mode, doses), sites_mm, grid)


@app.command(epilog="Example: topojax optimize --out runs/pair --contacts 2 --charge-budget-nc 25")
@shares_work
def optimize(
    out: Folder,
    over: Annotated[
        str | None,
        typer.Option(
            help="Any of site, current, frequency, power, volume and latents.",
            metavar="NAMES",
            show_default="site, the dose and latents",
        ),
    ] = None,
    grid: opt.Grid = None,
    starts: Annotated[
        int, typer.Option(help="How many of the grid's best sites to climb from.")
    ] = 1,
    contacts: Annotated[int, typer.Option(help="Contacts that fire together.")] = 1,
    steps: Annotated[
        int | None, typer.Option(help="Gradient steps.", show_default="25 with latents, else 150")
    ] = None,
    charge_budget_nc: Annotated[
        float | None,
        typer.Option(
            help="Charge in a phase (170 µs, or the rig's), over all contacts.", show_default="144"
        ),
    ] = None,
    min_spacing_mm: Annotated[
        float, typer.Option(help="The least distance between contacts.")
    ] = 1.2,
    rig: opt.RigFile = None,
    placement: Annotated[
        Path | None,
        typer.Option(help="With --rig: a placement.json. The plan then has the array's channels."),
    ] = None,
    array_at: Annotated[
        str | None,
        typer.Option(
            help="Or state the array's centre in mm, and its turn in degrees.",
            metavar="X,Y,TURN[,mirrored]",
        ),
    ] = None,
    method: opt.MethodName = "electrical",
    mode: opt.Mode = None,
    current: opt.Current = None,
    frequency: opt.Frequency = None,
    power: opt.Power = None,
    volume: opt.Volume = None,
    images: opt.Images = None,
    levels: opt.Levels = None,
    tuned_to: opt.TunedTo = None,
    sequences: opt.SequenceCount = 3,
    candidates: opt.Candidates = 32,
    reference: opt.ReferenceCount = 210,
    seed: opt.Seed = 0,
    model: opt.Model = "embedded",
    layer: opt.Layer = "layer4.1",
    noise: opt.Noise = None,
    backend: opt.Backend = "xla",
    precision: opt.Precision = "float32",
) -> None:
    """Sweep the sites, climb from the best by gradient, and write a plan and a report."""
    doses = opt.doses(
        method, current_ua=current, frequency_hz=frequency, power_mw=power, volume_ul=volume
    )
    if (placement or array_at) and not (rig and bool(placement) != bool(array_at)):
        raise InputError("Give --placement or --array-at, not both, and --rig for the array's map.")
    pose = None if array_at is None else opt.pose("--array-at", array_at)
    lab_rig = None if rig is None else Rig.load(rig)
    for name, values in doses.items():
        if len(values) > 1:
            raise InputError(f"{opt.flag(name)} has {len(values)} values. Give one to start from.")
        (lab_rig.search_limits() if lab_rig else Limits()).check_value(name, values[0])
    everything = ("site_mm", next(iter(doses)), *(() if images else ("latents",)))
    shown = _images(images, levels, tuned_to, sequences, candidates, reference, seed)
    from topojax.cli import runs

    search = runs.SearchOptions(
        perturb=runs.Method(method, mode, doses).at,
        over=everything if over is None else opt.free_values(over),
        grid=runs.grid_side(grid, layer),
        starts=starts,
        contacts=contacts,
        steps=steps,
        charge_budget_nc=charge_budget_nc,
        min_spacing_mm=min_spacing_mm,
        rig=lab_rig,
    )
    task = runs.TaskOptions(**shown, layer=layer, noise=noise, backend=backend)
    runs.optimize(out, model, precision, task, search, runs.Pose(*pose) if pose else placement)


def _images(
    folder: Path | None,
    levels: str | None,
    tuned_to: str | None,
    sequences: int,
    candidates: int,
    reference: int,
    seed: int,
) -> dict[str, Any]:
    if folder is None and levels is not None:
        raise InputError(f"--levels {levels} is for a folder of images. Give --images too.")
    if folder is not None and tuned_to is not None:
        raise InputError(f"--tuned-to {tuned_to} is for generated images. Leave out --images.")
    return {
        "images": folder,
        "levels": None if levels is None else opt.numbers("--levels", levels),
        "tuned_to_mm": None if tuned_to is None else opt.site("--tuned-to", tuned_to),
        "sequences": sequences,
        "candidates": candidates,
        "reference": reference,
        "seed": seed,
    }


def main() -> None:
    logging.basicConfig(format="%(message)s")  # before a library sets a format of its own
    with prompt_interrupts(), caching():
        run_command(app)
