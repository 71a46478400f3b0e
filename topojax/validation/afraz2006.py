"""Afraz, Kiani and Esteky 2006: stimulating face-selective sites biases choices towards "face"."""

import dataclasses

import numpy as np

from topojax.data.image_sets import ImageSet
from topojax.perturb.fields import Electrical
from topojax.stats import bayesian_logistic
from topojax.tasks.identification import Identification
from topojax.validation.bench import Arm, Bench, Sources, drawn, grey, open_categories
from topojax.validation.findings import Outcome, Protocol, Published, Trained
from topojax.validation.sites import Sites, draw_sites, random_sites
from topojax_hardware import InputError

CURRENT_UA, FREQUENCY_HZ = 50.0, 200.0
FACE_SITES, OTHER_SITES = 31, 55
SIGNALS_PERCENT = (0, 15, 25, 40, 50, 80)
SIDE_PIXELS = 64
BANK = 300
"""Photos of faces, and as many of other things."""
TEST_FACES, TEST_OTHERS = 30, 60
FITTED_A_LEVEL, TESTED_A_LEVEL = 67, 16
FACES = "faces_easy"
NOT_OBJECTS = ("face", "head", "background", "buddha", "garfield", "snoopy")
"""Caltech-101's categories with these in their names show faces, or may."""
TRIALS_AN_IMAGE = 1e4
"""The fit is to expected counts, of so many trials that its prior has no say."""


def open_photos(sources: Sources) -> tuple[ImageSet, ImageSet]:
    """Caltech-101's faces, and its objects."""
    least = TEST_OTHERS + FITTED_A_LEVEL
    found = open_categories(sources.caltech or "", {FACES: least}, "Caltech-101")
    objects = [each for name, each in found.items() if not any(w in name for w in NOT_OBJECTS)]
    names = tuple(name for each in objects for name in each.names)
    if len(names) < least:
        raise InputError(
            f"{sources.caltech} has {len(names)} images without faces, and {least} are needed. "
            "Give all of Caltech-101."
        )
    others = dataclasses.replace(found[FACES], names=names)
    others.check()
    return found[FACES], others


def in_noise(
    rng: np.random.Generator, faces: np.ndarray, others: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`count` of each kind at each signal level: images, which are faces, and the signed signal.

    The signal is the percentage of pixels that are not replaced by uniform noise.
    """
    photos = [rng.permutation(kind)[:count] for _ in SIGNALS_PERCENT for kind in (faces, others)]
    clean = np.concatenate(photos)
    is_face = np.tile(np.repeat([True, False], count), len(SIGNALS_PERCENT))
    signal = np.repeat(SIGNALS_PERCENT, 2 * count)
    lots, noise = rng.random((2, *clean.shape[:-1], 1), np.float32)
    images = np.where(100 * lots < signal[:, None, None, None], clean, noise)
    return images, is_face, np.where(is_face, signal, -signal)


def shift_percent(signal: np.ndarray, sham: np.ndarray, stimulated: np.ndarray) -> float:
    """The signal that stimulation is worth, from two logistic curves of one slope."""
    arm = np.repeat([0, 1], len(signal))
    design = np.stack([np.ones(len(arm)), np.tile(signal / 100, 2), arm], -1)
    trials = np.full(len(arm), TRIALS_AN_IMAGE)
    _, slope, push = bayesian_logistic(design, np.r_[sham, stimulated] * trials, trials).mode
    return 100 * push / slope


def train(bench: Bench, photos: tuple[ImageSet, ImageSet]) -> Trained:
    rng = bench.rng("afraz2006 stimuli")
    faces, others = (grey(drawn(rng, each, BANK), SIDE_PIXELS) for each in photos)
    held_out = faces[:TEST_FACES], others[:TEST_OTHERS]
    fitted, labels, _ = in_noise(rng, faces[TEST_FACES:], others[TEST_OTHERS:], FITTED_A_LEVEL)
    tested, is_face, signal = in_noise(rng, *held_out, TESTED_A_LEVEL)
    readout = bench.fit_readout(bench.see(fitted), labels)
    seen = bench.see(tested)
    task = Identification(readout, seen, is_face, bench.model.sheet, bench.activation_per_hz)
    responses = bench.see(held_out[0]), bench.see(held_out[1])
    face = readout.labels.index(True)
    sham = np.asarray(task.p_choice())[:, face]

    def stimulate(arm: Arm, sites: Sites) -> Outcome:
        pulses = Electrical.each(sites.site_mm, CURRENT_UA, FREQUENCY_HZ, mode=arm.mode)
        chosen = np.asarray(dataclasses.replace(task, sheet=arm.sheet).p_choice(pulses))
        shifts = np.array([shift_percent(signal, sham, each) for each in chosen[..., face]])
        r, slope = sites.trend(shifts)
        measures = {
            "r": r,
            "slope": slope,
            "face_sites": shifts[sites.is_face_site].mean(),
            "other_sites": shifts[~sites.is_face_site].mean(),
        }
        return Outcome(measures, sites._asdict() | {"effect": shifts})

    def run(arm: Arm) -> Outcome:
        rng, counts = bench.rng("afraz2006 sites"), (FACE_SITES, OTHER_SITES)
        own = stimulate(arm, draw_sites(rng, arm.sheet, responses, *counts))
        # Brain-Score's variant. The monkeys' selectivity was measured without noise.
        noisy = stimulate(
            arm, random_sites(rng, arm.sheet, (seen[is_face], seen[~is_face]), *counts)
        )
        added = {f"noisy_{name}": value for name, value in noisy.measures.items()}
        return Outcome({**own.measures, **added}, {**own.points, "noisy": noisy.points})

    return Trained({"accuracy": float(task.accuracy()), "noise": float(task.noise)}, run)


PROTOCOL = Protocol(
    title="Afraz 2006",
    doi="10.1038/nature04982",
    method="Face or not, in pixel noise. 50 µA at 200 Hz, at 31 face sites and 55 others. "
    "The rows “d′ in noise” are Brain-Score's variant, with 86 random sites whose selectivity is "
    "measured on the task's own images.",
    stimuli="Caltech-101's faces and objects, in grey at 64 px, stand in for the original photos.",
    needs=("caltech",),
    # From figure points that Brain-Score's packagers digitised: pulses at 100 to 150 ms.
    published={
        "r": Published("r of shift with face d′", (0.55,)),
        "slope": Published("Slope, % signal per d′", (3.47,)),
        "face_sites": Published("Shift at face sites, % signal", (4.55,)),
        "other_sites": Published("Shift at other sites, % signal", (1.43,)),
        "noisy_r": Published("d′ in noise: r", (0.55,)),
        "noisy_slope": Published("d′ in noise: slope", (3.47,)),
        "noisy_face_sites": Published("d′ in noise: shift at face sites", (4.55,)),
    },
    open=open_photos,
    train=train,
)
