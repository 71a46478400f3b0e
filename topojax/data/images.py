"""Image files, and folders of image sequences."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from topojax_hardware import InputError
from topojax_hardware.files import PathLike

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".ppm", ".pgm")
# Whatever a file is called, Pillow would otherwise hand PostScript in it to an interpreter.
FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "GIF", "PPM")
HIDDEN = (".", "__MACOSX")
MAX_IMAGES = 10_000
MAX_PIXELS = 2**26
SCREEN_GREY = (128, 128, 128)

# A hyphen is a minus sign only where it cannot be a separator: "-2" and "level_-2", not "img-2".
NUMBER = re.compile(r"((?:(?<![^\W_])[-+])?\d+(?:\.\d+)?)")


def read_images(paths: Sequence[Path], size: int) -> np.ndarray:
    """8-bit `(image, size, size, 3)`, as on a mid-grey screen: nothing is cropped or stretched."""
    return np.stack([square(read_image(path), size) for path in paths])


def read_image(path: PathLike, contents: bytes | None = None, enough: int = 0) -> Image.Image:
    """An upright 8-bit RGB image, with mid-grey behind what is transparent.

    Given its `contents`, the file is not opened, and `path` only names it in messages. A JPEG
    may be decoded at a fraction of its size, if that leaves `enough` pixels a side.
    """
    with _opened(path, contents) as opened:
        if enough:
            opened.draft(None, (enough, enough))
        image = ImageOps.exif_transpose(opened)
        if _is_16_bit(opened):  # Pillow would clip these at 255, not scale them
            image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
        if image.has_transparency_data:
            screen = Image.new("RGBA", image.size, SCREEN_GREY)
            image = Image.alpha_composite(screen, image.convert("RGBA"))
        return image.convert("RGB")


def stretched(path: PathLike, contents: bytes, side: int) -> tuple[np.ndarray, float]:
    image = read_image(path, contents, side)
    pixels = np.asarray(image.resize((side, side), Image.Resampling.BILINEAR))
    return pixels, image.width / image.height


def check_image(path: PathLike, contents: bytes) -> None:
    """Refuse a file that is cut short or damaged, with as little decoding as its format allows."""
    with _opened(path, contents) as opened:
        if opened.format == "PNG":  # the one format with checksums
            opened.verify()
        else:
            opened.draft(None, (1, 1))
            opened.load()


def square(image: Image.Image, size: int) -> np.ndarray:
    if 2 * size * min(image.size) <= max(image.size):  # Pillow would scale it to no pixels
        image = image.resize((size, 1) if image.width > image.height else (1, size))
    return np.asarray(ImageOps.pad(image, (size, size), Image.Resampling.BILINEAR, SCREEN_GREY))


@contextmanager
def _opened(path: PathLike, contents: bytes | None) -> Iterator[Image.Image]:
    try:
        with Image.open(path if contents is None else BytesIO(contents), formats=FORMATS) as opened:
            if opened.width * opened.height > MAX_PIXELS:
                raise ValueError(f"it has {opened.size} pixels, and the limit is {MAX_PIXELS:,}")
            if opened.mode in ("I", "F") and not _is_16_bit(opened):
                raise ValueError("its 32-bit pixels do not say which value is white")
            if getattr(opened, "n_frames", 1) > 1 and opened.format != "MPO":
                raise ValueError("it holds several frames")
            yield opened
    except Exception as error:  # damaged bytes, in EXIF tags above all, end in nearly any kind
        cause = "it is damaged, or no image" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(f"Cannot read {path}: {cause}. Save it again as a PNG.") from None


def _is_16_bit(image: Image.Image) -> bool:
    return image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")


def find_sequences(folder: PathLike, evenly_numbered: bool = True) -> tuple[tuple[Path, ...], ...]:
    """The files of each sequence, in the order of their level numbers.

    Each subfolder is one sequence. Without subfolders, a name's last number is the level, and the
    rest of it names the sequence.
    """
    root = Path(folder)
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. Give a folder of numbered images.")
    loose = _images_in(root)
    nested = [files for entry in _visible(root) if entry.is_dir() and (files := _images_in(entry))]
    if loose and nested:
        raise InputError(
            f"{root} has images, such as {loose[0].name}, beside subfolders of images. Keep one "
            "subfolder a sequence, and move the loose images away."
        )
    if not loose and not nested:
        raise InputError(
            f"{root} has no images, nor have its subfolders. Give {', '.join(SUFFIXES)}."
        )
    if (count := len(loose) + sum(map(len, nested))) > MAX_IMAGES:
        raise InputError(f"{root} has {count:,} images. Give at most {MAX_IMAGES:,}.")
    numbered = [_by_level(files, evenly_numbered) for files in nested or _by_name(loose)]
    for other in numbered:
        # Numbers may run on from one sequence to the next, but may not half agree.
        if len(other) != len(numbered[0]) or 0 < len(other.keys() & numbered[0].keys()) < len(
            other
        ):
            found = (f"{min(each.values())} has {_listed(each)}" for each in (numbered[0], other))
            raise InputError(
                f"The sequence of {', and that of '.join(found)}. Give each the same levels."
            )
    return tuple(tuple(files.values()) for files in numbered)


def _listed(levels: Iterable[float]) -> str:
    return ", ".join(f"{level:g}" for level in levels)


def _visible(folder: Path) -> list[Path]:
    entries = (entry for entry in folder.iterdir() if not entry.name.startswith(HIDDEN))
    return sorted(entries, key=lambda entry: (_words(entry.name), _numbers(entry.name), entry.name))


def _images_in(folder: Path) -> list[Path]:
    return [entry for entry in _visible(folder) if entry.suffix.lower() in SUFFIXES]


def _numbers(name: str) -> list[float]:
    return [float(number) for number in NUMBER.findall(name)]


def _words(name: str) -> list[str]:
    return NUMBER.split(name.casefold())[::2]


def _by_name(files: list[Path]) -> list[list[Path]]:
    groups = defaultdict(list)
    for file in files:
        groups[*_words(file.stem), *_numbers(file.stem)[:-1]].append(file)
    return list(groups.values())


def _by_level(files: list[Path], evenly_numbered: bool) -> dict[float, Path]:
    """Files in the order of the one number that differs among the names."""
    if len(files) < 2:
        raise InputError(
            f"{files[0]} is alone in its sequence. Give one subfolder a sequence, or names that "
            "end in the level, such as cat_1.png to cat_7.png."
        )
    for file in files:
        if _words(file.stem) != _words(files[0].stem) or not _numbers(file.stem):
            raise InputError(
                f"The order of {files[0]} and {file if file != files[0] else files[1]} is not "
                "clear. Give names that differ in one number only, the level."
            )
    numbers = np.array([_numbers(file.stem) for file in files])
    varying = numbers[:, np.ptp(numbers, axis=0) > 0]
    if varying.shape[1] != 1 or len(np.unique(varying)) != len(files):
        raise InputError(
            f"The names beside {files[0]} do not give each image a level of its own. Give names "
            "that differ in one number only, the level."
        )
    order = np.argsort(varying[:, 0])
    levels = varying[order, 0]
    # The tolerance lets through rounded numbers such as 0, 17, 33, 50.
    if evenly_numbered and np.ptp(np.diff(levels)) > 0.15 * np.diff(levels).mean():
        raise InputError(
            f"The images beside {files[0]} are numbered {_listed(levels)}, "
            "which is uneven. Add any that is missing, or give the levels."
        )
    return {level: files[index] for level, index in zip(levels, order, strict=True)}
