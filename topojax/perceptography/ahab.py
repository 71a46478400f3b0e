"""Ahab, the published search: images that fool the subject have children."""

import jax
import numpy as np

from topojax.core.checks import numpy_rng
from topojax.generators.protocol import render
from topojax.perceptography.history import History, Tally
from topojax.perceptography.rounds import Round
from topojax.perceptography.studio import Studio

MIN_FALSE_ALARMS, MAX_MISSES = 0.5, 0.05
STOP_RATE, STOP_PRESENTATIONS = 0.6, 12
CHILDREN = (2, 6)
SPRAYED = 12
"""Mutants of a survivor, among which those nearest to the prototype become its children."""
MAX_PARENTS = 40


def survivors(tally: Tally) -> np.ndarray:
    """The pictures with false alarms over 50% and misses under 5% so far, the surest first."""
    fooled = tally.false_alarms > MIN_FALSE_ALARMS * tally.unstimulated
    felt = tally.stimulated - tally.hits < MAX_MISSES * tally.stimulated
    alive = np.flatnonzero(fooled & felt)
    return alive[np.argsort(-_expected_rate(tally)[alive], kind="stable")]


def nominee(history: History) -> int | None:
    """The best image of the best family with 60% of false alarms over 12 presentations or more."""
    tally, best, best_rate = history.tally, None, 0.0
    for parent, children in history.pictures.groupby("parent").groups.items():
        family = np.array([parent, *children])
        shown = tally.unstimulated[family].sum()
        family_rate = tally.false_alarms[family].sum() / max(shown, 1)
        family = family[history.untested[family]]
        passes = shown >= STOP_PRESENTATIONS and family_rate >= STOP_RATE
        if passes and len(family) and family_rate > best_rate:
            best, best_rate = int(family[_expected_rate(tally)[family].argmax()]), family_rate
    return best


def propose(key: jax.Array, studio: Studio, draft: Round) -> None:
    history, pairs = draft.history, studio.settings.presentations // 2
    breed_key, random_key = jax.random.split(key)
    if (candidate := nominee(history)) is not None:
        draft.confirm(candidate)
    elif len(parents := survivors(history.tally)[:MAX_PARENTS]):
        seeds = history.pictures["seed"].to_numpy()[parents]
        for seed in np.unique(seeds):
            own = parents[seeds == seed]
            children = _breed(jax.random.fold_in(breed_key, seed), studio, draft, seed, own)
            draft.show([*own, *children], pairs, "search")
    else:
        count = studio.settings.pool * studio.settings.seed_images
        return draft.show(draft.add_random(random_key, count), pairs, "search")
    return draft.dilute(random_key, fresh=False)


def _breed(
    key: jax.Array, studio: Studio, draft: Round, seed: int, parents: np.ndarray
) -> list[int]:
    """2 to 6 children each, more for a higher rate, and near the survivors' mean features."""
    davinci, genes = studio.davincis[seed], studio.store.rows("genes", parents)
    prototype = studio.features(studio.store.images(parents)).mean(0)
    mix_key, mutation_key = jax.random.split(key)
    # Half of the spray leans towards other survivors, to cover the genes around the prototype.
    rng, starts = numpy_rng(mix_key), genes.repeat(SPRAYED, 0)
    lean = np.maximum(rng.uniform(-0.5, 0.5, (len(starts), 1)), 0)
    spray = davinci.mutate(mutation_key, starts + lean * (rng.choice(genes, len(starts)) - starts))
    spray = spray.reshape(len(parents), SPRAYED, -1)

    tally, children = draft.history.tally, []
    for parent, mutants in zip(parents, spray, strict=True):
        distances = np.linalg.norm(studio.features(render(davinci, mutants)) - prototype, axis=1)
        rate = tally.false_alarms[parent] / tally.unstimulated[parent]
        count = int(np.rint(np.interp(rate, (MIN_FALSE_ALARMS, 1), CHILDREN)))
        nearest = mutants[np.argsort(distances)[:count]]
        children += [draft.add("optimised", seed, child, int(parent)) for child in nearest]
    return children


def _expected_rate(tally: Tally) -> np.ndarray:
    return (tally.false_alarms + 1) / (tally.unstimulated + 2)
