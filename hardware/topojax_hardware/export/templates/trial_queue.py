"""Which trial comes next, and the log. This runs inside PsychoPy or MWorks, without topojax."""

from __future__ import annotations

import csv
import heapq
import json
import os
import time
from collections import Counter
from pathlib import Path

OUTCOMES = ["choice", "aborted", "delivered", "rewarded", "sample_ms", "trigger_ms", "time"]


class TrialQueue:
    """A block's trials that its log does not yet have. An aborted one comes back later."""

    def __init__(self, bundle: str | Path, key: str, log_folder: str | Path) -> None:
        self.block = json.loads(Path(bundle, key + ".json").read_text(encoding="utf-8"))
        with Path(bundle, key + ".csv").open(encoding="utf-8", newline="") as file:
            self.trials = list(csv.DictReader(file))
        self.columns = [*self.trials[0], *OUTCOMES]
        self.log = Path(log_folder).expanduser() / self.block["log"]
        if not self.log.is_absolute():
            raise RuntimeError(f"Give a full path for the logs, not {log_folder}.")
        self.check_armed()
        if not self.log.exists():
            self.log.parent.mkdir(parents=True, exist_ok=True)
            self._append(self.columns)
        with self.log.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.DictReader(file)
            logged = list(reader)
        ended = self.log.read_bytes().endswith(b"\n")
        if reader.fieldnames != self.columns or not ended:
            raise RuntimeError(f"{self.log} was edited or cut short. Restore it, or move it away.")
        self.showings = Counter(row["trial_id"] for row in logged)
        done = {row["trial_id"] for row in logged if row["aborted"] == "0"}
        self.waiting: list[tuple[int, int]] = []
        for index, trial in enumerate(self.trials):
            if trial["trial_id"] not in done:
                self._queue(index)

    @property
    def index(self) -> int:
        """The next trial's row in the schedule, from 0, or -1 when none is left."""
        return self.waiting[0][1] if self.waiting else -1

    @property
    def trial(self) -> dict[str, str]:
        return self.trials[self.index]

    def check_armed(self) -> None:
        """Stop if topojax-rig, run on the folder above the logs, has anything else armed."""
        file, condition = self.log.parent.parent / "armed.txt", self.block["condition"]
        if file.exists() and file.read_text(encoding="utf-8").strip() != condition:
            raise RuntimeError(
                f"{file} says that the stimulator is not armed for {condition}. Follow RUN.txt. "
                "Delete that file only if you do not arm from this folder."
            )

    def record(
        self, choice: int, delivered: int, rewarded: int, sample_ms: float, trigger_ms: float
    ) -> None:
        """Log the trial whose sample was just shown. -1 stands for no choice, or no time."""
        trial, index = self.trial, self.index
        outcome = [
            "" if choice < 0 else int(choice),
            int(choice < 0),
            int(delivered),
            int(rewarded),
        ]
        times = ["" if ms < 0 else f"{ms:.1f}" for ms in (sample_ms, trigger_ms)]
        self._append([*trial.values(), *outcome, *times, time.strftime("%Y-%m-%dT%H:%M:%S")])
        heapq.heappop(self.waiting)
        self.showings[trial["trial_id"]] += 1
        if choice < 0:
            self._queue(index)

    def _queue(self, index: int) -> None:
        showings = self.showings[self.trials[index]["trial_id"]]
        if showings < self.block["max_showings"]:
            heapq.heappush(self.waiting, (index + showings * self.block["requeue_after"], index))

    def _append(self, row: list) -> None:
        with self.log.open("a", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerow(row)
            file.flush()
            os.fsync(file.fileno())
