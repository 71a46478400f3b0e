"""MWorks event files: an SQLite table of (code, time, data), where data may be msgpack."""

import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

import msgpack

from topojax.data.trial_formats import present, unreadable_as
from topojax_hardware import InputError
from topojax_hardware.tables import Table

CODEC = 0
DEFLATED_TEXT, DEFLATED_EVENTS = 1, 2
MAX_EVENT_BYTES = 2**24
MAX_VALUE_BYTES = 2**12
"""Of an event of a trial's variable, which is a number or a name."""
MAX_ANNOUNCEMENTS = 20
USUAL_TRIAL_END = "trial_end"


def read_mwk2(
    path: Path, required: Sequence[str], optional: Sequence[str], trial_end: str | None, choice: str
) -> Table:
    """The variables' values at the end of each trial.

    A variable keeps its value from trial to trial, as in MWorks. Only `choice` does not, so that
    a trial without an answer cannot inherit the one before it.
    """
    address = f"{path.resolve().as_uri()}?mode=ro"
    with (
        unreadable_as(path, "an MWorks event file"),
        closing(sqlite3.connect(address, uri=True)) as database,
    ):
        codes = _codec(database, path)
        names = present(list(codes), str(path), required, optional)
        marker, answer = (
            present(list(codes), f"{path} ({option})", [name], [])[0]
            for option, name in (
                ("--trial-end", trial_end or USUAL_TRIAL_END),
                ("--choice", choice),
            )
        )
        wanted = {codes[name]: name for name in (*names, marker)}
        # Among events of the same microsecond, the trial's end comes last.
        query = (
            f"SELECT code, data FROM events WHERE code IN ({', '.join('?' * len(wanted))}) "
            "ORDER BY time, code = ?"
        )
        events = (
            (wanted[code], value)
            for code, data in database.execute(query, (*wanted, codes[marker]))
            for value in _values(data, MAX_VALUE_BYTES)
        )
        rows = _trial_rows(events, names, marker, answer, path)
        return Table.from_rows(chain([names], rows), str(path), required)


def _codec(database: sqlite3.Connection, path: Path) -> dict[str, int]:
    """Each variable's code."""
    kind = database.execute("SELECT type FROM sqlite_master WHERE name = 'events'").fetchone()
    if kind != ("table",):
        raise ValueError("it has no table of events")
    codecs = {
        tuple(sorted((entry["tagname"], code) for code, entry in codec.items()))
        for (data,) in database.execute("SELECT data FROM events WHERE code = ?", (CODEC,))
        for codec in _values(data, MAX_EVENT_BYTES)
    }
    if len(codecs) != 1:
        raise InputError(
            f"{path} has {len(codecs)} different lists of variables. Give one experiment a file."
        )
    return dict(codecs.pop())


def _trial_rows(
    events: Iterator[tuple[str, Any]], names: list[str], marker: str, answer: str, path: Path
) -> Iterator[list[object]]:
    # MWorks announces every variable again when a file opens and when a run starts or stops. So
    # the marker's first value is no trial, and nor is a repeated one.
    state: dict[str, Any] = {}
    ends = repeats = 0
    for name, value in events:
        before, state[name] = state.get(name), value
        if name != marker:
            continue
        if value and before not in (None, value):
            ends += 1
            yield [state.get(each) for each in names]
        repeats += bool(value) and before == value
        if value or before in (None, value):
            state.pop(answer, None)
    if not ends or repeats > max(ends, MAX_ANNOUNCEMENTS):
        raise InputError(
            f"In {path}, {marker} marks {ends} trials, and keeps its value {repeats} times. Give "
            "--trial-end a variable that counts finished trials, or goes from 0 to 1 at each end."
        )


def _values(data: Any, max_bytes: int) -> Iterator[Any]:
    """The events of one row."""
    if not isinstance(data, bytes):
        yield data
        return
    for value in _unpacked(data):
        if not isinstance(value, msgpack.ExtType):
            yield value
        elif value.code == DEFLATED_TEXT:
            yield _inflated(value.data, max_bytes).decode()
        elif value.code == DEFLATED_EVENTS:
            yield from _unpacked(_inflated(value.data, max_bytes))
        else:
            raise ValueError(f"an event has the unknown msgpack extension {value.code}")


def _unpacked(data: bytes) -> Iterator[Any]:
    unpacker = msgpack.Unpacker(strict_map_key=False, max_buffer_size=MAX_EVENT_BYTES)
    unpacker.feed(data)
    while unpacker.tell() < len(data):  # iterating would drop a cut-off event without a word
        yield unpacker.unpack()


def _inflated(data: bytes, max_bytes: int) -> bytes:
    inflater = zlib.decompressobj(wbits=-15)
    inflated = inflater.decompress(data, max_bytes)
    if not inflater.eof:
        raise ValueError(f"an event is cut short, or unpacks to more than {max_bytes:,} bytes")
    return inflated
