import csv
import hashlib
import json
import re
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from msgspec.structs import replace
from PIL import Image
from scipy.stats import norm
from typer.testing import CliRunner

from rigs import MAP, make_plan, make_rig
from topojax_hardware import ImageSequence, InputError, LimitError, Plan, Prediction
from topojax_hardware.export import export_bundle, read_schedule, verify_bundle
from topojax_hardware.export.cli import app
from topojax_hardware.rig import Rig
from topojax_hardware.safety import programs

SOFTWARE = ("monkeylogic", "mworks", "psychopy")


def save_plan(folder, rig, *doses, names=(), stem="image", needed=None, **options):
    """A plan whose conditions share two sequences of seven images."""
    sequences = []
    for sequence in range(2):
        images = tuple(f"{stem}{sequence}{level}.png" for level in range(7))
        for level, image in enumerate(images):
            Image.new("RGB", (4, 4), (sequence, level, 0)).save(folder / image, "png")
        hashes = tuple(hashlib.sha256((folder / each).read_bytes()).hexdigest() for each in images)
        sequences.append(ImageSequence(images=images, sha256=hashes))
    curve = tuple(level / 6 for level in range(7))
    curves = dict.fromkeys(("levels", "sham", "stimulated"), curve)
    prediction = Prediction(
        delta_auc=0.1, hard_delta_auc=0.1, sham_accuracy=0.9, trials_needed=needed, **curves
    )
    plan = make_plan(rig, *doses or [{7: 50}], **options)
    names = names or [each.name for each in plan.conditions]
    conditions = (
        replace(each, name=name, sequences=tuple(sequences), prediction=prediction)
        for each, name in zip(plan.conditions, names, strict=True)
    )
    replace(plan, conditions=tuple(conditions)).save(folder / "plan.json")
    return folder / "plan.json"


def rig_for(folder, software="psychopy", kind="intan-rhx", task=None, **changes):
    return make_rig(
        folder, kind, task={"software": software, "ttl_port": 2} | (task or {}), **changes
    )


def table(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def contents(folder):
    return {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*.*")}


@pytest.fixture
def rig(tmp_path):
    return rig_for(tmp_path)


@pytest.fixture
def bundle(tmp_path, rig):
    plan = save_plan(tmp_path, rig, {7: 50.4}, {33: 20, 7: 30}, needed=112)
    export_bundle(plan, rig, tmp_path / "bundle", trials=50)
    return tmp_path / "bundle"


def test_a_bundle_stands_alone_and_is_reproducible(bundle, tmp_path, tmp_path_factory):
    export_bundle(tmp_path / "plan.json", tmp_path / "rig.toml", tmp_path / "again", trials=50)
    assert contents(bundle) == contents(tmp_path / "again")
    moved = bundle.rename(tmp_path_factory.mktemp("rig-pc") / "day")
    files, manifest = contents(moved), verify_bundle(moved)
    assert not any(str(tmp_path).encode() in content for content in files.values())
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    del hashes["manifest.json"], hashes["lab.py"]
    assert manifest.files == hashes
    source = (tmp_path / "plan.json").read_bytes()
    assert manifest.source_plan_sha256 == hashlib.sha256(source).hexdigest()
    assert len(list((moved / "images").iterdir())) == 14

    rig = Rig.load(moved / "rig.toml")
    made = programs(Plan.load(moved / "plan.json", rig.limits), rig)
    lines = re.findall(r"arm \. --condition (\d) --live\n.* Run (c\d+)", files["RUN.txt"].decode())
    assert lines == [("1", "c01"), ("2", "c02")]
    for (_, key), program in zip(lines, made, strict=True):
        assert {row["condition"] for row in table(moved / f"{key}.csv")} == {program.condition.name}
        commands = program.files()["rhx_commands.txt"]
        assert files[f"programs/{key}/rhx_commands.txt"].decode() == commands


def test_trials_come_back_typed_and_name_the_planned_pixels(bundle):
    trials = read_schedule(bundle)
    assert [(t.condition, t.channel) for t in trials] == [("site1", "7")] * 56 + [
        ("site2", "33+7")
    ] * 56
    for t in trials:
        for image, level in ((t.sample_image, t.level), (t.first_image, 1), (t.last_image, 7)):
            with Image.open(bundle / image) as shown:
                assert shown.getpixel((0, 0)) == (t.sequence - 1, level - 1, 0)
    for name in ("trials.csv", "results_template.csv"):
        rows = table(bundle / name)
        assert [row["trial_id"] for row in rows] == [trial.trial_id for trial in trials]
        assert {row[each] for row in rows for each in ("choice", "aborted", "delivered")} == {""}


def test_doses_are_given_as_delivered(bundle):
    first = table(bundle / "delivered.csv")[0]
    assert (first["requested_current_ua"], first["delivered_current_ua"]) == ("50.4", "50")
    per_ua = 28 * 60 * (5 / 30000)  # trains, pulses, and five ticks a phase
    doses = {row["channel"]: row for row in table(bundle / "dose.csv")}
    assert float(doses["7"]["scheduled_charge_uc"]) == pytest.approx((50 + 30) * per_ua)
    assert float(doses["33"]["most_charge_uc"]) == pytest.approx(3 * 20 * per_ua)


def test_power_is_scaled_from_the_plan(bundle):
    effect = (norm.ppf(0.975) + norm.ppf(0.8)) * (56 / 112) ** 0.5
    assert verify_bundle(bundle).blocks[0].power == pytest.approx(
        norm.sf(norm.ppf(0.975) - effect), abs=1e-3
    )


def test_durations_become_whole_frames(tmp_path):
    rig = rig_for(tmp_path, task={"refresh_hz": 75}, waveform={"min_rest_ms": 3000})
    manifest = export_bundle(save_plan(tmp_path, rig), rig, tmp_path / "out", trials=1)
    phases = {row["phase"]: row for row in table(tmp_path / "out" / "timing.csv")}
    assert [phases[name]["frames"] for name in ("sample", "gap", "choices")] == ["15", "8", "30"]
    assert float(phases["intertrial"]["delivered_ms"]) + 500 >= 3000 + 197
    assert any("gap phase lasts 106.7 ms, not 100" in each for each in manifest.warnings)


@pytest.mark.parametrize("name", ["trials.csv", "c02.json", "rig.toml", "topojax_task.py"])
def test_verify_finds_a_changed_or_missing_file(bundle, name):
    (bundle / "lab.py").write_text("# ours")
    verify_bundle(bundle)
    (bundle / name).write_bytes((bundle / name).read_bytes() + b" ")
    with pytest.raises(InputError, match=f"'{name}' has changed"):
        (read_schedule if name == "trials.csv" else verify_bundle)(bundle)
    (bundle / name).unlink()
    with pytest.raises(InputError, match=f"'{name}' is missing"):
        verify_bundle(bundle)


def test_the_commands(tmp_path, rig, monkeypatch):
    save_plan(tmp_path, rig, {7: 50}, {33: 20}, {1: 10}, names=("a", "", "c"), needed=840)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "day").mkdir()
    line = "export plan.json --rig rig.toml --out day --condition c --condition 2 --seed 4"
    printed = CliRunner().invoke(app, line.split()).output
    assert "c01: c, channel 1, 840 trials; power 80%" in printed
    assert "c02: condition-2, channel 33" in printed
    assert "as they were exported" in CliRunner().invoke(app, ["verify", "day"]).output
    assert "is not empty" in str(CliRunner().invoke(app, line.split()).exception)
    assert "is not a bundle" in str(CliRunner().invoke(app, ["verify", "."]).exception)


@pytest.mark.parametrize(
    ("rig_changes", "options", "message"),
    [
        ({}, {"trials": 0}, "Give 1 to 100,000"),
        ({}, {"trials": 10**12}, "Give 1 to 100,000"),
        ({}, {"seed": -1}, "The seed is -1"),
        ({}, {"conditions": ["site2"]}, "no condition 'site2'"),
        ({"limits": {"max_current_ua": 40}}, {}, "above the limit"),
        ({"waveform": {"phase_width_us": 500}}, {}, "max_charge_nc"),
        ({"limits": {"max_cumulative_charge_uc": 20}}, {"trials": 28}, "repeat of an .* is 21,"),
        ({"task": {"stimulation_onset_ms": 190}}, {}, "before the sample ends"),
        ({"task": {"choice_eccentricity_deg": 5}}, {}, "reach the fixation window"),
        ({"task": {"refresh_hz": 0.06}}, {}, "refresh_hz is 0.06"),
        ({"software": "monkeylogic", "task": {"ttl_port": None}}, {}, "ttl_port is not set"),
    ],
)
def test_a_refusal_writes_nothing(tmp_path, rig_changes, options, message):
    rig = rig_for(tmp_path, **rig_changes)
    with pytest.raises(InputError, match=message):
        export_bundle(save_plan(tmp_path, rig), rig, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_plan_cannot_raise_the_limits(tmp_path, rig):
    plan = json.loads(save_plan(tmp_path, rig).read_text())
    plan["limits"] |= {"max_current_ua": 1000, "max_summed_charge_nc": 1000}
    plan["conditions"][0]["contacts"][0]["current_ua"] = 1000
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    with pytest.raises(LimitError):
        export_bundle(tmp_path / "plan.json", rig, tmp_path / "out")


def test_light_needs_mworks(tmp_path):
    rig = rig_for(tmp_path, kind="opto-array")
    with pytest.raises(InputError, match="psychopy cannot drive the Opto-Array"):
        export_bundle(save_plan(tmp_path, rig, {7: 3}), rig, tmp_path / "out")


def test_images_must_be_the_planned_ones(tmp_path, rig):
    plan = save_plan(tmp_path, rig)
    (tmp_path / "image13.png").write_bytes((tmp_path / "image14.png").read_bytes())
    with pytest.raises(InputError, match=r"image13\.png' is not the image that was planned"):
        export_bundle(plan, rig, tmp_path / "out")
    (tmp_path / "image00.png").unlink()
    with pytest.raises(InputError, match="is missing"):
        export_bundle(plan, rig, tmp_path / "out")
    make_plan(rig, {7: 50}).save(tmp_path / "bare.json")
    with pytest.raises(InputError, match="sequences of no images"):
        export_bundle(tmp_path / "bare.json", rig, tmp_path / "out")


def test_two_conditions_cannot_share_a_name(tmp_path, rig):
    plan = save_plan(tmp_path, rig, {7: 50}, {33: 50}, names=("Face", "face"))
    with pytest.raises(InputError, match="Two conditions"):
        export_bundle(plan, rig, tmp_path / "out")


HOSTILE = st.text("'\";\n\r\t=+-@$%,[]()`\\{}a1 é", min_size=1, max_size=6)


@given(HOSTILE.map("a".__add__) | HOSTILE, st.sampled_from(SOFTWARE))
@example("a (1+1)", "mworks")
@example("a\n", "mworks")
@example("=1+1", "psychopy")
@example("NA", "psychopy")
def test_a_condition_name_is_refused_or_stays_text(name, software):
    with tempfile.TemporaryDirectory() as folder:
        rig, out = rig_for(Path(folder), software), Path(folder, "out")
        try:
            export_bundle(save_plan(Path(folder), rig, names=[name]), rig, out, trials=1)
        except InputError as error:
            assert "would not stay text" in str(error) and not out.exists()
            return
        assert name[0].isalpha() and name != "NA" and not set(name) & set("'\";\n\r\t=$%,[`\\{")
        for path in ("trials.csv", "c01.csv", "results_template.csv", "delivered.csv"):
            assert {row["condition"] for row in table(out / path)} == {name}


@given(HOSTILE, st.sampled_from(SOFTWARE))
def test_other_text_reaches_only_json_and_toml(text, software):
    text += "MARK"
    with tempfile.TemporaryDirectory() as temporary:
        (folder := Path(temporary, text)).mkdir()
        (folder / f"{text}.csv").write_text(MAP)
        port = 1 if software == "monkeylogic" else text
        rig = rig_for(folder, software, task={"ttl_port": port}, array={"map": f"{text}.csv"})
        plan = save_plan(folder, rig, stem=f"x{text}", provenance={text: text})
        export_bundle(plan, rig, out := folder / text, trials=1)
        files = contents(out)
        holders = {name for name, content in files.items() if b"MARK" in content + name.encode()}
        assert holders <= {"plan.json", "manifest.json", "c01.json", "rig.toml"}
        assert json.loads(files["plan.json"])["provenance"] == {text: text}
        assert json.loads(files["c01.json"])["timing"]["ttl_port"] == port
        assert Rig.load(out / "rig.toml").task.ttl_port == port


@pytest.mark.parametrize("label", ["=1+1", '"@SUM(A1)"', "-1+cmd|x", "+A1", "'=1+1", "-1.5e-3"])
def test_a_formula_in_a_copied_table_is_refused(tmp_path, label):
    header, *rows = MAP.splitlines()
    lines = [f"{header},label", f"{rows[0]},{label}", *(f"{row},x" for row in rows[1:])]
    (tmp_path / "map.csv").write_text("\n".join(lines))
    rig = rig_for(tmp_path)
    plan = save_plan(tmp_path, rig)
    if label in ("'=1+1", "-1.5e-3"):
        export_bundle(plan, rig, tmp_path / "out", trials=1)
        assert table(tmp_path / "out" / "rig_map.csv")[0]["label"] == label
    else:
        with pytest.raises(InputError, match="would run as a formula"):
            export_bundle(plan, rig, tmp_path / "out", trials=1)
