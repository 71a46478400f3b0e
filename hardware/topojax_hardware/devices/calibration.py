"""Each LED's measured power against the driver's fraction."""

from bisect import bisect_left
from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

from topojax_hardware.errors import InputError
from topojax_hardware.files import PathLike
from topojax_hardware.tables import read_table


class Curve(NamedTuple):
    """Straight lines between rising measurements."""

    channel: int
    fractions: tuple[float, ...]
    powers_mw: tuple[float, ...]

    def fraction(self, power_mw: float) -> float:
        low, high = self.powers_mw[0], self.powers_mw[-1]
        if not low <= power_mw <= high:
            raise InputError(
                f"LED {self.channel} is asked for {power_mw:g} mW, and was measured from {low:g} "
                f"to {high:g} mW. Measure it at that power, or plan within the range."
            )
        return _interpolate(power_mw, self.powers_mw, self.fractions)

    def power_mw(self, fraction: float) -> float:
        return _interpolate(fraction, self.fractions, self.powers_mw)


def read_calibration(path: PathLike) -> dict[int, Curve]:
    """Curves by the array map's channel, from a table of channel, fraction and power_mw."""
    table = read_table(path, ("channel", "fraction", "power_mw"))
    rows = zip(
        table.integers("channel"), table.numbers("fraction"), table.numbers("power_mw"), strict=True
    )
    points = defaultdict(list)
    for row, (channel, fraction, power_mw) in enumerate(rows):
        if not 0 <= fraction <= 1:
            raise table.error(row, "fraction", "Give the driver's intensity, from 0 to 1.")
        if not power_mw >= 0:
            raise table.error(row, "power_mw", "Give the power that was measured, in mW.")
        points[channel].append((fraction, power_mw))
    for channel, measured in points.items():
        measured.sort()
        if len(measured) < 2 or not all(a[0] < b[0] and a[1] < b[1] for a, b in pairwise(measured)):
            raise InputError(
                f"{path}: LED {channel} has (fraction, power_mw) = {measured[:20]}. Give two or "
                "more fractions, each once, with the power rising."
            )
    return {channel: Curve(channel, *zip(*each, strict=True)) for channel, each in points.items()}


def _interpolate(x: float, xs: tuple[float, ...], ys: tuple[float, ...]) -> float:
    i = bisect_left(xs, x, 1, len(xs) - 1)
    return ys[i - 1] + (x - xs[i - 1]) / (xs[i] - xs[i - 1]) * (ys[i] - ys[i - 1])
