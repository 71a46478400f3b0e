"""Which of a data set's images are for training, told from its folders as it unpacks."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from topojax.data.image_sets import ImageSet
from topojax_hardware import InputError

# As words, so that ILSVRC2012_img_train and val2017 count, and trains does not.
TRAINING = re.compile(r"(?<![a-z])train(ing)?(?![a-z])", re.IGNORECASE)
HELD_OUT = re.compile(r"(?<![a-z])(val(id(ation)?)?|test(ing)?)(?![a-z])", re.IGNORECASE)
MAX_FOLDERS_BESIDE_SPLITS = 5
CLASS_ARCHIVES = "n" + 8 * "[0-9]" + ".tar"
"""ImageNet's archive holds one of these for each class."""

log = logging.getLogger("topojax")


def training_split(images: ImageSet) -> ImageSet:
    """Wherever a folder holds splits, only what lies under its `train`."""
    folders = {name.rpartition("/")[0] for name in images.names}
    if Path(images.source).is_dir():
        _require_unpacked(images, folders)
    paths = {folder: tuple(folder.split("/")) if folder else () for folder in folders}
    inside = defaultdict(set)
    for path in paths.values():
        for depth, name in enumerate(path):
            inside[path[:depth]].add(name)
    splits = {path: _training_folders(names, images.source) for path, names in inside.items()}

    def is_for_training(path: tuple[str, ...]) -> bool:
        turns = ((name, splits[path[:depth]]) for depth, name in enumerate(path))
        return not splits.get(path) and all(name in only for name, only in turns if only)

    kept = {folder for folder, path in paths.items() if is_for_training(path)}
    if kept == folders:
        return images
    taken = images.take(i for i, name in enumerate(images.names) if name.rpartition("/")[0] in kept)
    left = f"{len(images) - len(taken):,} of the {len(images):,} images in {images.source}"
    log.warning("%s are not in its training split, and are left out.", left)
    return taken


def _training_folders(names: Collection[str], source: str) -> set[str]:
    """None, unless these are splits. A class called train has no test or val beside it."""
    training, held_out = (set(filter(kind.search, names)) for kind in (TRAINING, HELD_OUT))
    if len(training) == len(names):
        return training
    if {TRAINING.sub("", n) for n in training}.isdisjoint(HELD_OUT.sub("", n) for n in held_out):
        return set()
    if (others := len(names) - len(training | held_out)) > MAX_FOLDERS_BESIDE_SPLITS:
        raise InputError(
            f"{source} has folders called train and test or val among {others:,} others, which "
            "may be splits or classes. Give the train folder, or rename them."
        )
    return training


def _require_unpacked(images: ImageSet, folders: Collection[str]) -> None:
    """Half an unpacking leaves enough images for a run that looks right."""
    places = {"", "train"} | {folder.rpartition("/")[0] for folder in folders}
    archives = [tar for at in places for tar in Path(images.source, at).glob(CLASS_ARCHIVES)]
    if archives:
        unpacked = set(re.findall(r"n\d{8}", "/".join(images.names)))
        if packed := sorted(archive for archive in archives if archive.stem not in unpacked):
            raise InputError(
                f"{images.source} has {len(packed):,} classes that are still packed, such as "
                f"{packed[0]}. Unpack each into a folder of its name, or move it away."
            )
    if all(HELD_OUT.search(folder) and not TRAINING.search(folder) for folder in folders):
        raise InputError(
            f"{images.source} has only held-out images, such as {images.names[0]}. Unpack its "
            "training split or, to train on these, give their own folder."
        )
