"""Delayed match to sample in PsychoPy. Run c01.py, not this. Escape stops after the trial."""

from __future__ import annotations

import math
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import lab  # type: ignore[import-not-found]
from psychopy import core, event, gui, visual  # type: ignore[import-not-found]
from trial_queue import TrialQueue  # type: ignore[import-not-found]

BUNDLE = Path(__file__).resolve().parent
FLIP_MARGIN_S = 0.002
"""A trigger that is due this near a flip waits for it, so that no frame is dropped."""


def run(key: str) -> None:
    queue = TrialQueue(BUNDLE, key, BUNDLE / "logs")
    timing = SimpleNamespace(**queue.block["timing"])
    lab.connect(timing.ttl_port)
    _switch_off()
    lab.gaze_deg()
    question = "Condition that the stimulator is armed for"
    answer = {question: ""}
    gui.DlgFromDict(answer, title=key)
    if answer[question].strip() != queue.block["condition"]:
        raise SystemExit(f"{key} is not for {answer[question]!r}. Disarm, and follow RUN.txt.")
    window = visual.Window(fullscr=True, screen=lab.SCREEN, units="pix", color=(0, 0, 0))
    try:
        measured_hz = window.getActualFrameRate()
        if not measured_hz or abs(measured_hz / timing.refresh_hz - 1) > 0.02:
            raise SystemExit(
                f"The display runs at {measured_hz} Hz, and the rig file says {timing.refresh_hz}."
            )
        while queue.index >= 0 and not event.getKeys(["escape"]):
            Trial(window, timing, queue).run()
    finally:
        _switch_off()
        window.close()
    print(f"{len(queue.waiting)} trials are left. Disarm the stimulator. The log is {queue.log}")


def _switch_off() -> None:
    lab.set_trigger(False)
    lab.set_reward(False)


class Trial:
    """One attempt at the queue's next trial. It is logged if its sample appears."""

    def __init__(self, window: Any, timing: SimpleNamespace, queue: TrialQueue) -> None:
        self.window, self.timing, self.queue, self.row = window, timing, queue, queue.trial
        last_deg = timing.choice_eccentricity_deg * (1 if self.row["last_side"] == "right" else -1)
        self.choices_deg = (-last_deg, last_deg)
        self.sample = self._image("sample_image", 0)
        self.choices = [self._image("first_image", -last_deg), self._image("last_image", last_deg)]
        self.dot = visual.Circle(
            window, radius=0.15 * timing.pixels_per_degree, fillColor="red", lineColor="red"
        )
        self.choice, self.delivered, self.rewarded = -1, 0, 0
        self.sample_ms = self.trigger_ms = -1.0

    def run(self) -> None:
        timing = self.timing
        core.wait(timing.rest_ms / 1000)
        acquired = self._acquire([self.dot], [0], timing.fixation_radius_deg, timing.acquire_ms)
        self.queue.check_armed()
        if acquired == 0 and (
            self._hold([self.dot], 0, timing.fixation_radius_deg, timing.fixation_ms)
        ):
            try:
                self._show_and_choose()
            finally:  # also after an error, so that every trigger is in the log
                self.queue.record(
                    self.choice, self.delivered, self.rewarded, self.sample_ms, self.trigger_ms
                )
        self.window.flip()

    def _show_and_choose(self) -> None:
        timing, radius_deg = self.timing, self.timing.image_size_deg / 2
        if not self._show_sample():
            return
        for frame in range(1, timing.gap_frames + timing.choice_frames):
            self._flip([self.dot] if frame < timing.gap_frames else [*self.choices, self.dot])
            if not self._looks_at(0, timing.fixation_radius_deg):
                return
        choice = self._acquire(self.choices, self.choices_deg, radius_deg, timing.response_ms)
        if choice < 0:
            return
        if self._hold(self.choices, self.choices_deg[choice], radius_deg, timing.hold_choice_ms):
            self.choice = choice
            self.window.flip()
            if self.row["reward_last" if choice else "reward_first"] == "1":
                lab.set_reward(True)
                self.rewarded = 1
                core.wait(timing.reward_ms / 1000)
                lab.set_reward(False)

    def _show_sample(self) -> bool:
        """The sample, the trigger, and the gap's first frame. False if fixation breaks."""
        timing = self.timing
        onset_s = flip_s = self._flip([self.sample, self.dot])
        edges = []
        if self.row["stimulated"] == "1":
            edges = [(timing.trigger_ms, True), (timing.trigger_ms + timing.ttl_ms, False)]
        for frame in range(1, timing.sample_frames + 1):
            if not self._looks_at(0, timing.fixation_radius_deg):
                lab.set_trigger(False)
                return False
            for stimulus in [self.sample, self.dot] if frame < timing.sample_frames else [self.dot]:
                stimulus.draw()
            # Edges fall between flips: 75 ms is four and a half frames at 60 Hz.
            latest_s = flip_s + 1 / timing.refresh_hz - FLIP_MARGIN_S
            if edges and onset_s + edges[0][0] / 1000 < latest_s:
                due_ms, high = edges.pop(0)
                core.wait(max(0, onset_s + due_ms / 1000 - core.getTime()))
                if high:
                    self.delivered, self.trigger_ms = 1, 1000 * (core.getTime() - onset_s)
                lab.set_trigger(high)
            flip_s = self._flip([])
        lab.set_trigger(False)
        self.sample_ms = 1000 * (flip_s - onset_s)
        return True

    def _acquire(self, stimuli: list, targets_deg: Any, radius_deg: float, limit_ms: float) -> int:
        """The first of the targets that is looked at, or -1 when the time is up."""
        end_s = core.getTime() + limit_ms / 1000
        while self._flip(stimuli) < end_s:
            for index, x_deg in enumerate(targets_deg):
                if self._looks_at(x_deg, radius_deg):
                    return index
        return -1

    def _hold(self, stimuli: list, x_deg: float, radius_deg: float, duration_ms: float) -> bool:
        end_s = core.getTime() + duration_ms / 1000
        while self._looks_at(x_deg, radius_deg):
            if self._flip(stimuli) >= end_s:
                return True
        return False

    def _looks_at(self, x_deg: float, radius_deg: float) -> bool:
        gaze = lab.gaze_deg()
        return gaze is not None and math.hypot(gaze[0] - x_deg, gaze[1]) < radius_deg

    def _flip(self, stimuli: list) -> float:
        for stimulus in stimuli:
            stimulus.draw()
        self.window.flip()
        return core.getTime()

    def _image(self, column: str, x_deg: float) -> Any:
        scale = self.timing.pixels_per_degree
        return visual.ImageStim(
            self.window,
            image=str(BUNDLE / self.row[column]),
            pos=(x_deg * scale, 0),
            size=(self.timing.image_size_deg * scale,) * 2,
            interpolate=True,
        )
