"""`topojax array`."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer

from topojax.core.text import aligned, printable
from topojax_hardware import InputError
from topojax_hardware.arrays import GRID_NUMBERING, ArrayMap, grid_side, load_array, load_arrays
from topojax_hardware.files import new_file, to_json

app = typer.Typer()

PICTURES = (".png", ".pdf", ".svg")
MAX_COLUMNS = 32


@app.command(epilog="Example: topojax array implant.cmp --out wiring.png")
def array(
    source: Annotated[
        str,
        typer.Argument(metavar="FILE", help="A Blackrock .cmp, a CSV, or a grid: 8x8 or 10x10."),
    ],
    name: Annotated[
        str | None,
        typer.Option("--array", help="One array of a file that holds several.", metavar="NAME"),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the electrodes as JSON.")] = False,
    out: Annotated[
        Path | None, typer.Option(help="A new .png, .pdf or .svg for a drawing.")
    ] = None,
) -> None:
    """Print and draw an array's wiring: which channel is where."""
    maps = list(load_arrays(source).values()) if name is None else [load_array(source, name)]
    if out is not None:
        _draw(maps, out)
    numbering = {"numbering": GRID_NUMBERING} if grid_side(source) else {}
    if as_json:
        electrodes = [
            {**msgspec.structs.asdict(electrode), "array": each.name}
            for each in maps
            for electrode in each.electrodes
        ]
        typer.echo(to_json({**numbering, "electrodes": electrodes}), nl=False)
        return
    print(*map(_as_text, maps), *numbering.values(), sep="\n\n")
    if len(maps) > 1:
        print("\nThe map does not say where these arrays lie relative to each other.")
    if out is not None:
        print(f"\nWrote {out}")


def _draw(maps: list[ArrayMap], out: Path) -> None:
    if out.suffix.lower() not in PICTURES:
        raise InputError(f"--out is {out}. End the name in one of {', '.join(PICTURES)}.")
    with new_file(out) as scratch:
        from topojax.viz.wiring import wiring_figure

        wiring_figure(maps).savefig(scratch, bbox_inches="tight")


def _as_text(array_map: ArrayMap) -> str:
    """Channels as they lie, with y upwards; or a list, if they form no grid."""
    channels = dict(zip(array_map.positions_mm, array_map.channels, strict=True))
    xs, ys = (sorted(set(axis)) for axis in zip(*channels, strict=True))
    if len(xs) > MAX_COLUMNS or len(xs) * len(ys) > 4 * len(channels):
        rows = [["channel", "x (mm)", "y (mm)"]]
        rows += [[str(channel), f"{x:g}", f"{y:g}"] for (x, y), channel in channels.items()]
    else:
        rows = [["y (mm)", *[""] * len(xs)]]
        rows += [[f"{y:g} |", *(str(channels.get((x, y), ".")) for x in xs)] for y in ys[::-1]]
        rows += [["", *["---"] * len(xs)], ["x (mm)", *(f"{x:g}" for x in xs)]]
    return "\n".join(
        [f"{printable(array_map.name)}: {len(channels)} channels", *aligned(rows, str.rjust)]
    )
