"""Rajalingham and DiCarlo 2019: muscimol impairs object recognition, alike at nearby sites."""

import dataclasses

import numpy as np
from scipy.spatial.distance import cdist

from topojax.data.image_sets import ImageSet
from topojax.perturb.fields import Muscimol
from topojax.stats import Measured, bootstrap, mean_interval, z_scores
from topojax.tasks.match_to_sample import MatchToSample
from topojax.validation.bench import Arm, Bench, Sources, drawn, grey, open_categories
from topojax.validation.findings import Outcome, Protocol, Published, Trained
from topojax.validation.suppression import suppress

VOLUME_UL = 1.0
SITES = 100
OBJECTS = ("panda", "elephant", "dalmatian", "airplanes", "chair")
LEAST_AN_OBJECT, MOST_AN_OBJECT = 20, 100
# Figure 6A's means, as digitised for Brain-Score. Our bins meet midway between these distances.
DISTANCES_MM = (0.87, 1.28, 2.33, 3.64, 5.61, 7.52, 11.14)
SIMILARITIES = (0.93, 0.69, 0.59, 0.50, 0.33, 0.19, 0.15)
NEAR, FAR = 0, 5


def open_objects(sources: Sources) -> dict[str, ImageSet]:
    least = dict.fromkeys(OBJECTS, LEAST_AN_OBJECT)
    found = open_categories(sources.caltech or "", least, "Caltech-101")
    return {name: found[name] for name in OBJECTS}


def similarity_by_distance(
    rng: np.random.Generator, site_mm: np.ndarray, deficits: np.ndarray
) -> list[Measured]:
    """The mean r of two sites' `(site, task)` deficits in each bin, then near less far.

    A bin without a pair is NaN.
    """
    patterns = z_scores(deficits.T)
    similarities = patterns.T @ patterns / len(patterns)
    bins = np.digitize(cdist(site_mm, site_mm), np.convolve(DISTANCES_MM, [0.5, 0.5], "valid"))

    def curve(rows: np.ndarray) -> np.ndarray:
        draws = np.bincount(rows, minlength=len(site_mm))
        pairs = np.triu(np.outer(draws, draws), 1)  # a site that is drawn twice is no pair
        total, count = (
            np.bincount(bins.ravel(), each.ravel(), len(DISTANCES_MM))
            for each in (pairs * similarities, pairs)
        )
        means = total / np.where(count > 0, count, np.nan)
        return np.append(means, means[NEAR] - means[FAR])

    return bootstrap(curve, len(site_mm), rng)


def train(bench: Bench, photos: dict[str, ImageSet]) -> Trained:
    rng, size = bench.rng("rajalingham2019 stimuli"), bench.model.image_size
    count = min(MOST_AN_OBJECT, *map(len, photos.values()))
    seen = {name: bench.see(grey(drawn(rng, each, count), size)) for name, each in photos.items()}
    task = bench.learn(MatchToSample, seen)
    pairs = np.triu_indices(len(OBJECTS), 1)
    sham = np.asarray(task.d_prime(), np.float64)[pairs]

    def run(arm: Arm) -> Outcome:
        rng = bench.rng("rajalingham2019 sites")
        site_mm = rng.uniform(*arm.sheet.bounds_mm, (SITES, 2))
        injections = suppress(Muscimol, site_mm, arm.mode, volume_ul=VOLUME_UL)
        perturbed = dataclasses.replace(task, sheet=arm.sheet).d_prime(injections)
        deficits = np.asarray(perturbed)[:, *pairs] - sham
        *curve, fall = similarity_by_distance(rng, site_mm, deficits)
        measures = {
            "d_prime": mean_interval(deficits.mean(-1)),
            "near": curve[NEAR],
            "far": curve[FAR],
            "fall": fall,
        }
        points = {"site_mm": site_mm, "effect": deficits, "distance_mm": DISTANCES_MM}
        return Outcome(measures, points | {"similarity": [each._asdict() for each in curve]})

    unperturbed = {"accuracy": float(task.accuracy()), "d_prime": float(sham.mean())}
    return Trained(unperturbed | {"noise": float(task.noise)}, run)


PROTOCOL = Protocol(
    title="Rajalingham 2019",
    doi="10.1016/j.neuron.2019.02.001",
    method="Match to sample, for the 10 pairs of 5 objects. 1 µL of muscimol at 100 uniform sites.",
    stimuli="Caltech-101's pandas, elephants, dalmatians, airplanes and chairs, in grey, stand in "
    "for the rendered bear, elephant, dog, plane and chair.",
    needs=("caltech",),
    published={
        "d_prime": Published("Change of d′", (-0.20,)),  # figure 3B, both hemifields
        "near": Published("Similarity of deficits at 0.9 mm", (SIMILARITIES[NEAR],)),
        "far": Published("Similarity at 7.5 mm", (SIMILARITIES[FAR],), is_effect=False),
        "fall": Published("Near less far", (round(SIMILARITIES[NEAR] - SIMILARITIES[FAR], 2),)),
    },
    open=open_objects,
    train=train,
)
