"""Delimited text as people and spreadsheets save it. Every table is read here."""

import csv
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Self

from topojax_hardware.checks import listed
from topojax_hardware.errors import InputError
from topojax_hardware.files import PathLike

Required = Sequence[str | tuple[str, ...]]
"""Columns that a header must hold. A tuple gives other names for one column."""
Row = tuple[int, list[str]]
"""A line's number and its cells."""

MAX_BYTES = 2 * 10**9
MAX_TITLE_ROWS = 200
UNNAMED = "(unnamed)"
MISSING = frozenset({"", "na", "nan", "n/a", "#n/a", "<na>"})
FLAGS = {
    **dict.fromkeys(("1", "true", "yes"), True),
    **dict.fromkeys(("0", "false", "no"), False),
    **dict.fromkeys(MISSING),
}
WHOLE = re.compile(r"(?<=\d)([.,]0+)?(e[-+]?0+)?\Z")
"""What a format for numbers puts after a whole one, as in 1,00, 1.000e+00 or 1E+00."""

# A column is kept as a few long strings, with this between the cells. A string for each cell
# would take ten times the memory of the file.
BETWEEN = "\0"
ROWS_A_BLOCK = 128
FORMULA = ("-", "=", "+", "@", "'")
"""A spreadsheet runs a cell that starts with one of these, unless an apostrophe is before it."""


class NoHeaderError(InputError):
    """No row has the required columns."""


class Table:
    """Named columns of equal length. Names match whatever their case, spaces and hyphens."""

    def __init__(
        self,
        rows: Iterator[Row],
        source: str,
        required: Required,
        separator: str = "",
        pad: bool = False,
    ) -> None:
        head = list(islice(rows, MAX_TITLE_ROWS))
        start = _header_index([cells for _, cells in head], required)
        if start is None:
            raise NoHeaderError(_no_header(source, [cells for _, cells in head], required))
        line, header = head[start]
        header = header[: max(index for index, name in enumerate(header) if name.strip()) + 1]
        self.source, self._separator, self._pad = source, separator, pad
        self.lines: list[int] = []
        """Each row's line in the file, from 1."""
        columns = self._columns(chain(head[start + 1 :], rows), len(header))
        self._names: dict[str, str] = {}
        self._blocks: dict[str, list[str]] = {}
        for name, blocks in zip(map(str.strip, header), columns, strict=True):
            if name or any(block.replace(BETWEEN, "").strip() for block in blocks):
                name = name or UNNAMED
                if column_key(name) in self._names:
                    raise InputError(
                        f"{source}, line {line}: two columns are called {name!r}. "
                        "Give each a name of its own."
                    )
                self._names[column_key(name)], self._blocks[name] = name, blocks
        self.names = tuple(self._blocks)

    @classmethod
    def from_rows(
        cls, rows: Iterable[Iterable[object]], source: str, required: Required = ()
    ) -> Self:
        """From cells that are text, numbers, bools or None, with the header among the rows."""
        texts = (["" if cell is None else str(cell) for cell in row] for row in rows)
        return cls(enumerate(texts, 1), source, required)

    def __len__(self) -> int:
        return len(self.lines)

    def find(self, *names: str) -> str | None:
        """The first of these columns that the table has, as its header spells it."""
        return next(
            (self._names[key] for key in map(column_key, names) if key in self._names), None
        )

    def texts(self, name: str) -> list[str]:
        return list(map(str.strip, self._cells(self._joined(name))))

    def numbers(self, name: str) -> list[float]:
        """NaN where a value is missing."""
        text = self._joined(name).replace("−", "-")
        self._check_decimal_mark(name, text)
        # float() takes "1_000", which in a table is a name.
        cells = self._cells(text.replace(",", ".").replace("_", "?"))
        try:
            values = list(map(float, cells))
        except ValueError:
            values = list(map(_number, cells))
        if any(map(math.isinf, values)):
            raise self.error(
                list(map(math.isinf, values)).index(True),
                name,
                "Give a finite number with no unit or thousands separator, or leave it blank.",
            )
        return values

    def integers(self, name: str) -> list[int]:
        values = self.numbers(name)
        for row, value in enumerate(values):
            if not value.is_integer() or abs(value) >= 1e15:
                raise self.error(row, name, "Give a whole number of at most 15 digits.")
        return list(map(int, values))

    def flags(self, name: str) -> list[bool | None]:
        """None where a value is missing."""
        words = list(map(str.lower, self.texts(name)))
        meanings = {}
        for word in dict.fromkeys(words):
            if (plain := WHOLE.sub("", word)) not in FLAGS:
                remedy = "Give 1 or 0, TRUE or FALSE, or yes or no."
                raise self.error(words.index(word), name, remedy)
            meanings[word] = FLAGS[plain]
        return [meanings[word] for word in words]

    def split(self, line: str) -> list[str]:
        """The cells of one more line, in this table's format."""
        return next(_rows([line], self._separator, self.source, strict=False))[1]

    def error(self, row: int, name: str, remedy: str) -> InputError:
        """An error that names one cell's line, column and value."""
        value = self.texts(name)[row]
        shown = repr(value[:80]) if value else "blank"
        return InputError(
            f"{self.source}, line {self.lines[row]}: {self.find(name)} is {shown}. {remedy}"
        )

    def _columns(self, rows: Iterator[Row], width: int) -> list[list[str]]:
        columns: list[list[str]] = [[] for _ in range(width)]
        filled = self._data_rows(rows, width)
        while block := list(islice(filled, ROWS_A_BLOCK)):
            for column, cells in zip(columns, zip(*block, strict=False), strict=False):
                column.append(BETWEEN.join(cells))
                if column[-1].count(BETWEEN) >= len(block):
                    raise InputError(_not_text(self.source))
        return columns

    def _data_rows(self, rows: Iterator[Row], width: int) -> Iterator[list[str]]:
        for line, cells in rows:
            if not any(map(str.strip, cells)):
                continue
            if self._pad:
                cells += [""] * (width - len(cells))
            if len(cells) != width and (len(cells) < width or "".join(cells[width:]).strip()):
                raise InputError(
                    f"{self.source}, line {line}: the row has {len(cells)} cells, and the header "
                    f"names {width}. Give one cell a column, with quotes round any that holds "
                    "the separator, and keep notes above the header."
                )
            self.lines.append(line)
            yield cells

    def _joined(self, name: str) -> str:
        if (found := self.find(name)) is None:
            raise InputError(
                f"{self.source} has no column {name!r}. "
                f"Its columns are {listed(self.names, quoted=True)}."
            )
        return BETWEEN.join(self._blocks[found])

    def _cells(self, text: str) -> list[str]:
        return text.split(BETWEEN) if self.lines else []

    def _check_decimal_mark(self, name: str, text: str) -> None:
        """Take 1,234 or 1.234 as a fraction only where other values show that it is one."""
        marks = [mark for mark in ",." if mark in text]
        if not marks or (
            len(marks) == 1 and (_has_fraction(text, marks[0]) or marks[0] == self._decimal_mark)
        ):
            return
        grouped = re.search(r"[.,]\d+[.,]", text)  # as in 1.031,5, which `numbers` then names
        row = text.count(BETWEEN, 0, grouped.start() if grouped else text.index(marks[0]))
        if math.isfinite(_number(self._cells(text)[row].replace(",", "."))):
            raise self.error(
                row,
                name,
                f"The table does not show whether {marks[0]!r} marks decimals or thousands. "
                "Write all its numbers with a decimal point and no thousands separator.",
            )

    @cached_property
    def _decimal_mark(self) -> str | None:
        blocks = list(chain.from_iterable(self._blocks.values()))
        commas, points = (any(_has_fraction(block, mark) for block in blocks) for mark in ",.")
        if points or commas:
            return "." if points else ","
        # Spreadsheets save semicolons in the countries where a point groups thousands.
        return None if self._separator == ";" else "."


def read_table(path: PathLike, required: Required = (), max_bytes: int = MAX_BYTES) -> Table:
    """A file with commas, semicolons or tabs. Its header is the first row with `required`."""
    return parse_table(text_lines(path, max_bytes), str(path), required)


def parse_table(text: Iterable[str], source: str, required: Required, pad: bool = False) -> Table:
    """`read_table` for lines. With `pad`, a row may leave out the blank cells at its end."""
    lines = iter(text)
    head = list(islice(lines, MAX_TITLE_ROWS))
    stated = re.match(r'"?sep=(.)"?\s*$', head[0], re.IGNORECASE) if head else None
    if stated:
        head[0] = ""
    separator = stated[1] if stated else max(",\t;", key=lambda each: _fit(head, each, required))
    return Table(_rows(chain(head, lines), separator, source), source, required, separator, pad)


def text_lines(path: PathLike, max_bytes: int) -> Iterator[str]:
    """The lines of a UTF-8 file."""
    try:
        if (size := Path(path).stat().st_size) > max_bytes:
            raise InputError(f"{path} has {size:,} bytes. Give a file of at most {max_bytes:,}.")
        with Path(path).open(encoding="utf-8-sig", newline="") as file:
            yield from file
    except UnicodeDecodeError:
        raise InputError(_not_text(path)) from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def column_key(name: str) -> str:
    """The same for "x_mm", "X.mm", "xMm" and "x (mm)". "1_2", "12" and "-12" all differ."""
    parted = re.sub(r"[\s_.()\[\]-]+", "_", name.casefold())
    sign = "-" if re.match(r"\s*-[\d.]", name) else ""
    return sign + re.sub(r"(?<!\d)_|_(?!\d)", "", parted)


def same_name(name: str) -> str:
    """What is left of a site's or an array's name, whatever a spreadsheet or a typist did to it."""
    return unicodedata.normalize("NFKC", name).strip().casefold().removesuffix(".0")


def escaped(text: str) -> str:
    """A cell that a spreadsheet shows as text, and does not run as a formula."""
    return "'" * text.startswith(FORMULA) + text


def unescaped(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and cell.startswith(FORMULA, 1) else cell


def _rows(lines: Iterable[str], separator: str, source: str, strict: bool = True) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{source}, line {line}: {error}. Close each quote at the end of its cell."
        ) from None


def _fit(head: list[str], separator: str, required: Required) -> tuple[int, ...]:
    """How well a separator suits the first lines: it should give an early, wide header."""
    try:
        rows = [cells for _, cells in _rows(head, separator, "", strict=False)]
    except InputError:  # with the wrong separator, a wide row is one cell that is too long
        return (-1,)
    start = _header_index(rows, required)
    if start is None:
        return (0, len(_likeliest_header(rows, required)))
    return (1, len(rows[start]) > 1, -start, len(rows[start]))


def _header_index(rows: list[list[str]], required: Required) -> int | None:
    if required:
        return next((index for index, row in enumerate(rows) if not _lacks(row, required)), None)
    # With nothing to look for, a title is told by its single cell.
    widths = [min(len(_filled(row)), 2) for row in rows]
    return widths.index(max(widths)) if any(widths) else None


def _lacks(row: list[str], required: Required) -> list[tuple[str, ...]]:
    keys = set(map(column_key, row))
    choices = ((names,) if isinstance(names, str) else names for names in required)
    return [names for names in choices if keys.isdisjoint(map(column_key, names))]


def _likeliest_header(rows: list[list[str]], required: Required) -> list[str]:
    def likeness(row: list[str]) -> tuple[int, int]:
        words = (cell for cell in row if cell.strip()[:1].isalpha())
        return -len(_lacks(row, required)), len(list(words))

    return _filled(max(filter(_filled, rows), key=likeness, default=[]))


def _no_header(source: str, rows: list[list[str]], required: Required) -> str:
    header = _likeliest_header(rows, required)
    if not header:
        return f"{source} is empty. Give a table with a header row."
    if BETWEEN in "".join(header):
        return _not_text(source)
    lacking = (" or ".join(map(repr, names)) for names in _lacks(header, required))
    return (
        f"{source} has no column {', nor '.join(lacking)}. Its header seems to be "
        f"{listed(header, quoted=True)}. Name the columns in one row, with commas, semicolons or "
        "tabs between."
    )


def _not_text(source: PathLike) -> str:
    return f"{source} is not UTF-8 text. Save it again as UTF-8 (in a spreadsheet, 'CSV UTF-8')."


def _filled(row: list[str]) -> list[str]:
    return [cell.strip() for cell in row if cell.strip()]


def _number(cell: str) -> float:
    """NaN for a missing value, and infinity for what is no number."""
    try:
        return float(cell)
    except ValueError:
        return math.nan if cell.strip().lower() in MISSING else math.inf


def _has_fraction(text: str, mark: str) -> bool:
    """Whether some cell is a number in which `mark` cannot be a thousands separator."""
    grouped = rf"[1-9]\d{{0,2}}[{mark}]\d{{3}}\s*(\0|$)"
    fraction = rf"(^|\0)\s*[-+]?(?!{grouped})\d*[{mark}]\d+([eE][-+]?\d+)?\s*(\0|$)"
    return mark in text and re.search(fraction, text) is not None
