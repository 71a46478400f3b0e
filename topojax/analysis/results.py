"""What an analysis finds. These records are the fields of analysis.json."""

import msgspec

FORMAT_VERSION = 1
CONFIDENCE = 0.95
UPPER_QUANTILE = (1 + CONFIDENCE) / 2

Interval = tuple[float, float]


class Fit(msgspec.Struct, frozen=True):
    """P(choice 1) = lapse + (1 - 2 lapse) logistic(intercept + slope level + push stimulated)."""

    intercept: float
    slope: float
    push: float
    lapse: float


class Arm(msgspec.Struct, frozen=True):
    """At each level: the trials, and how many of them ended in choice 1."""

    trials: list[int]
    chosen: list[int]


class Effect(msgspec.Struct, frozen=True, kw_only=True):
    """Stimulated against sham. What cannot be estimated is None, and `notes` says why."""

    shift: float | None
    shift_interval: Interval | None
    delta_auc: float | None
    delta_auc_interval: Interval | None
    notes: list[str]


class Site(Effect, frozen=True, kw_only=True):
    """One condition of one subject."""

    name: str
    subject: str
    role: str
    channels: list[int]
    predicted_delta_auc: float | None
    predicted_interval: Interval | None
    fit: Fit | None
    levels: list[float]
    sham: Arm
    stimulated: Arm

    @property
    def label(self) -> str:
        return " / ".join(filter(None, (self.subject, self.name))) or "all trials"


class Group(msgspec.Struct, frozen=True, kw_only=True):
    """Statistics of the sites' ΔAUC. The tests are two-sided."""

    sites: int
    mean_delta_auc: float | None = None
    mean_interval: Interval | None = None
    """Student's, so it speaks for other sites chosen in the same way."""
    wilcoxon_p: float | None = None
    cohens_d: float | None = None
    pearson_r: float | None = None
    pearson_p: float | None = None
    pearson_interval: Interval | None = None
    notes: list[str] = msgspec.field(default_factory=list)


class Control(msgspec.Struct, frozen=True, kw_only=True):
    """The controls of one role, and how far the planned sites' mean ΔAUC is above theirs."""

    group: Group
    difference: float | None = None
    difference_interval: Interval | None = None
    mann_whitney_p: float | None = None


class SideBias(msgspec.Struct, frozen=True, kw_only=True):
    """P(choose the right side), with the two placements of the last image weighted equally."""

    right: float
    interval: Interval


class TrialCounts(msgspec.Struct, frozen=True, kw_only=True):
    """The trials that were used, and those that were left out."""

    used: int
    stimulated: int
    sham: int
    aborted: int
    misdelivered: int


class Analysis(Effect, frozen=True, kw_only=True):
    """The effect, as a mean over the planned sites, with each site and the statistics across."""

    counts: TrialCounts
    side_bias: SideBias | None
    across_sites: Group | None
    subjects: dict[str, Group]
    controls: dict[str, Control]
    sites: list[Site]
    provenance: dict[str, str | int | float]
    format: str = "topojax-analysis"
    version: int = FORMAT_VERSION
