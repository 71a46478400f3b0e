"""Every device of every process, as one row that shares out batches."""

from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from topojax_hardware import InputError

T = TypeVar("T")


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
        spans = [span for (span,) in self.by_row.addressable_devices_indices_map((count,)).values()]
        starts, stops, _ = zip(*(span.indices(count) for span in spans), strict=True)
        return slice(min(starts), max(stops))

    def shared_out(self, own_rows: T) -> T:
        return jax.make_array_from_process_local_data(self.by_row, own_rows)

    def copied(self, tree: T) -> T:
        """`tree`, which every process has, whole on each device."""
        values: Any = jax.tree.map(np.array, tree)
        return jax.make_array_from_process_local_data(self.everywhere, values)


def join_processes(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Join a run's other processes. What is None is read from Slurm, Open MPI or a TPU pod."""
    try:
        jax.distributed.initialize(coordinator, processes, process_id)
    except ValueError as error:
        raise InputError(
            f"The other processes cannot be found: {error} Start with srun or mpirun, or give "
            "--coordinator, --processes and --process-id."
        ) from None
