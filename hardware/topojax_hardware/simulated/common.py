"""What the simulated devices show, and what can be made to go wrong with them."""

from dataclasses import dataclass
from typing import NamedTuple


class Fired(NamedTuple):
    """A train as an oscilloscope would show it. Cathodic current is negative."""

    first_ua: float
    first_us: float
    gap_us: float
    second_ua: float
    second_us: float
    frequency_hz: float
    pulses: int

    def __str__(self) -> str:
        return (
            f"{self.pulses} pulses at {self.frequency_hz:.4g} Hz: {self.first_ua:+.4g} µA for "
            f"{self.first_us:.4g} µs, {self.gap_us:.4g} µs gap, {self.second_ua:+.4g} µA for "
            f"{self.second_us:.4g} µs"
        )


@dataclass
class Faults:
    """What goes wrong with a simulated device. Change its `faults` at any time."""

    drop_after: int | None = None
    """The connection drops once the device has had this many commands in all."""
    reconnects: bool = False
    """Whether RHX takes a new connection after that."""
    reply_bytes: int | None = None
    """RHX's replies come in pieces of this size. Otherwise those to one message come joined."""
    wrong_read_back: str | None = None
    """A setting that reads back as something else than it is."""
    ignored: str | None = None
    """The start of a command that is accepted, and does nothing."""
