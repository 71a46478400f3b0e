"""`topojax train`."""

import typer

app = typer.Typer()
