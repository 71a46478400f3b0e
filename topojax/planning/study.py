"""The main job, start to finish: sweep, optimise, write the plan, and compare with baselines."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np

from topojax.core.batches import take_rows
from topojax.core.checks import whole
from topojax.core.progress import stage
from topojax.generators.embedded import ClassGAN
from topojax.mapping.pose import Pose
from topojax.models.tdann import TDANN
from topojax.perturb.base import Perturbation
from topojax.planning.implant import Implant
from topojax.planning.plans import PLAN_FILES, contacts_of, predict, write_plan
from topojax.planning.setup import Setup, TaskOptions, set_up
from topojax.search.constraints import MIN_SPACING_MM, Constraints
from topojax.search.optimizing import check_request, optimize
from topojax.search.result import Result
from topojax.search.snapping import snap
from topojax.search.sweeping import sweep
from topojax.tasks.two_afc import TwoAFC
from topojax_hardware import InputError, Limits, Plan, Prediction
from topojax_hardware.arrays import ArrayMap
from topojax_hardware.files import save_json
from topojax_hardware.rig import Rig
from topojax_hardware.safety import programs, try_dose

STUDY_FILES = (*PLAN_FILES, "sweep.nc", "search.nc", "summary.json")
SUMMARY_VERSION = 1
CURRENT_STEP_UA = 1.0


@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    """What to search over. `perturb` gives the starting dose at each of `(n, 2)` sites."""

    perturb: Callable[[Any], Perturbation]
    over: tuple[str, ...]
    grid: int
    starts: int = 1
    contacts: int = 1
    steps: int | None = None
    charge_budget_nc: float | None = None
    min_spacing_mm: float = MIN_SPACING_MM
    rig: Rig | None = None
    """Gives the limits and the current's step."""
    implant: Implant | None = None
    """The rig's array on the sheet. Contacts then stay on its electrodes, and get channels."""

    @property
    def limits(self) -> Limits:
        return self.rig.search_limits() if self.rig else Limits()

    @property
    def spacing_mm(self) -> float:
        """A Euclidean spacing keeps a rig's Manhattan one too."""
        return max(self.min_spacing_mm, self.rig.limits.min_spacing_mm if self.rig else 0)

    @property
    def current_step_ua(self) -> float:
        return (self.rig and self.rig.current_step_ua) or CURRENT_STEP_UA


@dataclass(frozen=True)
class Study:
    """All that a report shows."""

    setup: Setup
    scan: Result
    search: Result
    plan: Plan
    predictions: dict[str, Prediction]
    """At the plan's dose: "random", "ranked" and "optimized". A folder's task has only the last."""
    summary: dict[str, Any]


def run_study(
    folder: Path,
    model: TDANN,
    generator: ClassGAN,
    images: TaskOptions,
    options: SearchOptions,
    made_up_array: ArrayMap | None = None,
) -> Study:
    """Run the search, and write `STUDY_FILES` into `folder`.

    Args:
        made_up_array: For a demonstration: an array to put down with an electrode on the best site.
    """
    sites_mm = model.sheet_of(images.layer).grid(options.grid)
    _check_early(model, images, options, sites_mm)
    setup = set_up(model, generator, images)
    with stage("Sites"):
        scan = sweep(setup.task, options.perturb(sites_mm), limits=options.limits)
    implant, over = options.implant, options.over
    allowed_mm = sites_mm if implant is None else implant.usable_site_mm
    allowed = scan if implant is None else sweep(setup.task, options.perturb(allowed_mm))
    if implant is not None:
        over = tuple(name for name in over if name != "site_mm")
    with stage("Search"):
        search = optimize(
            setup.task,
            _starts(allowed, options),
            over,
            steps=options.steps,
            limits=options.limits,
            charge_budget_nc=options.charge_budget_nc,
            min_spacing_mm=options.spacing_mm,
        )
    chosen = search.top(1)[0]
    if "current_ua" in over or (options.rig and "current_ua" in chosen.settings):
        chosen = _without_idle_contacts(snap(chosen, current_step_ua=options.current_step_ua))
    provenance: dict[str, Any] = {"seed": images.seed}
    if made_up_array is not None:
        implant = _around(made_up_array, chosen.site_mm[0])
        provenance["placement"] = "made up: the array was put down on the best site"
    wiring: dict[str, Any] = {"array": implant.array, "site_mm": implant.site_mm} if implant else {}
    with stage("Plan"):
        plan = write_plan(
            folder, search.task, chosen, limits=options.limits, provenance=provenance, **wiring
        )
    if options.rig and implant:
        programs(plan, options.rig)
    with stage("Baselines"):
        compared = _baselines(setup, chosen, allowed_mm, options.limits)
    predictions = {name: predict(*pair) for name, pair in compared.items()}
    predictions["optimized"] = cast(Prediction, plan.conditions[0].prediction)
    compared["optimized"] = (search.task, chosen)

    scores = ("delta_auc", "hard_delta_auc", "sham_accuracy")
    summary = {
        "format": "topojax-summary",
        "version": SUMMARY_VERSION,
        "simulated": True,
        **{score: {k: getattr(p, score) for k, p in predictions.items()} for score in scores},
        "shift_sd": {k: float(task.shift_sd(at)) for k, (task, at) in compared.items()},
        "contacts": [
            {"site_mm": c.site_mm, "channel": c.channel, **c.dose}
            for c in plan.conditions[0].contacts
        ],
        "optimized_over": over,
        "sites_swept": len(sites_mm),
        "sequences": len(setup.task.margins),
    }
    scan.save(folder / "sweep.nc")
    search.save(folder / "search.nc")
    save_json(folder / "summary.json", summary)
    return Study(setup, scan, search, plan, predictions, summary)


def _check_early(model: TDANN, images: TaskOptions, options: SearchOptions, sites_mm: Any) -> None:
    """Refuse now what the search would refuse after minutes of drawing images."""
    one = options.perturb(sites_mm[:1])
    available = [*one.values, *([] if images.images else ["latents"])]
    if options.implant is not None:
        model.sheet_of(images.layer).check_sites(options.implant.site_mm)
        if set(options.over) == {"site_mm"}:
            raise InputError(
                "On an array the sites are its electrodes, which leaves nothing to optimise. Add "
                "the dose or the latents."
            )
    if options.rig is not None:
        (contact,) = contacts_of(one[0])
        try_dose(options.rig, one.method, contact.dose)
    check_request(options.over, available, options.steps, images.noise == 0)
    if options.implant is not None:
        sites_mm = options.implant.usable_site_mm
    whole("starts", options.starts, high=len(sites_mm))
    most = options.rig.stimulator.max_contacts if options.rig else 1024
    count = whole("contacts", options.contacts, high=min(len(sites_mm), most))
    if options.rig and options.rig.light:
        options.rig.limits.refuse_above("max_leds", count, "--contacts", "Use fewer.")
    Constraints.of(
        one.replace(site_mm=sites_mm[None, :count]),
        {"site_mm", *options.over} - {"latents"},
        model.sheet_of(images.layer),
        {},
        options.limits,
        options.charge_budget_nc,
        options.spacing_mm,
    )


def _around(array: ArrayMap, site_mm: Any) -> Implant:
    """The array, moved so that its most central electrode is exactly on a site."""
    offsets_mm = np.asarray(Pose(np.zeros(2), 0).sites_mm(array.positions_mm))
    central = offsets_mm[np.linalg.norm(offsets_mm, axis=-1).argmin()]
    return Implant(array, site_mm + (offsets_mm - central), array.channels)


def _starts(scan: Result, options: SearchOptions) -> Perturbation:
    """Each start has one of the best sites, and then the best that keep the spacing from it.

    The first sites are spread out too, so that the starts do not all climb one hill.
    """
    sites_mm = scan.candidates.site_mm[np.argsort(-scan.delta_auc, kind="stable"), 0]

    def spaced(chosen: list[int], count: int, spacing_mm: float) -> list[int]:
        gaps_mm = np.full(len(sites_mm), np.inf)
        while len(chosen) < count:
            gaps_mm = np.minimum(gaps_mm, np.linalg.norm(sites_mm - sites_mm[chosen[-1]], axis=-1))
            if not (free := gaps_mm > spacing_mm).any():
                raise InputError(
                    f"Only {len(chosen)} of {count} sites are {spacing_mm:g} mm apart. "
                    "Use fewer contacts or starts, a finer grid, or a smaller spacing."
                )
            chosen.append(int(free.argmax()))
        return chosen

    firsts = spaced([0], options.starts, np.ptp(sites_mm) / (4 * options.starts**0.5))
    rows = [spaced([first], options.contacts, options.spacing_mm) for first in firsts]
    return scan.candidates[:1].replace(site_mm=sites_mm[np.array(rows)])


def _without_idle_contacts(chosen: Perturbation) -> Perturbation:
    """Under a tight budget, one contact often takes all of the charge."""
    used = chosen.settings["current_ua"] > 0
    return take_rows(chosen, used) if used.any() else chosen


def _baselines(
    setup: Setup, chosen: Perturbation, sites_mm: Any, limits: Limits
) -> dict[str, tuple[TwoAFC, Perturbation]]:
    """The starting sequences at the plan's dose and at their own best site, and random ones."""
    if setup.random_sequences is None:
        return {}
    return {
        "random": (setup.task.with_latents(setup.random_sequences.latents), chosen),
        "ranked": (setup.task, _best_site(setup.task, chosen, sites_mm, limits)),
    }


def _best_site(task: TwoAFC, chosen: Perturbation, sites_mm: Any, limits: Limits) -> Perturbation:
    if chosen.contact_count > 1:
        return chosen
    everywhere = np.concatenate([chosen.site_mm, sites_mm])[:, None]
    return sweep(task, chosen.replace(site_mm=everywhere), limits=limits).top(1)[0]
