import csv
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from topojax_hardware import InputError, tables
from topojax_hardware.tables import Table, read_table

REQUIRED = ["trial_id", ("level", "coherence")]


@pytest.fixture
def read(tmp_path):
    def read(text, required=()):
        (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(tmp_path / "t.csv", required)

    return read


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("trial_id,level,stim\n1,-0.5,1\n2,1.25,0", [2, 3]),
        ("\ufeffTrial ID;LEVEL;Stim\r\n1;-0,5;TRUE\r\n2;1,25;false\r\n", [2, 3]),
        ("TrialID,level,stim\n1,-0.5,1\n2,1.25,0", [2, 3]),
        ("trial.id,level,stim,1_2,12,-12\n1,-0.5,1,,,\n2,1.25,0,,,", [2, 3]),
        ("sep=|\ntrial-id|level|stim\n1|-.5|yes\n2.0|125e-2|No\n", [3, 4]),
        ("Day 2, rig; B\n\ntrial_id\tlevel\tstim\t\n1\t−0.5\t1\t\n\t\t\n2\t1.25\t0\n", [4, 6]),
        (',Title,,\n, trial_id , level, stim\n,1, "-0,5", 1\n,2, "1,25", 0,,\n,,,\n', [3, 4]),
        ('trial_id,level,stim,note\r1,-0.5,1,"a,\nb"\r2,1.25,0,\r', [2, 4]),
    ],
)
def test_the_same_table_saved_in_other_ways(read, text, lines):
    table = read(text, REQUIRED)
    assert (table.integers("trial_id"), table.numbers("level")) == ([1, 2], [-0.5, 1.25])
    assert (table.flags("stim"), table.lines, len(table)) == ([True, False], lines, 2)


def test_names_and_missing_values(read):
    table = read("A title\n;X (mm);ok\na;NA;\nb;#N/A;1\nc;;NaN\nd;2;0\n")
    assert table.names == ("(unnamed)", "X (mm)", "ok")
    assert (table.find("y", "x_mm"), table.find("x")) == ("X (mm)", None)
    np.testing.assert_array_equal(table.numbers("x_mm"), [np.nan, np.nan, np.nan, 2])
    assert table.flags("ok") == [None, True, None, False]
    assert read("a;b\n1,00;x\n0.000e+00;x\n").flags("a") == [True, False]
    assert read("a,b\n").numbers("a") == []


@pytest.mark.parametrize("text", ["a;b\n1,234;0,5", "a\tb\n1.234\t7", "a;b\n1,234;1\n0,125;2"])
def test_other_values_show_what_marks_decimals(read, text):
    assert read(text).numbers("a")[0] == 1.234


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;b\n7;1\n1,234;1", "line 3: a is '1,234'.*thousands"),
        ("a;b\n400;1\n1.200;1", "line 3: a is '1.200'.*thousands"),
        ("a;b\n1.234;0,5", "line 2: a is '1.234'.*thousands"),
        ('a,b\n0.5,1\n"1,234",1', "line 3: a is '1,234'.*thousands"),
        ("a;b\n1.234,5;1", "line 2: a is '1.234,5'"),
        ("a,b\n1,1\n50 uA,1", "line 3: a is '50 uA'"),
        ("a,b\n1_0,1", "a is '1_0'"),
        ("a,b\n-inf,1", "finite"),
        ("a,b\n1.5,1", "whole number"),
        ("a,b\n,1", "a is blank"),
        ("a,b\n1,2", "line 2: b is '2'. Give 1 or 0"),
        ("a,b\n1,1\n1,5,1", "line 3: the row has 3 cells"),
        ("a,b\n1,1\n1", "line 3: the row has 1 cells"),
        ("a,b,A \n1,1,1", "line 1: two columns are called 'A'"),
        ('a,b\n1,"1\n2,0\n', "line 2: unexpected end"),
        ("Title\nx;y\n1,5;2", "no column 'a'. Its header seems to be 'x', 'y'"),
        ("a,c\n1,1", "no column 'b'. Its columns are 'a', 'c'"),
        ("\n", "empty"),
        ("a,b\n1,1\0", "not UTF-8"),
        ("a,b\n1,1".encode("utf-16"), "not UTF-8"),
    ],
)
def test_what_is_unclear_is_refused(read, text, message):
    with pytest.raises(InputError, match=f"t.csv.*{message}"):
        table = read(text, ["a"])
        table.integers("a")
        table.flags("b")


def test_a_missing_or_huge_file_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"Cannot read .*none\.csv"):
        read_table(tmp_path / "none.csv")
    (tmp_path / "t.csv").write_text("a,b,c,d")
    with pytest.raises(InputError, match="7 bytes"):
        read_table(tmp_path / "t.csv", max_bytes=5)


def test_cells_from_a_spreadsheet():
    rows = [["Title", None], ["level", "stim"], [np.float64(1.234), True], [None, 0.0]]
    table = Table.from_rows(rows, "sheet", ["level"])
    assert (table.numbers("level")[0], math.isnan(table.numbers("level")[1])) == (1.234, True)
    assert (table.flags("stim"), table.lines) == ([True, False], [3, 4])


@given(
    st.lists(st.tuples(st.floats(-0.9, 0.9), st.text('a ,;"\n\té')), min_size=1, max_size=40),
    st.sampled_from(",;\t"),
)
def test_what_the_csv_module_writes_comes_back(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([("value", "note"), *rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tables, "ROWS_A_BLOCK", 3)
        table = read_table(path, ["value"])
    assert table.numbers("value") == [value for value, _ in rows]
    assert table.texts("note") == [note.strip() for _, note in rows]


def test_the_cell_with_a_thousands_separator_is_the_one_that_is_named(read):
    with pytest.raises(InputError, match=r"line 3: rate is '1\.031,11'"):
        read("id;rate\n1;953,63\n2;1.031,11\n").numbers("rate")
