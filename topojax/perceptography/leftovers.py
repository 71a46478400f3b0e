"""The trials of a round that were aborted or not run."""

import numpy as np
import pandas as pd

from topojax.perceptography.history import History

LEFT_OVER_SHARE = 0.2
"""A round with no more than this unanswered is judged, and its rest is run with the next."""
LOPSIDED_SHARE, LOPSIDED_SDS = 0.6, 3


def is_judged(history: History) -> bool:
    """Whether the last round has enough answers for the next to be built on them."""
    if any(each.verdict == "open" for each in history.confirmations):
        return False
    asked, left = (
        (each["round"] == history.rounds).sum() for each in (history.slots, history.waiting)
    )
    return left <= LEFT_OVER_SHARE * asked


def evened(
    rng: np.random.Generator, slots: pd.DataFrame, wanted: list[int], most: int
) -> list[int]:
    """At most `most` slots for a day: the first that are `wanted`, unless those are lopsided.

    What is left after an LED fails, or of a subject that aborts when it is stimulated, could be
    hundreds of stimulated trials in a row. Answered slots then come again, so that each picture
    is shown as often with stimulation as without, and half of the day is random images.
    """
    is_random = slots["purpose"] == "dilute"
    is_chosen = ~is_random & slots["round"].isin(slots.loc[is_random, "round"])
    kinds = (slots["stimulated"] == 0, slots["stimulated"] == 1, is_chosen)
    count = len(first := wanted[:most])
    limit = max(LOPSIDED_SHARE * count, (count + LOPSIDED_SDS * count**0.5) / 2)
    if all(kind[first].sum() <= limit for kind in kinds):
        return first

    alike = ["round", "picture", "frame", "purpose"]
    numbered = slots.assign(repeat=slots.groupby([*alike, "stimulated"]).cumcount())
    pair = numbered.groupby([*alike, "repeat"]).ngroup()
    needed = pair.isin(pair[wanted])
    lacking = max(0, is_chosen[needed].sum() - needed.sum() // 2)
    diluting = pair[is_random & ~needed].unique()[::-1][:lacking]
    kept = rng.permutation(np.r_[pair[needed].unique(), diluting])[: most // 2]
    return slots.index[pair.isin(kept)].tolist()
