"""A perceptography report in words, for the page and the terminal."""

from collections.abc import Callable
from typing import NamedTuple

from topojax.analysis.wording import number
from topojax.core.text import printable
from topojax.perceptography.analysis.inference import Found
from topojax.viz.plots import describe_setting

MEASURE_NAMES = {
    "rmse": "RMSE",
    "feature_distance": "feature distance",
    "miss_rate": "miss rate",
    "confidence": "confidence in the seed's label",
    "added_labels": "overlap of added labels",
    "pixel_change": "likeness of pixel changes",
    "feature_change": "likeness of feature changes",
}
INTENSITY_MEASURES = ("rmse", "feature_distance", "miss_rate")
POSITION_MEASURES = ("rmse", "confidence", "feature_distance")
SEED_MEASURES = ("added_labels", "pixel_change", "feature_change")


class Topic(NamedTuple):
    title: str
    words: Callable[[Found], str]


def _p(p: float | None) -> str:
    if p is None:
        return "no test"
    return "p < 0.0001" if p < 1e-4 else f"p = {p:.2g}"


def _rate(found: Found | None) -> str:
    return "none" if found is None else f"{found['rate']:.1%} of {found['trials']:,}"


def _mean(found: Found | None, form: str = ".3g") -> str:
    return number(found["mean"] if found else None, form=form)


def _pair(found: Found, form: str = ".1%", between: str = "against") -> str:
    if found["first"] is None:
        return "not measured"
    first, second = (_mean(found[each], form) for each in ("first", "second"))
    return f"{first} {between} {second} (n = {found['first']['count']}, {_p(found['p'])})"


def _difference(found: Found) -> str:
    return (
        "RMSE {rmse:.3f} on a scale of 0 to 1, feature distance {feature_distance:.2f}, and "
        "perturbation size {size:.2f}."
    ).format(**found)


def _compared(found: Found, first: str, second: str, other: str) -> str:
    return " ".join(
        f"{label}: {_rate(found[first][name])}, against {_rate(found[second][name])} {other} "
        f"({_p(found['p'][name])})."
        for name, label in (("false_alarms", "False alarms"), ("hits", "Hits"))
    )


def _size(found: Found) -> str:
    shape = {
        "inverted U": "An inverted U",
        "U": "A fall, then a rise",
        "rise": "A rise, with no sign of a fall",
        "fall": "A fall, with no sign of a rise",
        "flat": "No rise or fall shows",
    }[found["shape"]]
    return (
        f"{shape}, in {found['images']:,} random images (rise: {_p(found['p_rise'])}; fall: "
        f"{_p(found['p_fall'])}). The highest bin is at size {found['peak_size']:.2f}."
    )


def _progress(found: Found) -> str:
    return (
        f"False alarms in {_rate(found['chosen'])} trials of chosen images, and "
        f"{_rate(found['random'])} of random ones (by day, {_p(found['p'])})."
    )


def _families(found: Found) -> str:
    return (
        f"Families chosen: {found['chosen_families']:,}. Picture {found['lead']} leads, in the "
        f"family of picture {found['lead_family']}."
    )


def _chance(found: Found) -> str:
    random, shuffled = found["random_answers"], found["all_answers"]
    return (
        f"The best family has {found['rate']:.0%} false alarms in {found['presentations']} trials. "
        f"With the random images' answers, the best has {random['mean']:.0%} on average "
        f"({_p(random['p'])}). With each round's answers shuffled, which is too strict, it has "
        f"{shuffled['mean']:.0%} ({_p(shuffled['p'])})."
    )


def _convergence(found: Found) -> str:
    return (
        f"The later rounds' families lie {_mean(found['later_rounds'])} from the perceptogram, and "
        f"random survivors {_mean(found['random_survival'])} ({_p(found['p'])})."
    )


def _motion(found: Found) -> str:
    return (
        f"{found['perceptogram']:.3g}, against a mean of {_mean(found['random'])} for "
        f"{found['random']['count']} random sequences (for more energy, {_p(found['p'])})."
    )


def _labels(found: Found) -> str:
    return (
        f"{'Natural' if found['natural'] else 'Not natural'}. Confidence in the seed's main label, "
        f"class {found['main_label']}, goes from {found['seed_confidence']:.0%} to "
        f"{found['confidence']:.0%}. Of the perceptogram's labels ({len(found['labels'])}), "
        f"{found['shared']:.0%} are the seed's. A classifier stands in for YOLO."
    )


def _cost(found: Found) -> str:
    parts = []
    for method, own in found["methods"].items():
        done, median = len(own["confirmed"]), own["median"]
        middle = "the median is not reached" if median is None else f"median {median:,.0f} trials"
        parts.append(f"{method}: {done} of {done + len(own['unconfirmed'])} confirmed; {middle}.")
    if ratio := found["guided_over_ahab"]:
        parts.append(f"The guided median is {ratio:.2f} of Ahab's.")
    return " ".join(parts) + (f" Log-rank: {_p(found['p'])}." if len(found["methods"]) > 1 else "")


def _perceptograms(found: Found) -> str:
    return (
        f"Against random images: false alarms {_pair(found['false_alarms'])}, hits "
        f"{_pair(found['hits'])}, and motion energy {_pair(found['motion'], '.3g')}. False alarms "
        f"with the own seed image and with another: {_pair(found['mismatch'])}. "
        f"{_mean(found['shared_labels'], '.0%')} of labels are the seed's, and "
        f"{found['natural_share']:.0%} of perceptograms are natural."
    )


def _repeats(found: Found) -> str:
    return " ".join(
        f"Search {pair['second']} towards search {pair['first']}: {_convergence(pair).lower()}"
        + " Both began with the same images, so only their answers are independent."
        * pair["same_first_images"]
        for pair in found["pairs"]
    )


def _intensity(found: Found) -> str:
    parts = (f"{MEASURE_NAMES[m]} {_pair(found[m], '.3f', 'to')}" for m in INTENSITY_MEASURES)
    return f"From the lowest dose to the highest: {'; '.join(parts)}."


def _position(found: Found) -> str:
    def effects(own: Found) -> str:
        if own["anova"] is None:
            return "not to be told from the dose's effect"
        slopes = [
            f"{slope['slope']:+.3f} a mm along {axis} ({_p(slope['p'])})"
            for axis in "xy"
            if (slope := own[f"{axis}_mm"])
        ]
        return ", ".join([f"between contacts, {_p(own['anova']['p'])}", *slopes])

    parts = (f"{MEASURE_NAMES[m]}: {effects(found[m])}" for m in POSITION_MEASURES)
    return f"Over {found['contacts']} contacts, {'; '.join(parts)}."


def _seed_dependence(found: Found) -> str:
    parts = (
        f"{MEASURE_NAMES[m]} {_mean(found[m]['same_contact'], '.2f')} against "
        f"{_mean(found[m]['other_contact'], '.2f')} ({_p(found[m]['p'])})"
        for m in SEED_MEASURES
    )
    return (
        f"{_mean(found['shared_labels'], '.0%')} of labels are the seed's. For two seed images, "
        f"within a contact against between contacts: {'; '.join(parts)}."
    )


TOPICS = {
    "difference": Topic("The perceptogram", _difference),
    "fresh_trials": Topic(
        "Fresh trials", lambda f: _compared(f, "perceptogram", "random", "for random images")
    ),
    "size": Topic("False alarms by perturbation size", _size),
    "progress": Topic("Chosen and random images over time", _progress),
    "families": Topic("Families", _families),
    "chance": Topic("The best family by chance", _chance),
    "convergence": Topic("Convergence of the other families", _convergence),
    "motion": Topic("Motion energy", _motion),
    "mismatch": Topic(
        "Between another seed image", lambda f: _compared(f, "other_seed", "own_seed", "in its own")
    ),
    "labels": Topic("Naturalness and labels", _labels),
    "cost": Topic("Trials to confirmation", _cost),
    "perceptograms": Topic("All perceptograms", _perceptograms),
    "pooled_size": Topic("False alarms by size, in all searches", _size),
    "repeats": Topic("Convergence of repeated searches", _repeats),
    "intensity": Topic("Intensity", _intensity),
    "position": Topic("Position", _position),
    "seed_dependence": Topic("Dependence on the seed image", _seed_dependence),
}


def findings(results: Found) -> list[tuple[str, str, str]]:
    """Each analysis of a search or of a subject: its name, its title and what it found."""
    return [
        (name, title, f"Needs {found['needs']}." if "needs" in found else words(found))
        for name, (title, words) in TOPICS.items()
        if (found := results.get(name))
    ]


def search_name(search: Found) -> str:
    return f"Search {search['number']}{' (simulated)' * search['simulated']}"


def search_row(search: Found) -> dict[str, str]:
    place = "({:.2f}, {:.2f}) mm".format(*at) if (at := search["position_mm"]) else "unknown"
    rate = search["confirmed_false_alarm_rate"]
    return {
        "Search": search_name(search).removeprefix("Search "),
        "Method": search["method"],
        "Contact": place if search["channel"] is None else f"{search['channel']} at {place}",
        "Dose": ", ".join(describe_setting(*each) for each in search["dose"].items()) or "unknown",
        "Seed image": str(search["seed_image"]),
        "Trials": f"{search['trials']:,}",
        "Perceptogram": "none confirmed" if rate is None else f"{rate:.0%} false alarms",
    }


def baseline(search: Found) -> str:
    alarms, hits = (_rate(search["baseline"][name]) for name in ("false_alarms", "hits"))
    return f"Random images: false alarms in {alarms} trials, and hits in {hits}."


def as_text(summary: Found) -> str:
    """The searches, and for each subject the findings across its searches or of its only one."""
    searches = summary["searches"]
    lines = [
        "{}, {}: {Method}, {Trials} trials, {Perceptogram}.".format(
            search_name(each), each["folder"], **search_row(each)
        )
        for each in searches
    ]
    for across in summary["across"]:
        first, *others = across["searches"]
        results = across if others else searches[first - 1]
        lines += ["", results["subject"]]
        lines += [f"  {title}. {text}" for _, title, text in findings(results)]
    return "\n".join(map(printable, lines)) + "\n"
