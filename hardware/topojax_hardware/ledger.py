"""The charge that each electrode of one implant has passed, session by session."""

import hashlib
import math
import os
from collections import defaultdict
from pathlib import Path
from typing import Literal, Self

import msgspec

from topojax_hardware.errors import InputError
from topojax_hardware.files import PathLike, load_versioned, save_json, to_json
from topojax_hardware.records import Record
from topojax_hardware.rig import Rig
from topojax_hardware.safety import Program

FORMAT_VERSION = 1
MAX_TRAINS = 10**7


class Entry(Record, frozen=True, kw_only=True):
    """One condition's trains in one session."""

    session: str
    condition: str
    trains: int
    charge_uc: dict[int, float]
    """In all first phases, by the array map's channel."""

    def __post_init__(self) -> None:
        if not all(0 <= charge_uc < math.inf for charge_uc in self.charge_uc.values()):
            raise InputError(f"Session {self.session!r} has a charge below 0")


class Ledger(Record, frozen=True, kw_only=True):
    """One implant's cumulative charge, in a file that grows by a session at a time."""

    format: Literal["topojax-ledger"] = "topojax-ledger"
    version: int = FORMAT_VERSION
    array_sha256: str
    """Of the map's channels and places, so that another array's charge is not counted here."""
    entries: tuple[Entry, ...]

    @classmethod
    def start(cls, path: PathLike, rig: Rig) -> None:
        """Write an empty ledger. Only this makes one, so a mistyped path cannot reset a count."""
        save_json(path, cls(array_sha256=_array_sha256(rig), entries=()))

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a ledger that `start` made."""
        if not Path(path).exists():
            raise InputError(
                f"{path} does not exist. Check the path, or for a new implant run "
                "topojax-rig ledger start."
            )
        return load_versioned(path, cls, "ledger")

    @classmethod
    def add(cls, path: PathLike, program: Program, session: str, trains: int) -> bool:
        """Record trains that were given, even past a limit. False if they were there already."""
        cls.load(path)
        path = Path(path).resolve()
        # The next version is also the lock: a second writer cannot make it, and loses no entry.
        scratch = path.with_name(f"{path.name}.lock")
        try:
            scratch.touch(exist_ok=False)
        except FileExistsError:
            raise InputError(
                f"Another command is writing {path}. Try again; if none is, delete {scratch}."
            ) from None
        try:
            ledger = cls.load(path)
            longer = ledger._with(program, session, trains)
            with scratch.open("wb") as file:
                file.write(to_json(longer))
                file.flush()
                os.fsync(file.fileno())
        except BaseException:
            scratch.unlink()
            raise
        if longer is ledger:
            scratch.unlink()
            return False
        scratch.replace(path)
        return True

    @property
    def totals_uc(self) -> dict[int, float]:
        """The cumulative charge, by channel."""
        totals: dict[int, float] = defaultdict(float)
        for entry in self.entries:
            for channel, charge_uc in entry.charge_uc.items():
                totals[channel] += charge_uc
        return dict(sorted(totals.items()))

    def check(self, program: Program, trains: int) -> None:
        """Refuse `trains` more if they would take an electrode past the lab's limit."""
        totals_uc = self.totals_uc
        for channel, charge_uc in self._charge_uc(program, trains).items():
            program.rig.limits.refuse_above(
                "max_cumulative_charge_uc",
                totals_uc.get(channel, 0) + charge_uc,
                f"After {trains} more trains, the charge of channel {channel} in µC",
                "Run fewer trains, or use another electrode.",
            )

    def _charge_uc(self, program: Program, trains: int) -> dict[int, float]:
        if not program.trains:
            raise InputError("Light passes no charge. A ledger is for electrical stimulation.")
        if not 0 <= trains <= MAX_TRAINS:
            raise InputError(f"trains is {trains}. Give a count from 0 to {MAX_TRAINS:,}.")
        if _array_sha256(program.rig) != self.array_sha256:
            raise InputError(
                f"The ledger is for another array than that of {program.rig.path}. Give this "
                "implant's own ledger."
            )
        return {
            output.channel: round(trains * program.trains[output.device_channel].train_charge_uc, 9)
            for output in program.outputs
        }

    def _with(self, program: Program, session: str, trains: int) -> Self:
        if not (session := session.strip()) or not session.isprintable():
            raise InputError(f"The session is {session!r}. Give it a name, such as its date.")
        charge_uc = self._charge_uc(program, trains)
        name = program.condition.name
        entry = Entry(session=session, condition=name, trains=trains, charge_uc=charge_uc)
        for old in self.entries:
            if (old.session, old.condition, old.charge_uc.keys()) == (
                session,
                name,
                charge_uc.keys(),
            ):
                if old == entry:
                    return self
                raise InputError(
                    f"The ledger has session {session!r} of this condition already, with "
                    f"{old.trains} trains and {old.charge_uc} µC. Give further trains a session "
                    "name of their own."
                )
        return msgspec.structs.replace(self, entries=(*self.entries, entry))


def _array_sha256(rig: Rig) -> str:
    places_um = [
        (e.channel, round(1000 * e.x_mm), round(1000 * e.y_mm)) for e in rig.array.electrodes
    ]
    return hashlib.sha256(msgspec.json.encode(places_um)).hexdigest()
