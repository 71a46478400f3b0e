"""Gradient searches through DaVinci: the direct perceptogram, and the copy of a target image."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Float

from topojax.ascent import Point, ascend
from topojax.core.batches import on_cpu
from topojax.core.checks import Numbers, floats, whole
from topojax.core.pytree import pytree, static
from topojax.generators.protocol import ClassConditional, render
from topojax.models.reference import default_activation_per_hz
from topojax.models.resnet import IT, resized
from topojax.models.tdann import TDANN
from topojax.perceptography.davinci import DaVinci, Genes, Parts
from topojax.perturb.base import Perturbation
from topojax_hardware import InputError

ADAM = optax.adam(1.0, b1=0.5)
STEP_SIZES = {"class_weights": 0.02, "noise": 0.1, "truncation": 0.03, "opacity": 0.06}
CLASSES_FOR_STEP_SIZES = 99
SIDE_WEIGHT = 0.05
"""Every image also moves other columns. At full weight, the nearest is the seed image itself."""

Score = Callable[[Any, jax.Array, Any], jax.Array]
"""`score(shared, images, own)`: a value for each image, from what all starts and each one have."""


@pytree
class _Problem:
    davinci: DaVinci
    shared: Any
    score: Score = static()

    @property
    def scales(self) -> dict[str, float]:
        # Adam moves every class alike, and the simplex then spreads the weight over half of them.
        thinning = min(1, CLASSES_FOR_STEP_SIZES / len(self.davinci.generator.classes)) ** 0.5
        return STEP_SIZES | {"class_weights": STEP_SIZES["class_weights"] * thinning}

    def evaluate(self, point: Point, fixed: Any) -> tuple[jax.Array, jax.Array]:
        values = self.score(self.shared, self.davinci(Parts(**point).genes()), fixed)
        return values, jnp.zeros((len(values), 0), values.dtype)

    def project(self, point: Point) -> Point:
        return self.davinci.allowed(Parts(**point))._asdict()

    def allows(self, point: Point, fixed: Any) -> jax.Array:
        return jnp.ones(len(point["opacity"]), bool)

    def observe(self, point: Point) -> Point:
        return {}


def climb(
    davinci: DaVinci, starts: Genes, score: Score, shared: Any, own: Any, steps: int
) -> tuple[Genes, Float[np.ndarray, "start"]]:
    """The best genes on the way up from each start, and their scores."""
    parts = davinci.parts(starts)
    # Nothing under a transparent layer has a gradient.
    point = parts._replace(opacity=np.maximum(parts.opacity, 0.1))._asdict()
    at_once = 6 if on_cpu() else 32
    found = ascend(_Problem(davinci, shared, score), point, own, ADAM, steps, at_once, 0)
    return Parts(**found.point).genes(), np.asarray(found.objective)


class Drawing(NamedTuple):
    """What a search drew."""

    image: Float[np.ndarray, "height width 3"]
    genes: Genes
    error: float
    start_error: float


def direct_perceptogram(
    key: jax.Array,
    model: TDANN,
    davinci: DaVinci,
    perturbation: Perturbation,
    *,
    starts: int = 4,
    steps: int = 30,
) -> Drawing:
    """The image whose IT activity is nearest to that of the seed image under `perturbation`.

    Activity is compared as electrodes would record it, since no image sets units one by one. The
    error is the squared shortfall along the perturbation's own pattern, plus `SIDE_WEIGHT` times
    the squared change in all others. The seed image itself has 1.
    """
    if perturbation.size != 1:
        raise InputError(f"There are {perturbation.size} candidates. Give one perturbation.")
    seen = model(davinci.seed_image[None])
    per_hz = default_activation_per_hz(model, davinci.generator, IT)
    felt = np.reshape(perturbation.apply(seen, model.sheet, per_hz), (1, -1))
    columns = model.sheet.column_weights()
    if not (change := np.square((felt - seen) @ columns).sum()):
        raise InputError("The perturbation changes nothing. Give it a dose above 0.")
    columns = columns / np.sqrt(change)
    shared = (model, columns, felt, ((felt - seen) @ columns)[0])
    pool = davinci.sample(key, 8 * whole("starts", starts))
    return _best_drawing(davinci, pool, starts, steps, _likeness, shared, start_error=1.0)


def _likeness(shared: Any, images: jax.Array, own: None) -> jax.Array:
    model, columns, felt, pattern = shared
    gaps = (model(images) - felt) @ columns
    along = jnp.square(gaps @ pattern)
    return -along - SIDE_WEIGHT * (jnp.square(gaps).sum(-1) - along)


def recreate(
    key: jax.Array, generator: ClassConditional, target: Numbers, *, steps: int = 60
) -> Drawing:
    """The paper's check of DaVinci's reach: draw a square `target` in [0, 1] from a random seed.

    Each layer is fitted in turn. The error is the mean absolute difference of the pixels.
    """
    seed_key, *layer_keys = jax.random.split(key, 3)
    davinci = DaVinci.random(seed_key, generator)
    pixels = floats("target", target, "height, width, 3", low=0, high=1)
    goal = resized(pixels[None], len(davinci.seed_image))
    start_error = float(np.abs(davinci.seed_image - goal).mean())
    for layer_key in layer_keys:
        pool = davinci.sample(layer_key, 128)
        drawing = _best_drawing(davinci, pool, 2, steps, _closeness, goal, start_error)
        below = davinci.parts(drawing.genes)._replace(opacity=np.zeros((), np.float32))
        davinci = DaVinci.of(generator, below.genes())
    return drawing


def _closeness(goal: jax.Array, images: jax.Array, own: None) -> jax.Array:
    return -jnp.abs(images - goal).mean((1, 2, 3))


def _best_drawing(
    davinci: DaVinci,
    pool: Genes,
    starts: int,
    steps: int,
    score: Score,
    shared: Any,
    start_error: float,
) -> Drawing:
    scores = np.asarray(score(shared, jnp.asarray(render(davinci, pool)), None))
    best = pool[np.argsort(-scores)[:starts]]
    genes, values = climb(davinci, best, score, shared, None, whole("steps", steps))
    winner = genes[values.argmax()]
    return Drawing(np.asarray(render(davinci, winner)), winner, -float(values.max()), start_error)
