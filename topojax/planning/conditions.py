"""A plan's conditions for one array: the chosen sites, their controls, and what to expect."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import jax
import numpy as np
from msgspec.structs import replace

from topojax.core.checks import decimals, numpy_rng
from topojax.core.progress import quiet, track
from topojax.generators.protocol import Generator
from topojax.planning.plans import contacts_of, mapped_electrodes, predict, write_images
from topojax.planning.standins import Standins
from topojax.search.refining import View
from topojax.stats import trials_for_power
from topojax.tasks.sequences import Sequences
from topojax.tasks.two_afc import TwoAFC
from topojax_hardware import Condition, ImageSequence, Prediction
from topojax_hardware.plan import Role

RESAMPLES = 2000


def write_conditions(
    folder: Path,
    standins: Standins,
    chosen: Mapping[int, Sequences],
    spaced: Sequence[int],
    key: jax.Array,
    power: float,
) -> tuple[Condition, ...]:
    """Write the images, and give a condition and two controls for each chosen channel.

    A random site is another channel of `spaced`, so it is as good a signal and keeps the spacing.
    Every prediction is for the 8-bit images that are written.
    """
    site_key, sequence_key = jax.random.split(key)
    rng, lead, placed = numpy_rng(site_key), standins.tasks[0], standins.placements[0]
    electrodes = mapped_electrodes(placed.array, placed.site_mm)
    assert lead.generator is not None
    sets = {f"ch{channel}": sequences for channel, sequences in chosen.items()}
    sets["random"] = _random_like(sequence_key, lead.generator, list(chosen.values()))
    shown: dict[str, tuple[list[TwoAFC], tuple[ImageSequence, ...]]] = {}
    for name, sequences in track(sets.items(), "writing images", len(sets)):
        with quiet():
            first, records = write_images(folder, lead, f"images/{name}", sequences)
            rest = [task.with_files(first.image_files) for task in standins.tasks[1:]]
        shown[name] = [first, *rest], records

    def condition(name: str, role: Role, channel: int, images: str) -> Condition:
        tasks, records = shown[images]
        expected = _mean_of([predict(*view) for view in standins.views(channel, tasks)])
        resampled = standins.views(channel, tasks, resampled=True)
        expected = replace(expected, delta_auc_interval=_interval(rng, resampled))
        if role == "planned":
            needed = trials_for_power(expected.sham, expected.stimulated, power)
            expected = replace(expected, trials_needed=needed)
        # Channels that are mapped on their own can share a site.
        own = [each for each in electrodes if each.channel == channel]
        contacts = contacts_of(standins.at(channel)[0], own)
        return Condition(
            name=name, role=role, contacts=contacts, sequences=records, prediction=expected
        )

    conditions = []
    for channel in chosen:
        name = f"ch{channel}"
        conditions.append(condition(name, "planned", channel, name))
        if others := [other for other in spaced if other != channel]:
            other = int(rng.choice(others))
            conditions.append(condition(f"{name}-random-site", "random-site", other, name))
        conditions.append(
            condition(f"{name}-random-sequence", "random-sequence", channel, "random")
        )
    return tuple(conditions)


def _random_like(key: jax.Array, generator: Generator, planned: list[Sequences]) -> Sequences:
    """Random images moved in random directions, as far as the planned ones are."""
    latents = np.concatenate([sequences.latents for sequences in planned])
    span = np.median(np.linalg.norm(latents[:, -1] - latents[:, 0], axis=-1))
    first, last = np.unstack(Sequences.sample(key, generator, len(planned[0]), 2).latents, axis=1)
    reach = (last - first) * (span / 2 / np.linalg.norm(last - first, axis=-1, keepdims=True))
    return Sequences.along((first + last) / 2, reach, latents.shape[1])


def _mean_of(predictions: list[Prediction]) -> Prediction:
    def mean(name: str) -> tuple[float, ...]:
        return decimals(np.array([getattr(each, name) for each in predictions], "f4").mean(0))

    scores = {name: mean(name)[0] for name in ("delta_auc", "hard_delta_auc", "sham_accuracy")}
    return replace(predictions[0], **scores, sham=mean("sham"), stimulated=mean("stimulated"))


def _interval(rng: np.random.Generator, views: Sequence[View]) -> tuple[float, float]:
    """The central 95% of ΔAUC, when the model, the placement and the sequences are drawn again."""
    scores = np.concatenate([task.delta_auc_by_sequence(sites) for task, sites in views])
    rows = rng.integers(len(scores), size=(RESAMPLES, 1))
    columns = rng.integers(scores.shape[1], size=(RESAMPLES, scores.shape[1]))
    low, high = decimals(np.quantile(scores[rows, columns].mean(1), [0.025, 0.975]).astype("f4"))
    return low, high
