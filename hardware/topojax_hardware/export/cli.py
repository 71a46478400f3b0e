"""`export` and `verify`, which `topojax` and `topojax-rig` both have."""

from pathlib import Path
from typing import Annotated

import typer

from topojax_hardware.export import export_bundle, verify_bundle
from topojax_hardware.export.bundle import DEFAULT_TRIALS
from topojax_hardware.export.sheet import RUN_SHEET, summary

app = typer.Typer()


@app.command(epilog="Example: topojax-rig export runs/demo/plan.json --rig rig.toml --out day1")
def export(
    plan: Annotated[Path, typer.Argument(metavar="PLAN", help="A plan.json, or its folder.")],
    rig: Annotated[Path, typer.Option(help="The lab's rig file.")],
    out: Annotated[Path, typer.Option(help="A new or empty folder for the bundle.")],
    condition: Annotated[
        list[str] | None,
        typer.Option(
            help="A condition's name or number. Repeat for more.",
            metavar="NAME",
            show_default="all",
        ),
    ] = None,
    trials: Annotated[
        int, typer.Option(help="For each condition, rounded up to whole balanced mini-blocks.")
    ] = DEFAULT_TRIALS,
    seed: Annotated[int, typer.Option(help="Fixes the order of trials.")] = 0,
) -> None:
    """Write the schedule, images, stimulator programs and task files that a rig runs."""
    manifest = export_bundle(plan, rig, out, conditions=condition or (), trials=trials, seed=seed)
    for block in manifest.blocks:
        print(summary(block))
    for warning in manifest.warnings:
        print(f"Warning: {warning}")
    print(f"Wrote {out}. Start with {out / RUN_SHEET}.")


@app.command(epilog="Example: topojax-rig verify day1")
def verify(
    bundle: Annotated[Path, typer.Argument(metavar="BUNDLE", help="A folder from `export`.")],
) -> None:
    """Check that every file of a bundle is as it was exported."""
    manifest = verify_bundle(bundle)
    print(f"All {len(manifest.files):,} files are as they were exported.")
