"""What the answers so far say of every image: a Gaussian process on the model's activity.

The log odds of "stimulated" are a constant, a step for stimulation, and a part that is due to the
image. That part is linear in how the image changes the model's IT from the seed image, plus a
curve in the size of the change, plus a remainder of each picture's own that the model misses.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float
from scipy.linalg import cho_solve, solve_triangular

from topojax.core.checks import namespace
from topojax.perceptography.history import Tally
from topojax.stats import LogisticPosterior, bayesian_logistic

SHARES = {"units": 0.5, "columns": 0.15, "size": 0.05, "own": 0.3}
"""Of the prior variance. Columns stand for a light at an unknown place on the model's sheet, and
units for a subject whose maps are not the model's."""
IMAGE_SDS = (1.2, 1.8, 2.7)
"""Of the image's part, in log odds. The answers choose among them."""
CONSTANT_SD, STEP_SD = 3.0, 6.0


class Guess(NamedTuple):
    """One draw of the function from a change of activity to the log odds of a false alarm."""

    weights: Any
    size_weights: Any
    constant: Any

    def log_odds(self, changes: Any) -> Any:
        linear = (changes * self.weights).sum(-1) + (_size_terms(changes) * self.size_weights).sum(
            -1
        )
        return linear + self.constant


def _size_terms(changes: Any) -> Any:
    """For changes in units of the typical one. The square lets false alarms fall again."""
    xp = namespace(changes)
    squared = (changes**2).sum(-1)
    return xp.stack([xp.sqrt(squared + 1e-6), squared], -1)


@dataclass(frozen=True)
class Belief:
    typical_change: float
    changes: Float[np.ndarray, "picture unit"]
    """In units of `typical_change`."""
    columns: Float[np.ndarray, "unit column"]
    own_sd: Float[np.ndarray, "picture"]
    root: Float[np.ndarray, "picture picture"]
    """The Cholesky factor of the prior's covariance, at an SD of 1."""
    image_sd: float
    posterior: LogisticPosterior

    @classmethod
    def fit(cls, changes: np.ndarray, columns: np.ndarray, tally: Tally) -> Self:
        """From each picture's change of activity, and its answers with and without stimulation."""
        typical = float(np.sqrt((changes**2).sum(1).mean())) or 1.0
        changes = changes / np.float32(typical)
        pooled = changes @ columns
        scale = np.float32(np.sqrt((pooled**2).sum(1).mean()) or 1)
        sizes = _size_terms(changes)
        own_sd = np.sqrt(SHARES["own"] * sizes[:, 1] + 1e-3)
        parts = {"units": changes, "columns": pooled / scale, "size": sizes}
        covariance = sum(SHARES[name] * np.float64(x @ x.T) for name, x in parts.items())
        root = np.linalg.cholesky(covariance + np.diag(own_sd**2))

        stimulated = np.repeat([0, 1], len(root))
        yes, trials = (
            np.r_[tally.false_alarms, tally.hits],
            np.r_[tally.unstimulated, tally.stimulated],
        )
        fixed = np.c_[np.full(len(yes), CONSTANT_SD), STEP_SD * stimulated]
        fits = {
            sd: bayesian_logistic(np.c_[np.tile(sd * root, (2, 1)), fixed], yes, trials)
            for sd in IMAGE_SDS
        }
        image_sd = max(fits, key=lambda sd: fits[sd].log_evidence)
        return cls(typical, changes, columns / scale, own_sd, root, image_sd, fits[image_sd])

    def draw(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Draws of each picture's part, `(count, picture)`, and of the constant, `(count,)`."""
        mode, precision_root, _ = self.posterior
        noise = rng.normal(size=(len(mode), count))
        weights = mode + solve_triangular(precision_root.T, noise).T
        return self.image_sd * weights[:, :-2] @ self.root.T, CONSTANT_SD * weights[:, -2]

    def guesses(self, parts: np.ndarray, constants: np.ndarray) -> Guess:
        """For each row of `draw`, the function for any image that is most in line with it."""
        dual = np.float32(cho_solve((self.root, True), parts.T).T)
        linear = dual @ self.changes
        weights = (
            SHARES["units"] * linear + SHARES["columns"] * linear @ self.columns @ self.columns.T
        )
        size_weights = SHARES["size"] * dual @ _size_terms(self.changes)
        return Guess(weights, size_weights, np.float32(constants))
