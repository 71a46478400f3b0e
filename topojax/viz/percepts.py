"""The paper's figures 5 and 9, and a page that holds them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from topojax.generators.protocol import to_8_bit
from topojax.planning.facephenes import Facephenes, PerceptStudy
from topojax.viz import plots
from topojax.viz.page import write_page

TILE_INCHES = 1.2
MAP_INCHES = 4.8


def report_files(shown_count: int) -> list[str]:
    """The page, figure 5, and a figure 9 for each image."""
    return ["report.html", "figure5.png", *(f"figure9-{n + 1}.png" for n in range(shown_count))]


def write_report(folder: Path, study: PerceptStudy) -> None:
    """Write `report_files`."""
    count = len(study.grid.shown)
    page, *names = report_files(count)
    drawn = [figure_5(study), *(figure_9(study, image) for image in range(count))]
    figures = dict(zip(names, drawn, strict=True))
    for name, figure in figures.items():
        figure.savefig(folder / name, dpi=130)
    face_map = describe_localiser(study.summary["localiser"])
    write_page(folder / page, "percepts.html.jinja", figures, face_map=face_map, **study.summary)


def figure_5(study: PerceptStudy) -> Figure:
    """Each image at rising currents, at one site."""
    site, currents_ua = (study.summary["figure_5"][name] for name in ("site", "current_ua"))
    classes = study.summary["images"]["classes"]
    images = np.stack([_row(study.grid, site, image, currents_ua) for image in range(len(classes))])
    x_mm, y_mm = study.grid.site_mm[site]
    figure = _figure(images, f"Simulated percepts at ({x_mm:.1f}, {y_mm:.1f}) mm")
    plots.image_grid(images, classes, _columns(currents_ua), figure)
    return figure


def figure_9(study: PerceptStudy, image: int) -> Figure:
    """One image at sites from high to low face selectivity, beside the map."""
    sites, currents_ua = study.summary["sites"], study.summary["figure_9"]["current_ua"]
    images = np.stack([_row(study.grid, site, image, currents_ua) for site in range(len(sites))])
    title = f"Simulated percepts of image {image + 1}, {study.summary['images']['classes'][image]}"
    figure = _figure(images, title, MAP_INCHES)
    widths = (MAP_INCHES, figure.get_figwidth() - MAP_INCHES)
    left, right = np.ravel(figure.subfigures(1, 2, width_ratios=widths, squeeze=False))
    # The margins keep the colour bar as tall as the map.
    axes = np.ravel(left.subfigures(3, height_ratios=(1, 6, 1), squeeze=False))[1].subplots()
    plots.selectivity_map(axes, study.sheet, study.face_d_prime, "Face selectivity")
    disc = {"boxstyle": "circle,pad=0.2", "facecolor": "w"}
    for number, site_mm in enumerate(study.grid.site_mm, 1):
        axes.text(*site_mm, str(number), size=8, ha="center", va="center", bbox=disc)
    rows = [
        f"{name}\ny = {site['site_mm'][1]:.1f} mm\nd′ = {site['face_d_prime']:.2f}"
        for name, site in zip(study.grid.site_names, sites, strict=True)
    ]
    plots.image_grid(images, rows, _columns(currents_ua), right)
    return figure


def describe_localiser(used: dict[str, Any]) -> str:
    """What was taken for faces and what for the baseline, which only its owner can judge."""
    faces = f"{used['face_images']:,} faces ({', '.join(used['face_categories'])})"
    contrast = f"{faces} against {used['other_images']:,} other images"
    if used["source"] is None:
        return f"{contrast}, all from the generator, since no localiser was given"
    left_out = "".join(f"; {name} is left out" for name in used["left_out"])
    return f"{contrast} ({', '.join(used['other_categories'])}) from {used['source']}{left_out}"


def _row(grid: Facephenes, site: int, image: int, currents_ua: Sequence[float]) -> np.ndarray:
    columns = [grid.currents_ua.index(current) for current in currents_ua]
    return to_8_bit(np.stack([grid.shown[image], *grid.percepts[site, columns, image]]))


def _columns(currents_ua: Sequence[float]) -> list[str]:
    return ["ground truth", *(f"{current:g} µA" for current in currents_ua)]


def _figure(images: np.ndarray, title: str, beside_inches: float = 0) -> Figure:
    rows, columns = images.shape[:2]
    size = (beside_inches + TILE_INCHES * columns + 1.3, TILE_INCHES * rows + 0.7)
    figure = Figure(size, layout="constrained")
    figure.suptitle(title)
    return figure
