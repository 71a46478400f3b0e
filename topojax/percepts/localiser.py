"""A face localiser: which of IT's units prefer faces, in a set of photos or in generated images."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import jax
import numpy as np
from jaxtyping import Float

from topojax.core.progress import stage
from topojax.data.categories import FACE_CATEGORIES, SCRAMBLED, categories_of
from topojax.data.image_sets import ImageSet, open_images
from topojax.generators.embedded import FACE_CLASSES, ClassGAN
from topojax.maps.selectivity import selectivity, streamed_selectivity
from topojax.models.resnet import IT
from topojax.models.tdann import TDANN
from topojax_hardware import InputError
from topojax_hardware.checks import listed
from topojax_hardware.files import PathLike

GENERATED_FACES = 21
GENERATED_OTHERS = 168


@dataclass(frozen=True)
class Localiser:
    """Images of faces and of other things, and the categories that they came from."""

    faces: ImageSet
    others: ImageSet
    face_categories: tuple[str, ...]
    other_categories: tuple[str, ...]
    left_out: tuple[str, ...]

    @classmethod
    def open(cls, path: PathLike, faces: Sequence[str] | None = None) -> Self:
        """A folder or zip with one subfolder a category, or with names such as adult-1.jpg.

        Args:
            faces: The categories that are faces. By default fLoc's, or those called face(s).
                The rest are the baseline, without "scrambled" if there is anything else.
        """
        images = open_images(path)
        members = categories_of(images)
        chosen = _recognised(members, path) if faces is None else _named(faces, members, path)
        rest = [name for name in members if name not in chosen]
        others = [name for name in rest if name != SCRAMBLED] or rest
        sets = [
            images.take(i for name in names for i in members[name]) for names in (chosen, others)
        ]
        if min(map(len, sets)) < 2:
            raise InputError(
                f"{path} has {len(sets[0]):,} images of faces ({', '.join(chosen)}) and "
                f"{len(sets[1]):,} of other things. Give 2 or more of each."
            )
        for each in sets:
            each.check()
        left_out = tuple(name for name in rest if name not in others)
        return cls(sets[0], sets[1], tuple(chosen), tuple(others), left_out)

    def d_prime(self, model: TDANN) -> Float[np.ndarray, "unit"]:
        """Each IT unit's d′ for the faces against the others, in memory that does not grow."""

        with stage("Localiser"):
            faces, others = (
                (seen[IT] for _, seen in model.stream(images))
                for images in (self.faces, self.others)
            )
            return streamed_selectivity(faces, others)


def object_classes(generator: ClassGAN) -> list[str]:
    """The generator's classes other than human faces."""
    return [name for name in generator.classes if name not in FACE_CLASSES]


def generated_d_prime(
    key: jax.Array, model: TDANN, generator: ClassGAN
) -> Float[np.ndarray, "unit"]:
    """Each IT unit's d′ for the generator's face classes against its other classes."""
    face_key, other_key = jax.random.split(key)
    faces = generator.sample(face_key, GENERATED_FACES, FACE_CLASSES)
    others = generator.sample(other_key, GENERATED_OTHERS, object_classes(generator))
    with stage("Face map"):
        seen = model.respond(generator, np.concatenate([faces, others]))[IT]
    return selectivity(seen[: len(faces)], seen[len(faces) :])


def _recognised(categories: Collection[str], path: PathLike) -> list[str]:
    faces = [name for name in categories if name in FACE_CATEGORIES]
    # A category such as monkey_faces would spoil the baseline without a word.
    if not faces or any("face" in name and name not in faces for name in categories):
        raise InputError(
            f"It is not clear which categories of {path} are faces. Name them with --faces "
            f"(faces= in Python), from {listed(categories)}."
        )
    return faces


def _named(faces: Sequence[str], categories: Collection[str], path: PathLike) -> list[str]:
    names = [name.strip().casefold() for name in ([faces] if isinstance(faces, str) else faces)]
    for name in names:
        if name not in categories:
            raise InputError(f"{path} has no category {name!r}. Choose from {listed(categories)}.")
    return list(dict.fromkeys(names))
