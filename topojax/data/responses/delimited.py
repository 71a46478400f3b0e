"""CSV: wide, with a column a channel, or long, with a row a value."""

import csv
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import numpy as np

from topojax.data.recording import Recording, occurrences
from topojax.data.responses.columns import CHANNEL_NAME
from topojax.data.responses.options import ReadOptions
from topojax.data.responses.stack import (
    CHANNEL,
    COLUMN_NAME,
    GROUP,
    IMAGE_NUMBER,
    REPETITION,
    RESPONSE,
    STIMULUS,
    Labels,
    Stack,
    check_size,
    natural_codes,
    variables_of,
)
from topojax_hardware import InputError
from topojax_hardware.checks import listed
from topojax_hardware.tables import (
    MAX_BYTES,
    MAX_TITLE_ROWS,
    MISSING,
    UNNAMED,
    Table,
    escaped,
    read_table,
    text_lines,
    unescaped,
)

TRIAL_FACTS = ("trial", "trial_id", "presentation", "block", "session", "day", "date", "time")
"""Columns of a wide table that are never responses."""
SUMMARIES = ("total", "sum", "mean", "average")
RESERVED = (*STIMULUS, *IMAGE_NUMBER, *REPETITION, *TRIAL_FACTS)


@contextmanager
def open_stack(path: Path, options: ReadOptions) -> Iterator[Stack]:
    options.refuse("a table's header says what its rows and columns are", "axes")
    asked = options.stimulus or options.image_number
    names = (asked,) if asked else (*STIMULUS, *IMAGE_NUMBER)
    # The images' column tells the header from a title. Failing that, a name such as ch7 does.
    head = "".join(islice(text_lines(path, MAX_BYTES), MAX_TITLE_ROWS))
    cells = dict.fromkeys(cell.strip(' "') for cell in re.split(r"[,;\t\r\n]", head))
    channels = tuple(cell for cell in cells if cell[:1].isalpha() and CHANNEL_NAME.fullmatch(cell))
    marks = names if asked or Labels.of(cells).find(*names) else channels
    table = read_table(path, [marks] if marks else ())
    if not len(table):
        raise InputError("it has a header and no rows. Copy or save it again.")
    image = table.find(*names)
    if image and table.texts(image)[-1].lower() in SUMMARIES:
        raise table.error(len(table) - 1, image, "Remove this row, which sums up the others.")
    if options.variable or table.find(*RESPONSE, *CHANNEL):
        yield _long(table, options, image)
    else:
        yield _wide(table, image)


def _wide(table: Table, image: str | None) -> Stack:
    facts = {image, UNNAMED, *map(table.find, RESERVED)}
    others = [name for name in table.names if name not in facts]
    if any(re.fullmatch(r"[-+]\d+|[-+]?\d*[.,]\d+(e[-+]?\d+)?", name, re.I) for name in others):
        raise InputError("its first row holds values. Add a header, such as stimulus_id,ch1,ch2.")
    columns = [name for name in others if CHANNEL_NAME.fullmatch(name)] or others
    if image is None:
        unknown = sorted(set(others) - set(columns))
        unknown += [UNNAMED] * (UNNAMED in table.names and not _counts_rows(table, UNNAMED))
        unknown += [name for name in columns if _is_text(table.texts(name)[0])]
        if unknown:
            raise InputError(
                f"it has no stimulus_id column, and {unknown[0]!r} is no channel. If that names "
                f"the images, give --stimulus '{unknown[0]}'. If not, remove it."
            )
    if not columns:
        raise InputError(f"it has only {listed(table.names)}. Add a column for each channel.")
    check_size("it", (len(table), len(columns)), "Save one array a file.")
    data = np.empty((len(columns), len(table)))
    for values, name in zip(data, columns, strict=True):
        values[:] = table.numbers(name)
    labels = {name: _texts(table, name) for name in (image, table.find(*REPETITION)) if name}
    return Stack(
        data=data.T,
        axes=("presentation" if image or table.find(*REPETITION) else "image", "channel"),
        labels=Labels.of(labels | {"channel": list(map(unescaped, columns))}),
    )


def _long(table: Table, options: ReadOptions, image: str | None) -> Stack:
    asked = [options.channels] if isinstance(options.channels, str) else []
    channel = table.find(*asked, *CHANNEL, *COLUMN_NAME)
    response = options.variable or table.find(*RESPONSE)
    if image is None or channel is None or response is None:
        raise InputError(
            f"its columns are {listed(table.names)}. A table with a row a value needs stimulus_id, "
            "channel and response; give other names with --stimulus, --channels and --variable. "
            "Or give a row a presentation and a column a channel."
        )
    group, repetition = table.find(*GROUP), table.find(*REPETITION)
    if repetition is None:
        repetition = table.find("trial", "trial_id", "presentation")
    column = _codes(table, group, channel)
    row = _codes(table, image, repetition)
    earlier = occurrences(row * (column.max() + 1) + column)
    if repetition is None:
        _check_even(table, image, row, column)
        row = np.unique(row * (earlier.max() + 1) + earlier, return_inverse=True)[1]
    elif earlier.any():
        remedy = f"An earlier row has the same {image}, {repetition} and {channel}. Keep one."
        raise table.error(int(earlier.argmax()), image, remedy)
    shape = (row.max() + 1, column.max() + 1)
    check_size("it", shape, "Check its channel column.")
    data = np.full(shape, np.nan)
    data[row, column] = table.numbers(response)
    first_rows, first_columns = (np.unique(each, return_index=True)[1] for each in (row, column))
    labels = {image: _texts(table, image)[first_rows]}
    labels |= {name: _texts(table, name)[first_columns] for name in (group, channel) if name}
    for name in filter(None, map(table.find, ("x_mm", "y_mm"))):
        labels[name] = np.array(table.numbers(name))[first_columns]
    return Stack(data=data, axes=("presentation", "channel"), labels=Labels.of(labels))


def _check_even(table: Table, image: str, row: np.ndarray, column: np.ndarray) -> None:
    """Without a repetition column, repeats line up only if every channel has as many."""
    width = column.max() + 1
    cells, counts = np.unique(row * width + column, return_counts=True)
    if len(uneven := np.flatnonzero((np.diff(cells // width) == 0) & (np.diff(counts) != 0))):
        remedy = "Its channels have unequal numbers of rows. Add a repetition column."
        raise table.error(int(np.argmax(row == cells[uneven[0]] // width)), image, remedy)


def _codes(table: Table, *names: str | None) -> np.ndarray:
    """For each row, the place of its values in these columns among all that occur."""
    codes = np.zeros(len(table), np.int64)
    for name in filter(None, names):
        distinct, places = natural_codes(words := np.array(table.texts(name), object))
        if "" in distinct:
            raise table.error(list(words).index(""), name, "Fill it in.")
        codes = codes * len(distinct) + places
    return np.unique(codes, return_inverse=True)[1]


def _counts_rows(table: Table, name: str) -> bool:
    """The index that pandas and R write."""
    counts = [str(number) for number in range(len(table) + 1)]
    return table.texts(name) in (counts[:-1], counts[1:])


def _is_text(cell: str) -> bool:
    return cell[:1].isalpha() and cell.lower() not in (*MISSING, "inf")


def _texts(table: Table, name: str) -> np.ndarray:
    return np.array(list(map(unescaped, table.texts(name))), object)


def write_csv(path: Path, recording: Recording) -> None:
    variables = variables_of(recording)
    image = "stimulus_id" if recording.image_ids else "image_number"
    header = [f"ch{channel}" for channel in recording.channels or ()]
    if not header:  # a bare name such as "7" or "day" would read back as something else
        names = recording.column_names or ("",) * recording.responses.shape[1]
        header = [f"column {k + 1} {name}".strip() for k, name in enumerate(names)]
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow((image, "repetition", *header))
        rows = zip(variables[image], variables["repetition"], variables["responses"], strict=True)
        for name, repetition, values in rows:
            # Nine digits give a float32 back exactly.
            cells = (f"{value:.9g}" for value in values.tolist())
            writer.writerow((escaped(str(name)), repetition, *cells))
