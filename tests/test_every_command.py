"""What every command promises: an example, progress, a clean Ctrl-C, and no overwriting."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

import jax
import numpy as np
import pytest
import typer
from rich.progress import Progress

import topojax as tj
from test_export import save_plan
from topojax.cli import app as topojax_cli
from topojax.core import progress
from topojax.planning.simulated_lab import write_lab_files
from topojax_hardware import cli as rig_cli
from topojax_hardware import files
from topojax_hardware.demo_rig import write_simulated_opto_rig

PROGRAMS = {"topojax": topojax_cli, "topojax-rig": rig_cli}


def leaves(command, name):
    if not hasattr(command, "commands"):
        return {name: command}
    found = (leaves(each, f"{name} {word}") for word, each in command.commands.items())
    return {name: command for each in found for name, command in each.items()}


COMMANDS = {
    name: command
    for program, module in PROGRAMS.items()
    for name, command in leaves(typer.main.get_command(module.app), program).items()
}
# A new command goes into one of these three. Each line runs in a copy of `lab`.
LONG = {
    "topojax demo": "--out new",
    "topojax sweep": "--out new.nc",
    "topojax optimize": "--out new",
    "topojax stimuli": "--out new",
    "topojax predictivity": "lab/responses.npz --images stimuli",
    "topojax place": "lab/responses.npz --images stimuli --array lab/array.csv --out new",
    "topojax plan": "lab/responses.npz --stimuli stimuli --rig lab/rig.toml --out new",
    "topojax percepts": "--out new",
    "topojax simulate": "--images stimuli --out new",
    "topojax rehearse": "day --subject lab/subject.json --out new.csv",
    "topojax analyze": "trials.csv --out new",
    "topojax perceptography next": "led",
    "topojax perceptography report": "led led2 --out new",
    "topojax perceptography simulate": "--out new",
    "topojax perceptography direct": "--site 5,8 --out new",
    "topojax layout": "embedded --out new --image-size 32",
    "topojax train": "stimuli/images --out new --batch-size 8",
    "topojax maps": "--out new",
    "topojax validate": "--out new --only afraz2015 --floc floc",
}
BRIEF = {
    "topojax array": "8x8 --out new.png",
    "topojax export": "plan.json --rig lab/rig.toml --out new",
    "topojax perceptography init": "new --rig opto/rig.toml --channel 7 --power-mw 3 --method ahab",
    "topojax convert": "embedded --positions positions --out new",
    "topojax-rig export": "plan.json --rig lab/rig.toml --out new",
    "topojax-rig ledger start": "new.json --rig lab/rig.toml",
}
NO_NEW_RESULT = {
    "topojax verify",
    "topojax perceptography record",
    "topojax perceptography status",
    *(f"topojax-rig {name}" for name in ("check", "arm", "disarm", "simulate", "verify")),
    *(f"topojax-rig ledger {name}" for name in ("add", "show")),
}
"""These only read, or add to a record of their own."""

STUCK = """
import atexit, sys, time
from pathlib import Path
from topojax.cli import app
from topojax_hardware.files import new_entries

def wait():
    print(flush=True)
    time.sleep(60)

class Finalised:
    __del__ = lambda self: wait()

def lost():
    Finalised()
    time.sleep(60)

def changed():
    try:
        wait()
    except KeyboardInterrupt:
        raise ImportError("initialization failed")

def blocked():
    import hashlib
    print(flush=True)
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)

def lingering():
    atexit.register(time.sleep, 60)
    atexit.register(print, "Python's ending began", file=sys.stderr)
    wait()

def command():
    with new_entries("runs/new", ["half"]) as scratch:
        (scratch / "half").touch()
        globals()[sys.argv[1]]()

app.app = command
app.main()
"""


@pytest.mark.parametrize("name", COMMANDS)
def test_the_help_has_an_example_that_parses(name):
    command, words = COMMANDS[name], name.split()
    label, program, *example = shlex.split(command.epilog)
    assert (label, example[: len(words) - 1]) == ("Example:", words[1:])
    assert program in (words[0], "topojax-rig")  # which is installed wherever topojax is
    command.make_context(name, example[len(words) - 1 :])
    assert command.help
    assert [each.name for each in command.params if not each.help] == []


def test_every_command_is_listed_here_and_in_the_docs():
    assert sorted([*LONG, *BRIEF, *NO_NEW_RESULT]) == sorted(COMMANDS)
    assert not [n for n in NO_NEW_RESULT if "out" in (each.name for each in COMMANDS[n].params)]
    page = (Path(__file__).parent.parent / "docs/commands.md").read_text(encoding="utf-8")
    words = {name.split()[-1] for name in COMMANDS if name.startswith("topojax ")}
    assert [word for word in words if f"`{word}`" not in page] == []


@pytest.mark.parametrize("how", ["wait", "lost", "changed", "blocked", "lingering"])
def test_ctrl_c_ends_a_command_whatever_it_is_doing(tmp_path, how):
    """`blocked` stands for XLA: many minutes in C, where Python handles no signal."""
    with subprocess.Popen(
        [sys.executable, "-c", STUCK, how],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            process.stdout.readline()
            assert len(list(tmp_path.rglob("half"))) == 1
            time.sleep(0.1)
            process.send_signal(signal.SIGINT)
            errors = process.communicate(timeout=50)[1]
        finally:
            process.kill()
    assert (process.returncode, errors, list(tmp_path.iterdir())) == (130, b"", [])


def test_a_log_gets_a_line_now_and_then_and_few_bars(capsys, monkeypatch):
    monkeypatch.setattr(progress, "LOG_EVERY_S", 0)
    with tj.progress_bars():
        for number in range(40):
            with progress.counter(f"part {number}", 2) as advance:
                advance()
                advance()
    log = capsys.readouterr().err
    assert "part 0: 50%\npart 0: 100%\n" in log
    assert (len(log.strip().splitlines()), "working" in log) == (80 + 13, False)


def test_a_terminal_shows_life_before_the_first_bar(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    with tj.progress_bars():
        assert "working" in capsys.readouterr().err


def run(line):
    program = line.split()[0]
    with patch("sys.argv", line.split()), pytest.raises(SystemExit) as ended:
        PROGRAMS[program].main()
    return ended.value.code


@pytest.fixture(scope="module")
def lab(tmp_path_factory, model, generator):
    with chdir(folder := tmp_path_factory.mktemp("lab")):
        for name in ("lab", "opto", "positions"):
            Path(name).mkdir()
        images = tj.write_stimuli("stimuli", generator, 91).images
        subject = tj.Subject.sample(jax.random.key(0), model, tj.load_array("8x8"), reliability=0.9)
        write_lab_files(Path("lab"), jax.random.key(1), subject, images, 2, ["npz"], "array.csv")
        save_plan(Path(), tj.Rig.load("lab/rig.toml"), {7: 50}, {12: 50})
        assert run("topojax export plan.json --rig lab/rig.toml --out day --trials 28") == 0
        rows = (f"{n % 2},{n % 7},{int(n % 5 > 2)},{n // 70}\n" for n in range(140))
        Path("trials.csv").write_text("stimulated,level,choice,condition\n" + "".join(rows))
        write_simulated_opto_rig("opto")
        for category in ("adult", "child", "car", "corridor"):
            shutil.copytree("stimuli/images", f"floc/{category}", copy_function=os.link)
        for search in ("led --seed 0", "led2 --seed 1"):
            init = BRIEF["topojax perceptography init"].replace("new", search)
            assert run(f"topojax perceptography init {init}") == 0
        for layer, mm in model.positions_by_layer.items():
            fields = {"name": layer, "dims": mm.shape[:3], "neighborhood_indices": np.ones((2, 9))}
            np.savez(f"positions/{layer}.npz", coordinates=mm.reshape(-1, 2), **fields)
    return folder


def contents():
    """Every file and folder, but for locks and what a training run or a plan resumes from."""
    paths = {path for path in Path().rglob("*") if path.name != ".lock"}
    if (steps := Path("new/.finished-steps")) in paths:
        paths -= {steps.parent, steps, *steps.iterdir()}
    if Path("new/run.json") in paths:
        paths -= {Path("new", name) for name in ("", "run.json", "checkpoints")}
    return {path: path.is_file() and path.stat().st_mtime_ns for path in paths}


@pytest.mark.slow
@pytest.mark.parametrize("name", LONG | BRIEF)
def test_progress_an_interruption_and_a_result_in_the_way(lab, name, tmp_path, monkeypatch):
    """A long command is stopped as its first bar appears, and a brief one just before it ends."""
    shutil.copytree(lab, tmp_path, dirs_exist_ok=True, copy_function=os.link)
    monkeypatch.chdir(tmp_path)
    line, before, claimed = f"{name} {(LONG | BRIEF)[name]}", contents(), []

    def refuse_taken(folder, names, refuse=files._refuse_taken):
        """It is asked on starting a result, and again on finishing it."""
        if name in BRIEF and folder / names[0] in claimed[:1]:
            raise KeyboardInterrupt
        claimed.extend(path for path in [folder / names[0]] if str(path).startswith("new"))
        refuse(folder, names)

    with (
        patch.object(files, "_refuse_taken", refuse_taken),
        patch.object(Progress, "add_task", side_effect=KeyboardInterrupt) as bar,
    ):
        assert run(line) == 130
    assert bar.called or name in BRIEF
    assert contents() == before

    if " new" in line:
        shutil.rmtree("new", ignore_errors=True)
        theirs = claimed[0] if claimed else Path("new/report.html")
        theirs.parent.mkdir(exist_ok=True)
        theirs.write_text("someone's work")
        before = contents()
        assert str(run(line)).startswith("Error: new")
        assert contents() == before
