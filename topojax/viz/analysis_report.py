"""The files of an analysis: its numbers, a page, and two figures."""

from pathlib import Path

import numpy as np

from topojax.analysis import wording
from topojax.analysis.planned import find_condition, load_plan
from topojax.analysis.results import Analysis
from topojax.data.images import read_images
from topojax.viz import behaviour
from topojax.viz.page import write_page
from topojax_hardware.files import PathLike, new_entries, sha256_of, to_json
from topojax_hardware.plan import plan_file

FILES = ("analysis.json", "report.html", "figure3.png", "figure4.png")
EXAMPLE_SITES = 3
IMAGE_SIZE = 256


def write_analysis(folder: PathLike, analysis: Analysis, plan: PathLike | None = None) -> None:
    """Write `FILES`. With the path of the analysis's `plan`, figure 4 shows its images."""
    with new_entries(folder, FILES) as scratch:
        images, notes = ({}, []) if plan is None else _example_images(analysis, plan_file(plan))
        figures = {
            "figure3": behaviour.predictions_figure(analysis),
            "figure4": behaviour.effects_figure(analysis, images),
        }
        for name, figure in figures.items():
            figure.savefig(scratch / f"{name}.png", dpi=200, metadata={"Software": None})
        if len(analysis.sites) > 1:
            figures["curves"] = behaviour.all_curves(analysis.sites[: behaviour.MAX_NAMED_SITES])
        (scratch / "analysis.json").write_bytes(to_json(analysis))
        write_page(
            scratch / "report.html",
            "analysis.html.jinja",
            figures,
            analysis=analysis,
            wording=wording,
            notes=wording.notes(analysis) + notes,
            has_images=bool(images),
            most_curves=behaviour.MAX_NAMED_SITES,
        )


def _example_images(
    analysis: Analysis, path: Path
) -> tuple[dict[str, dict[int, np.ndarray]], list[str]]:
    """The first, middle and last image of the best predictions, and why any is not shown."""
    plan, images, notes = load_plan(path), {}, []
    names = list(dict.fromkeys(site.name for site in behaviour.by_prediction(analysis)))
    for name in names[:EXAMPLE_SITES]:
        for sequence in find_condition(plan, name).sequences[:1]:
            count = len(sequence.images)
            picks = sorted({0, count // 2, count - 1}) if count else []
            files = [path.parent / sequence.images[pick] for pick in picks]
            hashes = [sha256_of(file) if file.is_file() else None for file in files]
            if not files or hashes != [sequence.sha256[pick] for pick in picks]:
                notes.append(f"The images of {name!r} are missing beside the plan, or changed.")
                continue
            pictures = read_images(files, IMAGE_SIZE)
            images[name] = {pick + 1: each for pick, each in zip(picks, pictures, strict=True)}
    return images, notes
