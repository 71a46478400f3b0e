"""Every device of every process, as one row that shares out batches, and how they keep in step."""

import re
import signal
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather, sync_global_devices
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from topojax_hardware import InputError

T = TypeVar("T")

LOOPBACK = re.compile(r"localhost|127\.[\d.]+|\[::1\]")
EXIT_WAIT_S = 60
"""A process that fails alone waits this long for the others, and then ends them."""
LEAST_MESSAGE_BYTES = 2**16

_shares_work: ContextVar[bool | None] = ContextVar("shares_work", default=None)


class _AllStopError(InputError):
    """Every process knows of this failure, so none is left to be told."""


class Devices:
    def __init__(self) -> None:
        in_order = sorted(jax.devices(), key=lambda device: (device.process_index, device.id))
        mesh = Mesh(np.array(in_order), ("rows",))
        self.everywhere = NamedSharding(mesh, PartitionSpec())
        self.by_row = NamedSharding(mesh, PartitionSpec("rows"))

    def own_rows(self, name: str, count: int) -> slice:
        """The part of `count` rows that this process supplies."""
        if count % (devices := jax.device_count()):
            raise InputError(f"{name} is {count}. Give a multiple of the {devices} devices.")
        parts: Any = self.by_row.addressable_devices_indices_map((count,)).values()
        starts, stops, _ = zip(*(span.indices(count) for (span,) in parts), strict=True)
        return slice(min(starts), max(stops))

    def shared_out(self, own_rows: T) -> T:
        """Start the copies to the devices, unless the arrays are there already."""
        if isinstance(jax.tree.leaves(own_rows)[0], jax.Array):
            return own_rows
        return jax.make_array_from_process_local_data(self.by_row, own_rows)

    def copied(self, tree: T) -> T:
        """`tree`, which every process has, whole on each device."""
        values: Any = jax.tree.map(np.array, tree)
        return jax.make_array_from_process_local_data(self.everywhere, values)


def join_processes(
    coordinator: str | None = None, processes: int | None = None, process_id: int | None = None
) -> None:
    """Join a run's other processes. What is None is read from Slurm, Open MPI or a TPU pod."""
    host, _, port = (coordinator or "").rpartition(":")
    if coordinator and not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise InputError(f"The coordinator is {coordinator}. Give HOST:PORT, as in node1:7001.")
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            shutdown_timeout_seconds=EXIT_WAIT_S,
            # The service has no password, and JAX would open it to every network.
            coordinator_bind_address=coordinator if LOOPBACK.fullmatch(host) else None,
        )
    except ValueError as error:
        raise InputError(
            f"The other processes cannot be found: {error} Start with srun or mpirun, or give "
            "--coordinator, --processes and --process-id."
        ) from None
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # JAX takes it as a notice, and runs on
    sync_global_devices("joined")  # the first exchange times out, so it precedes any slow reading


@contextmanager
def all_or_none() -> Iterator[None]:
    """Wait for every process to end the block. If it fails in one, it fails in all."""
    try:
        yield
    except _AllStopError:
        raise
    except BaseException:
        process_allgather(np.array([True, 0, 0], np.uint32))  # what the others' next `_meet` gets
        raise
    _meet("next step")


@contextmanager
def together() -> Iterator[None]:
    """Share the block's work among the processes of `jax.distributed`, which must all run it.

    `sweep`, `optimize` and `plan_experiment` do this themselves. Around the making of a task, it
    shares out the images too. With one process it does nothing.
    """
    if _shares_work.get() is not None or jax.process_count() == 1:
        yield
        return
    with all_or_none(), _sharing(True):
        yield


@contextmanager
def alone() -> Iterator[None]:
    """Do the block's work in this process, whatever the others of `jax.distributed` do."""
    with _sharing(False):
        yield


@contextmanager
def _sharing(shares: bool) -> Iterator[None]:
    token = _shares_work.set(shares)
    try:
        yield
    finally:
        _shares_work.reset(token)


def is_together() -> bool:
    return bool(_shares_work.get())


def own_count(jobs: int) -> int:
    """How many of some shared jobs fall to this process."""
    return -(-jobs // jax.process_count()) if is_together() else jobs


def leads() -> bool:
    """Whether this process writes the results: the first, or one that works alone."""
    return not is_together() or jax.process_index() == 0


def exchanged(message: bytes) -> list[bytes]:
    """What every process says, in their order."""
    lengths = _meet("results", len(message)).tolist()
    if not any(lengths):
        return [b""] * len(lengths)
    size = max(LEAST_MESSAGE_BYTES, 1 << (max(lengths) - 1).bit_length())  # few sizes to compile
    rows = process_allgather(np.frombuffer(message.ljust(size), np.uint8))
    return [row[:length].tobytes() for row, length in zip(rows, lengths, strict=True)]


def as_process_0_says(fact: bool) -> bool:
    """A network disk may show a new file to one host before another."""
    return bool(_meet("next step", fact)[0])


def require_alike(values: Mapping[str, Any]) -> None:
    """Refuse to go on if the processes differ in any of these."""
    for name, value in values.items():
        _meet(name, value=value)


def _meet(subject: str, number: int = 0, value: Any = None) -> np.ndarray:
    """Every process's `number`, once all are at the same `subject` with the same `value`.

    Each exchange starts with this one, so a failure or a wrong turn in one process is heard
    wherever the others are.
    """
    mark = zlib.crc32(repr((subject, value)).encode())
    failures, marks, numbers = process_allgather(np.array([False, mark, number], np.uint32)).T
    if failures.any():
        raise _AllStopError(f"Process {failures.argmax()} has stopped, so all do. It says why.")
    for process in np.flatnonzero(marks != marks[0]):
        raise _AllStopError(
            f"Processes 0 and {process} differ in their {subject}. Start each with the same "
            "command and the same files, on the same kind of machine."
        )
    return numbers
