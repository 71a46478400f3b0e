"""A lab's rig: its stimulator, waveform, array, wiring, task software and limits."""

import math
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec
from msgspec.structs import replace

from topojax_hardware.arrays import ArrayMap, grid_side, load_array, load_arrays
from topojax_hardware.devices import Device, Electrical
from topojax_hardware.devices.calibration import Curve, read_calibration
from topojax_hardware.doses import Light, Waveform, exact
from topojax_hardware.errors import InputError
from topojax_hardware.files import PathLike, new_entries
from topojax_hardware.limits import Limits, RigLimits
from topojax_hardware.rigfile import (
    RigFile,
    convert,
    parse_rig,
    read_toml,
    toml_text,
    write_template,
)
from topojax_hardware.tables import read_table
from topojax_hardware.task import Task

RIG_NAME = "rig.toml"


@dataclass(frozen=True)
class Rig:
    """A rig file, with the files that it names. Make one with `Rig.load`."""

    path: Path
    stated: RigFile
    array: ArrayMap
    wiring: dict[int, str]
    """The stimulator's channel for each channel of the map that reaches it."""
    limits: RigLimits
    calibration: dict[int, Curve]

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a rig file, and its array map, wiring, limits and calibration."""
        path = Path(path)
        stated = parse_rig(read_toml(path), path)
        array = load_array(_map_source(path.parent, stated.array.map), stated.array.name)
        wiring = _wiring(path, stated, array)
        calibration = {}
        if stated.light:
            calibration = read_calibration(table := path.parent / stated.light.calibration)
            if lacking := sorted(wiring.keys() - calibration.keys()):
                raise InputError(
                    f"{table} lacks the LEDs {lacking}. Measure each, or leave it out of a wiring "
                    "table."
                )
        return cls(path, stated, array, wiring, _limits(path, stated), calibration)

    @property
    def stimulator(self) -> Device:
        return self.stated.stimulator

    @property
    def waveform(self) -> Waveform | None:
        return self.stated.waveform

    @property
    def light(self) -> Light | None:
        return self.stated.light

    @property
    def task(self) -> Task:
        return self.stated.task

    @property
    def simulated(self) -> bool:
        return getattr(self.stimulator, "simulated", False)

    @property
    def current_step_ua(self) -> float | None:
        """None for light."""
        return self.stimulator.current_step_ua if isinstance(self.stimulator, Electrical) else None

    @property
    def min_rest_ms(self) -> float:
        timing = self.waveform or self.light
        assert timing, "a rig file has one"
        return timing.min_rest_ms

    def search_limits(self) -> Limits:
        """The lab's limits, lowered to what this device and waveform allow."""
        limits, device = self.limits, self.stimulator
        if not (isinstance(device, Electrical) and self.waveform):
            reach_mw = min(self.calibration[channel].powers_mw[-1] for channel in self.wiring)
            return replace(limits.for_plans, max_power_mw=min(limits.max_power_mw, reach_mw))
        step_ua = exact(device.current_step_ua)
        by_charge_ua = 1000 * exact(limits.max_charge_nc) / device.width_us(limits.phase_width_us)
        steps = min(min(exact(limits.max_current_ua), by_charge_ua) // step_ua, device.max_steps)
        if not steps:
            raise InputError(
                f"{self.path}: one step of {device.current_step_ua:g} µA is over the limits on "
                "current or charge. Use a finer step, or a shorter phase."
            )
        by_count_hz = math.floor(1000 * device.max_pulses / self.waveform.train_ms)
        return replace(
            limits.for_plans,
            max_current_ua=float(steps * step_ua),
            max_frequency_hz=min(limits.max_frequency_hz, float(by_count_hz)),
        )

    def copy_to(self, folder: PathLike) -> Path:
        """Write rig.toml and copies of the files that it names, and return its path."""
        tables = msgspec.to_builtins(self.stated)
        if len(load_arrays(_map_source(self.path.parent, self.stated.array.map))) == 1:
            tables["array"]["name"] = None  # it may be the file's, which changes
        sources = {}
        for table, key in (
            (tables, "limits"),
            (tables["array"], "map"),
            (tables["array"], "wiring"),
            (tables["light"] or {}, "calibration"),
        ):
            if table.get(key) and not (key == "map" and grid_side(table[key])):
                source = self.path.parent / table[key]
                suffix = source.suffix if source.suffix[1:].isalnum() else ""
                table[key] = f"rig_{key}{suffix}"
                sources[table[key]] = source
        with new_entries(folder, [RIG_NAME, *sources]) as scratch:
            for name, source in sources.items():
                shutil.copyfile(source, scratch / name)
            (scratch / RIG_NAME).write_text(toml_text(tables), encoding="utf-8")
            if self.load(scratch / RIG_NAME)._contents() != self._contents():
                raise InputError(f"A file that {self.path} names has changed. Run this again.")
        return Path(folder, RIG_NAME)

    def _contents(self) -> tuple[object, ...]:
        return self.array.electrodes, self.wiring, self.limits, self.calibration


def write_simulated_rig(
    path: PathLike, array_map_source: PathLike, array: str | None = None
) -> None:
    """Write a commented rig file for a simulated controller.

    `array_map_source` goes in as given: a grid's name, or a path that is absolute or relative to
    the new file.
    """
    source = Path(array_map_source).as_posix()
    channels = load_array(_map_source(Path(path).parent, source), array).channels
    write_template(path, source, array, -min(channels))


def _map_source(folder: Path, name: str) -> Path | str:
    return name if grid_side(name) else folder / name


def _wiring(path: Path, stated: RigFile, array: ArrayMap) -> dict[int, str]:
    names, offset = stated.stimulator.channel_names, stated.array.channel_offset
    if stated.array.wiring is not None:
        return _read_wiring(path.parent / stated.array.wiring, stated.stimulator, array)
    assert offset is not None, "a rig file has one or the other"
    for channel in array.channels:
        if channel + offset not in names:
            raise InputError(
                f"{path}: with channel_offset = {offset}, the map's channel {channel} becomes "
                f"{channel + offset}, and {stated.stimulator.kind} counts from {min(names)} to "
                f"{max(names)}. Correct the offset, or give a wiring table."
            )
    return {channel: names[channel + offset] for channel in array.channels}


def _read_wiring(path: Path, device: Device, array: ArrayMap) -> dict[int, str]:
    table = read_table(path, ("channel", "device_channel"))
    names, channels = list(device.channel_names.values()), set(array.channels)
    if names[0].isdigit():
        ends = list(map(str, table.integers("device_channel")))
    else:
        ends = list(map(str.upper, table.texts("device_channel")))
    wiring: dict[int, str] = {}
    for row, (channel, end) in enumerate(zip(table.integers("channel"), ends, strict=True)):
        if channel not in channels or channel in wiring:
            raise table.error(row, "channel", "Give a channel of the array's map, each once.")
        if end not in names or end in wiring.values():
            remedy = f"Give a channel of {device.kind}, {names[0]} to {names[-1]}, each once."
            raise table.error(row, "device_channel", remedy)
        wiring[channel] = end
    if not wiring:
        raise InputError(f"{path} has no rows. Give one for each channel that is wired.")
    return wiring


def _limits(path: Path, stated: RigFile) -> RigLimits:
    source = path if stated.limits is None else path.parent / stated.limits
    given = {} if stated.limits is None else read_toml(source)
    if stated.limits is not None and not given:
        raise InputError(f"{source} is empty. State your lab's limits, such as max_current_ua.")
    if "phase_width_us" in given:
        raise InputError(f"{source}: phase_width_us is not a limit. State it in [waveform] only.")
    limits = convert(given, RigLimits, source)
    if not (isinstance(stated.stimulator, Electrical) and stated.waveform):
        needed, why = "max_temperature_rise_c", "The LED driver has no temperature cut-off"
    else:
        width_us = stated.stimulator.width_us(stated.waveform.phase_width_us)
        limits = replace(limits, phase_width_us=float(width_us))
        if stated.array.coating == "sirof":
            return limits
        needed, why = "max_charge_nc", f"The coating {stated.array.coating!r} has no default limit"
    if needed not in given:
        raise InputError(
            f"{path}: {why}. State {needed} in your lab's limits file, and name that file at the "
            'top of the rig file: limits = "limits.toml".'
        )
    return limits
