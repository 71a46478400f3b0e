"""What may differ from one training of a generator to another."""

from collections.abc import Sequence
from dataclasses import dataclass

from topojax.core.checks import instance, whole

MAX_STEPS = 10**8
MAX_BATCH = 4096


@dataclass(frozen=True, kw_only=True)
class GeneratorOptions:
    """The options of `train_generator`. The steps and the batch are the embedded generator's."""

    steps: int = 67_240
    batch: int = 64
    left_out: Sequence[str] = ()
    """Classes whose photos are not used."""
    favoured: Sequence[str] = ()
    """Classes that are drawn twice as often as others of their size."""
    log_every: int = 50
    checkpoint_every: int = 2000

    def __post_init__(self) -> None:
        whole("steps", self.steps, 1, MAX_STEPS)
        whole("batch", self.batch, 2, MAX_BATCH)
        whole("log_every", self.log_every)
        whole("checkpoint_every", self.checkpoint_every)
        for name in ("left_out", "favoured"):
            instance(name, getattr(self, name), list | tuple, "a list of class names")
