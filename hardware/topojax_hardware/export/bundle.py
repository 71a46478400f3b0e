"""Write everything that a rig needs to run a plan, or nothing."""

import hashlib
import math
import shutil
from collections.abc import Sequence
from pathlib import Path
from statistics import NormalDist

from topojax_hardware.errors import InputError
from topojax_hardware.export import sheet, tasks
from topojax_hardware.export.contents import chosen_conditions, copied_rig, gathered_images
from topojax_hardware.export.manifest import MANIFEST, Block, Manifest, check_files
from topojax_hardware.export.schedule import mini_block_size
from topojax_hardware.export.timing import timing
from topojax_hardware.export.trials import (
    OUTCOMES,
    TRIALS,
    Trial,
    schedule,
    table_csv,
    trials_csv,
)
from topojax_hardware.files import PathLike, new_entries, sha256_of, to_json
from topojax_hardware.plan import Plan
from topojax_hardware.rig import Rig
from topojax_hardware.safety import Program, programs
from topojax_hardware.version import __version__

DEFAULT_TRIALS = 840
"""30 mini-blocks of 7 levels: enough to see choices shift by 10 points, four times in five."""
MAX_TRIALS = 100_000
MAX_BUNDLE_TRIALS = 500_000
MAX_SHOWINGS = 3
"""Of one trial. Without a bound, a subject that aborts whenever it is stimulated would be
stimulated without end."""
RESULTS_COLUMNS = (
    "trial_id",
    "condition",
    "channel",
    "sequence",
    "level",
    "stimulated",
    "last_side",
)
UNITS = {
    "_ua": "microampere",
    "_hz": "hertz",
    "_us": "microsecond",
    "_ms": "millisecond",
    "_nc": "nanocoulomb",
    "_uc": "microcoulomb",
    "_mw": "milliwatt",
    "_mj": "millijoule",
    "_mm": "millimetre",
    "_deg": "degree of visual angle",
}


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
    plan, out = Path(plan), Path(out)
    plan = plan / "plan.json" if plan.is_dir() else plan
    rig = rig if isinstance(rig, Rig) else Rig.load(rig)
    if out.is_dir() and any(out.iterdir()):
        raise InputError(f"{out} is not empty, and topojax never overwrites. Choose a new folder.")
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

    files, rig_tables = copied_rig(rig)
    files["plan.json"] = to_json(bundled)
    blocks: dict[Block, Program] = {}
    every_trial: list[Trial] = []
    for number, program in enumerate(made, 1):
        key = f"c{number:02d}"
        own = schedule(program.condition, key, trials, seed)
        own_files = {f"{key}.csv": trials_csv(own)}
        for name, text in program.files().items():
            own_files[f"programs/{key}/{name}"] = text.encode()
        block = _block(key, number, program, own, b"".join(own_files.values()), bundled)
        own_files[f"{key}.json"] = to_json(block)
        files |= own_files | tasks.block_files(block, program, own)
        blocks[block] = program
        every_trial += own
    shared, lab_files = tasks.shared_files(rig)
    warnings = sheet.warnings(blocks)
    files |= shared | {
        TRIALS: trials_csv(every_trial, blank=OUTCOMES),
        "results_template.csv": trials_csv(every_trial, RESULTS_COLUMNS, OUTCOMES),
        "delivered.csv": table_csv(sheet.delivered_rows(blocks)),
        "timing.csv": table_csv(sheet.timing_rows(blocks)),
        "dose.csv": table_csv(sheet.checked_dose_rows(blocks)),
        sheet.RUN_SHEET: sheet.run_sheet(list(blocks), rig, warnings).encode(),
    }

    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    for sequence in (each for condition in bundled.conditions for each in condition.sequences):
        hashes.update(zip(sequence.images, sequence.sha256, strict=True))
    manifest = Manifest(
        topojax=__version__,
        seed=seed,
        source_plan_sha256=sha256_of(plan),
        units=UNITS,
        rig=rig_tables,
        limits=rig.limits,
        blocks=tuple(blocks),
        warnings=warnings,
        lab_files=tuple(lab_files),
        files=dict(sorted(hashes.items())),
    )
    _write(out, files | lab_files | images, manifest)
    return manifest


def _block(
    key: str, number: int, program: Program, trials: Sequence[Trial], content: bytes, plan: Plan
) -> Block:
    condition = program.condition
    levels = len(condition.sequences[0].images)
    needed = condition.prediction.trials_needed if condition.prediction else None
    return Block(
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
        # Named by content, so that a task never resumes from the log of another schedule or dose.
        log=f"{key}_{hashlib.sha256(content).hexdigest()[:8]}.csv",
        timing=timing(program),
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


def _write(out: Path, files: dict[str, bytes | Path], manifest: Manifest) -> None:
    # The manifest moves in last: a folder without one is not a bundle.
    entries = [*{name.split("/")[0] for name in files}, MANIFEST]
    with new_entries(out, entries) as scratch:
        for name, content in (files | {MANIFEST: to_json(manifest)}).items():
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, Path):
                shutil.copyfile(content, scratch / name)
            else:
                (scratch / name).write_bytes(content)
        check_files(scratch, manifest.files)
