"""What a search's answers say by themselves, with no image and no network."""

import numpy as np
import pandas as pd

from topojax.perceptography.analysis.inference import (
    ALPHA,
    DRAWS,
    ROUNDING,
    Found,
    Lacking,
    fisher_p,
    p_at_least,
    rate,
    welch_p,
)
from topojax.perceptography.history import Confirmation, History

LEAST_IMAGES = 20
IMAGES_A_BIN, BINS = 50, (4, 10)
LEAST_PRESENTATIONS = 12
"""Of a family, as in the paper's rule to stop."""


def with_roles(history: History) -> pd.DataFrame:
    """The search's trials, with their pictures' columns and a `role`.

    A picture is "chosen" when earlier answers put it in the round, so a random one that is shown
    again for its false alarms no longer counts as "random". Others are "probe" and "confirm".
    """
    trials = history.searched.join(history.pictures.rename(columns={"round": "born"}), "picture")
    roles = [
        ("confirm", trials["purpose"] == "confirm"),
        ("random", (trials["purpose"] == "dilute") & (trials["origin"] == "random")),
        ("chosen", (trials["origin"] == "optimised") | (trials["round"] > trials["born"])),
        ("random", trials["origin"] == "random"),
    ]
    names, tests = zip(*roles, strict=True)
    return trials.assign(role=np.select(tests, names, "probe"))


def unstimulated(trials: pd.DataFrame, *roles: str) -> pd.DataFrame:
    return trials[(trials["stimulated"] == 0) & trials["role"].isin(roles)]


def rates(trials: pd.DataFrame) -> Found:
    names = ("false_alarms", "hits")
    return {name: rate(trials[trials["stimulated"] == lit]) for lit, name in enumerate(names)}


def winner_of(history: History) -> Confirmation:
    if history.winner is None:
        raise Lacking("a confirmed perceptogram")
    return history.winner


def by_size(trials: pd.DataFrame, rng: np.random.Generator) -> Found:
    """False alarms to random images by their size, and whether they rise and then fall."""
    random = unstimulated(trials, "random")
    images = random.groupby("picture")[["size", "reported"]].mean().sort_values("size")
    if len(images) < LEAST_IMAGES:
        raise Lacking(f"unstimulated trials of {LEAST_IMAGES} random images, and has {len(images)}")
    parts = np.array_split(images.index, np.clip(len(images) // IMAGES_A_BIN, *BINS))
    binned = [random[random["picture"].isin(part)] for part in parts]
    bins = [{"size": each["size"].mean(), **(rate(each) or {})} for each in binned]

    # Images are shuffled, not trials: the showings of one image are not independent.
    counts, own = np.array(list(map(len, parts))), images["reported"].to_numpy()
    starts, powers = counts.cumsum() - counts, np.c_[own, own**2]
    orders = (rng.permutation(len(own)) if draw else slice(None) for draw in range(1 + DRAWS))
    sums = np.array([np.add.reduceat(powers[order], starts) for order in orders])
    rise, first = _steepest_rise(sums, counts)
    fall, from_last = _steepest_rise(sums[:, ::-1], counts[::-1])
    p_rise, p_fall = p_at_least(rise[0], rise[1:]), p_at_least(fall[0], fall[1:])
    peaks = first[0] + from_last[0] < len(bins)
    both = "inverted U" if peaks else "U"
    return {
        "images": len(images),
        "bins": bins,
        "peak_size": max(bins, key=lambda each: each["rate"])["size"],
        "p_rise": p_rise,
        "p_fall": p_fall,
        "p_inverted_u": max(p_rise, p_fall) if peaks else 1.0,
        "shape": ("flat", "rise", "fall", both)[(p_rise < ALPHA) + 2 * (p_fall < ALPHA)],
    }


def _steepest_rise(sums: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The highest z of a run of bins over all the bins before it, and that run's first bin.

    `sums` is `(draw, bin, 2)`, of the images' rates and of their squares.
    """
    (total, squares), count = np.moveaxis(sums.cumsum(1), -1, 0), counts.cumsum()
    before, last = np.triu_indices(len(counts), 1)
    pooled = total[:, last] / count[last]
    variance = np.maximum(squares[:, last] / count[last] - pooled**2, ROUNDING)
    expected = pooled * count[before]
    z = (expected - total[:, before]) / np.sqrt(
        variance * count[before] * (1 - count[before] / count[last])
    )
    return z.max(1), before[z.argmax(1)] + 1


def progress(trials: pd.DataFrame) -> Found:
    """False alarms to chosen and to random images, in each round and on each day."""
    require_choices(trials)
    found: Found = {}
    for period in ("round", "day"):
        found[f"{period}s"] = {
            role: [
                {period: number, **(rate(own) or {})}
                for number, own in unstimulated(trials, role).groupby(period)
            ]
            for role in ("chosen", "random", "confirm")
        }
    roles = ("chosen", "random")
    daily = ([day["rate"] for day in found["days"][role]] for role in roles)
    overall = {role: rate(unstimulated(trials, role)) for role in roles}
    return overall | {"p": welch_p(*daily)} | found


def chance(trials: pd.DataFrame, rng: np.random.Generator) -> Found:
    """The best family's rate, beside the best that answers which ignore the images would give.

    A family is here the children of one parent, with that parent if it is a founder. The answers
    that got a founder chosen do not count. In the null, every chosen family is shown often enough
    to compete, because in the search it was the lucky ones that were shown again.
    """
    chosen = unstimulated(trials, "chosen", "confirm")
    chosen = chosen.assign(family=chosen["parent"].fillna(chosen["picture"]).astype(int))
    families = chosen.groupby("family")["reported"].agg(["size", "mean"])
    enough = families[families["size"] >= LEAST_PRESENTATIONS]
    if enough.empty:
        raise Lacking(f"a family with {LEAST_PRESENTATIONS} unstimulated trials since its choice")
    cells = chosen.groupby(["family", "round"]).size()
    starts = np.unique(cells.index.get_level_values("family"), return_index=True)[1]
    shown = cells.to_numpy(copy=True)
    shown[starts] += np.maximum(LEAST_PRESENTATIONS - families["size"].to_numpy(), 0)
    rounds, round_of = np.unique(cells.index.get_level_values("round"), return_inverse=True)
    best = enough["mean"].max()

    def null(*roles: str) -> Found:
        pool = unstimulated(trials, *roles).groupby("round")["reported"].agg(["sum", "size"])
        alarms, count = pool.reindex(rounds, fill_value=0).to_numpy().T
        # A round's rate is itself uncertain: it is drawn from Jeffreys' posterior.
        odds = rng.beta(alarms + 0.5, count - alarms + 0.5, (DRAWS, len(rounds)))
        drawn = np.add.reduceat(rng.binomial(shown, odds[:, round_of]), starts, 1)
        highest = (drawn / np.add.reduceat(shown, starts)).max(1)
        return {
            "mean": highest.mean(),
            "upper_95": np.quantile(highest, 1 - ALPHA),
            "histogram": np.histogram(highest, LEAST_PRESENTATIONS, (0, 1))[0] / DRAWS,
            "p": p_at_least(best, highest),
        }

    family = enough["mean"].idxmax()
    return {
        "parent": family,
        "presentations": enough.at[family, "size"],
        "rate": best,
        "families": len(families),
        "random_answers": null("random"),
        "all_answers": null("random", "probe", "chosen", "confirm"),
    }


def fresh_trials(history: History) -> Found:
    """The perceptogram beside the random images of its confirmation, the only fair trials."""
    return _compared(
        perceptogram=_confirming(history, "confirm"), random=_confirming(history, "dilute")
    )


def mismatch(history: History) -> Found:
    """The perceptogram between its own seed image, and between another."""
    own, other = _confirming(history, "confirm"), history.trials.query("purpose == 'control'")
    if not (other["stimulated"] == 0).any():
        raise Lacking(
            "the log of a control day, from: topojax perceptography next FOLDER --control"
        )
    return _compared(own_seed=own, other_seed=other)


def _confirming(history: History, purpose: str) -> pd.DataFrame:
    trials = history.trials
    return trials[(trials["round"] == winner_of(history).round) & (trials["purpose"] == purpose)]


def _compared(**two: pd.DataFrame) -> Found:
    found = {name: rates(trials) for name, trials in two.items()}
    first, second = found.values()
    return found | {"p": {name: fisher_p(first[name], second[name]) for name in first}}


def require_choices(trials: pd.DataFrame) -> None:
    if unstimulated(trials, "chosen").empty:
        raise Lacking("answers to images that the search chose, which come after its first round")
