"""The reference set: images from the generator's prior, with their latents and a manifest."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
from jaxtyping import Float
from PIL import Image

from topojax.core.checks import floats, seeded_key, whole
from topojax.core.progress import track
from topojax.data.image_sets import ImageSet, open_images
from topojax.data.recording import Recording
from topojax.data.weights import fingerprint
from topojax.generators.protocol import Generator, draw, to_8_bit
from topojax_hardware import InputError, __version__
from topojax_hardware.files import PathLike, load_versioned, new_entries, save_json, sha256_of

STIMULI_FILES = ("images", "latents.npy", "stimuli.csv", "manifest.json")
REFERENCE_IMAGES, MAX_IMAGES = 4000, 30_000


class _Manifest(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format: Literal["topojax-stimuli"] = "topojax-stimuli"
    version: int = 1
    topojax_version: str = __version__
    seed: int
    generator_sha256: str
    latents_sha256: str
    images: dict[str, str]
    """The SHA-256 of each file in `images/`, in the order of the latents."""


@dataclass(frozen=True)
class Stimuli:
    """A reference set whose files are as they were written."""

    images: ImageSet
    latents: Float[np.ndarray, "image latent"]
    generator_sha256: str
    sha256: str
    """Of the manifest, and so of everything."""

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(Path(name).stem for name in self.images.names)

    def latents_for(self, recording: Recording, generator: Generator) -> np.ndarray:
        """The latents of a recording's images, in its order, if `generator` is what drew them."""
        if fingerprint(generator) != self.generator_sha256:
            raise InputError(
                f"{self.images.source} was drawn by another generator, so its latents mean other "
                "images to this one. Give the generator that made the set."
            )
        rows = {name: row for row, name in enumerate(self.images.names)}
        return self.latents[[rows[name] for name in self.images.paired_with(recording).names]]


def write_stimuli(
    folder: PathLike, generator: Generator, count: int = REFERENCE_IMAGES, seed: int = 0
) -> Stimuli:
    """Write `STIMULI_FILES`. With one seed, a larger set starts with the images of a smaller."""
    count = whole("The number of images", count, high=MAX_IMAGES)
    latents = np.asarray(generator.sample(seeded_key(seed), count), np.float32)
    names = [f"ref_{number:05}.png" for number in range(1, count + 1)]
    with new_entries(folder, STIMULI_FILES) as scratch:
        (scratch / "images").mkdir()
        images = track(draw(generator, latents), "drawing images", count)
        for name, image in zip(names, images, strict=True):
            Image.fromarray(to_8_bit(image)).save(scratch / "images" / name, compress_level=1)
        np.save(scratch / "latents.npy", latents)
        rows = "".join(f"{Path(name).stem},images/{name}\n" for name in names)
        (scratch / "stimuli.csv").write_text("stimulus_id,file\n" + rows, encoding="utf-8")
        manifest = _Manifest(
            seed=seed,
            generator_sha256=fingerprint(generator),
            latents_sha256=sha256_of(scratch / "latents.npy"),
            images={name: sha256_of(scratch / "images" / name) for name in names},
        )
        save_json(scratch / "manifest.json", manifest)
    return load_stimuli(folder)


def load_stimuli(folder: PathLike) -> Stimuli:
    """Read a reference set, and check every file against its manifest."""
    root = Path(folder)
    if not (root / "manifest.json").is_file():
        raise InputError(f"{root} has no manifest.json. Give a folder from `topojax stimuli`.")
    manifest = load_versioned(root / "manifest.json", _Manifest, "reference set")
    images = open_images(root / "images")
    rows = {name: row for row, name in enumerate(images.names)}
    for name in manifest.images:
        if name not in rows:
            raise InputError(f"{root / 'images' / name} is missing. Copy the set again.")
    hashes = {f"images/{name}": sha256 for name, sha256 in manifest.images.items()}
    for name, sha256 in (hashes | {"latents.npy": manifest.latents_sha256}).items():
        if sha256_of(root / name) != sha256:
            raise InputError(
                f"{root / name} is damaged or was changed: it is not the file that the manifest "
                "lists. Copy the set again."
            )
    latents = floats(
        str(root / "latents.npy"), np.load(root / "latents.npy"), f"{len(hashes)}, latent"
    )
    listed = images.take([rows[name] for name in manifest.images])
    return Stimuli(listed, latents, manifest.generator_sha256, sha256_of(root / "manifest.json"))
