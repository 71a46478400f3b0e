"""The analyses of several searches of one subject."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from topojax.perceptography.analysis.answers import by_size
from topojax.perceptography.analysis.inference import (
    DRAWS,
    LEAST_SAMPLE,
    ROUNDING,
    Found,
    Lacking,
    added_effect,
    attempt,
    mean,
    p_at_least,
    paired,
    welch_p,
)
from topojax.perceptography.analysis.search import Search
from topojax.perceptography.analysis.within import approach

MEASURES = {
    "rmse": ("difference", "rmse"),
    "feature_distance": ("difference", "feature_distance"),
    "confidence": ("labels", "confidence"),
    "shared": ("labels", "shared"),
    "natural": ("labels", "natural"),
    "false_alarms": ("fresh_trials", "perceptogram", "false_alarms", "rate"),
    "hits": ("fresh_trials", "perceptogram", "hits", "rate"),
    "random_false_alarms": ("fresh_trials", "random", "false_alarms", "rate"),
    "random_hits": ("fresh_trials", "random", "hits", "rate"),
    "mismatched_false_alarms": ("mismatch", "other_seed", "false_alarms", "rate"),
    "motion": ("motion", "perceptogram"),
    "random_motion": ("motion", "random", "mean"),
    "baseline_hits": ("baseline", "hits", "rate"),
}
"""Where each stands in a search's results."""


def analyze_subject(
    searches: Sequence[Search], results: Sequence[Found], rng: np.random.Generator
) -> Found:
    table = tabulate(searches, results)
    return {
        "subject": searches[0].subject,
        "simulated": searches[0].simulated,
        "searches": table.index.tolist(),
        "cost": attempt(cost, table),
        "perceptograms": attempt(perceptograms, table),
        "pooled_size": attempt(pooled_size, searches, rng),
        "repeats": attempt(repeats, table),
        "intensity": attempt(intensity, table),
        "position": attempt(position, table),
        "seed_dependence": attempt(seed_dependence, table, rng),
    }


def tabulate(searches: Sequence[Search], results: Sequence[Found]) -> pd.DataFrame:
    """A row a search, by its number. A contact is known by its place; `dose` is mW or µA."""
    rows = [
        {name: found[name] for name in ("method", "confirmed", "trials", "seed_image")}
        | {name: float(_lookup(found, path)) for name, path in MEASURES.items()}
        | dict(zip(("x_mm", "y_mm"), search.position_mm or (np.nan, np.nan), strict=True))
        | {
            "search": search,
            "added": found["labels"].get("added"),
            "unit": "µA" if "current_ua" in search.dose else "mW",
            "dose": search.dose.get("current_ua", search.dose.get("power_mw", np.nan)),
            "frequency_hz": search.dose.get("frequency_hz", 0),
        }
        for search, found in zip(searches, results, strict=True)
    ]
    table = pd.DataFrame(rows, [search.number for search in searches])
    contact = table.groupby(["x_mm", "y_mm"]).ngroup()
    return table.assign(contact=contact, miss_rate=1 - table["baseline_hits"])


def _lookup(found: Any, path: Sequence[str]) -> Any:
    for key in path:
        if (found := found.get(key)) is None:
            return np.nan
    return found


def _placed(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["confirmed"]].dropna(subset=["contact", "dose"])


def cost(table: pd.DataFrame) -> Found:
    """Trials to a confirmed perceptogram. A search with none needs more than it has spent."""
    if len(table) < 2:
        raise Lacking("two searches or more")
    methods_at_dose = table.groupby("dose", dropna=False)["method"].transform("nunique")
    if (table := table[methods_at_dose == table["method"].nunique()]).empty:
        raise Lacking("both methods at one dose, or one method alone")
    methods: Found = {}
    samples = []
    for method, own in table.groupby("method"):
        samples.append(stats.CensoredData.right_censored(own["trials"], ~own["confirmed"]))
        left = stats.ecdf(samples[-1]).sf
        ends = [left.quantiles[left.probabilities < 0.5 + e] for e in (ROUNDING, -ROUNDING)]
        methods[method] = {
            "confirmed": sorted(own.loc[own["confirmed"], "trials"]),
            "unconfirmed": sorted(own.loc[~own["confirmed"], "trials"]),
            "median": (ends[0][0] + ends[1][0]) / 2 if len(ends[1]) else None,
        }
    ahab, guided = (methods.get(name, {}).get("median") for name in ("ahab", "guided"))
    p = None
    if len(samples) == 2 and min(map(len, samples)) >= LEAST_SAMPLE:
        with np.errstate(invalid="ignore", divide="ignore"):  # none is confirmed while both run
            p = stats.logrank(*samples).pvalue
    return {
        "methods": methods,
        "guided_over_ahab": guided / ahab if ahab and guided else None,
        "p": None if p is None or np.isnan(p) else p,
    }


def perceptograms(table: pd.DataFrame) -> Found:
    """Each one's own controls, taken together. In a pair, `first` is the perceptogram."""
    if len(found := table[table["confirmed"]]) < 2:
        raise Lacking("two confirmed perceptograms or more")
    return {
        "searches": found.index.tolist(),
        **{
            name: paired(found[name], found[f"random_{name}"])
            for name in ("false_alarms", "hits", "motion")
        },
        "mismatch": paired(found["false_alarms"], found["mismatched_false_alarms"]),
        "shared_labels": mean(found["shared"]),
        "natural_share": found["natural"].mean(),
    }


def pooled_size(searches: Sequence[Search], rng: np.random.Generator) -> Found:
    if len(answered := [search.trials for search in searches if len(search.trials)]) < 2:
        raise Lacking("two searches or more, with answers")
    trials = pd.concat(answered, ignore_index=True)
    # Searches with one --seed draw the same pictures, and a picture's size tells it from others.
    return by_size(trials.assign(picture=trials.groupby("size").ngroup()), rng)


def repeats(table: pd.DataFrame) -> Found:
    """How near each later search comes to the perceptogram of the first with its settings."""
    pairs = []
    for _, same in table.groupby(["seed_image", "contact", "dose", "frequency_hz"]):
        for first in same.loc[same["confirmed"], "search"].head(1):
            others = [each for each in same["search"] if each is not first and len(each.chosen)]
            pairs += [_repeat(first, second) for second in others]
    if not pairs:
        raise Lacking("two searches with one seed image, contact and dose, one of them confirmed")
    return {"pairs": pairs}


def _repeat(first: Search, second: Search) -> Found:
    found: Found = {
        "first": first.number,
        "second": second.number,
        "same_first_images": first.history.days[1].pictures == second.history.days[1].pictures,
        "perceptogram_distance": None,
        "change_similarity": None,
    }
    if second.history.winner:
        found["perceptogram_distance"] = second.distances(first.change)[second.lead]
        found["change_similarity"] = _cosine(first.change, second.change)
    return found | approach(second, first.change)


def intensity(table: pd.DataFrame) -> Found:
    """The lowest dose beside the highest, among searches that differ in nothing else."""
    found = {}
    for measure in ("rmse", "feature_distance", "miss_rate"):
        pairs, known = [], table.dropna(subset=[measure, "dose"]).sort_values("dose")
        for _, same in known.groupby(["seed_image", "contact", "method", "frequency_hz"]):
            if len(doses := same.groupby("dose")[measure].mean()) > 1:
                pairs.append(
                    {
                        "searches": same.index[[0, -1]].tolist(),
                        "doses": doses.index[[0, -1]].tolist(),
                        "values": doses.iloc[[0, -1]].tolist(),
                    }
                )
        low, high = np.reshape([pair["values"] for pair in pairs], (-1, 2)).T
        found[measure] = paired(low, high) | {"welch_p": welch_p(low, high), "pairs": pairs}
    if not any(each["pairs"] for each in found.values()):
        raise Lacking("two searches with one seed image, contact and method, at different doses")
    return {"unit": table["unit"].iloc[0], **found}


def position(table: pd.DataFrame) -> Found:
    """Differences between contacts, beyond those of seed image, method and dose."""
    alike = ["seed_image", "method"]
    placed = _placed(table)
    placed = placed[placed.groupby(alike)["contact"].transform("nunique") > 1]
    if placed.empty:
        raise Lacking("perceptograms of one seed image and method from two contacts or more")
    sets = placed.groupby(alike).ngroup()
    held = np.c_[pd.get_dummies(sets, dtype=float), placed[["dose", "frequency_hz"]]]
    contacts = pd.get_dummies(placed["contact"], dtype=float).to_numpy()
    found = {}
    for measure in ("rmse", "confidence", "feature_distance"):
        values = placed[measure].to_numpy()
        anova = added_effect(values, held, contacts)
        found[measure] = {
            "anova": anova and {"df": anova["df"], "p": anova["p"]},
            **{axis: added_effect(values, held, placed[axis].values) for axis in ("x_mm", "y_mm")},
        }
    points = placed[["x_mm", "y_mm", "dose", *found]].assign(set=sets).reset_index(names="search")
    return {"contacts": contacts.shape[1], "points": points.to_dict("records"), **found}


def seed_dependence(table: pd.DataFrame, rng: np.random.Generator) -> Found:
    """Does one contact add the same to different seed images? Each has its highest dose."""
    placed = _placed(table).sort_values("dose", ascending=False, kind="stable")
    placed = placed.drop_duplicates(["contact", "seed_image"])
    contact, seed = placed["contact"].to_numpy(), placed["seed_image"].to_numpy()
    if len(set(contact)) == len(contact):
        raise Lacking("perceptograms of two seed images or more from one contact")
    pixels = [np.diff(each.small([each.seed, each.lead]), axis=0) for each in placed["search"]]
    compared: dict[str, Any] = {
        "added_labels": (_overlap, placed["added"]),
        "pixel_change": (_cosine, pixels),
        "feature_change": (_cosine, [each.change for each in placed["search"]]),
    }
    first, second = np.triu_indices(len(placed), 1)
    shuffled = rng.permuted(np.tile(contact, (DRAWS, 1)), axis=1)
    together = np.vstack([contact, shuffled])
    together, one_seed = together[:, first] == together[:, second], seed[first] == seed[second]
    found = {}
    for name, (similarity, things) in compared.items():
        values = np.array([similarity(*two) for two in itertools.combinations(things, 2)])
        used = ~one_seed & ~np.isnan(values)
        found[name] = {
            "same_contact": mean(values[used & together[0]]),
            "other_contact": mean(values[used & ~together[0]]),
            "same_seed": mean(values[one_seed]),
            "p": _mantel_p(values[used], together[:, used]),
        }
    return {"searches": sorted(placed.index), "shared_labels": mean(placed["shared"]), **found}


def _mantel_p(values: np.ndarray, together: np.ndarray) -> float | None:
    """Are pairs from one contact more alike? The rows after the first have contacts shuffled."""
    if min(together[0].sum(), (~together[0]).sum()) < LEAST_SAMPLE:
        return None
    excess = together @ (values - values.mean()) / np.maximum(together.sum(1), 1)
    return p_at_least(excess[0], excess[1:])


def _cosine(first: np.ndarray, second: np.ndarray) -> float:
    lengths = float(np.linalg.norm(first) * np.linalg.norm(second))
    return float(np.vdot(first, second)) / max(lengths, ROUNDING)


def _overlap(first: np.ndarray, second: np.ndarray) -> float:
    either = np.union1d(first, second)
    return len(np.intersect1d(first, second)) / len(either) if len(either) else np.nan
