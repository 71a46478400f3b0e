"""A search as the analyses see it: who answered, at which contact, and a sample of its images."""

import functools
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from topojax.data.images import read_images
from topojax.perceptography.analysis.answers import unstimulated, with_roles
from topojax.perceptography.analysis.images import SIDE, feature_changes
from topojax.perceptography.analysis.inference import Found
from topojax.perceptography.simulating import SUMMARY
from topojax.perceptography.store import Store
from topojax_hardware.files import PathLike, load_versioned


class _Observer(msgspec.Struct):
    site_mm: tuple[float, float]
    power_mw: float
    mode: str = "additive"
    sees_images: bool = True
    has_the_searchs_weights: bool = True
    model_sha256: str = ""


class _Simulation(msgspec.Struct):
    format: str = "topojax-perceptography-summary"
    version: int = 1
    observer: _Observer | None = None


class Search:
    """Its images are compared only within one seed image: that of its leading picture."""

    seed_image: int
    """The same number in searches whose seed images look the same."""
    pool: np.ndarray
    """A fair sample of the pictures that it could choose from."""
    changes: pd.DataFrame
    """The `feature_changes` of the sampled pictures."""
    largest_distance: float
    """From this seed image, in all of the subject's searches."""

    def __init__(self, folder: PathLike, number: int) -> None:
        self.number, self.store = number, Store(folder)
        self.history = self.store.history
        self.trials = with_roles(self.history)
        settings, path = self.history.settings, self.store.folder / SUMMARY
        observer = load_versioned(path, _Simulation, "summary").observer if path.exists() else None
        self.simulated = self.store.is_simulated or observer is not None
        self.subject = _simulated_subject(observer) if self.simulated else f"Rig {settings.rig}"
        self.position_mm = observer.site_mm if observer else settings.position_mm
        self.dose: dict[str, float] = {
            name: value
            for name in ("power_mw", "current_ua", "frequency_hz")
            if (value := getattr(observer, name, getattr(settings, name))) is not None
        }

    @functools.cached_property
    def lead(self) -> int | None:
        """The perceptogram, or else the chosen picture with the most false alarms."""
        if self.history.winner:
            return self.history.winner.picture
        alarms = unstimulated(self.trials, "chosen").groupby("picture")["reported"].sum()
        return int(alarms.idxmax()) if len(alarms) else None

    @property
    def seed(self) -> int:
        return int(self.history.pictures.at[self.lead or 0, "seed"])

    @functools.cached_property
    def chosen(self) -> pd.DataFrame:
        """A row for each round and picture that was chosen for it, or put to confirmation."""
        trials = unstimulated(self.trials, "chosen", "confirm")
        own = trials.loc[trials["seed"] == self.seed, ["round", "picture", "family"]]
        return own.drop_duplicates()

    def drawn(self, *origins: str) -> np.ndarray:
        """The pictures of these origins."""
        pictures = self.history.pictures
        return np.flatnonzero(pictures["origin"].isin(origins) & (pictures["seed"] == self.seed))

    def lineage(self, picture: int) -> list[int]:
        """The picture, its parent, and so on to its family's founder."""
        line = [picture]
        while (parent := self.history.pictures.at[line[-1], "parent"]) is not pd.NA:
            line.append(int(parent))
        return line

    def small(self, pictures: Iterable[int], side: int = SIDE) -> np.ndarray:
        """As `store.images`, at one size for all searches."""
        return read_images(list(map(self.store.image_path, pictures)), side) / np.float32(255)

    def measure(self, model: Any, count: int, rng: np.random.Generator) -> None:
        """Show the model at most `count` images.

        A quarter are of the lead's family, and a quarter are the `pool`. The rest are chosen
        pictures of other families, as many from each round, with their founders.
        """
        self.pool, self.changes = np.array([], int), pd.DataFrame()
        if self.lead is None:
            return
        line, chosen = self.lineage(self.lead), self.chosen.sample(frac=1, random_state=rng)
        related = chosen["family"] == line[-1]
        family = pd.unique(np.r_[self.lead, line[::-1], chosen.loc[related, "picture"]])
        self.pool = rng.permutation(self.drawn("random", "probe"))[: count // 4]
        others = chosen[~related]
        others = others.iloc[others.groupby("round").cumcount().argsort(kind="stable")]
        founded = others[["picture", "family"]].to_numpy().ravel()
        sample = pd.unique(np.r_[self.seed, family[: count // 4], self.pool, founded])[:count]
        self.changes = pd.DataFrame(feature_changes(model, self.store.images(sample)), sample)

    @property
    def change(self) -> np.ndarray:
        """The lead's."""
        return self.changes.loc[self.lead].to_numpy()

    def distances(self, change: np.ndarray | float = 0.0) -> pd.Series:
        """Each sampled picture's feature distance from the seed image, or from a `change` to it."""
        return ((self.changes - change) ** 2).sum(axis=1) / self.largest_distance

    def description(self) -> Found:
        return {
            "number": self.number,
            "folder": str(self.store.folder),
            "simulated": self.simulated,
            "subject": self.subject,
            "channel": self.history.settings.channel,
            "position_mm": self.position_mm,
            "dose": self.dose,
            "seed_image": self.seed_image,
            "measured_images": len(self.changes),
            "largest_distance": self.largest_distance,
        }


def _simulated_subject(observer: _Observer | None) -> str:
    if observer is None:
        return "Simulated observer, not on record"
    weights = "the search's" if observer.has_the_searchs_weights else "other"
    named = f" ({observer.model_sha256:.8})" if observer.model_sha256 else ""
    blind = "" if observer.sees_images else ", ignoring the images"
    return f"Simulated observer with {weights} weights{named}, {observer.mode} light{blind}"
