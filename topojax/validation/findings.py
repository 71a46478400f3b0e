"""What an experiment is, and what it gives."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from topojax.stats import Measured
from topojax.validation.bench import Arm, Bench, Sources


class Published(NamedTuple):
    """A result in monkeys: one value, or one for each animal."""

    label: str
    values: tuple[float, ...]
    is_effect: bool = True
    """Whether its sign is a finding. A baseline or a null result has none to match."""

    def direction(self, found: Measured) -> str | None:
        """Whether an interval lies on the monkeys' side of 0, on the other, or on both."""
        if not self.is_effect:
            return None
        if not (found.low > 0 or found.high < 0):
            return "unclear"
        return "same" if (found.low > 0) == (np.mean(self.values) > 0) else "opposite"


class Outcome(NamedTuple):
    """One arm of one repeat: a number for each of `Protocol.published`, and the points behind."""

    measures: Mapping[str, Any]
    points: Mapping[str, Any]


class Trained(NamedTuple):
    """A model that has learnt a task, without any perturbation. Every arm shares its readout."""

    unperturbed: Mapping[str, float]
    run: Callable[[Arm], Outcome]


@dataclass(frozen=True)
class Protocol:
    """A published experiment. `open` refuses bad stimuli before any network runs."""

    title: str
    doi: str
    method: str
    stimuli: str
    needs: tuple[str, ...]
    """Fields of `Sources`."""
    published: Mapping[str, Published]
    open: Callable[[Sources], Any]
    train: Callable[[Bench, Any], Trained]
