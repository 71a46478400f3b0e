"""What a bundle takes from a plan and a rig, with names and paths that are safe in any file."""

import hashlib
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import to_builtins
from msgspec.structs import replace

from topojax_hardware.errors import InputError
from topojax_hardware.plan import Condition, ImageSequence, Plan
from topojax_hardware.rig import Rig

NAME = re.compile(r"[A-Za-z]([A-Za-z0-9 _.+()-]{0,62}[A-Za-z0-9_.+()-])?")
NOT_TEXT = {"true", "false", "na", "nan", "null", "none", "inf", "infinity"}
"""Names that a spreadsheet, pandas or PsychoPy would turn into a value."""
FORMULA = re.compile(rb'(?m)(?:^|[,;\t])"?([=@].*|[-+][-+\d.eE]*[^-+\d.eE,;\s"].*)')
"""A cell that starts with = or @, or with a sign and is no number."""
PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
PNG_END = b"IEND\xaeB`\x82"
MAX_IMAGE_BYTES = 2**26


class Image(NamedTuple):
    source: bytes | Path
    sha256: str


def chosen_conditions(plan: Plan, wanted: Sequence[str]) -> Plan:
    """The conditions with these names or numbers, or else all. One without a name gets one."""
    named = [
        replace(condition, name=condition.name or f"condition-{number}")
        for number, condition in enumerate(plan.conditions, 1)
    ]
    indices = {str(index + 1): index for index in range(len(named))}
    indices |= {condition.name: index for index, condition in enumerate(named)}
    for name in wanted:
        if name not in indices:
            raise InputError(
                f"The plan has no condition {name!r}. Give a number from 1 to {len(named)}, or one "
                f"of {', '.join(repr(condition.name) for condition in named[:20])}."
            )
    chosen = [named[index] for index in dict.fromkeys(indices[name] for name in wanted)] or named
    _check_names(chosen, named)
    return replace(plan, conditions=tuple(chosen))


def _check_names(chosen: Sequence[Condition], every: Sequence[Condition]) -> None:
    # One narrow alphabet in place of six kinds of escaping, and logs need no CSV parser.
    names = [condition.name.lower() for condition in every]
    for name in (condition.name for condition in chosen):
        if not NAME.fullmatch(name) or name.lower() in NOT_TEXT:
            raise InputError(
                f"The condition name {name[:80]!r} would not stay text in every task file and "
                "spreadsheet. Rename it in the plan: a letter, then up to 63 ASCII letters, "
                "digits, spaces and _ . + - ( ), and not a word such as TRUE or NA."
            )
        if names.count(name.lower()) > 1:
            raise InputError(
                f"Two conditions are named {name!r}, so their trials would be analysed as one. "
                "Rename one in the plan."
            )


def gathered_images(plan: Plan, folder: Path) -> tuple[Plan, dict[str, Image]]:
    """The plan with its images named by their hashes, and the file that each name stands for."""
    sources: dict[str, Image] = {}
    checked: set[tuple[str, str]] = set()

    def renamed(sequence: ImageSequence) -> ImageSequence:
        names = tuple(map(image_name, sequence.sha256))
        for name, image, digest in zip(names, sequence.images, sequence.sha256, strict=True):
            if (image, digest) not in checked:
                sources[name] = _checked_image(folder / image, digest)
                checked.add((image, digest))
        return replace(sequence, images=names)

    conditions = tuple(
        replace(condition, sequences=tuple(map(renamed, condition.sequences)))
        for condition in plan.conditions
    )
    return replace(plan, conditions=conditions), sources


def _checked_image(path: Path, digest: str) -> Image:
    content = image_bytes(path)
    if hashlib.sha256(content).hexdigest() != digest:
        raise InputError(f"{str(path)!r} is not the image that was planned. Copy it again.")
    check_png(content, str(path))
    return Image(path, digest)


def image_name(digest: str) -> str:
    return f"images/{digest[:16]}.png"


def image_bytes(path: Path) -> bytes:
    if not path.is_file():
        raise InputError(f"The image {str(path)!r} is missing. Keep a plan with its images.")
    if (size := path.stat().st_size) > MAX_IMAGE_BYTES:
        raise InputError(f"{str(path)!r} has {size:,} bytes. Give at most {MAX_IMAGE_BYTES:,}.")
    return path.read_bytes()


def check_png(content: bytes, name: str) -> None:
    # MWorks carries on without an image that it cannot load, so one that is cut short stops here.
    width, height = content[16:20], content[20:24]
    if not (content.startswith(PNG_START) and width == height and content.rfind(PNG_END) > 0):
        raise InputError(
            f"{name!r} is not a whole, square PNG, which the tasks show. Make it again."
        )


def copied_rig(rig: Rig) -> tuple[dict[str, bytes], dict[str, object]]:
    """The rig file with the files that it names, and its tables as they stand in that copy."""
    with tempfile.TemporaryDirectory() as folder:
        tables = to_builtins(Rig.load(rig.copy_to(folder)).stated)
        files = {path.name: path.read_bytes() for path in Path(folder).iterdir()}
    for name, content in files.items():
        if not name.endswith((".toml", ".cmp")) and (found := FORMULA.search(content)):
            raise InputError(
                f"The {Path(name).stem.removeprefix('rig_')} table of {rig.path} has the cell "
                f"{found[1][:40].decode(errors='replace')!r}, which a spreadsheet would run as a "
                "formula. Put ' before it, or remove it."
            )
    return files, tables
