"""Self-contained HTML pages. Text is escaped, and figures are embedded."""

import base64
import io
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.axes import Axes
from matplotlib.figure import Figure


def write_page(path: Path, template_name: str, figures: Mapping[str, Any], **context: Any) -> None:
    """Fill a template of this package, which shows `figures` by name with the `figure` macro."""
    loader = jinja2.PackageLoader("topojax.viz", ".")
    pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    urls = {name: _data_url(figure) for name, figure in figures.items()}
    page = pages.get_template(template_name).render(figures=urls, **context)
    path.write_text(page, encoding="utf-8")


def panel(draw: Callable[[Axes], None]) -> Figure:
    """A figure of one plot, sized for a page's grid of panels."""
    figure = Figure((4.8, 4), layout="constrained")
    draw(figure.subplots())
    return figure


def png_url(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()


def _data_url(figure: Figure) -> str:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=130, metadata={"Software": None})
    return png_url(png.getvalue())
