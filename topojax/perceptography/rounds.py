"""A round of trials as a method builds it: new pictures, and how often each is to be shown."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import jax
import numpy as np

from topojax.core.checks import numpy_rng
from topojax.perceptography.davinci import DaVinci, Genes
from topojax.perceptography.history import CONFIRMING_TRIALS, History
from topojax.perceptography.records import Origin, Picture, Purpose, Slot

CONTROL_TRIALS = 50
"""Unstimulated presentations between another seed image, as in the paper."""


@dataclass
class Round:
    history: History
    davincis: Sequence[DaVinci]
    pictures: list[Picture] = field(default_factory=list)
    genes: list[Genes] = field(default_factory=list)
    slots: list[Slot] = field(default_factory=list)

    def add(self, origin: Origin, seed: int, genes: Genes, parent: int | None) -> int:
        """A new picture, and its number."""
        self.pictures.append(
            Picture(origin, int(seed), float(self.davincis[seed].size(genes)), parent)
        )
        self.genes.append(genes)
        return len(self.history.pictures) + len(self.pictures) - 1

    def add_random(self, key: jax.Array, count: int) -> list[int]:
        """`count` of DaVinci's random perturbations, shared evenly among the seed images."""
        seeds = numpy_rng(key).permutation(len(self.davincis))[:count]
        return [
            self.add("random", seed, genes, None)
            for seed, part in zip(seeds, np.array_split(range(count), len(seeds)), strict=True)
            for genes in self.davincis[seed].sample(jax.random.fold_in(key, seed), len(part))
        ]

    def show(
        self, pictures: Iterable[int], pairs: int, purpose: Purpose, frame: int | None = None
    ) -> None:
        """Each picture `pairs` times with stimulation and as often without, so none is a cue."""
        seeds = [*self.history.pictures["seed"], *(each.seed for each in self.pictures)]
        for picture in pictures:
            around = seeds[picture] if frame is None else frame
            self.slots += [Slot(int(picture), around, lit, purpose) for lit in (0, 1)] * pairs

    def confirm(self, picture: int) -> None:
        self.show([picture], CONFIRMING_TRIALS, "confirm")

    def control(self, picture: int) -> None:
        """The picture between the spare seed image, from which it was not made."""
        self.show([picture], CONTROL_TRIALS, "control", frame=len(self.davincis))

    def dilute(self, key: jax.Array, fresh: bool) -> None:
        """Add random images, new ones or old, so that the subject is not untrained."""
        share = self.history.settings.dilution
        pairs = round(len(self.slots) / 2 * share / (1 - share))
        if fresh:
            self.show(self.add_random(key, pairs), 1, "dilute")
        else:
            old = self.history.pictures.query("origin == 'random'").index
            self.show(np.resize(numpy_rng(key).permutation(old), pairs), 1, "dilute")
