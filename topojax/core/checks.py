"""Input checks. Shapes are always checked; values are checked unless JAX is tracing them."""

import operator
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from topojax.core.pytree import is_traced
from topojax_hardware import InputError
from topojax_hardware.checks import one_of as one_of
from topojax_hardware.checks import positive as positive

Array = jax.Array | np.ndarray
Numbers = Array | float | Sequence[Any]
"""What users may pass for an array: also a number, or nested lists."""


def float_type() -> np.dtype:
    """float32, or float64 when JAX is set to 64 bits."""
    return jax.dtypes.canonicalize_dtype(np.float64)


def namespace(tree: Any) -> ModuleType:
    """NumPy for concrete values, because `jax.numpy` would compile again for each new shape."""
    return jnp if is_traced(tree) else np


def floats(
    name: str, value: Any, shape: str | None = None, low: float = -np.inf, high: float = np.inf
) -> Any:
    """`value` as a float array that is finite, within `low` to `high`, and shaped as `shape`.

    In a shape such as "..., contact, 2", a name matches any length but 0.
    """
    array: Array
    try:
        if is_traced(value):
            array = jnp.asarray(value).astype(float_type())
        else:
            with np.errstate(over="ignore"):  # too large a value becomes inf, and is named below
                array = np.asarray(value).astype(float_type(), casting="same_kind", copy=False)
    except (TypeError, ValueError):
        raise InputError(f"{name} is {value!r:.60}. Give a regular array of numbers.") from None
    if shape is not None:
        check_shape(name, array, shape)
    if not is_traced(array) and array.size:
        least, most = array.min(), array.max()
        if not (np.isfinite(least) and np.isfinite(most)):
            raise InputError(f"{first(name, array, ~np.isfinite(array))}. Give finite numbers.")
        if least < low:
            raise InputError(f"{first(name, array, array < low)}. Give {low:g} or more.")
        if most > high:
            raise InputError(f"{first(name, array, array > high)}. Give {high:g} or less.")
    return array


def check_shape(name: str, array: Array, shape: str) -> None:
    """Refuse an array whose shape is not `shape`; see `floats`."""
    axes = [axis.strip() for axis in shape.split(",") if axis.strip()]
    named = [axis for axis in axes if axis != "..."]
    rank_fits = array.ndim >= len(named) if "..." in axes else array.ndim == len(named)
    pairs = zip(named[::-1], array.shape[::-1], strict=False)
    if not rank_fits or any(axis.isdigit() and int(axis) != size for axis, size in pairs):
        wanted = f"an array of shape ({shape})" if axes else "one number"
        raise InputError(f"{name} has shape {array.shape}. Give {wanted}.")
    if array.size == 0:
        raise InputError(f"{name} is empty, with shape {array.shape}. Give at least one value.")


def first(name: str, array: Array, wrong: Array) -> str:
    """The first wrong entry in words, such as "current_ua[3] is -5"."""
    index = np.unravel_index(np.argmax(wrong), np.shape(wrong))
    value = np.asarray(array)[index]
    shown = ", ".join(f"{number:g}" for number in np.ravel(value))
    where = f"[{', '.join(map(str, index))}]" if np.size(wrong) > 1 else ""
    return f"{name}{where} is " + (f"({shown})" if value.ndim else shown)


def whole(name: str, value: Any, low: int = 1, high: float = np.inf) -> int:
    """`value` as a whole number within `low` to `high`."""
    if not (hasattr(value, "__index__") and low <= value <= high):
        span = f"of {low} or more" if high == np.inf else f"from {low} to {high:,}"
        raise InputError(f"{name} is {value!r}. Give a whole number {span}.")
    return operator.index(value)


def instance(name: str, value: Any, kind: Any, remedy: str) -> None:
    """Refuse a value that is not of `kind`."""
    if not isinstance(value, kind):
        raise InputError(f"{name} is a {type(value).__name__}. Give {remedy}.")


def check_key(key: Any) -> None:
    instance("key", key, jax.Array, "a random key, such as jax.random.key(0)")


def owned(array: Any) -> Any:
    """An array that stays as it is if the caller goes on to change theirs in place."""
    return array.copy() if isinstance(array, np.ndarray) else array


def decimals(values: Array) -> tuple[float, ...]:
    """The shortest decimals that give these values: 0.1, not 0.10000000149."""
    return tuple(float(str(value)) for value in np.ravel(np.asarray(values)))


def numpy_rng(key: Any) -> np.random.Generator:
    """NumPy's generator from a key, for draws of any size that are to compile nothing."""
    check_key(key)
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def seeded_key(seed: int) -> jax.Array:
    return jax.random.key(whole("seed", seed, 0, 2**32 - 1))
