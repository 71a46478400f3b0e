"""Two logistic curves of one slope, fitted to many sets of counts at once.

P(choice 1) = lapse + (1 - 2 lapse) / (1 + exp(-(intercept + slope x + push stimulated))).
Counts have the shape `(..., arm, level)`, with sham as arm 0.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, xlog1py, xlogy

MAX_LAPSE = 0.25
MAX_STEPS = 200
LOGIT_LIMIT = 30.0


class Logistic(NamedTuple):
    """Parameters of one fit, or arrays of them."""

    intercept: np.ndarray
    slope: np.ndarray
    push: np.ndarray
    lapse: np.ndarray

    def without_lapses(self, x: np.ndarray) -> np.ndarray:
        intercept, slope, push, _ = (np.asarray(each)[..., None, None] for each in self)
        logit = intercept + slope * x + push * np.array([[0], [1]])
        return expit(np.clip(logit, -LOGIT_LIMIT, LOGIT_LIMIT))

    def probability(self, x: np.ndarray) -> np.ndarray:
        lapse = np.asarray(self.lapse)[..., None, None]
        return lapse + (1 - 2 * lapse) * self.without_lapses(x)


def log_likelihood(chosen: np.ndarray, trials: np.ndarray, probability: np.ndarray) -> np.ndarray:
    return (xlogy(chosen, probability) + xlog1py(trials - chosen, -probability)).sum((-2, -1))


def fit_logistic(
    x: np.ndarray, chosen: np.ndarray, trials: np.ndarray, lapse: bool, near: Logistic | None = None
) -> Logistic:
    """Maximum likelihood for `chosen` of shape `(set, arm, level)`, with `x` within -1 to 1.

    SciPy's optimisers take one problem at a time, which is too slow for a bootstrap. This is
    Fisher scoring, with a set's step cut back whenever it would lower the likelihood. Without
    lapses there is one maximum, which it reaches sooner from a fit that is `near`.
    """
    design = np.stack(np.broadcast_arrays(1.0, x, np.array([[0.0], [1.0]])), -1).reshape(-1, 3)
    values = np.zeros((len(chosen), 4))
    if lapse:  # from the plain fit, since a flat start says nothing of lapses
        values = np.stack(fit_logistic(x, chosen, trials, False), -1)
    elif near is not None:
        values[:] = near
    best = log_likelihood(chosen, trials, Logistic(*values.T).probability(x))
    reach, active = np.ones(len(chosen)), np.arange(len(chosen))
    for _ in range(MAX_STEPS):
        step = _scoring_step(Logistic(*values[active].T), x, design, chosen[active], trials, lapse)
        tried = values[active] + reach[active, None] * step
        tried[:, 3] = tried[:, 3].clip(0, MAX_LAPSE)
        found = log_likelihood(chosen[active], trials, Logistic(*tried.T).probability(x))
        gain = found - best[active]
        better = gain > 0
        values[active[better]], best[active[better]] = tried[better], found[better]
        reach[active] = np.where(better, np.minimum(2 * reach[active], 1), reach[active] / 4)
        if not (active := active[abs(gain) > 1e-8]).size:
            break
    return Logistic(*values.T)


def _scoring_step(
    fit: Logistic,
    x: np.ndarray,
    design: np.ndarray,
    chosen: np.ndarray,
    trials: np.ndarray,
    lapse: bool,
) -> np.ndarray:
    core = fit.without_lapses(x).reshape(len(chosen), -1)
    span = 1 - 2 * fit.lapse[:, None]
    probability = fit.lapse[:, None] + span * core
    variance = probability * (1 - probability)
    residual = (chosen.reshape(core.shape) - trials.ravel() * probability) / variance
    weight, gain = trials.ravel() / variance, span * core * (1 - core)
    pairs = (design[:, :, None] * design[:, None]).reshape(-1, 9)
    information, score = np.zeros((len(core), 4, 4)), np.zeros((len(core), 4))
    information[:, :3, :3] = ((weight * gain**2) @ pairs).reshape(-1, 3, 3)
    score[:, :3] = (residual * gain) @ design
    if lapse:  # held where the likelihood presses it against a bound
        pull = (residual * (1 - 2 * core)).sum(-1)
        free = np.where(pull > 0, fit.lapse < MAX_LAPSE, fit.lapse > 0)
        by_lapse = free[:, None] * (1 - 2 * core)
        information[:, 3, :3] = information[:, :3, 3] = (weight * gain * by_lapse) @ design
        information[:, 3, 3], score[:, 3] = (weight * by_lapse**2).sum(-1), free * pull
    return np.linalg.solve(information + 1e-9 * np.eye(4), score[..., None])[..., 0]


def one_sided(chosen: np.ndarray, trials: np.ndarray) -> np.ndarray:
    """Whether an arm has one choice only, so that `push` has no finite estimate."""
    return ((chosen.sum(-1) == 0) | (chosen.sum(-1) == trials.sum(-1))).any(-1)


def separated(x: np.ndarray, chosen: np.ndarray, trials: np.ndarray) -> bool:
    """Whether a threshold splits each arm's choices, so that `slope` has no finite estimate."""

    def all_below(low: np.ndarray, high: np.ndarray) -> bool:
        return (np.where(low, x, -np.inf).max(-1) <= np.where(high, x, np.inf).min(-1)).all()

    return all_below(chosen < trials, chosen > 0) or all_below(chosen > 0, chosen < trials)
