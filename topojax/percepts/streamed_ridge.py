"""Ridge regression on more samples than memory holds, each read once.

Only the lower triangle of XᵀX is kept, and it is factored once, in place, at a typical penalty.
That factor preconditions conjugate gradients, which reach every other penalty in a few steps.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from topojax.core.progress import track
from topojax_hardware import InputError

BLOCK = 896
"""Samples in a batch, and features in a panel. A multiple of the networks' batch sizes."""
LEAST_RELATIVE_PENALTY = 1e-3  # below this share of the total variance, float32 rounding shows
SEARCH_STEPS_DECADES = (1, 0.5, 0.25)
SEARCH_TARGETS = 32
TARGETS_AT_ONCE = 256


class StreamedRidge(NamedTuple):
    """A fit that predicts `(x - x_mean) @ weights + y_mean`."""

    weights: np.ndarray
    x_mean: np.ndarray
    y_mean: np.ndarray
    penalty: float
    predicted_scatter: np.ndarray
    """PᵀP for the centred predictions P of the samples."""


def streamed_ridge(
    read: Callable[[np.ndarray], np.ndarray], y: np.ndarray, penalty: float | None = None
) -> StreamedRidge:
    """The ridge solution for all of `(sample, target)` `y`. `read(indices)` gives rows of x.

    Without a `penalty`, the one that best predicts a held-out part from the rest is taken.
    """
    y = y.astype(np.float32, copy=False)
    # Shuffled, so that the held-out part is typical even of samples that come sorted.
    order = np.random.default_rng(0).permutation(len(y))
    held, rest = np.split(order, [min(BLOCK, len(y) // 5)])
    held_x, held_y = read(held).astype(np.float32, copy=False), y[held]
    least = LEAST_RELATIVE_PENALTY * held_x.var(0).sum()
    if penalty is not None and penalty < least:
        raise InputError(
            f"penalty is {penalty:g}, too small to solve accurately on {len(y):,} samples. "
            f"Give {1.1 * least:.2g} or more, or leave it out."
        )

    gram, centres = _Triangle(held_x.shape[1]), _Centres()
    cross = np.zeros((held_x.shape[1], y.shape[1]), np.float32)
    starts = range(0, len(rest), BLOCK)
    for start in track(starts, "reading samples", len(starts)):
        batch = rest[start : start + BLOCK]
        x_rows, y_rows = centres.add(read(batch), y[batch])
        gram.add(x_rows)
        cross += x_rows.T @ y_rows
    total_variance = gram.trace() / len(rest)
    if total_variance == 0 or not np.ptp(y, axis=0).any():
        raise InputError("Every sample is the same, so nothing can be fitted. Give varied ones.")

    gram.factor(total_variance if penalty is None else penalty)
    if penalty is None:
        penalty = _best_penalty(gram, cross, held_x - centres.x_mean, held_y - centres.y_mean)
    x_rows, y_rows = centres.add(held_x, held_y)
    cross += x_rows.T @ y_rows
    parts = np.array_split(cross, -(-y.shape[1] // TARGETS_AT_ONCE), axis=1)
    weights = np.hstack(
        [gram.solve(part, penalty, x_rows, 1e-5) for part in track(parts, "solving", len(parts))]
    )
    scatter = weights.T @ (cross - penalty * weights)  # since (XᵀX + penalty) W = XᵀY
    return StreamedRidge(weights, centres.x_mean, centres.y_mean, penalty, scatter)


class _Centres:
    """The running means of x and y."""

    count = 0
    x_mean = y_mean = np.zeros(1)

    def add(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Take in a batch, and return rows whose products are what it adds to the centred sums."""
        share = len(x) / (self.count + len(x))

        def centre(values: np.ndarray, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            own_mean = values.mean(0, np.float64)
            moved = (own_mean - mean) * np.sqrt(self.count * share)
            rows = np.vstack([values - np.float32(own_mean), moved], dtype=np.float32)
            return rows, mean + share * (own_mean - mean)

        x_rows, self.x_mean = centre(x, self.x_mean)
        y_rows, self.y_mean = centre(y, self.y_mean)
        self.count += len(x)
        return x_rows, y_rows


class _Triangle:
    """A symmetric matrix A as panels of rows up to the diagonal, and later its Cholesky factor L.

    The factor's diagonal blocks are stored inverted, so that every step is a matrix product.
    """

    def __init__(self, size: int) -> None:
        spans = (slice(start, min(start + BLOCK, size)) for start in range(0, size, BLOCK))
        self.panels = [(at, np.zeros((at.stop - at.start, at.stop), np.float32)) for at in spans]
        self.penalty = 0.0

    def add(self, rows: np.ndarray) -> None:
        for at, panel in self.panels:
            panel += rows[:, at].T @ rows[:, : at.stop]

    def trace(self) -> float:
        return sum(float(np.trace(panel[:, at])) for at, panel in self.panels)

    def factor(self, penalty: float) -> None:
        """Replace A by the L for which LLᵀ = A + penalty."""
        self.penalty = penalty
        for index, (at, panel) in enumerate(track(self.panels, "factoring", len(self.panels))):
            for earlier, above in self.panels[:index]:
                known = panel[:, : earlier.start] @ above[:, : earlier.start].T
                panel[:, earlier] = (panel[:, earlier] - known) @ above[:, earlier].T
            left = panel[:, : at.start]
            corner = panel[:, at] - left @ left.T + penalty * np.eye(len(panel))
            panel[:, at] = np.linalg.inv(np.linalg.cholesky(corner))

    def solve(
        self, right: np.ndarray, penalty: float, extra_rows: np.ndarray, tolerance: float
    ) -> np.ndarray:
        """The W for which (A + penalty + EᵀE) W = `right`, where E is `extra_rows`."""

        def times(flat: np.ndarray) -> np.ndarray:
            weights = self._backward(flat.reshape(right.shape))
            unfactored = (penalty - self.penalty) * weights + extra_rows.T @ (extra_rows @ weights)
            return flat + self._forward(unfactored).ravel()

        system = LinearOperator((right.size, right.size), times, dtype=np.float32)
        solved, unfinished = cg(system, self._forward(right).ravel(), rtol=tolerance, maxiter=1000)
        if unfinished:
            raise InputError(f"The fit at penalty {penalty:g} did not converge. Give a larger one.")
        return self._backward(solved.reshape(right.shape))

    def _forward(self, right: np.ndarray) -> np.ndarray:
        """L⁻¹ `right`."""
        solved = np.empty(right.shape, np.float32)
        for at, panel in self.panels:
            solved[at] = panel[:, at] @ (right[at] - panel[:, : at.start] @ solved[: at.start])
        return solved

    def _backward(self, right: np.ndarray) -> np.ndarray:
        """L⁻ᵀ `right`."""
        solved = right.astype(np.float32)
        for at, panel in reversed(self.panels):
            solved[at] = panel[:, at].T @ solved[at]
            solved[: at.start] -= panel[:, : at.start].T @ solved[at]
        return solved


def _best_penalty(gram: _Triangle, cross: np.ndarray, x: np.ndarray, y: np.ndarray) -> float:
    """Walk from the factored penalty, in shrinking steps, to the least error on centred x and y."""
    # One number is chosen, and a few random mixtures of the targets suffice for that.
    draws = np.random.default_rng(0).standard_normal((y.shape[1], SEARCH_TARGETS), np.float32)
    mixtures = np.linalg.qr(draws).Q
    x, y, cross = x.astype(np.float32), y @ mixtures, cross @ mixtures

    @functools.cache
    def error(decades: float) -> float:
        weights = gram.solve(cross, gram.penalty * 10**decades, x[:0], 1e-3)
        return float(np.sum((x @ weights - y) ** 2))

    best = 0.0
    for step in track(SEARCH_STEPS_DECADES, "choosing the penalty", len(SEARCH_STEPS_DECADES)):
        best = min((best, best - step, best + step), key=error)
    return gram.penalty * 10**best
