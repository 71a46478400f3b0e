import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from PIL import Image

from topojax.viz.wiring import draw_wiring
from topojax_hardware import InputError
from topojax_hardware.arrays import ArrayMap, Electrode, load_array, load_arrays, save_array

PAIR = "Two\n0 0 A 1 elec1-1\n1 0 D 2 elec1-2\n0 1 A 3 elec1-3\n0 12 B 1 elec2-4\n1 12 B 2 elec2-5"


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write


def places(array_map):
    return dict(zip(array_map.channels, array_map.positions_mm, strict=True))


def cmp_text(sites):
    """Channel n is the nth of the (column, row) pairs."""
    rows = (f"{x} {y} {'ABCD'[n // 32]} {n % 32 + 1}" for n, (x, y) in enumerate(sites))
    return "\n".join(["96 channels", *rows])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "a.cmp",
            "// 'c r b e l'\r\n3 sites\t\r\n0\t3\tC\t32\te7\t\r\n1\t3\tA\t2\r\n1\t0\tB\t1\r\n\t",
        ),
        ("a.CMP", '\ufeff"// a, b"\n0,3,c,32,e7 // noisy\n\n1,3,a,2,\n1,0,b,1,'),
        ("a.cmp", "Map\n//Bank Elec Row Col Label\nC 32 3 0 e7\nA 2 3 1\nB 1 0 1"),
        (
            "a.cmp",
            "Map\n// x y bank elec size label\n0 1200 C 32 9 e7\n400 1200 A 2 9\n400 0 B 1 9",
        ),
        ("a.cmp", "Map\n0 1200 C 32 e7\n400 1200 A 2\n400 0 B 1"),
        ("a.csv", "channel,x_mm,y_mm,label\n96,0,1.2,e7\n2,0.4,1.2,\n33,0.4,0,"),
        ("a.txt", "Left IT\nY (µm);X (mm);Ch;Label\n1200;0;96;e7\n1200;0,4;2;\n0;0,4;33;"),
    ],
)
def test_one_map_in_every_form(write, name, text):
    found = load_array(write(name, text))
    assert list(places(found).items()) == [(2, (0.4, 1.2)), (33, (0.4, 0)), (96, (0, 1.2))]
    assert (found.name, [each.label for each in found.electrodes]) == ("a", ["", "", "e7"])


@pytest.mark.parametrize(("name", "side"), [("8x8", 8), ("10×10", 10), ("8 X 8", 8)])
def test_plain_grids_count_from_the_bottom_left(name, side):
    grid = load_array(name)
    rows, columns = np.indices((side, side)).reshape(2, -1)
    assert grid.channels == tuple(range(1, side**2 + 1))
    np.testing.assert_allclose(grid.positions_mm, 0.4 * np.c_[columns, rows])


def test_several_arrays_are_never_taken_for_one(write):
    path = write("two.cmp", PAIR)
    assert places(load_array(path, "ELEC2")) == {33: (0, 4.8), 34: (0.4, 4.8)}
    with pytest.raises(InputError, match=r"2 arrays.*elec1, elec2"):
        load_array(path)
    with pytest.raises(InputError, match="no array 'elec3'"):
        load_array(path, "elec3")
    unlabelled = load_arrays(write("bare.cmp", PAIR.replace("elec", "site")))
    assert {name: each.channels for name, each in unlabelled.items()} == {
        "block1": (1, 3, 98),
        "block2": (33, 34),
    }
    table = write("two.csv", "channel,x_mm,y_mm,array\n1,0,0,IT\n2,0,0,V4\n3,1,0,it")
    assert load_array(table, "IT").channels == (1, 3)


@pytest.mark.parametrize(
    ("columns", "rows", "shuffled"), [(16, 6, False), (16, 4, True), (8, 4, False), (4, 2, False)]
)
def test_display_grids_are_refused(write, columns, rows, shuffled):
    sites = [(x, y) for y in reversed(range(rows)) for x in range(columns)]
    if shuffled:
        np.random.default_rng(0).shuffle(sites)
    with pytest.raises(InputError, match=f"{columns} x {rows} display grid"):
        load_array(write("implant.cmp", cmp_text(sites)))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.cmp", "Map\n0 0 A 1\n1 0 A 1", "channel 1 twice"),
        ("a.cmp", "Map\n0 0 A 1\n1 0 A 2\n1 0 A 3", "channels 2 and 3 at the same place"),
        ("a.cmp", "Map\n0 0 A 33", "line 2: bank A, pin 33"),
        ("a.cmp", "Map\n0 0 Z 1", "bank Z"),
        ("a.cmp", "Map\n0 0 A\n1 0 A 2", "line 2: '0 0 A' is not an electrode"),
        ("a.cmp", "Map\n//col row bank elec size\n0 0 A 1 1\n1 0 A 2 1", "0.001 mm across"),
        ("a.cmp", "// nothing", "no electrodes"),
        ("a.csv", "channel,x,y\n1,0,0", "states its unit"),
        ("a.csv", "channel,x_mm,y_mm\n1,0,0\n2,400,0", "400 mm across"),
        ("a.csv", "channel,x_mm,y_mm\n0,0,0", "count from 1"),
        ("a.csv", "channel,x_mm,y_mm\n1,0,NA", "line 2: y_mm is 'NA'"),
        ("a.csv", "channel,x_mm,y_mm,array\n1,0,0,a\n2,0,0,", "line 3: array is blank"),
        ("a.csv", "channel,x_mm,y_mm,array\n1,0,0,a\n1,0,0,b", "channel 1 twice"),
        ("a.csv", "channel,x_mm,y_mm", "0 electrodes"),
    ],
)
def test_a_bad_map_is_refused(write, name, text, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        load_arrays(write(name, text))


@given(st.permutations(range(100)), st.sampled_from(["cmp", "csv"]))
def test_any_wiring_is_read_and_saved(tmp_path_factory, order, suffix):
    folder = tmp_path_factory.mktemp("maps")
    sites = [divmod(index, 10) for index in order[:96]]
    (folder / "a.cmp").write_text(cmp_text(sites))
    found = load_array(folder / "a.cmp")
    np.testing.assert_allclose(found.positions_mm, 0.4 * np.array(sites))
    save_array(found, folder / "saved" / f"a.{suffix}")
    assert load_array(folder / "saved" / f"a.{suffix}") == found


@pytest.mark.parametrize(("x_mm", "channel"), [(0.5, 2), (0.8, 2), (0.4, 257)])
def test_what_a_cmp_cannot_hold_goes_into_a_csv(tmp_path, x_mm, channel):
    first = Electrode(channel=1, x_mm=0, y_mm=0, label="=1+1")
    odd = ArrayMap(name="'odd", electrodes=(first, Electrode(channel=channel, x_mm=x_mm, y_mm=0)))
    with pytest.raises(InputError, match=r"Save it as a \.csv"):
        save_array(odd, tmp_path / "a.cmp")
    assert not list(tmp_path.iterdir())
    save_array(odd, tmp_path / "a.csv")
    assert load_array(tmp_path / "a.csv") == odd
    assert ",'=1+1," in (tmp_path / "a.csv").read_text()


def test_the_command_prints_and_draws(topojax, write):
    write("two.cmp", PAIR)
    status, output = topojax("array two.cmp --array elec1 --out wiring.png")
    assert status == 0
    assert [line.split() for line in output.out.splitlines()[2:4]] == [
        ["0.4", "|", "3", "."],
        ["0", "|", "1", "98"],
    ]
    with Image.open("wiring.png") as picture:
        assert picture.format == "PNG"
    assert "exists" in topojax("array two.cmp --out wiring.png")[0]
    assert "bottom left" in topojax("array 8x8")[1].out
    assert "square grid" in topojax("array 4x8")[0]


def test_json_lists_every_array_without_jax(write):
    line = [sys.executable, "-X", "importtime", "-m", "topojax", "array", write("a.cmp", PAIR)]
    done = subprocess.run([*line, "--json"], capture_output=True, text=True, check=True)
    electrodes = json.loads(done.stdout)["electrodes"]
    assert [each["array"] for each in electrodes] == ["elec1"] * 3 + ["elec2"] * 2
    assert list(electrodes[2].values()) == [98, 0.4, 0, "elec1-2", "elec1"]
    assert list(electrodes[2]) == ["channel", "x_mm", "y_mm", "label", "array"]
    assert " jax\n" not in done.stderr


def test_the_drawing_has_each_channel_at_its_place():
    axes, grid = Figure().subplots(), load_array("3x3")
    draw_wiring(axes, grid, marked=[4])
    assert {int(text.get_text()): text.get_position() for text in axes.texts} == places(grid)
    colours = axes.collections[0].get_facecolor()
    assert np.flatnonzero((colours != colours[0]).any(1)).tolist() == [3]
