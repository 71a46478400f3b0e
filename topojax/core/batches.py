"""Run a function over many rows in batches of one size: bounded memory, one compilation."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from topojax.core.checks import namespace
from topojax.core.progress import track
from topojax.core.pytree import is_staged
from topojax_hardware import InputError

T = TypeVar("T")
R = TypeVar("R")

MAX_THREADS = 16
MAX_RESULT_BYTES = 16 * 10**9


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


def overlap(function: Callable[[T], R], jobs: Iterable[T]) -> Iterator[R]:
    """Results on the host, in order, with a few jobs in flight.

    On a CPU, XLA leaves cores idle between small operations, and a second job fills them. On an
    accelerator, transfers hide behind the next job.
    """
    threads = min(os.cpu_count() or 1, MAX_THREADS) if on_cpu() else 2
    x64, device = jax.config.jax_enable_x64, jax.config.jax_default_device  # type: ignore[attr-defined]

    def run(job: T) -> R:
        with jax.enable_x64(x64), jax.default_device(device):  # these are set for each thread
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
        pool.shutdown(cancel_futures=True)


def result_array(shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """An empty array with one row an image, unless it would be too large for memory."""
    if (needed := math.prod(shape) * np.dtype(dtype).itemsize) > MAX_RESULT_BYTES:
        raise InputError(
            f"The results for {shape[0]:,} images need {needed / 1e9:.0f} GB, over the limit of "
            f"{MAX_RESULT_BYTES / 1e9:.0f} GB. Use fewer images or a later layer."
        )
    return np.empty(shape, dtype)


def map_images(function: Callable[..., R], fixed: tuple[Any, ...], rows: Any, doing: str) -> R:
    """`function(*fixed, batch)` over images or latents. Concrete results are NumPy arrays."""
    if is_staged((fixed, rows)):
        # A gradient through generator and network keeps about 45 MB an image.
        return scan_batches(lambda batch: function(*fixed, batch), rows, 42 if on_cpu() else 256)
    size = 7 if on_cpu() else 128
    starts = range(0, len(rows), size)
    batches = (pad_rows(np.asarray(rows[start : start + size]), size) for start in starts)
    parts = track(overlap(lambda batch: function(*fixed, batch), batches), doing, len(starts))
    joined = None
    for start, part in zip(starts, parts, strict=True):
        if joined is None:
            joined = jax.tree.map(lambda x: result_array((len(rows), *x.shape[1:]), x.dtype), part)
        for whole, piece in zip(jax.tree.leaves(joined), jax.tree.leaves(part), strict=True):
            whole[start : start + size] = piece[: len(rows) - start]
    return joined  # type: ignore[return-value]
