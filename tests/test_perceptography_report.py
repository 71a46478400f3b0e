"""The paper's analyses, on searches that are written out so that their answers are known."""

import json
import re
import shutil

import msgspec
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import linalg, stats

from topojax import perceptography as pg
from topojax.perceptography.analysis import across, answers, images, inference, reporting
from topojax.perceptography.history import History
from topojax.perceptography.records import Day, Picture, Reply, Slot
from topojax.perceptography.store import image_name
from topojax_hardware import InputError


def rng(seed=0):
    return np.random.default_rng(seed)


class Script:
    """A search, a round at a time."""

    def __init__(self, **settings):
        self.settings = pg.Settings(**settings)
        self.days, self.replies = [Day(pictures=(Picture("seed", 0), Picture("seed", 1)))], []

    def round(self, pictures, *shows):
        """A show is a picture, a purpose, and (yes, of) without and with stimulation."""
        first, slots = sum(len(day.slots) for day in self.days), []
        for picture, purpose, *counts in shows:
            for lit, (yes, of) in enumerate(counts):
                for said in np.arange(of) < yes:
                    self.replies.append(Reply(len(self.days), len(slots), 1, int(said)))
                    slots.append(Slot(picture, int(purpose == "control"), lit, purpose))
        schedule = tuple(range(first, first + len(slots)))
        self.days.append(Day(pictures=tuple(pictures), slots=tuple(slots), schedule=schedule))
        return self

    @property
    def history(self):
        return History(self.settings, tuple(self.days), tuple(self.replies))


POOL, WINNER = 24, 26


def finished(misses=2, control=True, **settings):
    """Pictures 2 to 5 are chosen. 2 has the winner as its child, and the others one each."""
    script = Script(**settings)
    pool = [Picture("random", 0, size) for size in np.linspace(0.02, 1, POOL).tolist()]
    script.round(pool, *((p, "search", (3 * (p < 6), 3), (3, 3)) for p in range(2, 2 + POOL)))
    script.round(
        [Picture("optimised", 0, 0.5, parent) for parent in range(2, 6)],
        *((p, "search", (2, 3), (3, 3)) for p in (2, 3, 4, 5, 27, 28, 29)),
        (WINNER, "search", (9, 9), (9, 9)),
        *((p, "dilute", (0, 1), (1, 1)) for p in range(6, 26)),
    )
    fresh = ((p, "dilute", (p == 6, 2), (2 - (p < 6 + misses), 2)) for p in range(6, 26))
    script.round([], (WINNER, "confirm", (30, 40), (40, 40)), *fresh)
    return script.round([], (WINNER, "control", (1, 50), (49, 50))) if control else script


def save(folder, script, seed_image=0, change=0.2, pattern=0, observer=None):
    """Children, the winner too, are the seed plus `change` times one pattern of signs."""
    seed = rng(seed_image).integers(96, 160, (8, 8, 3))
    signs, number = rng(100 + pattern).choice([-1, 1], seed.shape), 0
    for index, day in enumerate(script.days):
        (place := folder / "days" / f"{index:04d}" / "images").mkdir(parents=True)
        (place.parent / "day.json").write_bytes(msgspec.json.encode(day))
        for picture in day.pictures:
            random = 90 * picture.size * rng(number).uniform(-1, 1, seed.shape)
            step = 255 * change * signs if picture.origin == "optimised" else random
            Image.fromarray(np.uint8(np.rint(seed + step))).save(place.parent / image_name(number))
            number += 1
    (folder / "answers").mkdir()
    (folder / "answers" / "0000.json").write_bytes(msgspec.json.encode(script.replies))
    settings = msgspec.structs.replace(script.settings, tag=folder.name)
    (folder / "perceptography.json").write_bytes(msgspec.json.encode(settings))
    if observer:
        summary = script.history.summary() | {"observer": observer}
        (folder / "summary.json").write_text(json.dumps(summary))
    return folder


class Pixels:
    """A model whose units are the pixels, in `channels` maps."""

    def __init__(self, channels=192):
        self.channels, self.seen = channels, 0

    def shape_of(self, layer):
        return (self.channels,)

    def activations(self, shown, layers):
        self.seen += len(shown)
        return {layer: (n + 1) * shown.reshape(len(shown), -1) for n, layer in enumerate(layers)}


def classify(shown):
    scores = np.exp(40 * shown[:, 0, :, 0])
    return scores / scores.sum(1, keepdims=True)


def at_rig(x_mm=0.0, power_mw=3.0, rig="rig.toml"):
    return {"rig": rig, "channel": int(x_mm), "position_mm": (x_mm, 1.0), "power_mw": power_mw}


def random_trials(generator, curve, count=400, spread=False):
    """Three showings of each image. With `spread`, an image fools always or never."""
    size = generator.random(count)
    luck = generator.random((count, 1 if spread else 3)) + np.zeros(3)
    columns = {"picture": np.arange(count).repeat(3), "size": size.repeat(3), "stimulated": 0}
    reported = (luck < curve(size)[:, None]).ravel().astype(int)
    return pd.DataFrame(columns | {"reported": reported, "role": "random"})


@given(st.integers(1, 60), st.floats(0, 1))
def test_a_rate_has_wilsons_interval(count, share):
    said = np.arange(count) < (yes := round(share * count))
    for picture in (0, np.arange(count)):
        found = inference.rate(pd.DataFrame({"reported": said.astype(int), "picture": picture}))
        expected = stats.binomtest(yes, count).proportion_ci(method="wilson")
        np.testing.assert_allclose(found["interval"], expected, atol=1e-9)


def test_showings_that_agree_count_as_one():
    trials = random_trials(rng(), lambda size: 0.3 + 0 * size, 50, spread=True)
    expected = stats.binomtest(trials["reported"].sum() // 3, 50).proportion_ci(method="wilson")
    np.testing.assert_allclose(inference.rate(trials)["interval"], expected)


def test_the_tests_match_scipy():
    first, second, x = rng().normal(size=(3, 9))
    welch = stats.ttest_ind(first[:5], second, equal_var=False)
    assert inference.welch_p(first[:5], second) == pytest.approx(welch.pvalue)
    paired = inference.paired([np.nan, *first], [1, *second])
    assert paired["p"] == pytest.approx(stats.ttest_1samp(first - second, 0).pvalue)
    line, found = stats.linregress(x, first), inference.added_effect(first, np.ones((9, 1)), x)
    assert (found["slope"], found["p"]) == pytest.approx((line.slope, line.pvalue))
    anova = inference.added_effect(first, np.ones((9, 1)), np.eye(3).repeat(3, 0))
    assert anova["p"] == pytest.approx(stats.f_oneway(*first.reshape(3, 3)).pvalue)
    assert inference.added_effect(first, np.c_[np.ones(9), x], 2 * x + 1) is None


@pytest.mark.parametrize("values", [[], [1.0], [1.0, 2.0], [0.1] * 5])
def test_too_little_gives_no_p(values):
    assert inference.welch_p(values, np.add(values, 1)) is None
    assert inference.paired(values, np.multiply(values, 2))["p"] is None


@pytest.mark.parametrize(
    ("curve", "shape"),
    [
        (lambda size: 0.04 + 0.25 * np.exp(-(((size - 0.4) / 0.15) ** 2)), "inverted U"),
        (lambda size: 0.04 + 0.3 * size, "rise"),
        (lambda size: 0.02 + 0.4 * np.minimum(3 * size, 1), "rise"),  # a parabola would peak
        (lambda size: 0.3 - 0.28 * size, "fall"),
        (lambda size: 0.02 + 1.5 * (size - 0.5) ** 2, "U"),
        (lambda size: 0.06 + 0 * size, "flat"),
        (lambda size: 0 * size, "flat"),
    ],
)
def test_a_planted_curve_is_named(curve, shape):
    trials = random_trials(rng(1), curve)
    found = answers.by_size(trials, rng())
    assert (found["shape"], found["p_inverted_u"] < 0.05) == (shape, shape == "inverted U")
    expected = trials.groupby(pd.qcut(trials["size"], 8), observed=True)["reported"].mean()
    np.testing.assert_allclose([each["rate"] for each in found["bins"]], expected)
    assert shape != "inverted U" or abs(found["peak_size"] - 0.4) < 0.13


def chasing_luck(generator, good=0.1):
    """The trials of a search that shows its luckiest images again. Only image 0 can be good."""
    odds, rows = np.r_[good, np.full(59, 0.1)], []
    shown, alarms = np.zeros((2, 60))
    for round in range(8):
        best = np.argsort(-(alarms + 0.2) / (shown + 2) - 1e-6 * generator.random(60))[:6]
        pictures = best.repeat(4) if round else np.arange(60).repeat(2)
        said = generator.random(len(pictures)) < odds[pictures]
        shown += np.bincount(pictures, minlength=60)
        alarms += np.bincount(pictures, said, 60)
        role = "chosen" if round else "probe"
        rows += [(round, role, *each) for each in zip(pictures, said, strict=True)]
        rows += [(round, "random", 60, each) for each in generator.random(48) < 0.1]
    trials = pd.DataFrame(rows, columns=["round", "role", "picture", "reported"])
    return trials.assign(stimulated=0, parent=np.nan, reported=trials["reported"].astype(int))


def test_only_a_good_family_beats_chance():
    good, blind = (answers.chance(chasing_luck(rng(), odds), rng()) for odds in (0.8, 0.1))
    assert (good["parent"], good["random_answers"]["p"] < 0.01) == (0, True)
    assert good["all_answers"]["mean"] > good["random_answers"]["mean"]
    assert blind["random_answers"]["p"] > 0.05


def test_the_null_of_one_family_is_beta_binomial():
    script = Script().round([Picture("random", 0)] * 2, (2, "search", (3, 3)))
    script.round([], (2, "search", (5, 20)), (3, "dilute", (4, 40)))
    found = answers.chance(answers.with_roles(script.history), rng())
    assert (found["presentations"], found["rate"]) == (20, 0.25)
    for null, shapes in (("random_answers", (4.5, 36.5)), ("all_answers", (9.5, 51.5))):
        assert found[null]["p"] == pytest.approx(stats.betabinom.sf(4, 20, *shapes), abs=0.025)


@pytest.mark.slow
def test_the_tests_keep_their_level():
    """Neither chasing luck, nor a plateau of images that always or never fool, is a finding."""
    lucky = [answers.chance(chasing_luck(rng(n)), rng())["random_answers"]["p"] for n in range(100)]
    plateaus = (
        random_trials(rng(n), lambda s: np.minimum(s, 0.2), spread=True) for n in range(100)
    )
    peaked = [answers.by_size(trials, rng())["p_inverted_u"] for trials in plateaus]
    for p in (lucky, peaked):
        assert np.less(p, 0.05).sum() <= stats.binom.ppf(0.99, 100, 0.05)


def test_feature_distance_is_frechets():
    shown = rng().random((3, 8, 8, 3))
    maps = shown.reshape(3, 6, -1)
    first, second = (np.diag(each.var(1)) for each in maps[1:])
    spread = np.trace(first + second - 2 * linalg.sqrtm(first @ second))
    frechet = ((maps[1].mean(1) - maps[2].mean(1)) ** 2).sum() + spread
    changes = images.feature_changes(Pixels(6), shown)
    assert not changes[0].any()
    expected = frechet / (maps[0] ** 2).mean(1).sum()
    assert ((changes[1] - changes[2]) ** 2).sum() == pytest.approx(expected)


def test_drift_has_motion_energy_and_a_change_in_place_has_none():
    def grating(phase, contrast=0.2):
        wave = 0.5 + contrast * np.sin(2 * np.pi * 8 * np.arange(64) / 64 + phase)
        return np.broadcast_to(wave[:, None], (64, 64, 3))

    phases = np.array([0.2, 0.8, np.pi / 2, -np.pi / 2])
    drifting = images.motion_energy(grating(0), np.array([grating(each) for each in phases]))
    np.testing.assert_allclose(drifting / drifting[2], np.abs(np.sin(phases)), atol=0.01)
    static = np.array([grating(0, 0.45), grating(np.pi), grating(0) + 0.2])
    assert images.motion_energy(grating(0), static).max() < 1e-6 * drifting[2]
    turned = images.motion_energy(grating(0).swapaxes(0, 1), grating(0.8).swapaxes(0, 1)[None])
    assert turned == pytest.approx(drifting[1], rel=0.01)


@pytest.mark.parametrize(
    ("after", "shared", "natural"),
    [
        ([0.66, 0.2, 0.12, 0.02], 2 / 3, True),
        ([0.66, 0.04, 0.28, 0.02], 1 / 2, False),
        ([0.62, 0.36, 0.01, 0.01], 1, False),
    ],
)
def test_labels(after, shared, natural):
    found = images.compare_labels(np.array([0.7, 0.26, 0.02, 0.02]), np.array(after))
    assert (found["shared"], found["natural"]) == (pytest.approx(shared), natural)


def test_failures_count_in_the_median():
    def cost(ahab, guided):
        rows = [("ahab", each) for each in ahab] + [("guided", each) for each in guided]
        table = pd.DataFrame(rows, columns=["method", "trials"]).assign(dose=3.0)
        table.loc[len(table)] = "guided", 10, 6.0  # left out: Ahab has no search at this dose
        return across.cost(table.assign(confirmed=table["trials"] < 50_000))

    ahab, guided = [4000, 9000, 12_000, 50_000], [900, 1000, 1500, 2500, 50_000]
    found = cost(ahab, guided)
    assert found["guided_over_ahab"] == pytest.approx(np.median(guided) / np.median(ahab))
    assert (found["methods"]["ahab"]["unconfirmed"], 0 < found["p"] < 1) == ([50_000], True)
    hopeless = cost([50_000] * 3, [50_000] * 3)
    assert hopeless["methods"]["ahab"]["median"] is hopeless["p"] is None


def test_one_search(tmp_path):
    (found,) = pg.analyze_searches(save(tmp_path, finished()), Pixels(), classify).summary[
        "searches"
    ]
    # The answers for which pictures 2 to 5 were shown again are none of the random images'.
    alarms = found["baseline"]["false_alarms"]
    assert (alarms["reported"], alarms["trials"]) == (13, 72 + 20 + 40)
    assert [each["rate"] for each in found["progress"]["rounds"]["chosen"]] == [23 / 30]
    fresh, mismatch = found["fresh_trials"], found["mismatch"]
    assert fresh["perceptogram"]["false_alarms"]["rate"] == 0.75
    assert fresh["random"]["hits"]["rate"] == 0.95
    assert fresh["p"]["false_alarms"] == pytest.approx(stats.fisher_exact([[30, 10], [1, 39]])[1])
    assert [each["rate"] for each in mismatch["other_seed"].values()] == [0.02, 0.98]
    assert found["difference"] == pytest.approx(
        {"rmse": 0.2, "feature_distance": 0.96, "size": 0.5}, rel=0.05
    )
    parents = {node["picture"]: node["parent"] for node in found["families"]["nodes"]}
    assert parents == {2: None, 3: None, 4: None, 5: None, 26: 2, 27: 3, 28: 4, 29: 5}
    # Of each other family, the child is the perceptogram's image and the founder is near the seed.
    assert found["convergence"]["later_rounds"]["mean"] == pytest.approx(0.5, abs=0.05)
    assert found["convergence"]["p"] < 0.001
    assert found["motion"]["random"]["count"] == POOL


def test_several_searches(tmp_path, monkeypatch):
    """Contact 0 adds one pattern to every seed image, more of it at 3 mW than at 1."""
    monkeypatch.setattr(reporting, "IMAGES_A_SEARCH", (8, 20))
    low, high, moved = np.array([[10, 20, 15], [40, 45, 55], [60, 70, 72]]) / 255
    folders = [
        save(
            tmp_path / f"{name}{n}", finished(misses, **settings), n, changes[n], pattern * (n + 1)
        )
        for name, misses, settings, changes, pattern in (
            ("high", 2, at_rig(), high, 0),
            ("low", 9, at_rig(power_mw=1.0), low, 0),
            ("moved", 2, at_rig(2.0), moved, 1),
        )
        for n in range(3)
    ]
    folders.append(save(tmp_path / "again", finished(3, method="ahab", **at_rig()), 0, high[0]))
    observer = {"site_mm": [0, 1], "power_mw": 9}
    folders.append(save(tmp_path / "simulated", finished(), 0, 0.3, observer=observer))
    summary = pg.analyze_searches(folders, model := Pixels(), classify).summary
    assert model.seen <= 20 * len(folders)
    assert [each["seed_image"] for each in summary["searches"]] == [1, 2, 3] * 3 + [1, 1]
    real, simulated = summary["across"]
    assert (real["simulated"], simulated["simulated"], simulated["searches"]) == (False, True, [11])

    rmse, misses = real["intensity"]["rmse"], real["intensity"]["miss_rate"]
    assert [pair["searches"] for pair in rmse["pairs"]] == [[4, 1], [5, 2], [6, 3]]
    assert rmse["p"] == pytest.approx(stats.ttest_rel(low, high).pvalue, rel=1e-3)
    assert misses["pairs"][0]["values"] == pytest.approx([9 / 132, 2 / 132])
    position = real["position"]["rmse"]
    assert position["x_mm"]["slope"] == pytest.approx((moved - high).mean() / 2, rel=1e-4)
    assert (position["x_mm"]["p"] < 0.01, position["y_mm"]) == (True, None)
    (pair,) = real["repeats"]["pairs"]
    assert (pair["first"], pair["second"], pair["perceptogram_distance"]) == (1, 10, 0)
    likeness = real["seed_dependence"]["feature_change"]
    assert likeness["same_contact"]["mean"] == pytest.approx(0.5, abs=0.1)  # 1 at contact 0
    assert likeness["other_contact"]["mean"] == pytest.approx(0, abs=0.1)
    assert likeness["p"] == pytest.approx(2 / 20, abs=0.03)  # of the ways to deal out 3 and 3


def test_a_search_is_not_counted_twice(tmp_path):
    first, again = (save(tmp_path / name, finished()) for name in "ab")
    copy = shutil.copytree(first, tmp_path / "copy")
    (copy / "answers" / "0000.json").unlink()
    for second in (again, copy):
        with pytest.raises(InputError, match="are the same search"):
            pg.analyze_searches([first, second], Pixels(), classify)


def write(folder, searches):
    from topojax.viz.perceptography import write_report

    folder.mkdir()
    write_report(folder, report := pg.analyze_searches(searches, Pixels(), classify))
    assert json.loads((folder / "summary.json").read_text()) == report.summary
    page = (folder / "report.html").read_text(encoding="utf-8")
    figures = list(folder.glob("figures/*"))
    assert page.count('src="data:image/png') == len(figures)
    words = re.sub(r'src="[^"]*"', "", page)
    assert not re.search(r"\b(nan|None|anterior)\b", words)
    return words, {each.stem for each in figures}


def test_unfinished_searches_say_what_they_need(tmp_path):
    begun = Script(**at_rig()).round([Picture("random", 0)], (2, "search", (0, 1)))
    folders = [save(tmp_path / "<b>", Script()), save(tmp_path / "begun", begun)]
    page, figures = write(tmp_path / "report", folders)
    assert not figures
    assert all(text in page for text in ("&lt;b&gt;", "Some of these", "Search 1 (simulated)"))
    assert page.count("Needs ") == 2 * (10 + 7)
    assert "Search 2 (simulated)" not in page


@pytest.mark.slow
def test_every_figure(tmp_path):
    plans = [
        (at_rig(), 0),
        (at_rig(power_mw=1.0), 0),
        (at_rig(2.0), 0),
        (at_rig(), 1),
        (at_rig(), 0),
    ]
    folders = [
        save(tmp_path / str(n), finished(n, control=n > 0, **settings), seed_image, pattern=n)
        for n, (settings, seed_image) in enumerate(plans)
    ]
    page, figures = write(tmp_path / "report", folders)
    assert len(figures) == 5 * 9 - 1 + 7
    assert (page.count("Needs "), "--control" in page, "imulated" in page) == (1, True, False)


@pytest.mark.slow
def test_the_command_on_both_methods(topojax, tmp_path, monkeypatch):
    from perceptography_toys import Likes, toy_search

    monkeypatch.setattr(reporting, "IMAGES_A_SEARCH", (14, 14))
    studios = [toy_search(tmp_path / name, name, 1, Likes(15)) for name in ("ahab", "guided")]
    status, output = topojax("perceptography report ahab guided --out report --json")
    assert (status, output.out) == (0, (tmp_path / "report" / "summary.json").read_text())
    for found, studio in zip(json.loads(output.out)["searches"], studios, strict=True):
        alarms = found["fresh_trials"]["perceptogram"]["false_alarms"]
        assert alarms["reported"] == studio.store.history.winner.false_alarms
        assert 0 < found["difference"]["feature_distance"] <= 1
        assert found["chance"]["random_answers"]["p"] < 0.05
    assert "exists" in topojax("perceptography report ahab --out report")[0]
    assert "has no perceptography.json" in topojax("perceptography report report --out other")[0]
    assert not (tmp_path / "other").exists()
