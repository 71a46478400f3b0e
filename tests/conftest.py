import os
import sys

# Two test processes share the cores, where idle BLAS threads would spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# No test reads or writes the user's own cache.
os.environ["TOPOJAX_CACHE"] = "off"

import jax
import numpy as np
import pytest
from hypothesis import settings

import topojax as tj
from topojax.cli.app import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

ACTIVATION_PER_HZ = 0.03
NOISE = 2.0


def toy_data(sequences=6, levels=7, units=3000, seed=0, step=0.15):
    """Activations whose change over the levels is patchy on a 10 mm sheet."""
    rng = np.random.default_rng(seed)
    positions = rng.uniform(0, 10, (units, 2))
    patches = np.sin(positions[:, 0]) * np.cos(0.8 * positions[:, 1]) * (1 + positions[:, 0] / 10)
    tuning = patches + 0.5 * rng.normal(size=(sequences, 1, units))
    activations = rng.gamma(2, 0.5, (sequences, 1, units)) + 1
    activations = activations + step * np.linspace(-1, 1, levels)[:, None] * tuning
    activations += 0.3 * step * rng.normal(size=activations.shape)
    return np.float32(activations), np.float32(positions)


def toy_task(noise=NOISE, **sizes):
    activations, positions = toy_data(**sizes)
    return tj.TwoAFC.from_activations(activations, tj.Sheet(positions), ACTIVATION_PER_HZ, noise)


@pytest.fixture(scope="session")
def task():
    return toy_task()


@pytest.fixture(scope="session")
def model():
    return tj.load_model()


@pytest.fixture(scope="session")
def generator():
    return tj.load_generator()


@pytest.fixture(scope="session")
def real_task(model, generator):
    return tj.TwoAFC(model, generator, tj.Sequences.sample(jax.random.key(3), generator, 1))


@pytest.fixture
def topojax(monkeypatch, capsys, tmp_path):
    """Run a command line in an empty folder. Returns its exit status or message, and its output."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["topojax", *line.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, capsys.readouterr()

    return run


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def compilations():
    """A list that grows by one for each compilation during the test."""
    seen = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)
