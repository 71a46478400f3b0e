"""One step of training, as a pure function. Given a sharded batch, it spans every device."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from topojax.core.batches import on_cpu
from topojax.core.pytree import pytree
from topojax.models.resnet import IT, LAYERS, WIDTHS, Classifier, ResNet18
from topojax.training.augment import augment
from topojax.training.config import TrainConfig
from topojax.training.losses import Neighbourhoods, contrastive_loss, distillation_loss

EMBEDDING_SIZE = 128
ON_A_CPU = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
"""Compiler options for a step. XLA's usual order of work needs half as much memory again."""

Metrics = dict[str, jax.Array]


class Learner(nnx.Module):
    """A trunk, and the head that its task reads."""

    def __init__(self, trunk: ResNet18, head: nnx.Module) -> None:
        self.trunk, self.head = trunk, head


def projection_head(rngs: nnx.Rngs) -> nnx.Sequential:
    width = WIDTHS[IT]
    return nnx.Sequential(
        linear(width, width, rngs), jax.nn.relu, linear(width, EMBEDDING_SIZE, rngs)
    )


def linear(inputs: int, outputs: int, rngs: nnx.Rngs) -> nnx.Linear:
    """With weights of the size that PyTorch starts from, as the recipe's rate assumes."""
    start = nnx.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
    return nnx.Linear(inputs, outputs, kernel_init=start, rngs=rngs)


@pytree
class State:
    """All that changes. The order of the data and every random draw follow from `step`."""

    step: Any
    parameters: Any
    statistics: Any
    optimizer: Any


@pytree
class Fixed:
    """The arrays that every step reads and none changes."""

    seed: Any
    neighbourhoods: dict[str, Neighbourhoods]
    teacher: Classifier | None


class Trainer:
    """The functions of a run. `step` and `losses` work under `jax.jit`."""

    def __init__(self, learner: Learner, config: TrainConfig, image_size: int, steps: int) -> None:
        self.config, self.image_size = config, image_size
        reduced = config.precision == "bfloat16" or (config.precision == "auto" and not on_cpu())
        self.dtype = jnp.bfloat16 if reduced else jnp.float32
        training = nnx.clone(learner)
        training.set_attributes(use_running_average=config.frozen_batch_norm)
        self._graph = nnx.graphdef(training)
        warmup = int(config.warmup_share * steps)
        self.schedule = optax.warmup_cosine_decay_schedule(0, config.peak_rate, warmup, steps)
        self.optimizer = optax.chain(
            optax.clip_by_global_norm(config.max_gradient_norm or np.inf),
            optax.add_decayed_weights(config.weight_decay, _outside_batch_norm),
            optax.sgd(self.schedule, config.momentum)
            if config.optimizer == "sgd"
            else optax.adam(self.schedule, config.momentum),
        )

    @property
    def compiler_options(self) -> dict[str, Any]:
        return ON_A_CPU if on_cpu() else {}

    def start(self, learner: Learner) -> State:
        parameters, statistics = nnx.state(learner, nnx.Param, nnx.BatchStat)
        return State(np.int32(0), parameters, statistics, jax.jit(self.optimizer.init)(parameters))

    def learner(self, state: State) -> Learner:
        return nnx.merge(self._graph, state.parameters, state.statistics, copy=True)

    def step(self, state: State, fixed: Fixed, batch: dict[str, Any]) -> tuple[State, Metrics]:
        """Augment a batch of `pixels`, `aspects` and `labels`, and descend once."""
        views = self.views(state, fixed, batch)
        return self.descend(state, fixed, views, batch["labels"], _keys(state, fixed)[1])

    def views(self, state: State, fixed: Fixed, batch: dict[str, Any]) -> jax.Array:
        key = _keys(state, fixed)[0]
        return augment(key, batch["pixels"], batch["aspects"], self.image_size, self.config)

    def descend(
        self, state: State, fixed: Fixed, views: jax.Array, labels: jax.Array, key: jax.Array
    ) -> tuple[State, Metrics]:
        def total(parameters: Any) -> tuple[jax.Array, tuple[Metrics, Any]]:
            learner = self.learner(State(None, parameters, state.statistics, None))
            metrics = self.losses(learner, fixed, views.astype(self.dtype), labels, key)
            return metrics["loss"], (metrics, nnx.state(learner, nnx.BatchStat))

        gradients, (metrics, statistics) = jax.grad(total, has_aux=True)(state.parameters)
        updates, optimizer = self.optimizer.update(gradients, state.optimizer, state.parameters)
        metrics["gradient_norm"] = optax.tree.norm(gradients)
        metrics["learning_rate"] = self.schedule(state.step)
        parameters = optax.apply_updates(state.parameters, updates)
        return State(state.step + 1, parameters, statistics, optimizer), metrics

    def losses(
        self, learner: Learner, fixed: Fixed, views: jax.Array, labels: jax.Array, key: jax.Array
    ) -> Metrics:
        config = self.config
        maps = learner.trunk.feature_maps(views)
        outputs = learner.head(maps[IT].mean((1, 2), dtype=jnp.float32))
        if fixed.teacher is not None:
            task = distillation_loss(outputs, fixed.teacher.logits(views), config.temperature)
        elif config.task == "simclr":
            task = contrastive_loss(outputs, config.temperature)
        else:
            task = optax.losses.softmax_cross_entropy_with_integer_labels(outputs, labels).mean()
        spatial = {}
        draws = (config.spatial_groups, config.neighbourhoods)
        for layer, layer_key in zip(LAYERS, jax.random.split(key, len(LAYERS)), strict=True):
            hoods = fixed.neighbourhoods[layer]
            chosen = jax.random.randint(layer_key, draws, 0, len(hoods.units))
            spatial[f"spatial_{layer}"] = hoods.loss(maps[layer], chosen, config.spatial_loss)
        # At α = 0 they are still logged, but cost no gradient.
        loss = task + config.alpha * sum(spatial.values()) if config.alpha else task
        return {"loss": loss, "task_loss": task, **spatial}


def _keys(state: State, fixed: Fixed) -> jax.Array:
    """A step's keys for its views and for its neighbourhoods."""
    return jax.random.split(jax.random.fold_in(jax.random.key(fixed.seed), state.step))


def _outside_batch_norm(parameters: Any) -> Any:
    return jax.tree.map_with_path(
        lambda at, _: "'norm'" not in jax.tree_util.keystr(at), parameters
    )
