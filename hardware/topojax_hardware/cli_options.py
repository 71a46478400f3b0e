"""What the commands share: a plan with its rig, one condition of it, and how they are shown."""

from pathlib import Path
from typing import Annotated

import typer

from topojax_hardware.errors import InputError
from topojax_hardware.export.manifest import MANIFEST, verify_bundle
from topojax_hardware.files import sha256_of
from topojax_hardware.plan import Plan, plan_file
from topojax_hardware.rig import RIG_NAME, Rig
from topojax_hardware.safety import Program, programs

Source = Annotated[
    Path, typer.Argument(metavar="PLAN", help="A plan.json, or a folder from `topojax export`.")
]
RigPath = Annotated[Path | None, typer.Option("--rig", help="A rig file. A bundle has its own.")]
Which = Annotated[
    str | None, typer.Option(help="A condition's name or number, where the plan has several.")
]


def open_plan(source: Path, rig_path: Path | None) -> tuple[Plan, Rig | None]:
    """A plan whose images are intact, and the rig that was given or is in its bundle."""
    if rig_path is None and (source / RIG_NAME).exists():
        rig_path = source / RIG_NAME
    source = plan_file(source)
    rig = None if rig_path is None else Rig.load(rig_path)
    plan = Plan.load(source, rig.limits if rig else None)
    if (source.parent / MANIFEST).exists():
        _check_bundle(source.parent, plan, rig)
    sequences = [sequence for condition in plan.conditions for sequence in condition.sequences]
    hashes = (pair for each in sequences for pair in zip(each.images, each.sha256, strict=True))
    for image, sha256 in dict.fromkeys(hashes):
        if sha256_of(source.parent / image) != sha256:
            raise InputError(f"{image} is not the image that was planned. Copy it again.")
    return plan, rig


def _check_bundle(bundle: Path, plan: Plan, rig: Rig | None) -> None:
    """Its task files keep the timing of the programs that were exported, and of no others."""
    verify_bundle(bundle)
    if rig is not None and rig.path != bundle / RIG_NAME:
        given, exported = (
            [(program.outputs, program.min_interval_ms) for program in programs(plan, each)]
            for each in (rig, Rig.load(bundle / RIG_NAME))
        )
        if given != exported:
            raise InputError(
                f"{rig.path} gives other channels, doses or rests than {bundle} was exported "
                "with. Export again with this rig file."
            )


def open_program(source: Path, rig_path: Path | None, which: str | None) -> Program:
    """One condition's program, made and checked afresh."""
    plan, rig = open_plan(source, rig_path)
    if rig is None:
        raise InputError(f"{source} comes with no rig file. Give your lab's with --rig.")
    made = programs(plan, rig)
    chosen = [program for program in made if which in (None, program.condition.name)]
    chosen = chosen or [program for number, program in enumerate(made, 1) if str(number) == which]
    if len(chosen) != 1:
        names = ", ".join(f"{n} {each.name!r}" for n, each in enumerate(plan.conditions, 1))
        raise InputError(f"Say which one with --condition, by number or name: {names}.")
    return chosen[0]


def describe(program: Program) -> str:
    lines = []
    for output in program.outputs:
        device = program.rig.stimulator.kind
        lines.append(f"  channel {output.channel}, which is {output.device_channel} on {device}")
        lines.append(f"    {'':<16}{'requested':>16}{'delivered':>16}")
        for name, requested in output.requested.settings.items():
            values = (requested, output.delivered.settings[name])
            texts = (
                f"{v:.6g}" if isinstance(v, float) else "-" if v is None else v for v in values
            )
            lines.append("    {:<16}{:>16}{:>16}".format(name, *texts))
    lines.append(f"  Triggers must be at least {program.min_interval_ms:.6g} ms apart.")
    return "\n".join(lines + [f"  Warning: {warning}" for warning in program.warnings])
