"""Watch a run: log its losses, name its unreadable images, and stop it if it diverges."""

import logging
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

from topojax.training.curves import CURVES, Curves
from topojax.training.step import Metrics
from topojax_hardware import InputError

UNREADABLE = "unreadable.txt"
UNREADABLE_COUNT, UNREADABLE_SHARE = 1000, 0.005
"""More new failures than both is a lost disk or set, and not the odd damaged file."""

log = logging.getLogger("topojax")


class DivergedError(InputError):
    """A loss or a weight is no longer finite. The last good checkpoint is kept."""


class Monitor:
    """Losses are read one step late, so that the device never waits for the host."""

    def __init__(self, folder: Path, saved: int | None, batch_size: int, images: int) -> None:
        self.folder, self.saved = folder, saved
        self._batch_size, self._images = batch_size, images
        self._curves = Curves(folder / CURVES, saved) if jax.process_index() == 0 else None
        self._pending: tuple[int, Metrics] | None = None
        self._rows: list[dict[str, Any]] = []
        self._since = time.perf_counter()
        listed = folder / UNREADABLE
        self._reported = set(listed.read_text("utf-8").splitlines() if listed.exists() else ())
        self._tolerated = len(self._reported) + max(UNREADABLE_COUNT, UNREADABLE_SHARE * images)

    def add(self, step: int, metrics: Metrics) -> None:
        self._collect()
        self._pending = step, metrics

    def write(self, step: int) -> None:
        """Log the means since the last row."""
        self._collect()
        rows, self._rows = self._rows, []
        began, self._since = self._since, time.perf_counter()
        means = {name: np.mean([row[name] for row in rows]).item() for name in rows[0]}
        epoch = step * self._batch_size / self._images
        rate = len(rows) * self._batch_size / (self._since - began)
        if self._curves is not None:
            self._curves.add(step, {"epoch": epoch, **means, "images_per_s": rate})

    def _collect(self) -> None:
        if self._pending is not None:
            (step, metrics), self._pending = jax.device_get(self._pending), None
            self.require_finite(np.isfinite(metrics["loss"]), f"The loss of step {step}")
            self._rows.append(metrics)

    def require_finite(self, finite: Any, what: str) -> None:
        if not finite:
            kept = f"The checkpoint of step {self.saved} is kept" if self.saved else "None is saved"
            raise DivergedError(
                f"{what} is not finite, so the run in {self.folder} stops. {kept}. Run it again "
                "with --retune, and a lower learning_rate or a max_gradient_norm."
            )

    def note_unreadable(self, causes: list[str]) -> None:
        for cause in causes:
            if (line := repr(cause)[1:-1]) not in self._reported:  # one line, whatever the name
                self._reported.add(line)
                log.warning("%s Another image takes its place.", line)
                with (self.folder / UNREADABLE).open("a", encoding="utf-8") as file:
                    file.write(line + "\n")
        if len(self._reported) > self._tolerated:
            raise InputError(
                f"{len(self._reported):,} images cannot be read, so the run in {self.folder} "
                f"stops. Its {UNREADABLE} lists them. Restore them and run it again, or run it "
                "again as it is to go on without them."
            )
