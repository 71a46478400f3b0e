"""A day of detection: its plan, its bundle and its log."""

import csv
import io
import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from PIL import Image

from rigs import make_plan, rig_command
from test_export import contents, rig_for, save_plan, table
from topojax_hardware import Contact, InputError, LimitError, Plan
from topojax_hardware.demo_rig import write_simulated_opto_rig
from topojax_hardware.export import export_bundle, read_schedule, verify_bundle
from topojax_hardware.export.detection import (
    Answer,
    DetectionTrial,
    check_detection,
    detection_plan,
    export_detection,
    read_detection_log,
    read_detection_schedule,
    write_detection_log,
)
from topojax_hardware.rig import Rig
from topojax_hardware.simulated import simulate


def png(number, size=(4, 4)):
    Image.new("RGB", size, (number, 0, 0)).save(file := io.BytesIO(), "png")
    return file.getvalue()


SEEDS = (100, 101)
IMAGES = {f"image {number}": png(number) for number in (*range(1, 8), *SEEDS)}
TRIALS = [
    DetectionTrial(
        f"d003-{30 - n:05d}", f"image {SEEDS[n % 2]}", f"image {1 + n % 7}", int(n % 5 < 2)
    )
    for n in range(30)
]


def detection_rig(folder, software="psychopy", kind="intan-rhx", rest_ms=1000, **changes):
    if kind == "opto-array":
        tables = {"light": {"min_rest_ms": rest_ms}}
    else:
        tables = {"waveform": {"train_ms": 150, "min_rest_ms": rest_ms}}
    tables["detection"] = {"stimulated_target": "Up"}
    tables["task"] = {"choice_eccentricity_deg": None, "image_size_deg": None}
    for name, change in changes.items():
        tables[name] = change and tables.get(name, {}) | change
    return rig_for(folder, software, kind, **tables)


def export_day(rig, trials=TRIALS, images=IMAGES, name="day"):
    dose = {"power_mw": 3} if rig.light else {"current_ua": 50, "frequency_hz": 300}
    export_detection(detection_plan(rig, 7, **dose), rig, rig.path.parent / name, trials, images)
    return rig.path.parent / name


def test_a_day_has_the_callers_trials_and_pixels(tmp_path):
    rig = detection_rig(tmp_path)
    (tmp_path / "one.png").write_bytes(png(1))
    images = IMAGES | {"image 1": tmp_path / "one.png", "unused": tmp_path / "absent.png"}
    trials = [replace(trial, stimulated=np.bool_(trial.stimulated)) for trial in TRIALS]
    day = export_day(rig, trials, images)
    assert contents(day) == contents(export_day(rig, name="again"))
    assert set(contents(day)) - set(verify_bundle(day).files) == {"manifest.json", "lab.py"}
    for given_, read in zip(TRIALS, read_detection_schedule(day), strict=True):
        assert (read.trial_id, read.stimulated) == (given_.trial_id, given_.stimulated)
        assert (day / read.seed_image).read_bytes() == IMAGES[given_.seed_image]
        assert (day / read.perturbed_image).read_bytes() == IMAGES[given_.perturbed_image]
    assert read_detection_log(day / "results_template.csv") == []
    assert "The UPPER target means stimulation" in (day / "RUN.txt").read_text()
    other = export_day(rig, TRIALS[1:], name="other")
    assert verify_bundle(other).detection.log != verify_bundle(day).detection.log
    with pytest.raises(InputError, match="is not empty"):
        export_day(rig)
    with pytest.raises(InputError, match="is a bundle for detection"):
        read_schedule(day)


def test_the_rigs_commands_take_a_day(tmp_path):
    limits, stimulator = {"max_cumulative_charge_uc": 10}, {"simulated": True}
    day = export_day(detection_rig(tmp_path, limits=limits, stimulator=stimulator), TRIALS[:5])
    per_train_uc = 45 * 50 * 5 / 30000  # pulses, µA, and five ticks a phase
    (dose,) = table(day / "dose.csv")
    assert float(dose["most_charge_uc"]) == pytest.approx(3 * 2 * per_train_uc)
    assert "--ledger LEDGER --trains 6" in (day / "RUN.txt").read_text()
    for line, expected in (
        ("verify day", "as they were exported"),
        ("check day", "channel 7, with no model site"),
        ("simulate day", "fires nothing"),
        ("ledger start l.json --rig rig.toml", "Wrote"),
        ("arm day --condition 1 --live --ledger l.json --trains 6", "trigger fires A-006"),
        ("ledger add l.json day --session one --trains 4", f"7: {4 * per_train_uc:g} µC"),
    ):
        status, printed = rig_command(tmp_path, line)
        assert status == 0 and expected in printed, (line, status)
    rig = Rig.load(tmp_path / "rig.toml")
    with simulate(rig) as server:
        assert "Disarmed" in rig_command(tmp_path, f"disarm day --port {server.port}")[1]
    plan = Plan.load(day / "plan.json")
    check_detection(plan, rig, stimulated=8)
    with pytest.raises(LimitError, match="with every repeat"):
        check_detection(plan, rig, stimulated=9)
    with pytest.raises(LimitError, match="with every repeat"):
        export_day(rig, name="long")


def test_the_simulated_array_cannot_light_an_led(tmp_path):
    rig = Rig.load(write_simulated_opto_rig(tmp_path / "lab"))
    day = export_day(rig)
    assert len(rig.wiring) == 24 and "rehearsal only" in verify_bundle(day).warnings[0]
    assert "simulate_device = true" in (day / "programs/c01/opto_array.mwel").read_text()
    phases = {row["phase"]: row["frames"] for row in table(day / "timing.csv") if row["frames"]}
    assert phases == {"seed_before": "48", "perturbed": "18", "seed_after": "54"}
    assert float(table(day / "dose.csv")[0]["most_energy_mj"]) == pytest.approx(3 * 12 * 0.45, 1e-3)
    real = export_day(detection_rig(tmp_path, "mworks", "opto-array"))
    program = (real / "programs/c01/opto_array.mwel").read_text()
    assert "simulate_device = false" in program and "duration = 150000" in program


LIGHT = {"software": "mworks", "kind": "opto-array"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"detection": None}, "does not say which target"),
        ({"detection": {"stimulated_target": None}}, "missing required field `stimulated_target`"),
        ({"detection": {"stimulated_target": "left"}}, "one of 'up', 'down'"),
        ({"waveform": {"train_ms": 200}}, r"train_ms in \[waveform\] is 200.* 150 ms"),
        (LIGHT | {"light": {"duration_ms": 100}}, r"duration_ms in \[light\] is 100"),
        (LIGHT | {"limits": {"max_power_mw": 2}}, "above the limit of 2"),
        (LIGHT | {"rest_ms": 160, "limits": {"max_duty_cycle": 0.2}}, "The duty cycle"),
        ({"kind": "opto-array"}, "cannot drive the Opto-Array"),
        ({"detection": {"target_eccentricity_deg": 3}}, "reach the fixation window"),
        ({"detection": {"timeout_ms": -1}}, "timeout_ms is -1"),
        ({"detection": {"perturbed_ms": 50}, "waveform": {"train_ms": 50}}, "at least 67"),
    ],
)
def test_a_rig_is_refused_before_there_are_trials(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        export_day(detection_rig(tmp_path, **changes), trials=[])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"trial_id": TRIALS[0].trial_id}, "Give each its own"),
        *(({"trial_id": text}, "Give each its own") for text in ("17", "a1'", "a1\n", "D1", "nan")),
        ({"stimulated": 2}, "Give 0 or 1"),
        ({"seed_image": "other"}, "'other', which was not given"),
        ({"perturbed_image": "wide"}, "whole, square PNG"),
        ({"perturbed_image": "cut"}, "whole, square PNG"),
    ],
)
def test_a_bad_trial_writes_nothing(tmp_path, change, message):
    images = IMAGES | {"wide": png(1, (5, 4)), "cut": png(1)[:-3]}
    with pytest.raises(InputError, match=message):
        export_day(detection_rig(tmp_path), [TRIALS[0], replace(TRIALS[1], **change)], images)
    assert not (tmp_path / "day").exists()


def test_a_plan_is_for_one_wired_contact_of_this_array(tmp_path):
    rig = detection_rig(tmp_path, **LIGHT)
    assert check_detection(make_plan(rig, {33: 2}), rig).outputs[0].channel == 33
    for plan in (make_plan(rig, {7: 2}, {33: 2}), make_plan(rig, {7: 2, 33: 2})):
        with pytest.raises(InputError, match="one condition, with one contact"):
            check_detection(plan, rig)
    with pytest.raises(InputError, match="Channel 3 is not wired"):
        detection_plan(rig, 3, power_mw=2)
    with pytest.raises(InputError, match="cannot deliver"):
        detection_plan(rig, 7, current_ua=20, frequency_hz=300)
    plan = detection_plan(rig, 7, power_mw=2.5)
    assert plan.conditions[0].name == "ch7-2.5mW"
    with pytest.raises(InputError, match="another array"):
        check_detection(plan, Rig.load(write_simulated_opto_rig(tmp_path / "other")))
    with pytest.raises(InputError, match="Channel 7 is not the electrode"):
        replace(plan, electrodes=plan.electrodes[:1])
    with pytest.raises(InputError, match="neither site_mm nor channel"):
        Contact(site_mm=None, power_mw=1)


def test_match_to_sample_beside_detection(tmp_path):
    rig = detection_rig(tmp_path)
    plan = save_plan(tmp_path, rig)
    with pytest.raises(InputError, match="state choice_eccentricity_deg"):
        export_bundle(plan, rig, tmp_path / "out", trials=1)
    rig = detection_rig(tmp_path, task={"choice_eccentricity_deg": 10})
    made = export_bundle(plan, rig, tmp_path / "out", trials=1)
    # A manifest from before there was a detection task.
    stored = json.loads((path := tmp_path / "out" / "manifest.json").read_text())
    del stored["detection"], stored["blocks"][0]["outcomes"]
    del stored["blocks"][0]["timing"]["timeout_ms"]
    path.write_text(json.dumps(stored))
    assert verify_bundle(tmp_path / "out").blocks == made.blocks


def read(folder, text):
    (folder / "log.csv").write_bytes(text.encode())
    return [
        (each.trial_id, each.showing, each.stimulated, each.delivered, each.reported)
        for each in read_detection_log(folder / "log.csv")
    ]


@pytest.mark.parametrize(
    "text",
    [
        "trial_id,stimulated,reported_stimulation,aborted,delivered\n"
        "d-1,1,,1,0\nd-2,0,1,0,0\nd-3,1,,,\nd-1,1,0,0,1",
        "\ufeffMonday\r\n\r\nTrial ID;Stimulated;Reported;Aborted;Delivered;Note\r\n"
        "D-1;Yes;no;YES;No;blink\r\nD-2;No;Yes;;No\r\nD-3;Yes\r\n;;;;;\r\nD-1;Yes;No;;Yes;",
        "delivered\treported\tstimulated\taborted\ttrial_id\n"
        "0.0\tNaN\t1.0\tTRUE\td-1\n0.0\t1.0\t0.0\tFALSE\td-2\nNaN\tNaN\t1.0\tFALSE\td-3\n"
        "1E+00\t0.0\t1.0\tFALSE\td-1",
        "trial_id,showing,stimulated,reported,aborted,delivered\n"
        + "d-1,1,1,,1,0\nd-2,1,0,1,0,0\nd-1,2,1,0,0,1\n" * 2,
    ],
)
def test_a_log_as_labs_save_it(tmp_path, text):
    assert read(tmp_path, text) == [
        ("d-1", 1, 1, 0, None),
        ("d-2", 1, 0, 0, 1),
        ("d-1", 2, 1, 1, 0),
    ]


def test_a_log_with_few_columns(tmp_path):
    assert read(tmp_path, "trial_id,reported\nd-1,1\nd-2,\n") == [("d-1", 1, None, None, 1)]
    assert read(tmp_path, "trial_id,reported,delivered\nd-1,,1\n") == [("d-1", 1, None, 1, None)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trial_id,choice\nd-1,1\n", "no column 'reported_stimulation'"),
        ("trial_id,reported\nd-1,up\n", "line 2: reported is 'up'"),
        ("trial_id,reported\n,1\n", "line 2: trial_id is blank"),
        ("trial_id,showing,reported\nd-1,,1\n", "showing is blank"),
        ("trial_id,showing,reported\nd-1,1,1\nd-1,1,0\n", "line 3.*another outcome"),
    ],
)
def test_an_unclear_log_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("last", range(5))
def test_a_line_that_is_cut_anywhere_is_not_misread(tmp_path, caplog, last, quoting):
    rows = [
        ["trial_id", "reported", "delivered", "stimulated", "time"],
        ["t1", "FALSE", "TRUE", "1", "10:00:01"],
        ["t10", "FALSE", "TRUE", "1", "10:00:04"],
        ["t12", "TRUE", "FALSE", "1", "10:00:07"],
    ]
    csv.writer(file := io.StringIO(), quoting=quoting).writerows(
        row[last + 1 :] + row[: last + 1] for row in rows
    )
    text = file.getvalue().rstrip()
    whole = read(tmp_path, text)
    assert len(whole) == 3 and not caplog.text
    for end in range(text.rindex("\n") + 1, len(text)):
        for zeros in ("", "\0" * 9):
            assert read(tmp_path, text[:end] + zeros) in (whole[:2], whole), text[:end]
    assert "line 4, seems cut short" in caplog.text


FLAG = st.sampled_from([0, 1, None])
ANSWER = st.builds(
    Answer,
    trial_id=st.sampled_from([trial.trial_id for trial in TRIALS[:3]]),
    showing=st.integers(1, 3),
    stimulated=FLAG,
    delivered=FLAG,
    reported=FLAG,
)


@given(st.lists(ANSWER, unique_by=lambda answer: (answer.trial_id, answer.showing)))
def test_a_written_log_reads_back(answers):
    with tempfile.TemporaryDirectory() as folder:
        write_detection_log(path := Path(folder, "log.csv"), answers)
        assert read_detection_log(path) == answers
