"""The classes of training images, the categories of a localiser's, and the domains they form."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import PurePosixPath

from topojax.data.image_sets import ImageSet
from topojax_hardware import InputError
from topojax_hardware.checks import listed

FACE_CATEGORIES = ("adult", "child", "face", "faces")
SCRAMBLED = "scrambled"
FLOC_DOMAINS = {
    "faces": FACE_CATEGORIES,
    "bodies": ("body", "limb"),
    "characters": ("number", "word"),
    "objects": ("car", "instrument"),
    "places": ("corridor", "house"),
}
MAX_DOMAINS = 12


def class_of_each(images: ImageSet) -> list[str]:
    """Each image's folder, as a path from the folder that holds all the classes."""
    folders = [name.rpartition("/")[0] for name in images.names]
    distinct = list(set(folders))
    root = posixpath.commonpath(distinct or [""])
    if len(distinct) == 1:
        root = posixpath.dirname(root)
    if root in distinct:
        raise InputError(
            f"{images.source}/{images.names[folders.index(root)]} is in no class's folder. Give "
            "one subfolder a class, and move loose images away."
        )
    return [folder.removeprefix(root).removeprefix("/") for folder in folders]


def categories_of(images: ImageSet) -> dict[str, list[int]]:
    """The indices of each category's images, under its name in lower case."""
    paths = [PurePosixPath(name) for name in images.names]
    folders = {path.parent for path in paths}
    outer = {above for folder in folders for above in folder.parents}
    members = defaultdict(list)
    for index, path in enumerate(paths):
        if path.parent in outer:
            raise InputError(
                f"{images.source}/{path} lies beside folders of images, so its category is not "
                "clear. Move it into one of them, or away."
            )
        prefix = re.split(r"\d", path.stem)[0].rstrip(" -_.(")
        members[(path.parent.name if len(folders) > 1 else prefix).strip().casefold()].append(index)
    if len(members) < 2 or "" in members:
        raise InputError(
            f"{images.source} does not sort every image into one of 2 or more categories. Give "
            "one subfolder a category, or names such as face-1.png and house-1.png."
        )
    return members


def domains_of(categories: Collection[str], source: str) -> dict[str, list[str]]:
    """The categories of each domain: fLoc's go in pairs, and any other stands alone."""
    domain_of = {name: domain for domain, names in FLOC_DOMAINS.items() for name in names}
    domains: dict[str, list[str]] = {domain: [] for domain in FLOC_DOMAINS}
    for name in categories:
        domains.setdefault(domain_of.get(name, name), []).append(name)
    domains = {domain: names for domain, names in domains.items() if names}
    if len(domains) > 2:
        domains.pop(SCRAMBLED, None)
    if not 2 <= len(domains) <= MAX_DOMAINS:
        raise InputError(
            f"The domains of {source} are: {listed(domains)}. Give from 2 to {MAX_DOMAINS}, one "
            "subfolder each."
        )
    return domains
