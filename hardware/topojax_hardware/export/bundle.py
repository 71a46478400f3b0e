"""A bundle for match to sample, from a saved plan."""

import math
from collections.abc import Sequence
from pathlib import Path
from statistics import NormalDist

from topojax_hardware.errors import InputError
from topojax_hardware.export import tasks
from topojax_hardware.export.contents import chosen_conditions, gathered_images
from topojax_hardware.export.manifest import Block, Manifest, MatchBlock
from topojax_hardware.export.schedule import mini_block_size
from topojax_hardware.export.timing import match_timing
from topojax_hardware.export.trials import (
    MAX_TRIALS,
    OUTCOMES,
    TEMPLATE,
    TRIALS,
    Trial,
    schedule,
    trials_csv,
)
from topojax_hardware.export.writing import MAX_SHOWINGS, block_inputs, write_bundle
from topojax_hardware.files import PathLike, require_empty, sha256_of
from topojax_hardware.plan import Plan, plan_file
from topojax_hardware.rig import Rig
from topojax_hardware.safety import Program, programs

DEFAULT_TRIALS = 840
"""30 mini-blocks of 7 levels: enough to see choices shift by 10 points, four times in five."""
MAX_BUNDLE_TRIALS = 500_000
RESULTS_COLUMNS = (
    "trial_id",
    "condition",
    "channel",
    "sequence",
    "level",
    "stimulated",
    "last_side",
)


def export_bundle(
    plan: PathLike,
    rig: Rig | PathLike,
    out: PathLike,
    *,
    conditions: Sequence[str] = (),
    trials: int = DEFAULT_TRIALS,
    seed: int = 0,
) -> Manifest:
    """Write a bundle for a saved plan into a new or empty folder, and return its manifest.

    `conditions` are names or numbers, in the order to run them; by default all. Each gets `trials`,
    rounded up to whole mini-blocks.
    """
    plan, out = plan_file(plan), Path(out)
    rig = rig if isinstance(rig, Rig) else Rig.load(rig)
    require_empty(out)
    if not 0 <= seed < 2**63:
        raise InputError(f"The seed is {seed}. Give a whole number from 0 to 2^63 - 1.")
    chosen = chosen_conditions(Plan.load(plan, rig.limits), conditions)
    most = min(MAX_TRIALS, MAX_BUNDLE_TRIALS // len(chosen.conditions))
    if not 1 <= trials <= most:
        raise InputError(
            f"{trials:,} trials were asked for. Give 1 to {most:,} a condition: one has at most "
            f"{MAX_TRIALS:,}, and a bundle {MAX_BUNDLE_TRIALS:,}."
        )
    bundled, images = gathered_images(chosen, plan.parent)
    made = programs(bundled, rig)
    tasks.check_rig(rig)

    files: dict[str, bytes] = {}
    blocks: dict[Block, Program] = {}
    every_trial: list[Trial] = []
    for number, program in enumerate(made, 1):
        key = f"c{number:02d}"
        own = schedule(program.condition, key, trials, seed)
        inputs, log = block_inputs(key, program, trials_csv(own))
        block = _block(key, number, program, own, log, bundled)
        files |= inputs | tasks.match_files(block, program, own)
        blocks[block] = program
        every_trial += own
    files[TRIALS] = trials_csv(every_trial, blank=OUTCOMES)
    files[TEMPLATE] = trials_csv(every_trial, RESULTS_COLUMNS, OUTCOMES)
    return write_bundle(
        out, bundled, blocks, files, images, seed=seed, source_plan_sha256=sha256_of(plan)
    )


def _block(
    key: str, number: int, program: Program, trials: Sequence[Trial], log: str, plan: Plan
) -> MatchBlock:
    condition = program.condition
    levels = len(condition.sequences[0].images)
    needed = condition.prediction.trials_needed if condition.prediction else None
    return MatchBlock(
        key=key,
        number=number,
        condition=condition.name,
        role=condition.role,
        channel=trials[0].channel,
        sequences=len(condition.sequences),
        levels=levels,
        trials=len(trials),
        trials_needed=needed,
        power=_power(len(trials), needed, plan),
        requeue_after=mini_block_size(levels),
        max_showings=MAX_SHOWINGS,
        log=log,
        timing=match_timing(program),
    )


def _power(trials: int, needed: int | None, plan: Plan) -> float | None:
    """Scale the two-sided z test behind `trials_needed` to another number of trials."""
    power, alpha = plan.provenance.get("power", 0.8), plan.provenance.get("alpha", 0.05)
    if not (needed and needed > 0 and isinstance(power, float) and isinstance(alpha, float)):
        return None
    if not 0 < alpha < power < 1:
        return None
    normal = NormalDist()
    critical = normal.inv_cdf(1 - alpha / 2)
    effect = (critical + normal.inv_cdf(power)) * math.sqrt(trials / needed)
    return round(normal.cdf(effect - critical) + normal.cdf(-effect - critical), 3)
