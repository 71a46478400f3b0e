"""Train TDANNs: from a config to folders that `load_model` reads."""

import functools
import logging
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import msgspec
import numpy as np
import psutil
from flax import nnx

from topojax.core.checks import instance
from topojax.core.devices import Devices, all_or_none, as_process_0_says, require_alike
from topojax.core.progress import track
from topojax.data.weights import fingerprint
from topojax.models.files import (
    POSITIONS,
    WEIGHTS,
    load_classifier,
    load_model,
    load_resnet,
    save_model,
    without_head,
)
from topojax.models.resnet import IT, WIDTHS, ResNet18
from topojax.models.tdann import TDANN
from topojax.training.checkpoints import Checkpoints
from topojax.training.config import TrainConfig
from topojax.training.losses import Neighbourhoods
from topojax.training.monitor import Monitor
from topojax.training.neighbourhood_files import load_neighbourhoods
from topojax.training.photos import Batch, Photos
from topojax.training.run_folder import (
    CHECKPOINTS,
    OF_A_HOST,
    RUN,
    Run,
    claimed,
    continued,
    seed_folders,
)
from topojax.training.step import Fixed, Learner, Metrics, State, Trainer, linear, projection_head
from topojax.training.workers import worker_count
from topojax_hardware import InputError
from topojax_hardware.files import PathLike

STORED_PER_SHOWN = 10 / 7
"""Images reach the device at 320 px for a model of 224, so that small crops keep their detail."""

log = logging.getLogger("topojax")


def train(config: TrainConfig, out: PathLike, *, retune: bool = False) -> list[Path]:
    """Train a model for each seed, or go on where an earlier call stopped. Returns their folders.

    One seed's model is in `out`, and those of several are in `out/seed-N`. After
    `jax.distributed.initialize`, every process makes this same call.

    Args:
        retune: Accept another learning rate, gradient limit or precision than the run had.
    """
    instance("config", config, TrainConfig, "one from TrainConfig.of or TrainConfig.load")
    with all_or_none():
        folders = seed_folders(Path(out).expanduser(), config.seeds)
        setup = Setup(config)
    for seed, folder in zip(config.seeds, folders, strict=True):
        run = setup.record(seed)
        require_alike(run.settings(OF_A_HOST) | run.hashes)
        with ExitStack() as held:
            with all_or_none():
                if jax.process_index() == 0:
                    resume = functools.partial(continued, folder, run, retune)
                    held.enter_context(claimed(folder / RUN, run, WEIGHTS, resume))
            if not as_process_0_says((folder / WEIGHTS).exists()):
                _train_seed(setup, seed, folder)
    return folders


class Setup:
    """What the seeds of a config share, read and checked before any of them starts."""

    def __init__(self, config: TrainConfig) -> None:
        self.config, self.devices = config, Devices()
        self.rows = self.devices.own_rows("batch_size", config.batch_size)
        self.layout = load_model(config.layout)
        self.positions_mm = self.layout.positions_by_layer
        self.neighbourhoods = {
            layer: Neighbourhoods.of(members, self.positions_mm[layer])
            for layer, members in load_neighbourhoods(config.layout, self.layout).items()
        }
        self.teacher, self.start = None, None
        if config.weights and config.task == "distillation":
            self.teacher = load_classifier(config.weights)
            self.start = without_head(self.teacher)
        elif config.weights:
            self.start = load_resnet(config.weights)
        self.photos = Photos.open(config.images, labelled=config.task == "supervised")
        if len(self.photos) < config.batch_size:
            raise InputError(
                f"There are {len(self.photos):,} images, and batch_size is {config.batch_size}. "
                "Give more images, or a smaller batch."
            )
        self.steps = config.total_steps(len(self.photos))
        self.side = 2 * round(STORED_PER_SHOWN * self.layout.image_size / 2)
        batch_bytes = config.batch_size * self.side**2 * 3
        self.workers = worker_count(config.workers, self.photos.sets, batch_bytes)
        self.trainer = Trainer(
            nnx.eval_shape(lambda: self.learner(0)), config, self.layout.image_size, self.steps
        )
        self._compiled: Callable[..., tuple[State, Metrics]] | None = None

    def record(self, seed: int) -> Run:
        return Run(
            config=msgspec.structs.replace(self.config, seeds=(seed,)),
            steps=self.steps,
            image_counts=tuple(map(len, self.photos.sets)),
            hashes={
                "images": self.photos.fingerprint(),
                "positions": fingerprint(self.neighbourhoods),
                "starting weights": fingerprint((self.start, self.teacher)),
            },
        )

    def learner(self, seed: int) -> Learner:
        rngs = nnx.Rngs(jax.random.key(seed))
        trunk = ResNet18(rngs) if self.start is None else self.start
        head: nnx.Module
        if self.teacher is not None:
            head = self.teacher.fc
        elif self.config.task == "simclr":
            head = projection_head(rngs)
        else:
            head = linear(WIDTHS[IT], self.photos.class_count, rngs)
        return jax.tree.map(lambda x: x, Learner(trunk, head))  # a copy: runs share nothing

    def begin(self, seed: int) -> tuple[State, Fixed]:
        fixed = Fixed(np.uint32(seed), self.neighbourhoods, self.teacher)
        return self.devices.copied((self.trainer.start(self.learner(seed)), fixed))

    def batches(self, seed: int, start: int) -> Generator[Batch, None, None]:
        steps, batch_size = range(start, self.steps), self.config.batch_size
        return self.photos.batches(seed, batch_size, steps, self.rows, self.side, self.workers)

    def sent_ahead(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """A copy to a GPU waits for the steps begun before it, so each starts a step early."""
        sent = (batch._replace(arrays=self.devices.shared_out(batch.arrays)) for batch in batches)
        return (batch for batch, _ in pairwise(chain(sent, [None])) if batch)

    def step(self, state: State, fixed: Fixed, batch: Batch) -> tuple[State, Metrics]:
        arguments = (state, fixed, self.devices.shared_out(batch.arrays))
        if self._compiled is None:
            step = jax.jit(
                self.trainer.step, donate_argnums=0, out_shardings=self.devices.everywhere
            )
            compiled = step.lower(*arguments).compile(self.trainer.compiler_options)
            self._compiled = _if_it_fits(compiled, self.config.batch_size)
        return self._compiled(*arguments)


def _if_it_fits(step: Any, batch_size: int) -> Any:
    """Refuse a step that the system would kill without a word, or that would fail on a device."""
    memory = step.memory_analysis()
    needed = memory.temp_size_in_bytes + memory.argument_size_in_bytes if memory else 0
    device = jax.local_devices()[0].memory_stats() or {}
    if needed > (there := device.get("bytes_limit", psutil.virtual_memory().total)):
        raise InputError(
            f"A step of {batch_size} images needs {needed / 1e9:.1f} GB on each device, and JAX "
            f"may use {there / 1e9:.1f}. Use more devices, or a smaller batch_size."
        )
    return step


def _train_seed(setup: Setup, seed: int, folder: Path) -> None:
    config = setup.config
    state, fixed = setup.begin(seed)
    with Checkpoints(folder / CHECKPOINTS) as checkpoints:
        if (saved := checkpoints.latest) is not None:
            state = checkpoints.restore(state)
        start = saved or 0
        # Without its GPU's driver JAX takes the CPU, and a cluster's log shows no progress bar.
        devices = f"{jax.device_count()} × {jax.devices()[0].device_kind}"
        verb, total = "resumes" if saved else "starts", f"{len(setup.photos):,} images"
        log.warning(
            "%s %s from step %d of %d: %s, on %s.", folder, verb, start, setup.steps, total, devices
        )
        with all_or_none():
            monitor = Monitor(folder, saved, config.batch_size, len(setup.photos))
        with closing(setup.batches(seed, start)) as batches:
            shown = track(setup.sent_ahead(batches), f"training seed {seed}", setup.steps - start)
            for done, batch in enumerate(shown, start + 1):
                monitor.note_unreadable(batch.unreadable)
                state, metrics = setup.step(state, fixed, batch)
                monitor.add(done, metrics)
                saves = done % config.checkpoint_every == 0 or done == setup.steps
                if saves or done % config.log_every == 0:
                    monitor.write(done)
                if saves:
                    monitor.require_finite(_all_finite(state), f"A weight after step {done}")
                    checkpoints.save(done, state)
                    monitor.saved = done
    with all_or_none():
        if jax.process_index() == 0:
            learner = setup.trainer.learner(jax.device_get(state))
            (folder / POSITIONS).unlink(missing_ok=True)  # a kill can leave it without its weights
            fc = learner.head if isinstance(learner.head, nnx.Linear) else None
            save_model(TDANN.of(learner.trunk, setup.positions_mm), folder, fc)


@jax.jit
def _all_finite(tree: Any) -> jax.Array:
    return functools.reduce(jnp.logical_and, (jnp.isfinite(x).all() for x in jax.tree.leaves(tree)))
