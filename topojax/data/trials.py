"""The completed trials of a two-choice experiment."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from topojax_hardware import InputError

MAX_TRIALS = 5_000_000
MAX_LEVEL = 1e12


@dataclass(frozen=True, eq=False)
class Trials:
    """One entry a trial. Make it with `read_trials` or `Trials.from_arrays`."""

    stimulated: np.ndarray
    level: np.ndarray
    choice: np.ndarray
    """True for choice 1, which in a planned experiment is the last image of the sequence."""
    site: np.ndarray
    """Text, as are the next three, and empty where the log does not say."""
    subject: np.ndarray
    channel: np.ndarray
    last_side: np.ndarray
    aborted: int = 0
    """How many trials were left out as aborted."""
    misdelivered: int = 0
    """How many were left out because what was delivered is not what was scheduled."""
    sources: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each log."""

    def __len__(self) -> int:
        return len(self.level)

    @classmethod
    def from_arrays(
        cls,
        stimulated: ArrayLike,
        level: ArrayLike,
        choice: ArrayLike,
        *,
        site: ArrayLike = "",
        subject: ArrayLike = "",
        channel: ArrayLike = "",
        last_side: ArrayLike = "",
    ) -> Self:
        """From one value a trial; a label may be one for all. A choice of NaN is an abort."""
        numbers = {"stimulated": stimulated, "level": level, "choice": choice}
        arms, levels, choices = (_vector(*each, np.size(level)) for each in numbers.items())
        done = ~np.isnan(choices)
        _refuse("stimulated", arms, done & ~np.isin(arms, (0, 1)), "0 or 1")
        _refuse("level", levels, done & ~(abs(levels) <= MAX_LEVEL), f"at most ±{MAX_LEVEL:g}")
        _refuse("choice", choices, done & ~np.isin(choices, (0, 1)), "0, 1, or NaN for an abort")
        named = {"site": site, "subject": subject, "channel": channel, "last_side": last_side}
        sites, subjects, channels, sides = (_labels(*each, len(done)) for each in named.items())
        _refuse("last_side", sides, done & ~np.isin(sides, ("left", "right", "")), "left or right")
        columns = (arms == 1, levels, choices == 1, sites, subjects, channels, sides)
        fields: list[Any] = [*(column[done] for column in columns), int((~done).sum())]
        return cls(*fields)


def _vector(name: str, values: ArrayLike, size: int) -> np.ndarray:
    try:
        array = np.asarray(values, float)
    except (TypeError, ValueError):
        raise InputError(f"{name} is {values!r:.60}. Give numbers or booleans.") from None
    _check_shape(name, array, size)
    return array


def _labels(name: str, values: ArrayLike, size: int) -> np.ndarray:
    # Python's strings, since NumPy's would each take the room of the longest.
    array = np.asarray(values, object)
    if array.ndim:
        _check_shape(name, array, size)
    return np.broadcast_to(np.array(list(map(str, array.ravel())), object), size)


def _check_shape(name: str, array: np.ndarray, size: int) -> None:
    if array.shape != (size,):
        raise InputError(f"{name} has shape {array.shape}. Give one value a trial: ({size},).")


def _refuse(name: str, values: np.ndarray, wrong: np.ndarray, remedy: str) -> None:
    if wrong.any():
        raise InputError(f"{name}[{wrong.argmax()}] is {values[wrong.argmax()]}. Give {remedy}.")
