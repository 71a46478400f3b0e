"""What a bundle holds, and whether it still does."""

from pathlib import Path
from typing import Any, Literal

from topojax_hardware.errors import InputError
from topojax_hardware.export.timing import DetectionTiming, MatchTiming
from topojax_hardware.files import PathLike, leaves_folder, load_versioned, sha256_of
from topojax_hardware.limits import RigLimits
from topojax_hardware.plan import Role
from topojax_hardware.records import Record

MANIFEST = "manifest.json"
ARMED = "armed.txt"
"""The name of the condition that is armed from this folder, or nothing. The tasks read it."""
REPORTED = "reported_stimulation"


def _outcomes(answer: str, duration: str) -> tuple[str, ...]:
    """The columns that a task's log has after the schedule's."""
    return "showing", answer, "aborted", "delivered", "rewarded", duration, "trigger_ms", "time"


DETECTION_OUTCOMES = _outcomes(REPORTED, "perturbed_ms")


class _Block(Record, frozen=True, kw_only=True):
    """One condition's part of a bundle. Its task reads this, as `key`.json."""

    key: str
    """Names the block's files, so that no path holds a user's text."""
    number: int
    """The condition's place in the bundle's plan."""
    condition: str
    channel: str
    trials: int
    requeue_after: int
    max_showings: int
    log: str


class MatchBlock(_Block, frozen=True, kw_only=True):
    role: Role
    sequences: int
    levels: int
    trials_needed: int | None
    power: float | None
    """The chance that these trials detect the predicted effect."""
    timing: MatchTiming
    outcomes: tuple[str, ...] = _outcomes("choice", "sample_ms")

    @property
    def stimulated(self) -> int:
        return self.trials // 2


class DetectionBlock(_Block, frozen=True, kw_only=True):
    stimulated: int
    timing: DetectionTiming
    outcomes: tuple[str, ...] = DETECTION_OUTCOMES


Block = MatchBlock | DetectionBlock


class Manifest(Record, frozen=True, kw_only=True):
    """A bundle's manifest.json: what was exported, for which rig, and each file's hash."""

    format: Literal["topojax-bundle"] = "topojax-bundle"
    version: int = 1
    topojax: str
    seed: int | None
    """None where the order of trials was given."""
    source_plan_sha256: str
    """Of the file that was exported. The bundle's plan.json has its own paths to the images."""
    units: dict[str, str]
    rig: dict[str, Any]
    limits: RigLimits
    blocks: tuple[MatchBlock, ...]
    detection: DetectionBlock | None = None
    """A day of detection has this, and no other block."""
    warnings: tuple[str, ...]
    lab_files: tuple[str, ...]
    """For the lab to fill in, so they have no hash."""
    files: dict[str, str]
    """SHA-256 by path."""


def read_manifest(bundle: PathLike) -> Manifest:
    if not (path := Path(bundle, MANIFEST)).is_file():
        raise InputError(f"{bundle} is not a bundle. Give a folder that `topojax export` wrote.")
    return load_versioned(path, Manifest, "manifest")


def check_files(bundle: PathLike, hashes: dict[str, str]) -> None:
    """Refuse a bundle in which one of these files is missing or changed."""
    faults = []
    for name, expected in hashes.items():
        if leaves_folder(name) or not Path(bundle, name).is_file():
            faults.append(f"{name!r} is missing")
        elif sha256_of(Path(bundle, name)) != expected:
            faults.append(f"{name!r} has changed")
    if faults:
        more = f", and {len(faults) - 5:,} more" if len(faults) > 5 else ""
        raise InputError(
            f"{bundle} is not as it was exported: {', '.join(faults[:5])}{more}. Copy it again, "
            "and keep its logs. To change a setting, edit the rig file and export again."
        )


def verify_bundle(bundle: PathLike) -> Manifest:
    """Check every file against its hash. Logs and the lab's own files are left alone."""
    manifest = read_manifest(bundle)
    check_files(bundle, manifest.files)
    return manifest
