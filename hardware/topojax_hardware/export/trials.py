"""trials.csv: one row for each trial of a bundle."""

import csv
import hashlib
import io
import operator
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice, pairwise
from pathlib import Path
from typing import TypeVar

import msgspec

from topojax_hardware.errors import InputError
from topojax_hardware.export.manifest import check_files, read_manifest
from topojax_hardware.export.schedule import Side, mini_block_size, mini_blocks
from topojax_hardware.files import PathLike, to_json
from topojax_hardware.plan import Condition
from topojax_hardware.records import Record

TRIALS = "trials.csv"
TEMPLATE = "results_template.csv"
OUTCOMES = ("choice", "aborted", "delivered")
"""Blank until a task has run the trial."""
MAX_LEVELS = 101
MAX_TRIALS = 100_000
"""Of one block."""

T = TypeVar("T")


class Trial(msgspec.Struct, frozen=True, kw_only=True):
    """`sequence`, `level` and `mini_block` count from 1. Images are relative to the bundle."""

    trial_id: str
    condition: str
    channel: str
    """As the array's map numbers it; 12+37 where two contacts fire together."""
    sequence: int
    level: int
    stimulated: int
    last_side: Side
    mini_block: int
    position: float
    """Of the sample, from 0 at the first image to 1 at the last."""
    reward_first: int
    """1 if choosing the first image is rewarded."""
    reward_last: int
    sample_image: str
    first_image: str
    last_image: str


class DetectionTrial(Record, frozen=True):
    """Seed, perturbed image, seed. The images are names for the caller, and paths in a bundle."""

    trial_id: str
    seed_image: str
    perturbed_image: str
    stimulated: int


def channel_text(condition: Condition) -> str:
    return "+".join(str(contact.channel) for contact in condition.contacts)


def level_positions(condition: Condition) -> list[float]:
    """Where each level stands between the ends: as the prediction has it, or else evenly."""
    counts = sorted({len(sequence.images) for sequence in condition.sequences})
    if len(counts) != 1 or not 2 <= counts[0] <= MAX_LEVELS:
        raise InputError(
            f"Condition {condition.name!r} has sequences of {counts or 'no'} images. A schedule "
            f"needs sequences of one length, from 2 to {MAX_LEVELS}. Plan again."
        )
    levels = condition.prediction.levels if condition.prediction else range(counts[0])
    if len(levels) != counts[0] or any(a >= b for a, b in pairwise(levels)):
        raise InputError(
            f"Condition {condition.name!r} has {counts[0]} images a sequence, and a prediction for "
            f"the levels {list(levels)}. It needs one rising level an image. Plan again."
        )
    return [round((level - levels[0]) / (levels[-1] - levels[0]), 6) for level in levels]


def whole_trials(condition: Condition, trials: int) -> int:
    """`trials`, rounded up to whole mini-blocks."""
    return trials + -trials % mini_block_size(len(level_positions(condition)))


def schedule(condition: Condition, key: str, trials: int, seed: int) -> list[Trial]:
    """A condition's trials. They depend on its name and the seed, not on the other conditions."""
    positions, channel = level_positions(condition), channel_text(condition)
    size = mini_block_size(len(positions))
    blocks = mini_blocks(len(condition.sequences), len(positions), f"{seed} {condition.name}")
    draws = (draw for block in blocks for draw in block)
    # So that the logs of several bundles can be analysed together.
    tag = hashlib.sha256(to_json([seed, condition])).hexdigest()[:6]
    made = []
    for index, draw in enumerate(islice(draws, whole_trials(condition, trials))):
        images, position = condition.sequences[draw.sequence].images, positions[draw.level]
        made.append(
            Trial(
                trial_id=f"{key}-{tag}-{index + 1:06d}",
                condition=condition.name,
                channel=channel,
                sequence=draw.sequence + 1,
                level=draw.level + 1,
                stimulated=draw.stimulated,
                last_side=draw.last_side,
                mini_block=index // size + 1,
                position=position,
                reward_first=draw.lucky if position == 0.5 else int(position < 0.5),
                reward_last=draw.lucky if position == 0.5 else int(position > 0.5),
                sample_image=images[draw.level],
                first_image=images[0],
                last_image=images[-1],
            )
        )
    return made


def trials_csv(
    trials: Iterable[Trial | DetectionTrial],
    columns: Sequence[str] = Trial.__struct_fields__,
    blank: Sequence[str] = (),
) -> bytes:
    cells, empty = operator.attrgetter(*columns), (None,) * len(blank)
    return rows_csv([*columns, *blank], (cells(trial) + empty for trial in trials))


def table_csv(rows: Sequence[Mapping[str, object]]) -> bytes:
    def cell(value: object) -> object:
        return f"{value:.9g}" if isinstance(value, float) else value

    return rows_csv(list(rows[0]), ([cell(value) for value in row.values()] for row in rows))


def rows_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(header)
    writer.writerows(rows)
    return text.getvalue().encode()


def read_schedule(bundle: PathLike) -> tuple[Trial, ...]:
    """A bundle's trials, in their order. A schedule that has been changed is refused."""
    return _read_schedule(bundle, Trial)


def read_detection_schedule(bundle: PathLike) -> tuple[DetectionTrial, ...]:
    """`read_schedule` for a day of detection."""
    return _read_schedule(bundle, DetectionTrial)


def _read_schedule(bundle: PathLike, kind: type[T]) -> tuple[T, ...]:
    manifest = read_manifest(bundle)
    if bool(manifest.detection) != (kind is DetectionTrial):
        task = "detection" if manifest.detection else "match to sample"
        raise InputError(f"{bundle} is a bundle for {task}. Give one for the other task.")
    check_files(bundle, {TRIALS: manifest.files.get(TRIALS, "")})
    with Path(bundle, TRIALS).open(encoding="utf-8", newline="") as file:
        return tuple(msgspec.convert(row, kind, strict=False) for row in csv.DictReader(file))
