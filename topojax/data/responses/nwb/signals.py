"""From spike times, a continuous series or counts in bins to a response a trial."""

from dataclasses import dataclass

import h5py
import numpy as np
from pynwb.core import DynamicTable
from pynwb.ecephys import ElectricalSeries

from topojax_hardware import InputError

TOLERANCE_S = 1e-7
"""Keeps a sample on a window's edge from changing sides by rounding."""


@dataclass(frozen=True)
class SeriesMeans:
    """`(trial, channel)` in the series' unit, read a trial at a time.

    Columns are in the order of the electrodes table, as those from units are.
    """

    series: ElectricalSeries
    samples: np.ndarray
    """Each trial's first sample and the one after its last; equal if it was not recorded."""
    dtype = np.dtype(float)

    @classmethod
    def of(cls, series: ElectricalSeries, starts: np.ndarray, stops: np.ndarray) -> "SeriesMeans":
        shape, count = series.data.shape, len(series.electrodes.data)
        stamped = series.timestamps is not None
        if shape[1:] != (count,) or (stamped and len(series.timestamps) != shape[0]):
            raise InputError(
                f"{series.name} has the shape {shape} for {count} electrodes. Save it as time by "
                "channel, with a time for each row."
            )
        edges = np.stack([starts, stops], axis=1) - TOLERANCE_S
        if stamped:
            times = series.timestamps[:]
            if not (np.diff(times) > 0).all():
                raise InputError(f"the timestamps of {series.name} do not rise. Sort them.")
            step, span = np.median(np.diff(times)), times[[0, -1]]
            samples = np.searchsorted(times, edges)
        else:
            step = 1 / series.rate
            span = series.starting_time + np.array([0, shape[0] - 1]) * step
            samples = np.ceil((edges - series.starting_time) * series.rate)
        recorded = (edges[:, 0] > span[0] - step) & (edges[:, 1] <= span[1] + step)
        return cls(series, np.where(recorded[:, None], samples, 0).astype(np.int64))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.samples), self.series.data.shape[1]

    def __getitem__(self, where: tuple[slice, slice]) -> np.ndarray:
        samples, columns = self.samples[where[0]], where[1]
        series, data = self.series, self.series.data
        wanted = np.argsort(series.electrodes.data[:], kind="stable")[columns]
        columns = slice(wanted.min(), wanted.max() + 1)
        means = np.full((len(samples), columns.stop - columns.start), np.nan)
        for mean, (first, last) in zip(means, samples.tolist(), strict=True):
            if first < last:
                mean[:] = data[first:last, columns].mean(axis=0, dtype=float)
        gains = 1 if series.channel_conversion is None else series.channel_conversion[columns]
        return (means * gains * series.conversion + series.offset)[:, wanted - columns.start]


def spike_rates(units: DynamicTable, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """`(unit, trial)` in spikes a second; NaN outside the times when a unit was observed."""
    rates = np.empty((len(units), len(starts)))
    edges = np.stack([starts, stops]) - TOLERANCE_S
    for unit, rate in enumerate(rates):
        before, until = np.searchsorted(np.sort(units["spike_times"][unit]), edges)
        rate[:] = (until - before) / (stops - starts)
        if "obs_intervals" in units.colnames:
            spans = np.reshape(units["obs_intervals"][unit], (-1, 2))
            # The latest end of any interval that has begun by each trial's start.
            spans = np.vstack([[-np.inf, -np.inf], spans[np.argsort(spans[:, 0])]])
            begun = np.searchsorted(spans[:, 0], starts + TOLERANCE_S) - 1
            rate[np.maximum.accumulate(spans[:, 1])[begun] < edges[1]] = np.nan
    return rates


def sum_units(values: np.ndarray, column_of: np.ndarray) -> np.ndarray:
    order = np.argsort(column_of, kind="stable")
    firsts = np.unique(column_of[order], return_index=True)[1]
    return np.add.reduceat(values[order], firsts, dtype=float)


@dataclass(frozen=True)
class BinnedRates:
    """`(column, event, bin)` in spikes a second."""

    counts: h5py.Dataset
    column_of: np.ndarray
    bin_s: float
    dtype = np.dtype(float)

    @property
    def shape(self) -> tuple[int, ...]:
        return (int(self.column_of.max()) + 1, *self.counts.shape[1:])

    def __getitem__(self, where: tuple[slice, ...]) -> np.ndarray:
        return sum_units(self.counts[:, *where[1:]], self.column_of)[where[0]] / self.bin_s
