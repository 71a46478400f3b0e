"""Find an NWB file's responses, trials and electrodes."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pynwb
from pynwb.core import DynamicTable
from pynwb.ecephys import ElectricalSeries, SpikeEventSeries

from topojax.data.responses.nwb.signals import (
    TOLERANCE_S,
    BinnedRates,
    SeriesMeans,
    spike_rates,
    sum_units,
)
from topojax.data.responses.options import ReadOptions
from topojax.data.responses.stack import Labels, Stack
from topojax_hardware import InputError
from topojax_hardware.checks import listed

CACHE_BYTES = 2**28
"""Neighbouring trials share compressed chunks, which a small cache would unpack anew."""
MAX_ACTIVITY_HZ = 5000
SPENT = ("onset", "window_ms")


@contextmanager
def open_stack(path: Path, options: ReadOptions) -> Iterator[Stack]:
    options.refuse("an NWB file states its axes and times", "axes", "times_ms")
    with (
        h5py.File(path, "r", rdcc_nbytes=CACHE_BYTES) as file,
        pynwb.NWBHDF5IO(file=file, mode="r", load_namespaces=True) as io,
    ):
        nwb = io.read()
        source = _source(nwb, options.variable)
        if _is_binned(source):
            options.refuse("binned spikes are already aligned", "onset")
            yield _binned(nwb, source)
            return
        trials = _labels(_trials(nwb))
        starts, stops = _windows(nwb, trials, options)
        if isinstance(source, ElectricalSeries):
            data: Any = SeriesMeans.of(source, starts, stops)
            columns = _electrodes(source.electrodes.table, np.sort(source.electrodes.data[:]))
        else:
            column_of, columns = _unit_columns(source, np.arange(len(source)))
            data = sum_units(spike_rates(source, starts, stops), column_of).T
        labels = _joined(columns, trials)
        yield Stack(data=data, axes=("presentation", "channel"), labels=labels, spent=SPENT)


def _source(nwb: pynwb.NWBFile, asked: str | None) -> Any:
    def path(item: Any) -> str:
        if item.parent is nwb:
            return f"acquisition/{item.name}" if item.name in nwb.acquisition else item.name
        return f"{path(item.parent)}/{item.name}"

    sources = {
        path(item): item
        for item in nwb.objects.values()
        if _is_binned(item)
        or (isinstance(item, ElectricalSeries) and not isinstance(item, SpikeEventSeries))
        or (item is nwb.units and "spike_times" in item.colnames)
    }
    if not sources:
        raise InputError("it has no spike times, ElectricalSeries or binned spikes. Add one.")
    ending = f"/{asked}".casefold() if asked else ""
    found = [item for name, item in sources.items() if f"/{name}".casefold().endswith(ending)]
    if len(found) != 1:
        raise InputError(f"it holds {listed(sorted(sources))}. Pick one with --series.")
    if asked is None and (rate := getattr(found[0], "rate", None) or 0) > MAX_ACTIVITY_HZ:
        raise InputError(
            f"{found[0].name} is sampled at {rate:g} Hz, like raw voltage, whose mean is no "
            f"response. If it is an envelope, give --series {found[0].name}."
        )
    return found[0]


def _is_binned(item: Any) -> bool:
    return getattr(item, "neurodata_type", None) == "BinnedAlignedSpikes"


def _trials(nwb: pynwb.NWBFile) -> DynamicTable:
    if nwb.trials is None or not len(nwb.trials):
        raise InputError("it has no trials. Add one a presentation, with a stimulus_id column.")
    return nwb.trials


def _labels(table: DynamicTable, rows: Any = slice(None)) -> Labels:
    """A table's plain columns. Rows are picked in memory: HDF5 cannot read them out of order."""
    names = [name for name in table.colnames if _is_plain(table[name]) and name != "group"]
    return Labels(names, lambda name: np.asarray(table[name].data[:])[rows])


def _is_plain(column: Any) -> bool:
    return not hasattr(column, "target")  # a ragged column comes as its index


def _joined(*parts: Labels) -> Labels:
    owner = {name: part for part in reversed(parts) for name in part.names}
    return Labels(owner, lambda name: owner[name].load(name))


def _electrodes(table: DynamicTable, rows: np.ndarray) -> Labels:
    made = {
        "id": table.id.data[:][rows],
        "group": np.array([group.name for group in table["group"].data[:]])[rows],
        "electrode": [f"electrode {number}" for number in table.id.data[:][rows]],
    }
    return _joined(_labels(table, rows), Labels.of(made))


def _windows(nwb: pynwb.NWBFile, trials: Labels, options: ReadOptions) -> tuple[np.ndarray, ...]:
    """Each trial's start and stop in seconds; NaN where the file marks that time as invalid."""
    starts = trials.vector(options.onset or "start_time").astype(float)
    stops = trials.vector("stop_time").astype(float)
    if options.window_ms is not None:
        starts, stops = (starts + edge_ms / 1000 for edge_ms in options.window_ms)
    if (empty := stops <= starts).any():
        raise InputError(f"trial {empty.argmax() + 1} has no length. Give --window-ms 75,175.")
    invalid = np.isnan(starts + stops)
    if (marked := nwb.invalid_times) is not None:
        for start, stop in zip(marked["start_time"][:], marked["stop_time"][:], strict=True):
            invalid |= (starts < stop) & (stops > start)
    return np.where(invalid, np.nan, starts), np.where(invalid, np.nan, stops)


def _unit_columns(units: DynamicTable, rows: np.ndarray) -> tuple[np.ndarray, Labels]:
    """Each unit's column, and the columns' labels. The units of one electrode share a column."""
    if "electrodes" in units.colnames:
        column = units["electrodes"]
        region = getattr(column, "target", column)
        if _is_plain(column) or np.array_equal(column.data[:], np.arange(len(units)) + 1):
            electrodes, first, column_of = np.unique(
                region.data[:][rows], return_index=True, return_inverse=True
            )
            own = _labels(units, rows[first])
            return column_of, _joined(_electrodes(region.table, electrodes), own)
    names = Labels.of({"unit": [f"unit {number}" for number in units.id.data[:][rows]]})
    return np.arange(len(rows)), _joined(_labels(units, rows), names)


def _binned(nwb: pynwb.NWBFile, binned: Any) -> Stack:
    unit_count, _, bin_count = binned.data.shape
    width_ms, offset_ms = binned.bin_width_in_ms, binned.event_to_bin_offset_in_ms or 0.0
    edges = offset_ms + width_ms * np.arange(bin_count + 1)
    made = {"time_bin_start": edges[:-1], "time_bin_end": edges[1:]}
    column_of, parts = np.arange(unit_count), []
    if (region := binned.units_region) is not None:
        if len(region.data) != unit_count:
            raise InputError(
                f"{binned.name} has the shape {binned.data.shape} for {len(region.data)} units. "
                "Save it as unit by event by bin."
            )
        column_of, columns = _unit_columns(region.table, region.data[:])
        parts.append(columns)
    if binned.condition_indices is not None:
        indices = binned.condition_indices[:]
        if binned.condition_labels is None:
            made["condition_number"] = indices + 1
        else:
            made["stimulus"] = np.asarray(binned.condition_labels[:])[indices]
    if nwb.trials is not None and (rows := _trial_of(nwb.trials, binned)) is not None:
        parts.append(_labels(nwb.trials, rows))
    return Stack(
        data=BinnedRates(binned.data, column_of, width_ms / 1000),
        axes=("channel", "presentation", "time"),
        labels=_joined(Labels.of(made), *parts),
    )


def _trial_of(trials: DynamicTable, binned: Any) -> np.ndarray | None:
    """The trial that each event falls in, if each has one of its own."""
    starts, stops = trials["start_time"][:], trials["stop_time"][:]
    events, order = binned.event_timestamps[:], np.argsort(starts)
    rows = order[np.searchsorted(starts[order], events + TOLERANCE_S) - 1]
    inside = (starts[rows] < events + TOLERANCE_S) & (events <= stops[rows])
    return rows if inside.all() and len(set(rows)) == len(rows) else None
