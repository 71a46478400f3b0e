"""Files made by each format's own library, as labs make them."""

import struct
import sys
from datetime import UTC, datetime

import h5py
import numpy as np
import pynwb
import pytest
import xarray as xr
from pynwb.ecephys import ElectricalSeries
from pynwb.spec import NWBAttributeSpec, NWBDatasetSpec, NWBGroupSpec, NWBNamespaceBuilder
from scipy.io import loadmat, savemat
from scipy.io.matlab import matfile_version

from topojax.data.recording import Recording
from topojax.data.responses import ReadOptions, read_responses, write_responses
from topojax_hardware import InputError

RNG = np.random.default_rng(0)
VALUES = RNG.normal(size=(3, 4)).astype(np.float32)
RECORDING = Recording(
    responses=VALUES,
    image_index=np.arange(3),
    image_count=3,
    image_ids=("=1+1", "b", "c"),
    channels=(1, 2, 3, 4),
)


def read(path, image_count=None, **options):
    return read_responses(path, ReadOptions(**options), image_count=image_count)


def save_v73(path, variables):
    """Reversed axes, text as uint16, cells as references, and a header that says 7.0."""

    def store(name, value):
        kind = "double"
        if isinstance(value, str) or np.asarray(value).dtype.kind == "U":
            kind, value = "char", np.uint16([list(map(ord, row)) for row in np.atleast_1d(value)])
        elif np.asarray(value).dtype == object:
            cells = [store(f"#refs#/{name}{k}", cell).ref for k, cell in enumerate(value)]
            kind, value = "cell", np.array(cells, h5py.ref_dtype)
        dataset = file.create_dataset(name, data=np.atleast_2d(value).T, compression="gzip")
        dataset.attrs["MATLAB_class"] = np.bytes_(kind)
        return dataset

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            store(name, value)
    with path.open("r+b") as raw:
        raw.write(b"MATLAB 7.0 MAT-file")


@pytest.mark.parametrize("save", [savemat, save_v73])
@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        (np.array(["é", "a10", "a9"], object), ("a9", "a10", "é")),
        (np.array(["c  ", "a10", "a9 "]), ("a9", "a10", "c")),
        (np.array([30.0, 10.0, 9.0]), ("9", "10", "30")),
    ],
)
def test_matlab_ids_as_cells_characters_or_numbers(tmp_path, save, ids, expected):
    save(tmp_path / "lab.mat", {"mua": VALUES.T, "names": ids})
    got = read(tmp_path / "lab.mat", axes="channel,image", stimulus="names")
    assert got.image_ids == expected
    np.testing.assert_array_equal(got.responses, VALUES[::-1])


@pytest.mark.parametrize("save", [savemat, save_v73])
def test_matlab_trials_with_a_matrix_of_numbers_and_a_mapping(tmp_path, save):
    mua, times = RNG.normal(size=(8, 6, 30)), np.arange(-100.0, 200, 10)
    trials = np.array([np.arange(1, 7), [3, 0, 1, 2, 0, 1], [0, 1, 0, 0, 1, 0]], float).T
    mapping = RNG.permutation(8) + 1
    save(tmp_path / "lab.mat", {"ALLMUA": mua, "ALLMAT": trials, "tb": times})
    savemat(tmp_path / "map.mat", {"mapping": mapping})
    got = read(
        tmp_path / "lab.mat",
        3,
        axes="channel,trial,time",
        image_number="ALLMAT(:,2)",
        times_ms="tb",
        window_ms=(75, 175),
        reorder=tmp_path / "map.mat",
        take="5-8",
    )
    expected = mua[mapping - 1][4:][:, [2, 5, 3, 0]][..., (times >= 75) & (times < 175)].mean(-1)
    np.testing.assert_allclose(got.responses, expected.T, atol=1e-6)
    assert (got.image_index.tolist(), got.image_ids) == ([0, 0, 1, 2], None)
    assert got.channels == (1, 2, 3, 4)


def test_a_matlab_string_is_named_as_the_cause(tmp_path):
    def element(kind, content):
        return struct.pack("<II", kind, len(content)) + content + bytes(-len(content) % 8)

    savemat(path := tmp_path / "lab.mat", {"mua": VALUES})
    savemat(tmp_path / "inner.mat", {"x": np.uint32([1])})
    parts = [element(1, text) for text in (b"names", b"MCOS", b"string")]
    opaque = element(6, struct.pack("<II", 17, 0)) + b"".join(parts)
    opaque = element(14, opaque + (tmp_path / "inner.mat").read_bytes()[128:])
    path.write_bytes(path.read_bytes()[:128] + opaque + path.read_bytes()[128:])
    with pytest.raises(InputError, match=r"lab.mat: .*string.*cellstr"):
        read(path, 3)


def test_written_files_are_what_their_own_libraries_expect(tmp_path):
    for name, format in (("5.mat", "mat"), ("7.mat", "mat73"), ("a.nwb", "nwb"), ("a.csv", "csv")):
        write_responses(tmp_path / name, RECORDING, format)
    assert loadmat(tmp_path / "5.mat", squeeze_me=True)["stimulus_id"][1] == "b"
    assert matfile_version(tmp_path / "7.mat") == (2, 0)
    with h5py.File(tmp_path / "7.mat") as file:
        np.testing.assert_array_equal(file["responses"], VALUES.T)
        assert file["responses"].attrs["MATLAB_class"] == b"single"
        assert file[file["stimulus_id"][0, 1]][0, 0] == ord("b")
    with pynwb.NWBHDF5IO(tmp_path / "a.nwb") as io:
        assert pynwb.validate(io=io) == []
    assert (tmp_path / "a.csv").read_text().splitlines()[1].startswith("'=1+1,0,")
    assert read(tmp_path / "a.csv").image_ids == RECORDING.image_ids


@pytest.mark.parametrize(("name", "engine"), [("data", "h5netcdf"), (None, "scipy")])
def test_brainio_with_overlapping_bins_and_two_arrays(tmp_path, name, engine):
    values = RNG.normal(size=(3, 4, 3))
    coords = {
        "image_id": ("presentation", [10, 9, 10]),
        "repetition": ("presentation", [0, 0, 0]),
        "neuroid_id": ("neuroid", list("wxyz")),
        "arr": ("neuroid", list("AMAM")),
        "time_bin_start": ("time_bin", [70, 70, 100]),
        "time_bin_end": ("time_bin", [170, 100, 190]),
    }
    assembly = xr.DataArray(values, coords, ("time_bin", "neuroid", "presentation"), name)
    assembly.to_netcdf(path := tmp_path / "lab.nc", engine=engine)
    got = read(path, window_ms=(70, 170), group="M")
    assert (got.image_ids, got.channels, got.labels()) == (("9", "10"), None, ("x", "z"))
    np.testing.assert_allclose(got.responses, values[0, 1::2].T[[1, 0, 2]], atol=1e-6)
    joined = (30 * values[1] + 90 * values[2]) / 120
    np.testing.assert_allclose(read(path, window_ms=(70, 190)).responses[0], joined[:, 1], 1e-6)
    with pytest.raises(InputError, match="whole bins, which are 70 to 170, 70 to 100"):
        read(path, window_ms=(75, 175))
    assembly.isel(presentation=[0, 0, 1]).to_netcdf(path, engine=engine)
    with pytest.raises(InputError, match="'10' and the same repetition"):
        read(path, window_ms=(70, 170))


@pytest.mark.parametrize(
    "text",
    [
        "stimulus_id,ch7,chan_02\n007,1.5,\nb,3,4\n007,5,6\n",
        "\ufeffDay 3\r\n;Image ID;Rep;day;2;7\r\n0;b;1;3;4;3\r\n"
        "1;007;2;3;6;5\r\n\r\n2;007;1;3;NA;1,5\r\n",
        "stimulus,channel,response\nb,7,3\n007,7,1.5\n007,2,\nb,2,4\n007,2,6\n007,7,5\n",
        "rep\tchannel\timage\tresponse\n2\tch7\t007\t5\n2\tch2\t007\t6\n1\tch7\t007\t1.5\n"
        "1\tch2\tb\t4\n1\tch7\tb\t3\n",
    ],
)
def test_tables_wide_and_long(tmp_path, text):
    (path := tmp_path / "lab.CSV").write_bytes(text.encode())
    got = read(path)
    assert (got.image_ids, got.channels) == (("007", "b"), (2, 7))
    np.testing.assert_array_equal(got.responses, [[np.nan, 1.5], [6, 5], [4, 3]])
    assert got.image_index.tolist() == [0, 0, 1]


def test_a_table_without_ids_or_channels(tmp_path):
    (path := tmp_path / "lab.csv").write_text(",elec7,elec2\n0,1,2\n1,3,4\n")
    got = read(path, 2)
    assert (got.image_ids, got.channels, got.labels()) == (None, None, ("elec7", "elec2"))
    assert got.responses.tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0.5,1.5\n2,3\n4,5\n", "first row holds values"),
        ("picture,ch1\n7,1\n3,2\n", "--stimulus 'picture'"),
        (",ch1\n7,1\n3,2\n", r"--stimulus '\(unnamed\)'"),
        ("image,ch1,chan_01\na,1,2\nb,3,4\n", "two columns are channel 1"),
        ("image,ch1\na,1\nb,high\n", "line 3: ch1 is 'high'"),
        ("image,rep,ch1\na,1,1\na,1,2\n", "'a' and the same repetition"),
        ("image,rep,channel,response\na,1,1,1\nb,1,1,1\na,1,1,2\n", "line 4.*same image, rep and"),
        ("image,channel,response\na,1,1\na,2,1\na,2,2\n", "Add a repetition column"),
        ("image,ch1\na,1\nb,2\nTotal,3\n", "line 4.*sums up"),
        ("image,channel,rate\na,1,1\n", "--variable"),
    ],
)
def test_a_faulty_table(tmp_path, text, message):
    (path := tmp_path / "lab.csv").write_text(text)
    with pytest.raises(InputError, match=f"lab.csv.*{message}"):
        read(path)


def binned_type(folder):
    """The part of ndx-binned-spikes that is read, so that the tests need not install it."""
    spec = NWBGroupSpec(
        "Counts",
        neurodata_type_def="BinnedAlignedSpikes",
        neurodata_type_inc="NWBDataInterface",
        attributes=[
            NWBAttributeSpec(name, name, "float64")
            for name in ("bin_width_in_ms", "event_to_bin_offset_in_ms")
        ],
        datasets=[
            NWBDatasetSpec("Counts", "numeric", "data", shape=[None] * 3),
            NWBDatasetSpec("Onsets", "float64", "event_timestamps", shape=[None]),
            NWBDatasetSpec("Images", "uint64", "condition_indices", shape=[None], quantity="?"),
            NWBDatasetSpec("Ids", "text", "condition_labels", shape=[None], quantity="?"),
            NWBDatasetSpec(
                "Units", name="units_region", neurodata_type_inc="DynamicTableRegion", quantity="?"
            ),
        ],
    )
    builder = NWBNamespaceBuilder("Counts", "ndx-test", version="0.1.0")
    builder.include_namespace("core")
    builder.add_spec("types.yaml", spec)
    builder.export("ndx-test.yaml", outdir=str(folder))
    pynwb.load_namespaces(str(folder / "ndx-test.yaml"))
    return pynwb.get_class("BinnedAlignedSpikes", "ndx-test")


VOLTS = RNG.integers(0, 99, (350, 3), np.int16)
COUNTS = RNG.integers(100, 255, (3, 3, 4), np.uint8)


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nwb")
    nwb = pynwb.NWBFile("A session", "1", datetime.now(UTC))
    device = nwb.create_device(name="Utah")
    group = nwb.create_electrode_group("IT", "An array", "IT", device)
    nwb.add_electrode_column("pin", "The channel")
    for row, pin in enumerate([9, 5, 7, 6]):
        nwb.add_electrode(group=group, location="IT", rel_x=400.0 * row, rel_y=0.0, pin=pin)
    for name in ("picture", "shown"):
        nwb.add_trial_column(name, name)
    for start, picture in ((1.1, "a"), (2.1, "b"), (3.4, "c"), (4.0, "d")):
        nwb.add_trial(start, start + 0.2, picture=picture, shown=start + 0.1)
    nwb.add_invalid_time_interval(4.05, 5.0)
    for row, times, until in ((3, [1.15, 2.1, 1.1], 9.0), (0, [2.25, 4.1], 3.0), (3, [1.25], 9.0)):
        nwb.add_unit(spike_times=times, electrodes=[row], obs_intervals=[[0.0, until]])
    for name, data, clock in (
        ("even", VOLTS, {"rate": 100.0, "starting_time": 0.05}),
        ("stamped", VOLTS, {"timestamps": 0.05 + np.arange(350) / 100}),
        ("turned", VOLTS, {"rate": 100.0}),
    ):
        region = nwb.create_electrode_table_region([3, 0, 2], "Out of order")
        scale = {"conversion": 0.5, "offset": 1.0, "channel_conversion": [1.0, 2.0, 4.0]}
        nwb.add_acquisition(
            ElectricalSeries(name=name, data=data, electrodes=region, **scale, **clock)
        )
    binned, module = binned_type(folder), nwb.create_processing_module("ecephys", "Counts")
    conditions = {"condition_indices": np.uint64([1, 0, 1]), "condition_labels": ["y", "x"]}
    for name, more in (("by_trial", {}), ("by_condition", conditions)):
        module.add(
            binned(
                name=name,
                data=COUNTS,
                event_timestamps=[1.2, 2.2, 3.5],
                bin_width_in_ms=50.0,
                event_to_bin_offset_in_ms=-50.0,
                units_region=nwb.units.create_region("units_region", [2, 1, 0], "Reversed"),
                **more,
            )
        )
    with pynwb.NWBHDF5IO(folder / "lab.nwb", "w") as io:
        io.write(nwb)
    with h5py.File(folder / "lab.nwb", "r+") as file:  # pynwb once let this through
        turned = file["acquisition/turned"]
        attributes = dict(turned.pop("data").attrs)
        turned.create_dataset("data", data=VOLTS.T).attrs.update(attributes)
    return folder / "lab.nwb"


@pytest.mark.parametrize("series", ["even", "acquisition/stamped"])
def test_nwb_series_follow_their_region_and_conversions(session, series):
    got = read(session, variable=series, stimulus="picture", channels="pin")
    means = np.array([VOLTS[105:125].mean(0), VOLTS[205:225].mean(0)]) * [0.5, 1, 2] + 1
    assert got.channels == (6, 7, 9) and got.image_index.tolist() == [0, 1]
    np.testing.assert_allclose(got.responses, means[:, [0, 2, 1]], 1e-6)
    np.testing.assert_allclose(got.positions_mm[:, 0], [1.2, 0.8, 0])


def test_nwb_spikes_add_up_on_their_electrode(session):
    got = read(session, variable="units", stimulus="picture")
    assert got.channels is None and got.labels() == ("electrode 0", "electrode 3")
    np.testing.assert_allclose(got.means(), [[0, 15], [5, 5], [np.nan, 0], [np.nan] * 2], 1e-6)
    late = read(session, variable="units", stimulus="picture", onset="shown", window_ms=(0, 100))
    np.testing.assert_allclose(late.responses[:2], [[0, 10], [10, 0]], 1e-6)


def test_nwb_binned_spikes(session):
    rates = COUNTS[..., 1:3].sum(-1) / 0.1
    expected = np.array([rates[1], rates[0] + rates[2]]).T
    got = read(session, variable="by_trial", stimulus="picture", window_ms=(0, 100))
    np.testing.assert_allclose(got.responses, expected, 1e-6)
    got = read(session, variable="by_condition", window_ms=(0, 100))
    assert got.image_ids == ("x", "y")
    np.testing.assert_allclose(got.responses, expected[[0, 2, 1]], 1e-6)


@pytest.mark.parametrize(
    ("series", "message"),
    [
        (None, "acquisition/even.*units. Pick one with --series"),
        ("turned", r"\(3, 350\) for 3 electrodes"),
        ("units", "--stimulus.*picture"),
    ],
)
def test_nwb_asks_for_what_it_does_not_know(session, series, message):
    with pytest.raises(InputError, match=f"lab.nwb: .*{message}"):
        read(session, variable=series)


def test_nwb_without_pynwb(session, monkeypatch):
    monkeypatch.setitem(sys.modules, "pynwb", None)
    monkeypatch.delitem(sys.modules, "topojax.data.responses.nwb", raising=False)
    with pytest.raises(InputError, match=r"topojax\[nwb\]"):
        read(session)
