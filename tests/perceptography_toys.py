"""A tiny generator with classes, so that a whole search takes a second or two."""

import jax
import numpy as np

import topojax as tj
from topojax import perceptography as pg
from topojax.perceptography.observer import Observer
from toys import FEATURES, ToyGenerator, ToyModel

CLASSES = 12
CLASS_MEANS = np.float32(1.5 * np.random.default_rng(0).normal(size=(CLASSES, FEATURES)))


@tj.pytree
class ToyClasses(ToyGenerator):
    classes = tuple(f"class{number}" for number in range(CLASSES))
    noise_size = FEATURES
    usual_truncation = 1.0

    def latents(self, class_weights, noise, truncation):
        return class_weights @ CLASS_MEANS + truncation[:, None] * noise


class Likes:
    """A stand-in observer, whose false alarms rise as the top left square changes its colour."""

    def __init__(self, gain=12.0):
        self.gain = gain

    def p_report(self, frames, shown):
        def redness(images):
            return images[:, 0, 0, 0] - images[:, 0, 0, 1]

        pull = self.gain * np.maximum(np.abs(redness(shown) - redness(frames)) - 0.2, 0)
        return 1 / (1 + np.exp(-np.array([[-3], [3]]) - pull))


def toy_studio(folder, method="guided", seed=0, **settings):
    settings = pg.Settings(method=method, seed=seed, **{"pool": 60} | settings)
    return pg.start(folder, settings, ToyClasses(), ToyModel())


def toy_observer(studio, seed=0, **options):
    """The real observer's rule, on a relative of the search's model."""
    return Observer.train(jax.random.key(seed), ToyModel(blend=0.5), studio.davincis, **options)


def toy_search(folder, method="guided", seed=0, observer=None, max_trials=6000, **settings):
    """A finished search's studio, whose `store` has the history."""
    studio = toy_studio(folder, method, seed, **settings)
    pg.run_search(jax.random.key(seed), studio, observer or Likes(), max_trials)
    return studio
