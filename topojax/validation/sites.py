"""Where an experimenter would put the electrode or the needle."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from topojax.sheet.geometry import Sheet
from topojax.stats import correlation, d_prime

PENETRATIONS = 1000
FACE_SELECTIVE_D_PRIME = 1.0


class Sites(NamedTuple):
    """Face sites, then the others."""

    site_mm: Float[np.ndarray, "site 2"]
    face_d_prime: Float[np.ndarray, "site"]
    is_face_site: np.ndarray

    def trend(self, effects: np.ndarray) -> tuple[float, float]:
        """Pearson's r of an effect with face selectivity, and the effect's slope on it."""
        r = float(correlation(self.face_d_prime, effects))
        return r, r and r * effects.std() / self.face_d_prime.std()


def penetrations(rng: np.random.Generator, sheet: Sheet) -> Float[np.ndarray, "site 2"]:
    """The places of random units, so that no site is in empty tissue."""
    return rng.permutation(np.asarray(sheet.positions_mm))[:PENETRATIONS]


def draw_above(
    rng: np.random.Generator, values: np.ndarray, threshold: float, count: int
) -> np.ndarray:
    """`count` random indices of values over a threshold. If too few are, those of the highest."""
    enough = max(count, np.count_nonzero(values > threshold))
    return rng.choice(np.argsort(-values)[:enough], count, replace=False)


def survey(
    rng: np.random.Generator, sheet: Sheet, faces: np.ndarray, others: np.ndarray
) -> tuple[Float[np.ndarray, "site 2"], Float[np.ndarray, "site"]]:
    """Penetrations, and the face d′ of what an electrode records at each."""
    site_mm = penetrations(rng, sheet)
    recorded = np.asarray(sheet.record(np.concatenate([faces, others]), site_mm))
    return site_mm, d_prime(recorded[: len(faces)], recorded[len(faces) :])


def draw_sites(
    rng: np.random.Generator,
    sheet: Sheet,
    responses: tuple[np.ndarray, np.ndarray],
    face_sites: int,
    other_sites: int,
) -> Sites:
    """Random sites whose d′, from the `responses` to faces and to others, is over 1 and is not."""
    site_mm, selectivity = survey(rng, sheet, *responses)
    face = draw_above(rng, selectivity, FACE_SELECTIVE_D_PRIME, face_sites)
    rest = np.setdiff1d(np.arange(len(site_mm)), face)
    other = rest[draw_above(rng, -selectivity[rest], -FACE_SELECTIVE_D_PRIME, other_sites)]
    rows = np.concatenate([face, other])
    return Sites(site_mm[rows], selectivity[rows], np.arange(len(rows)) < face_sites)


def random_sites(
    rng: np.random.Generator,
    sheet: Sheet,
    responses: tuple[np.ndarray, np.ndarray],
    face_sites: int,
    other_sites: int,
) -> Sites:
    """Sites drawn whatever their d′. The most selective of them count as face sites."""
    site_mm, selectivity = survey(rng, sheet, *responses)
    rows = np.argsort(-selectivity[: face_sites + other_sites])
    return Sites(site_mm[rows], selectivity[rows], np.arange(len(rows)) < face_sites)
