"""`topojax analyze`."""

import typer

app = typer.Typer()
