"""A rig's [task] or [detection], as whole frames and with the rest that its stimulator needs."""

import math
from typing import Any, NamedTuple

from topojax_hardware.doses import Train
from topojax_hardware.errors import InputError
from topojax_hardware.records import Record
from topojax_hardware.safety import Program

TTL_MS = 10.0
ACQUIRE_MS = 5000.0
HOLD_CHOICE_MS = 50.0
"""Long enough that a blink which sweeps over an image is no choice."""
LEAD_FRAMES = 3
"""A task asks for a frame up to this many frames before it appears."""
MAX_MS = 60_000
RANGES = {
    "refresh_hz": (24, 1000),
    "pixels_per_degree": (1, 1000),
    "image_size_deg": (0.5, 90),
    "choice_eccentricity_deg": (0.5, 90),
    "target_size_deg": (0.05, 90),
    "target_eccentricity_deg": (0.5, 90),
    "target_window_deg": (0.1, 90),
}


class Phase(NamedTuple):
    name: str
    requested_ms: float
    frames: int | None
    delivered_ms: float


class Timing(Record, frozen=True, kw_only=True):
    """What both tasks need to run a trial, in the order in which it happens."""

    refresh_hz: float
    pixels_per_degree: float
    image_size_deg: float
    fixation_radius_deg: float
    ttl_port: int | str | None
    rest_ms: float
    acquire_ms: float
    fixation_ms: float
    sample_frames: int
    """Of the image during which the trigger comes: in detection, the perturbed one."""
    trigger_ms: float
    ttl_ms: float
    response_ms: float
    hold_choice_ms: float
    reward_ms: float
    timeout_ms: float = 0.0

    def ms(self, frames: int) -> float:
        return 1000 * frames / self.refresh_hz

    @property
    def trigger_fits(self) -> bool:
        return self.trigger_ms + TTL_MS <= self.ms(self.sample_frames - LEAD_FRAMES)

    def phases(self, program: Program) -> list[Phase]:
        """The durations that the rig file asks for, beside those that a trial has."""
        onset_ms = self.trigger_ms
        return [
            Phase("intertrial", program.rig.task.intertrial_ms, None, self.rest_ms),
            *(
                Phase(name, ms, frames, self.ms(frames))
                for name, ms, frames in self._shown(program)
            ),
            Phase("stimulation_onset", onset_ms, None, onset_ms),
            Phase(
                "stimulation_end",
                onset_ms + _requested_ms(program),
                None,
                onset_ms + program.duration_ms,
            ),
        ]

    def _shown(self, program: Program) -> list[tuple[str, float, int]]:
        raise NotImplementedError


class MatchTiming(Timing, frozen=True, kw_only=True):
    choice_eccentricity_deg: float
    gap_frames: int
    choice_frames: int

    def _shown(self, program: Program) -> list[tuple[str, float, int]]:
        task = program.rig.task
        return [
            ("sample", task.sample_ms, self.sample_frames),
            ("gap", task.gap_ms, self.gap_frames),
            ("choices", task.choice_ms, self.choice_frames),
        ]


class DetectionTiming(Timing, frozen=True, kw_only=True):
    seed_before_frames: int
    seed_after_frames: int
    target_size_deg: float
    target_window_deg: float
    stimulated_y_deg: float
    """Of the target that means stimulation, upwards. The other one is opposite."""

    def _shown(self, program: Program) -> list[tuple[str, float, int]]:
        stated = program.rig.stated.detection
        assert stated, "this was made from it"
        return [
            ("seed_before", stated.seed_before_ms, self.seed_before_frames),
            ("perturbed", stated.perturbed_ms, self.sample_frames),
            ("seed_after", stated.seed_after_ms, self.seed_after_frames),
        ]


def match_timing(program: Program) -> MatchTiming:
    task, where = program.rig.task, f"{program.rig.path}, [task]"
    shared = _shared(program)
    least = task.image_size_deg / 2 + task.fixation_radius_deg
    if task.choice_eccentricity_deg is None:
        raise InputError(f"{where}: state choice_eccentricity_deg, over {least:g}.")
    if task.choice_eccentricity_deg <= least:
        raise InputError(
            f"{where}: at choice_eccentricity_deg = {task.choice_eccentricity_deg:g} the choices "
            f"reach the fixation window, so fixating would count as a choice. Give over {least:g}."
        )
    made = MatchTiming(
        **shared,
        choice_eccentricity_deg=task.choice_eccentricity_deg,
        sample_frames=_frames(task.sample_ms, task.refresh_hz),
        trigger_ms=task.stimulation_onset_ms,
        gap_frames=_frames(task.gap_ms, task.refresh_hz),
        choice_frames=_frames(task.choice_ms, task.refresh_hz),
        response_ms=task.response_ms,
    )
    if not made.trigger_fits:
        raise InputError(
            f"{where}: stimulation_onset_ms is {made.trigger_ms:g}, and the trigger must come "
            f"{TTL_MS + made.ms(LEAD_FRAMES):.0f} ms before the sample ends, at "
            f"{made.ms(made.sample_frames):.0f} ms. Stimulate earlier, or show it for longer."
        )
    return made


def detection_timing(program: Program) -> DetectionTiming:
    rig, where = program.rig, f"{program.rig.path}, [detection]"
    if (stated := rig.stated.detection) is None:
        raise InputError(
            f"{rig.path} does not say which target means stimulation. Add a table [detection] with "
            'stimulated_target = "up" or "down", as the animal was trained.'
        )
    shared, refresh_hz = _shared(program), rig.task.refresh_hz
    _check_ranges(stated, where)
    if (stimulation_ms := _requested_ms(program)) != stated.perturbed_ms:
        key = "duration_ms in [light]" if rig.light else "train_ms in [waveform]"
        raise InputError(
            f"{rig.path}: {key} is {stimulation_ms:g}, and stimulation must last as long as the "
            f"perturbed image, {stated.perturbed_ms:g} ms. Set it to that, or change perturbed_ms "
            "in [detection]."
        )
    away_deg = stated.target_eccentricity_deg
    if away_deg <= (least := stated.target_window_deg + rig.task.fixation_radius_deg):
        raise InputError(
            f"{where}: at target_eccentricity_deg = {away_deg:g} the targets' windows reach the "
            f"fixation window, so fixating could count as an answer. Give over {least:g}, or a "
            "smaller target_window_deg."
        )
    made = DetectionTiming(
        **shared,
        seed_before_frames=_frames(stated.seed_before_ms, refresh_hz),
        sample_frames=_frames(stated.perturbed_ms, refresh_hz),
        trigger_ms=0.0,
        seed_after_frames=_frames(stated.seed_after_ms, refresh_hz),
        target_size_deg=stated.target_size_deg,
        target_window_deg=stated.target_window_deg,
        stimulated_y_deg=away_deg if stated.stimulated_target == "up" else -away_deg,
        response_ms=stated.response_ms,
        timeout_ms=stated.timeout_ms,
    )
    if not made.trigger_fits:
        least_ms = made.ms(LEAD_FRAMES + math.ceil(TTL_MS / made.ms(1)))
        raise InputError(
            f"{where}: perturbed_ms is {stated.perturbed_ms:g}, too short to send a trigger and "
            f"draw the next image. Give at least {math.ceil(least_ms)}."
        )
    return made


def _shared(program: Program) -> dict[str, Any]:
    task = program.rig.task
    _check_ranges(task, f"{program.rig.path}, [task]")
    return {
        "refresh_hz": task.refresh_hz,
        "pixels_per_degree": task.pixels_per_degree,
        "image_size_deg": task.image_size_deg,
        "fixation_radius_deg": task.fixation_radius_deg,
        "ttl_port": task.ttl_port,
        # Every trial starts with this rest and then a held fixation, so triggers keep their
        # distance after an abort or a restart too, and sham trials keep the same pace.
        "rest_ms": max(task.intertrial_ms, math.ceil(program.min_interval_ms - task.fixation_ms)),
        "acquire_ms": ACQUIRE_MS,
        "fixation_ms": task.fixation_ms,
        "ttl_ms": TTL_MS,
        "hold_choice_ms": HOLD_CHOICE_MS,
        "reward_ms": task.reward_ms,
    }


def _check_ranges(table: Record, where: str) -> None:
    for name in table.__struct_fields__:
        if (name in RANGES or name.endswith("_ms")) and (value := getattr(table, name)) is not None:
            least, most = RANGES.get(name, (0, MAX_MS))
            if not least <= value <= most:
                raise InputError(f"{where}: {name} is {value:g}. Give {least:g} to {most:g}.")


def _frames(duration_ms: float, refresh_hz: float) -> int:
    return max(1, math.floor(duration_ms * refresh_hz / 1000 + 0.5))


def _requested_ms(program: Program) -> float:
    dose = program.outputs[0].requested
    return dose.train_ms if isinstance(dose, Train) else dose.duration_ms
