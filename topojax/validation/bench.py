"""What the experiments share: a model, its shuffled control, image sets and seeded draws."""

import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Float

from topojax.core.progress import stage
from topojax.data.categories import categories_of
from topojax.data.image_sets import ImageSet, open_images
from topojax.models.resnet import IT
from topojax.models.tdann import TDANN
from topojax.percepts.localiser import Localiser
from topojax.perturb.base import MODES, Mode
from topojax.sheet.geometry import Sheet
from topojax.tasks.readout import Readout, ReadoutTask
from topojax_hardware import InputError
from topojax_hardware.checks import listed
from topojax_hardware.files import PathLike

LOCALISER_FACES, LOCALISER_OTHERS = 100, 200
LUMA = np.array([0.299, 0.587, 0.114])

Task = TypeVar("Task", bound=ReadoutTask)


class Sources(NamedTuple):
    """The user's image sets, each a folder or a zip."""

    caltech: PathLike | None = None
    floc: PathLike | None = None
    moeller: PathLike | None = None


class Arm(NamedTuple):
    """One run of an experiment. The control repeats all of it, the search for sites included."""

    mode: Mode
    positions: str
    sheet: Sheet


@dataclass(frozen=True)
class Bench:
    model: TDANN
    activation_per_hz: float
    seed: int
    fit_readout: Callable[[np.ndarray, Any], Readout]
    repeat: int = 0
    """Each has its own images, readout, sites and shuffle."""
    seen_files: dict[tuple[str, str], np.ndarray] = field(default_factory=dict)
    """Shared among repeats."""

    def rng(self, purpose: str) -> np.random.Generator:
        """A stream for each purpose, so that no result depends on which others are asked for."""
        return np.random.default_rng([self.seed, self.repeat, zlib.crc32(purpose.encode())])

    def arms(self) -> Iterator[Arm]:
        sheet = self.model.sheet
        shuffled = Sheet(self.rng("shuffle").permutation(np.asarray(sheet.positions_mm)))
        for mode in MODES:
            yield Arm(mode, "model", sheet)  # type: ignore[arg-type]
            yield Arm(mode, "shuffled", shuffled)  # type: ignore[arg-type]

    def see(self, images: ImageSet | np.ndarray) -> Float[np.ndarray, "image unit"]:
        """IT's activations, for files or for pixels."""
        if not isinstance(images, ImageSet):
            return np.concatenate([seen[IT] for _, seen in self.model.stream(images)])
        keys = [(images.source, name) for name in images.names]
        new = [row for row, key in enumerate(keys) if key not in self.seen_files]
        for rows, seen in self.model.stream(images.take(new)):
            self.seen_files.update(zip((keys[new[row]] for row in rows), seen[IT], strict=True))
        return np.stack([self.seen_files[key] for key in keys])

    def learn(self, kind: type[Task], seen: Mapping[str, np.ndarray], **options: Any) -> Task:
        """A task on half of each label's activations, with a readout fitted on the other half."""

        def half(start: int) -> tuple[np.ndarray, list[str]]:
            labels = [label for label, each in seen.items() for _ in each[start::2]]
            return np.concatenate([each[start::2] for each in seen.values()]), labels

        readout = self.fit_readout(*half(0))
        return kind(readout, *half(1), self.model.sheet, self.activation_per_hz, **options)

    def localise(self, localiser: Localiser) -> tuple[np.ndarray, np.ndarray]:
        """IT's activations for a draw of a localiser's faces, and of its other images."""
        rng = self.rng("localiser")
        with stage("Localiser"):
            faces = self.see(drawn(rng, localiser.faces, LOCALISER_FACES))
            return faces, self.see(drawn(rng, localiser.others, LOCALISER_OTHERS))


def drawn(rng: np.random.Generator, images: ImageSet, most: int) -> ImageSet:
    """Up to `most` images in a random order."""
    return images.take(rng.permutation(len(images))[:most])


def grey(images: ImageSet, size: int) -> Float[np.ndarray, "image size size 3"]:
    """Greyscale pixels in [0, 1]."""
    return np.float32(images.read(size) @ LUMA / 255).clip(0, 1)[..., None].repeat(3, -1)


def open_categories(path: PathLike, least: Mapping[str, int], name: str) -> dict[str, ImageSet]:
    """Every category of the set called `name`, which must have `least` images of some."""
    images = open_images(path)
    found = {category: images.take(rows) for category, rows in categories_of(images).items()}
    for category, count in least.items():
        if (has := len(found.get(category, ()))) < count:
            raise InputError(
                f"{path} has {has} images of {category!r}, and {count} are needed. Give {name}, "
                f"with one subfolder a category. Its categories are: {listed(found)}."
            )
        found[category].check()
    return found
