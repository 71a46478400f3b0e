"""Find the most linear of many sequences without drawing most of their images.

The candidates pass through rounds. Each round draws one or two more levels, from the ends inwards,
of those that look best so far.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Int

from topojax.stats import slope_to_noise

UNSEEN_VARIANCE = 0.01
"""What an undrawn level is expected to add to the residuals, in squares of a typical change.
Without it, a small slope would look excellent whenever its first three points lie in line."""
LAST_ROUND_GROWTH = 0.2
"""The last round grows with this power of the first: more entrants make more close calls."""

Show = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From `(n,)` candidates and `(n,)` levels to the responses to those `n` images."""


def screen(
    show: Show, middles: Float[np.ndarray, "candidate"], levels: int, keep: int, budget: int | None
) -> tuple[Int[np.ndarray, "keep"], Float[np.ndarray, "keep"], int]:
    """The best candidates by slope-to-noise, their exact scores, and how many images were drawn.

    Args:
        middles: The response to each candidate's middle image, which is known and costs nothing.
        budget: The most images to draw, if that is enough to complete `keep`. None draws all.
    """
    rounds = [[levels - 1 - step, step] for step in range(levels // 2)]
    responses, known = np.full((len(middles), levels), np.nan), []
    if levels % 2:  # with the middle, one end is enough for a first slope
        responses[:, levels // 2], known = middles, [levels // 2]
        rounds[:1] = [[levels - 1], [0]]
    costs = np.array([len(each) for each in rounds])
    sizes = _round_sizes(len(middles), keep, costs, np.inf if budget is None else budget)
    alive = np.arange(len(middles))
    for new, size in zip(rounds, sizes, strict=True):
        rows, columns = (each.ravel() for each in np.meshgrid(alive[:size], new))
        responses[rows, columns] = show(rows, columns)
        alive, known = alive[:size], known + new
        if new == rounds[0]:
            typical = np.median(np.ptp(responses[alive][:, known], axis=1))
        if len(known) == levels:
            scores = slope_to_noise(responses[alive])
        else:
            scores = _promise(responses[alive][:, known], np.array(known), levels, typical)
        order = np.argsort(-scores, kind="stable")
        alive, scores = alive[order], scores[order]
    return alive[:keep], scores[:keep], int(sizes @ costs)


def _promise(seen: np.ndarray, at: np.ndarray, levels: int, typical: float) -> np.ndarray:
    """Slope-to-noise from the levels `at`, with an allowance for the others."""
    centred = at - at.mean()
    slope = seen @ centred / (centred @ centred)
    squares = len(at) * (seen - slope[:, None] * centred).var(1)
    return slope / np.sqrt(squares + UNSEEN_VARIANCE * typical**2 * (levels - len(at)) + 1e-12)


def _round_sizes(count: int, keep: int, costs: np.ndarray, budget: float) -> np.ndarray:
    """Sizes that fall by one factor from round to round, and are as large as the budget allows."""
    if budget >= count * costs.sum():
        return np.full(len(costs), count)
    growth = np.geomspace(1, (count / keep) ** (1 / LAST_ROUND_GROWTH), 4000)[:, None]
    powers = np.linspace(1, LAST_ROUND_GROWTH, len(costs))
    sizes = np.minimum(keep * growth**powers, count).astype(int)
    return sizes[max(0, int((sizes @ costs <= budget).sum()) - 1)]
