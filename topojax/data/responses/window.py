"""Which part of a time axis is averaged."""

import numpy as np

from topojax.data.responses.options import ReadOptions
from topojax.data.responses.stack import Labels
from topojax_hardware import InputError
from topojax_hardware.checks import listed

TIMES = ("time_ms", "times_ms")
BIN_EDGES = ("time_bin_start", "time_bin_end")
TOLERANCE_MS = 1e-3


def time_bins(labels: Labels, options: ReadOptions, length: int) -> np.ndarray:
    """Each bin's weight in the mean over the window."""
    if options.window_ms is None:
        if length == 1:
            return np.ones(1)
        raise InputError(
            f"the responses have {length:,} times. Give those to average, from the image's "
            "onset, as in --window-ms 75,175."
        )
    if options.times_ms is None and all(map(labels.find, BIN_EDGES)):
        starts, stops = (labels.vector(name, length, "times").astype(float) for name in BIN_EDGES)
        return _whole_bins(starts, stops, *options.window_ms)
    stated = options.times_ms or labels.find(*TIMES)
    if stated is None:
        raise InputError(
            "it does not give its times in ms. Name their variable with --times-ms, or give the "
            f"first time and the step, as in --times-ms=-100,1. It has {listed(labels.names)}."
        )
    if isinstance(stated, str):
        times = labels.vector(stated, length, "times").astype(float)
    else:
        times = stated[0] + stated[1] * np.arange(length)
    start, stop = options.window_ms
    inside = (times > start - TOLERANCE_MS) & (times < stop - TOLERANCE_MS)
    reach = np.ptp(times) / max(length - 1, 1) + TOLERANCE_MS
    if not inside.any() or start < times.min() - reach or stop > times.max() + reach:
        raise InputError(
            f"--window-ms is {start:g},{stop:g}, and the {length:,} times run from "
            f"{times.min():g} to {times.max():g} ms. Give a window among them, and times in ms."
        )
    return inside / inside.sum()


def _whole_bins(starts: np.ndarray, stops: np.ndarray, start: float, stop: float) -> np.ndarray:
    """The longest bins that fill the window end to end. BrainIO's bins may overlap."""
    # For each edge that can be reached from the window's start, the bins that lead there.
    paths: dict[float, list[int]] = {round(start, 3): []}
    for index in np.argsort(starts, kind="stable"):
        if (path := paths.get(round(starts[index], 3))) is not None:
            paths.setdefault(round(stops[index], 3), [*path, index])
    if not (bins := paths.get(round(stop, 3))):
        edges = listed(f"{first:g} to {last:g}" for first, last in zip(starts, stops, strict=True))
        raise InputError(
            f"--window-ms is {start:g},{stop:g}. Give a window of whole bins, which are {edges} ms."
        )
    weights = np.zeros(len(starts))
    weights[bins] = (stops - starts)[bins] / (stop - start)
    return weights
