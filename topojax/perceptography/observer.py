"""A simulated animal in the detection task. docs/perceptography.md states its rule."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Float
from scipy.special import ndtr

from topojax.core.checks import Array, Numbers, numpy_rng
from topojax.core.progress import stage
from topojax.models.reference import default_activation_per_hz
from topojax.models.resnet import IT
from topojax.models.tdann import TDANN
from topojax.perceptography.davinci import DaVinci
from topojax.perturb.base import Mode
from topojax.perturb.fields import OptoExcitation
from topojax.stats import bayesian_logistic

REFERENCE_POWER_MW = 3.0
ERROR_RATE = 0.06
"""At the reference power. The paper's monkeys had 3 to 8% of false alarms, and as many misses."""
LAPSE_RATE = 0.02
TRAINING_IMAGES, TEST_IMAGES = 168, 84
TRAINING_TRIALS = 4032
WEIGHT_SD = 0.2
"""The prior on each readout weight, for activity in SDs of the noise."""
NOISE_SPAN_HZ = (0.5, 64.0)
BISECTIONS = 7
EDGE_SHARE = 0.25
"""A hidden site keeps this far from each edge, where the sheet has few units."""


class Readout(NamedTuple):
    weights: Float[np.ndarray, "column"]
    bias: float
    noise_hz: float

    def p_report(self, change_hz: Float[np.ndarray, "... column"]) -> np.ndarray:
        """The chance that the weighted sum of a noisy change is over the threshold."""
        evidence = change_hz @ self.weights / self.noise_hz + self.bias
        return LAPSE_RATE / 2 + (1 - LAPSE_RATE) * ndtr(evidence / np.linalg.norm(self.weights))


@dataclass(frozen=True)
class Observer:
    """A simulated animal that reports stimulation from noisy changes in its columns' activity.

    It is never told the site or the light's field, only which of its answers were rewarded.
    """

    model: TDANN
    light: OptoExcitation
    activation_per_hz: float
    columns: Float[np.ndarray, "unit column"]
    readout: Readout
    sees_images: bool = True
    see: Callable[[Numbers], Array] | None = None
    """Stands for `model`, where its responses are at hand."""

    @classmethod
    def train(
        cls,
        key: jax.Array,
        model: TDANN,
        davincis: list[DaVinci],
        power_mw: float = REFERENCE_POWER_MW,
        *,
        site_mm: Numbers | None = None,
        mode: Mode = "additive",
        sees_images: bool = True,
    ) -> Self:
        """Train on random perturbations of its own, for an LED at `site_mm` or at a hidden site.

        Its noise is what makes it err on 6% of new trials at 3 mW, whatever `power_mw` is.
        Without `sees_images`, it attends to the light alone.
        """
        site_key, trial_key, *image_keys = jax.random.split(key, 2 + len(davincis))
        low, high = model.sheet.bounds_mm
        hidden_mm = low + (high - low) * numpy_rng(site_key).uniform(EDGE_SHARE, 1 - EDGE_SHARE, 2)
        site = np.reshape(hidden_mm if site_mm is None else site_mm, (1, -1))
        model.sheet.check_sites(site)
        per_hz = float(default_activation_per_hz(model, davincis[0].generator, IT))
        light, untrained = OptoExcitation(site, power_mw, mode=mode), Readout(np.ones(1), 0, 1)
        naive = cls(model, light, per_hz, model.sheet.column_weights(), untrained, sees_images)

        count = -(-(TRAINING_IMAGES + TEST_IMAGES) // len(davincis))
        with stage("Training the observer"):
            seen = [
                model.respond(each, np.r_[each.seed_genes[None], each.sample(image_key, count)])[IT]
                for each, image_key in zip(davincis, image_keys, strict=True)
            ]

        def changes(observer: Observer) -> np.ndarray:
            """For every seed in turn, so that training and test images have all of them."""
            each_seed = [observer.change_hz(each[:1], each[1:]) for each in seen]
            return np.stack(each_seed, 2).reshape(2, count * len(seen), -1)

        reference = changes(replace(naive, light=light.replace(power_mw=REFERENCE_POWER_MW)))
        low_hz, high_hz = NOISE_SPAN_HZ
        for _ in range(BISECTIONS):
            noise_hz = (low_hz * high_hz) ** 0.5
            readout = _learn(trial_key, reference[:, :TRAINING_IMAGES], noise_hz)
            false_alarms, hits = readout.p_report(reference[:, TRAINING_IMAGES:]).mean(1)
            too_good = (false_alarms + 1 - hits) / 2 < ERROR_RATE
            low_hz, high_hz = (noise_hz, high_hz) if too_good else (low_hz, noise_hz)
        noise_hz = (low_hz * high_hz) ** 0.5
        return replace(
            naive, readout=_learn(trial_key, changes(naive)[:, :TRAINING_IMAGES], noise_hz)
        )

    def change_hz(
        self, frames: Float[Array, "image unit"], shown: Float[Array, "image unit"]
    ) -> Float[np.ndarray, "stimulated image column"]:
        """Its columns' change from the framing image to the one shown, without and with light."""
        shown = shown if self.sees_images else np.broadcast_to(frames, shown.shape)
        field_hz = np.asarray(self.light.field_hz(self.model.sheet))
        lit = shown + field_hz * self.light.change_per_hz(shown, self.activation_per_hz)
        return np.stack([shown - frames, lit - frames]) @ self.columns / self.activation_per_hz

    def p_report(self, frames: Numbers, shown: Numbers) -> Float[np.ndarray, "stimulated image"]:
        """The chance of "stimulated" for images in [0, 1], with one frame or one each."""
        seen = (np.asarray((self.see or self.model)(images)) for images in (frames, shown))
        return self.readout.p_report(self.change_hz(*seen))


def _learn(key: jax.Array, changes_hz: np.ndarray, noise_hz: float) -> Readout:
    """Logistic regression on noisy trials. With two answers, a reward tells which was right."""
    rng, (_, images, columns) = numpy_rng(key), changes_hz.shape
    stimulated, image = np.divmod(np.arange(TRAINING_TRIALS) % (2 * images), images)
    felt = changes_hz[stimulated, image] / noise_hz + rng.normal(size=(TRAINING_TRIALS, columns))
    design = np.c_[WEIGHT_SD * felt, np.full(TRAINING_TRIALS, 10.0)]
    fitted = bayesian_logistic(design, stimulated, np.ones(TRAINING_TRIALS)).mode
    return Readout(WEIGHT_SD * fitted[:-1], 10 * fitted[-1], noise_hz)
