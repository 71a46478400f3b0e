"""Array maps: which channel is where."""

import csv
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from topojax_hardware.cmp import MAX_SIDE, PITCH_UM, Site, format_cmp, parse_cmp
from topojax_hardware.errors import InputError
from topojax_hardware.files import PathLike, new_file
from topojax_hardware.tables import Table, escaped, read_table, same_name, text_lines, unescaped

MAX_BYTES = 10**7
MAX_ELECTRODES = 16_384
SPAN_MM = (0.05, 100.0)
"""An array that is smaller or larger than this was given in another unit."""
UNITS_PER_MM = {"mm": 1, "um": 1000, "µm": 1000, "microns": 1000}
CHANNEL = ("channel", "chan", "ch", "channel_id")
GRID_NUMBERING = "Channel 1 is at the bottom left; channels run to the right, then up a row."


class Electrode(msgspec.Struct, frozen=True, kw_only=True):
    """x runs to the right and y upwards, as the map's maker views the array."""

    channel: int
    x_mm: float
    y_mm: float
    label: str = ""


class ArrayMap(msgspec.Struct, frozen=True, kw_only=True):
    """One rigid array, with its electrodes in the order of their channels."""

    name: str
    electrodes: tuple[Electrode, ...]

    @property
    def channels(self) -> tuple[int, ...]:
        return tuple(electrode.channel for electrode in self.electrodes)

    @property
    def positions_mm(self) -> tuple[tuple[float, float], ...]:
        return tuple((electrode.x_mm, electrode.y_mm) for electrode in self.electrodes)


def load_array(source: PathLike, array: str | None = None) -> ArrayMap:
    """One array from a .cmp, a CSV or a name such as "8x8". `array` picks among several."""
    arrays = load_arrays(source)
    chosen = [
        found for name, found in arrays.items() if array is None or _plain(name) == _plain(array)
    ]
    if len(chosen) != 1:
        problem = f"holds {len(arrays)} arrays" if array is None else f"has no array {array!r}"
        raise InputError(f"{source} {problem}. Say which array to use: {', '.join(arrays)}.")
    return chosen[0]


def load_arrays(source: PathLike) -> dict[str, ArrayMap]:
    """Every array of a map. Positions compare within an array, not between arrays."""
    path = Path(source)
    if side := grid_side(source):
        places = (divmod(index, side) for index in range(side**2))
        sites = [Site(x * PITCH_UM, y * PITCH_UM, n, "") for n, (y, x) in enumerate(places, 1)]
        arrays = {f"{side}x{side}": _electrodes(sites)}
    elif not path.exists():
        raise InputError(
            f"{source} is not a file. Give a .cmp, a CSV, or a square grid such as 8x8 or 10x10."
        )
    elif path.suffix.lower() == ".cmp":
        parsed = parse_cmp(text_lines(path, MAX_BYTES), str(source), path.stem)
        arrays = {name: _electrodes(sites) for name, sites in parsed.items()}
    else:
        arrays = _from_table(read_table(source, [CHANNEL], MAX_BYTES), path.stem)
    channels: set[int] = set()
    for electrodes in arrays.values():
        _check(electrodes, channels, source)
    return {
        name: ArrayMap(name=name, electrodes=tuple(sorted(found, key=lambda each: each.channel)))
        for name, found in arrays.items()
    }


def grid_side(source: PathLike) -> int | None:
    """The side of the plain grid that `source` names, if it names one."""
    match = re.fullmatch(r"\s*([0-9]{1,2})\s*[xX×]\s*\1\s*", str(source))
    return int(match[1]) if match and 2 <= int(match[1]) <= MAX_SIDE else None


def save_array(array_map: ArrayMap, path: PathLike) -> None:
    """Write a new .csv, or a .cmp if that can hold the map."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".cmp", ".csv"):
        raise InputError(f"{path} does not say what to write. End the name in .cmp or .csv.")
    _check(array_map.electrodes, set(), array_map.name)
    with new_file(path) as scratch:
        if suffix == ".csv":
            _write_csv(array_map, scratch)
        elif not _write_cmp(array_map, scratch):
            raise InputError(
                f"{path} cannot hold {array_map.name}: a .cmp is for a Utah array, with a 0.4 mm "
                "grid, channels up to 256 and plain labels. Save it as a .csv."
            )


def _write_csv(array_map: ArrayMap, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(("channel", "x_mm", "y_mm", "label", "array"))
        for each in array_map.electrodes:
            texts = map(escaped, (each.label, array_map.name))
            writer.writerow((each.channel, each.x_mm, each.y_mm, *texts))


def _write_cmp(array_map: ArrayMap, path: Path) -> bool:
    """Whether the file reads back as the same map, to a micrometre."""
    sites = [
        Site(round(1000 * each.x_mm), round(1000 * each.y_mm), each.channel, each.label)
        for each in array_map.electrodes
    ]
    path.write_text(format_cmp(sites, array_map.name), encoding="utf-8", newline="")
    with suppress(InputError):
        return set(load_array(path).electrodes) == set(_electrodes(sites))
    return False


def _electrodes(sites: Sequence[Site]) -> list[Electrode]:
    return [
        Electrode(channel=channel, x_mm=x_um / 1000, y_mm=y_um / 1000, label=label)
        for x_um, y_um, channel, label in sites
    ]


def _from_table(table: Table, name: str) -> dict[str, list[Electrode]]:
    if not 1 <= len(table) <= MAX_ELECTRODES:
        raise InputError(
            f"{table.source} has {len(table):,} electrodes. Give 1 to {MAX_ELECTRODES:,}."
        )
    channels = table.integers(table.find(*CHANNEL) or CHANNEL[0])
    x_mm, y_mm = _millimetres(table, "x"), _millimetres(table, "y")
    labels, names = _texts(table, "label"), _texts(table, "array")
    if any(names) and not all(names):
        raise table.error(names.index(""), "array", "Name the array in every row.")
    arrays = defaultdict(list)
    spelling: dict[str, str] = {}
    for channel, x, y, label, array in zip(channels, x_mm, y_mm, labels, names, strict=True):
        electrode = Electrode(channel=channel, x_mm=x, y_mm=y, label=label)
        arrays[spelling.setdefault(_plain(array), array or name)].append(electrode)
    return arrays


def _plain(name: str) -> str:
    """The same for one name however it is typed, so that a slip does not cut an array in two."""
    return same_name(name).strip(" .")


def _texts(table: Table, name: str) -> list[str]:
    return list(map(unescaped, table.texts(name))) if table.find(name) else [""] * len(table)


def _millimetres(table: Table, axis: str) -> list[float]:
    for unit, per_mm in UNITS_PER_MM.items():
        if column := table.find(f"{axis}_{unit}"):
            values = table.numbers(column)
            for row, value in enumerate(values):
                if math.isnan(value):
                    raise table.error(row, column, "Give a position, or leave the row out.")
            return [round(value / per_mm, 9) for value in values]
    raise InputError(
        f"{table.source} has no column for {axis} that states its unit. Name one {axis}_mm or "
        f"{axis}_um."
    )


def _check(electrodes: Sequence[Electrode], channels: set[int], source: PathLike) -> None:
    """Check one array, and add its channels to those that the file has used."""
    places: dict[tuple[float, float], int] = {}
    for each in electrodes:
        if each.channel < 1:
            raise InputError(
                f"{source} has channel {each.channel}. Channels count from 1: if yours count "
                "from 0, add 1 here and in the responses."
            )
        if each.channel in channels:
            raise InputError(
                f"{source} has channel {each.channel} twice. Give each electrode of the file a "
                "channel of its own."
            )
        channels.add(each.channel)
        if (other := places.setdefault((each.x_mm, each.y_mm), each.channel)) != each.channel:
            raise InputError(
                f"{source} has channels {other} and {each.channel} at the same place, "
                f"({each.x_mm:g}, {each.y_mm:g}) mm. Move one, or give each array its own name."
            )
    if len(places) > 1:
        span_mm = max(max(axis) - min(axis) for axis in zip(*places, strict=True))
        if not SPAN_MM[0] <= span_mm <= SPAN_MM[1]:
            raise InputError(
                f"{source} has an array {span_mm:g} mm across, outside {SPAN_MM[0]:g} to "
                f"{SPAN_MM[1]:g} mm. Check the unit of its positions."
            )
