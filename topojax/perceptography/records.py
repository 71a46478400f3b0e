"""What a search stores. docs/formats.md describes the files."""

from typing import Literal

from topojax_hardware import InputError
from topojax_hardware.records import Record

METHODS = ("ahab", "guided")
FEATURES = ("model", "vgg16")
MAX_SEED_IMAGES = 20
MAX_ROUND_TRIALS = 100_000
DAY_TRIALS = 2500
"""The paper's monkeys did about this many a day."""
MAX_SEARCH_TRIALS = 50_000
"""The most that the paper spent on one perceptogram."""

Origin = Literal["seed", "random", "probe", "optimised"]
Purpose = Literal["search", "dilute", "confirm", "control"]


class Settings(Record, frozen=True, kw_only=True):
    """What is fixed for a whole search. docs/perceptography.md explains each."""

    format: Literal["topojax-perceptography"] = "topojax-perceptography"
    version: int = 1
    method: str = "guided"
    seed: int = 0
    seed_images: int = 1
    classes: tuple[str, ...] = ()
    generator: str = "embedded"
    model: str = "embedded"
    dilution: float = 0.5
    pool: int = 400
    presentations: int = 6
    features: str = "model"
    round_trials: int = 192

    rig: str | None = None
    channel: int | None = None
    power_mw: float | None = None
    current_ua: float | None = None
    frequency_hz: float | None = None
    position_mm: tuple[float, float] | None = None
    """Of the contact, on the array's map. Only reports use it."""

    tag: str = ""
    """Starts every trial's id, so that no log of another search is taken for this one's."""
    hashes: dict[str, str] = {}  # noqa: RUF012 (msgspec copies it)

    def __post_init__(self) -> None:
        self.require_one_of("method", METHODS)
        self.require_one_of("features", FEATURES)
        for name, low, high in (
            ("seed", 0, 2**32 - 1),
            ("seed_images", max(1, len(self.classes)), MAX_SEED_IMAGES),
            ("dilution", 0.5, 0.8),
            ("pool", 2, 5000),
            ("presentations", 2, 100),
            ("round_trials", 48, 5000),
        ):
            self.require_within(name, low, high)
        if self.presentations % 2:
            raise InputError(
                f"presentations is {self.presentations}. Give an even number: half are stimulated."
            )
        if (trials := self.seed_images * self.pool * self.presentations) > MAX_ROUND_TRIALS:
            raise InputError(
                f"The first pool would take {trials:,} trials, over the limit of "
                f"{MAX_ROUND_TRIALS:,}. Give fewer seed images, or a smaller pool."
            )
        self.require_positive("power_mw", "current_ua", "frequency_hz")


class Picture(Record, frozen=True, array_like=True):
    """One image. Pictures are numbered as they are made, and the seed images come first."""

    origin: Origin
    seed: int
    size: float = 0.0
    parent: int | None = None


class Slot(Record, frozen=True, array_like=True):
    """A trial that is wanted. It is scheduled day after day until it is answered."""

    picture: int
    frame: int
    """The picture that is shown before and after it."""
    stimulated: int
    purpose: Purpose


class Day(Record, frozen=True, kw_only=True):
    """One bundle. If it opens a round of the search, it has that round's pictures and slots."""

    pictures: tuple[Picture, ...] = ()
    slots: tuple[Slot, ...] = ()
    schedule: tuple[int, ...] = ()
    """The slot of each of its trials, counted over all days."""


class Reply(Record, frozen=True, array_like=True):
    """One showing of a day's trial. `reported` is None if it does not count."""

    day: int
    trial: int
    showing: int
    reported: int | None
