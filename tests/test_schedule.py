import hashlib
import itertools
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from topojax_hardware import Condition, Contact, ImageSequence, InputError, Prediction
from topojax_hardware.export.trials import schedule, trials_csv


def condition(sequences=30, levels=7, name="site", at=None):
    prediction = at and Prediction(
        delta_auc=0.1, hard_delta_auc=0.1, sham_accuracy=0.9, levels=at, sham=at, stimulated=at
    )
    names = [tuple(f"{s}-{level}" for level in range(levels)) for s in range(sequences)]
    return Condition(
        name=name,
        contacts=(Contact(site_mm=(1, 1), channel=37, current_ua=50, frequency_hz=300),),
        sequences=tuple(ImageSequence(images=each, sha256=each) for each in names),
        prediction=prediction,
    )


def spread(values, every):
    counts = Counter(values)
    return max(counts.values()) - min(counts[each] for each in every)


@given(st.integers(1, 30), st.integers(2, 9), st.integers(1, 900), st.integers(0, 2**63 - 1))
def test_any_schedule_is_balanced(sequences, levels, asked, seed):
    trials = schedule(condition(sequences, levels), "c01", asked, seed)
    size, numbers = 4 * levels, range(1, sequences + 1)
    assert len(trials) % size == 0 and 0 <= len(trials) - asked < size
    assert len({trial.trial_id for trial in trials}) == len(trials)
    cells = sorted(itertools.product((0, 1), range(1, levels + 1), ("left", "right")))
    for start in range(0, len(trials), size):
        block = trials[start : start + size]
        assert sorted((t.stimulated, t.level, t.last_side) for t in block) == cells
        sham, stimulated = (
            {(t.sample_image, t.last_side, t.reward_last) for t in block if t.stimulated == state}
            for state in (0, 1)
        )
        assert sham == stimulated
    sham = [trial for trial in trials if not trial.stimulated]
    assert spread((t.sequence for t in sham), numbers) <= 1
    for level in range(1, levels + 1):
        assert spread((t.sequence for t in sham if t.level == level), numbers) <= 1
    for column in ("stimulated", "last_side"):
        runs = itertools.groupby(getattr(trial, column) for trial in trials)
        assert max(len(list(run)) for _, run in runs) <= 4
    for t in trials:
        images = [f"{t.sequence - 1}-{level}" for level in (t.level - 1, 0, levels - 1)]
        assert [t.sample_image, t.first_image, t.last_image] == images


def test_the_default_shows_each_image_once_in_each_cell():
    trials = schedule(condition(), "c01", 840, 0)
    assert len({(t.sample_image, t.last_side, t.stimulated) for t in trials}) == 840


def test_the_nearer_end_is_rewarded_and_the_middle_by_balanced_chance():
    trials = schedule(condition(), "c01", 840, 1)
    rewards = {(t.level, t.reward_first, t.reward_last) for t in trials}
    below, above = ({(n, 1, 0) for n in (1, 2, 3)}, {(n, 0, 1) for n in (5, 6, 7)})
    assert rewards == below | {(4, 0, 0), (4, 1, 1)} | above
    middle = Counter((t.stimulated, t.last_side, t.reward_last) for t in trials if t.level == 4)
    assert list(middle.values()) == [15] * 8


def test_uneven_levels_are_rewarded_by_where_they_stand():
    trials = schedule(condition(2, 4, at=(0, 0.1, 0.2, 1)), "c01", 16, 0)
    assert {t.level for t in trials if t.reward_last} == {4}
    with pytest.raises(InputError, match="one rising level an image"):
        schedule(condition(2, 4, at=(0, 1)), "c01", 16, 0)


def test_seed_and_name_fix_the_order():
    def order(trials=280, seed=5, **changes):
        made = schedule(condition(**changes), "c01", trials, seed)
        return trials_csv(made, ("sequence", "level", "stimulated", "last_side", "reward_last"))

    assert order(560).startswith(order())
    assert len({order(), order(seed=6), order(name="other")}) == 3
    # A lab that exports again, on another Python or another topojax, must get the same trials.
    assert hashlib.sha256(order()).hexdigest()[:16] == "b76fe75e35ed049c"
