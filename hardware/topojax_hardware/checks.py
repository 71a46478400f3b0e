"""Checks on single values, and the wording that their refusals share."""

import math
from collections.abc import Collection, Iterable
from numbers import Number
from typing import Any

from topojax_hardware.errors import InputError

MAX_LISTED, MAX_NAME_LENGTH = 30, 80


def one_of(name: str, value: Any, options: Collection[Any], *, quoted: bool = False) -> None:
    """Refuse a value that is not among `options`. `quoted` shows them as a file must spell them."""
    if isinstance(value, str | Number) and value in options:
        return
    if quoted:
        raise InputError(f"{name} is {value!r}. Give one of {', '.join(map(repr, options))}.")
    raise InputError(f"Unknown {name} {value!r}. Choose from {', '.join(options)}.")


def positive(name: str, value: Any) -> float:
    """`value` as a plain float. Zero, a negative number, infinity and NaN are refused."""
    try:
        if 0 < value < math.inf:
            return float(value)
    except (TypeError, ValueError):
        pass
    raise InputError(f"{name} is {value}. Give one finite number above 0.")


def listed(names: Iterable[object], *, quoted: bool = False) -> str:
    """Names from a user's file, short enough for a message however many and long they are."""
    texts = [str(name)[:MAX_NAME_LENGTH] for name in names]
    shown = ", ".join(map(repr if quoted else str, texts[:MAX_LISTED])) or "nothing"
    return shown + f" and {len(texts) - MAX_LISTED:,} more" * (len(texts) > MAX_LISTED)
