"""The exported tasks, run against stand-ins that have a clock, a screen and a scripted subject."""

import functools
import itertools
import json
import math
import os
import re
import runpy
import shutil
import subprocess
import sys
from collections import Counter
from types import SimpleNamespace

import pytest
from PIL import Image

from test_export import rig_for, save_plan, table
from topojax_hardware.export import export_bundle, read_schedule

REST_MS = 3000


def bundle_for(folder, software, kind="intan-rhx", **task):
    timing = {"light" if kind == "opto-array" else "waveform": {"min_rest_ms": REST_MS}}
    rig = rig_for(folder, software, kind, task, **timing)
    export_bundle(save_plan(folder, rig, {7: 5}, {33: 6}), rig, folder / "out", trials=56)
    return folder / "out"


def check_session(bundle, log, shown, triggers_ms, rewards, frame_ms=1000 / 60):
    """Compare a block's log with its schedule, and with what the stand-in saw.

    The subject chooses the last image from level 3 up. It breaks fixation 40 ms into every seventh
    showing, and 120 ms into every fifth and every showing of sequence 1 at level 2. `shown` has the
    onset, sequence, level and last side of each showing.
    """
    trials = {t.trial_id: t for t in read_schedule(bundle) if t.condition == "site1"}
    rows = table(log)
    assert len(rows) == len(shown)
    fired, due_rewards = iter(triggers_ms), 0
    for number, (row, (onset_ms, *seen)) in enumerate(zip(rows, shown, strict=True), 1):
        trial = trials[row["trial_id"]]
        assert all(row[name] == str(getattr(trial, name)) for name in trial.__struct_fields__)
        aborted = breaks_at_ms(number, trial.sequence, trial.level) < math.inf
        assert seen == [trial.sequence, trial.level, None if aborted else trial.last_side]
        assert row["aborted"] == str(int(aborted))
        assert int(row["showing"]) == [r["trial_id"] for r in rows[:number]].count(trial.trial_id)
        assert row["choice"] == ("" if aborted else str(int(trial.level >= 3)))
        assert row["delivered"] == str(int(trial.stimulated and number % 7 != 0))
        if row["delivered"] == "1":
            assert next(fired) - onset_ms == pytest.approx(75, abs=2.1)
            assert float(row["trigger_ms"]) == pytest.approx(75, abs=2.1)
        rewarded = not aborted and (trial.reward_last if trial.level >= 3 else trial.reward_first)
        assert row["rewarded"] == str(int(rewarded))
        due_rewards += rewarded
        if not aborted:
            assert float(row["sample_ms"]) == pytest.approx(200, abs=frame_ms / 2)
    assert next(fired, None) is None and rewards == due_rewards
    assert min(b - a for a, b in itertools.pairwise(triggers_ms)) >= REST_MS + 150
    ids = [row["trial_id"] for row in rows]
    assert list(dict.fromkeys(ids)) == list(trials)
    done = Counter(row["trial_id"] for row in rows if row["aborted"] == "0")
    assert all(done[each] == 1 or ids.count(each) == 3 for each in trials)
    assert max(done.values()) == 1 and max(Counter(ids).values()) == 3 and len(done) < len(trials)


def breaks_at_ms(showing, sequence, level):
    if showing % 7 == 0:
        return 40
    return 120 if showing % 5 == 0 or (sequence, level) == (1, 2) else math.inf


class PsychoPy:
    """PsychoPy and a filled-in lab.py."""

    SCREEN = 0

    def __init__(self, monkeypatch, bundle, refresh_hz=60):
        self.bundle, self.refresh_hz, self.answer, self.stop_at = bundle, refresh_hz, "site1", None
        self.now, self.high, self.rewards, self.drawn, self.screen = 0.0, False, 0, [], []
        self.shown, self.triggers_ms, self.frames = [], [], []
        window = SimpleNamespace(
            flip=self.flip, getActualFrameRate=lambda: self.refresh_hz, close=list
        )
        psychopy = SimpleNamespace(
            core=SimpleNamespace(getTime=lambda: self.now, wait=self.wait),
            event=SimpleNamespace(getKeys=lambda keys: keys * (len(self.shown) == self.stop_at)),
            gui=SimpleNamespace(
                DlgFromDict=lambda asked, title: asked.update(dict.fromkeys(asked, self.answer))
            ),
            visual=SimpleNamespace(
                Window=lambda **_: window, ImageStim=self.stimulus, Circle=self.stimulus
            ),
        )
        monkeypatch.syspath_prepend(bundle)
        monkeypatch.setitem(sys.modules, "psychopy", psychopy)
        monkeypatch.setitem(sys.modules, "lab", self)

    def run(self):
        try:
            runpy.run_path(self.bundle / "c01.py")
        finally:
            for module in self.bundle.glob("t*.py"):
                del sys.modules[module.stem]

    def stimulus(self, window, image=None, pos=(0, 0), size=None, **_):
        what = "dot"
        if image:
            assert size == (256, 256)
            with Image.open(image) as opened:
                what = (*(1 + each for each in opened.getpixel((0, 0))[:2]), pos[0] / 32)
        return SimpleNamespace(draw=lambda: self.drawn.append(what))

    def wait(self, seconds):
        self.now += seconds

    def flip(self):
        self.now = (math.floor(self.now * self.refresh_hz + 1e-6) + 1) / self.refresh_hz
        self.present()
        self.screen, self.drawn = self.drawn, []

    def present(self):
        images = [each for each in self.drawn if each != "dot"]
        if len(images) == 1 and images[0] not in self.screen:
            self.shown.append([1000 * self.now, *images[0][:2], None])
        if len(images) == 2:
            self.places = {level: x_deg for _, level, x_deg in images}
            self.shown[-1][3] = {10: "right", -10: "left"}[self.places[7]]
        self.frames.append(str(len(images)) if "dot" in self.drawn else "-")

    def gaze_deg(self):
        if self.screen and "dot" not in self.screen:
            return self.places[7 if self.shown[-1][2] >= 3 else 1], 0
        if len(self.screen) == 2:
            onset_ms, sequence, level, _ = self.shown[-1]
            if 1000 * self.now - onset_ms >= breaks_at_ms(len(self.shown), sequence, level):
                return None
        return 0, 0

    def connect(self, ttl_port):
        assert ttl_port == 2

    def set_trigger(self, high):
        self.triggers_ms += [1000 * self.now] * (high and not self.high)
        self.high = high

    def set_reward(self, flowing):
        self.rewards += flowing


@pytest.mark.parametrize("refresh_hz", [60, 120])
def test_psychopy_runs_a_block_and_goes_on_after_a_stop(tmp_path, monkeypatch, refresh_hz):
    bundle = bundle_for(tmp_path, "psychopy", refresh_hz=refresh_hz, fixation_ms=50)
    rig = PsychoPy(monkeypatch, bundle, refresh_hz)
    for rig.stop_at in (20, None, None):
        rig.run()
    (log,) = (bundle / "logs").iterdir()
    check_session(bundle, log, rig.shown, rig.triggers_ms, rig.rewards, 1000 / refresh_hz)
    phases = {tuple(map(len, each)) for each in re.findall("(1+)(0+)(2+)", "".join(rig.frames))}
    assert phases == {(refresh_hz // 5, refresh_hz // 10, refresh_hz * 2 // 5)}
    assert not rig.high
    log.write_text(log.read_text().replace(",", ";"))
    with pytest.raises(RuntimeError, match="was edited"):
        rig.run()


def test_psychopy_does_not_start_on_a_rig_that_is_not_ready(tmp_path, monkeypatch):
    rig = PsychoPy(monkeypatch, bundle_for(tmp_path, "psychopy"), refresh_hz=75)
    with pytest.raises(SystemExit, match="runs at 75 Hz"):
        rig.run()
    rig.refresh_hz, rig.answer = 60, "site2"
    with pytest.raises(SystemExit, match="c01 is not for 'site2'"):
        rig.run()
    rig.answer, marker = "site1", rig.bundle / "armed.txt"
    marker.write_text("site2")
    with pytest.raises(RuntimeError, match="not armed for site1"):
        rig.run()
    marker.write_text("site1")
    monkeypatch.setattr(sys.modules["psychopy"].core, "wait", lambda _: marker.write_text(""))
    with pytest.raises(RuntimeError, match="not armed for site1"):  # disarmed in the first rest
        rig.run()
    marker.unlink()
    del sys.modules["lab"]
    with pytest.raises(NotImplementedError, match=r"Fill in connect\(\) in lab.py"):
        rig.run()
    assert not rig.shown and not rig.triggers_ms


def test_monkeylogic_conditions_follow_its_parser(tmp_path):
    bundle = bundle_for(tmp_path, "monkeylogic")
    lines = (bundle / "c01_conditions.txt").read_text().splitlines()
    header, *rows = (re.split("\t+", line) for line in lines)
    assert header[:6] == ["Condition", "Info", "Frequency", "Block", "Timing File", "TaskObject#1"]
    assert [row[0] for row in rows] == [str(number) for number in range(1, 29)]
    by_info = {row[1]: row for row in rows}
    for t in read_schedule(bundle):
        row = by_info[f"'sequence',{t.sequence},'level',{t.level},'last_side','{t.last_side}'"]
        x_deg = 10 if t.last_side == "right" else -10
        places = ((t.sample_image, 0), (t.first_image, -x_deg), (t.last_image, x_deg))
        pictures = [f"pic({image},{x},0,256,256)" for image, x in places]
        assert row[5:] == ["fix(0,0)", *pictures, "ttl(2)"] and len(row) == len(header)
        assert (bundle / f"{row[4]}.m").is_file()


@pytest.mark.parametrize("kind", ["cerestim", "opto-array"])
def test_mworks_lists_hold_the_schedule(tmp_path, kind):
    bundle = bundle_for(tmp_path, "mworks", kind)
    text = (bundle / "c02.mwel").read_text()
    trials = [trial for trial in read_schedule(bundle) if trial.condition == "site2"]
    lists = dict(re.findall(r"var schedule_(\w+) = (\[.*\])", text))
    task = "".join(path.read_text() for path in bundle.glob("topojax_*.mwel"))
    assert set(lists) == set(re.findall(r"schedule_(\w+)\[", task))
    for name, values in lists.items():
        assert json.loads(values.replace("'", '"')) == [getattr(trial, name) for trial in trials]
    group = re.findall(r"image_file \w+ \(path = '(.*?)'", text)
    assert all(group[7 * (t.sequence - 1) + t.level - 1] == t.sample_image for t in trials)
    named = re.findall(r"(?:%include |resource \(|python_file \()'(.*?)'", text + task)
    assert all((bundle / name).exists() for name in named)
    assert ("programs/c02/opto_array.mwel" in named) == (kind == "opto-array")


# MonkeyLogic's TrialRecord, its runtime functions, and the loop that calls the userloop.
MONKEYLOGIC = {
    "Record": """classdef Record < handle
        properties
            User = struct(); SimulationMode = false; Quit = false; NextCondition;
        end
        end""",
    "inputdlg": "function a = inputdlg(varargin), a = {getenv('ARMED')}; end",
    "trialtime": "function t = trialtime(), global R; R.now += 0.25; t = R.now; end",
    "idle": "function idle(ms), global R; R.now += ms; end",
    "goodmonkey": "function goodmonkey(varargin), global R; R.rewards += 1; end",
    **{
        name: f"function {name}(varargin), end"
        for name in ("set_iti", "trialerror", "bhv_variable")
    },
    "toggleobject": """function t = toggleobject(objects, ~, status)
        global R; before = R.on;
        if nargin > 1, R.on(objects) = strcmp(status, 'on');
        else R.on(objects) = ~R.on(objects); end
        if any(objects ~= 5), R.now = (floor(R.now * 0.06 + 1e-6) + 1) / 0.06; end
        t = R.now; presented(R.on & ~before);
        if R.on(5) && ~before(5), R.triggers(end + 1) = t; end
        end""",
    "presented": """function presented(new)
        global R;
        if new(2), R.shown(end + 1, :) = [R.now, picture(R.C{2})(1:2), 0]; end
        if new(4), R.shown(end, 4) = picture(R.C{4})(3); end
        end""",
    "picture": """function p = picture(text)
        parts = strsplit(text(5:end), ',');
        p = [double(imread(parts{1})(1, 1, 1:2)(:)') + 1, str2double(parts{2})];
        end""",
    "eyejoytrack": """function [ok, rt] = eyejoytrack(kind, objects, ~, ms)
        global R; ok = 1; rt = 200; assert(all(R.on(objects)) && ms > 0);
        if numel(objects) == 2, ok = 1 + (R.shown(end, 3) >= 3); end
        if strcmp(kind, 'acquirefix'), return; end
        R.now += ms; n = rows(R.shown);
        if R.on(2)
            if mod(n, 7) == 0, at = 40;
            elseif mod(n, 5) == 0 || isequal(R.shown(n, 2:3), [1 2]), at = 120;
            else at = Inf; end
            ok = R.now < R.shown(n, 1) + at;
        end
        end""",
    "session": """global R;
        R = struct('now', 0, 'rewards', 0, 'shown', [], 'triggers', [], 'on', false(1, 6));
        MLConfig.MLPath.ExperimentDirectory = pwd; MLConfig.Screen.RefreshRate = 59.95;
        MLConfig.PixelsPerDegree = [32 -32];
        MLConfig.DAQ = struct('eye_present', true, 'reward_present', true);
        for stop_at = [20 Inf]
            TrialRecord = Record();
            c01_userloop(MLConfig, TrialRecord);
            while ~TrialRecord.Quit && rows(R.shown) < stop_at
                [R.C, timing_file] = c01_userloop(MLConfig, TrialRecord);
                source(timing_file);
            end
        end
        disp(jsonencode(R));""",
}


def octave_session(bundle, armed, changes=None):
    for name, text in (MONKEYLOGIC | (changes or {})).items():
        (bundle / f"{name}.m").write_text(text + "\n")
    command, env = ["octave-cli", "--quiet", "session.m"], os.environ | {"ARMED": armed}
    return subprocess.run(command, cwd=bundle, env=env, capture_output=True, text=True, check=False)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("octave-cli"), reason="needs Octave")
def test_monkeylogic_runs_a_block_in_octave(tmp_path):
    bundle = bundle_for(tmp_path, "monkeylogic")
    session = functools.partial(octave_session, bundle)
    assert "c01 is not for that condition" in session("site2").stderr
    (bundle / "armed.txt").write_text("")
    assert "not armed for site1" in session("site1").stderr
    (bundle / "armed.txt").write_text("site1")
    done = session("site1")
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    sides = {10: "right", -10: "left", 0: None}
    shown = [[*row[:3], sides[row[3]]] for row in seen["shown"]]
    (log,) = (bundle / "logs").iterdir()
    check_session(bundle, log, shown, seen["triggers"], seen["rewards"])
    assert "has every trial" in session("site1").stderr
