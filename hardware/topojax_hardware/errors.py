"""The errors that a user can put right. Each message gives the value, the limit and a remedy."""

import sys
from collections.abc import Callable


class InputError(ValueError):
    """A value or a file cannot be used."""


class LimitError(InputError):
    """A dose is above the safety limits."""


class DeviceError(RuntimeError):
    """A stimulator refused, did not answer, or is not set as it was told."""


class MayBeArmedError(DeviceError):
    """Disarming could not be confirmed, so a trigger may still stimulate."""


def run_command(command: Callable[[], object]) -> None:
    """Run a command line, and end it with one message when the user can put it right."""
    try:
        command()
    except (InputError, DeviceError, OSError) as error:
        sys.exit(f"Error: {error}")
