"""A rig file's [task] and [detection]: the software that runs trials, the display, the timing."""

from topojax_hardware.records import Record

SOFTWARE = ("monkeylogic", "mworks", "psychopy")


class Task(Record, frozen=True, kw_only=True):
    """The sample, gap, choice and onset default to the microstimulation paper's."""

    software: str
    pixels_per_degree: float
    refresh_hz: float
    image_size_deg: float = 8.0
    choice_eccentricity_deg: float | None = None
    """Only match to sample needs it."""
    ttl_port: int | str | None = None
    """The output that is wired to the stimulator's trigger, as the task software names it."""
    fixation_radius_deg: float = 1.5
    fixation_ms: float = 500.0
    sample_ms: float = 200.0
    gap_ms: float = 100.0
    choice_ms: float = 400.0
    stimulation_onset_ms: float = 75.0
    """After the sample appears."""
    response_ms: float = 1000.0
    """To reach a choice, once the fixation point has gone."""
    intertrial_ms: float = 1000.0
    reward_ms: float = 100.0

    def __post_init__(self) -> None:
        self.require_one_of("software", SOFTWARE)
        self.require_positive(
            "pixels_per_degree", "refresh_hz", "image_size_deg", "choice_eccentricity_deg"
        )
        self.require_positive("fixation_ms", "sample_ms", "choice_ms", "intertrial_ms", "reward_ms")
        self.require_positive("fixation_radius_deg", "response_ms")
        self.require_positive(
            *(name for name in ("gap_ms", "stimulation_onset_ms") if getattr(self, name) != 0)
        )


class Detection(Record, frozen=True, kw_only=True):
    """The detection trial, with the perceptography paper's defaults. The rest is in [task]."""

    stimulated_target: str
    """The one that the animal was trained to choose after stimulation."""
    seed_before_ms: float = 400.0
    perturbed_ms: float = 150.0
    seed_after_ms: float = 450.0
    target_size_deg: float = 0.4
    target_eccentricity_deg: float = 5.0
    target_window_deg: float = 2.0
    """The radius within which gaze chooses a target. The paper gives none."""
    response_ms: float = 3000.0
    timeout_ms: float = 3500.0
    """After a wrong answer."""

    def __post_init__(self) -> None:
        self.require_one_of("stimulated_target", ("up", "down"))
        self.require_positive("seed_before_ms", "perturbed_ms", "seed_after_ms", "response_ms")
