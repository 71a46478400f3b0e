import json
import runpy
from itertools import islice
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.numpy import load_file, save_file
from scipy.spatial.distance import cdist, pdist

import topojax as tj
from topojax.data.gratings import gratings
from topojax.models.files import load_classifier, load_trunk
from topojax.models.resnet import LAYERS, block_shape
from topojax.sheet import swaps
from topojax.sheet.neighbourhoods import neighbourhoods
from topojax.sheet.retinotopy import SIDES_MM, retinotopic_positions, tile_mm
from topojax.training import layout
from topojax.training.neighbourhood_files import (
    NEIGHBOURHOODS,
    load_neighbourhoods,
    save_neighbourhoods,
)

KEY = jax.random.key(0)
BENCHMARK = Path(__file__).parent.parent / "benchmarks" / "layout.py"


def reference_loss(activations, positions_mm, members):
    """(1 − Corr(r, D)) / 2 in float64, averaged over neighbourhoods."""
    losses = []
    for units in members:
        r = np.nan_to_num(1 - pdist(np.float64(activations[:, units].T), "correlation"))
        losses.append((1 - np.corrcoef(r, 1 / (1 + pdist(positions_mm[units])))[0, 1]) / 2)
    return np.mean(losses)


def test_the_published_sides_and_neighbourhood_widths():
    widths_mm = [tile_mm(layer, block_shape(layer, 224)[1]) for layer in LAYERS]
    published = [0.0792, 0.0792, 1.084, 1.084, 2.273, 1.818, 4.545, 4.545]
    np.testing.assert_allclose(widths_mm, published, rtol=2e-4)
    assert [SIDES_MM[layer] for layer in LAYERS] == [4, 4, 24.5, 24.5, 20, 16, 10, 10]
    assert tile_mm("layer4.1", 1) == 10


def test_units_start_in_their_jittered_tiles():
    positions = retinotopic_positions(KEY, "layer3.0", 256, 14)
    assert positions.shape == (256, 14, 14, 2)
    np.testing.assert_allclose([positions.min(), positions.max()], [0, 20], atol=0.01)
    x_by_column, y_by_row = positions[..., 0].mean((0, 1)), positions[..., 1].mean((0, 2))
    for centres, along in ((x_by_column, positions[..., 0]), (y_by_row, positions[..., 1].mT)):
        shrink, _ = np.polyfit(np.linspace(2.273 / 2, 20 - 2.273 / 2, 14), centres, 1)
        assert 0.9 < shrink < 0.97  # the jitter's tails are scaled back onto the sheet
        spread = (along - centres).std() / shrink
        assert spread == pytest.approx(np.hypot(2.273 / 12**0.5, 0.3), rel=0.02)


@given(st.integers(0, 99), st.floats(2.5, 12), st.integers(800, 1500))
def test_a_neighbourhood_is_distinct_units_of_one_square(seed, width_mm, units):
    positions = np.float32(np.random.default_rng(seed).uniform(-3, 7, (units, 2)))
    members = neighbourhoods(jax.random.key(seed), positions, width_mm, 40)
    assert 37 <= len(members) <= 40
    assert (np.diff(np.sort(members), axis=1) > 0).all()
    spans_mm = np.ptp(positions[members], axis=1)
    assert spans_mm.max() <= width_mm + 1e-5
    assert spans_mm.mean() > 0.85 * min(width_mm, 10)


@pytest.mark.parametrize(("width_mm", "size"), [(1, 100), (3, 500)])
def test_neighbourhoods_take_all_of_a_sparse_square_and_sample_a_full_one_evenly(width_mm, size):
    positions = np.mgrid[:80, :80].reshape(2, -1).T / 10
    members = neighbourhoods(KEY, positions, width_mm, 1000)
    assert members.shape == (1000, size)
    centres = positions[members].mean(1)
    np.testing.assert_allclose(centres.mean(0), 3.95, atol=0.2)
    np.testing.assert_allclose(centres.std(0), (7.9 - width_mm) / 12**0.5, rtol=0.06)


@pytest.mark.parametrize("layer", LAYERS[::2])
def test_the_smallest_sheets_have_neighbourhoods(layer):
    channels, rows, _ = block_shape(layer, 32)
    positions = retinotopic_positions(KEY, layer, channels, rows).reshape(-1, 2)
    members = neighbourhoods(KEY, positions, tile_mm(layer, rows), 100)
    assert len(members) > 80 and members.shape[1] >= 25


@pytest.mark.parametrize("side", [4, 9])
def test_the_coupling_is_the_covariance_summed_over_windows(side):
    cells, width_mm = 4, 3.0
    places = np.mgrid[:side, :side].reshape(2, -1).T
    dx, dy = np.moveaxis(places[:, None] - places, -1, 0)
    r, covariances = np.cos(0.7 * dx + 0.3 * dy**2), []  # alike in all windows, so K is exact
    for corner in np.ndindex(side - cells + 1, side - cells + 1):
        inside = ((places >= corner) & (places < np.add(corner, cells))).all(1)
        near = 1 / (1 + cdist(places[inside], places[inside]) * width_mm / cells)
        covariances.append(np.cov(r[inside][:, inside].ravel(), near.ravel(), bias=True)[0, 1])
    ours = (r * swaps.coupling(side + cells, cells, width_mm, side / cells)[dx, dy]).sum()
    assert ours / (side * cells) ** 2 == pytest.approx(np.mean(covariances), rel=1e-5)


def test_gains_match_every_swap_made_in_float64():
    rng, kernel = np.random.default_rng(0), swaps.coupling(12, 4, 3.0, 2)
    activations, cells = rng.gamma(1, 1, (20, 24)), rng.integers(0, 7, (24, 2))
    r = np.triu(np.corrcoef(activations.T), 1)

    def total(cells):
        return (r * np.float64(kernel)[*np.moveaxis(cells[:, None] - cells, -1, 0)]).sum()

    expected = np.empty((3, 8, 8))
    for group, i, j in np.ndindex(expected.shape):
        swapped, pair = cells.copy(), 8 * group + np.array([i, j])
        swapped[pair] = cells[pair[::-1]]
        expected[group, i, j] = total(swapped) - total(cells)
    responses = swaps.leading_components(rng, activations).reshape(3, 8, -1)
    with jax.default_matmul_precision("highest"):
        gains = jax.jit(swaps.swap_gains)(responses, cells.reshape(3, 8, 2), kernel)
    np.testing.assert_allclose(gains, expected, atol=1e-5)


@given(st.integers(0, 999), st.sampled_from([0, 3]))
def test_partners_are_disjoint_gain_and_include_the_best_pair(seed, decimals):
    halves = np.random.default_rng(seed).normal(-0.5, 1, (4, 32, 32)).round(decimals)  # with ties
    gains = np.float32((halves + halves.mT) * (1 - np.eye(32)))
    partners = np.asarray(jax.jit(swaps.best_partners)(gains))
    assert (np.take_along_axis(partners, partners, 1) == np.arange(32)).all()
    taken = np.take_along_axis(gains, partners[..., None], 2)[..., 0]
    assert ((taken > 0) == (partners != np.arange(32))).all()
    np.testing.assert_allclose(taken.max(1), gains.max((1, 2)), rtol=1e-5)


def planted(width_mm, dead=0, seed=0, count=15):
    """Units tuned to points of a hidden square, put at random places and then swapped."""
    rng = np.random.default_rng(1)
    hidden, start_mm = rng.uniform(0, 4, (2, 1024, 2)).astype(np.float32)
    waves = np.cos(rng.normal(0, 0.6, (100, 2)) @ hidden.T + rng.uniform(0, 7, (100, 1)))
    activations = np.float32(np.maximum(waves + rng.normal(0, 0.2, waves.shape), 0))
    activations[:, :dead] = 0.1 * (np.arange(dead) % 2)
    rounds = swaps.swap_rounds(jax.random.key(seed), activations, start_mm, width_mm)
    *_, units = islice(rounds, count)
    assert sorted(units.tolist()) == list(range(1024))
    return activations, hidden, start_mm, start_mm[np.argsort(units)]


@pytest.mark.slow
def test_swaps_recover_a_planted_map():
    activations, hidden, start_mm, end_mm = planted(width_mm=4, count=100)
    assert np.corrcoef(pdist(hidden), pdist(end_mm))[0, 1] > 0.9
    members = neighbourhoods(KEY, end_mm, 4, 2)[:, :128]
    after = reference_loss(activations, end_mm, members)
    assert 0.5 - after > 0.9 * (0.5 - reference_loss(activations, hidden, members))
    assert after < 0.15 < 0.45 < reference_loss(activations, start_mm, members)
    assert layout.neighbourhood_loss(activations, end_mm, members) == pytest.approx(after, abs=1e-5)


def test_no_unit_leaves_its_window_and_dead_units_do_no_harm():
    activations, _, start_mm, end_mm = planted(width_mm=1, dead=100)
    assert 0.9 < np.abs(end_mm - start_mm).max() <= 1 + 1e-5
    assert reference_loss(activations, end_mm, neighbourhoods(KEY, end_mm, 1, 20)) < 0.3
    again, other = (planted(width_mm=1, seed=seed, count=2)[3] for seed in (0, 1))
    assert (planted(width_mm=1, count=2)[3] == again).all() and (again != other).any()
    _, _, start_mm, end_mm = planted(width_mm=1, dead=1024, count=2)
    assert (end_mm == start_mm).all()


POSITIONS = np.random.default_rng(0).uniform(0, 4, (64, 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tile_mm("V4", 14), "Unknown layer 'V4'"),
        (lambda: retinotopic_positions(0, "layer4.1", 512, 7), "a random key"),
        (lambda: neighbourhoods(KEY, POSITIONS, 0.5, 10), "needs 25"),
        (lambda: neighbourhoods(KEY, POSITIONS, -1), "width_mm"),
        (lambda: neighbourhoods(KEY, POSITIONS.T, 1), r"shape \(unit, 2\)"),
        (lambda: next(swaps.swap_rounds(KEY, np.ones((9, 32)), POSITIONS, 4)), "has 64 units"),
        (lambda: next(swaps.swap_rounds(KEY, np.ones((9, 40)), POSITIONS[:40], 4)), "of 32"),
        (lambda: next(swaps.swap_rounds(KEY, np.ones((9, 64)), POSITIONS, 0.01)), "too few"),
        (lambda: next(swaps.swap_rounds(KEY, np.full((9, 64), np.inf), POSITIONS, 4)), "finite"),
        (lambda: layout.lay_out(KEY, "embedded"), "Give a ResNet-18"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(tj.InputError, match=message):
        call()


def test_neighbourhood_files_are_checked_against_the_model(model, tmp_path):
    members = {}
    for layer in LAYERS:
        positions = np.asarray(model.sheet_of(layer).positions_mm)
        members[layer] = np.argpartition(np.abs(positions - 2).max(1), 9)[None, :9]
    save_neighbourhoods(members, tmp_path)
    np.testing.assert_equal(load_neighbourhoods(tmp_path, model), members)
    path = tmp_path / NEIGHBOURHOODS
    stored = load_file(path)
    assert (stored["layer1.0"].dtype, stored["layer4.1"].dtype) == (np.uint32, np.uint16)
    for units, version, message in (
        ([0, 1, 200_704], "1", "200704 is not one of the 200,704 units"),
        ([0, 1, -1], "1", "-1 is not one of"),
        ([0, 1], "1", "the loss needs 3"),
        ([0, 1, 200_703], "1", "mm wide, not 0.0792 mm"),
        ([0, 1, 2], "2", "format version 2"),
    ):
        save_file(stored | {"layer1.0": np.array([units], np.int32)}, path, {"version": version})
        with pytest.raises(tj.InputError, match=message):
            load_neighbourhoods(tmp_path, model)


def write_photos(folder, count):
    folder.mkdir()
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (count, 3, 3, 3))):
        Image.fromarray(np.uint8(pixels)).save(folder / f"{index}.png")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("embedded --image-count 50", "Give --images too"),
        ("./nowhere.pth", "There is no file"),
        ("embedded --seed -1", "seed is -1"),
        ("embedded --images nowhere", "Cannot read nowhere"),
        ("embedded --layers layer4.1,V4", "Unknown layer 'v4'"),
        ("embedded --image-size 100", "multiple of 32"),
        ("embedded --rounds 0", "rounds is 0"),
        ("embedded --images photos --image-count 6000", "from 32 to 5,000"),
        ("embedded --images photos --layers layer1.0", "would go unused"),
        ("embedded --images photos", "damaged.png"),
    ],
)
def test_the_command_refuses_bad_input_and_writes_nothing(topojax, tmp_path, line, message):
    write_photos(tmp_path / "photos", 32)
    (tmp_path / "photos" / "damaged.png").write_bytes(b"not an image")
    status, _ = topojax(f"layout {line} --out made")
    assert status.startswith("Error: ") and message in status
    assert not (tmp_path / "made").exists()


@pytest.mark.slow
def test_the_command(topojax, tmp_path, model):
    write_photos(tmp_path / "photos", 60)
    options = "--image-size 32 --images photos --layers layer2.0,Layer4.1 --rounds 20"
    status, output = topojax(f"layout embedded {options} --out made --json")
    assert status == 0
    summary = json.loads(output.out)
    assert summary == json.loads((tmp_path / "made" / "layout.json").read_text())
    blocks = summary["layers"]
    stimuli = {name: (b["stimuli"], b["images"]) for name, b in blocks.items() if b["swapped"]}
    assert stimuli == {"layer2.0": ("gratings", 640), "layer4.1": ("photos", 60)}
    assert blocks["layer4.1"]["loss_after"] < 0.35 < 0.45 < blocks["layer4.1"]["loss_before"]
    assert blocks["layer2.0"]["retinotopy_after"] > 0.7

    made = tj.load_model("made")
    members = load_neighbourhoods("made", made)
    seen, sheet = made(gratings(32), "layer2.0"), made.sheet_of("layer2.0")
    loss = reference_loss(seen, np.asarray(sheet.positions_mm), members["layer2.0"][:60])
    assert loss == pytest.approx(blocks["layer2.0"]["loss_after"], abs=0.02) and loss < 0.35
    np.testing.assert_array_equal(made.stem.kernel[...], model.stem.kernel[...])
    np.testing.assert_array_equal(*(load_classifier(s).fc.bias[...] for s in ("made", "embedded")))
    assert "exists, and topojax never overwrites" in topojax("layout ./nowhere.pth --out made")[0]

    tj.save_model(made, "bare")
    assert not hasattr(load_trunk("bare"), "fc")
    drawn = load_neighbourhoods("bare", made)
    assert np.ptp(sheet.positions_mm[drawn["layer2.0"]], axis=1).max() <= tile_mm("layer2.0", 4)


@pytest.mark.slow
def test_the_benchmark_and_its_baseline(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARK.parent)
    script, rng = runpy.run_path(str(BENCHMARK)), np.random.default_rng(0)
    r, places = np.corrcoef(rng.normal(size=(12, 8))) - np.eye(12), rng.uniform(0, 4, (12, 2))

    def nearness(places):
        return 1 / (1 + cdist(places, places)) - np.eye(12)

    for pair in np.transpose(np.triu_indices(12, 1)):
        swapped, others = places.copy(), np.arange(12) != pair[:, None]
        swapped[pair] = places[pair[::-1]]
        before, after = (
            np.corrcoef(r[pair][others], nearness(each)[pair][others])[0, 1]
            for each in (places, swapped)
        )
        for gain in script["BASELINES"].values():
            assert (gain(r, nearness(places), *pair) > 0) == (after > before)

    rows = script["layout"](32, 0.02)
    assert [row.baseline for row in rows] == list(script["BASELINES"])
    for row in rows:
        assert (row.ratio > 0) == (row.details["loss"] <= row.details["baseline_loss"])
