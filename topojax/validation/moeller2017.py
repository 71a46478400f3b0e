"""Moeller and colleagues 2017: stimulating a face patch makes one face look like another.

300 µA is three times the default safety limit. It is simulated here, and reaches no plan.
"""

import dataclasses
import re
from collections import Counter
from pathlib import PurePosixPath

import numpy as np
from scipy.spatial import KDTree

from topojax.data.image_sets import ImageSet
from topojax.maps.selectivity import selectivity
from topojax.percepts.localiser import Localiser
from topojax.perturb.base import Perturbation
from topojax.perturb.fields import Electrical
from topojax.sheet.geometry import Sheet
from topojax.tasks.same_different import MAX_IMAGES, SameDifferent
from topojax.validation.bench import Arm, Bench, Sources, open_categories
from topojax.validation.findings import Outcome, Protocol, Published, Trained
from topojax.validation.sites import draw_above, penetrations
from topojax_hardware import InputError

CURRENT_UA, FREQUENCY_HZ = 300.0, 150.0
PATCH_RADIUS_MM, PATCH_D_PRIME = 1.0, 0.66
OUTSIDE_SITES, OUTSIDE_MM = 10, 2.0
LEAST_IDENTITIES = 6
# Percent correct in the paper's sessions of largest effect, from the counts in Brain-Score: for
# each monkey, "same" and "different" trials without stimulation, then with it.
PERCENT_CORRECT = {
    "faces": (((91.5, 66.6), (13.9, 94.5)), ((80.2, 66.6), (14.9, 93.6))),
    "outside": (((90.5, 80.0), (85.7, 80.0)),),
    "objects": (((93.9, 91.8), (80.2, 95.5)), ((89.8, 93.7), (91.7, 91.3))),
}
KINDS = ("faces", "objects")

Stimuli = tuple[dict[str, ImageSet], Localiser]


def identities(images: ImageSet) -> np.ndarray:
    """Each image's identity, from a name such as ID_r001_130115-EXP_033.0pct_Fear.tif."""
    found = [re.match(r"ID_([^_]+)_", PurePosixPath(name).name) for name in images.names]
    if None in found:
        raise InputError(
            f"{images.source}/{images.names[found.index(None)]} does not name its identity. Keep "
            "the original names, which start as ID_r001_ does."
        )
    return np.array([match[1] for match in found if match])


def open_cues(sources: Sources) -> Stimuli:
    least = dict.fromkeys(KINDS, 2 * LEAST_IDENTITIES)
    found = open_categories(sources.moeller or "", least, "the stimuli of Moeller 2017")
    for kind in KINDS:
        counts = Counter(identities(found[kind])).values()
        if len(counts) < LEAST_IDENTITIES or min(counts) < 2 or sum(counts) > MAX_IMAGES:
            raise InputError(
                f"{sources.moeller} has {sum(counts):,} images of {len(counts)} {kind}, and only "
                f"{min(counts)} of one. Give {LEAST_IDENTITIES} or more {kind}, 2 or more images "
                f"of each, and at most {MAX_IMAGES:,} in all."
            )
    return {kind: found[kind] for kind in KINDS}, Localiser.open(sources.floc or "")


def patch_and_outside(
    rng: np.random.Generator, sheet: Sheet, face_d_prime: np.ndarray
) -> np.ndarray:
    """The site with the highest mean d′ within 1 mm, then sites 2 mm from any selective one."""
    site_mm = penetrations(rng, sheet)
    around = KDTree(sheet.positions_mm).query_ball_point(site_mm, PATCH_RADIUS_MM)
    means = np.array([face_d_prime[units].mean() for units in around])
    gaps_mm = KDTree(site_mm[means >= min(PATCH_D_PRIME, means.max())]).query(site_mm)[0]
    return site_mm[np.r_[means.argmax(), draw_above(rng, gaps_mm, OUTSIDE_MM, OUTSIDE_SITES)]]


def _percent_correct(task: SameDifferent, pulses: Perturbation | None = None) -> np.ndarray:
    return 100 * np.asarray(task.accuracies(pulses), np.float64)


def _learn(bench: Bench, kind: str, images: ImageSet) -> SameDifferent:
    """The readout tells half of the identities apart, and the task is on the other half."""
    seen, labels = bench.see(images), identities(images)
    fitted = np.isin(labels, bench.rng(f"moeller2017 {kind}").permutation(np.unique(labels))[::2])
    return SameDifferent(
        bench.fit_readout(seen[fitted], labels[fitted]),
        seen[~fitted],
        labels[~fitted],
        bench.model.sheet,
        bench.activation_per_hz,
        max_accuracy=float(np.mean([sham for sham, _ in PERCENT_CORRECT[kind]])) / 100,
    )


def train(bench: Bench, stimuli: Stimuli) -> Trained:
    cues, localiser = stimuli
    tasks = {kind: _learn(bench, kind, images) for kind, images in cues.items()}
    sham = {kind: _percent_correct(task) for kind, task in tasks.items()}
    face_d_prime = selectivity(*bench.localise(localiser))

    def run(arm: Arm) -> Outcome:
        site_mm = patch_and_outside(bench.rng("moeller2017 sites"), arm.sheet, face_d_prime)
        pulses = Electrical.each(site_mm, CURRENT_UA, FREQUENCY_HZ, mode=arm.mode)
        on_faces, on_objects = (
            _percent_correct(dataclasses.replace(tasks[kind], sheet=arm.sheet), pulses)
            for kind in KINDS
        )
        percent = {
            "faces": np.array([sham["faces"], on_faces[0]]),
            "outside": np.array([sham["faces"], on_faces[1:].mean(0)]),
            "objects": np.array([sham["objects"], on_objects[0]]),
        }
        faces, outside, objects = (on - off for off, on in percent.values())
        measures = {
            "faces_same": faces[0],
            "faces_different": faces[1],
            "outside_same": outside[0],
            "objects_same": objects[0],
            "patch_less_outside": faces[0] - outside[0],
            "faces_less_objects": faces[0] - objects[0],
        }
        return Outcome(measures, {"site_mm": site_mm, "percent_correct": percent})

    unperturbed = {f"{kind}_accuracy": float(task.accuracy()) for kind, task in tasks.items()}
    return Trained(unperturbed | {f"{k}_noise": float(t.noise) for k, t in tasks.items()}, run)


def _change(condition: str, trials: int = 0, less: str | None = None) -> tuple[float, ...]:
    """Each monkey's change of accuracy on "same" (0) or "different" (1) trials."""
    changes = [on[trials] - off[trials] for off, on in PERCENT_CORRECT[condition]]
    if less is not None:
        changes = [own - other for own, other in zip(changes, _change(less), strict=False)]
    return tuple(round(each, 1) for each in changes)


PROTOCOL = Protocol(
    title="Moeller 2017",
    doi="10.1038/nn.4527",
    method="Same or different identity. 300 µA at 150 Hz during the second image, at the face "
    "patch's centre and at 10 sites outside it. That current is simulated only.",
    stimuli="The original faces and objects. fLoc finds the patch.",
    needs=("moeller", "floc"),
    published={
        "faces_same": Published("Same face, points", _change("faces")),
        "faces_different": Published("Different faces, points", _change("faces", 1)),
        "outside_same": Published("Same face, outside the patch", _change("outside"), False),
        "objects_same": Published("Same object, points", _change("objects"), False),
        "patch_less_outside": Published("Patch less outside", _change("faces", less="outside")),
        "faces_less_objects": Published("Faces less objects", _change("faces", less="objects")),
    },
    open=open_cues,
    train=train,
)
