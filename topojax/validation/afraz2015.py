"""Afraz, Boyden and DiCarlo 2015: suppressing face-selective sites impairs telling faces apart."""

import dataclasses

import numpy as np

from topojax.data.image_sets import ImageSet
from topojax.percepts.localiser import Localiser
from topojax.perturb.base import Perturbation
from topojax.perturb.fields import Muscimol, OptoSuppression
from topojax.tasks.identification import Identification
from topojax.validation.bench import Arm, Bench, Sources, drawn, open_categories
from topojax.validation.findings import Outcome, Protocol, Published, Trained
from topojax.validation.sites import draw_sites
from topojax.validation.suppression import suppress

POWER_MW, VOLUME_UL = 12.0, 1.0
LIGHT_SITES, MUSCIMOL_SITES = (17, 23), (6, 6)
"""Face sites, and others."""
MONKEYS_ACCURACY = 0.859
KINDS = ("adult", "child")
LEAST_A_KIND, MOST_A_KIND = 20, 400

Stimuli = tuple[dict[str, ImageSet], Localiser]


def open_faces(sources: Sources) -> Stimuli:
    found = open_categories(sources.floc or "", dict.fromkeys(KINDS, LEAST_A_KIND), "fLoc")
    return {kind: found[kind] for kind in KINDS}, Localiser.open(sources.floc or "")


def train(bench: Bench, stimuli: Stimuli) -> Trained:
    faces, localiser = stimuli
    rng, count = bench.rng("afraz2015 stimuli"), min(MOST_A_KIND, *map(len, faces.values()))
    seen = {kind: bench.see(drawn(rng, each, count)) for kind, each in faces.items()}
    task = bench.learn(Identification, seen, max_accuracy=MONKEYS_ACCURACY)
    responses, sham = bench.localise(localiser), float(task.accuracy())

    def run(arm: Arm) -> Outcome:
        def change_points(perturbation: Perturbation) -> np.ndarray:
            perturbed = dataclasses.replace(task, sheet=arm.sheet).accuracy(perturbation)
            return 100 * (np.asarray(perturbed, np.float64) - sham)

        rng = bench.rng("afraz2015 sites")
        lit = draw_sites(rng, arm.sheet, responses, *LIGHT_SITES)
        injected = draw_sites(rng, arm.sheet, responses, *MUSCIMOL_SITES)
        light = change_points(suppress(OptoSuppression, lit.site_mm, arm.mode, power_mw=POWER_MW))
        drug = change_points(suppress(Muscimol, injected.site_mm, arm.mode, volume_ul=VOLUME_UL))
        r, slope = lit.trend(light)
        measures = {
            "r": r,
            "slope": slope,
            "light_face_sites": light[lit.is_face_site].mean(),
            "muscimol_face_sites": drug[injected.is_face_site].mean(),
            "muscimol_other_sites": drug[~injected.is_face_site].mean(),
        }
        muscimol = injected._asdict() | {"effect": drug}
        return Outcome(measures, lit._asdict() | {"effect": light, "muscimol": muscimol})

    return Trained({"accuracy": sham, "noise": float(task.noise)}, run)


PROTOCOL = Protocol(
    title="Afraz 2015",
    doi="10.1073/pnas.1423328112",
    method="Which of two kinds of face. 12 mW at 17 face sites and 23 others; 1 µL of muscimol at "
    "6 and 6.",
    stimuli="Adult or child, on fLoc's faces, stands in for the original male or female.",
    needs=("floc",),
    # The paper's r; the rest from its figures 3A, 3C and 5, as digitised for Brain-Score.
    published={
        "r": Published("Light: r of change with face d′", (-0.46,)),
        "slope": Published("Light: slope, points per d′", (-0.80,)),
        "light_face_sites": Published("Light at face sites, points", (-2.0,)),
        "muscimol_face_sites": Published("Muscimol at face sites, points", (-4.4, -8.1)),
        "muscimol_other_sites": Published("Muscimol at other sites, points", (2.4, 5.0)),
    },
    open=open_faces,
    train=train,
)
