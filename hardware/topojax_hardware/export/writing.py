"""What every bundle has, whatever its task, and how it is written: whole, or not at all."""

import hashlib
import shutil
from collections.abc import Mapping
from pathlib import Path

from topojax_hardware.export import sheet, tasks
from topojax_hardware.export.contents import Image, copied_rig
from topojax_hardware.export.manifest import (
    MANIFEST,
    Block,
    DetectionBlock,
    Manifest,
    MatchBlock,
    check_files,
)
from topojax_hardware.export.trials import table_csv
from topojax_hardware.files import new_entries, to_json
from topojax_hardware.plan import PLAN_NAME, Plan
from topojax_hardware.safety import Program
from topojax_hardware.version import __version__

MAX_SHOWINGS = 3
"""Of one trial. Without a bound, a subject that aborts whenever it is stimulated would be
stimulated without end."""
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


def block_inputs(key: str, program: Program, schedule: bytes) -> tuple[dict[str, bytes], str]:
    """A block's schedule and program as files, and the name of its log."""
    files = {f"{key}.csv": schedule}
    files |= {f"programs/{key}/{name}": text.encode() for name, text in program.files().items()}
    # Named by content, so that a task never resumes from the log of another schedule or dose.
    return files, f"{key}_{hashlib.sha256(b''.join(files.values())).hexdigest()[:8]}.csv"


def write_bundle(
    out: Path,
    plan: Plan,
    blocks: Mapping[Block, Program],
    files: Mapping[str, bytes],
    images: Mapping[str, Image],
    *,
    seed: int | None,
    source_plan_sha256: str,
) -> Manifest:
    """Add the rig, the shared task files, the sheets and the manifest to the blocks' `files`."""
    first, rig = next(iter(blocks)), next(iter(blocks.values())).rig
    rig_files, rig_tables = copied_rig(rig)
    shared, lab_files = tasks.shared_files(rig, first)
    warnings = sheet.warnings(blocks)
    files = {
        **files,
        **rig_files,
        **shared,
        **{f"{block.key}.json": to_json(block) for block in blocks},
        PLAN_NAME: to_json(plan),
        "delivered.csv": table_csv(sheet.delivered_rows(blocks)),
        "timing.csv": table_csv(sheet.timing_rows(blocks)),
        "dose.csv": table_csv(sheet.checked_dose_rows(blocks)),
        sheet.RUN_SHEET: sheet.run_sheet(list(blocks), rig, warnings).encode(),
    }
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    hashes |= {name: image.sha256 for name, image in images.items()}
    manifest = Manifest(
        topojax=__version__,
        seed=seed,
        source_plan_sha256=source_plan_sha256,
        units=UNITS,
        rig=rig_tables,
        limits=rig.limits,
        blocks=tuple(block for block in blocks if isinstance(block, MatchBlock)),
        detection=first if isinstance(first, DetectionBlock) else None,
        warnings=warnings,
        lab_files=tuple(lab_files),
        files=dict(sorted(hashes.items())),
    )
    sources = {name: image.source for name, image in images.items()}
    _write(out, {**files, **lab_files, **sources}, manifest)
    return manifest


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
