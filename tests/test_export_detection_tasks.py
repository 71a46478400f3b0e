"""The exported detection tasks, against the stand-ins of test_export_tasks."""

import itertools
import json
import math
import re
import shutil
from collections import Counter
from types import SimpleNamespace

import pytest
from PIL import Image

from test_detection_export import SEEDS, TRIALS, detection_rig, export_day
from test_export import table
from test_export_tasks import REST_MS, PsychoPy, octave_session
from topojax_hardware.export.detection import read_detection_log, write_detection_log

BLANK, DOT, TARGETS = -1, 0, 200
"""Screens. Any other number is that of an image, under the dot."""


def day_for(folder, software, kind="intan-rhx", target="up", refresh_hz=60):
    tables = {"detection": {"stimulated_target": target}, "task": {"refresh_hz": refresh_hz}}
    return export_day(detection_rig(folder, software, kind, REST_MS, **tables))


def breaks_at_ms(showing, perturbed):
    """From the seed's onset: in the seed, in the perturbed image, and in the seed again."""
    if showing % 7 == 0:
        return 200
    return 450 if perturbed == 2 else 800 if showing % 9 == 0 else math.inf


class Subject:
    """Looks up after an odd perturbed image, and does not answer in every eleventh showing."""

    def __init__(self):
        self.screens, self.showings, self.seed_ms, self.perturbed = [(0, BLANK)], 0, 0, 0

    def see(self, now_ms, screen):
        if screen in SEEDS and self.screens[-1][1] == DOT:
            self.showings, self.seed_ms, self.perturbed = self.showings + 1, now_ms, 0
        if DOT < screen < min(SEEDS):
            self.perturbed = screen
        if screen != self.screens[-1][1]:
            self.screens.append((now_ms, screen))

    def gaze_deg(self, now_ms):
        screen = self.screens[-1][1]
        if screen == TARGETS and self.showings % 11:
            return 1, 4 if self.perturbed % 2 else -4
        away = now_ms - self.seed_ms >= breaks_at_ms(self.showings, self.perturbed)
        return (20, 0) if DOT < screen < TARGETS and away else (0, 0)


def check_day(log, screens, triggers_ms, rewards, target):
    """Compare the log with the schedule, and with the stand-in's screens and triggers."""
    starts = [index for index, (_, screen) in enumerate(screens) if screen == DOT]
    showings = [screens[a + 1 : b] for a, b in itertools.pairwise([*starts, None])]
    trials, answers = {trial.trial_id: trial for trial in TRIALS}, read_detection_log(log)
    fired, counted, done = iter(triggers_ms), Counter(), set()
    rows = zip(answers, table(log), showings, strict=True)
    for number, (answer, row, showing) in enumerate(rows, 1):
        trial = trials[answer.trial_id]
        seed, perturbed = (int(name[6:]) for name in (trial.seed_image, trial.perturbed_image))
        onsets_ms, seen = zip(*showing, strict=True)
        reached = {200: 1, 450: 2, 800: 3, math.inf: 4}[breaks_at_ms(number, perturbed)]
        assert seen == (*(seed, perturbed, seed, TARGETS)[:reached], BLANK)
        durations_ms = [b - a for a, b in itertools.pairwise(onsets_ms)]
        assert durations_ms[:-1] == pytest.approx([400, 150, 450][: reached - 1], abs=0.1)
        if reached == 4 and number % 11 == 0:
            assert durations_ms[-1] == pytest.approx(3000, abs=50)
        answered = reached == 4 and number % 11
        assert answer.reported == (int(perturbed % 2 == (target == "up")) if answered else None)
        assert answer.stimulated == trial.stimulated
        assert answer.delivered == (trial.stimulated and reached > 1)
        if answer.delivered:
            assert 0 <= next(fired) - onsets_ms[1] < 1 and 0 <= float(row["trigger_ms"]) < 1
        assert row["perturbed_ms"] == ("150.0" if reached > 2 else "")
        assert row["rewarded"] == str(int(answer.reported == trial.stimulated))
        if number < len(showings):
            pause_ms = screens[starts[number]][0] - onsets_ms[-1]
            timeout_ms = 3500 * (answer.reported == 1 - trial.stimulated)
            assert pause_ms == pytest.approx(REST_MS + 150 - 500 + timeout_ms, abs=200)
        assert trial.trial_id not in done
        counted[trial.trial_id] += 1
        assert answer.showing == counted[trial.trial_id]
        done |= {trial.trial_id} if answered else set()
    assert next(fired, None) is None
    assert rewards == sum(answer.reported == answer.stimulated for answer in answers) > 0
    assert min(b - a for a, b in itertools.pairwise(triggers_ms)) >= REST_MS + 150
    assert list(counted) == list(trials) and {counted[each] for each in trials.keys() - done} == {3}


class DetectingPsychoPy(PsychoPy):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.subject, self.answer = Subject(), "ch7-50uA-300Hz"

    def stimulus(self, window, image=None, pos=(0, 0), size=None, radius=None, **style):
        what = (style.get("fillColor"), radius, *pos)
        if image:
            assert (size, pos) == ((256, 256), (0, 0))
            with Image.open(image) as opened:
                what = opened.getpixel((0, 0))[0]
        return SimpleNamespace(draw=lambda: self.drawn.append(what))

    def present(self):
        match self.drawn:
            case []:
                screen = BLANK
            case [("red", _, 0, 0)]:
                screen = DOT
            case [int(screen), ("red", _, 0, 0)]:
                pass
            case targets:
                assert sorted(targets) == [("white", 6.4, 0, -160), ("white", 6.4, 0, 160)]
                screen = TARGETS
        self.subject.see(1000 * self.now, screen)
        self.shown = range(self.subject.showings)

    def gaze_deg(self):
        return self.subject.gaze_deg(1000 * self.now)


@pytest.mark.parametrize(("refresh_hz", "target"), [(60, "down"), (120, "up")])
def test_psychopy_runs_a_day_and_goes_on_after_a_stop(tmp_path, monkeypatch, refresh_hz, target):
    day = day_for(tmp_path, "psychopy", target=target, refresh_hz=refresh_hz)
    rig = DetectingPsychoPy(monkeypatch, day, refresh_hz)
    for rig.stop_at in (20, None, None):
        rig.run()
    (log,) = (day / "logs").iterdir()
    check_day(log, rig.subject.screens, rig.triggers_ms, rig.rewards, target)
    assert not rig.high

    write_detection_log(tmp_path / "written.csv", read_detection_log(log))
    for ours, tasks in zip(table(tmp_path / "written.csv"), table(log), strict=True):
        assert list(ours) == list(tasks) and ours["rewarded"] == tasks["rewarded"]
    log.write_bytes(log.read_bytes()[:-30])
    with pytest.raises(RuntimeError, match="was cut short"):
        rig.run()
    next((day / "images").iterdir()).unlink()
    with pytest.raises(RuntimeError, match=r"\.png is missing"):
        rig.run()


def test_mworks_finds_its_files_and_settings(tmp_path):
    day = day_for(tmp_path, "mworks", "opto-array", "down", 120)
    text = "".join(path.read_text() for path in day.glob("*.mwel"))
    named = re.findall(r"(?:%include |resource \(|python_file \()'(.*?)'", text)
    assert all((day / name).exists() for name in named)
    assert {"programs/c01/opto_array.mwel", "topojax_detection.mwel", "images"} <= set(named)
    settings = dict(re.findall(r"%define (\w+) = (\S+)", (day / "c01.mwel").read_text()))
    assert (settings["sample_frames"], settings["stimulated_y_deg"]) == ("18", "-5.0")
    used = set(re.findall(r"\b\w+_(?:ms|frames|deg)\b", text))
    assert used <= set(re.findall(r"(?:%define|var) (\w+)", text)) | {"duration_ms"}
    assert set(re.findall(r"queue\.trial\['(\w+)'", text)) == set(table(day / "c01.csv")[0])


# The subject of this file. A screen is read from the TaskObjects that the userloop gave.
MONKEYLOGIC = {
    "presented": """function presented(~)
        global R; screen = -1 + R.on(1);
        for k = [2 6](R.on([2 6]))
            assert(screen == 0); screen = picture(R.C{k})(1) - 1;
        end
        if any(R.on([3 4])), assert(isequal(find(R.on(1:4)), [3 4]) && ~R.on(6)); screen = 200; end
        if ~isfield(R, 'screens'), R.screens = [0 -1]; end
        if screen >= 100 && R.screens(end, 2) == 0, R.shown(end + 1, :) = [R.now 0]; end
        if R.on(2), R.shown(end, 2) = screen; end
        if screen ~= R.screens(end, 2), R.screens(end + 1, :) = [R.now screen]; end
        end""",
    "eyejoytrack": """function [ok, rt] = eyejoytrack(kind, objects, ~, ms)
        global R; ok = 1; rt = 200; n = rows(R.shown); assert(all(R.on(objects)) && ms > 0);
        if numel(objects) == 2
            looked_at = sprintf('crc(0.2,[1 1 1],1,0,%d)', 10 * mod(R.shown(n, 2), 2) - 5);
            ok = find(strcmp(R.C(objects), looked_at)) * (mod(n, 11) > 0);
            R.now += ms * ~ok;
        end
        if strcmp(kind, 'acquirefix'), return; end
        R.now += ms;
        if R.on(2) || R.on(6)
            at = min([200 450 800 Inf]([~mod(n, 7), R.shown(n, 2) == 2, ~mod(n, 9), true]));
            ok = R.now < R.shown(n, 1) + at;
        end
        end""",
}


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("octave-cli"), reason="needs Octave")
def test_monkeylogic_runs_a_day_in_octave(tmp_path):
    day = day_for(tmp_path, "monkeylogic", target="down")
    done = octave_session(day, "ch7-50uA-300Hz", MONKEYLOGIC)
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    (log,) = (day / "logs").iterdir()
    check_day(log, seen["screens"], seen["triggers"], seen["rewards"], "down")
