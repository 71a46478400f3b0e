"""Every device of every process, as one row that shares out batches, and how they keep in step."""

import re
import signal
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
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


def join_processes(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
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
    failed = True
    try:
        yield
        failed = False
    finally:
        failures = process_allgather(np.int32(failed))
    if failures.any():
        raise InputError(f"Process {failures.argmax()} has stopped, so all do. It says why.")


def as_process_0_says(fact: bool) -> bool:
    """A network disk may show a new file to one host before another."""
    return bool(process_allgather(np.int32(fact))[0])


def require_alike(values: Mapping[str, Any]) -> None:
    sums = np.array([zlib.crc32(repr(value).encode()) for value in values.values()], np.uint32)
    everyones = process_allgather(sums)
    for process, index in np.argwhere(everyones != everyones[0]):
        raise InputError(
            f"Processes 0 and {process} differ in their {list(values)[index]}. Start each with "
            "the same command and the same files."
        )
