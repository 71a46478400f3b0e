"""What every benchmark shares: clocks, peak memory, the machine's limit and the rows of the table.

A benchmark is a module with `rows(size)`, which checks its results and then yields `Row`s:

    def case(count: int) -> list[Row]:
        first = first_call(ours)  # before PyTorch is imported, which would count as our memory
        np.testing.assert_allclose(first.result, theirs())
        return compare(f"work, {count:,} sites", ours, {"PyTorch": theirs}, first, count, "sites")

    def rows(size: Size) -> Iterator[Row]:
        yield from alone(case, 1000 * SCALE[size])
"""

import functools
import multiprocessing
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the GPU

K, T = TypeVar("K"), TypeVar("T")
Size = Literal["small", "large"]
SCALE: dict[Size, int] = {"small": 1, "large": 10}
REPEATS = 3


@dataclass(frozen=True)
class Row:
    """One piece of work. Without a baseline it is printed, and left out of the list of ratios."""

    name: str
    seconds: float
    baseline: str | None = None
    ratio: float | None = None
    """Our speed over the baseline's."""
    count: float | None = None
    unit: str = ""
    """`count` of these, such as sites or images, take `seconds`."""
    first_call_s: float | None = None
    """With compilation."""
    peak_gb: float | None = None
    share_of_limit: float | None = None
    details: dict[str, Any] = field(default_factory=dict)
    """More figures for the JSON file."""


class FirstCall(NamedTuple):
    result: Any
    seconds: float
    peak_gb: float


def on_cpu() -> bool:
    import jax

    return jax.default_backend() == "cpu"


def seconds(run: Callable[[], object]) -> float:
    """`run` must wait for its result: return NumPy, or call `jax.block_until_ready`."""
    began = time.perf_counter()
    run()
    return time.perf_counter() - began


def median_seconds(
    runs: Mapping[K, Callable[[], object]], repeats: int = REPEATS, warm_up: bool = True
) -> dict[K, float]:
    """The runs take turns, so that a slow spell hits them all alike."""
    times = [[seconds(run) for run in runs.values()] for _ in range(warm_up + repeats)]
    return dict(zip(runs, map(statistics.median, zip(*times[warm_up:], strict=True)), strict=True))


def peak_gb(of: int = resource.RUSAGE_SELF) -> float:
    """The most host memory that this process has held. It means one case's only under `alone`."""
    return resource.getrusage(of).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def first_call(run: Callable[[], object]) -> FirstCall:
    began = time.perf_counter()
    return FirstCall(run(), time.perf_counter() - began, peak_gb())


def alone(function: Callable[..., T], *arguments: object) -> T:
    """Call a module's function in a process of its own, with nothing compiled or allocated."""
    # A process that is spawned from this one would start with this one's peak as its own.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function, *arguments).result()


@functools.cache
def gemm_flop_per_s(dtype: str = "float32") -> float:
    """The hardware's limit, as measured: the best rate of a large matrix product."""
    import jax
    import numpy as np

    side = 1536 if on_cpu() else 8192
    host = np.random.default_rng(0).random((side, side), np.float32)
    device, product = jax.numpy.asarray(host, dtype), jax.jit(jax.numpy.matmul)
    runs = [lambda: product(device, device).block_until_ready()]
    if on_cpu():
        runs.append(lambda: host @ host)
    return 2 * side**3 / min(seconds(run) for run in runs for _ in range(4))


def compare(
    name: str,
    ours: Callable[[], object],
    baselines: Mapping[str, Callable[[], object]],
    first: FirstCall,
    count: float | None = None,
    unit: str = "",
    flop: float | None = None,
    repeats: int = REPEATS,
) -> list[Row]:
    """A row for each baseline. Every side has run once already, when its result was checked.

    `flop` counts the matrix products and convolutions that the work needs.
    """
    times = median_seconds({None: ours, **baselines}, repeats, warm_up=False)
    took_s = times.pop(None)
    share = None if flop is None else flop / took_s / gemm_flop_per_s()
    return [
        Row(name, took_s, baseline, its_s / took_s, count, unit, *first[1:], share)
        for baseline, its_s in times.items()
    ]
