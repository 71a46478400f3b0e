"""The guided search: the model says which images are alike, and the answers say which fool."""

from typing import Any

import jax
import numpy as np
from scipy.special import expit
from scipy.stats import binom

from topojax.core.batches import take_rows
from topojax.core.checks import numpy_rng
from topojax.perceptography.belief import Belief, Guess
from topojax.perceptography.climbing import climb
from topojax.perceptography.history import CONFIRMING_ALARMS, CONFIRMING_TRIALS, History, Tally
from topojax.perceptography.rounds import Round
from topojax.perceptography.studio import Studio

MAX_PICTURES = 2000
"""The belief rests on this many, the most shown and the newest: its cost is cubic in them."""
DRAWS = 512
MIN_CHANCE, MIN_LOOKS = 0.3, 4
"""A picture goes to confirmation when it is this likely to pass, after so many presentations."""
REPEATED_SHARE, CLIMBED_SHARE = 1 / 2, 1 / 4
"""Of the trials that dilution leaves free."""
CLIMBED_PAIRS, CLIMBING_STEPS = 2, 3
MAX_SEATS = 6
BASELINE_SHARE = 1 / 4
PROBES_DRAWN = 4
"""Probes are the largest of this many times their number of random perturbations."""


def propose(key: jax.Array, studio: Studio, draft: Round) -> None:
    """The best pictures again, their children by gradient, and new images for the rest."""
    settings = studio.settings
    draw_key, probe_key, random_key = jax.random.split(key, 3)
    pairs = int(settings.round_trials * (1 - settings.dilution) / 2)
    if len(known := _known(draft.history)):
        rng, tally = numpy_rng(draw_key), Tally(*(each[known] for each in draft.history.tally))
        seeds = draft.history.pictures["seed"].to_numpy()[known]
        changes = studio.store.rows("activity", known) - studio.store.rows("activity", seeds)
        belief = Belief.fit(changes, studio.columns, tally)
        parts, constants = belief.draw(rng, DRAWS)
        rates, untested = expit(parts + constants[:, None]), draft.history.untested[known]

        chance = binom.sf(CONFIRMING_ALARMS - 1, CONFIRMING_TRIALS, rates).mean(0)
        chance *= untested & (tally.unstimulated >= MIN_LOOKS)
        if chance.max() >= MIN_CHANCE:
            draft.confirm(known[chance.argmax()])
            return draft.dilute(random_key, fresh=True)
        again = _apportioned(rates.mean(0) * untested, int(REPEATED_SHARE * pairs))
        draft.show(known[again], 1, "search")
        parents = _apportioned(rates.mean(0), max(1, int(CLIMBED_SHARE * pairs / CLIMBED_PAIRS)))
        guesses = belief.guesses(parts[: len(parents)], constants[: len(parents)])
        _climb(studio, draft, known[parents], guesses, belief.typical_change)
    # No answer chose a probe, so probes dilute. Images of every size keep the baseline in view.
    whole_round = settings.round_trials // 2
    draft.show(draft.add_random(random_key, int(BASELINE_SHARE * whole_round)), 1, "dilute")
    return _probe(probe_key, draft, whole_round - len(draft.slots) // 2)


def _apportioned(rates: np.ndarray, seats: int) -> np.ndarray:
    """The rows that win `seats` by the highest averages: more for a higher rate, none for a low."""
    quotients = rates[:, None] / np.sqrt(np.arange(1, MAX_SEATS + 1))
    return np.argsort(-quotients, axis=None, kind="stable")[:seats] // MAX_SEATS


def _climb(
    studio: Studio, draft: Round, parents: np.ndarray, guesses: Guess, typical_change: float
) -> None:
    """Each child climbs a draw of its own from the belief, so they differ where it is unsure."""
    seeds = draft.history.pictures["seed"].to_numpy()[parents]
    for seed in np.unique(seeds):
        own = seeds == seed
        shared = (studio.model, studio.store.rows("activity", [seed]), np.float32(typical_change))
        starts, theirs = studio.store.rows("genes", parents[own]), take_rows(guesses, own)
        found, _ = climb(studio.davincis[seed], starts, _log_odds, shared, theirs, CLIMBING_STEPS)
        for genes, parent in zip(found, parents[own], strict=True):
            draft.show([draft.add("optimised", seed, genes, int(parent))], CLIMBED_PAIRS, "search")


def _known(history: History) -> np.ndarray:
    shown = history.tally.unstimulated + history.tally.stimulated
    order = np.argsort(shown, kind="stable")[-MAX_PICTURES:]
    return np.sort(order[shown[order] > 0])


def _probe(key: jax.Array, draft: Round, count: int) -> None:
    """Large changes differ most in what they do to the subject, so they teach the most."""
    seeds = numpy_rng(key).integers(len(draft.davincis), size=count)
    for seed, wanted in zip(*np.unique(seeds, return_counts=True), strict=True):
        davinci = draft.davincis[seed]
        drawn = davinci.sample(jax.random.fold_in(key, seed), PROBES_DRAWN * wanted)
        largest = drawn[np.argsort(davinci.size(drawn))[-wanted:]]
        draft.show([draft.add("probe", seed, genes, None) for genes in largest], 1, "dilute")


def _log_odds(shared: Any, images: jax.Array, guess: Guess) -> jax.Array:
    model, at_seed, typical_change = shared
    return guess.log_odds((model(images) - at_seed) / typical_change)
