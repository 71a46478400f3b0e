"""Effects and their intervals, against SciPy and against simulated observers."""

import csv
import hashlib
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import integrate, optimize, stats
from scipy.special import expit

from topojax.analysis import effects
from topojax.analysis.analyzing import analyze
from topojax.analysis.logistic import one_sided, separated
from topojax.data.trials import Trials
from topojax_hardware import Condition, Contact, ImageSequence, InputError, Limits, Plan, Prediction

LEVELS = np.arange(1.0, 8)
ODD_NAME = "<b>$x^$"


def observe(seed=0, repeats=30, slope=1.0, shift=0.8, lapse=0.0, levels=LEVELS):
    arm, index, _ = np.indices((2, len(levels), repeats)).reshape(3, -1)
    level = np.asarray(levels)[index]
    chance = lapse + (1 - 2 * lapse) * expit(slope * (level - np.mean(levels) + shift * arm))
    return arm, level, np.random.default_rng(seed).random(len(arm)) < chance


def quickly(*columns, plan=None, lapse=False, seed=0, **labels):
    return analyze(
        Trials.from_arrays(*columns, **labels), plan, lapse=lapse, resamples=200, seed=seed
    )


def oracle_area(arm, level, choice, spacing=None):
    levels = np.unique(level)
    curves = [[choice[(arm == a) & (level == x)].mean() for x in levels] for a in (0, 1)]
    spacing = levels if spacing is None else spacing
    return integrate.trapezoid(np.subtract(*curves[::-1]), spacing) / np.ptp(spacing)


@pytest.mark.parametrize(
    ("true_lapse", "lapse"), [(0.0, False), (0.08, False), (0.08, True), (0, True)]
)
def test_the_fit_is_the_maximum_of_the_likelihood(true_lapse, lapse):
    uneven = [-20, -9.6, -4.8, 0, 3, 9.6, 30]
    columns = observe(1, 80, 0.3, 4, true_lapse, uneven)
    arm, level, choice = (each[np.random.default_rng(0).random(1120) < 0.8] for each in columns)

    def cost(p):
        chance = p[3] + (1 - 2 * p[3]) * expit(p[0] + p[1] * level + p[2] * arm)
        return -np.log(np.where(choice, chance, 1 - chance) + 1e-300).sum()

    bounds = [(None, None)] * 3 + [(0, 0.25 * lapse)]
    best = optimize.minimize(cost, [0, 0.2, 0, 0.02 * lapse], bounds=bounds, tol=1e-13).x
    found = quickly(arm, level, choice, lapse=lapse)
    fit = found.sites[0].fit
    np.testing.assert_allclose([fit.intercept, fit.slope, fit.push, fit.lapse], best, atol=2e-4)
    assert found.shift == pytest.approx(best[2] / best[1], abs=1e-3)
    assert found.delta_auc == pytest.approx(oracle_area(arm, level, choice))


def test_positive_is_towards_choice_1_in_the_levels_unit():
    arm, level, choice = observe()
    plain, scaled = quickly(arm, level, choice), quickly(arm, 1e-3 * level + 5, choice)
    assert plain.shift_interval[0] > 0 and plain.delta_auc_interval[0] > 0 and not plain.notes
    assert scaled.shift_interval == pytest.approx(np.multiply(plain.shift_interval, 1e-3))
    for flipped, sign in ((quickly(arm, level, ~choice), -1), (quickly(arm, -level, choice), 1)):
        assert flipped.shift == pytest.approx(sign * plain.shift)
        assert flipped.delta_auc == pytest.approx(sign * plain.delta_auc)
        assert "rarer" in flipped.notes[0]


def test_the_seed_alone_decides_the_intervals():
    columns = observe()
    assert quickly(*columns) == quickly(*(each[::-1] for each in columns))
    assert quickly(*columns).shift_interval != quickly(*columns, seed=1).shift_interval


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda arm, level, choice: (arm, level, level + arm > 4), "splits the choices"),
        (lambda arm, level, choice: (arm, level, choice | (arm == 1)), "the same choice"),
        (lambda arm, level, choice: (arm, level, np.arange(420) % 3 <= arm), "do not measurably"),
        (lambda arm, level, choice: (arm, 0 * level, choice), "2 levels or more"),
        (lambda *_: observe(0, 4000, 0.1, 25), "times the range"),
    ],
)
def test_a_shift_that_the_trials_do_not_fix_is_none(change, reason):
    found = quickly(*change(*observe()))
    assert (found.shift, found.shift_interval) == (None, None)
    assert reason in found.notes[0]


def test_a_step_with_lapses_has_no_shift():
    arm, level, _ = observe()
    found = quickly(arm, level, (level + arm > 4) ^ (np.arange(420) % 15 == 0), lapse=True)
    assert found.shift is None and "apart from lapses" in found.notes[0]


def test_a_level_that_one_arm_lacks_is_left_out_of_the_area():
    columns = arm, level, _ = observe()
    found = quickly(*(each[(level < 7) | (arm == 0)] for each in columns))
    assert found.delta_auc == pytest.approx(oracle_area(*(each[level < 7] for each in columns)))
    assert "6 of 7 levels" in found.notes[0]


small_logs = st.lists(st.tuples(st.booleans(), st.integers(1, 4), st.booleans()), max_size=25)


@given(small_logs, st.booleans())
def test_any_small_log_gives_numbers_in_range_or_a_reason(rows, lapse):
    found = quickly(*np.array([(0, 1, 0), (1, 2, 1), *rows]).T, lapse=lapse)
    for value, interval, limit in (
        (found.shift, found.shift_interval, 9),
        (found.delta_auc, found.delta_auc_interval, 1),
    ):
        assert found.notes if value is None else abs(value) <= limit
        assert interval is None or interval[0] <= value <= interval[1]
    assert not found.delta_auc_interval or max(map(abs, found.delta_auc_interval)) <= 1


@given(small_logs)
def test_separation_agrees_with_a_linear_programme(rows):
    arm, level, choice = np.array([(0, 1, 0), (0, 2, 1), (1, 2, 1), *rows]).T
    signed = np.c_[np.ones(len(arm)), level, arm] * (2 * choice - 1)[:, None]
    best = optimize.linprog(-signed.sum(0), -signed, np.zeros(len(arm)), bounds=(-1, 1))
    counts = effects.Counts.tally(arm, level, choice == 1)
    assert (one_sided(*counts[1:]) or separated(*counts)) == (best.fun < -1e-9)


@pytest.mark.parametrize(("repeats", "slope"), [(4, 1.5), (100, 0.7)])
def test_intervals_cover_at_about_their_rate(repeats, slope):
    curves = expit(slope * (LEVELS - 4 + np.array([[0], [0.8]])))
    area, covered = np.trapezoid(curves[1] - curves[0], dx=1 / 6), ([], [])
    for seed in range(250):
        found = quickly(*observe(seed, repeats, slope), seed=seed)
        pairs = ((found.delta_auc_interval, area), (found.shift_interval, 0.8))
        for record, (interval, truth) in zip(covered, pairs, strict=True):
            record += [interval[0] <= truth <= interval[1]] if interval else []
    for record in covered:  # 250 experiments have a standard error of 1.4 points
        assert len(record) > 230 and 0.91 <= np.mean(record) <= 0.99


def test_side_bias_is_not_a_bias_towards_the_last_image():
    arm, level, choice = observe(shift=3)
    sides = np.where(np.arange(420) % 5, "right", "left")
    fair = quickly(arm, level, choice, last_side=sides).side_bias
    assert fair.interval[0] < 0.5 < fair.interval[1]
    biased = quickly(arm, level, choice | (sides == "right"), last_side=sides).side_bias
    assert biased.right == pytest.approx(1 - choice[sides == "left"].mean() / 2)
    assert biased.interval[0] > 0.5


def condition(name, channel, predicted=0.1, role="planned", levels=range(7), sequences=()):
    curves = {"levels": tuple(map(float, levels)), "sham": (0.5,) * 7, "stimulated": (0.5,) * 7}
    return Condition(
        name=name,
        role=role,
        contacts=(
            Contact(site_mm=(channel, 0), channel=channel, current_ua=150, frequency_hz=300),
        ),
        sequences=sequences,
        prediction=Prediction(delta_auc=predicted, hard_delta_auc=0, sham_accuracy=1, **curves),
    )


def plan_of(*conditions):
    return Plan(limits=Limits(max_current_ua=200), conditions=conditions)


def test_the_statistics_across_sites():
    predicted = np.array([0.02, 0.05, 0.08, 0.1, 0.14, 0.17, 0.2, 0, 0.01])
    roles = ["planned"] * 7 + ["random-site"] * 2
    plan = plan_of(*(condition(f"s{i}", i, predicted[i], roles[i]) for i in range(9)))
    sites = [observe(i, 31 + i, shift=6 * each - 0.3) for i, each in enumerate(predicted)]
    number = np.repeat(range(9), [len(each[0]) for each in sites])
    labels = {"site": [f"S{i}" for i in number], "subject": number % 2, "channel": number}
    found = quickly(*np.concatenate(sites, 1), plan=plan, **labels)
    areas = np.array([oracle_area(*each) for each in sites])
    ours, controls, across = areas[:7], areas[7:], found.across_sites
    pearson = stats.pearsonr(predicted[:7], ours)
    assert (found.delta_auc, across.sites) == pytest.approx((ours.mean(), 7))
    assert found.shift == pytest.approx(np.mean([quickly(*each).shift for each in sites[:7]]))
    assert (across.pearson_r, across.pearson_p) == pytest.approx(tuple(pearson))
    assert across.pearson_interval == pytest.approx(tuple(pearson.confidence_interval()))
    assert across.wilcoxon_p == pytest.approx(stats.wilcoxon(ours).pvalue)
    t_test = stats.ttest_1samp(ours, 0)
    assert across.cohens_d == pytest.approx(t_test.statistic / np.sqrt(7))
    assert across.mean_interval == pytest.approx(tuple(t_test.confidence_interval()))
    assert found.subjects["1"].mean_delta_auc == pytest.approx(ours[1::2].mean())
    control = found.controls["random-site"]
    assert control.difference == pytest.approx(ours.mean() - controls.mean())
    assert control.mann_whitney_p == pytest.approx(stats.mannwhitneyu(ours, controls).pvalue)
    widths = np.array([np.ptp(s.delta_auc_interval) for s in found.sites if s.role == "planned"])
    assert np.ptp(found.delta_auc_interval) == pytest.approx(np.linalg.norm(widths) / 7, rel=0.25)


def test_levels_are_spaced_as_the_prediction_spaced_them():
    spacing = [0, 30, 45, 50, 55, 70, 100]
    found = quickly(*observe(), plan=plan_of(condition("a", 1, levels=spacing)))
    assert found.delta_auc == pytest.approx(oracle_area(*observe(), spacing))


@pytest.mark.parametrize(
    ("labels", "offset", "message"),
    [
        ({"site": "c"}, 0, "'c' matches 0 of the plan's"),
        ({}, 0, "names no sites"),
        ({"site": "a", "channel": 2}, 0, r"channel '2' for 'a', where the plan has \[1\]"),
        ({"site": "a", "channel": "1+2"}, 0, "channel '1.2'"),
        ({"site": "a"}, 3, "Number them 1 to 7"),
    ],
)
def test_a_log_that_disagrees_with_the_plan_is_refused(labels, offset, message):
    arm, level, choice = observe()
    plan = plan_of(condition("a", 1), condition("b", 2))
    with pytest.raises(InputError, match=message):
        quickly(arm, level + offset, choice, plan=plan, **labels)


def test_a_log_without_a_comparison_is_refused():
    arm, level, choice = observe()
    with pytest.raises(InputError, match="0 of the 420 trials are stimulated"):
        quickly(0 * arm, level, choice)
    with pytest.raises(InputError, match="--site none"):
        quickly(arm, level, choice, site=arm)


def test_pooled_channels_are_pointed_out():
    assert "2 channels are pooled" in quickly(*observe(), channel=np.arange(420) % 2).notes[0]


def write_log(path, header, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])


def test_the_command_on_any_columns(topojax, tmp_path):
    columns = observe()
    write_log(tmp_path / "log.csv", ["Mstim", "Coh", "PD"], zip(*columns, strict=True))
    status, output = topojax("analyze log.csv --stimulated mstim --level coh --choice pd --json")
    printed = json.loads(output.out)
    assert (status, printed["version"], printed["counts"]["used"]) == (0, 1, 420)
    assert printed["delta_auc"] == pytest.approx(oracle_area(*columns))
    assert printed["shift"] == pytest.approx(quickly(*columns).shift)
    assert "no column 'stimulated'" in topojax("analyze log.csv")[0]


def test_the_command_writes_a_report_for_a_plan(topojax, tmp_path):
    names, hashes = tuple(f"{level}.png" for level in range(7)), []
    for level, name in enumerate(names):
        Image.new("RGB", (8, 8), (40 * level, 200, 7)).save(tmp_path / name)
        hashes.append(hashlib.sha256((tmp_path / name).read_bytes()).hexdigest())
    intact, changed = (ImageSequence(images=names, sha256=tuple(hashes[::way])) for way in (1, -1))
    plan = plan_of(
        condition(ODD_NAME, 0, sequences=(intact,)),
        condition("b", 1, 0.2, sequences=(changed,)),
        condition("c", 2, role="random-sequence"),
    )
    plan.save(tmp_path / "plan.json")
    rows = [
        (each.name, index, *trial)
        for index, each in enumerate(plan.conditions)
        for trial in zip(*observe(index, 10, slope=1.0 * (index < 2)), strict=True)
    ]
    write_log(tmp_path / "log.csv", ["condition", "channel", "stimulated", "level", "choice"], rows)
    line = "analyze log.csv --plan plan.json --out results --resamples 200"
    status, output = topojax(line)
    assert status == 0 and ODD_NAME in output.out
    saved = json.loads((tmp_path / "results/analysis.json").read_text(encoding="utf-8"))
    digest = hashlib.sha256((tmp_path / "plan.json").read_bytes()).hexdigest()
    assert saved["provenance"]["plan_sha256"] == digest
    assert [site["role"] for site in saved["sites"]] == ["planned", "planned", "random-sequence"]
    page = (tmp_path / "results/report.html").read_text(encoding="utf-8")
    assert ODD_NAME not in page and "&lt;b&gt;$x^$" in page
    assert "&#39;b&#39; are missing beside the plan, or changed" in page
    assert len(re.findall('src="data:image/png', page)) == 3
    with Image.open(tmp_path / "results/figure4.png") as figure:
        colours = {colour[:3] for count, colour in figure.getcolors(2**20) if count > 1000}
    assert {red // 40 + 1 for red, *rest in colours if rest == [200, 7]} == {1, 4, 7}
    assert saved["across_sites"]["cohens_d"] is None  # two sites would give a wild one
    assert "never overwrites" in topojax(line)[0]


@pytest.mark.slow
def test_the_command_needs_no_jax_and_the_script_runs(tmp_path):
    write_log(tmp_path / "log.csv", ["stimulated", "level", "choice"], zip(*observe(), strict=True))
    command = [sys.executable, "-X", "importtime", "-m", "topojax", "analyze", "log.csv", "--out=o"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8", check=True)
    assert "ΔAUC" in done.stdout and not re.search(r"\| +(jax|pandas)$", done.stderr, re.MULTILINE)
    script = Path(__file__).parent.parent / "experiments" / "interval_coverage.py"
    command = [sys.executable, script, "--experiments=2", "--resamples=200", "--repeats=20"]
    assert b"mean of 4 sites" in subprocess.check_output(command)


def test_a_pasted_space_does_not_cut_a_site_in_two():
    rng = np.random.default_rng(0)
    arm, level, choice = rng.integers(0, [[2], [7], [2]], (3, 200))
    site = rng.choice(["face site", "Face\N{NO-BREAK SPACE}site"], 200)
    found = analyze(Trials.from_arrays(arm, level, choice, site=site), resamples=200)
    assert len(found.sites) == 1 and found.counts.used == 200
