"""`topojax percepts`."""

import typer

app = typer.Typer()
