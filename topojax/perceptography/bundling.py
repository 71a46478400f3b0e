"""A search at a lab's rig: each day's bundle, and the checks that span days."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pandas as pd

from topojax.perceptography.records import Settings
from topojax.perceptography.store import SETTINGS, Store, image_name
from topojax_hardware import InputError, Plan
from topojax_hardware.export.contents import copied_rig
from topojax_hardware.export.detection import (
    DetectionTrial,
    check_detection,
    detection_plan,
    export_detection,
)
from topojax_hardware.export.manifest import read_manifest
from topojax_hardware.export.writing import MAX_SHOWINGS
from topojax_hardware.files import PathLike
from topojax_hardware.rig import Rig
from topojax_hardware.safety import Program

PLACE = "the contact's place in mm"


@dataclass(frozen=True)
class Bench:
    """A search's contact and dose, checked on a rig as its file is now."""

    plan: Plan
    program: Program

    @classmethod
    def load(cls, settings: Settings, rig_file: PathLike) -> Self:
        if settings.channel is None:
            raise InputError("A search at a rig needs its channel. Give it, as the map has it.")
        if not Path(rig_file).is_file():
            moved = f"If it has moved, give --rig, or correct its path in {SETTINGS}."
            remedy = moved if settings.tag else "Check the path."
            raise InputError(f"There is no rig file {rig_file}. {remedy}")
        rig = Rig.load(rig_file)
        plan = detection_plan(
            rig, settings.channel, power_mw=settings.power_mw, current_ua=settings.current_ua,
            frequency_hz=settings.frequency_hz,
        )  # fmt: skip
        return cls(plan, check_detection(plan, rig))

    @property
    def position_mm(self) -> tuple[float, float]:
        return _position_mm(self.program)

    def check_bundle(self, store: Store, day: int) -> None:
        """Refuse a bundle that is yet to be run, if it is not what the rig file would give now."""
        remedy = "Record its log if it was run. If not, make another with --skip."
        if not store.bundle(day).is_dir():
            raise InputError(f"{store.bundle(day)} is gone. {remedy}")
        hashes, rig = read_manifest(store.bundle(day)).files, self.program.rig
        for name, content in copied_rig(rig)[0].items():
            if hashes.get(name) != hashlib.sha256(content).hexdigest():
                raise InputError(
                    f"Day {day} was exported before a change to {rig.path}, or to a file that it "
                    f"names. {remedy}"
                )

    def check_unchanged(self, store: Store, rig_changed: bool) -> None:
        """Answers add up over weeks only if they are all to the same stimulation."""
        rig, before = self.program.rig, store.exported_rig()
        if before and before.simulated != rig.simulated:
            raise InputError(
                f"Of {rig.path} and the rig of the last bundle, one is simulated, and a "
                "rehearsal's answers must not count as a subject's. Start another search with init."
            )
        if rig_changed:
            return
        now = _conditions(self.program)
        then = _conditions(Program(self.program.condition, before)) if before else {}
        place = {PLACE: store.history.settings.position_mm}
        for name, value in (then or place).items():
            if now[name] != value:
                raise InputError(
                    f"With {rig.path}, {name} is {now[name]}, and so far it was {value}. Put the "
                    "earlier rig file back, or start another search. If the change is meant, as "
                    "after a new calibration or cable, give --rig-changed once."
                )

    def check_charge(self, store: Store, stimulated: int) -> None:
        """This search alone may not pass the lab's limit. A ledger counts other experiments too."""
        history = store.history
        shown = [history.days[each.day].schedule[each.trial] for each in history.replies]
        trains = history.slots.loc[shown, "stimulated"].sum() + MAX_SHOWINGS * stimulated
        for train in self.program.trains.values():
            self.program.rig.limits.refuse_above(
                "max_cumulative_charge_uc",
                trains * train.train_charge_uc,
                "This search's charge in µC, with this day and every repeat of an aborted trial,",
                "Give fewer --trials, or end the search.",
            )

    def export(self, store: Store, slots: pd.DataFrame, scratch: Path) -> None:
        """The bundle of a day's `slots`, into the folder that has its new pictures."""
        day, old_pictures = len(store.history.days), len(store.history.pictures)
        rows = slots[["frame", "picture", "stimulated"]].to_numpy().tolist()
        trials = [
            DetectionTrial(store.trial_id(day, index), str(frame), str(picture), stimulated)
            for index, (frame, picture, stimulated) in enumerate(rows)
        ]
        images = {
            str(each): store.image_path(each) if each < old_pictures else scratch / image_name(each)
            for each in {*slots["picture"], *slots["frame"]}
        }
        export_detection(self.plan, self.program.rig, scratch / "bundle", trials, images)


def _conditions(program: Program) -> dict[str, object]:
    """What a rig file decides of where and how the subject is stimulated, and what it sees."""
    rig, (output,) = program.rig, program.outputs
    assert rig.stated.detection, "check_detection requires it"
    return {
        PLACE: _position_mm(program),
        "the stimulator's channel": output.device_channel,
        **{f"the delivered {name}": value for name, value in output.delivered.settings.items()},
        "stimulated_target": rig.stated.detection.stimulated_target,
        "image_size_deg": rig.task.image_size_deg,
    }


def _position_mm(program: Program) -> tuple[float, float]:
    array = program.rig.array
    return array.positions_mm[array.channels.index(program.outputs[0].channel)]
