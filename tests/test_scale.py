"""Devices, processes, checkpoints and limits. No result may depend on the first three."""

import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import shared_work
import topojax as tj
from conftest import toy_task
from topojax.core.batches import share, stop_if_abandoned
from topojax.planning.simulated_lab import write_lab_files
from topojax.search import sweeping
from topojax.subject.files import irregular_array
from toys import ToyGenerator, ToyModel


def start(folder, *arguments, devices=1):
    folder.mkdir(exist_ok=True)
    settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    command = [sys.executable, shared_work.__file__, *map(str, arguments)]
    return subprocess.Popen(
        command, cwd=folder, env=os.environ | settings, stdout=subprocess.PIPE, text=True
    )


def names_in(folder="."):
    return sorted(path.name for path in Path(folder).iterdir())


def assert_as_on_one_device(found):
    for name, expected in shared_work.searches().items():
        np.testing.assert_array_equal(found[name], expected, name)


@pytest.mark.slow
def test_several_devices_give_exactly_what_one_gives(tmp_path):
    with start(tmp_path, devices=2) as process:
        assert process.wait() == 0
    found = np.load(tmp_path / "found.npz")
    assert set(found["places"][:, 1]) == {0, 1}
    assert_as_on_one_device(found)


@pytest.mark.slow
def test_two_processes_give_exactly_what_one_gives(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    lab, keys = tmp_path / "lab", jax.random.split(jax.random.key(5), 3)
    stimuli = tj.write_stimuli(lab / "stimuli", ToyGenerator(), 300)
    subject = tj.Subject.sample(keys[1], ToyModel(), irregular_array(keys[0]))
    write_lab_files(lab, keys[2], subject, stimuli.images, 2, ["npz"], "array.cmp")
    shared_work.write_pictures(lab)
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    # The one that works alone is a process too, so that it has as many BLAS threads.
    three = [start(tmp_path / f"host{rank}", lab, address, rank) for rank in range(2)]
    three.append(start(tmp_path / "one", lab))
    try:
        said = [process.communicate(timeout=900)[0] for process in three]
    finally:
        for process in three:
            process.kill()
    assert [process.returncode for process in three] == [0, 0, 0]

    assert ["Plan:" in text for text in said] == [True, False, True]
    assert names_in("host0") == ["plan", "scan.nc", "steps"] and not names_in("host1")
    assert tj.open_result("host0/scan.nc").identical(tj.open_result("one/scan.nc"))
    assert tj.Plan.load("host0/plan/plan.json") == tj.Plan.load("one/plan/plan.json")
    first, second = (np.load(f"found{rank}.npz") for rank in range(2))
    for found in (first, second):
        assert_as_on_one_device(found)
        assert found["places"][:, 0].tolist() == 6 * [0, 1]
        assert "Processes 0 and 1 differ in their inputs" in str(found["differing"])
        np.testing.assert_array_equal(found["resumed"], found["scan"])
    np.testing.assert_array_equal(second["alone"], second["scan"])
    assert "Process 1 has stopped" in str(first["failing"])
    assert "positions_mm" in str(second["failing"])


class Pieces:
    """Stands in for `share`: counts the pieces that are scored, and interrupts one."""

    count, interrupts_at = 0, None

    def __call__(self, *arguments, **options):
        self.count += 1
        if self.count == self.interrupts_at:
            raise KeyboardInterrupt
        return share(*arguments, **options)


@pytest.fixture
def pieces(monkeypatch):
    monkeypatch.setattr(sweeping, "CHUNKS_A_PIECE", 1)
    monkeypatch.setattr(sweeping, "share", Pieces())
    return sweeping.share


def test_a_sweep_resumes_exactly_and_loses_only_its_last_piece(task, pieces, tmp_path):
    candidates = tj.Electrical.product(task.sheet.grid(64), [30, 60])
    pieces.interrupts_at = 4
    with pytest.raises(KeyboardInterrupt):
        tj.sweep(task, candidates, checkpoint=tmp_path)
    cut, flipped, _ = tmp_path.iterdir()
    cut.write_bytes(cut.read_bytes()[:5000])
    flipped.write_bytes(flipped.read_bytes()[:5000] + b"????" + flipped.read_bytes()[5004:])
    resumed = tj.sweep(task, candidates, checkpoint=tmp_path)
    assert pieces.count == 4 + 3  # the two that were damaged, and the one that was cut off
    assert resumed.to_xarray().identical(tj.sweep(task, candidates).to_xarray())


def test_a_checkpoint_of_other_inputs_is_ignored(task, pieces, tmp_path):
    def scores(task=task, peak_hz=90.0, lengths_mm=(0.2, 0.3), sites=((5, 5), (2, 3))):
        def field(offset, peak_hz):  # a new function each time, as in a new process
            return peak_hz * jnp.exp(-offset.distance_mm / jnp.sum(np.float32(lengths_mm)))

        candidates = tj.Custom.each(sites, field, peak_hz=peak_hz)
        return tuple(tj.sweep(task, candidates, checkpoint=tmp_path).delta_auc)

    assert (scores(), pieces.count) == (scores(), 1) and pieces.count == 1
    changes = {"task": toy_task(noise=3), "peak_hz": 91.0, "lengths_mm": (0.2, 0.4)}
    others = [scores(**{name: value}) for name, value in changes.items()]
    assert len({scores(), *others}) == pieces.count == 4


def test_a_field_whose_code_cannot_be_seen_gets_no_checkpoint(task, tmp_path):
    def field(offset):
        return jax.pure_callback(np.cos, offset.distance_mm, offset.distance_mm)

    with pytest.raises(tj.InputError, match="has a callback"):
        tj.sweep(task, tj.Custom.each([5, 5], field), checkpoint=tmp_path)


def test_the_command_resumes_and_then_leaves_only_its_result(topojax, pieces, monkeypatch):
    shared_work.use_toys(monkeypatch.setattr)
    shared_work.write_pictures(Path())
    line, pieces.interrupts_at = shared_work.COMMANDS[0].format(lab="."), 3
    assert topojax(line)[0] != 0
    assert names_in() == [".scan.nc.finished-steps", "pictures"]
    assert (topojax(line)[0], pieces.count) == (0, 3 + 2)
    assert names_in() == ["pictures", "scan.nc"]


def test_a_failure_does_not_wait_for_the_other_jobs_to_end():
    begun, steps = threading.Event(), []

    def job(fails):
        if fails:
            begun.wait(60)
            raise tj.InputError("failed")
        for step in range(3000):
            begun.set()
            stop_if_abandoned()
            steps.append(step)
            threading.Event().wait(0.01)

    with pytest.raises(tj.InputError, match="failed"):
        list(share(job, [True, False], threads_a_device=2))
    assert begun.is_set() and len(steps) < 3000


def test_sizes_past_the_limits_are_refused_before_any_work(task, compilations):
    sites = task.sheet.grid(200)
    compilations.clear()
    with pytest.raises(tj.InputError, match="from 1 to 1,000,000,000"):
        tj.sweep(task, tj.Electrical.product(sites, np.arange(200), np.arange(200)))
    with pytest.raises(tj.InputError, match="fewer starts or steps"):
        tj.optimize(task, tj.Electrical.each(sites, 50), steps=10**4)
    with pytest.raises(tj.InputError, match="starts × contacts² is 400000000"):
        tj.optimize(task, tj.Electrical(sites.reshape(4, -1, 2), 0))
    assert not compilations


def lowered_for_tpu(monkeypatch, function, *arguments):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")  # what `on_cpu` asks
    exported = jax.export.export(jax.jit(jax.value_and_grad(function)), platforms=["tpu"])
    module = exported(*arguments).mlir_module()
    assert "custom_call" not in module.replace("custom_call @mhlo.erf", "")
    return module


@pytest.mark.parametrize("mode", ["additive", "multiplicative"])
def test_a_sweep_and_its_gradient_lower_for_tpu(monkeypatch, mode):
    task = toy_task(units=8317)  # a size of its own, so that no trace is shared with a CPU's

    def total(sites_mm):
        return tj.sweep(task, tj.Electrical(sites_mm, 50, mode=mode)).delta_auc.sum()

    module = lowered_for_tpu(monkeypatch, total, jax.ShapeDtypeStruct((9000, 2, 2), "f4"))
    assert "rsqrt" in module and "sort" not in module  # the accelerators' branches


@pytest.mark.slow
def test_the_networks_and_their_gradient_lower_for_tpu(monkeypatch, real_task):
    leaves, structure = jax.tree.flatten(real_task)

    def effect(latents, leaves):
        task = structure.unflatten(leaves).with_latents(latents)
        return task.delta_auc(tj.Electrical([[5, 5]], 50))

    jax.clear_caches()
    module = lowered_for_tpu(monkeypatch, effect, real_task.sequences.latents, leaves)
    jax.clear_caches()
    assert "convolution" in module
