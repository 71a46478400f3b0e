"""Which columns are kept, and each one's channel."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from topojax.data.recording import occurrences, ranges
from topojax.data.responses.options import Numbers, ReadOptions, parse_ranges
from topojax.data.responses.stack import (
    CHANNEL,
    COLUMN_NAME,
    GROUP,
    Labels,
    reading,
    texts,
    whole_numbers,
)
from topojax_hardware import InputError
from topojax_hardware.checks import listed
from topojax_hardware.tables import read_table, text_lines

CHANNEL_NAME = re.compile(r"(?:(?:ch|chan|channel)[\s_.-]*)?(\d{1,9})(?:\.0*)?", re.IGNORECASE)
LIST_FILE = re.compile(r"(.+\.(?:mat|npy|npz|csv|tsv|txt))(?::(.+))?", re.IGNORECASE)
MAX_LIST_BYTES = 10**7


@dataclass(frozen=True)
class Columns:
    index: np.ndarray
    """The file's columns to keep, in the order of their channels where those are known."""
    channels: tuple[int, ...] | None
    names: tuple[str, ...] | None
    positions_mm: np.ndarray | None


def choose_columns(labels: Labels, options: ReadOptions, width: int) -> Columns:
    groups = labels.fitting(GROUP, width)
    groups = np.full(width, "") if groups is None else texts(groups)
    index = np.arange(width)
    if options.group is not None:
        index = np.flatnonzero(groups == options.group)
        if not len(index):
            known = listed(sorted(set(groups) - {""}))
            raise InputError(f"--group is {options.group!r}, and as arrays it names {known}.")
    channels = _channels(labels, options, index, width)
    if channels is not None and (twice := channels[occurrences(channels) > 0]).size:
        arrays = set(groups[index[channels == twice[0]]])
        raise InputError(
            f"channel {twice[0]} is on the arrays {listed(sorted(arrays))}. Pick one with --group."
            if len(arrays) > 1
            else f"two columns are channel {twice[0]}. Give each column its own channel."
        )
    if options.take is not None:
        held = np.arange(len(index)) + 1 if channels is None else channels
        index, channels = _take(options.take, index, held)
    if channels is None:
        names = labels.fitting((*CHANNEL, *COLUMN_NAME), width)
        named = None if names is None else tuple(texts(names)[index])
        return Columns(index, None, named, _positions_mm(labels, width, index))
    index, numbers = index[np.argsort(channels)], tuple(sorted(channels.tolist()))
    return Columns(index, numbers, None, _positions_mm(labels, width, index))


def _channels(
    labels: Labels, options: ReadOptions, index: np.ndarray, width: int
) -> np.ndarray | None:
    if options.reorder is not None:
        columns = _numbers("--reorder", options.reorder, labels)
        if not np.array_equal(np.sort(columns), np.arange(len(index)) + 1):
            raise InputError(
                f"--reorder has {len(columns):,} numbers, {ranges(columns)}. Give each of the "
                f"columns 1-{len(index)} once."
            )
        return np.argsort(columns) + 1
    if options.channels is not None:
        channels = _numbers("--channels", options.channels, labels)
        if len(channels) not in (width, len(index)):
            raise InputError(
                f"--channels has {len(channels):,} numbers for {len(index):,} columns. Give one "
                "for each, or keep some of the columns with --take."
            )
        return channels[index] if len(channels) == width else channels
    stated = labels.first(CHANNEL, width, "columns")
    if stated is None or not any(map(CHANNEL_NAME.fullmatch, texts(stated[index]))):
        return None
    return _channel_numbers(stated[index], "channel")


def _channel_numbers(values: np.ndarray, name: str) -> np.ndarray:
    bare = [match[1] if (match := CHANNEL_NAME.fullmatch(word)) else word for word in texts(values)]
    return whole_numbers(np.array(bare, object), name)


def _take(take: Numbers, index: np.ndarray, held: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    wanted = _numbers("--take", take, Labels.of({}))
    number = {channel: place + 1 for place, channel in enumerate(wanted.tolist())}
    kept = np.isin(held, wanted)
    # A gap is a channel that the lab left out. A range that is mostly gap is a mistake.
    if len(number) < len(wanted) or 2 * kept.sum() <= len(wanted) or _overruns(wanted, held):
        raise InputError(
            f"--take is {ranges(wanted)}, and it has {ranges(held)}. Give some of those, each once."
        )
    return index[kept], np.array([number[channel] for channel in held[kept].tolist()])


def _overruns(wanted: np.ndarray, held: np.ndarray) -> bool:
    """Past either end of a file that has no gaps."""
    return np.ptp(held) + 1 == len(held) and not np.isin(wanted, held).all()


def _numbers(option: str, given: Numbers, labels: Labels) -> np.ndarray:
    if not isinstance(given, str | os.PathLike):
        values = np.asarray(given).ravel()
    elif match := LIST_FILE.fullmatch(text := os.fspath(given).strip()):
        with reading(Path(match[1])):
            values = _from_file(option, Path(match[1]), match[2])
    elif re.match(r"[^\W\d]", text):
        values = labels.vector(text)
    else:
        values = np.array(parse_ranges(option, text))
    if not len(values):
        raise InputError(f"{option} is empty. Give numbers, as in 1-96.")
    return _channel_numbers(values, option)


def _from_file(option: str, path: Path, name: str | None) -> np.ndarray:
    from topojax.data.responses import arrays, matlab

    if path.suffix.lower() not in (".mat", ".npy", ".npz"):
        if name is not None:
            return np.array(read_table(path, [name], MAX_LIST_BYTES).texts(name))
        bare = (line.strip().strip('\t ,;"') for line in text_lines(path, MAX_LIST_BYTES))
        lines = list(filter(None, bare))
        if lines and Labels.of({lines[0]: None}).find(*CHANNEL) and option == "--channels":
            del lines[0]
        rows = [np.array(parse_ranges(option, line)) for line in lines]
        if len(rows) > 1 and any(len(row) > 1 for row in rows):
            raise InputError(f"{option} takes one row or one column of numbers, or FILE:COLUMN.")
        return np.concatenate(rows) if rows else np.array([])
    with (matlab if path.suffix.lower() == ".mat" else arrays).open_labels(path) as labels:
        if name is None and len(labels.names) != 1:
            raise InputError(f"it has {listed(labels.names)}. Give {option} {path}:NAME.")
        if name is None and option == "--channels" and labels.find("mapping"):
            raise InputError(
                f"a `mapping` can run either way. If data(mapping, :) is in the channels' order, "
                f"give --reorder {path}. If entry k is the channel of column k, give "
                f"--channels {path}:mapping."
            )
        return labels.vector(name or next(iter(labels.names)))


def _positions_mm(labels: Labels, width: int, index: np.ndarray) -> np.ndarray | None:
    for names, mm_per_unit in ((("x_mm", "y_mm"), 1.0), (("rel_x", "rel_y"), 1e-3)):
        if all(map(labels.find, names)):
            columns = [labels.vector(name, width, "columns")[index] for name in names]
            positions_mm = np.stack(columns, axis=1).astype(float) * mm_per_unit
            known = positions_mm[np.isfinite(positions_mm).all(axis=1)]
            # No array is under 20 µm wide: these are placeholders, or are in another unit.
            if len(known) and np.ptp(known, axis=0).max() >= 0.02:
                return positions_mm
    return None
