"""The base of what is read from plans, rig files and bundles."""

import msgspec

from topojax_hardware.limits import positive


class Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Unknown keys are refused, so that a mistyped one cannot leave a default in force."""

    def require_positive(self, *names: str) -> None:
        for name in names:
            if (value := getattr(self, name)) is not None:
                positive(name, value)
