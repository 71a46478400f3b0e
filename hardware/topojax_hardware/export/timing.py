"""A rig's [task], as whole frames and with the rest that its stimulator needs."""

import math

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


class Timing(Record, frozen=True, kw_only=True):
    """Everything that a task needs to run a trial, in the order in which it happens."""

    refresh_hz: float
    pixels_per_degree: float
    image_size_deg: float
    choice_eccentricity_deg: float
    fixation_radius_deg: float
    ttl_port: int | str | None
    rest_ms: float
    acquire_ms: float
    fixation_ms: float
    sample_frames: int
    trigger_ms: float
    ttl_ms: float
    gap_frames: int
    choice_frames: int
    response_ms: float
    hold_choice_ms: float
    reward_ms: float

    def ms(self, frames: int) -> float:
        return 1000 * frames / self.refresh_hz


def timing(program: Program) -> Timing:
    task, where = program.rig.task, f"{program.rig.path}, [task]"
    ranges = {name: (0.0, MAX_MS) for name in task.__struct_fields__ if name.endswith("_ms")}
    ranges |= {"refresh_hz": (24, 1000), "pixels_per_degree": (1, 1000)}
    ranges |= {"image_size_deg": (0.5, 90), "choice_eccentricity_deg": (0.5, 90)}
    for name, (least, most) in ranges.items():
        if not least <= (value := getattr(task, name)) <= most:
            raise InputError(f"{where}: {name} is {value:g}. Give {least:g} to {most:g}.")
    if task.choice_eccentricity_deg <= (
        least := task.image_size_deg / 2 + task.fixation_radius_deg
    ):
        raise InputError(
            f"{where}: at choice_eccentricity_deg = {task.choice_eccentricity_deg:g} the choices "
            f"reach the fixation window, so fixating would count as a choice. Give over {least:g}."
        )

    def frames(duration_ms: float) -> int:
        return max(1, math.floor(duration_ms * task.refresh_hz / 1000 + 0.5))

    made = Timing(
        refresh_hz=task.refresh_hz,
        pixels_per_degree=task.pixels_per_degree,
        image_size_deg=task.image_size_deg,
        choice_eccentricity_deg=task.choice_eccentricity_deg,
        fixation_radius_deg=task.fixation_radius_deg,
        ttl_port=task.ttl_port,
        # Every trial starts with this rest and then a held fixation, so triggers keep their
        # distance after an abort or a restart too, and sham trials keep the same pace.
        rest_ms=max(task.intertrial_ms, math.ceil(program.min_interval_ms - task.fixation_ms)),
        acquire_ms=ACQUIRE_MS,
        fixation_ms=task.fixation_ms,
        sample_frames=frames(task.sample_ms),
        trigger_ms=task.stimulation_onset_ms,
        ttl_ms=TTL_MS,
        gap_frames=frames(task.gap_ms),
        choice_frames=frames(task.choice_ms),
        response_ms=task.response_ms,
        hold_choice_ms=HOLD_CHOICE_MS,
        reward_ms=task.reward_ms,
    )
    if made.trigger_ms + TTL_MS > made.ms(made.sample_frames - LEAD_FRAMES):
        raise InputError(
            f"{where}: stimulation_onset_ms is {made.trigger_ms:g}, and the trigger must come "
            f"{TTL_MS + made.ms(LEAD_FRAMES):.0f} ms before the sample ends, at "
            f"{made.ms(made.sample_frames):.0f} ms. Stimulate earlier, or show it for longer."
        )
    return made
