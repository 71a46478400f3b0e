"""The order of one condition's trials: balanced, seeded, and the same on every Python."""

import hashlib
import math
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, cycle, islice
from typing import Literal, NamedTuple, TypeVar

MAX_RUN = 4
"""The most trials in a row with one side, or with one state of stimulation."""

T = TypeVar("T")
Side = Literal["left", "right"]


class Draw(NamedTuple):
    """What chance decides of one trial. `sequence` and `level` count from 0."""

    sequence: int
    level: int
    stimulated: int
    last_side: Side
    lucky: int
    """Whether the trial is rewarded, should its image be as near to one end as to the other."""


def mini_block_size(levels: int) -> int:
    """Each level, stimulated and sham, with the last image on either side."""
    return 4 * levels


def mini_blocks(sequences: int, levels: int, seed: str) -> Iterator[list[Draw]]:
    """Shuffled mini-blocks without end, so that a longer schedule starts as a shorter one does."""
    rng = random.Random(int.from_bytes(hashlib.sha256(seed.encode()).digest(), "big"))
    pairs = _pairs(_shuffled(range(sequences), rng), _shuffled(range(levels), rng))
    lean: Counter[object] = Counter()  # how much oftener on the right than on the left
    recent: list[Draw] = []
    lucky_left: list[int] = []
    for number in count():
        # Every second mini-block rewards the other side, so that no side is ever the better bet.
        if number % 2:
            lucky_left = [1 - lucky for lucky in lucky_left]
        else:
            lucky_left = [int(rng.random() < 0.5) for _ in range(levels)]
        draws = []
        for (level, one), (_, other) in zip(
            *(list(islice(pairs, levels)) for _ in "ab"), strict=True
        ):
            right, left = sorted(
                (one, other), key=lambda each: (lean[each, level], lean[each], rng.random())
            )
            lean.update([(right, level), right])
            lean.subtract([(left, level), left])
            for stimulated in (0, 1):
                draws.append(Draw(left, level, stimulated, "left", lucky_left[level]))
                draws.append(Draw(right, level, stimulated, "right", 1 - lucky_left[level]))
        recent = _without_long_runs(draws, recent[-MAX_RUN:], rng)
        yield recent


def _pairs(sequences: Sequence[int], levels: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Deal sequences to levels in turn. Stopped anywhere, they are even overall and by level."""
    period = math.lcm(len(sequences), len(levels))  # after which the deal skips one, or it repeats
    for dealt in cycle(range(len(sequences) * len(levels))):
        yield levels[dealt % len(levels)], sequences[(dealt + dealt // period) % len(sequences)]


def _without_long_runs(draws: list[Draw], before: list[Draw], rng: random.Random) -> list[Draw]:
    while True:
        order, waiting = list(before), _shuffled(draws, rng)
        while waiting:
            states = {draw.stimulated for draw in order[-MAX_RUN:]}
            sides = {draw.last_side for draw in order[-MAX_RUN:]}
            for draw in waiting:
                if len(order) < MAX_RUN or (
                    {draw.stimulated} != states and {draw.last_side} != sides
                ):
                    waiting.remove(draw)
                    order.append(draw)
                    break
            else:
                break  # a dead end: shuffle again
        else:
            return order[len(before) :]


def _shuffled(items: Iterable[T], rng: random.Random) -> list[T]:
    # Python promises the same stream across its versions for random() alone, not for shuffle().
    return sorted(items, key=lambda _: rng.random())
