"""What commands keep between runs is reused, and never gives a stale or wrong result."""

import json
import logging
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import topojax as tj
from topojax.core import cache
from topojax.core.batches import map_images

ROWS = np.float32(np.random.default_rng(0).normal(size=(17, 4)))
WEIGHTS = np.float32(np.random.default_rng(1).normal(size=(4, 3)))
BATCHES = 3

COUNTED = """
import atexit, json, sys
from topojax.cli import app

def counted(command=app.app):
    import jax
    seen = {"needed": [], "loaded": 0}
    def needed(event, duration, fun_name="", **_):
        seen["needed"] += [fun_name] * event.endswith("backend_compile_duration")
    def loaded(event, **_):
        seen["loaded"] += event.endswith("cache_hits")
    jax.monitoring.register_event_duration_secs_listener(needed)
    jax.monitoring.register_event_listener(loaded)
    atexit.register(lambda: print(json.dumps(seen)))
    %s

app.app = counted
app.main()
"""


class Network:
    """A jitted function that counts its calls."""

    def __init__(self, function=lambda weights, rows: {"a": rows @ weights, "b": rows.argmax(1)}):
        jitted, self.calls = jax.jit(function), []
        self.lower, self.trace = jitted.lower, jitted.trace
        self.run = jitted

    def __call__(self, *arguments):
        self.calls.append(1)
        return self.run(*arguments)


def see(network, weights=WEIGHTS, rows=ROWS, **options):
    return map_images(network, (weights,), rows, "", **options)


@pytest.fixture
def kept(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path / "caché dir"))
    with cache.caching():
        yield cache.store.get().folder


def run_counted(folder, work="command()", *arguments, **variables):
    """The programs that a process needed, how many of them it compiled, and what it printed."""
    env = {k: v for k, v in os.environ.items() if not k.startswith("JAX_COMPILATION")}
    env |= {cache.VARIABLE: str(folder / "caché dir"), **variables}
    command = [sys.executable, "-c", COUNTED % work, *arguments]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stderr
    *printed, counts = done.stdout.splitlines()
    needed, loaded = json.loads(counts).values()
    return needed, len(needed) - loaded, printed


def test_a_second_pass_calls_no_network_and_gives_the_same_bits(kept):
    first, again = Network(), Network()
    results = see(first), see(again)
    assert (len(first.calls), len(again.calls)) == (BATCHES, 0)
    np.testing.assert_allclose(results[1]["a"], np.float64(ROWS) @ WEIGHTS, atol=1e-5)
    for name in "ab":
        np.testing.assert_array_equal(results[0][name], results[1][name], strict=True)


def test_whatever_decides_a_result_is_in_its_key(kept):
    def nudged(values):
        return np.r_[np.nextafter(values[:1], np.float32(9)), values[1:]]

    def calls(function=jnp.matmul, **inputs):
        network = Network(lambda weights, rows: function(rows, weights))
        see(network, **inputs)
        return len(network.calls)

    assert (calls(), calls()) == (BATCHES, 0)
    assert calls(weights=nudged(WEIGHTS)) == BATCHES
    assert calls(rows=nudged(ROWS)) == 1
    assert calls(lambda x, w: jnp.matmul(x, w, precision="highest")) == BATCHES
    table = np.float32(np.arange(5000))
    for constant in (table, np.where(table == 2500, 0, table)):
        assert calls(lambda x, w, c=constant: (x @ w)[..., None] + c) == BATCHES
    with jax.enable_x64(True):
        assert calls(rows=np.float64(ROWS)) == BATCHES


def test_a_network_that_calls_python_is_never_stored(kept):
    for gain in (1, 2):

        def network(weights, rows, gain=gain):
            return jax.pure_callback(lambda x: gain * np.asarray(x), jax.typeof(rows), rows)

        np.testing.assert_array_equal(see(network), gain * ROWS)
    assert not kept.exists()


def test_damaged_and_swapped_entries_are_computed_again(kept):
    expected = see(Network())["a"]
    cut, flipped, swapped = sorted(kept.iterdir())
    swapped.write_bytes(cut.read_bytes())
    cut.write_bytes(cut.read_bytes()[:40])
    flipped.write_bytes(flipped.read_bytes()[:-1] + b"\x01")
    for calls in (BATCHES, 0):
        np.testing.assert_array_equal(see(network := Network())["a"], expected)
        assert len(network.calls) == calls


@given(st.lists(st.lists(st.tuples(st.sampled_from("abcdefgh"), st.integers(0, 1200)), max_size=9)))
def test_a_store_stays_within_its_size_and_returns_what_was_written(tmp_path_factory, runs):
    folder, written = tmp_path_factory.mktemp("store"), {}
    for run in runs[:5]:
        store = cache.Store(folder, max_bytes=1000)
        for letter, size in run:
            store.write(key := f"{letter}{size}", written.setdefault(key, os.urandom(size)))
            assert sum(file.stat().st_size for file in folder.iterdir()) <= 1000
        assert all(store.read(key) in (None, content) for key, content in written.items())


def test_old_entries_make_room_but_a_run_never_pushes_out_its_own(tmp_path):
    def run(keys):
        store = cache.Store(tmp_path, max_bytes=1000)
        for key in keys:
            if store.read(key) is None:
                store.write(key, bytes(250))
        return "".join(sorted(file.name for file in tmp_path.iterdir()))

    assert [run(keys) for keys in ("abcde", "abcde", "ax", "yz")] == ["abc", "abc", "acx", "xyz"]


def test_stores_that_share_a_folder_never_read_half_an_entry(tmp_path):
    content = os.urandom(10**6)

    def use(_):
        store = cache.Store(tmp_path)
        store.write("key", content)
        return store.read("key") == content

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(use, range(24)))


def test_the_library_keeps_nothing_and_off_means_off(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    with cache.caching():
        see(Network())
    monkeypatch.delenv(cache.VARIABLE)
    see(Network())
    assert list(tmp_path.iterdir()) == []
    with cache.caching():
        see(Network())
    (folder,) = tmp_path.rglob("computed")
    assert (folder.parent.name, folder.stat().st_mode & 0o777) == ("topojax", 0o700)


@pytest.mark.parametrize("fault", ["shared", "link", "file"])
def test_a_folder_that_is_not_private_is_not_used(tmp_path, monkeypatch, caplog, fault):
    folder = tmp_path / "computed"
    if fault == "shared":
        folder.mkdir()
        folder.chmod(0o777)
    elif fault == "link":
        folder.symlink_to(tmp_path)
    else:
        folder.touch()
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path))
    with caplog.at_level(logging.WARNING), cache.caching():
        assert cache.store.get() is None
        assert str(tmp_path) not in os.environ.get("JAX_COMPILATION_CACHE_DIR", "")
    assert "Set TOPOJAX_CACHE to another folder" in caplog.text


def test_the_users_own_jax_cache_is_left_alone(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path))
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "mine")
    before = dict(os.environ)
    with cache.caching():
        cache.forgo_programs()
        assert dict(os.environ) == before
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    with cache.caching():
        assert os.environ["JAX_COMPILATION_CACHE_DIR"].startswith(str(tmp_path))
        cache.forgo_programs()
        assert not os.environ["JAX_COMPILATION_CACHE_DIR"]
    assert "JAX_COMPILATION_CACHE_DIR" not in os.environ


@pytest.mark.slow
def test_a_damaged_program_is_compiled_again_once(tmp_path):
    work = "print(jax.jit(lambda x: 2 * x + 1)(20))"
    assert run_counted(tmp_path, work)[1:] == (1, ["41"])
    (entry,) = tmp_path.rglob("*-cache")
    entry.write_bytes(entry.read_bytes()[:-9])
    assert [run_counted(tmp_path, work)[1:] for _ in range(2)] == [(1, ["41"]), (0, ["41"])]


@pytest.mark.slow
def test_a_second_run_compiles_nothing_and_never_needs_the_network(tmp_path):
    def sweep(out):
        sizes = f"--out {out} --grid 4 --reference 7 --candidates 1 --sequences 1 --noise 10"
        return run_counted(tmp_path, "command()", "sweep", "--tuned-to", "5,8", *sizes.split())

    needed, compiled, _ = sweep("first.nc")
    assert (compiled > 0, needed.count("jit(see)")) == (True, 1)
    needed, compiled, _ = sweep("second.nc")
    assert (compiled, needed.count("jit(see)")) == (0, 0)
    first, second = (tj.open_result(tmp_path / name) for name in ("first.nc", "second.nc"))
    np.testing.assert_array_equal(first.delta_auc, second.delta_auc)
