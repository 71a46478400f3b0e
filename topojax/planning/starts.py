"""Where refinement starts: from ranked sequences, or from images that the channel prefers."""

import numpy as np

from topojax.core.checks import Array
from topojax.data.recording import Recording
from topojax.search.refining import View, on_two_levels, straight_delta_auc
from topojax.tasks.choice import end_margins, p_last
from topojax.tasks.sequences import Sequences


def preferred_ends(
    recording: Recording, channel: int, latents: Array, reach: np.ndarray, count: int
) -> Sequences:
    """Sequences that rise by `reach` to the images that drove a channel most.

    Tuning is steepest near them, and the recording itself vouches for their last image.
    """
    responses = recording.means()[:, (recording.channels or ()).index(channel)]
    last = np.asarray(latents)[np.argsort(-responses, kind="stable")[:count]]
    return Sequences.along(last - reach / 2, reach / 2)


def best_starts(view: View, ranked: Sequences, others: Sequences) -> tuple[Sequences, float]:
    """As many as `ranked` of both sets, on average no harder to match, and their likely ΔAUC."""
    task, dose = view
    pool = np.concatenate([ranked.latents, others.latents])
    ends = on_two_levels(task).with_latents(pool[:, [0, -1]])
    effects = np.asarray(straight_delta_auc(ends, dose, task.levels))
    accuracy = np.asarray(p_last(end_margins(ends.margins), ends.noise)).mean(-1)
    shortfall = np.maximum(accuracy[: len(ranked)].mean() - accuracy, 0)
    chosen = np.lexsort((-effects, shortfall))[: len(ranked)]
    return Sequences(pool[chosen]), float(effects[chosen].mean())
