"""A run's folder: what it was started with, so that it resumes only as the same run."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from topojax.core.storage import locked, replace_file
from topojax.models.files import WEIGHTS
from topojax.training.config import TrainConfig
from topojax_hardware import InputError, __version__
from topojax_hardware.files import load_versioned, to_json
from topojax_hardware.records import Record

R = TypeVar("R", bound=msgspec.Struct)

RUN, CHECKPOINTS = "run.json", "checkpoints"
OF_A_HOST = ("images", "layout", "weights", "workers")
FREE = (*OF_A_HOST, "checkpoint_every", "log_every")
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

    def settings(self, without: Sequence[str]) -> dict[str, Any]:
        return {k: v for k, v in msgspec.structs.asdict(self.config).items() if k not in without}


def seed_folders(out: Path, seeds: Sequence[int]) -> list[Path]:
    if len(seeds) == 1 and not any(out.glob(f"seed-*/{RUN}")):
        return [out]
    if (out / RUN).exists():
        raise InputError(
            f"{out} holds the run of one seed, and several need a folder each. Move its files "
            f"to {out / 'seed-N'}, with N its seed, or choose a new folder."
        )
    return [out / f"seed-{seed}" for seed in seeds]


@contextmanager
def claimed(record: Path, run: R, result: str, resume: Callable[[R], R | None]) -> Iterator[None]:
    """Start `run` in an empty folder, or go on with it in its own. No second run gets in.

    Args:
        record: The file that keeps `run`.
        result: The name of the file that a finished run has.
        resume: Given the earlier record, it refuses, or may return a new one. It is not asked
            about a run that has saved nothing, which any other can replace.
    """
    folder = record.parent
    if not record.exists() and (folder.is_file() or any(folder.glob("[!.]*"))):
        raise InputError(f"{folder} is not empty, and holds no run to resume. Choose a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        finished = (folder / result).exists()
        if record.exists():
            earlier = load_versioned(record, type(run), "training run")
            if finished or any(each.name.isdecimal() for each in folder.glob(f"{CHECKPOINTS}/*")):
                run = resume(earlier) or earlier
        if not finished:
            replace_file(record, to_json(run))
        yield


def require_same(
    folder: Path, before: Mapping[str, Any], now: Mapping[str, Any], remedy: str = "Give that again"
) -> None:
    for key, value in before.items():
        if value != now[key]:
            raise InputError(
                f"{folder} holds a run with {key} = {value!s:.80}, not {now[key]!s:.80}. "
                f"{remedy}, or choose a new folder."
            )


def continued(folder: Path, new: Run, retune: bool, old: Run) -> Run:
    before, now = old.settings(FREE), new.settings(FREE)
    require_same(folder, old.settings(FREE + RETUNABLE), now)
    if (folder / WEIGHTS).exists():
        require_same(folder, before, now, "It has finished. Give that again")
    if not retune:
        require_same(folder, before, now, "Add --retune to go on with it")
    for name, digest in new.hashes.items():
        if old.hashes.get(name) != digest:
            raise InputError(
                f"{folder} holds a run with other {name}, so it cannot resume exactly. Give those "
                f"in its {RUN}, as they were, or choose a new folder."
            )
    changed = {key: value for key, value in before.items() if value != now[key]}
    return msgspec.structs.replace(new, retuned_from=old.retuned_from + (changed,) * bool(changed))
