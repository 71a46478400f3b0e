"""`topojax-rig ledger`."""

from pathlib import Path
from typing import Annotated

import typer

from topojax_hardware.cli_options import RigPath, Source, Which, open_program
from topojax_hardware.ledger import Ledger
from topojax_hardware.rig import Rig

app = typer.Typer(
    help="Keep count of the charge that each electrode of an implant has passed.",
    epilog="Example: topojax-rig ledger show implant.json",
    no_args_is_help=True,
)

LedgerPath = Annotated[Path, typer.Argument(metavar="LEDGER", help="One JSON file an implant.")]


@app.command(epilog="Example: topojax-rig ledger start implant.json --rig rig.toml")
def start(path: LedgerPath, rig: Annotated[Path, typer.Option(help="A rig file.")]) -> None:
    """Write an empty ledger for the rig's array."""
    Ledger.start(path, Rig.load(rig))
    print(f"Wrote {path}")


@app.command(
    epilog="Example: topojax-rig ledger add implant.json bundle --session 2026-03-02 --trains 412"
)
def add(
    path: LedgerPath,
    source: Source,
    session: Annotated[str, typer.Option(help="A name for the session, such as its date.")],
    trains: Annotated[int, typer.Option(help="Stimulated trials, with those that were aborted.")],
    condition: Which = None,
    rig: RigPath = None,
) -> None:
    """Record one condition's trains in one session. Doing so again changes nothing."""
    program = open_program(source, rig, condition)
    print("Added." if Ledger.add(path, program, session, trains) else "It is there already.")
    show(path)


@app.command(epilog="Example: topojax-rig ledger show implant.json")
def show(path: LedgerPath) -> None:
    """List the cumulative charge of each channel of the array map."""
    ledger = Ledger.load(path)
    print(f"Sessions: {len({entry.session for entry in ledger.entries})}")
    for channel, charge_uc in ledger.totals_uc.items():
        print(f"  channel {channel}: {charge_uc:.6g} µC")
