"""Blackrock's .cmp text: its rows, their unit, and which of them form an array."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from topojax_hardware.errors import InputError

PITCH_UM = 400
BANKS = "ABCDEFGH"
PINS = 32
UTAH_SIDE = 10
MAX_SIDE = 13
COLUMNS = {
    **dict.fromkeys(("col", "column", "c", "x"), "col"),
    **dict.fromkeys(("row", "r", "y"), "row"),
    **dict.fromkeys(("bank", "b"), "bank"),
    **dict.fromkeys(("elec", "electrode", "e", "term", "terminal", "pin"), "pin"),
    **dict.fromkeys(("size", "sz", "s"), "size"),
    **dict.fromkeys(("label", "l", "name"), "label"),
}
INTEGER = r"-?[0-9]{1,6}"
NEEDED = {"col": INTEGER, "row": INTEGER, "bank": "[A-Za-z]", "pin": INTEGER}


class Site(NamedTuple):
    x_um: int
    y_um: int
    channel: int
    label: str


def parse_cmp(lines: Iterable[str], source: str, name: str) -> dict[str, list[Site]]:
    """The sites of each array. An array that is alone in its file is called `name`."""
    sites, sized = _sites(lines, source)
    # As in Blackrock's CereLink: with no sizes, a step of 1 shows that the numbers are indices.
    indexed = not sized and any(b - a == 1 for axis in (0, 1) for a, b in _steps(sites, axis))
    if indexed:
        sites = [Site(x * PITCH_UM, y * PITCH_UM, channel, label) for x, y, channel, label in sites]
    arrays = _by_label(sites)
    if indexed and len(arrays) == 1:
        arrays = {f"block{number}": block for number, block in enumerate(_blocks(sites), 1)}
    for array in arrays.values() if indexed else ():
        _refuse_display_grid(array, source)
    return arrays if len(arrays) > 1 else {name: sites}


def format_cmp(sites: Iterable[Site], name: str) -> str:
    lines = [f"Map of {' '.join(name.split())}", "//col\trow\tbank\telec\tlabel"]
    for x_um, y_um, channel, label in sites:
        bank, pin = divmod(channel - 1, PINS)
        place = (round(x_um / PITCH_UM), round(y_um / PITCH_UM))
        cells = (*place, BANKS[bank : bank + 1], pin + 1, label)
        lines.append("\t".join(map(str, cells)).rstrip())
    return "\r\n".join(lines) + "\r\n"


def _sites(lines: Iterable[str], source: str) -> tuple[list[Site], bool]:
    """The rows in the file's own unit, and whether it gives sizes."""
    columns = [*NEEDED, "label"]
    sites: list[Site] = []
    described = False
    for number, line in enumerate(lines, 1):
        # A spreadsheet may have added quotes, or put commas between the cells.
        words = re.findall(r'[^\s,;"]+', line)
        if not words:
            continue
        named = [COLUMNS.get(word.strip("/'():").lower(), "") for word in words if word != "//"]
        cells = dict(zip(columns, words, strict=False))
        if not sites and NEEDED.keys() <= set(named) and named.count("") <= 2:
            columns = named
        elif words[0].startswith("//"):
            continue
        elif all(re.fullmatch(form, cells.get(key, "")) for key, form in NEEDED.items()):
            rest = words[len(columns) :] if columns[-1] == "label" else []
            label = " ".join([cells.get("label", ""), *rest]).partition("//")[0].strip()
            channel = _channel(cells["bank"].upper(), int(cells["pin"]), f"{source}, line {number}")
            sites.append(Site(int(cells["col"]), int(cells["row"]), channel, label))
        elif described or sites:
            raise InputError(
                f"{source}, line {number}: {line.strip()[:80]!r} is not an electrode. Give column, "
                "row, bank and pin, as in '0 9 A 14', and start a comment with //."
            )
        else:
            described = True
    if not sites:
        raise InputError(f"{source} has no electrodes. Give rows such as '0 9 A 14'.")
    if len(sites) > (limit := PINS * len(BANKS)):
        raise InputError(f"{source} has {len(sites):,} electrodes. A .cmp holds at most {limit}.")
    return sites, "size" in columns


def _channel(bank: str, pin: int, where: str) -> int:
    if bank not in BANKS or not 1 <= pin <= PINS:
        raise InputError(
            f"{where}: bank {bank}, pin {pin} does not exist. Give a bank from {BANKS[0]} to "
            f"{BANKS[-1]}, and a pin from 1 to {PINS}."
        )
    return PINS * BANKS.index(bank) + pin


def _by_label(sites: list[Site]) -> dict[str, list[Site]]:
    """The maker labels the sites of its second array elec2-1, elec2-2 and so on."""
    arrays = defaultdict(list)
    for site in sites:
        if not (match := re.fullmatch(r"(elec\d+)-\d+", site.label.lower())):
            return {"": sites}
        arrays[match[1]].append(site)
    return dict(sorted(arrays.items()))


def _blocks(sites: list[Site]) -> list[list[Site]]:
    """Cut what is too large for one Utah array at its widest empty band, in channel order."""
    for axis in (0, 1):
        if _side(sites, axis) > UTAH_SIDE:
            low, high = max(_steps(sites, axis), key=lambda step: step[1] - step[0])
            if high - low > PITCH_UM:
                before = [site for site in sites if site[:2][axis] <= low]
                after = [site for site in sites if site[:2][axis] >= high]
                blocks = _blocks(before) + _blocks(after)
                return sorted(blocks, key=lambda block: min(site.channel for site in block))
    return [sites]


def _refuse_display_grid(sites: list[Site], source: str) -> None:
    """The recording software's own maps lay the channels out like text, to fill a screen."""
    columns, rows = _side(sites, 0), _side(sites, 1)
    as_read = [site.channel for site in sorted(sites, key=lambda site: (-site.y_um, site.x_um))]
    like_text = as_read == sorted(as_read) and len(sites) == columns * rows and columns > rows > 1
    if like_text or max(columns, rows) > MAX_SIDE:
        reason = (
            "its channels run in reading order"
            if like_text
            else f"an array has at most {MAX_SIDE} sites a side"
        )
        raise InputError(
            f"{source} is a {columns} x {rows} display grid, not an array's geometry: {reason}. "
            "Give the .cmp that came with the array, or a CSV with channel, x_mm and y_mm."
        )


def _steps(sites: Sequence[Site], axis: int) -> list[tuple[int, int]]:
    return list(pairwise(sorted({site[:2][axis] for site in sites})))


def _side(sites: Sequence[Site], axis: int) -> int:
    return sum(high - low for low, high in _steps(sites, axis)) // PITCH_UM + 1
