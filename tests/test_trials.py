"""Trial logs in each format, as rigs and people save them."""

import csv
import datetime
import sqlite3
import sys
import zlib
from contextlib import closing

import msgpack
import numpy as np
import openpyxl
import pytest

from topojax.data.trial_logs import Columns, read_trials
from topojax.data.trials import Trials
from topojax_hardware import InputError

HEADER = ("stimulated", "level", "choice")
ROWS = [(0, -4.8, 0), (1, -4.8, 1), (0, 9.6, 1), (1, 9.6, 0), (1, 0.0, 1)]


def rows_of(trials):
    return list(zip(trials.stimulated, trials.level, trials.choice, strict=True))


@pytest.fixture
def log(tmp_path):
    def write(*rows, name="log.csv"):
        with (tmp_path / name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(
                row.split(",") if isinstance(row, str) else row for row in rows
            )
        return tmp_path / name

    return write


def test_a_log_as_a_spreadsheet_saves_it(tmp_path):
    words = ("FALSE", "TRUE")
    lines = [f"{words[s]};{str(x).replace('.', ',')};{words[c]}" for s, x, c in ROWS]
    text = "\r\n".join(["Monkey B, day 2", "", "Stimulated;LEVEL;Choice", *lines, "1;0;", ";;"])
    (tmp_path / "log.csv").write_text(text, encoding="utf-8-sig")
    trials = read_trials(tmp_path / "log.csv")
    assert (rows_of(trials), trials.aborted) == (ROWS, 1)


def test_aborted_and_misdelivered_trials_are_counted_and_left_out(log):
    path = log(
        "trial_id,stimulated,level,choice,aborted,delivered",
        "a,1,?,-1,1,1",
        "a,1,1,1,0,1",
        "b,0,2,,0,0",
        "b,0,2,0,,",
        "c,1,3,0,0,0",
        "d,0,4,1,0,1",
    )
    trials = read_trials(path)
    assert (rows_of(trials), trials.aborted, trials.misdelivered) == ([(1, 1, 1), (0, 2, 0)], 2, 2)


def test_other_codings_are_named(log):
    path = log("condition,x,r,error", "ICMS,1,2,0", "sham,2,1.0,6", "sham,3,2,4", "icms,4,2.0,6")
    names = {"stimulated": "condition", "level": "x", "choice": "r"}
    codes = {"stimulated_value": "icms", "choice_value": "2"}
    trials = read_trials(path, Columns(**names, **codes, outcome="error", completed=[0, 6]))
    assert (rows_of(trials), trials.aborted) == ([(1, 1, 1), (0, 2, 0), (1, 4, 1)], 1)
    assert set(trials.site) == {""}


def test_a_chosen_side_is_compared_with_the_last_images(log):
    path = log([*HEADER, "last_side"], "0,1,left,Left", "1,1,left,right", "1,2,RIGHT,right")
    assert read_trials(path, Columns(choice_value="last_side")).choice.tolist() == [1, 0, 1]
    with pytest.raises(InputError, match="changes sides"):
        read_trials(path, Columns(choice_value="right"))


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (["0,1,1", "1,1,2"], {}, "line 3: choice is '2'.*--choice-value"),
        (["on,1,1"], {}, "line 2: stimulated is 'on'.*--stimulated-value"),
        (["0,1,", ",1,1"], {}, "line 3: stimulated is blank"),
        (["0,,1"], {}, "line 2: level is blank"),
        (["0,1e300,1"], {}, "line 2: level is '1e300'"),
        (["0,1,a", "0,1,b", "0,1,c"], {"choice_value": "a"}, "holds 'a', 'b', 'c'"),
        (["0,1,a", "0,1,b"], {"choice_value": "aa"}, "needs 'aa'"),
        (["0,1,"], {}, "no completed trial among its 1 rows"),
        ([], {}, "no completed trial"),
        (ROWS, {"aborted": "broke"}, "no column 'broke'.*--stimulated"),
        (ROWS, {"outcome": "level"}, "--outcome with --completed"),
        (ROWS, {"choice": "Stimulated"}, "three different"),
    ],
)
def test_what_would_be_a_guess_is_refused(log, rows, options, message):
    with pytest.raises(InputError, match=message):
        read_trials(log(HEADER, *rows), Columns(**options))


def test_days_are_joined_and_nothing_counts_twice(log):
    header = [*HEADER, "trial_id"]
    first, second = log(header, "0,1,0,a", name="1.csv"), log(header, "1,2,1,b", name="2.csv")
    again = log(header, "1,3,1,c", "0,4,0,a", name="3.csv")
    assert rows_of(read_trials([first, second])) == [(0, 1, 0), (1, 2, 1)]
    with pytest.raises(InputError, match="same file"):
        read_trials([first, log(header, "0,1,0,a", name="copy.csv")])
    with pytest.raises(InputError, match=r"'a' was completed twice.*1.csv, line 2.*3.csv, line 3"):
        read_trials([first, again])
    assert len(read_trials([first, again], Columns(trial_id="none"))) == 3
    with pytest.raises(InputError, match="same 100 trials"):
        read_trials([log(HEADER, *ROWS * 20, name="noon.csv"), log(HEADER, *ROWS * 30)])
    with pytest.raises(InputError, match=r"1.csv names no sites"):
        read_trials([first, log([*HEADER, "condition"], "0,1,0,x")])


def test_a_workbook(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "log.xlsx"
    book.active.append(["notes", "on the day"])
    sheet = book.create_sheet("Monday")
    for row in [["Monkey B"], [], HEADER, *((bool(s), x, c) for s, x, c in ROWS), (1, 2)]:
        sheet.append(row)
    book.save(path)
    trials = read_trials(path)
    assert (rows_of(trials), trials.aborted) == (ROWS, 1)
    book.copy_worksheet(sheet).append((0, 7, 1))
    book.save(path)
    with pytest.raises(InputError, match=r"'Monday'.*'Monday Copy'.*--sheet"):
        read_trials(path)
    assert rows_of(read_trials(path, sheet="monday copy")) == [*ROWS, (0, 7, 1)]


def deflated(kind, data):
    return msgpack.packb(msgpack.ExtType(kind, zlib.compress(data, wbits=-15)))


def write_mwk2(path, events):
    """Laid out as MWorks does it: keyed by code, so that the rows are not in the order of time."""
    codes = {name: code for code, name in enumerate(["done", "condition", *HEADER], 20)}
    codec = msgpack.packb({code: {"tagname": name} for name, code in codes.items()})
    rows = [(0, 0, deflated(2, codec)), *((codes[name], *rest) for name, *rest in events)]
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(
            "CREATE TABLE events (code, time, data, PRIMARY KEY (code, time)) WITHOUT ROWID"
        )
        database.executemany("INSERT INTO events VALUES (?, ?, ?)", rows)
    return path


@pytest.mark.parametrize("counts", [True, False])
def test_an_mworks_file(tmp_path, counts):
    events = [("condition", 1, deflated(1, b"site 1")), ("choice", 1, 0), ("done", 1, 7 * counts)]
    for trial, (stimulated, level, choice) in enumerate([*ROWS, (1, 1, None)], 1):
        time, mark = 100 * trial, 7 + trial if counts else 1
        two_in_a_row = deflated(2, msgpack.packb(99) + msgpack.packb(level))
        events += [
            ("stimulated", time, msgpack.packb(bool(stimulated))),
            ("level", time, two_in_a_row),
        ]
        events += [("choice", time + 1, choice)] * (choice is not None)
        events += [("done", time + 1, mark), ("done", time + 2, mark * counts)]
    path = write_mwk2(tmp_path / "day #1?.mwk2", events)
    before = path.read_bytes()
    trials = read_trials(path, trial_end="Done")
    assert (rows_of(trials), trials.aborted, set(trials.site)) == (ROWS, 1, {"site 1"})
    assert path.read_bytes() == before
    with pytest.raises(InputError, match=r"--trial-end.*Choose from.*'done'"):
        read_trials(path)


@pytest.mark.parametrize(
    ("events", "message"),
    [
        ([("level", 1, deflated(2, bytes(10**6)))], "unpacks to more than"),
        ([("level", 1, msgpack.packb(1.5)[:-1])], "Cannot read"),
        ([("done", time, int(time > 0)) for time in range(40)], "keeps its value 38 times"),
    ],
)
def test_a_bad_mworks_file(tmp_path, events, message):
    with pytest.raises(InputError, match=message):
        read_trials(write_mwk2(tmp_path / "log.mwk2", events), trial_end="done")


@pytest.mark.filterwarnings("ignore")
def test_an_nwb_file(tmp_path):
    pynwb = pytest.importorskip("pynwb")
    session = pynwb.NWBFile("a day", "1", datetime.datetime.now(datetime.UTC))
    for name in (*HEADER, "condition"):
        session.add_trial_column(name, name)
    for s, x, c in [*ROWS, (1, 1, np.nan)]:
        values = {"stimulated": bool(s), "level": x, "choice": float(c), "condition": "µ"}
        session.add_trial(0.0, 1.0, tags=["a", "b"], **values)
    with pynwb.NWBHDF5IO(tmp_path / "log.nwb", "w") as file:
        file.write(session)
    trials = read_trials(tmp_path / "log.nwb")
    assert (rows_of(trials), trials.aborted, set(trials.site)) == (ROWS, 1, {"µ"})
    with pytest.raises(InputError, match="several values a trial"):
        read_trials(tmp_path / "log.nwb", Columns(site="tags"))


def test_files_that_cannot_be_read(log, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pynwb", None)
    for suffix, message in [
        ("xlsx", "as an Excel workbook"),
        ("mwk2", "as an MWorks"),
        ("nwb", r"topojax\[nwb\]"),
        ("bhv2", "as CSV"),
    ]:
        with pytest.raises(InputError, match=message):
            read_trials(log(HEADER, *ROWS, name=f"log.{suffix}"))
    with pytest.raises(InputError, match="not a file"):
        read_trials(tmp_path)


def test_trials_from_arrays():
    trials = Trials.from_arrays([0, 1, 1], [1, 2, 3], [1, np.nan, False], site=[5, 6, 7])
    assert (rows_of(trials), trials.aborted) == ([(0, 1, 1), (1, 3, 0)], 1)
    assert trials.site.tolist() == ["5", "7"]
    with pytest.raises(InputError, match=r"choice\[1\] is 2"):
        Trials.from_arrays([0, 1], [1, 2], [1, 2])
    with pytest.raises(InputError, match=r"stimulated has shape \(1,\)"):
        Trials.from_arrays([0], [1, 2], [1, 0])
