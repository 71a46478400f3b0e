"""A network's results on disk, under a hash of all that decides them."""

import functools
import io
import os
import re
import threading
from collections.abc import Callable
from typing import Any

import jax
import jaxlib.version
import numpy as np

from topojax.core import cache
from topojax.core.serial import digest


def calls_python(program: str) -> bool:
    """A program's text does not show what Python does for it, so a hash cannot stand for it."""
    return re.search(r"custom_call @\w*callback", program) is not None


def remembered(function: Any, fixed: tuple[Any, ...]) -> Callable[..., Any]:
    """`function` of `fixed`, or a copy of it, and a batch: from a command's cache if it is there.

    The hash covers the program as XLA gets it, and so the code, the layers and the precision. It
    also covers the bytes of every weight and of the batch, the compiler and the processor.
    """
    # An accelerator should compute activations faster than a disk gives them.
    if (store := cache.store.get()) is None or jax.default_backend() != "cpu":
        return function
    jitted = function if isinstance(function, jax.stages.Wrapped) else jax.jit(function)
    one_at_a_time = threading.Lock()

    @functools.cache
    def describe(shape: tuple[int, ...], dtype: np.dtype) -> tuple[str | None, Any]:
        lowered = jitted.lower(*fixed, np.empty(shape, dtype))
        if calls_python(program := lowered.as_text()):
            return None, None
        compiler = (jaxlib.version.__version__, os.environ.get("XLA_FLAGS"), cache.processor())
        return digest((compiler, program, fixed)), lowered.out_info

    def recall(*arguments: Any) -> Any:
        batch = arguments[-1]
        with one_at_a_time:
            shared, expected = describe(batch.shape, batch.dtype)
        if shared is None:
            return function(*arguments)
        if (stored := store.read(key := digest((shared, batch)))) is None:
            result = jax.device_get(function(*arguments))
            store.write(key, b"".join(leaf.tobytes() for leaf in jax.tree.leaves(result)))
            return result
        read = io.BytesIO(stored).read
        return jax.tree.map(
            lambda x: np.frombuffer(read(x.size * x.dtype.itemsize), x.dtype).reshape(x.shape),
            expected,
        )

    return recall
