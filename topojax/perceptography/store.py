"""A search's folder. Files are only ever added, each by one rename, so a kill loses nothing."""

import functools
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from topojax.core.storage import flush, locked, new_folder, replace_file
from topojax.data.images import read_image
from topojax.perceptography.history import History
from topojax.perceptography.records import Day, Reply, Settings
from topojax_hardware import InputError
from topojax_hardware.export import contents
from topojax_hardware.export.detection import Answer, read_detection_log
from topojax_hardware.files import PathLike, load_versioned, new_entries, require_empty, sha256_of
from topojax_hardware.rig import RIG_NAME, Rig

SETTINGS = "perceptography.json"
DAY = "day.json"
ANSWERS = "answers"


@contextmanager
def new_search(folder: Path, *others: str) -> Iterator[Path]:
    """Yield a scratch folder, whose settings, days and `others` then fill a new or empty one."""
    require_empty(folder)
    with new_entries(folder, ["days", *others, SETTINGS]) as scratch:
        yield scratch
        flush(scratch)


class Store:
    """A search's folder: its pictures, its days and the answers so far.

    `history` is read on opening and on entering `writing`, and follows what is added here.
    """

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder)
        if not (self.folder / SETTINGS).is_file():
            raise InputError(
                f"{self.folder} has no {SETTINGS}. Give the folder that perceptography init made."
            )
        self.history, self._is_writing = self._read(), False

    def _read(self) -> History:
        settings = load_versioned(self.folder / SETTINGS, Settings, "perceptography state")
        days = [_decode(path / DAY, Day) for path in _numbered(self.folder / "days", "")]
        logs = [_decode(path, list[Reply]) for path in _numbered(self.folder / ANSWERS, ".json")]
        replies = tuple(reply for log in logs for reply in log)
        if len(days) <= (last := max((reply.day for reply in replies), default=0)):
            raise InputError(f"{self.day_folder(last)} is missing. Restore it from a copy.")
        return History(settings, tuple(days), replies)

    @contextmanager
    def writing(self) -> Iterator[None]:
        if self._is_writing:
            yield
            return
        with locked(self.folder):
            for left_by_a_kill in self.folder.glob("days/.unfinished-*"):
                shutil.rmtree(left_by_a_kill, ignore_errors=True)
            self.history, self._is_writing = self._read(), True
            try:
                yield
            finally:
                self._is_writing = False

    def day_folder(self, day: int) -> Path:
        return self.folder / "days" / f"{day:04d}"

    def bundle(self, day: int) -> Path:
        return self.day_folder(day) / "bundle"

    def exported_rig(self) -> Rig | None:
        """The rig as the newest bundle that is still here has it."""
        copies = (self.bundle(day) / RIG_NAME for day in reversed(range(len(self.history.days))))
        return next((Rig.load(path) for path in copies if path.is_file()), None)

    @property
    def is_simulated(self) -> bool:
        """Whether it is a simulation, or a rehearsal on a simulated stimulator."""
        return self.history.settings.rig is None or getattr(self.exported_rig(), "simulated", False)

    def trial_id(self, day: int, trial: int) -> str:
        return f"{self.history.settings.tag}-{day}-{trial + 1}"

    def image_path(self, picture: int) -> Path:
        day = int(np.searchsorted(self.history.picture_ends, picture, "right"))
        return self.day_folder(day) / image_name(picture)

    def images(self, pictures: Iterable[int]) -> np.ndarray:
        """In [0, 1], exactly as they were shown."""
        return np.array([read_image(self.image_path(each)) for each in pictures]) / np.float32(255)

    def rows(self, name: str, pictures: Sequence[int] | np.ndarray) -> np.ndarray:
        """The "genes" or the "activity" of `pictures`."""
        wanted, ends = np.array(pictures), self.history.picture_ends
        days = np.searchsorted(ends, wanted, "right")
        found: dict[int, np.ndarray] = {}
        for day in np.unique(days):  # one open file at a time: macOS allows 256
            own = np.unique(wanted[days == day])
            stored = _array(self.day_folder(day) / f"{name}.npy")
            found.update(zip(own, stored[own - ends[day]], strict=True))
        return np.array([found[each] for each in wanted], np.float32)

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
        with self.writing():
            if isinstance(log, str | os.PathLike):
                if Path(log).resolve().parent.name == "rehearsal" and not self.is_simulated:
                    raise InputError(
                        f"{log} is where MonkeyLogic's simulation mode writes, so its answers are "
                        "no subject's. Give the one in the bundle's logs."
                    )
                new = self._new_replies(read_detection_log(log), str(log))
            else:
                new = self._new_replies(log, "The log")
            if new:
                (folder := self.folder / ANSWERS).mkdir(exist_ok=True)
                number, old = len(_numbered(folder, ".json")), self.history
                replace_file(folder / f"{number:04d}.json", msgspec.json.encode(new))
                self.history = History(old.settings, old.days, (*old.replies, *new))
        return new

    def _new_replies(self, answers: Sequence[Answer], source: str) -> list[Reply]:
        """A day's trial has one answer at most, however a copy of its log numbers the showings."""
        replies = self._replies(answers, source)
        days = {reply.day for reply in replies}
        known = {_identity(each): each for each in self.history.replies if each.day in days}
        new = []
        for reply in replies:
            if (before := known.get(_identity(reply))) is None:
                known[_identity(reply)] = reply
                new.append(reply)
            elif before.reported != reply.reported:
                raise InputError(
                    f"{source} gives trial {self.trial_id(reply.day, reply.trial)} another outcome "
                    "than was recorded before or stands above, so nothing of it is added. Check "
                    "that neither is from a bench test. To take back the last log that added "
                    f"anything, delete the highest-numbered file in {self.folder / ANSWERS}."
                )
        return new

    def _replies(self, answers: Sequence[Answer], source: str) -> list[Reply]:
        history, replies = self.history, []
        pictures, lit = (history.slots[name].to_numpy() for name in ("picture", "stimulated"))
        pattern = re.compile(rf"{re.escape(history.settings.tag)}-(\d{{1,6}})-(\d{{1,6}})")
        # Two copies of a folder can give the same ids to other pictures.
        name_of = functools.cache(lambda picture: _bundled_name(self.image_path(picture)))
        for answer in answers:
            found = pattern.fullmatch(answer.trial_id)
            day, trial = (int(found[1]), int(found[2]) - 1) if found else (0, 0)
            if not (day < len(history.days) and 0 <= trial < len(history.days[day].schedule)):
                raise InputError(
                    f"{source} has the trial {answer.trial_id!r}, which {self.folder} never "
                    f"scheduled: its ids are like {self.trial_id(1, 0)}. Give the log of one of "
                    "its days."
                )
            slot = history.days[day].schedule[trial]
            if answer.stimulated not in (None, lit[slot]):
                raise InputError(
                    f"{source} has stimulated = {answer.stimulated} for trial {answer.trial_id}, "
                    f"and the schedule has {lit[slot]}. Check that its rows were not sorted apart."
                )
            if (shown := answer.perturbed_image) and name_of(pictures[slot]) not in shown.lower():
                raise InputError(
                    f"{source} has the image {shown[:80]!r} for trial {answer.trial_id}, which is "
                    f"not {self.image_path(pictures[slot])}. Record it in the copy of the search "
                    "that made its bundle, and keep to that copy."
                )
            as_planned = answer.delivered in (None, lit[slot])
            replies.append(
                Reply(day, trial, answer.showing, answer.reported if as_planned else None)
            )
        return replies


def _identity(reply: Reply) -> tuple[int, int, int | None]:
    return reply.day, reply.trial, reply.showing if reply.reported is None else None


def _bundled_name(image: Path) -> str:
    return Path(contents.image_name(sha256_of(image))).stem


def image_name(picture: int) -> str:
    return f"images/{picture:06d}.png"


def _numbered(folder: Path, suffix: str) -> list[Path]:
    found = {path for path in folder.glob("*") if re.fullmatch(rf"[0-9]{{4,}}{suffix}", path.name)}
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
