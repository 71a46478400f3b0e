"""The processes that decode images: how many fit in memory, what they are sent, how they end."""

import logging
import multiprocessing
import os
import shutil
import signal
import threading
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import grain
import numpy as np
import psutil

from topojax.core.batches import on_cpu
from topojax.core.cores import usable_cores
from topojax.data.image_sets import MAX_THREADS, ImageSet
from topojax_hardware import InputError

MAX_WORKERS = 32
SHARED_MEMORY = Path("/dev/shm")
SHARED_BATCHES, OWN_BATCHES = 4, 2
"""For each worker: those that wait in Grain's queues, and those that it is making."""
BARE_WORKER_BYTES = 250e6
NAME_BYTES, ZIP_ENTRY_BYTES = 100, 1000
USED_SHARE = 0.75

log = logging.getLogger("topojax")


def worker_count(asked: int | None, sets: Sequence[ImageSet], batch_bytes: int) -> int:
    """As many as there are cores and memory for. Past its shared memory, a worker just dies."""
    wanted = asked if asked is not None else 0 if on_cpu() else min(usable_cores(), MAX_WORKERS)
    index_bytes = sum(
        len(images) * (NAME_BYTES if Path(images.source).is_dir() else ZIP_ENTRY_BYTES)
        for images in sets
    )
    own_bytes = BARE_WORKER_BYTES + index_bytes + (SHARED_BATCHES + OWN_BATCHES) * batch_bytes
    room = {"memory": psutil.virtual_memory().available / own_bytes}
    if SHARED_MEMORY.is_dir():
        free = shutil.disk_usage(SHARED_MEMORY).free
        room[f"space in {SHARED_MEMORY}"] = free / (SHARED_BATCHES * batch_bytes)
    scarce = min(room, key=room.__getitem__)
    if wanted <= (fit := int(USED_SHARE * room[scarce])):
        return wanted
    problem = f"There is {scarce} for {fit} processes that decode images, not for {wanted}."
    if asked is not None:
        raise InputError(f"{problem} Give fewer workers, or make room.")
    log.warning("%s The device may have to wait for them.", problem)
    return fit


def prefetched(batches: grain.MapDataset, workers: int) -> Generator[Any, None, None]:
    """In order, from `workers` processes or, with 0, from threads of this one."""
    threads = 0 if workers else min(usable_cores(), MAX_THREADS)
    read = batches.to_iter_dataset(grain.ReadOptions(threads, prefetch_buffer_size=threads))
    read = read.mp_prefetch(grain.MultiprocessingOptions(workers), worker_init_fn=_end_with_parent)
    with closing(iter(read)) as ready:
        yield from ready


def packed(images: ImageSet) -> ImageSet:
    """For reading single images. Millions of separate names are slow to send, and large."""
    return replace(images, names=_Names(images.names))  # type: ignore[arg-type]


class _Names:
    def __init__(self, names: Sequence[str]) -> None:
        self._text, self._bounds = "".join(names), np.cumsum([0, *map(len, names)])

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitem__(self, index: int) -> str:
        return self._text[self._bounds[:-1][index] : self._bounds[1:][index]]


def _end_with_parent(index: int, count: int) -> None:
    """Ctrl-C is for the parent to handle. If that is killed, Grain would leave its workers."""

    def watch() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
