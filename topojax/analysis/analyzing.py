"""From trials to the effect at each site, and over the sites."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from topojax.analysis import across, effects, planned
from topojax.analysis.effects import Counts, Estimate, mean_of
from topojax.analysis.results import CONFIDENCE, Analysis, Arm, Control, Site, TrialCounts
from topojax.core.progress import track
from topojax.data.trials import Trials
from topojax_hardware import Condition, InputError, Plan, __version__
from topojax_hardware.files import PathLike, sha256_of
from topojax_hardware.plan import plan_file
from topojax_hardware.tables import same_name

MAX_SITES = 1_000
MAX_LEVELS = 20_000
"""Summed over the sites."""
RESAMPLES = range(200, 20_001)


class _Measured(NamedTuple):
    site: Site
    shift: Estimate
    delta_auc: Estimate


def analyze(
    trials: Trials,
    plan: Plan | PathLike | None = None,
    *,
    lapse: bool = False,
    resamples: int = 2_000,
    seed: int = 0,
) -> Analysis:
    """Shift and ΔAUC at each site, with 95% intervals, and the statistics across sites.

    A `plan` supplies the predictions, and tells the controls from the planned sites. Given as a
    path, its SHA-256 is recorded. `lapse` also fits a rate of lapses at each site.
    """
    if resamples not in RESAMPLES or not (isinstance(seed, int | np.integer) and seed >= 0):
        raise InputError(
            f"resamples is {resamples} and seed is {seed}. Give {RESAMPLES[0]} to "
            f"{RESAMPLES[-1]:,} resamples, and a whole seed of 0 or more."
        )
    provenance: dict[str, str | int | float] = {
        "topojax": __version__,
        "confidence": CONFIDENCE,
        "resamples": int(resamples),
        "seed": int(seed),
        "lapse": "fitted" if lapse else "none",
        **{f"sha256 of {path}": digest for path, digest in trials.sources.items()},
    }
    if plan is not None and not isinstance(plan, Plan):
        provenance["plan_sha256"] = sha256_of(plan_file(plan))
        plan = planned.load_plan(plan)
    measured, tallies = [], _tally(trials, plan).items()
    for (subject, name), (counts, condition) in track(tallies, "resampling sites", len(tallies)):
        # Seeded by the site's own name, so that other sites do not change its intervals.
        rng = np.random.default_rng([seed, *same_name(f"{subject}/{name}").encode()])
        measured.append(_measure(subject, name, counts, condition, lapse, int(resamples), rng))
    by_role = defaultdict(list)
    for each in measured:
        by_role[each.site.role].append(each)
    chosen = by_role.pop("planned", [])
    sites = [each.site for each in chosen]
    subjects = sorted({site.subject for site in sites} - {""})
    return Analysis(
        **_headline(chosen, _design_notes(trials, measured, plan)),
        counts=TrialCounts(
            used=len(trials),
            stimulated=int(trials.stimulated.sum()),
            sham=int((~trials.stimulated).sum()),
            aborted=trials.aborted,
            misdelivered=trials.misdelivered,
        ),
        side_bias=across.side_bias(trials),
        across_sites=across.group_statistics(sites) if len(sites) > 1 else None,
        subjects={
            subject: across.group_statistics([each for each in sites if each.subject == subject])
            for subject in subjects
        },
        controls={role: _compare(chosen, controls) for role, controls in sorted(by_role.items())},
        sites=[each.site for each in measured],
        provenance=provenance,
    )


def _tally(
    trials: Trials, plan: Plan | None
) -> dict[tuple[str, str], tuple[Counts, Condition | None]]:
    """Each site's counts and condition, by subject and name, in the order of the names."""
    if trials.stimulated.all() or not trials.stimulated.any():
        raise InputError(
            f"{trials.stimulated.sum():,} of the {len(trials):,} trials are stimulated, with "
            f"{trials.misdelivered:,} more left out as misdelivered. Give both stimulated and sham "
            "trials."
        )
    spelled = defaultdict(list)
    for row, key in enumerate(zip(trials.subject, trials.site, strict=True)):
        spelled[key].append(row)
    spellings = defaultdict(list)
    for key in sorted(spelled):
        spellings[tuple(map(same_name, key))].append(key)
    if len(spellings) > MAX_SITES:
        raise InputError(f"There are {len(spellings):,} sites; {MAX_SITES:,} fit. Check --site.")
    # Levels that differ only by a float's rounding are one level.
    level = trials.level.round(6 - int(np.log10(max(abs(trials.level).max(), 1e-100))))
    tallies = {}
    for _, keys in sorted(spellings.items()):
        rows = np.concatenate([spelled[key] for key in keys])
        condition = planned.find_condition(plan, keys[0][1]) if plan else None
        if condition:
            planned.check_channels(condition, trials.channel[rows][trials.stimulated[rows]])
        counts = Counts.tally(trials.stimulated[rows], level[rows], trials.choice[rows])
        tallies[keys[0]] = counts, condition
    if not any(counts.trials.any(1).all() for counts, _ in tallies.values()):
        raise InputError(
            f"None of the {len(tallies)} sites, such as {keys[0][1]!r}, has both stimulated and "
            "sham trials. Name the column of sites with --site, or pool them with --site none."
        )
    if (levels := sum(len(counts.levels) for counts, _ in tallies.values())) > MAX_LEVELS:
        raise InputError(f"The sites have {levels:,} levels; {MAX_LEVELS:,} fit. Bin the levels.")
    return tallies


def _measure(
    subject: str,
    name: str,
    counts: Counts,
    condition: Condition | None,
    lapse: bool,
    resamples: int,
    rng: np.random.Generator,
) -> _Measured:
    spaced = counts._replace(levels=planned.level_positions(condition, counts.levels))
    delta_auc = effects.delta_auc(spaced, resamples, rng)
    shift, fit = effects.shift(counts, lapse, resamples, rng)
    prediction = condition.prediction if condition else None
    sham, stimulated = map(Arm, counts.trials.tolist(), counts.chosen.tolist())
    site = Site(
        **_effect(shift, delta_auc, [*shift.notes, *delta_auc.notes]),
        name=condition.name if condition else name,
        subject=subject,
        role=condition.role if condition else "planned",
        channels=planned.channels_of(condition) if condition else [],
        predicted_delta_auc=prediction.delta_auc if prediction else None,
        predicted_interval=prediction.delta_auc_interval if prediction else None,
        fit=fit,
        levels=counts.levels.tolist(),
        sham=sham,
        stimulated=stimulated,
    )
    return _Measured(site, shift, delta_auc)


def _effect(shift: Estimate, delta_auc: Estimate, notes: list[str]) -> dict[str, Any]:
    return {
        "shift": shift.value,
        "shift_interval": shift.interval,
        "delta_auc": delta_auc.value,
        "delta_auc_interval": delta_auc.interval,
        "notes": notes,
    }


def _headline(chosen: list[_Measured], notes: list[str]) -> dict[str, Any]:
    if len(chosen) == 1:
        return _effect(chosen[0].shift, chosen[0].delta_auc, chosen[0].site.notes + notes)
    if not chosen:
        notes.insert(0, "No overall shift or ΔAUC: the log has only controls. See each site's own.")
    means = []
    for name, estimates in (
        ("shift", [each.shift for each in chosen]),
        ("ΔAUC", [each.delta_auc for each in chosen]),
    ):
        means.append(mean := mean_of(estimates))
        if (known := sum(each.value is not None for each in estimates)) < len(chosen):
            notes.append(f"Only {known} of the {len(chosen)} sites have a {name} for the mean.")
        if known and mean.interval is None:
            notes.append(f"The mean {name} has no interval: a site has too few trials to bound it.")
    if falling := sum(each.site.fit.slope < 0 for each in chosen if each.site.fit):
        notes.append(f"At {falling} of the sites, choice 1 becomes rarer as the level rises.")
    return _effect(means[0], means[1], notes)


def _design_notes(trials: Trials, measured: list[_Measured], plan: Plan | None) -> list[str]:
    if plan is None and len(measured) > 1:
        return ["Without a plan, every site counts as planned, even a control."]
    if plan is None:
        channels = len(set(trials.channel[trials.stimulated]) - {""})
        return [f"{channels} channels are pooled; --site channel parts them."] * (channels > 1)
    run = {each.site.name for each in measured}
    lacking = [each.name for each in plan.conditions if each.name not in run]
    return [f"The log has no completed trial of the plan's {lacking}."] if lacking else []


def _compare(chosen: list[_Measured], controls: list[_Measured]) -> Control:
    sites = [each.site for each in controls]
    group = across.group_statistics(sites)
    ours, theirs = (mean_of([each.delta_auc for each in part]) for part in (chosen, controls))
    if ours.value is None or theirs.value is None:
        return Control(group=group)
    difference = Estimate.around(ours.value - theirs.value, ours.resampled - theirs.resampled)
    return Control(
        group=group,
        difference=difference.value,
        difference_interval=difference.interval,
        mann_whitney_p=across.mann_whitney_p([each.site for each in chosen], sites),
    )
