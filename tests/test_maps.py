"""Map metrics on constructed maps, and `topojax maps` on a model whose maps are planted."""

import json
import re

import jax
import numpy as np
import pytest
import xarray as xr
from flax import nnx
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import special, stats

import topojax as tj
from topojax.data import gratings
from topojax.data.categories import domains_of
from topojax.maps.distance import correlation_by_distance, difference_by_distance, smoothness
from topojax.maps.orientation import orientation_tuning
from topojax.maps.patches import find_patches
from topojax.maps.pinwheels import find_pinwheels
from topojax.maps.selectivity import Moments, domain_t
from topojax.maps.summaries import summarise_block, summarise_domain, summarise_orientation
from topojax.models.resnet import block_shape
from topojax.sheet.retinotopy import retinotopic_positions
from topojax.training import measuring
from topojax_hardware import InputError

ANGLES = np.deg2rad(gratings.ORIENTATIONS_DEG)[:, None]


def scattered(units, side_mm, seed=0):
    rng = np.random.default_rng(seed)
    return rng, rng.uniform(0, side_mm, (units, 2))


def pinwheel_map(positions, centres, signs):
    """Degrees that turn by ±180 around each centre."""
    offsets = (positions[:, None] - centres) @ [1, 1j]
    return np.angle(offsets, deg=True) @ signs / 2 % 180


@given(st.floats(0, 179.9), st.floats(0.01, 1), st.floats(0.1, 1.5))
def test_tuning_has_its_closed_forms(degrees, depth, kappa):
    cosine = np.cos(2 * (ANGLES - np.deg2rad(degrees)))
    tuning = orientation_tuning(np.hstack([3 * (1 + depth * cosine), np.exp(kappa * cosine)]))
    expected = [1 - depth / 2, 1 - special.i1(kappa) / special.i0(kappa)]
    np.testing.assert_allclose(tuning.circular_variance, expected, atol=1e-4)
    np.testing.assert_allclose((tuning.preferred_deg - degrees + 90) % 180, 90, atol=0.01)
    assert 0 <= tuning.preferred_deg.min() <= tuning.preferred_deg.max() < 180


def test_dead_flat_and_faint_units():
    sharp = np.eye(8)[2]
    curves = np.stack([0 * sharp, 0 * sharp + 8, 8 * sharp, 8 * sharp, 1.9 * sharp, 2 * sharp], 1)
    tuning = orientation_tuning(curves)
    np.testing.assert_allclose(tuning.circular_variance, [1, 1, 0, 0, 0, 0], atol=1e-12)
    np.testing.assert_allclose(tuning.preferred_deg, [0, 0, 45, 45, 45, 45])
    # The median peak, 8, is 33.4 Hz, so a mean of 1 Hz takes a lone peak of 1.92.
    assert tuning.responsive.tolist() == [False, True, True, True, False, True]
    assert np.flatnonzero(tuning.tuned).tolist() == [2, 3]


@pytest.mark.parametrize("signs", [[1], [-1], [1, -1, -1, 1, 1]])
def test_planted_pinwheels_are_found_with_their_signs(signs):
    rng, positions = scattered(5000, (12, 9))
    centres = np.array([[2, 2], [9.5, 3], [6, 4.5], [2.5, 6], [9, 7]])[: len(signs)]
    degrees = pinwheel_map(positions, centres, signs) + rng.normal(0, 10, len(positions))
    found = find_pinwheels(degrees, positions)
    assert found.signs.tolist() == signs
    np.testing.assert_allclose(found.centres_mm, centres, atol=0.2)
    assert found.density(2.0) == pytest.approx(len(signs) * 4 / 108, rel=0.03)


@pytest.mark.parametrize("spacing_mm", [2.3, 3.5])
def test_random_waves_have_pi_pinwheels_per_squared_spacing(spacing_mm):
    rng, positions = scattered(30_000, 12 * spacing_mm)
    angles = np.arange(48) * 2 * np.pi / 48
    phases = 2 * np.pi / spacing_mm * positions @ [np.cos(angles), np.sin(angles)]
    phases = np.float32(phases + rng.uniform(0, 2 * np.pi, 48))
    degrees = np.rad2deg(np.arctan2(np.sin(phases).sum(1), np.cos(phases).sum(1))) / 2
    found = find_pinwheels(degrees, positions)
    assert found.column_spacing_mm == pytest.approx(spacing_mm, rel=0.05)
    assert found.density() == pytest.approx(np.pi, rel=0.12)
    assert abs(found.signs.mean()) < 0.05


@pytest.mark.parametrize("bias", [0, 0.4])
def test_noise_has_no_pinwheels_and_no_smoothness(bias):
    rng, positions = scattered(6000, 12)
    degrees = np.rad2deg(rng.vonmises(0, bias, len(positions))) / 2
    found = find_pinwheels(degrees, positions)
    assert (len(found.signs), found.density(), found.column_spacing_mm) == (0, 0, None)
    assert smoothness(difference_by_distance(degrees, positions, 2.2, period=180)) < 0.03


def test_pinwheels_are_counted_only_in_the_ordered_half():
    rng, positions = scattered(6000, (16, 8))
    degrees = pinwheel_map(positions, np.array([[3, 4]]), [1])
    noise = rng.uniform(0, 180, len(positions))
    centres = find_pinwheels(np.where(positions[:, 0] < 8, degrees, noise), positions).centres_mm
    assert np.sum(centres[:, 0] < 7.5) == 1
    assert centres[:, 0].max() < 9.2


def test_planted_patches_have_their_centres_areas_and_units():
    rng, positions = scattered(25_000, 10)
    discs = [((3, 7), 1.8), ((7.5, 2.5), 1.2), ((8, 8), 0.6)]  # the last is under the least area
    inside = [np.hypot(*(positions - centre).T) < radius for centre, radius in discs]
    # The threshold of 2 is half of their height, which smoothing leaves near their rims.
    patches = find_patches(4.0 * np.any(inside, 0) + rng.normal(size=len(positions)), positions)
    for patch, (centre, radius), members in zip(patches, discs[:2], inside[:2], strict=True):
        np.testing.assert_allclose(patch.centre_mm, centre, atol=0.06)
        assert patch.area_mm2 == pytest.approx(np.pi * radius**2, rel=0.12)
        assert len(patch.units) == pytest.approx(members.sum(), rel=0.12)
        assert members[patch.units].mean() > 0.98


@pytest.mark.parametrize(("units", "mean"), [(2000, 0), (2000, 2), (25_000, 2)])
def test_noise_has_no_patches_even_if_its_mean_is_at_the_threshold(units, mean):
    for seed in range(5):
        rng, positions = scattered(units, 10, seed)
        assert find_patches(rng.gamma(2, 6, units) - 12 + mean, positions) == []


@given(st.integers(0, 99), st.integers(2, 30), st.sampled_from([None, 180]))
def test_curves_match_a_loop_over_pairs(seed, units, period):
    rng, positions = scattered(units, 3, seed)
    values, activations = rng.uniform(-200, 200, units), rng.normal(size=(6, units))
    first, second = np.triu_indices(units, 1)
    gaps = values[first] - values[second]
    gaps = np.abs(gaps if period is None else np.angle(np.exp(2j * np.deg2rad(gaps)), True) / 2)
    distances = np.hypot(*(positions[first] - positions[second]).T)
    for curve, pairs in (
        (difference_by_distance(values, positions, 2.0, period), gaps),
        (
            correlation_by_distance(activations, positions, 2.0),
            np.corrcoef(activations.T)[first, second],
        ),
    ):
        means, edges, _ = stats.binned_statistic(distances, pairs, bins=9, range=(0, 2))
        np.testing.assert_allclose(curve.mean, means[~np.isnan(means)], atol=1e-4)
        np.testing.assert_allclose(curve.distance_mm, (edges[1:] - 1 / 9)[~np.isnan(means)])


def test_the_smoothness_of_a_ramp_and_of_a_constant():
    _, positions = scattered(1000, 10)
    # A ramp's mean difference is in proportion to distance: 2/3 of a bin first, 8.5 last.
    found = smoothness(difference_by_distance(positions[:, 0], positions, 2.0))
    assert found == pytest.approx(1 - 2 / 3 / 8.5, abs=0.01)
    assert smoothness(difference_by_distance(np.ones(1000), positions, 2.0)) == 0


@given(st.lists(st.integers(2, 12), min_size=2, max_size=4), st.integers(1, 5))
def test_streamed_t_is_scipys_welch_t(sizes, batch):
    rng = np.random.default_rng(sizes)
    sets = [np.float32(rng.normal(100 + n, 1 + n, (size, 4))) for n, size in enumerate(sizes)]
    for values in sets:
        values[:, 0] = 0.1
    moments = [Moments.of(np.split(x, range(batch, len(x), batch))) for x in sets]
    for index, t in domain_t(dict(enumerate(moments))).items():
        own, rest = sets[index], np.concatenate(sets[:index] + sets[index + 1 :])
        welch = stats.ttest_ind(np.float64(own[:, 1:]), np.float64(rest[:, 1:]), equal_var=False)
        np.testing.assert_allclose(t, [0, *welch.statistic], atol=1e-9)


def test_a_dead_layer_has_metrics_without_nan():
    rng, positions = scattered(100, 5)
    v1 = summarise_orientation(rng, orientation_tuning(np.zeros((8, 100))), positions)
    domain = summarise_domain(rng, np.zeros(100), positions)
    block = summarise_block(rng, np.zeros((1, 12, 100)), positions[None], 2.0)
    json.dumps([v1, domain, block], allow_nan=False)
    assert (v1["smoothness"], v1["pinwheels"], v1["selective_share"]) == (0, 0, 0)
    assert (domain["smoothness"], domain["patches"], block["spatial_loss"]) == (0, [], 0.5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: find_patches(np.zeros(3), np.zeros((4, 2))), r"t has shape \(3,\)"),
        (lambda: find_pinwheels([0, np.nan], np.eye(2)), r"preferred_deg\[1\] is nan"),
        (lambda: find_pinwheels([0, 90], 24_500 * np.eye(2)), "Give positions in mm"),
        (lambda: orientation_tuning(-np.ones((8, 2))), "Give 0 or more"),
        (lambda: domains_of(["adult", "child"], "set"), "are: faces. Give from 2"),
        (lambda: domains_of("abcdefghijklm", "set"), "from 2 to 12"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()


class Planted(tj.TDANN):
    """V1 has one pinwheel, IT a patch that likes bright images, and the rest smooth noise."""

    image_size = 32

    def __init__(self, scrambled=False):
        self.places_mm = nnx.Variable(np.float32(scattered(900, 1)[1]))
        self.scrambled = scrambled

    def sheet_of(self, layer):
        side_mm = {"layer2.0": 24.5, "layer4.1": 10}.get(layer, 4)
        places = side_mm * self.places_mm[...]
        return tj.Sheet(places[::-1] if self.scrambled else places)

    def activations(self, images, layers):
        places, red = self.places_mm[...], images[..., 0]
        if layers == ("layer2.0",):
            # The normal of the stripes, as a doubled angle, from the spectrum's strongest wave.
            power = np.abs(np.fft.fft2(red - red.mean((1, 2), keepdims=True))) ** 2
            waves = np.fft.fftfreq(32)[:, None] + 1j * np.fft.fftfreq(32)
            shown = 2 * np.angle(waves.ravel()[power.reshape(len(red), -1).argmax(1)])
            liked = np.deg2rad(2 * pinwheel_map(places, np.array([[0.5, 0.5]]), [1]))
            return {"layer2.0": 1 + np.cos(shown[:, None] - liked) * (1 + np.arange(900) % 4) / 4}
        rng = np.random.default_rng(int(red.sum()))
        waves = np.cos(
            rng.normal(0, 4, (len(red), 2)) @ places.T + rng.uniform(0, 7, (len(red), 1))
        )
        patch = np.hypot(*(places - [0.3, 0.7]).T) < 0.2
        it = rng.normal(size=waves.shape) + 2 * red.mean((1, 2))[:, None] * patch
        return {layer: it if layer == "layer4.1" else waves for layer in layers}


@pytest.fixture
def localiser(tmp_path, monkeypatch):
    monkeypatch.setattr(measuring, "NEIGHBOURHOODS", 1)
    monkeypatch.setattr("topojax.models.tdann.STREAMED_ON_A_CPU", 5)
    monkeypatch.setattr(measuring, "tile_mm", lambda layer, rows: 25.0 if "2.0" in layer else 10.0)
    levels = {"Adult": 240, "child": 230, "car": 10, "a$_$&b": 20, "scrambled": 250}
    for name, level in levels.items():
        (tmp_path / "set" / name).mkdir(parents=True)
        for index in range(8):
            Image.new("L", (4, 4), level - index).save(tmp_path / "set" / name / f"{index}.png")
    return tmp_path / "set"


def test_a_models_planted_maps_are_measured(localiser):
    maps = measuring.measure_maps(Planted(), localiser, localiser)
    v1, domains, blocks = (maps.summary[name] for name in ("v1", "domains", "blocks"))
    assert (v1["pinwheels"], v1["positive_pinwheels"], v1["shuffled"]["pinwheels"]) == (1, 1, 0)
    assert v1["smoothness"] > 0.7 > 0.2 > v1["shuffled"]["smoothness"]
    liked = pinwheel_map(maps.units.v1_position_mm.values, np.array([[12.25, 12.25]]), [1])
    np.testing.assert_allclose((maps.units.preferred_deg - liked + 90) % 180, 90, atol=5)

    categories = {name: domain["categories"] for name, domain in domains.items()}
    assert categories == {"faces": ["adult", "child"], "objects": ["car"], "a$_$&b": ["a$_$&b"]}
    (patch,) = domains["faces"]["patches"]
    np.testing.assert_allclose(patch["centre_mm"], [3, 7], atol=0.3)
    assert domains["faces"]["shuffled"]["patches"] == domains["objects"]["patches"] == []

    assert tuple(blocks) == tj.TDANN.layers
    assert blocks["layer1.0"]["spatial_loss"] < 0.15
    assert blocks["layer1.0"]["shuffled"]["spatial_loss"] == pytest.approx(0.5, abs=0.02)
    assert blocks["layer1.0"]["correlation"]["mean"][0] > 0.2


def test_a_sheet_at_human_scale_is_refused(localiser):
    model = Planted()
    model.places_mm[...] *= 1.5
    with pytest.raises(InputError, match=r"layer2.0 is 36.\d mm wide.*--scale macaque"):
        measuring.measure_maps(model, localiser, localiser)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--images set/car", "has 8 images, and correlations need 10"),
        ("--localiser set/car", "2 or more categories"),
        ("--localiser set", "has 1 image of places"),
        ("--model a " * 7, "at most 6"),
    ],
)
def test_the_command_refuses_before_any_work(topojax, localiser, monkeypatch, options, message):
    monkeypatch.setattr("topojax.models.files.load_model", lambda name: None)
    (localiser / "house").mkdir()
    Image.new("L", (4, 4)).save(localiser / "house" / "1.png")
    status, _ = topojax(f"maps --out maps {options}")
    assert message in status
    assert not (localiser.parent / "maps").exists()


@pytest.mark.slow
def test_the_command_compares_models(topojax, localiser, monkeypatch):
    monkeypatch.setattr("topojax.models.files.load_model", lambda name: Planted(name != "a"))
    line = "maps --out maps --model a --model <b>$_$ --localiser set --images set --json"
    status, output = topojax(line)
    out = localiser.parent / "maps"
    summary = json.loads((out / "summary.json").read_text(encoding="utf-8"))
    assert (status, json.loads(output.out), summary["version"]) == (0, summary, 1)
    assert [len(model["domains"]["faces"]["patches"]) for model in summary["models"]] == [1, 0]
    assert [model["v1"]["pinwheels"] for model in summary["models"]] == [1, 0]
    with xr.open_dataset(out / "units-2.nc", engine="h5netcdf") as units:
        assert units.t.sel(domain="faces").max() > 5
        assert (units.tuned.dtype, units.it_position_mm.shape) == (bool, (900, 2))
    page = (out / "report.html").read_text(encoding="utf-8")
    assert ("&lt;b&gt;$_$" in page, "<b>" in page, page.count("<img")) == (True, False, 5)
    assert len(list(out.glob("*.png"))) == 5
    assert "never overwrites" in topojax(line)[0]


@pytest.mark.slow
def test_the_command_says_when_images_are_generated(topojax, model, monkeypatch):
    shapes = {layer: block_shape(layer, 32)[:2] for layer in model.layers}
    key = jax.random.key(0)
    positions = {layer: retinotopic_positions(key, layer, *shapes[layer]) for layer in shapes}
    small = tj.TDANN.of(model, positions)
    monkeypatch.setattr("topojax.models.files.load_model", lambda name: small)
    monkeypatch.setattr(measuring, "_generated_domains", measuring._generated_domains.__wrapped__)
    for name, count in (("PHOTOS", 14), ("GENERATED_FACES", 7), ("NEIGHBOURHOODS", 4)):
        monkeypatch.setattr(measuring, name, count)
    status, output = topojax("maps --out maps")
    assert status == 0
    assert "faces (7), objects (14), from the embedded generator, since no localiser" in output.out
    assert "14 images from the embedded generator, since no photos" in output.out
    loss = float(re.findall(r"layer4.1 spatial loss +(\S+)", output.out)[0])
    assert loss == pytest.approx(0.5, abs=0.02)  # its positions were never arranged
