"""Trial logs: which column is which, and which rows count."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np

from topojax.data.mwk2 import read_mwk2
from topojax.data.trial_formats import read_nwb_trials, read_xlsx
from topojax.data.trials import MAX_LEVEL, MAX_TRIALS, Trials
from topojax_hardware import InputError
from topojax_hardware.files import PathLike, sha256_of
from topojax_hardware.tables import MISSING, WHOLE, NoHeaderError, Table, read_table

UNUSED = "none"
USUAL_NAMES = {
    "site": "condition",
    "aborted": "aborted",
    "delivered": "delivered",
    "trial_id": "trial_id",
    "channel": "channel",
    "last_side": "last_side",
}
"""Columns that are used where a log has them, unless another name is given."""
LABELS = ("site", "subject", "channel", "last_side")
FEWEST_COMPARED, MOST_COMPARED = 30, 100
"""Two logs that start with the same trials and choices are one session, saved twice."""

Log = dict[str, np.ndarray]


@dataclass(frozen=True, kw_only=True)
class Columns:
    """A log's columns, or MWorks variables. The defaults are those of an exported bundle.

    None takes the column of the usual name if there is one, and "none" ignores it.
    """

    stimulated: str = "stimulated"
    level: str = "level"
    choice: str = "choice"
    site: str | None = None
    subject: str | None = None
    aborted: str | None = None
    delivered: str | None = None
    trial_id: str | None = None
    channel: str | None = None
    last_side: str | None = None
    outcome: str | None = None
    completed: Sequence[str] = ()
    """The values of `outcome` for which a trial counts."""
    stimulated_value: str | None = None
    """The value that counts as 1, in a column that is not coded 0 and 1."""
    choice_value: str | None = None
    """Likewise, or "last_side" if the column holds the side that was chosen."""

    def __post_init__(self) -> None:
        if (self.outcome is None) == bool(self.completed) or isinstance(self.completed, str):
            raise InputError(
                "Give --outcome with --completed: a column, and a list of its values that count."
            )
        if len({name.casefold() for name in (self.stimulated, self.level, self.choice)}) < 3:
            raise InputError("--stimulated, --level and --choice need three different columns.")

    @property
    def required(self) -> dict[str, str]:
        roles = ("stimulated", "level", "choice", "subject", "outcome", *USUAL_NAMES)
        given = {role: getattr(self, role) for role in roles}
        return {role: name for role, name in given.items() if name not in (None, UNUSED)}

    @property
    def optional(self) -> dict[str, str]:
        return {role: name for role, name in USUAL_NAMES.items() if getattr(self, role) is None}


def read_trials(
    logs: PathLike | Sequence[PathLike],
    columns: Columns | None = None,
    *,
    sheet: str | None = None,
    trial_end: str | None = None,
) -> Trials:
    """The completed trials of one or more logs: delimited text, .xlsx, .mwk2 or .nwb.

    `sheet` picks among a workbook's sheets. `trial_end` is the MWorks variable that changes to
    a value other than 0 when a trial is over.
    """
    paths = [Path(log) for log in ([logs] if isinstance(logs, str | os.PathLike) else logs)]
    if not paths:
        raise InputError("No log was given. Give at least one.")
    columns = columns or Columns()
    hashes = _hashes(paths)
    tables = (_table(path, columns, sheet, trial_end) for path in paths)
    parts, aborted, misdelivered = zip(*(_completed(each, columns) for each in tables), strict=True)
    _check_together(dict(zip(paths, parts, strict=True)))
    trials = Trials.from_arrays(
        **{
            role: np.concatenate([part.get(role, [""] * len(part["level"])) for part in parts])
            for role in ("stimulated", "level", "choice", *LABELS)
        }
    )
    return replace(trials, aborted=sum(aborted), misdelivered=sum(misdelivered), sources=hashes)


def _hashes(paths: list[Path]) -> dict[str, str]:
    seen: dict[str, Path] = {}
    for path in paths:
        if not path.is_file():
            raise InputError(f"{path} is not a file. Give the path of each log.")
        if (digest := sha256_of(path)) in seen:
            raise InputError(f"{path} is the same file as {seen[digest]}. Give each log once.")
        seen[digest] = path
    return {str(path): digest for digest, path in seen.items()}


def _table(path: Path, columns: Columns, sheet: str | None, trial_end: str | None) -> Table:
    required, optional = list(columns.required.values()), list(columns.optional.values())
    try:
        match path.suffix.lower():
            case ".xlsx" | ".xlsm":
                return read_xlsx(path, required, sheet)
            case ".nwb":
                return read_nwb_trials(path, required, optional)
            case ".mwk2":
                return read_mwk2(path, required, optional, trial_end, columns.choice)
            case ".xls" | ".ods" | ".mat" | ".bhv2" | ".mwk" | ".psydat":
                raise InputError(f"{path} is in a format that is not read. Save its trials as CSV.")
        return read_table(path, required, max_bytes=100 * MAX_TRIALS)
    except NoHeaderError as error:
        remedy = "Or give your own columns' names, as with --stimulated, --level and --choice."
        raise InputError(f"{error} {remedy}") from None


def _completed(table: Table, columns: Columns) -> tuple[Log, int, int]:
    """The trials that count, by role, and how many were aborted and misdelivered."""
    names = columns.required
    taken = {None, *map(table.find, names.values())}
    names |= {role: n for role, n in columns.optional.items() if table.find(n) not in taken}
    done = np.array([text.lower() not in MISSING for text in table.texts(names["choice"])], bool)
    if "aborted" in names:
        done &= np.array([not flag for flag in table.flags(names["aborted"])], bool)
    if "outcome" in names:
        good = {_code(str(value)) for value in columns.completed}
        done &= np.array([code in good for code in _codes(table, names["outcome"])], bool)
    if not done.any():
        raise InputError(
            f"{table.source} has no completed trial among its {len(table):,} rows. Give a log with "
            "its choices filled in, and check --aborted and --completed."
        )
    table = _only(table, names, done)  # an aborted row may hold anything
    log = {role: np.array(table.texts(names[role]), object) for role in names}
    log["level"] = np.array(table.numbers(names["level"]))
    _refuse(table, names["level"], ~(abs(log["level"]) <= MAX_LEVEL), "Give the trial's level.")
    for role in {"site", "subject"} & names.keys():
        _refuse(table, names[role], log[role] == "", f"Name it, or use --{role} none.")
    if "last_side" in names:
        log["last_side"] = _codes(table, names["last_side"])
        wrong = ~np.isin(log["last_side"], ("left", "right", ""))
        _refuse(table, names["last_side"], wrong, "Give left or right, or use --last-side none.")
    log["stimulated"] = _binary(table, names["stimulated"], "stimulated", columns.stimulated_value)
    log["choice"] = _choices(table, names["choice"], columns.choice_value, log.get("last_side"))
    log["line"] = np.array(table.lines)
    right = np.ones(len(table), bool)
    if "delivered" in names:
        pairs = zip(table.flags(names["delivered"]), log["stimulated"].tolist(), strict=True)
        right = np.array([delivered in (None, scheduled) for delivered, scheduled in pairs])
    return {role: log[role][right] for role in log}, int((~done).sum()), int((~right).sum())


def _only(table: Table, names: dict[str, str], keep: np.ndarray) -> Table:
    if keep.all():
        return table
    header = list(dict.fromkeys(table.find(name) or name for name in names.values()))
    cells = map(list, zip(*map(table.texts, header), strict=True))
    rows = compress(zip(table.lines, cells, strict=True), keep)
    return Table((row for part in ([(0, header)], rows) for row in part), table.source, header)


def _choices(table: Table, name: str, value: str | None, sides: np.ndarray | None) -> np.ndarray:
    if value == "last_side":
        if sides is None or (sides == "").any():
            raise InputError(f"{table.source} lacks a trial's last side. Give --last-side COLUMN.")
        chosen = _codes(table, name)
        _refuse(table, name, ~np.isin(chosen, ("left", "right")), "Give left or right.")
        return chosen == sides
    if sides is not None and _code(str(value)) in ("left", "right"):
        raise InputError(
            f"In {table.source} the last image changes sides, so {value!r} is not always choice 1. "
            "Use --choice-value last_side."
        )
    return _binary(table, name, "choice", value)


def _binary(table: Table, name: str, option: str, value: str | None) -> np.ndarray:
    if value is None:
        try:
            flags = table.flags(name)
        except InputError as error:
            raise InputError(f"{error} Or say which value is 1, with --{option}-value.") from None
        _refuse(table, name, np.array([flag is None for flag in flags]), "Give 1 or 0.")
        return np.array(flags)
    codes, one = _codes(table, name), _code(str(value))
    _refuse(table, name, np.isin(codes, list(MISSING)), "Give each completed trial a value.")
    if len(found := sorted(set(codes))) > 2 or one not in found:
        raise InputError(
            f"{table.source}: {name} holds {', '.join(map(repr, found[:8]))}. It needs {one!r} "
            f"(--{option}-value) and one other value; leave aborts out with --outcome."
        )
    return codes == one


def _code(text: str) -> str:
    """The same for "Left" and "left", and for 2 and 2.00."""
    return WHOLE.sub("", text.strip().casefold())


def _codes(table: Table, name: str) -> np.ndarray:
    return np.array(list(map(_code, table.texts(name))), object)


def _refuse(table: Table, name: str, wrong: np.ndarray, remedy: str) -> None:
    if wrong.any():
        raise table.error(int(wrong.argmax()), name, remedy)


def _check_together(logs: dict[Path, Log]) -> None:
    """Refuse a trial that is there twice, and logs of which only some name their sites."""
    if len({"site" in log for log in logs.values()}) > 1:
        lacking = next(path for path, log in logs.items() if "site" not in log)
        raise InputError(f"{lacking} names no sites, as the other logs do. Add that column.")
    places: dict[tuple[str, str], tuple[Path, int]] = {}
    starts: dict[bytes, Path] = {}
    for path, log in logs.items():
        subjects = log.get("subject", [""] * len(log["line"]))
        for subject, name, line in zip(
            subjects, log.get("trial_id", ()), log["line"], strict=False
        ):
            if name and (first := places.setdefault((subject, name), (path, line))) != (path, line):
                raise InputError(
                    f"Trial {name!r} was completed twice: {first[0]}, line {first[1]}, and {path}, "
                    f"line {line}. Remove one, or use --trial-id none if the ids start again in "
                    "each session."
                )
        start = np.array([log[role][:MOST_COMPARED] for role in ("stimulated", "level", "choice")])
        if start.shape[1] >= FEWEST_COMPARED and starts.setdefault(start.tobytes(), path) != path:
            raise InputError(
                f"{path} starts with the same {start.shape[1]} trials and choices as "
                f"{starts[start.tobytes()]}. Give each session once."
            )
