"""The plan: what to stimulate and what to show. One that is over its limits cannot be made."""

import math
from pathlib import Path
from typing import Literal, Self

import msgspec

from topojax_hardware.errors import InputError
from topojax_hardware.files import PathLike, leaves_folder, load_versioned, save_json, to_json
from topojax_hardware.limits import Limits
from topojax_hardware.records import Record

FORMAT_VERSION = 1
PLAN_NAME = "plan.json"

Method = Literal["electrical", "opto-excitation", "opto-suppression", "muscimol", "custom"]
Role = Literal["planned", "random-site", "random-sequence"]
DOSES = {
    "electrical": ("current_ua", "frequency_hz"),
    "opto-excitation": ("power_mw",),
    "opto-suppression": ("power_mw",),
    "muscimol": ("volume_ul",),
}
"""The settings that a contact has under each method. A custom field has those of any one."""


class Contact(Record, frozen=True, kw_only=True, omit_defaults=True):
    """One electrode, light or injection. `site_mm` is on the model's sheet, not in a brain."""

    site_mm: tuple[float, float] | None
    """None where nothing shows which site stands for the channel, as without recordings."""
    channel: int | None = None
    """As the lab's array map numbers it. A plan that was made without an array has none."""
    current_ua: float | None = None
    frequency_hz: float | None = None
    power_mw: float | None = None
    volume_ul: float | None = None
    field_settings: dict[str, float] = msgspec.field(default_factory=dict)
    """Other settings of a custom field. They describe the simulation, and mean nothing to a rig."""

    def __post_init__(self) -> None:
        if self.site_mm is None:
            if self.channel is None:
                raise InputError("A contact has neither site_mm nor channel. Give one, or both.")
        elif len(self.site_mm) != 2 or not all(map(math.isfinite, self.site_mm)):
            raise InputError(f"site_mm is {self.site_mm}. Give a finite (x, y).")
        if tuple(self.dose) not in DOSES.values():
            raise InputError(
                f"A contact has the settings {sorted(self.dose)}. Give current_ua with "
                "frequency_hz, or power_mw, or volume_ul."
            )

    @property
    def dose(self) -> dict[str, float]:
        """The settings that are given, by name."""
        settings = {name: getattr(self, name) for names in DOSES.values() for name in names}
        return {name: value for name, value in settings.items() if value is not None}


class MappedElectrode(Record, frozen=True, kw_only=True):
    """A channel, its place on the array, and the model site that stands for it, if known."""

    channel: int
    array_mm: tuple[float, float]
    site_mm: tuple[float, float] | None


class ImageSequence(Record, frozen=True, kw_only=True):
    """Images from the first choice to the last, as paths relative to the plan."""

    images: tuple[str, ...]
    sha256: tuple[str, ...]
    latents: tuple[tuple[float, ...], ...] = ()

    def __post_init__(self) -> None:
        if len(self.images) != len(self.sha256):
            raise InputError(
                f"A sequence has {len(self.images)} images and {len(self.sha256)} hashes. "
                "Give one hash an image."
            )
        for image in self.images:
            if leaves_folder(image):
                raise InputError(f"Image {image!r} is outside the plan's folder. Move it inside.")


class Prediction(Record, frozen=True, kw_only=True):
    """What the simulation expects. The curves are P(choose the last image) at each level."""

    delta_auc: float
    hard_delta_auc: float
    sham_accuracy: float
    levels: tuple[float, ...]
    sham: tuple[float, ...]
    stimulated: tuple[float, ...]
    delta_auc_interval: tuple[float, float] | None = None
    """95%, over the choice of sequences and the array's placement."""
    trials_needed: int | None = None
    """Stimulated and sham together, to detect `delta_auc` at the power in the provenance."""

    def __post_init__(self) -> None:
        interval = self.delta_auc_interval or ()
        numbers = (self.delta_auc, self.hard_delta_auc, self.sham_accuracy, *interval)
        if not all(map(math.isfinite, (*numbers, *self.levels, *self.sham, *self.stimulated))):
            raise InputError(f"A prediction is not finite: {self}. Check the field and the task.")


class Condition(Record, frozen=True, kw_only=True):
    """Contacts that fire together, and the images to show with them."""

    name: str = ""
    role: Role = "planned"
    """What the model chose, or a control for its site or for its images."""
    method: Method = "electrical"
    contacts: tuple[Contact, ...]
    sequences: tuple[ImageSequence, ...] = ()
    prediction: Prediction | None = None

    def __post_init__(self) -> None:
        if not self.contacts:
            raise InputError("A condition has no contact. Give at least one.")
        sites_mm = [site for site in map(_site_mm, self.contacts) if site]
        if len(set(sites_mm)) < len(sites_mm):
            raise InputError(
                f"Two contacts are at {max(sites_mm, key=sites_mm.count)} mm, where their doses "
                "would add. Give each contact a site of its own."
            )
        for contact in self.contacts:
            if self.method != "custom" and tuple(contact.dose) != DOSES.get(self.method):
                raise InputError(
                    f"A contact has {', '.join(contact.dose)} under the method {self.method!r}. "
                    "Give the method that takes those."
                )


class Plan(Record, frozen=True, kw_only=True):
    """Conditions to run, with the limits that they were planned under and how they were made."""

    format: Literal["topojax-plan"] = "topojax-plan"
    version: int = FORMAT_VERSION
    limits: Limits = msgspec.field(default_factory=Limits)
    provenance: dict[str, str | int | float] = msgspec.field(default_factory=dict)
    electrodes: tuple[MappedElectrode, ...] = ()
    """The whole array that the plan was made for, so that a rig can tell if it has another."""
    min_manhattan_mm: float | None = None
    """The spacing kept between all electrodes that the plan stimulates, at once or in turn."""
    conditions: tuple[Condition, ...]

    def __post_init__(self) -> None:
        if not self.conditions:
            raise InputError("The plan has no condition. Give at least one.")
        sites_mm: dict[int | None, tuple[float, ...]]
        sites_mm = {each.channel: _site_mm(each) for each in self.electrodes}
        if len(sites_mm) < len(self.electrodes):
            raise InputError("The plan lists a channel twice among its electrodes. Plan again.")
        for contact in (contact for each in self.conditions for contact in each.contacts):
            if sites_mm and sites_mm.get(contact.channel) != _site_mm(contact):
                raise InputError(
                    f"Channel {contact.channel} is not the electrode at {contact.site_mm} mm in "
                    "the plan's own map, so the predictions are for another one. Plan again."
                )
        self.check(self.limits)

    def check(self, limits: Limits) -> None:
        """Refuse the plan if any condition is over `limits`."""
        for condition in self.conditions:
            limits.check([contact.dose for contact in condition.contacts])

    def save(self, path: PathLike) -> None:
        """Write the plan as JSON, to a file that does not exist yet."""
        try:  # NumPy's scalars are welcome, but nothing that `load` would refuse
            msgspec.json.decode(to_json(self), type=type(self))
        except (AttributeError, ValueError) as error:
            raise InputError(f"The plan cannot be saved: {error}. Give text and numbers.") from None
        save_json(path, self)

    @classmethod
    def load(cls, path: PathLike, limits: Limits | None = None) -> Self:
        """Read a plan or its folder, and check it against the reader's limits, not its own."""
        plan = load_versioned(plan_file(path), cls, "plan")
        plan.check(limits or Limits())
        return plan


def plan_file(path: PathLike) -> Path:
    """A folder stands for the plan in it."""
    return Path(path, PLAN_NAME) if Path(path).is_dir() else Path(path)


def _site_mm(placed: Contact | MappedElectrode) -> tuple[float, ...]:
    """Empty where it is not known."""
    return () if placed.site_mm is None else tuple(placed.site_mm)
