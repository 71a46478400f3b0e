"""What a lab asks of a planned experiment, and what it gets."""

from dataclasses import dataclass
from typing import Any

from topojax.perturb.base import Mode
from topojax.planning.survey import Survey, SurveyOptions
from topojax.search import refining
from topojax.tasks.sequences import TUNING_SPAN_SD, Sequences
from topojax_hardware import Plan


@dataclass(frozen=True, kw_only=True)
class PlanOptions(SurveyOptions):
    """The defaults are the paper's, but for `fitted`, `screen` and `steps`, which it lacks."""

    sites: int = 4
    """The most channels to plan for."""
    all_electrodes: bool = False
    """Rank sequences for every eligible channel, and apply the spacing to their effects."""
    fitted: bool = True
    """On IT, predict a channel from all of the model's units, and not from its site alone."""
    own_sites: bool = False
    """Give each channel the model site that is most like it, as if the array were not rigid."""
    sequences: int = 30
    span_sd: float = TUNING_SPAN_SD
    hold_others: bool = True
    screen: float | None = 0.02
    """Draw this share of electrodes × reference images × levels. None ranks exhaustively."""
    steps: int = refining.STEPS
    """Of gradient refinement. 0 keeps the ranked sequences."""
    robust: bool = False
    """Refine for resampled placements, each moved again by `jitter_mm`."""
    jitter_mm: float = 0.1
    current_ua: float = 50.0
    frequency_hz: float = 300.0
    mode: Mode = "additive"
    power: float = 0.8


@dataclass(frozen=True)
class Candidate:
    """A channel's best sequences by slope-to-noise, and what the leading model expects of them."""

    channel: int
    sequences: Sequences
    slope_to_noise: float
    delta_auc: float
    sham_accuracy: float
    images_drawn: int


@dataclass(frozen=True)
class Experiment:
    """A plan, and what was found on the way to it."""

    plan: Plan
    survey: Survey
    candidates: tuple[Candidate, ...]
    """Best first."""
    options: PlanOptions
    exhaustive_images: int
    """What ranking every sequence for every electrode would have drawn."""
    fitted_r: dict[int, float]
    """By candidate channel, the leading fit's held-out r with the responses in its field."""

    def summary(self) -> dict[str, Any]:
        """Plain values, for JSON."""
        scores = ("delta_auc", "delta_auc_interval", "sham_accuracy", "trials_needed")
        return {
            "format": "topojax-experiment",
            "version": 1,
            "conditions": [
                {"name": each.name, "role": each.role, "channel": each.contacts[0].channel}
                | {name: getattr(each.prediction, name) for name in scores}
                for each in self.plan.conditions
            ],
            "ranked": [
                {name: value for name, value in vars(each).items() if name != "sequences"}
                | {"fitted_r": self.fitted_r.get(each.channel)}
                for each in self.candidates
            ],
            **self.survey.summary(),
        }
