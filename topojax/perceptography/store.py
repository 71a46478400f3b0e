"""A search's folder. Files are only ever added, each by one rename, so a kill loses nothing."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from topojax.core.storage import locked, new_folder, replace_file
from topojax.data.images import read_image
from topojax.perceptography.history import History
from topojax.perceptography.records import Day, Reply, Settings
from topojax_hardware import InputError
from topojax_hardware.export.detection import Answer, read_detection_log
from topojax_hardware.files import PathLike, load_versioned

SETTINGS = "perceptography.json"
DAY = "day.json"


class Store:
    """`history` is read on opening and on entering `writing`, and follows what is added here."""

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder)
        if not (self.folder / SETTINGS).is_file():
            raise InputError(
                f"{self.folder} has no {SETTINGS}. Give the folder that perceptography init made."
            )
        self.history = self._read()

    def _read(self) -> History:
        settings = load_versioned(self.folder / SETTINGS, Settings, "perceptography state")
        days = [_decode(path / DAY, Day) for path in _numbered(self.folder / "days", "")]
        logs = [_decode(path, list[Reply]) for path in _numbered(self.folder / "answers", ".json")]
        replies = tuple(reply for log in logs for reply in log)
        if len(days) <= (last := max((reply.day for reply in replies), default=0)):
            raise InputError(f"{self.day_folder(last)} is missing. Restore it from a copy.")
        return History(settings, tuple(days), replies)

    @contextmanager
    def writing(self) -> Iterator[None]:
        with locked(self.folder):
            self.history = self._read()
            yield

    def day_folder(self, day: int) -> Path:
        return self.folder / "days" / f"{day:04d}"

    def bundle(self, day: int) -> Path:
        return self.day_folder(day) / "bundle"

    def trial_id(self, day: int, trial: int) -> str:
        return f"{self.history.settings.tag}-{day}-{trial + 1}"

    def image_path(self, picture: int) -> Path:
        made = np.cumsum([len(day.pictures) for day in self.history.days])
        return self.day_folder(int(np.searchsorted(made, picture, "right"))) / image_name(picture)

    def images(self, pictures: Iterable[int]) -> np.ndarray:
        """In [0, 1], exactly as they were shown."""
        return np.array([read_image(self.image_path(each)) for each in pictures]) / np.float32(255)

    def rows(self, name: str, pictures: Sequence[int] | np.ndarray | None = None) -> np.ndarray:
        """The "genes" or the "activity" of `pictures`, or of all."""
        wanted = np.arange(len(self.history.pictures)) if pictures is None else np.array(pictures)
        ends = np.cumsum([len(day.pictures) for day in self.history.days])
        days = np.searchsorted(ends, wanted, "right")
        files = {day: _array(self.day_folder(day) / f"{name}.npy") for day in set(days)}
        found = [files[day][each - ends[day]] for each, day in zip(wanted, days, strict=True)]
        return np.array(found, np.float32)

    @contextmanager
    def new_day(self, day: Day) -> Iterator[Path]:
        """Inside `writing`: a scratch folder for the day's other files."""
        old = self.history
        with new_folder(self.day_folder(len(old.days))) as scratch:
            (scratch / DAY).write_bytes(msgspec.json.encode(day))
            yield scratch
        self.history = History(old.settings, (*old.days, day), old.replies)

    def record(self, log: PathLike | Sequence[Answer]) -> list[Reply]:
        """Add the showings of a log that are new, and return them. A doubtful log adds none."""
        answers = log if isinstance(log, list | tuple) else read_detection_log(log)  # type: ignore[arg-type]
        source = "The log" if answers is log else log
        with self.writing():
            old = self.history
            known = {(each.day, each.trial, each.showing): each for each in old.replies}
            new: list[Reply] = []
            for answer in answers:
                reply = self._reply(answer, source)
                showing = (reply.day, reply.trial, reply.showing)
                before = known.get(showing)
                # A template that is filled in by hand gives a repeat the row of the aborted trial.
                if before is None or (before.reported is None and reply.reported is not None):
                    new.append(reply)
                    known[showing] = reply
                elif reply.reported not in (None, before.reported):
                    raise InputError(
                        f"{source} gives showing {answer.showing} of trial {answer.trial_id} "
                        "another outcome than was recorded before, so nothing of it is added. "
                        "Check that it is not from a rehearsal, or from a task started afresh."
                    )
            if new:
                (folder := self.folder / "answers").mkdir(exist_ok=True)
                number = len(_numbered(folder, ".json"))
                replace_file(folder / f"{number:04d}.json", msgspec.json.encode(new))
                self.history = History(old.settings, old.days, (*old.replies, *new))
        return new

    def _reply(self, answer: Answer, source: Any) -> Reply:
        history = self.history
        found = re.fullmatch(rf"{history.settings.tag}-(\d{{1,6}})-(\d{{1,6}})", answer.trial_id)
        day, trial = (int(found[1]), int(found[2]) - 1) if found else (0, 0)
        if not (day < len(history.days) and 0 <= trial < len(history.days[day].schedule)):
            raise InputError(
                f"{source} has the trial {answer.trial_id!r}, which {self.folder} never scheduled: "
                f"its ids are like {self.trial_id(1, 0)}. Give the log of one of its days."
            )
        stimulated = history.slots["stimulated"].iat[history.days[day].schedule[trial]]
        if answer.stimulated not in (None, stimulated):
            raise InputError(
                f"{source} has stimulated = {answer.stimulated} for trial {answer.trial_id}, and "
                f"the schedule has {stimulated}. Check that its rows were not sorted apart."
            )
        as_planned = answer.delivered in (None, stimulated)
        return Reply(day, trial, answer.showing, answer.reported if as_planned else None)


def image_name(picture: int) -> str:
    return f"images/{picture:06d}.png"


def _numbered(folder: Path, suffix: str) -> list[Path]:
    found = set(folder.glob("[0-9]" * 4 + suffix))
    expected = [folder / f"{number:04d}{suffix}" for number in range(len(found))]
    for path in expected:
        if path not in found:
            raise InputError(f"{path} is missing. Restore it from a copy.")
    return expected


def _decode(path: Path, kind: Any) -> Any:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except msgspec.DecodeError as error:
        raise InputError(f"{path} is damaged ({error}). Restore it from a copy.") from None


def _array(path: Path) -> np.ndarray:
    try:
        return np.load(path, mmap_mode="r")
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} is damaged ({error}). Restore it from a copy.") from None
