"""The localiser, the sites, and `topojax percepts`."""

import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.numpy import load_file, save_file

import topojax as tj
from topojax.data.weights import EMBEDDED
from topojax.maps.selectivity import sites_along_y, streamed_selectivity
from topojax.percepts import localiser
from topojax.percepts.localiser import Localiser
from topojax.planning import facephenes
from topojax.viz import percepts as figures


def write_images(folder, names):
    """Plain grey images. Returns each one's level."""
    levels = np.random.default_rng(0).permutation(256)[: len(names)]
    for name, level in zip(names, levels, strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), int(level)).save(folder / name)
    return levels


def laid_out(categories, layout="{0}/{1}.png", each=3):
    return [layout.format(name, n) for name in categories.split() for n in range(each)]


def d_prime(first, second):
    spread = np.sqrt((np.var(first, 0, ddof=1) + np.var(second, 0, ddof=1)) / 2)
    return (np.mean(first, 0) - np.mean(second, 0)) / spread


@given(st.integers(2, 30), st.integers(2, 30), st.integers(1, 9))
def test_running_sums_give_d_prime(preferred, others, batch):
    values = np.float32(np.random.default_rng(0).normal(1000, 1, (preferred + others, 4)))
    values[:, 0] = 0.1
    sets = np.split(values, [preferred])
    found = streamed_selectivity(*(np.split(x, range(batch, len(x), batch)) for x in sets))
    assert found[0] == 0
    np.testing.assert_allclose(found[1:], d_prime(*(np.float64(x[:, 1:]) for x in sets)), atol=1e-8)


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize(
    "layout", ["{0}/{1}.png", "fLoc/stimuli/{0}/x{1}.PNG", "{0}-{1}.png", "all/{0} ({1}).png"]
)
def test_every_layout_gives_the_same_map(tmp_path, layout, zipped):
    path = tmp_path / "set"
    levels = write_images(path, laid_out("Adult child car word scrambled", layout))
    photos = Localiser.open(shutil.make_archive(path, "zip", path) if zipped else path)
    assert (photos.face_categories, photos.left_out) == (("adult", "child"), ("scrambled",))

    def stream(images):
        parts = np.split(images.read(4)[:, 0, 0] / 255, [4])
        return [(None, {"layer4.1": part}) for part in parts]

    found = photos.d_prime(SimpleNamespace(stream=stream))
    np.testing.assert_allclose(found, d_prime(levels[:6], levels[6:12]), rtol=1e-5)


def test_named_faces_replace_the_recognised_ones(tmp_path):
    write_images(tmp_path, laid_out("faces monkeys scrambled"))
    assert Localiser.open(tmp_path, ["Monkeys"]).other_categories == ("faces",)
    assert Localiser.open(tmp_path, ["monkeys", "faces"]).other_categories == ("scrambled",)


@pytest.mark.parametrize(
    ("names", "faces", "message"),
    [
        (laid_out("people cars"), None, "--faces .* from cars, people"),
        (laid_out("faces monkey_faces cars"), None, "not clear which categories"),
        (laid_out("faces cars"), ["heads"], "no category 'heads'"),
        (laid_out("adult child"), None, "6 images of faces .* 0 of other"),
        (laid_out("faces cars", each=1), None, "2 or more of each"),
        ([*laid_out("faces cars"), "key.png"], None, "key.png lies beside folders"),
        (["1.png", "2.png"], None, "one subfolder a category"),
    ],
)
def test_an_unclear_localiser_is_refused(tmp_path, names, faces, message):
    write_images(tmp_path, names)
    with pytest.raises(tj.InputError, match=message):
        Localiser.open(tmp_path, faces)


def test_sites_run_to_the_lowest_place_at_their_x():
    positions = np.random.default_rng(0).uniform(0, 10, (20_000, 2))
    sheet = tj.Sheet(positions)
    values = -sum(
        depth * np.exp(-((positions - at) ** 2).sum(1)) for depth, at in [(1, [7, 2]), (3, [2, 5])]
    )
    sites = sites_along_y(sheet, values, [7, 8], 4)
    np.testing.assert_allclose(sites, [[7, 8], [7, 6], [7, 4], [7, 2]], atol=0.35)
    assert np.ptp(sites_along_y(sheet, values, [7, 2], 4)[:, 1]) > 2


@pytest.fixture
def no_long_work(monkeypatch, model, generator):
    monkeypatch.setattr("topojax.models.files.load_model", lambda source: model)
    monkeypatch.setattr("topojax.generators.loading.load_generator", lambda: generator)
    monkeypatch.setattr("topojax.models.tdann.map_images", lambda *_: pytest.fail("too late"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--fit 2", "--fit is 2"),
        ("--fit 10 --decoder old", "both given"),
        ("--decoder old", "no old"),
        ("--faces adult", "--localiser too"),
        ("--fit 10 --site 50,1", "off the sheet"),
        ("--fit 10 --current 0,-5", "is -5"),
        ("--fit 10 --classes unicorn", "Unknown class 'unicorn'"),
        ("--classes ,", "Give names"),
        ("--classes panda,emu --count 1", "from 2 to 24"),
        ("--seed -1", "seed is -1"),
        ("--fit 10 --localiser set", "cars/2.png"),
    ],
)
def test_bad_options_are_refused_before_any_work(topojax, no_long_work, tmp_path, options, message):
    write_images(tmp_path / "set", laid_out("faces cars"))
    (tmp_path / "set/cars/2.png").write_text("no image")
    assert message in topojax(f"percepts --out new {options}")[0]
    assert not (tmp_path / "new").exists()


@pytest.mark.slow
def test_the_figures_hold_what_the_library_gives(topojax, monkeypatch, model, generator, tmp_path):
    write_images(tmp_path / "set", laid_out("faces <b>cars"))
    monkeypatch.setattr("topojax.percepts.decoder.default_activation_per_hz", lambda *_: 0.03)
    grids, draw = [], figures.plots.image_grid
    monkeypatch.setattr(figures.plots, "image_grid", lambda *a: (grids.append(a[0]), draw(*a)))
    options = "--localiser set --classes Rooster --current 700 --site 5,8 --mode multiplicative"
    status, output = topojax(f"percepts --out new {options}")
    assert (status, "3 faces (faces) against 3" in output.out) == (0, True)

    summary = json.loads(Path("new/summary.json").read_text())
    sites, selectivity = zip(*(site.values() for site in summary["sites"]), strict=True)
    assert sorted(selectivity, reverse=True) == list(selectivity)
    assert sites[summary["figure_5"]["site"]] == [5, 8]
    latents = generator.sample(facephenes.PerceptOptions().key("shown 0"), 1, ["rooster"])
    stimulation = tj.Electrical.each(sites, 700, mode="multiplicative")
    expected = tj.perceive(model, generator, tj.load_decoder(), latents, stimulation)[:, 0]
    figure_5, figure_9 = grids
    np.testing.assert_allclose(figure_9[:, 2], 255 * expected, atol=1)
    np.testing.assert_allclose(figure_5[:, 0], 255 * tj.render(generator, latents), atol=1)
    np.testing.assert_array_equal(figure_5[0], figure_9[summary["figure_5"]["site"]])

    page = Path("new/report.html").read_text(encoding="utf-8")
    assert re.findall(r'(?:src|href)="(.{5})', page) == ["data:"] * 3
    assert "&lt;b&gt;cars" in page
    assert "exists" in topojax(f"percepts --out new {options}")[0]


@pytest.mark.slow
def test_another_model_needs_a_decoder_which_can_be_reused(topojax, monkeypatch, tmp_path):
    monkeypatch.setattr(localiser, "GENERATED_OTHERS", 7)
    Path("mine").mkdir()
    shutil.copy(EMBEDDED / "tdann.safetensors", "mine")
    positions = load_file(EMBEDDED / "positions.safetensors")
    save_file({k: v[..., ::-1].copy() for k, v in positions.items()}, "mine/positions.safetensors")
    line = "percepts --model mine --count 1 --current 0,500"
    assert "--fit 4000" in topojax(f"{line} --out refused")[0]
    status, output = topojax(f"{line} --out first --fit 14")
    assert (status, "no localiser was given" in output.out) == (0, True)
    # On the images that it was fitted on, so small a fit scores far higher.
    assert json.loads(Path("first/summary.json").read_text())["decoder"]["held_out_r2"] < 0.1
    assert topojax(f"{line} --out second --decoder first")[0] == 0
    assert Path("first/figure5.png").read_bytes() == Path("second/figure5.png").read_bytes()
