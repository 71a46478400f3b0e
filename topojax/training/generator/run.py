"""A run from photos to a saved generator, and the folder that lets it resume."""

import hashlib
from pathlib import Path
from typing import Literal

import jax
import jax.numpy as jnp
import msgspec
import numpy as np
from flax import nnx

from topojax.core.batches import on_cpu
from topojax.core.checks import check_key, instance
from topojax.core.progress import track
from topojax.data.image_sets import ImageSet
from topojax.data.weights import fingerprint
from topojax.generators.embedded import FILE_NAME, LATENT_SIZE, save_generator
from topojax.models.resnet import ResNet18
from topojax.training.checkpoints import Checkpoints
from topojax.training.curves import CURVES, Curves
from topojax.training.generator.latents import class_gaussians, photo_latents
from topojax.training.generator.options import GeneratorOptions
from topojax.training.generator.photos import Photos, read_photos
from topojax.training.generator.samples import sample_sheet
from topojax.training.generator.step import Examples, State, initial_state, train_step
from topojax.training.run_folder import CHECKPOINTS, claimed, require_same
from topojax_hardware import InputError
from topojax_hardware.files import PathLike, new_entries

RECORD = "generator_run.json"
SAMPLES = "samples.png"


class _Record(msgspec.Struct, kw_only=True):
    """All that decides a run's result. Photos and trunk are SHA-256 hashes."""

    format: Literal["topojax-generator-training"] = "topojax-generator-training"
    version: int = 1
    key: list[int]
    steps: int
    batch: int
    classes: list[str]
    favoured: list[str]
    photos: str
    trunk: str


def train_generator(
    key: jax.Array,
    photos: ImageSet,
    trunk: ResNet18,
    out: PathLike,
    options: GeneratorOptions | None = None,
) -> None:
    """Train on one folder of photos a class, into a folder that `load_generator` reads.

    The trunk stays frozen. The same call resumes a run that was stopped.
    """
    check_key(key)
    instance("photos", photos, ImageSet, "tj.open_images(folder or zip)")
    instance("trunk", trunk, ResNet18, "a trained ResNet-18, such as tj.load_resnet()")
    out, options = Path(out).expanduser(), options or GeneratorOptions()
    if (out / FILE_NAME).exists():
        raise InputError(f"{out} holds a finished generator. Choose another folder.")
    trunk = nnx.clone(trunk)
    trunk.eval()
    read = read_photos(photos, options)
    record, fields = _record(key, read, trunk, options), msgspec.structs.asdict
    train_key, sample_key = jax.random.split(key)
    with claimed(
        out / RECORD, record, FILE_NAME, lambda old: require_same(out, fields(old), fields(record))
    ):
        generator = _train(train_key, read, trunk, out, options).average
        (out / SAMPLES).unlink(missing_ok=True)  # a kill can leave it without its generator
        with new_entries(out, [SAMPLES, FILE_NAME]) as scratch:
            sample_sheet(sample_key, generator).save(scratch / SAMPLES)
            save_generator(generator, scratch, np.float16)


def _record(key: jax.Array, photos: Photos, trunk: ResNet18, options: GeneratorOptions) -> _Record:
    digest = hashlib.sha256(photos.pixels.data)
    digest.update(photos.labels.data)
    return _Record(
        key=jax.random.key_data(key).tolist(),
        steps=options.steps,
        batch=options.batch,
        classes=list(photos.classes),
        favoured=sorted(options.favoured),
        photos=digest.hexdigest(),
        trunk=fingerprint(trunk),
    )


def _train(
    key: jax.Array, photos: Photos, trunk: ResNet18, out: Path, options: GeneratorOptions
) -> State:
    start_key, step_key = jax.random.split(key)
    dtype = jnp.float32 if on_cpu() else jnp.bfloat16
    with Checkpoints(out / CHECKPOINTS) as checkpoints:
        state, latents = _start(start_key, photos, trunk, checkpoints)
        examples = jax.device_put(Examples(photos.pixels, photos.labels, photos.odds, latents))
        curves, pending = Curves(out / CURVES, checkpoints.latest), []
        remaining = range(int(state.step) + 1, options.steps + 1)
        for step in track(remaining, "training the generator", len(remaining)):
            state, losses = train_step(
                state, step_key, examples, trunk, options.steps, options.batch, dtype
            )
            pending.append(losses)  # reading them now would make the device wait for the host
            saving = step % options.checkpoint_every == 0 or step == options.steps
            if saving or step % options.log_every == 0:
                means = jax.tree.map(lambda *each: sum(map(float, each)) / len(each), *pending)
                curves.add(step, means)
                pending.clear()
                if not np.isfinite(list(means.values())).all():
                    raise InputError(
                        f"The losses were not finite by step {step:,}, so the run in {out} has "
                        "stopped. Any checkpoint is kept. Try another key, in a new folder."
                    )
            if saving:
                checkpoints.save(step, (state, latents))
    return state


def _start(
    key: jax.Array, photos: Photos, trunk: ResNet18, checkpoints: Checkpoints
) -> tuple[State, jax.Array]:
    """The first state and the examples' latents, or those of the last checkpoint."""
    latent_key, weight_key = jax.random.split(key)
    resuming = checkpoints.latest is not None
    if resuming:
        latents = np.zeros((len(photos.labels), LATENT_SIZE), np.float32)
    else:
        latents = photo_latents(latent_key, trunk, photos.pixels)
    state = initial_state(weight_key, photos.classes, *class_gaussians(latents, photos.labels))
    start = jax.device_put((state, latents), state.step.sharding)
    return checkpoints.restore(start) if resuming else start
