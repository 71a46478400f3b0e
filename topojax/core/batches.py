"""Run a function over many rows in batches of one size: bounded memory, one compilation."""

import functools
import math
import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import closing
from contextvars import ContextVar
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from topojax.core.checks import namespace
from topojax.core.cores import usable_cores
from topojax.core.devices import alone, exchanged, is_together, require_alike
from topojax.core.progress import track
from topojax.core.pytree import is_staged
from topojax.core.remembering import remembered
from topojax.core.serial import digest, packed, unpacked
from topojax_hardware import InputError

T = TypeVar("T")
R = TypeVar("R")

MAX_THREADS = 16
MAX_RESULT_BYTES = 16 * 10**9

_abandoned: ContextVar[tuple[threading.Event, ...]] = ContextVar("abandoned", default=())


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def pad_rows(tree: T, rows: int) -> T:
    """Repeat the last row up to `rows`. Zeros could be an input that gives NaN."""

    def pad(leaf: Any) -> Any:
        widths = [(0, rows - len(leaf))] + [(0, 0)] * (leaf.ndim - 1)
        return leaf if rows == len(leaf) else namespace(leaf).pad(leaf, widths, mode="edge")

    return jax.tree.map(pad, tree)


def take_rows(tree: T, rows: Any) -> T:
    return jax.tree.map(lambda leaf: leaf[rows], tree)


def row_count(tree: Any) -> int:
    return len(jax.tree.leaves(tree)[0])


def scan_batches(function: Callable[[T], R], rows: T, size: int) -> R:
    """Batches inside a traced computation. A gradient recomputes each batch, not stores it."""
    count = row_count(rows)
    if count <= size:
        return function(rows)
    batches = -(-count // size)
    size = -(-count // batches)  # even batches waste less on padding
    padded = pad_rows(rows, batches * size)
    stacked = jax.tree.map(lambda x: jnp.reshape(x, (batches, size, *x.shape[1:])), padded)
    results = jax.lax.map(jax.checkpoint(function, prevent_cse=False), stacked)
    return jax.tree.map(lambda x: x.reshape(batches * size, *x.shape[2:])[:count], results)


def overlap(
    function: Callable[[T], R], jobs: Iterable[T], threads: int | None = None
) -> Generator[R, None, None]:
    """Results on the host, in order, with a few jobs in flight in this process.

    On a CPU, XLA leaves cores idle between small operations, and a second job fills them. On an
    accelerator, transfers hide behind the next job.
    """
    threads = threads or _threads_a_device()
    x64, device = jax.config.jax_enable_x64, jax.config.jax_default_device  # type: ignore[attr-defined]
    abandoned, callers = threading.Event(), _abandoned.get()

    def run(job: T) -> R:
        _abandoned.set((*callers, abandoned))
        with jax.enable_x64(x64), jax.default_device(device), alone():  # set for each thread
            return jax.device_get(function(job))

    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[R]] = deque()
    try:
        for job in jobs:
            pending.append(pool.submit(run, job))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)


def stop_if_abandoned() -> None:
    """For a long job of `overlap` or `share` to call often, so that Ctrl-C need not wait for it."""
    if any(event.is_set() for event in _abandoned.get()):
        raise CancelledError


def share(
    function: Callable[..., R],
    jobs: Sequence[Any],
    fixed: tuple[Any, ...] = (),
    *,
    reads: Any = (),
    threads_a_device: int | None = None,
) -> Iterator[R]:
    """`function(*fixed, job)` for each job, in order, on every device that may be used.

    Those are this process's, or under `together` every process's, and each process then gets all
    results. A job is the same computation wherever it runs, so no result depends on the devices.
    Results are trees of arrays, of one structure.

    Args:
        fixed: Arrays that are copied to each device once.
        reads: The other arrays that `function` reads, so that processes can compare theirs.
    """
    if not is_together():
        yield from _on_local_devices(function, jobs, fixed, threads_a_device)
        return
    require_alike({"inputs": (len(jobs), digest((fixed, reads)))})
    firsts = range(0, len(jobs), jax.process_count())
    # A process with no job in the last round repeats one, and so knows the results' structure.
    own = (jobs[min(first + jax.process_index(), len(jobs) - 1)] for first in firsts)
    with closing(_on_local_devices(function, own, fixed, threads_a_device)) as results:
        for first, result in zip(firsts, results, strict=True):
            leaves, structure = jax.tree.flatten(result)
            for message in exchanged(packed(*leaves))[: len(jobs) - first]:
                yield jax.tree.unflatten(structure, unpacked(message).values())


def _on_local_devices(
    function: Callable[..., R], jobs: Iterable[Any], fixed: tuple[Any, ...], threads: int | None
) -> Generator[R, None, None]:
    threads, devices = threads or _threads_a_device(), jax.local_devices()
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    if len(devices) == 1 or isinstance(chosen, str):
        return overlap(functools.partial(function, *fixed), jobs, threads)
    if chosen is not None:  # by the caller, or for a job that shares out work of its own
        devices = [chosen]
    if on_cpu():  # virtual devices have the same cores
        threads = -(-threads // len(devices))
    copy_on = functools.cache(lambda device: jax.device_put(fixed, device))
    idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
    for device in devices * threads:
        idle.put(device)

    def run(job: Any) -> R:
        device = idle.get()
        try:
            with jax.default_device(device):
                return jax.device_get(function(*copy_on(device), job))
        finally:
            idle.put(device)

    return overlap(run, jobs, threads * len(devices))


def _threads_a_device() -> int:
    return min(usable_cores(), MAX_THREADS) if on_cpu() else 2


def result_array(shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """An empty array with one row an image, unless it would be too large for memory."""
    if (needed := math.prod(shape) * np.dtype(dtype).itemsize) > MAX_RESULT_BYTES:
        raise InputError(
            f"The results for {shape[0]:,} images need {needed / 1e9:.0f} GB, over the limit of "
            f"{MAX_RESULT_BYTES / 1e9:.0f} GB. Use fewer images or a later layer."
        )
    return np.empty(shape, dtype)


def map_images(
    function: Callable[..., R], fixed: tuple[Any, ...], rows: Any, doing: str, keep: bool = True
) -> R:
    """`function(*fixed, batch)` over images or latents. Concrete results are NumPy arrays.

    With `keep`, a command stores them for its next run.
    """
    if is_staged((fixed, rows)):
        # A gradient through the embedded networks keeps 12 MB an image, and BigGAN far more.
        return scan_batches(lambda batch: function(*fixed, batch), rows, 42 if on_cpu() else 256)
    size = 7 if on_cpu() else 128
    starts = range(0, len(rows), size)
    rows, function = np.asarray(rows), remembered(function, fixed) if keep else function

    def run(fixed: tuple[Any, ...], start: int) -> R:
        return function(*fixed, pad_rows(rows[start : start + size], size))

    parts = track(share(run, starts, (fixed,), reads=rows), doing, len(starts))
    joined = None
    for start, part in zip(starts, parts, strict=True):
        if joined is None:
            joined = jax.tree.map(lambda x: result_array((len(rows), *x.shape[1:]), x.dtype), part)
        for whole, piece in zip(jax.tree.leaves(joined), jax.tree.leaves(part), strict=True):
            whole[start : start + size] = piece[: len(rows) - start]
    return joined  # type: ignore[return-value]
