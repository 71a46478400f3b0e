"""`topojax layout`."""

import typer

app = typer.Typer()
