"""What every format shares: the round trip, axes, images, channels, and the Recording."""

import subprocess
import sys
from dataclasses import fields, replace

import numpy as np
import pytest
import typer
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import savemat
from typer.testing import CliRunner

from topojax.cli.reading import OPTIONS, reads_responses
from topojax.data.recording import Recording
from topojax.data.responses import FORMATS, ReadOptions, read_responses, write_responses
from topojax_hardware import InputError
from topojax_hardware.arrays import ArrayMap, Electrode

VALUES = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)
GRID = ArrayMap(
    name="the grid",
    electrodes=tuple(
        Electrode(channel=k + 1, x_mm=0.4 * (k % 4), y_mm=0.4 * (k // 4)) for k in range(12)
    ),
)


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Save variables as an npz file, and read it with these options."""
    monkeypatch.chdir(tmp_path)

    def run(variables=(), image_count=6, **options):
        np.savez("lab.npz", **{"responses": VALUES, **dict(variables)})
        return read_responses("lab.npz", ReadOptions(**options), image_count=image_count)

    return run


def recording_on(channels, **more):
    responses = np.arange(3.0)[:, None] + 10 * np.array(channels)
    return Recording(
        responses=responses, image_index=np.arange(3), image_count=3, channels=channels, **more
    )


@settings(max_examples=3)
@given(
    ids=st.lists(
        st.text("aB07é_=', ", min_size=1).map(str.strip).filter(bool),
        min_size=3,
        max_size=6,
        unique=True,
    ),
    channels=st.lists(st.integers(1, 1024), min_size=2, max_size=5, unique=True),
    seed=st.integers(0, 99),
)
def test_every_format_gives_the_same_recording(tmp_path_factory, ids, channels, seed):
    rng = np.random.default_rng(seed)
    index = rng.permutation(np.repeat(np.arange(1, len(ids)), rng.integers(1, 4, len(ids) - 1)))
    responses = np.float32(
        rng.normal(size=(len(index), len(channels))) * 10.0 ** rng.integers(-6, 4)
    )
    responses[:, 1:][rng.random(responses[:, 1:].shape) < 0.2] = np.nan
    written = Recording(
        responses=responses,
        image_index=index,
        image_count=len(ids),  # the first was never shown
        image_ids=tuple(ids),
        channels=tuple(channels),
    )
    folder, orders = tmp_path_factory.mktemp("formats"), set()
    for format in sorted(FORMATS.keys() - {"npy"}):
        write_responses(path := folder / (format + FORMATS[format]), written, format)
        back = read_responses(path)
        orders.add(back.image_ids)
        assert back.channels == tuple(sorted(channels))
        assert sorted(back.image_ids) == sorted(ids)
        for place, name in enumerate(back.image_ids):
            expected = responses[index == ids.index(name)][:, np.argsort(channels)]
            np.testing.assert_array_equal(back.responses[back.image_index == place], expected)
    assert len(orders) == 1


@pytest.mark.parametrize("format", FORMATS)
def test_a_round_trip_invents_no_ids_or_channels(tmp_path, format):
    positions = np.array(GRID.positions_mm[2:6])
    written = Recording(
        responses=VALUES,
        image_index=np.array([0, 0, 1, 2, 2, 2]),
        image_count=3,
        column_names=("7", "8", "day", "=a"),
        positions_mm=positions,
    )
    write_responses(path := tmp_path / f"lab{FORMATS[format]}", written, format)
    options = ReadOptions(axes="image,channel,repeat" if format == "npy" else None)
    back = read_responses(path, options, image_count=3)
    assert (back.image_ids, back.channels) == (None, None)
    np.testing.assert_array_equal(back.responses, VALUES)
    np.testing.assert_array_equal(back.image_index, written.image_index)
    if format not in ("csv", "npy"):
        assert back.column_names == written.column_names
        np.testing.assert_allclose(back.positions_mm, positions)
    with pytest.raises(InputError, match="never overwrites"):
        write_responses(path, written, format)
    whole = path.read_bytes()
    for content in (b"", whole[: 30 if format == "csv" else len(whole) // 2], b"\x89PNG" * 99):
        path.write_bytes(content)
        with pytest.raises(InputError, match=rf"{path.name}.*(empty|cut short|no rows|UTF-8)"):
            read_responses(path, options)


def test_the_image_axis_is_the_one_as_long_as_the_images(read):
    for stored in (VALUES, VALUES.T):
        np.testing.assert_array_equal(read({"responses": stored}).responses, VALUES)


def test_repeats_and_times_in_any_order_of_axes(read, monkeypatch):
    monkeypatch.setattr("topojax.data.responses.assemble.BLOCK_VALUES", 100)
    values = np.random.default_rng(1).normal(size=(10, 3, 4, 6))
    values[:, 2, :, 1] = np.nan
    options = {"axes": "time, repeats, unit, image", "times_ms": (-20, 10), "window_ms": (10, 50)}
    got = read({"responses": values}, **options)
    assert got.counts()[:, 0].tolist() == [3, 2, 3, 3, 3, 3] and len(got.responses) == 17
    np.testing.assert_allclose(got.means(), np.nanmean(values[3:7].mean(0), 0).T, atol=1e-6)


def test_the_order_of_rows_and_columns_changes_nothing(read):
    ids = np.array(["img2", "img2", "img10", "img10", "Img11", "Img11"])
    rows, columns = np.array([5, 3, 0, 2, 4, 1]), np.array([2, 0, 3, 1])
    shuffled = {
        "responses": VALUES[rows][:, columns],
        "Stimulus_ID": ids[rows],
        "repetition": np.tile([9, 10], 3)[rows],
        "channel": columns + 1.0,
    }
    got = read(shuffled, axes="presentation,channel")
    assert (got.image_ids, got.channels) == (("img2", "img10", "Img11"), (1, 2, 3, 4))
    np.testing.assert_array_equal(got.responses, VALUES)


@pytest.mark.parametrize(
    "options",
    [
        {"channels": "2-4, 1"},
        {"channels": [2, 3, 4, 1]},
        {"channels": "wiring"},
        {"channels": "list.txt"},
        {"channels": "table.csv:pin"},
        {"channels": "list.npy"},
        {"reorder": "mapping.mat"},
        {"reorder": "4,1-3"},
    ],
)
def test_each_way_to_give_the_channels(read, tmp_path, options):
    (tmp_path / "list.txt").write_text("\ufeffChannel\r\n2\r\n3.00e+00\r\n\r\n4\r\n1\r\n", "utf-8")
    (tmp_path / "table.csv").write_text("bank;pin\nA;2\nA;3\nA;4\nA;1\n")
    np.save("list.npy", [2, 3, 4, 1])
    savemat("mapping.mat", {"mapping": [4.0, 1, 2, 3]})
    got = read({"wiring": [2, 3, 4, 1], "channel": [5, 6, 7, 8]}, **options)
    assert got.channels == (1, 2, 3, 4)
    np.testing.assert_array_equal(got.responses, VALUES[:, [3, 0, 1, 2]])


@pytest.mark.parametrize(
    ("variables", "options", "columns"),
    [
        ({}, {"take": "3-4"}, [2, 3]),
        ({}, {"take": "1-2", "reorder": "4,1-3"}, [3, 0]),
        ({"channel": [1, 3, 0, 2]}, {"take": "0-1"}, [2, 0]),
        ({"channel": [2, 2, 1, 1], "arr": list("ABAB")}, {"group": "B"}, [3, 1]),
        ({"arr": list("ABAB")}, {"group": "A", "channels": "1-2"}, [0, 2]),
    ],
)
def test_one_array_of_a_larger_file(read, variables, options, columns):
    got = read(variables, **options)
    assert got.channels == (1, 2)
    np.testing.assert_array_equal(got.responses, VALUES[:, columns])


def test_a_label_is_no_channel(read):
    got = read({"channel": ["elec1", "elec2", "elec3", "elec4"]})
    assert got.channels is None and got.take_channels([2]).labels() == ("elec3",)
    assert read().take_channels([3, 1]).labels() == ("column 4", "column 2")


TRIALS = {"axes": "presentation,channel"}
TIMED = {"responses": np.arange(120).reshape(6, 4, 5), "axes": "image,channel,time"}


@pytest.mark.parametrize(
    ("variables", "options", "message"),
    [
        ({"responses": np.eye(6)}, {}, r"\(6, 6\).*6 images, and two axes.*--axes"),
        ({}, {"image_count": 5}, r"\(6, 4\).*5 images, and no axis.*--axes"),
        ({"responses": np.ones((4, 6, 2))}, {}, r"\(4, 6, 2\).*--axes"),
        ({"stimulus_id": list("aabbcc")}, {"image_count": 3}, "--axes presentation,channel"),
        ({}, {"axes": "channel,image"}, "responses to 4 images, and there are 6"),
        ({}, {"axes": "image,colour"}, "called image, colour"),
        ({}, TRIALS, "which image each presentation shows.*--stimulus"),
        ({}, {"stimulus": "name"}, "nothing in it is called 'name'"),
        ({"stimulus_id": list("abcde")}, {}, "5 values for 6 images"),
        ({"stimulus_id": list("abcdea")}, {}, "'a' is twice"),
        ({"stimulus_id": [1, 2, 3, np.nan, 5, 6]}, {}, "blank for image 4"),
        ({"stimulus_id": list("aabbcc"), "rep": [1, 2, 1, 1, 1, 2]}, TRIALS, "'b' and the same"),
        ({"image_number": np.arange(6)}, TRIALS, "from 0 to 5. Count the images from 1"),
        ({"m": np.arange(6)[None]}, {"image_number": "m(1,:)"}, "Count the images from 1"),
        ({"image_number": np.arange(2, 8)}, TRIALS, "up to 7, past the 6 images"),
        ({"image_number": [1, 1, 2, 2, 3, 3]}, TRIALS, "up to 3, and there are 6"),
        ({"stimulus_id": np.array(list("abcdef"), object)}, {}, "pickled"),
        ({"channel": [1, 2, 2, 3]}, {}, "two columns are channel 2"),
        ({"channel": [1, 2, 1, 2], "arr": list("AABB")}, {}, "arrays A, B. Pick one with --group"),
        ({"channel": [1, 2, 2.5, 3]}, {}, "channel holds '2.5'"),
        ({"arr": list("AABB")}, {"group": "C"}, "--group is 'C'.*A, B"),
        ({}, {"channels": "1-5"}, "5 numbers for 4 columns"),
        ({}, {"channels": "1-999999999"}, "at most 65,536"),
        ({}, {"channels": "mapping.mat"}, "either way.*--reorder"),
        ({}, {"channels": "absent.npy"}, "absent.npy is not a file"),
        ({}, {"reorder": "0-3"}, "each of the columns 1-4 once"),
        ({}, {"take": "2-5"}, "--take is 2-5, and it has 1-4"),
        ({}, {"window_ms": (0, 1)}, "--window-ms does not apply"),
        (TIMED, {}, "5 times.*--window-ms"),
        (TIMED, {"window_ms": (0, 3)}, "--times-ms"),
        (TIMED | {"time_ms": np.arange(5) / 10}, {"window_ms": (0, 200)}, "from 0 to 0.4 ms"),
        ({"responses": np.where(VALUES > 1.3, np.inf, VALUES)}, {}, "image 2 on column 3 is inf"),
        ({"responses": VALUES * 1j}, {}, "complex"),
        ({"responses": VALUES.astype(str)}, {}, "not numbers"),
        ({"responses": np.zeros((6, 0))}, {}, r"shape \(6, 0\)"),
        ({"responses": np.tile([1, 2, np.nan], (6, 1))}, {}, "every channel is dead or constant"),
        ({"responses": np.zeros((6, 70_000), bool)}, {}, "70,000 channels, and the limits"),
        ({"data": VALUES}, {}, "--variable"),
    ],
)
def test_a_fault_is_named_with_its_file(read, variables, options, message):
    savemat("mapping.mat", {"mapping": [4.0, 1, 2, 3]})
    with pytest.raises(InputError, match=f"^lab.npz: .*{message}"):
        read(variables, **options)


def test_means_counts_and_unusable_channels():
    responses = np.float32([[1, np.nan, 5, 0], [3, np.nan, 5, np.nan], [8, np.nan, np.nan, 2]])
    got = Recording(responses=responses, image_index=np.array([2, 2, 0]), image_count=3)
    assert got.counts().tolist() == [[1, 0, 0, 1], [0, 0, 0, 0], [2, 0, 2, 1]]
    np.testing.assert_array_equal(got.means(), [responses[2], [np.nan] * 4, [2, np.nan, 5, 0]])
    assert got.unusable() == {1: "dead", 2: "constant"}
    for change in ({"image_count": 2}, {"channels": (1, 2, 3, 1)}, {"image_ids": ("a", "b")}):
        with pytest.raises(InputError, match="the recording has"):
            replace(got, **change)


def test_on_array_follows_the_map():
    got = recording_on((40, 12, 11, *range(2, 10))).on_array(GRID)
    assert got.channels == GRID.channels and got.unusable() == {0: "dead", 9: "dead"}
    assert np.nan_to_num(got.responses[0]).tolist() == [0, *range(20, 100, 10), 0, 110, 120]


@pytest.mark.parametrize(
    ("channels", "message"),
    [
        (range(12), "0-11, and the grid has 1-12: .*shifted.*--take 0-11"),
        (range(20), "shifted"),
        (range(5, 17), "shifted.*--take 5-16"),
        ((1, 2, 3, *range(40, 60)), "3 are in both, and 6 are needed"),
    ],
)
def test_on_array_refuses_another_numbering(channels, message):
    with pytest.raises(InputError, match=message):
        recording_on(tuple(channels)).on_array(GRID)


def test_on_array_needs_channels_and_agreeing_positions():
    mirrored = np.array(GRID.positions_mm) @ [[0.6, 0.8], [0.8, -0.6]] + 7
    recording = recording_on(GRID.channels, positions_mm=mirrored)
    np.testing.assert_array_equal(recording.on_array(GRID).responses, recording.responses)
    with pytest.raises(InputError, match=r"contradict the grid.*channel [12] is 0.\d+ mm off"):
        replace(recording, channels=(2, 1, *range(3, 13))).on_array(GRID)
    with pytest.raises(InputError, match="--channels"):
        replace(recording, channels=None).on_array(GRID)


def test_commands_share_the_options():
    app, seen = typer.Typer(), []

    @app.command()
    @reads_responses
    def command(path: str, reading: ReadOptions, seed: int = 0) -> None:
        seen.append((path, reading, seed))

    for window, expected in (("75-175", (75, 175)), ("-50,-10", (-50, -10))):
        line = f"x --seed 2 --series MUA --window-ms {window} --times-ms -100,1 --take 5-8"
        assert CliRunner().invoke(app, line).exit_code == 0
        reading = ReadOptions(variable="MUA", window_ms=expected, times_ms=(-100, 1), take="5-8")
        assert seen.pop() == ("x", reading, 2)
    assert "a later stop" in str(CliRunner().invoke(app, "x --window-ms 9,1").exception)
    assert list(OPTIONS) == [field.name for field in fields(ReadOptions)]
    code = "import sys, topojax.cli.reading; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("text", ['"Channel"\r\n"7"\r\n"3"\r\n', "channel;\n7;\n3;\n;\n"])
def test_a_list_of_channels_as_a_spreadsheet_saves_it(tmp_path, text):
    np.save(tmp_path / "r.npy", np.arange(6.0).reshape(3, 2))
    (tmp_path / "list.csv").write_text(text, newline="")
    options = ReadOptions(axes="image,channel", channels=tmp_path / "list.csv")
    found = read_responses(tmp_path / "r.npy", options)
    assert (found.channels, found.responses[0].tolist()) == ((3, 7), [1, 0])
