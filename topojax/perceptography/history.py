"""All that has been asked and answered in a search, and what follows from it."""

import functools
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
import pandas as pd

from topojax.perceptography.records import Day, Picture, Reply, Settings, Slot

CONFIRMING_TRIALS, CONFIRMING_ALARMS = 40, 24
CONTROL_P = 0.001
"""A subject that guesses has 24 alarms in 40 one time in seven, so the winner must also beat the
random images among which it was shown, by Fisher's test."""


class Tally(NamedTuple):
    """For each picture, its answered trials between its own seed image."""

    unstimulated: np.ndarray
    false_alarms: np.ndarray
    stimulated: np.ndarray
    hits: np.ndarray


class Confirmation(NamedTuple):
    """A candidate's fresh unstimulated trials, beside those of the random images in its round."""

    round: int
    picture: int
    trials: int
    false_alarms: int
    random_false_alarms: int
    verdict: Literal["confirmed", "failed", "open", "void"]
    """Void if the subject did not detect the stimulation itself, so that nothing was mimicked."""


@dataclass(frozen=True)
class History:
    """A search's days, of which day 0 holds the seed images, and its replies as recorded."""

    settings: Settings
    days: tuple[Day, ...]
    replies: tuple[Reply, ...] = ()

    @functools.cached_property
    def pictures(self) -> pd.DataFrame:
        """A row a picture, with its round and its `family`: the ancestor that has no parent."""
        table = self._by_round("pictures", Picture).astype({"parent": "Int64"})
        family = np.arange(len(table))
        for child, parent in table["parent"].dropna().items():
            family[child] = family[parent]
        return table.assign(family=family)

    @functools.cached_property
    def picture_ends(self) -> np.ndarray:
        """How many pictures there were after each day."""
        return np.cumsum([len(day.pictures) for day in self.days])

    @functools.cached_property
    def slots(self) -> pd.DataFrame:
        numbers = dict.fromkeys(("picture", "frame", "stimulated"), int)
        return self._by_round("slots", Slot).astype(numbers)

    def _by_round(self, field: str, kind: Any) -> pd.DataFrame:
        groups = [getattr(day, field) for day in self.days]
        rows = [msgspec.structs.astuple(each) for group in groups for each in group]
        rounds = np.cumsum([bool(day.slots) for day in self.days]).repeat(list(map(len, groups)))
        return pd.DataFrame(rows, columns=kind.__struct_fields__).assign(round=rounds)

    @property
    def rounds(self) -> int:
        return sum(bool(day.slots) for day in self.days)

    @functools.cached_property
    def trials(self) -> pd.DataFrame:
        """A row for each answer: its `day`, `slot` and `reported`, and its slot's columns."""
        rows = [
            (reply.day, self.days[reply.day].schedule[reply.trial], reply.reported)
            for reply in self.replies
            if reply.reported is not None
        ]
        return pd.DataFrame(rows, columns=["day", "slot", "reported"], dtype=int).join(
            self.slots, "slot"
        )

    @functools.cached_property
    def searched(self) -> pd.DataFrame:
        """The trials that a method costs: all but those of a control after the search."""
        controls = self.slots.query("purpose == 'control'")["round"]
        return self.trials[~self.trials["round"].isin(controls)]

    @functools.cached_property
    def tally(self) -> Tally:
        counts = []
        for stimulated in (0, 1):
            own = self.searched[self.searched["stimulated"] == stimulated]
            for weights in (None, own["reported"]):
                counts.append(np.bincount(own["picture"], weights, len(self.pictures)).astype(int))
        return Tally(*counts)

    @functools.cached_property
    def confirmations(self) -> list[Confirmation]:
        asked = self.slots.query("purpose == 'confirm'").drop_duplicates("round")
        return [self._confirmation(*map(int, row)) for row in asked[["round", "picture"]].values]

    def _confirmation(self, number: int, picture: int) -> Confirmation:
        trials = self.trials[self.trials["round"] == number]
        own, random, felt = (
            trials.loc[(trials["purpose"] == purpose) & (trials["stimulated"] == lit), "reported"]
            .head(CONFIRMING_TRIALS)
            for purpose, lit in (("confirm", 0), ("dilute", 0), ("dilute", 1))
        )  # fmt: skip
        alarms, chance = int(own.sum()), int(random.sum())
        found = functools.partial(Confirmation, number, picture, len(own), alarms, chance)
        if len(own) - alarms > CONFIRMING_TRIALS - CONFIRMING_ALARMS:
            return found("failed")
        if min(len(own), len(random)) < CONFIRMING_TRIALS:
            return found("open")
        if not _beats(alarms, chance):
            return found("failed")
        if len(felt) < CONFIRMING_TRIALS:
            return found("open")
        return found("confirmed" if _beats(felt.sum(), chance) else "void")

    @property
    def winner(self) -> Confirmation | None:
        """The confirmation that made a perceptogram, once there is one."""
        return next((each for each in self.confirmations if each.verdict == "confirmed"), None)

    @property
    def untested(self) -> np.ndarray:
        """Which pictures have had no confirmation. Only a void one gets a second try."""
        tested = [each.picture for each in self.confirmations if each.verdict != "void"]
        return ~np.isin(self.pictures.index, tested)

    @functools.cached_property
    def waiting(self) -> pd.DataFrame:
        """The slots that are still wanted, aborted or not yet run."""
        left = self.slots.drop(self.trials["slot"].unique())
        if self.winner:
            return left[left["round"] > self.winner.round]
        decided = [each.round for each in self.confirmations if each.verdict != "open"]
        return left[~left["round"].isin(decided)]

    @property
    def unrecorded_day(self) -> int | None:
        """The last day, if no showing of it has been recorded, and it is still wanted."""
        last = len(self.days) - 1
        is_wanted = self.waiting.index.isin(self.days[last].schedule).any()
        return last if is_wanted and all(reply.day != last for reply in self.replies) else None

    def random_rates(self, last: int | None = None) -> tuple[float | None, float | None]:
        """False alarms and hits with random images, in all their trials or in the `last` ones.

        An image that is shown again for its false alarms is no longer a random one.
        """
        trials = self.searched
        made_in = self.pictures.query("origin == 'random'")["round"]
        is_new = trials["picture"].map(made_in) == trials["round"]
        dilutes = trials["picture"].isin(made_in.index) & (trials["purpose"] == "dilute")
        random = trials[is_new | dilutes].sort_values("day", kind="stable")
        rates = random.tail(last or len(random)).groupby("stimulated")["reported"].mean()
        return rates.get(0), rates.get(1)

    def summary(self) -> dict[str, Any]:
        """The cost, the confirmations and the rates with random images, for JSON."""
        false_alarms, hits = self.random_rates()
        winner = self.winner
        return {
            "format": "topojax-perceptography-summary",
            "version": 1,
            "method": self.settings.method,
            "confirmed": winner is not None,
            "confirmed_false_alarm_rate": winner and winner.false_alarms / winner.trials,
            "perceptogram": winner and winner.picture,
            "trials": len(self.searched),
            "control_trials": len(self.trials) - len(self.searched),
            "aborted": len(self.replies) - len(self.trials),
            "waiting": len(self.waiting),
            "days": len(self.days) - 1,
            "rounds": self.rounds,
            "pictures": len(self.pictures),
            "random_false_alarm_rate": false_alarms,
            "random_hit_rate": hits,
            "confirmations": [each._asdict() for each in self.confirmations],
        }


def _beats(yes: int, chance: int) -> bool:
    """Fisher's one-sided test of two counts, each in `CONFIRMING_TRIALS`."""
    from scipy.stats import hypergeom  # slow to import, and most days need none

    return hypergeom.sf(yes - 1, 2 * CONFIRMING_TRIALS, yes + chance, CONFIRMING_TRIALS) < CONTROL_P
