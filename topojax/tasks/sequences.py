"""Sequences of latents, and the paper's way to find good ones for a site."""

from typing import NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Float

from topojax.core.batches import pad_rows
from topojax.core.checks import Array, Numbers, floats, owned, positive, whole
from topojax.core.progress import quiet, track
from topojax.core.pytree import assign, pytree
from topojax.generators.protocol import Generator
from topojax.models.reference import Reference
from topojax.models.tdann import TDANN
from topojax.tasks.screening import screen
from topojax_hardware import InputError

LEVELS = 7
TUNING_SPAN_SD = 5.0
SHOWN_AT_ONCE = 252


@pytree
class Sequences:
    """Latents that run from a first choice image to a last."""

    latents: Float[Array, "sequence level latent"]

    def __post_init__(self) -> None:
        assign(self, latents=owned(floats("latents", self.latents, "sequence, level, latent")))

    def __len__(self) -> int:
        return len(self.latents)

    @classmethod
    def along(cls, centres: Numbers, reach: Numbers, levels: int = LEVELS) -> Self:
        """Straight lines from `centres - reach` to `centres + reach`."""
        middle = floats("centres", centres, "sequence, latent")
        half = floats("reach", reach, f"..., {middle.shape[1]}")
        if half.shape not in (middle.shape, middle.shape[1:]):
            raise InputError(f"reach has shape {half.shape}. Give one latent, or {middle.shape}.")
        steps = np.linspace(-1, 1, whole("levels", levels, 2), dtype=middle.dtype)
        return cls(middle[:, None] + steps[:, None] * half[..., None, :])

    @classmethod
    def sample(cls, key: jax.Array, generator: Generator, count: int, levels: int = LEVELS) -> Self:
        """Random sequences, each through a sample of the prior in a random direction.

        Each spans half of the difference of two more samples, about as far as a tuned sequence.
        """
        count = whole("The number of sequences", count)
        drawn = floats("The generator's sample", generator.sample(key, 3 * count), "n, latent")
        centres, first, second = drawn.reshape(3, count, -1)
        return cls.along(centres, (second - first) / 4, levels)


class Ranking(NamedTuple):
    """The best sequences for a site, best first."""

    sequences: Sequences
    slope_to_noise: Float[np.ndarray, "sequence"]
    images_drawn: int


def rank_sequences(
    model: TDANN,
    generator: Generator,
    reference: Reference,
    site_mm: Numbers,
    keep: int = 30,
    candidates: int | None = None,
    levels: int = LEVELS,
    span_sd: float = TUNING_SPAN_SD,
    *,
    direction: Numbers | None = None,
    budget: int | None = None,
) -> Ranking:
    """Move reference images by ±5 SD along a site's tuning, and keep the most linear sequences.

    Args:
        site_mm: One `(x, y)` on the reference's layer.
        keep: How many sequences to return.
        candidates: How many reference images to try; all by default.
        direction: The change of latent for one SD, such as a row of `latent_directions`. By
            default, the model's own tuning at the site.
        budget: Screen the candidates in rounds that draw about this many images. By default,
            every level of every candidate is drawn.
    """
    available = len(reference.latents)
    tried = available if candidates is None else whole("candidates", candidates, high=available)
    keep = whole("The number of sequences to keep", keep, high=tried)
    positive("span_sd", span_sd)
    budget = None if budget is None else whole("budget", budget, 0)
    site, layer = floats("site_mm", site_mm, "2"), reference.layer
    direction = reference.tuning_direction(site) if direction is None else direction
    reach = span_sd * floats("direction", direction, str(reference.latents.shape[1]))
    latents = Sequences.along(reference.latents[:tried], reach, whole("levels", levels, 3)).latents
    recorded = reference.responses(site)

    def show(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        starts, parts = range(0, len(rows), SHOWN_AT_ONCE), []
        for start in track(starts, f"ranking {len(set(rows)):,} sequences", len(starts)):
            part = np.s_[start : start + SHOWN_AT_ONCE]
            with quiet():
                seen = model.respond(generator, latents[rows[part], columns[part]], (layer,))
            # At one size, so that rounds of any size compile nothing.
            at_site = reference.sheet.record(pad_rows(seen[layer], SHOWN_AT_ONCE), site[None])
            parts.append(np.asarray(at_site)[:, 0])
        return np.concatenate(parts)[: len(rows)] / recorded.std()

    best, scores, drawn = screen(show, recorded[:tried] / recorded.std(), levels, keep, budget)
    return Ranking(Sequences(latents[best]), scores, drawn)
