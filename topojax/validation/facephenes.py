"""Do decoded percepts become more like faces when face sites are stimulated?"""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np
from jaxtyping import Float

from topojax.core.checks import floats, instance, numpy_rng, one_of, whole
from topojax.core.progress import quiet, track
from topojax.generators.embedded import ClassGAN
from topojax.generators.protocol import render
from topojax.models.reference import default_activation_per_hz
from topojax.models.resnet import IT
from topojax.models.tdann import TDANN
from topojax.percepts.decoder import Decoder, check_networks
from topojax.percepts.face_score import FaceScore
from topojax.percepts.localiser import object_classes
from topojax.perturb.base import Mode
from topojax.perturb.fields import Electrical
from topojax.sheet.geometry import Sheet
from topojax.stats import Measured, mean_interval
from topojax.validation.sites import draw_above, penetrations

CURRENTS_UA = (100, 300, 500, 1000)
FACE_QUANTILE, CONTROL_QUANTILE = 0.95, 0.5
MAX_SITES, MAX_IMAGES = 50, 200


@dataclass(frozen=True)
class FacepheneScores:
    """Face scores of percepts. A site's images are its own, and the same in each condition."""

    currents_ua: tuple[float, ...]
    sham: Float[np.ndarray, "site image"]
    stimulated: dict[str, Float[np.ndarray, "site current image"]]
    """For "face sites", "control sites" and "shuffled fields"."""
    site_mm: dict[str, Float[np.ndarray, "site 2"]]

    def rise(self, condition: str, less: str | None = None) -> list[Measured]:
        """At each current, the score less that at 0 µA, or less another condition's.

        The interval is over sites, and so over images too.
        """
        for name in {condition, less or condition}:
            one_of("condition", name, self.stimulated)
        baseline = self.sham[:, None] if less is None else self.stimulated[less]
        return [mean_interval(each) for each in (self.stimulated[condition] - baseline).mean(-1).T]


def score_facephenes(
    key: jax.Array,
    networks: tuple[TDANN, ClassGAN, Decoder],
    judge: FaceScore,
    face_d_prime: np.ndarray,
    *,
    mode: Mode = "additive",
    currents_ua: Sequence[float] = CURRENTS_UA,
    sites: int = 12,
    images: int = 7,
) -> FacepheneScores:
    """Stimulate while generated objects are shown, decode IT, and have `judge` score the percepts.

    Face sites are drawn from the most face-selective twentieth of IT, and control sites from its
    less selective half. A shuffled field is a face site's, dealt out to the units at random.
    These are pictures, so no limit applies to the current.
    """
    model, generator, decoder = networks
    check_networks(decoder, model, generator)
    instance("judge", judge, FaceScore, "FaceScore.fit(network, faces, others)")
    shape = whole("sites", sites, 2, MAX_SITES), whole("images", images, 1, MAX_IMAGES)
    currents = floats("currents_ua", currents_ua, "current", low=0)
    site_key, image_key = jax.random.split(key)
    rng, sheet = numpy_rng(site_key), model.sheet
    places_mm = penetrations(rng, sheet)
    selectivity = np.asarray(sheet.record(floats("face_d_prime", face_d_prime, "unit"), places_mm))
    high, low = np.quantile(selectivity, [FACE_QUANTILE, CONTROL_QUANTILE])
    face_mm = places_mm[draw_above(rng, selectivity, high, sites)]
    control_mm = places_mm[draw_above(rng, -selectivity, -low, sites)]
    site_mm = {"face sites": face_mm, "control sites": control_mm, "shuffled fields": face_mm}
    pulses = {k: Electrical.product(v, current_ua=currents, mode=mode) for k, v in site_mm.items()}

    latents = generator.sample(image_key, sites * images, object_classes(generator))
    seen = np.asarray(model.respond(generator, latents)[IT]).reshape(*shape, -1)
    scale = default_activation_per_hz(model, generator, IT)

    def scored(activations: np.ndarray | jax.Array) -> np.ndarray:
        with quiet():
            return judge(render(generator, decoder(activations)))

    stimulated: dict[str, list[np.ndarray]] = {name: [] for name in site_mm}
    for site in track(range(sites), "scoring percepts", sites):
        shuffled = Sheet(rng.permutation(np.asarray(sheet.positions_mm)))
        for name, tissue in zip(site_mm, (sheet, sheet, shuffled), strict=True):
            stimulated[name].append(scored(pulses[name][site].apply(seen[site], tissue, scale)))
    stacked = {name: np.array(scores) for name, scores in stimulated.items()}
    return FacepheneScores(tuple(currents.tolist()), scored(seen), stacked, site_mm)
