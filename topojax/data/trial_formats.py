"""Tables of trials in Excel workbooks and NWB files."""

import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from topojax.data.trials import MAX_TRIALS
from topojax_hardware import InputError
from topojax_hardware.tables import MAX_TITLE_ROWS, NoHeaderError, Table

MAX_UNPACKED_BYTES = 2**29


def read_xlsx(path: Path, required: Sequence[str], sheet: str | None) -> Table:
    """The sheet of that name, or else the only one that has the `required` columns."""
    import openpyxl

    with unreadable_as(path, "an Excel workbook"), warnings.catch_warnings(action="ignore"):
        with zipfile.ZipFile(path) as archive:
            if (size := sum(each.file_size for each in archive.infolist())) > MAX_UNPACKED_BYTES:
                raise InputError(
                    f"{path} unpacks to {size:,} bytes, and the limit is {MAX_UNPACKED_BYTES:,}. "
                    "Save its trials as CSV."
                )
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
            pages = {f"{path}, sheet {each.title!r}": each for each in _named(book, sheet, path)}
            source = _with_trials(pages, required)
            return Table.from_rows(_rows(pages[source]), source, required)


def _named(book: Any, sheet: str | None, path: Path) -> list[Any]:
    if sheet is None:
        return book.worksheets
    if found := [each for each in book.worksheets if each.title.casefold() == sheet.casefold()]:
        return found
    raise InputError(f"{path} has no sheet {sheet!r}. Choose from {book.sheetnames}.")


def _with_trials(pages: dict[str, Any], required: Sequence[str]) -> str:
    found = []
    faults: list[str] = []
    for source, page in pages.items():
        head = list(islice(_rows(page), MAX_TITLE_ROWS))
        if faults and not head:  # a new workbook comes with empty sheets
            continue
        try:
            Table.from_rows(head, source, required)
            found.append(source)
        except InputError as error:
            faults.append(str(error))
    if len(found) > 1:
        raise InputError(f"There are trials in {' and in '.join(found)}. Choose with --sheet.")
    if not found:
        raise NoHeaderError("\n".join(faults[:5]))
    return found[0]


def _rows(page: Any) -> Iterator[tuple[object, ...]]:
    """Rows of one width. The size that a sheet states is often wrong, so it is not used."""
    page.reset_dimensions()
    width = 0
    for row in islice(page.iter_rows(values_only=True), 2**20):  # the rows that Excel has
        width = max(width, len(row))
        yield (*row, *[None] * (width - len(row))) if row else ()


def read_nwb_trials(path: Path, required: Sequence[str], optional: Sequence[str]) -> Table:
    """Those columns of the trials table. A message's line is a trial's number, plus 1."""
    try:
        import pynwb
    except ImportError:
        raise InputError(f"{path} needs pynwb. Run: pip install 'topojax[nwb]'") from None

    with (
        unreadable_as(path, "an NWB file"),
        warnings.catch_warnings(action="ignore"),
        pynwb.NWBHDF5IO(path, "r") as file,
    ):
        trials = file.read().trials
        if trials is None:
            raise InputError(f"{path} has no trials table. Give the file that holds the trials.")
        if len(trials) > MAX_TRIALS:
            raise InputError(f"{path} has {len(trials):,} trials. Give at most {MAX_TRIALS:,}.")
        names = present(trials.colnames, str(path), required, optional)
        cells = zip(*(_cells(trials[name], path) for name in names), strict=True)
        return Table.from_rows(chain([names], cells), str(path), required)


def _cells(column: Any, path: Path) -> list[object]:
    if hasattr(column, "target") or np.ndim(values := column[:]) != 1:
        raise InputError(f"{path}: {column.name} has several values a trial. Give one.")
    return [value.decode() if isinstance(value, bytes) else value for value in values]


def present(
    names: Sequence[str], source: str, required: Sequence[str], optional: Sequence[str]
) -> list[str]:
    """The wanted names as the file spells them. A required one that it lacks is refused."""
    header = Table.from_rows([names], source)
    if lacking := [name for name in required if not header.find(name)]:
        shown = [name for name in names if not name.startswith("#")]  # MWorks's own
        raise InputError(f"{source} has no {lacking[0]!r}. Choose from {shown[:100]}.")
    return list(dict.fromkeys(filter(None, map(header.find, (*required, *optional)))))


@contextmanager
def unreadable_as(path: Path, kind: str) -> Iterator[None]:
    """A damaged file makes its library raise almost anything. Turn that into one message."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"Cannot read {path} as {kind}: {str(error)[:200]}. Save it again, or give a CSV."
        ) from error
