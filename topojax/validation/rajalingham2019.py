"""Rajalingham and DiCarlo 2019: muscimol impairs object recognition, alike at nearby sites."""

import dataclasses

import numpy as np
from scipy.spatial.distance import pdist

from topojax.data.image_sets import ImageSet
from topojax.perturb.fields import Muscimol
from topojax.stats import z_scores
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


def similarity_by_distance(site_mm: np.ndarray, deficits: np.ndarray) -> np.ndarray:
    """The mean r of two sites' `(site, task)` deficits in each bin. NaN where it has no pair."""
    patterns = z_scores(deficits.T)
    similarities = (patterns.T @ patterns / len(patterns))[np.triu_indices(len(site_mm), 1)]
    bins = np.digitize(pdist(site_mm), np.convolve(DISTANCES_MM, [0.5, 0.5], "valid"))
    total, count = (np.bincount(bins, each, len(DISTANCES_MM)) for each in (similarities, None))
    return total / np.where(count > 0, count, np.nan)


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
        curve = similarity_by_distance(site_mm, deficits)
        near, far = curve[NEAR], curve[FAR]
        measures = {"d_prime": deficits.mean(), "near": near, "far": far, "fall": near - far}
        points = {"site_mm": site_mm, "effect": deficits, "distance_mm": DISTANCES_MM}
        return Outcome(measures, points | {"similarity": curve})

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
