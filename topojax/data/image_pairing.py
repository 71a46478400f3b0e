"""Which image file each of a recording's images is."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from topojax_hardware import InputError

DIGITS = re.compile("[0-9]+")


def require_clear_order(names: Sequence[str], recording: str, source: str) -> None:
    """Refuse sorted names that a file manager, which sorts by number, lists in another order."""
    padded = (DIGITS.sub(lambda number: number[0].zfill(40), name) for name in names)
    for index, (first, second) in enumerate(pairwise(padded)):
        if first >= second:
            raise InputError(
                f"The order of the images in {source} is not clear: {names[index]} sorts before "
                f"{names[index + 1]} as text, but not by number. Give {recording} image ids, or "
                "pad the numbers in the names with zeros."
            )


def match_ids(ids: Sequence[str], names: Sequence[str], recording: str, source: str) -> list[int]:
    """The index in `names` of each id's one file."""
    matches = _by_name(ids, names)
    if all(map(DIGITS.fullmatch, ids)):
        numbered = _numbered(names)
        if not all(matches):
            matches = [numbered.get(each.lstrip("0"), []) for each in ids]
        # A padded id was copied from a name. A bare 1 may be the first image, which is number 0.
        if "" in numbered and "1" in ids and all(each.strip("0") for each in ids):
            raise InputError(
                f"The image ids of {recording} start at 1, and the names in {source} at 0 "
                f"({names[numbered[''][0]]}), so each may mean the image before. Give file names "
                "as the ids."
            )
    if missing := [each for each, found in zip(ids, matches, strict=True) if not found]:
        raise InputError(
            f"{source} has no image for the id {missing[0]!r} of {recording} ({len(missing):,} of "
            f"{len(ids):,} are missing). Add the images, remove their trials, or give file names "
            f"as the ids, such as {names[0]}."
        )
    owners: dict[int, str] = {}
    for each, found in zip(ids, matches, strict=True):
        if len(found) > 1:
            raise InputError(
                f"The id {each!r} of {recording} matches both {names[found[0]]} and "
                f"{names[found[1]]} in {source}. Remove one, or give such paths as the ids."
            )
        if found[0] in owners:
            raise InputError(
                f"The ids {owners[found[0]]!r} and {each!r} of {recording} both match "
                f"{names[found[0]]} in {source}. Give each image one id."
            )
        owners[found[0]] = each
    return list(owners)


def _by_name(ids: Sequence[str], names: Sequence[str]) -> list[list[int]]:
    """An id is a file's path, the end of that path, or a longer path that ends in it."""
    exact = {name: [index] for index, name in enumerate(names)}
    whole, ends = defaultdict(list), defaultdict(list)
    for index, name in enumerate(map(_plain, names)):
        for form in (name, posixpath.splitext(name)[0]):
            whole[form].append(index)
            for end in _ends(form):
                ends[end].append(index)

    def matches(image_id: str) -> list[int]:
        path = _plain(image_id)
        longer = (whole[end] for end in _ends(path) if end in whole)
        return exact.get(image_id) or ends.get(path) or next(longer, [])

    return list(map(matches, ids))


def _numbered(names: Sequence[str]) -> dict[str, list[int]]:
    """The files whose name holds one number, by that number without its leading zeros."""
    numbered = defaultdict(list)
    for index, name in enumerate(names):
        if len(numbers := DIGITS.findall(posixpath.basename(name))) == 1:
            numbered[numbers[0].lstrip("0")].append(index)
    return numbered


def _plain(path: str) -> str:
    """The same for one path as Windows, macOS and Linux spell it."""
    return unicodedata.normalize("NFC", path.strip().replace("\\", "/").casefold())


def _ends(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
