"""The task that the commands work on: ranked sequences, random ones, or a folder's."""

from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np

from topojax.core.checks import floats, seeded_key, whole
from topojax.core.progress import stage
from topojax.generators.embedded import FACE_CLASSES, ClassGAN
from topojax.maps.selectivity import patch_centre, selectivity
from topojax.models.reference import Reference
from topojax.models.resnet import IT
from topojax.models.tdann import TDANN
from topojax.perturb.projection import Backend
from topojax.tasks.sequences import Sequences, rank_sequences
from topojax.tasks.two_afc import TwoAFC

FACE_IMAGES = 21
MAX_SEQUENCES = 1000
MAX_REFERENCE_IMAGES = 30_000


@dataclass(frozen=True, kw_only=True)
class TaskOptions:
    """Which images to show, and where they are perturbed."""

    images: Path | None = None
    levels: tuple[float, ...] | None = None
    tuned_to_mm: tuple[float, ...] | None = None
    """The site whose tuning the sequences follow. The face patch by default."""
    sequences: int
    candidates: int
    reference: int
    layer: str = IT
    noise: float | None = None
    backend: Backend = "xla"
    seed: int = 0


@dataclass(frozen=True)
class Setup:
    """A task, and what was measured on the way to it. A folder's task needs no face map."""

    task: TwoAFC
    random_sequences: Sequences | None = None
    face_d_prime: np.ndarray | None = None
    tuned_to_mm: np.ndarray | None = None


def set_up(model: TDANN, generator: ClassGAN, options: TaskOptions) -> Setup:
    """Check every option first, since the images take a while, then make the task."""
    layer, sheet = options.layer, model.sheet_of(options.layer)
    noise = None if options.noise is None else floats("noise", options.noise, "", low=0)
    if options.images is not None:
        task = TwoAFC.from_folder(
            model, options.images, levels=options.levels, layer=layer, noise=noise
        )
        return Setup(task.using(options.backend))

    seed = seeded_key(options.seed)
    reference_key, face_key, random_key = jax.random.split(seed, 3)
    count = whole("sequences", options.sequences, high=MAX_SEQUENCES)
    candidates = whole("candidates", options.candidates, count, MAX_REFERENCE_IMAGES)
    images = whole("reference", options.reference, max(candidates, 3), MAX_REFERENCE_IMAGES)
    if options.tuned_to_mm is not None:
        sheet.check_sites(floats("site_mm", options.tuned_to_mm, "2"))

    reference = Reference.sample(reference_key, model, generator, images, layer)
    with stage("Face map"):
        faces = model.respond(
            generator, generator.sample(face_key, FACE_IMAGES, FACE_CLASSES), (layer,)
        )
    face_d_prime = selectivity(faces[layer], reference.activations)
    site_mm = np.asarray(options.tuned_to_mm or patch_centre(sheet, face_d_prime))
    ranked = rank_sequences(model, generator, reference, site_mm, count, candidates).sequences
    with stage("Ranked sequences"):
        task = TwoAFC(model, generator, ranked, layer=layer, noise=noise).using(options.backend)
    return Setup(task, Sequences.sample(random_key, generator, count), face_d_prime, site_mm)
