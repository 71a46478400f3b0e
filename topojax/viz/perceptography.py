"""The report on perceptography searches: a page, its figures and its numbers."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from topojax.core.progress import track
from topojax.perceptography.analysis.inference import Found
from topojax.perceptography.analysis.reporting import Report
from topojax.viz import perceptography_across, perceptography_search
from topojax.viz import perceptography_words as words
from topojax.viz.page import png_url, write_page
from topojax_hardware.files import save_json

REPORT_FILES = ("report.html", "summary.json", "figures")
STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "legend.frameon": False,
    "lines.markersize": 5,
}


def write_report(folder: Path, report: Report) -> None:
    """Write `REPORT_FILES` in an empty folder."""
    summary, searches = report
    save_json(folder / "summary.json", summary)
    (figures := folder / "figures").mkdir()
    within = [
        _draw(
            figures / f"search-{search.number}",
            words.search_name(results),
            perceptography_search.FIGURES,
            results,
            search,
        )
        for results, search in zip(
            track(summary["searches"], "drawing", len(searches)), searches, strict=True
        )
    ]
    across = [
        _draw(
            figures / f"across-{number}",
            f"{len(results['searches'])} {'simulated ' * results['simulated']}searches",
            perceptography_across.FIGURES,
            results,
            searches,
        )
        for number, results in enumerate(summary["across"], 1)
    ]
    context = {"words": words, "within_urls": within, "across_urls": across}
    write_page(folder / "report.html", "perceptography.html.jinja", {}, **summary, **context)


def _draw(
    stem: Path, title: str, drawers: Sequence[Callable[..., None]], results: Found, source: Any
) -> dict[str, str]:
    """Save each analysis that has data. The page takes the files as URLs, to draw none twice."""
    urls = {}
    for draw in drawers:
        if "needs" not in (found := results[name := draw.__name__]):
            path = stem.with_name(f"{stem.name}-{name.replace('_', '-')}.png")
            with matplotlib.rc_context(STYLE):
                figure = Figure((6.4, 4), layout="constrained")
                draw(figure, found, source)
                figure.suptitle(title, x=0.01, ha="left", fontsize="small", color="#555555")
                figure.savefig(path, dpi=100, metadata={"Software": None})
            urls[name] = png_url(path.read_bytes())
    return urls
