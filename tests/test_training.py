"""Whole runs of the real network at 32 px: resuming, several processes, and failures."""

import os
import signal
import socket
import subprocess
import sys
import time

import jax
import numpy as np
import pytest
from flax import nnx
from PIL import Image

import topojax as tj
from topojax.data.weights import fingerprint
from topojax.models.resnet import LAYERS, ResNet18, block_shape
from topojax.sheet.retinotopy import retinotopic_positions
from topojax.training.curves import read_curves

pytestmark = pytest.mark.slow

CONFIG = """
images = ["photos"]
layout = "layout"
batch_size = 8
spatial_batch_size = 4
steps = 6
checkpoint_every = 2
log_every = 1
learning_rate = 0.0001
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("lab"), np.random.default_rng(0)
    for index in range(20):
        path = root / f"photos/class{index % 2}/{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(0, 128, (6, 8, 3), np.uint8)
        pixels[..., index % 2] += 127
        Image.fromarray(pixels).resize((64, 48)).save(path)
    (root / "photos/class0/cut short.jpg").write_bytes(path.read_bytes()[:700])
    positions = {
        layer: retinotopic_positions(jax.random.key(0), layer, *block_shape(layer, 32)[:2])
        for layer in LAYERS
    }
    tj.save_model(tj.TDANN.of(ResNet18(nnx.Rngs(0)), positions), root / "layout")
    (root / "run.toml").write_text(CONFIG)
    return root


def start(lab, *arguments, config="run.toml"):
    command = [sys.executable, "-m", "topojax", "train", "--config", config, *arguments]
    cached = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(lab / "compiled")}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(command, cwd=lab, env=cached, text=True, **pipes)


def finish(process, status=0):
    output = process.communicate()[0]
    assert process.returncode == status, output
    return output


@pytest.fixture(scope="module")
def whole(lab):
    return finish(start(lab, "--out", "whole"))


def test_a_run_names_its_corrupt_image_and_gives_a_model(lab, whole, generator):
    assert "cut short.jpg" in whole
    assert (lab / "whole/unreadable.txt").read_text().count("cut short.jpg") == 1
    curves = read_curves(lab / "whole/curves.csv")
    spatial = curves.filter(like="spatial").sum(axis=1)
    np.testing.assert_allclose(curves["loss"], curves["task_loss"] + 0.25 * spatial, 1e-5)
    cosine = 0.0001 * (1 + np.cos(np.pi * np.arange(6) / 6)) / 2
    np.testing.assert_allclose(curves["learning_rate"], cosine, 1e-5)

    model = tj.load_model(lab / "whole")
    assert (model.image_size, len(model.sheet)) == (32, 512)
    assert np.abs(model.stem.norm.mean[...]).max() > 0
    task = tj.TwoAFC(model, generator, tj.Sequences.sample(jax.random.key(0), generator, 1))
    scan = tj.sweep(task, tj.Electrical.each(model.sheet.grid(4), current_ua=50.0))
    assert np.ptp(scan.delta_auc) > 0


def test_a_kill_within_a_checkpoint_resumes_to_the_same_weights(lab, whole):
    process = start(lab, "--out", "killed")
    while not any((lab / "killed/checkpoints").glob("4.orbax-checkpoint-tmp*/*")):
        assert process.poll() is None, finish(process)
        time.sleep(0.002)
    process.kill()
    finish(process, -signal.SIGKILL)
    assert not (lab / "killed/checkpoints/4").exists()

    assert "alpha = 0.25, not 0.5" in finish(start(lab, "--out", "killed", "--alpha", "0.5"), 1)
    (lab / "workers.toml").write_text(CONFIG + "workers = 2")
    assert "resumes from step 2" in finish(start(lab, "--out", "killed", config="workers.toml"))
    assert len({fingerprint(tj.load_model(lab / name)) for name in ("whole", "killed")}) == 1
    curves = [read_curves(lab / name / "curves.csv")["loss"] for name in ("whole", "killed")]
    assert curves[0].equals(curves[1])


def test_two_processes_give_the_losses_of_one(lab, whole):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    shared = ["--out", "pair", "--coordinator", address, "--processes", "2", "--process-id"]
    for process in [start(lab, *shared, str(index)) for index in range(2)]:
        finish(process)
    one, two = (read_curves(lab / name / "curves.csv") for name in ("whole", "pair"))
    losses = one.filter(regex="loss|spatial|gradient").columns
    np.testing.assert_allclose(two.loc[1, losses], one.loc[1, losses], 1e-3)
    np.testing.assert_allclose(two["loss"], one["loss"], 1e-2)
    first, second = (tj.load_model(lab / name).stem.norm.var[...] for name in ("whole", "pair"))
    np.testing.assert_allclose(first, second, 1e-3)


def test_a_diverging_run_stops_and_keeps_its_last_good_checkpoint(lab, monkeypatch):
    monkeypatch.chdir(lab)
    settings = {"task": "supervised", "weight_decay": 1, "checkpoint_every": 1, "steps": 30}
    with pytest.raises(tj.InputError, match=r"not finite.*checkpoint of step \d+ is kept"):
        tj.train(tj.TrainConfig.load("run.toml", learning_rate=1e4, **settings), "wild")
    assert not (lab / "wild/tdann.safetensors").exists()
    kept = max(int(path.name) for path in (lab / "wild/checkpoints").iterdir())
    assert np.isfinite(read_curves(lab / "wild/curves.csv")["loss"][:kept]).all()


def test_distillation_in_mixed_precision_starts_at_its_teacher(lab, monkeypatch):
    monkeypatch.chdir(lab)
    config = tj.TrainConfig.load(
        "run.toml", task="distillation", weights="embedded", seeds=[3, 4], precision="bfloat16"
    )
    folders = tj.train(config, "taught")
    assert [folder.name for folder in folders] == ["seed-3", "seed-4"]
    curves = read_curves(folders[0] / "curves.csv")
    assert curves["task_loss"][1] < 1e-3 < curves["task_loss"][3]
    teacher, *students = map(tj.load_classifier, ["embedded", *folders])
    assert len({fingerprint(each) for each in (teacher, *students)}) == 3
    np.testing.assert_array_equal(students[0].stem.norm.var[...], teacher.stem.norm.var[...])
