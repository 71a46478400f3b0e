"""The published experiments' parts against plain arithmetic, and whole runs on a toy model."""

import itertools
import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image
from scipy import special, stats

import topojax as tj
from topojax.stats import Measured
from topojax.validation import afraz2006, moeller2017, rajalingham2019, running, sites, table
from topojax.validation.digitised import read_digitised
from topojax.validation.findings import Published
from topojax.validation.suppression import suppress
from toys import ToyModel

PER_HZ = 0.03
POSITIONS = np.random.default_rng(0).uniform(0, 10, (3000, 2))
SHEET = tj.Sheet(POSITIONS)


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """Stand-ins for the three sets: each category is a pattern of 4 × 4 squares, with scatter."""
    root, rng = tmp_path_factory.mktemp("images"), np.random.default_rng(0)

    def write(folder, names, pattern, scatter=0.15):
        (root / folder).mkdir(parents=True, exist_ok=True)
        for name in names:
            squares = 255 * (0.5 + pattern + scatter * rng.normal(size=(4, 4))).clip(0, 1)
            picture = Image.fromarray(np.uint8(squares).repeat(8, 0).repeat(8, 1))
            picture.save(root / folder / f"{name}.png")

    def pattern(size=0.25):
        return size * rng.normal(size=(4, 4))

    face = pattern()
    write("caltech/Faces_easy", range(127), face)
    for name in rajalingham2019.OBJECTS:
        write(f"caltech/{name}", range(26), pattern(0.15))
    for name, own in [("adult", face + pattern(0.1)), ("child", face), ("car", pattern())]:
        write(f"floc/{name}", range(24), own)
    for (kind, base), identity in itertools.product([("Faces", face), ("Objects", 0)], range(8)):
        views = [f"ID_r{identity}_{view}" for view in range(3)]
        write(f"moeller/{kind}", views, base + pattern(0.15), 0.02)
    return {name: root / name for name in ("caltech", "floc", "moeller")}


def test_noise_replaces_all_but_the_signals_share_of_pixels():
    faces, others = np.full((9, 64, 64, 3), 2.0), np.full((9, 64, 64, 3), 3.0)
    shown, is_face, signal = afraz2006.in_noise(np.random.default_rng(0), faces, others, 4)
    kept = 100 * ((shown == 2).mean((1, 2, 3)) - (shown == 3).mean((1, 2, 3)))
    np.testing.assert_allclose(kept, signal, atol=3)
    assert is_face.sum() == 24 and (is_face == (signal > 0))[signal != 0].all()
    assert not np.ptp(shown, axis=-1).any()


@pytest.mark.parametrize("shift", [-7.0, 0.02, 4.5])
def test_a_shift_is_the_signal_that_stimulation_is_worth(shift):
    signal = np.repeat([-80, -40, -15, 0, 15, 40, 80], 16)
    sham, stimulated = (special.expit(0.3 + 0.06 * (signal + by)) for by in (0, shift))
    assert afraz2006.shift_percent(signal, sham, stimulated) == pytest.approx(shift, abs=1e-3)


@pytest.mark.parametrize(
    ("kind", "dose", "variance_mm2"),
    [(tj.Muscimol, {"volume_ul": 1}, 1.17), (tj.OptoSuppression, {"power_mw": 12}, 0.234)],
)
def test_additive_suppression_takes_what_a_unit_at_the_base_rate_loses(kind, dose, variance_mm2):
    bell = np.exp(-((POSITIONS - [4, 5]) ** 2).sum(-1) / (2 * variance_mm2))
    lost = np.minimum(max(dose.values()) * bell, 1)
    field = suppress(kind, np.array([[4.0, 5.0]]), "additive", **dose)
    found = jax.jit(lambda one: one.apply(np.full(3000, 5.0), SHEET, PER_HZ))(field)
    np.testing.assert_allclose(found[0], 5 - 30 * PER_HZ * lost, atol=1e-5)


def test_similarity_by_distance_is_the_mean_r_of_each_bins_pairs():
    rng = np.random.default_rng(0)
    site_mm, deficits = rng.uniform(0, 6, (25, 2)), rng.normal(size=(25, 10))
    by_bin = [[] for _ in rajalingham2019.DISTANCES_MM]
    for i, j in itertools.combinations(range(25), 2):
        gaps = np.abs(np.linalg.norm(site_mm[i] - site_mm[j]) - rajalingham2019.DISTANCES_MM)
        by_bin[gaps.argmin()].append(np.corrcoef(deficits[i], deficits[j])[0, 1])
    expected = [np.mean(each) if each else np.nan for each in by_bin]
    np.testing.assert_allclose(rajalingham2019.similarity_by_distance(site_mm, deficits), expected)


def test_sites_are_drawn_on_their_side_of_the_threshold_or_are_the_best_there_are():
    rng, values = np.random.default_rng(0), np.arange(100.0)
    drawn = sites.draw_above(rng, values, 49.5, 10)
    assert len(set(drawn)) == 10 and 50 <= drawn.min() < 90
    assert sorted(sites.draw_above(rng, values, 98.5, 3)) == [97, 98, 99]


def test_a_trend_is_scipys_line():
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 60))
    found = sites.Sites(POSITIONS[:60], x, x > 1).trend(2 * x + 3 * noise)
    line = stats.linregress(x, 2 * x + 3 * noise)
    assert found == pytest.approx((line.rvalue, line.slope))


def test_moellers_sites_are_a_planted_patch_and_places_far_from_it():
    gap_mm = np.linalg.norm(POSITIONS - [3, 7], axis=-1)
    site_mm = moeller2017.patch_and_outside(np.random.default_rng(0), SHEET, 2.0 - gap_mm)
    from_patch_mm = np.linalg.norm(site_mm - [3, 7], axis=-1)
    assert from_patch_mm[0] < 0.4 and len(site_mm) == 11 and from_patch_mm[1:].min() > 3


def test_a_cell_marks_an_interval_that_is_not_on_the_monkeys_side():
    def shown(found, **options):
        direction = Published("", (-4.4, -8.1), **options).direction(found)
        return table.cell(found._asdict() | {"direction": direction}, marked=True)

    assert shown(Measured(-1, -2, -0.5)) == "-1.00 [-2.00, -0.50]"
    assert shown(Measured(-1, -7, 5)) == "-1.0 [-7.0, 5.0] ?"
    assert shown(Measured(0.002, 0.001, 0.003)) == "0.002 [0.001, 0.003] ✗"
    assert shown(Measured(30, 20, 40), is_effect=False) == "30 [20, 40]"
    assert shown(Measured(np.nan, np.nan, np.nan)) == "none"


def test_digitised_points_are_read_by_their_columns_names(tmp_path):
    with pytest.raises(tj.InputError, match="has no digitised points"):
        read_digitised(tmp_path)
    file = tmp_path / "afraz2006.csv"
    file.write_text("psychometric_shift;face_selectivity\n3,5;1\n-2;0,25\n")
    assert read_digitised(tmp_path)["afraz2006"].tolist() == [[1, 0.25], [3.5, -2]]
    file.write_text("psychometric_shift,face_selectivity\n3.5,1\n-2,\n")
    with pytest.raises(tj.InputError, match=r"line 3.*Give a number"):
        read_digitised(tmp_path)


def test_bad_input_is_refused_before_a_network_runs(images, tmp_path):
    blind = ToyModel()
    blind.activations = blind.respond = None
    renamed = shutil.copytree(images["moeller"], tmp_path / "renamed")
    (renamed / "Faces/ID_r0_0.png").rename(renamed / "Faces/first.png")
    damaged = shutil.copytree(images["caltech"], tmp_path / "damaged")
    shutil.copytree(damaged / "chair", damaged / "lamp")
    (damaged / "lamp/3.png").write_bytes(b"no image")
    for experiments, changed, message in [
        ("afraz2007", {}, "Unknown experiment 'afraz2007'. Choose from afraz2006"),
        ([], {}, "number of experiments is 0"),
        (None, {"floc": None}, "afraz2015 needs images .* Give --floc"),
        (None, {"caltech": images["floc"]}, "0 images of 'faces_easy', and 127 are needed"),
        ("afraz2006", {"caltech": damaged}, "lamp/3.png: it is damaged"),
        ("moeller2017", {"moeller": renamed}, "first.png does not name its identity"),
        (None, {"repeats": 1}, "repeats is 1. Give a whole number from 2"),
        (None, {"seed": -1}, "seed is -1"),
    ]:
        with pytest.raises(tj.InputError, match=message):
            tj.validate(blind, experiments, **images | changed)


@pytest.mark.slow
def test_the_command_finds_a_toys_topography_and_not_its_controls(images, topojax, monkeypatch):
    monkeypatch.setattr("topojax.models.files.load_model", lambda name: ToyModel())
    monkeypatch.setattr(running, "default_activation_per_hz", lambda *networks: PER_HZ)
    given = " ".join(f"--{name} {path}" for name, path in images.items()) + " --repeats 2"
    status, printed = topojax(f"validate --out all {given} --model <b>toy --json")
    assert status == 0
    summary = json.loads(printed.out)
    assert json.loads(Path("all/summary.json").read_bytes()) == summary
    page = Path("all/report.html").read_text(encoding="utf-8")
    assert page.count("data:image/png") == 4 and "&lt;b&gt;toy" in page

    def found(experiment, measure, mode, positions="model"):
        return summary["experiments"][experiment]["measures"][measure][mode][positions]

    points = summary["experiments"]["afraz2006"]["points"]["additive"]["model"]
    r = [np.corrcoef(each["face_d_prime"], each["effect"])[0, 1] for each in points]
    assert found("afraz2006", "r", "additive")["repeats"] == pytest.approx(r, abs=1e-5)
    assert r[0] != r[1] and min(r) > 0
    shuffled = found("afraz2006", "face_sites", "additive", "shuffled")
    assert min(found("afraz2006", "face_sites", "additive")["repeats"]) > max(shuffled["repeats"])
    assert max(found("rajalingham2019", "d_prime", "multiplicative")["repeats"]) < 0
    assert max(found("moeller2017", "faces_same", "additive")["repeats"]) < 0

    # An experiment alone gives what it gave among the others, and nothing is overwritten.
    status, printed = topojax(f"validate --out one {given} --only Afraz2015")
    assert status == 0 and "Afraz 2006" not in printed.out
    assert table.cell(found("afraz2015", "r", "multiplicative")) in printed.out
    assert "never overwrites" in topojax(f"validate --out one {given}")[0]


@pytest.mark.slow
def test_facephenes_are_scored_at_the_sites_and_currents_asked_for(model, generator):
    rng = np.random.default_rng(0)
    bright, dark = (rng.uniform(low, low + 0.4, (4, 128, 128, 3)) for low in (0.6, 0))
    judge = tj.FaceScore.fit(tj.load_resnet(), bright[:3], dark[:3])
    np.testing.assert_allclose(judge(np.stack([bright[3], dark[3]])), [1, 0], atol=0.3)

    networks, height_mm = (model, generator, tj.load_decoder()), model.sheet.positions_mm[:, 1]
    sizes = {"currents_ua": [0, 1000], "sites": 2, "images": 1}
    scores = tj.score_facephenes(jax.random.key(0), networks, judge, height_mm, **sizes)
    assert scores.site_mm["face sites"][:, 1].min() > 8
    assert scores.site_mm["control sites"][:, 1].max() < 5.5
    face, shuffled = scores.stimulated["face sites"], scores.stimulated["shuffled fields"]
    np.testing.assert_allclose(face[:, 0], scores.sham, atol=1e-4)
    assert np.abs(face - shuffled)[:, 1].min() > 1e-4
    expected = (face - shuffled)[:, 1].mean()
    assert scores.rise("face sites", less="shuffled fields")[1].value == pytest.approx(expected)
