"""What each command does, and prints."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from topojax.cli.options import METHODS
from topojax.core.checks import whole
from topojax.core.devices import leads
from topojax.core.progress import progress_bars, stage
from topojax.core.resume import FOLDER, new_results, resumable
from topojax.data.weights import fingerprint
from topojax.generators.loading import load_generator
from topojax.mapping.pose import Pose as Pose
from topojax.models.files import load_model
from topojax.models.resnet import IT
from topojax.models.tdann import Precision
from topojax.percepts import load_decoder
from topojax.perturb import fields
from topojax.perturb.base import Perturbation
from topojax.planning.facephenes import facephenes
from topojax.planning.implant import Implant
from topojax.planning.setup import TaskOptions as TaskOptions
from topojax.planning.setup import set_up
from topojax.planning.study import STUDY_FILES, Study, run_study
from topojax.planning.study import SearchOptions as SearchOptions
from topojax.search import sweeping
from topojax.tasks.two_afc import TwoAFC
from topojax.viz.plots import describe_setting
from topojax.viz.report import REPORT_FILES, write_report
from topojax_hardware.arrays import load_array
from topojax_hardware.files import new_entries
from topojax_hardware.rig import RIG_NAME, write_simulated_rig

DEMO_STEPS = 16
DEMO_ARRAY = "8x8"


class Method(NamedTuple):
    name: str
    mode: str | None
    doses: dict[str, tuple[float, ...]]

    def at(self, sites_mm: Any) -> Perturbation:
        """Candidates with a site axis, and one more for each dose that is a list."""
        doses = {k: values if len(values) > 1 else values[0] for k, values in self.doses.items()}
        mode = {"mode": self.mode} if self.mode else {}
        return getattr(fields, METHODS[self.name][0]).product(sites_mm, **doses, **mode)


def grid_side(given: int | None, layer: str) -> int:
    """Each site on an earlier layer runs the rest of the network, so its grid is coarse."""
    return (64 if layer == IT else 8) if given is None else given


def demo(out: Path, seed: int) -> None:
    images = TaskOptions(sequences=2, candidates=24, reference=168, seed=seed)
    search = SearchOptions(
        perturb=lambda sites_mm: fields.Electrical.each(sites_mm, current_ua=50.0),
        over=("site_mm", "current_ua", "latents"),
        grid=64,
        steps=DEMO_STEPS,
    )
    with new_entries(out, (*REPORT_FILES, RIG_NAME, *STUDY_FILES)) as scratch, progress_bars():
        model, generator = load_model(), load_generator()
        write_simulated_rig(scratch / RIG_NAME, DEMO_ARRAY)
        study = run_study(scratch, model, generator, images, search, load_array(DEMO_ARRAY))
        face_map = np.asarray(study.setup.face_d_prime)
        percepts = facephenes(jax.random.key(seed), model, generator, load_decoder(), face_map)
        write_report(scratch, study, percepts)
    _print_study(out, study)


def optimize(
    out: Path,
    model: str,
    precision: Precision,
    images: TaskOptions,
    search: SearchOptions,
    where: Path | Pose | None,
) -> None:
    with new_results(out, REPORT_FILES + STUDY_FILES) as scratch, progress_bars():
        network = load_model(model).in_precision(precision)
        if search.rig and isinstance(where, Pose):
            search = replace(search, implant=Implant.at(search.rig, where))
        elif search.rig and isinstance(where, Path):
            implant = Implant.placed(search.rig, where, fingerprint(network), images.layer)
            search = replace(search, implant=implant)
        study = run_study(scratch, network, load_generator(), images, search)
        write_report(scratch, study)
    _print_study(out, study)


def sweep(
    out: Path,
    model: str,
    precision: Precision,
    images: TaskOptions,
    method: Method,
    sites_mm: Sequence[Any],
    grid: int | None,
) -> None:
    with (
        resumable(out.parent, name=f".{out.name}{FOLDER}") as steps,
        new_results(out.parent, [out.name]) as scratch,
        progress_bars(),
    ):
        network = load_model(model).in_precision(precision)
        sheet = network.sheet_of(images.layer)
        candidates = method.at(sites_mm or sheet.grid(grid_side(grid, images.layer)))
        sheet.check_sites(candidates.site_mm)
        whole("The number of candidates", candidates.size, high=sweeping.MAX_CANDIDATES)
        task = set_up(network, load_generator(), images).task
        with stage("Sites"):
            result = sweeping.sweep(task, candidates, checkpoint=steps.folder)
        if leads():
            result.save(scratch / out.name)
    print(
        f"Scored {result.delta_auc.size:,} candidates; sham accuracy is {task.sham_accuracy:.1%}."
    )
    _print_layout(task)
    for label, index in (
        ("Highest", result.delta_auc.argmax()),
        ("Lowest", result.delta_auc.argmin()),
    ):
        where = np.unravel_index(index, candidates.shape)
        contact = {name: value[0] for name, value in candidates[where].values.items()}
        print(f"{label} simulated ΔAUC: {result.delta_auc[where]:.4f} at {_describe(**contact)}")
    print(f"Scores: {out}")


def _describe(site_mm: Sequence[float], **dose: float) -> str:
    settings = ", ".join(describe_setting(name, value) for name, value in dose.items())
    return f"({site_mm[0]:.2f}, {site_mm[1]:.2f}) mm, {settings}"


def _print_layout(task: TwoAFC) -> None:
    """Say how a folder was read, since only its owner can tell if that is right."""
    for files in task.image_files[:1]:
        print(
            f"Read {len(task.image_files)} × {len(files)} images (sequences × levels); the first "
            f"sequence runs from {files[0]} to {files[-1]}."
        )


def _print_study(out: Path, study: Study) -> None:
    _print_layout(study.setup.task)
    for contact in study.plan.conditions[0].contacts:
        channel = "" if contact.channel is None else f"channel {contact.channel} "
        print(f"Stimulate {channel}at {_describe(contact.site_mm or (), **contact.dose)}")
    for name, predicted in study.predictions.items():
        accuracy = f"sham accuracy {predicted.sham_accuracy:.1%}"
        print(f"  {name:<10} simulated ΔAUC {predicted.delta_auc:6.3f}, {accuracy}")
    print(f"Plan:   {out / 'plan.json'}\nReport: {out / 'report.html'}")
