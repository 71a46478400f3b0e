import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import topojax as tj
from topojax_hardware import Condition, Contact, Plan
from topojax_hardware.files import new_entries, new_file

VERSION_1 = Path(__file__).parent / "stored" / "plan_v1.json"


def plan_of(*currents_ua, **options):
    contacts = tuple(
        Contact(site_mm=(x, 8), current_ua=c, frequency_hz=300) for x, c in enumerate(currents_ua)
    )
    return Plan(conditions=(Condition(contacts=contacts),), **options)


def rig(*arguments):
    """Run topojax-rig where JAX cannot be imported."""
    script = "import sys; sys.modules.update(jax=None, topojax=None)\n"
    script += "from topojax_hardware.cli import main; main()"
    return subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True
    )


@given(st.lists(st.floats(0, 100) | st.floats(), min_size=1, max_size=12))
def test_a_plan_exists_exactly_when_it_is_within_the_limits(currents_ua):
    if all(0 <= current <= 100 for current in currents_ua) and sum(currents_ua) * 0.17 <= 144:
        assert [c.current_ua for c in plan_of(*currents_ua).conditions[0].contacts] == currents_ua
    else:
        with pytest.raises(tj.InputError):
            plan_of(*currents_ua)


@pytest.mark.parametrize(
    ("currents_ua", "message"),
    [
        ([100.0001], r"100\.0001, above the limit of 100"),
        ([100] * 9, "153 nC"),
        ([math.nan], "is nan"),
    ],
)
def test_the_refusal_names_the_value(currents_ua, message):
    with pytest.raises(tj.InputError, match=message):
        plan_of(*currents_ua)


def test_a_file_cannot_raise_its_readers_limits(tmp_path):
    labs = tj.Limits(max_current_ua=200)
    plan_of(150, limits=labs).save(tmp_path / "plan.json")
    assert Plan.load(tmp_path / "plan.json", labs) == plan_of(150, limits=labs)
    with pytest.raises(tj.LimitError, match="150"):
        Plan.load(tmp_path / "plan.json")
    plan_of(*[100] * 16, limits=tj.Limits(phase_width_us=0.17)).save(tmp_path / "brief.json")
    with pytest.raises(tj.LimitError, match="272 nC"):
        Plan.load(tmp_path / "brief.json")


def leaves(value, at=()):
    if not isinstance(value, dict | list):
        return [(at, value)]
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return [leaf for key, part in parts for leaf in leaves(part, (*at, key))]


@pytest.mark.parametrize("resave", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_a_version_1_plan_opens_whole(tmp_path, resave):
    (tmp_path / "plan.json").write_text(resave(VERSION_1.read_text()), encoding="utf-8")
    Plan.load(tmp_path / "plan.json").save(tmp_path / "again.json")
    again = dict(leaves(json.loads((tmp_path / "again.json").read_text())))
    assert dict(leaves(json.loads(VERSION_1.read_text()))).items() <= again.items()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "format version 2"),
        ('"current_ua": 50.0', '"current_ua": 500', "500, above the limit"),
        ('"current_ua": 50.0', '"current_ma": 0.05', "unknown field `current_ma`"),
        ('"current_ua": 50.0', '"current_ua": "50"', r"got `str`.*current_ua"),
        ('"images/a_1.png"', '"../a_1.png"', "outside the plan's folder"),
        ('"muscimol"', '"electrical"', "volume_ul under the method 'electrical'"),
        ("topojax-plan", "other", "not a valid plan"),
    ],
)
def test_an_edited_plan_is_refused_with_the_cause(tmp_path, old, new, message):
    (tmp_path / "plan.json").write_text(VERSION_1.read_text().replace(old, new))
    with pytest.raises(tj.InputError, match=message):
        Plan.load(tmp_path / "plan.json")


def test_a_written_plan_holds_what_was_scored(real_task, model, tmp_path):
    candidates = tj.Electrical.each([[5, 8], [2, 5.1]], [100, 30.1])
    plan = tj.write_plan(tmp_path, real_task, candidates)
    assert plan == Plan.load(tmp_path / "plan.json")
    assert plan.conditions[1].contacts == (
        Contact(site_mm=(2, 5.1), current_ua=30.1, frequency_hz=300),
    )
    predicted = [condition.prediction.delta_auc for condition in plan.conditions]
    np.testing.assert_allclose(predicted, real_task.delta_auc(candidates), atol=5e-4)
    from_files = tj.TwoAFC.from_folder(model, tmp_path / "images")
    np.testing.assert_allclose(predicted, from_files.delta_auc(candidates), atol=1e-6)

    checked = rig("check", tmp_path / "plan.json")
    assert (checked.returncode, "current_ua 30.1" in checked.stdout) == (0, True)
    (tmp_path / plan.conditions[0].sequences[0].images[3]).write_bytes(b"another image")
    assert (
        "level4.png is not the image that was planned"
        in rig("check", tmp_path / "plan.json").stderr
    )


def test_nothing_is_written_for_a_dose_over_the_limit(task, tmp_path):
    for candidate in (tj.Electrical.each([5, 5], 101), tj.OptoSuppression.each([5, 5], 12)):
        with pytest.raises(tj.LimitError):
            tj.write_plan(tmp_path, task, candidate)
    own = tj.Custom.each(
        [5, 5],
        lambda offset, current_ua, frequency_hz: 0 * offset.x_mm,
        current_ua=300,
        frequency_hz=50,
    )
    with pytest.raises(tj.LimitError, match="300"):
        tj.write_plan(tmp_path, task, own)
    assert list(tmp_path.iterdir()) == []
    assert (
        tj.write_plan(tmp_path, task, own.replace(current_ua=30))
        .conditions[0]
        .contacts[0]
        .current_ua
        == 30
    )


def test_an_interrupted_write_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), new_file(tmp_path / "result") as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == []


def test_a_name_taken_during_the_work_loses_neither_file(tmp_path):
    with (
        pytest.raises(tj.InputError, match="new results are in"),
        new_entries(tmp_path, ["a"]) as scratch,
    ):
        (scratch / "a").write_text("ours")
        (tmp_path / "a").write_text("theirs")
    assert (tmp_path / "a").read_text() == "theirs"
    assert [path.read_text() for path in tmp_path.glob("kept-*/a")] == ["ours"]


def test_contacts_cannot_share_a_site_to_pass_the_limit(task, tmp_path):
    with pytest.raises(tj.InputError, match=r"Two contacts are at \(5.0, 5.0\)"):
        tj.write_plan(tmp_path, task, tj.Electrical([[1, 1], [5, 5], [5, 5]], 100))


def test_a_plan_names_its_method_and_settings_and_always_opens_again(task, tmp_path):
    def spot(offset, power_mw, gain):
        return gain * power_mw / (1 + offset.distance_mm)

    own = tj.Custom.each([5, 5], spot, power_mw=2, gain=7.25)
    tj.write_plan(tmp_path / "own", task, own, provenance={"day": np.int64(3)})
    plan = Plan.load(tmp_path / "own" / "plan.json")
    assert (plan.conditions[0].contacts[0].field_settings, plan.provenance["day"]) == (
        {"gain": 7.25},
        3,
    )
    limits = tj.Limits(max_power_mw=np.float64(0.3))
    light = tj.sweep(task, tj.OptoSuppression.each([5, 5], 0.3), limits=limits).top()
    assert (
        tj.write_plan(tmp_path / "light", task, light, limits=limits).conditions[0].method
        == "opto-suppression"
    )
    with pytest.raises(tj.InputError, match=r"cannot be saved.*provenance"):
        tj.write_plan(tmp_path / "bad", task, own, provenance={"day": None})
    assert not (tmp_path / "bad").exists()
