"""The text of a rig file and of a limits file."""

import json
import tomllib
from pathlib import Path
from typing import Any, TypeVar, get_args

import msgspec

from topojax_hardware.checks import one_of
from topojax_hardware.devices import Device, OptoArray
from topojax_hardware.doses import Light, Waveform
from topojax_hardware.errors import InputError
from topojax_hardware.files import PathLike, new_file
from topojax_hardware.records import Record
from topojax_hardware.tables import text_lines
from topojax_hardware.task import Detection, Task

MAX_BYTES = 10**6
COATINGS = ("sirof", "platinum", "other", "unknown")
ANY_CASE = ("kind", "temp_calc", "polarity", "coating", "software", "stimulated_target")
KINDS = tuple(device.__struct_config__.tag for device in get_args(Device))

T = TypeVar("T")

SIMULATED_RIG = """\
# A rig with a simulated Intan controller, to rehearse on. It cannot drive real hardware.
# For your own rig, state every value again from your own equipment: docs/rig.md has the keys.

# limits = "limits.toml"       # your lab's own limits; a real stimulator is not armed without

[stimulator]
kind = "intan-rhx"             # or "cerestim", "ripple", "opto-array"
simulated = true
current_step_ua = 1            # as chosen when RHX starts
sample_rate_hz = 30000
trigger_input = "DigitalIn01"

[waveform]
phase_width_us = 170
gap_us = 60                    # between the two phases
polarity = "cathodic-first"    # or "anodic-first"
train_ms = 200
min_rest_ms = 1000             # from the end of one train to the start of the next

[array]
{array}
coating = "sirof"              # or "platinum", "other", "unknown", which need a limits file
channel_offset = {offset:<13} # map channel + offset = RHX's, where 0 is A-000 and 32 is B-000

[task]
software = "psychopy"          # or "monkeylogic", "mworks"
pixels_per_degree = 32
refresh_hz = 60
image_size_deg = 8
choice_eccentricity_deg = 10
ttl_port = 1                   # the output that is wired to trigger_input
"""


class Array(Record, frozen=True, kw_only=True):
    """A rig file's [array]."""

    map: str
    name: str | None = None
    """Which array, where the map holds several."""
    coating: str | None = None
    channel_offset: int | None = None
    wiring: str | None = None
    """A table of channel and device_channel."""

    def __post_init__(self) -> None:
        if self.coating is not None:
            self.require_one_of("coating", COATINGS)
        if (self.channel_offset is None) == (self.wiring is None):
            raise InputError(
                "State how the array is wired, by exactly one of channel_offset (the stimulator's "
                "channel minus the map's) and wiring (a table of channel and device_channel)."
            )


class RigFile(Record, frozen=True, kw_only=True):
    limits: str | None = None
    stimulator: Device
    waveform: Waveform | None = None
    light: Light | None = None
    array: Array
    task: Task
    detection: Detection | None = None

    def __post_init__(self) -> None:
        is_light, kind = isinstance(self.stimulator, OptoArray), self.stimulator.kind
        for name, value, needed in (
            ("[waveform]", self.waveform, not is_light),
            ("coating in [array]", self.array.coating, not is_light),
            ("[light]", self.light, is_light),
        ):
            if needed and value is None:
                raise InputError(f"{kind} needs {name}, which has no default. State it.")
            if not needed and value is not None:
                raise InputError(f"{name} means nothing to {kind}. Remove it.")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads("".join(text_lines(path, MAX_BYTES)))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f"{path} is not TOML: {error}. Put text in straight quotes, write numbers with a "
            "decimal point and no unit, write paths with /, and retype any space that was pasted."
        ) from None


def convert(tables: dict[str, Any], kind: type[T], path: Path) -> T:
    try:
        return msgspec.convert(tables, kind)
    except msgspec.ValidationError as error:
        raise InputError(
            f"{path}: {error.__cause__ or f'{error}. docs/rig.md lists the keys.'}"
        ) from None


def parse_rig(tables: dict[str, Any], path: Path) -> RigFile:
    for table in tables.values():
        if isinstance(table, dict):
            table |= {key: str(table[key]).lower() for key in ANY_CASE if key in table}
    if isinstance(stimulator := tables.get("stimulator"), dict):
        one_of(f"{path}: The stimulator's kind", stimulator.get("kind"), KINDS, quoted=True)
    return convert(tables, RigFile, path)


def toml_text(tables: dict[str, Any]) -> str:
    """Values, then tables of values. What is None is left out."""
    lines = [
        # JSON's strings, numbers and lists are TOML's, but for one control character.
        f"{key} = {json.dumps(value, ensure_ascii=False)}\n".replace("\x7f", r"\u007f")
        for key, value in tables.items()
        if value is not None and not isinstance(value, dict)
    ]
    lines += [f"\n[{k}]\n{toml_text(v)}" for k, v in tables.items() if isinstance(v, dict)]
    return "".join(lines)


def write_template(path: PathLike, source: str, name: str | None, channel_offset: int) -> None:
    array = toml_text({"map": source, "name": name}).rstrip()
    with new_file(path) as scratch:
        scratch.write_text(SIMULATED_RIG.format(array=array, offset=channel_offset), "utf-8")
