"""The analyses of one search that look at its images, and all of its results together."""

from typing import Any

import numpy as np

from topojax.perceptography.analysis import answers
from topojax.perceptography.analysis.images import compare_labels, difference_map, motion_energy
from topojax.perceptography.analysis.inference import (
    Found,
    Lacking,
    attempt,
    mean,
    p_at_least,
    welch_p,
)
from topojax.perceptography.analysis.search import Search

RANDOM_SEQUENCES = 100
EXAMPLE_SIZES = np.linspace(0, 1, 5)
STATUS = (
    *("method", "confirmed", "confirmed_false_alarm_rate", "perceptogram", "confirmations"),
    *("trials", "waiting", "days", "rounds"),
)


def analyze_search(search: Search, classifier: Any, rng: np.random.Generator) -> Found:
    history, trials, status = search.history, search.trials, search.history.summary()
    return {
        **search.description(),
        **{name: status[name] for name in STATUS},
        "baseline": answers.rates(trials[trials["role"] == "random"]),
        "difference": attempt(difference, search),
        "fresh_trials": attempt(answers.fresh_trials, history),
        "size": attempt(size, search, rng),
        "progress": attempt(answers.progress, trials),
        "families": attempt(families, search),
        "chance": attempt(answers.chance, trials, rng),
        "convergence": attempt(convergence, search),
        "motion": attempt(motion, search, rng),
        "mismatch": attempt(answers.mismatch, history),
        "labels": attempt(labels, search, classifier),
    }


def difference(search: Search) -> Found:
    picture = answers.winner_of(search.history).picture
    changed = difference_map(*search.store.images([search.seed, picture]))
    return {
        "rmse": np.sqrt(np.mean(changed**2, dtype=float)),
        "feature_distance": search.distances()[picture],
        "size": search.history.pictures.at[picture, "size"],
    }


def size(search: Search, rng: np.random.Generator) -> Found:
    found = answers.by_size(search.trials, rng)
    sizes = search.history.pictures["size"][np.r_[search.seed, search.drawn("random")]]
    nearest = dict.fromkeys((sizes - wanted).abs().idxmin() for wanted in EXAMPLE_SIZES)
    return found | {"examples": [{"picture": each, "size": sizes[each]} for each in nearest]}


def families(search: Search) -> Found:
    """The sampled pictures of chosen families. A `parent` is the nearest sampled ancestor."""
    answers.require_choices(search.trials)
    pictures, tally, distances = search.history.pictures, search.history.tally, search.distances()
    sampled = pictures.loc[distances.index].sort_index()
    nodes = [
        {
            "picture": picture,
            "parent": next((p for p in search.lineage(picture)[1:] if p in sampled.index), None),
            "family": row["family"],
            "round": row["round"],
            "distance": distances[picture],
            "presentations": (shown := tally.unstimulated[picture]),
            "false_alarm_rate": tally.false_alarms[picture] / shown if shown else None,
        }
        for picture, row in sampled[sampled["family"].isin(search.chosen["family"])].iterrows()
    ]
    return {
        "chosen_families": search.chosen["family"].nunique(),
        "lead": search.lead,
        "lead_family": pictures.at[search.lead, "family"],
        "nodes": nodes,
    }


def convergence(search: Search) -> Found:
    picture = answers.winner_of(search.history).picture
    return approach(search, search.change, without=search.history.pictures.at[picture, "family"])


def approach(search: Search, target: np.ndarray, without: int | None = None) -> Found:
    """The distance of each round's families from a change of features, beside random survivors.

    The test is of the families in the later half of the rounds. Relatives are alike, so a family
    is one value.
    """
    distances, chosen = search.distances(target), search.chosen
    chosen = chosen.assign(distance=chosen["picture"].map(distances)).dropna()
    if (chosen := chosen[chosen["family"] != without]).empty:
        raise Lacking("chosen images of another family than the perceptogram's")
    by_round = chosen.groupby(["round", "family"])["distance"].mean().groupby("round")
    later = chosen[chosen["round"] >= np.median(chosen["round"].unique())]
    late = later.groupby("family")["distance"].mean()
    random = distances[search.pool[search.pool != without]]
    return {
        "rounds": [{"round": number, **(mean(own) or {})} for number, own in by_round],
        "later_rounds": mean(late),
        "random_survival": mean(random),
        "p": welch_p(late, random),
    }


def motion(search: Search, rng: np.random.Generator) -> Found:
    picture, random = answers.winner_of(search.history).picture, search.drawn("random")
    if len(random := rng.permutation(random[random != picture])) < answers.LEAST_IMAGES:
        raise Lacking(f"{answers.LEAST_IMAGES} random images of the perceptogram's seed image")
    images = search.small([search.seed, picture, *random[:RANDOM_SEQUENCES]])
    own, others = np.split(motion_energy(images[0], images[1:]), [1])
    return {
        "perceptogram": own[0],
        "random": mean(others),
        "random_energies": others,
        "p": p_at_least(own[0], others),
    }


def labels(search: Search, classifier: Any) -> Found:
    picture = answers.winner_of(search.history).picture
    return compare_labels(*np.asarray(classifier(search.store.images([search.seed, picture]))))
