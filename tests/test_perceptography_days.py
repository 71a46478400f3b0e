"""Ask and tell at a rig: bundles, logs, and a state that survives whatever happens."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import topojax as tj
from perceptography_toys import ToyClasses
from rigs import make_rig
from topojax import perceptography as pg
from topojax.core.storage import locked
from topojax.perceptography import asking, studio
from topojax_hardware.demo_rig import write_simulated_opto_rig
from topojax_hardware.export import verify_bundle
from topojax_hardware.export.detection import Answer, read_detection_schedule, write_detection_log
from toys import ToyModel

INIT = "perceptography init led --rig rig/rig.toml --channel 7 --method ahab --pool 5"


@pytest.fixture
def lab(topojax, monkeypatch, tmp_path):
    """Run a perceptography command in a lab whose first day, of 30 trials, is exported."""
    for module in (asking, studio):
        monkeypatch.setattr(module, "load_generator", lambda source: ToyClasses())
        monkeypatch.setattr(module, "load_model", lambda source: ToyModel())
    (tmp_path / "rig").mkdir()
    write_simulated_opto_rig(tmp_path / "rig")
    assert topojax(f"{INIT} --power-mw 3")[0] == topojax("perceptography next led")[0] == 0

    def run(line):
        status, output = topojax(f"perceptography {line}")
        return status or output.out

    return run


def schedule(day, folder="led"):
    return read_detection_schedule(pg.Store(folder).bundle(day))


def log(name, trials, **outcome):
    """Every trial answered correctly, unless `outcome` says otherwise."""
    rows = [
        {"trial_id": t.trial_id, "perturbed_image": t.perturbed_image}
        | {"stimulated": t.stimulated, "reported": t.stimulated}
        | outcome
        for t in trials
    ]
    write_detection_log(name, [Answer(**row) for row in rows])
    return name


def shown(trials):
    return sorted((t.seed_image, t.perturbed_image, t.stimulated) for t in trials)


def files(folder="led"):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*.*") if path.is_file()}


def test_a_bundle_shows_the_searchs_own_pictures(lab):
    store, trials = pg.Store("led"), schedule(1)
    assert verify_bundle(store.bundle(1)).detection.condition == "ch7-3mW"
    slots = store.history.slots.loc[list(store.history.days[1].schedule)]
    assert len(trials) == 30
    for trial, slot in zip(trials, slots.itertuples(), strict=True):
        assert trial.stimulated == slot.stimulated
        for name, picture in (
            (trial.seed_image, slot.frame),
            (trial.perturbed_image, slot.picture),
        ):
            assert (store.bundle(1) / name).read_bytes() == store.image_path(picture).read_bytes()
    assert "has no log yet" in lab("next led")
    assert "Day 2: 30 trials" in lab("next led --skip")
    # The first day's log turns up after all, and the second is no longer wanted.
    assert "Next: topojax perceptography next" in lab(f"record led {log('late.csv', trials)}")


def test_partial_days_count_once_and_the_rest_comes_again(lab):
    trials = schedule(1)
    log("part.csv", trials[:10])
    log("aborted.csv", trials[10:14], reported=None)
    dark = [trial for trial in trials[14:] if trial.stimulated][:1]
    log("dark.csv", dark, delivered=0)
    assert "10 new answers" in lab("record led part.csv aborted.csv dark.csv")
    before = files()
    assert "0 new answers, 0 aborted" in lab("record led part.csv")
    assert files() == before
    found = json.loads(lab("status led --json"))
    assert (found["trials"], found["aborted"], found["waiting"]) == (10, 5, 20)

    lab("next led")
    assert shown(schedule(2)) == shown(trials[10:])
    (logs := pg.Store("led").bundle(2) / "logs").mkdir(exist_ok=True)
    log(logs / "day.csv", schedule(2))
    assert "30 trials in 2 bundles; 0 are waiting" in lab("record led")
    assert "4 new answers" in lab(f"record led {log('longer.csv', trials[:14])}")


@pytest.mark.parametrize(
    ("outcome", "cause"),
    [
        ({"reported": 1}, "another outcome than was recorded"),
        ({"stimulated": 1}, "the schedule has 0"),
        ({"perturbed_image": "images/0123456789abcdef.png"}, "the copy of the search"),
        (
            {"trial_id": "p0-1-1", "reported": 0, "stimulated": 0, "perturbed_image": None},
            "never scheduled",
        ),
    ],
)
def test_a_doubtful_log_adds_nothing(lab, outcome, cause):
    lab(f"record led {log('first.csv', schedule(1)[:12])}")
    before = files()
    assert cause in lab(f"record led {log('odd.csv', schedule(1)[::-1], **outcome)}")
    assert files() == before


def test_one_answer_counts_once_however_its_showing_is_numbered(lab):
    trials = schedule(1)[:8]
    lab(f"record led {log('aborted.csv', trials, reported=None)} {log('a.csv', trials, showing=2)}")
    assert "0 new answers, 0 aborted" in lab(f"record led {log('template.csv', trials)}")


def test_a_day_without_light_is_not_followed_by_light_alone(lab):
    lab(f"record led {log('dark.csv', schedule(1), delivered=0)}")
    lab("next led")
    assert shown(schedule(2)) == shown(schedule(1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        (
            "rig.toml",
            "channel_offset = 0",
            "channel_offset = 1",
            "channel is 8, and so far it was 7",
        ),
        ("rig.toml", '= "up"', '= "down"', "stimulated_target is down"),
        ("leds.csv", "\n7,1,1", "\n7,2,2", "place in mm is (2.0, 2.0)"),
        ("calibration.csv", "\n7,1,12", "\n7,1,6", "the delivered"),
        ("rig.toml", "simulated = true", "", "one is simulated"),
    ],
)
def test_a_change_of_the_rig_does_not_pass_unnoticed(lab, file, old, new, cause):
    Path("rig", file).write_text(Path("rig", file).read_text().replace(old, new))
    assert "exported before a change" in lab("next led")
    assert "is simulated" in lab(f"record led {log('day.csv', schedule(1)[:10])}")
    assert cause in lab("next led")
    for line in ("next led --rig-changed", "next led --skip"):
        assert ("20 trials" in lab(line)) == ("simulated" not in cause)


def test_an_electrodes_charge_adds_up_over_days(lab):
    """A train is 15 pulses of 1.67 nC, so the limit lets a day have 15 trains, shown 3 times."""
    make_rig(
        Path(), limits={"max_cumulative_charge_uc": 1.15}, waveform={"train_ms": 150},
        detection={"stimulated_target": "up"},
    )  # fmt: skip
    dose = "--channel 7 --current-ua 10 --frequency-hz 100"
    lab(f"init wire --rig rig.toml {dose} --method ahab --pool 5")
    assert "30 trials" in lab("next wire")
    Path("rehearsal").mkdir()
    assert "simulation mode" in lab(f"record wire {log('rehearsal/a.csv', schedule(1, 'wire'))}")
    lab(f"record wire {log('aborted.csv', schedule(1, 'wire'), reported=None)}")
    assert "max_cumulative_charge_uc" in lab("next wire")
    assert "Day 2: 7 trials" in lab("next wire --trials 7")


@pytest.mark.slow
def test_a_search_is_repeated_on_its_seed_images_in_the_current_folder(lab, monkeypatch):
    Path("again").mkdir()
    monkeypatch.chdir("again")
    line = "init . --rig ../rig/rig.toml --channel 7 --power-mw 3 --seed-images-of ../led"
    assert "another --seed" in lab(line)
    lab(f"{line} --method ahab --pool 5 --seed 1")
    lab("next .")
    first, second = schedule(1, "../led"), schedule(1, ".")
    assert first[0].seed_image == second[0].seed_image
    assert {t.perturbed_image for t in first}.isdisjoint(t.perturbed_image for t in second)


@pytest.mark.slow
def test_record_and_status_need_no_jax(lab):
    script = "import sys; sys.modules['jax'] = None; from topojax.cli.app import main; main()"
    line = [sys.executable, "-c", script, "perceptography", "record", "led"]
    assert b"30 trials" in subprocess.check_output([*line, log("day.csv", schedule(1))])


def test_what_cannot_be_used_is_refused(lab, topojax, monkeypatch):
    assert "never overwrites" in topojax(f"{INIT} --power-mw 3")[0]
    assert "11" in topojax(f"{INIT.replace('led', 'bright')} --power-mw 11.5")[0]
    assert not Path("bright").exists()
    assert "No perceptogram" in lab("next led --skip --control")
    with locked(Path("led")):
        assert "Another topojax" in lab("next led")
    monkeypatch.setattr(studio, "load_generator", lambda source: ToyClasses(gain=0.5))
    assert "not the one that led began with" in lab("next led --skip")
    settings = Path("led/perceptography.json")
    settings.write_text(settings.read_text().replace('"version": 1', '"version": 2'))
    with pytest.raises(tj.InputError, match="Upgrade topojax"):
        pg.Store("led")


@pytest.mark.slow
def test_a_kill_at_any_write_loses_no_trial(lab, monkeypatch):
    """The folder is copied before and after each change to it, as a kill would leave it."""
    trials, copies = schedule(1), []
    log("day.csv", trials[:20])

    def copy():
        patch.undo()
        copies.append(shutil.copytree("led", f"killed{len(copies)}"))
        watch()

    def watch():
        for name in ("rename", "replace", "mkdir", "fsync"):
            change = getattr(os, name)
            patch.setattr(os, name, lambda *a, f=change, **k: (copy(), f(*a, **k), copy())[1])

    with monkeypatch.context() as patch:
        watch()
        lab("record led day.csv")
        lab("next led")
    states = {tuple(sorted(p.relative_to(c) for p in Path(c).rglob("*"))): c for c in copies}
    assert {len(pg.Store(each).history.days) for each in states.values()} == {2, 3}
    assert {len(pg.Store(each).history.trials) for each in states.values()} == {0, 20}
    for each in states.values():
        lab(f"record {each} day.csv")
        lab(f"next {each}")
        assert pg.Store(each).history == pg.Store("led").history
        assert schedule(2, each) == schedule(2)
        verify_bundle(pg.Store(each).bundle(2))
        assert not list(Path(each).rglob("*unfinished*"))
