"""The base of what is read from plans, rig files and bundles."""

from collections.abc import Collection
from typing import Any

import msgspec

from topojax_hardware.checks import one_of, positive
from topojax_hardware.errors import InputError


class Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Unknown keys are refused, so that a mistyped one cannot leave a default in force."""

    def require_positive(self, *names: str) -> None:
        for name in names:
            if (value := getattr(self, name)) is not None:
                positive(name, value)

    def require_one_of(self, name: str, options: Collection[Any]) -> None:
        one_of(name, getattr(self, name), options, quoted=True)

    def require_within(self, name: str, low: float, high: float) -> None:
        """For one number or a tuple of them, where it is given."""
        value = getattr(self, name)
        values = value if isinstance(value, tuple) else () if value is None else (value,)
        if not all(low <= each <= high for each in values):
            raise InputError(f"{name} is {value}. Give {low:,} to {high:,}.")
