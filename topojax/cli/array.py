"""`topojax array`."""

import typer

app = typer.Typer()
