"""A run's folder: what it was started with, so that it resumes only as the same run."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import msgspec

from topojax.core.storage import locked, replace_file
from topojax.training.config import TrainConfig
from topojax_hardware import InputError, __version__
from topojax_hardware.files import load_versioned, to_json
from topojax_hardware.records import Record

RUN = "run.json"
FREE = ("images", "layout", "weights", "workers", "checkpoint_every", "log_every")
"""Keys that leave the result as it is. What the paths hold is compared by hash."""
RETUNABLE = ("learning_rate", "max_gradient_norm", "precision")


class Run(Record, frozen=True, kw_only=True):
    format: Literal["topojax-training"] = "topojax-training"
    version: int = 1
    topojax: str = __version__
    config: TrainConfig
    steps: int
    image_counts: tuple[int, ...]
    hashes: dict[str, str]
    retuned_from: tuple[dict[str, Any], ...] = ()
    """Earlier values of the keys that were changed on the way."""


@contextmanager
def claimed(folder: Path, run: Run, retune: bool) -> Iterator[None]:
    """Start `run` in an empty folder, or go on with it in its own. No second run gets in."""
    path = folder / RUN
    if not path.exists() and folder.is_dir() and any(folder.glob("[!.]*")):
        raise InputError(f"{folder} is not empty, and holds no run to resume. Choose a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        if path.exists():
            run = _continued(load_versioned(path, Run, "training run"), run, retune, folder)
        replace_file(path, to_json(run))
        yield


def _continued(old: Run, new: Run, retune: bool, folder: Path) -> Run:
    before, now = (msgspec.structs.asdict(run.config) for run in (old, new))
    changed = {key: before[key] for key in before if key not in FREE and before[key] != now[key]}
    for key, value in changed.items():
        if not (retune and key in RETUNABLE):
            remedy = "Add --retune to go on with it" if key in RETUNABLE else "Give that again"
            raise InputError(
                f"{folder} holds a run with {key} = {value}, not {now[key]}. {remedy}, or choose "
                "a new folder."
            )
    for name, digest in new.hashes.items():
        if old.hashes.get(name) != digest:
            raise InputError(
                f"{folder} holds a run with other {name}, so it cannot resume exactly. Give those "
                f"in its {RUN}, as they were, or choose a new folder."
            )
    return msgspec.structs.replace(new, retuned_from=old.retuned_from + (changed,) * bool(changed))
