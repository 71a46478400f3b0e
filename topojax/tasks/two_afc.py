"""The two-alternative task: which end of its sequence does a sample image look like?"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from topojax.core.batches import on_cpu, scan_batches
from topojax.core.checks import Array, Numbers, floats, instance, one_of, owned
from topojax.core.numerics import clear_residue
from topojax.core.pytree import assign, evolve, is_traced, pytree, static
from topojax.data.images import find_sequences, read_images
from topojax.generators.loading import load_generator
from topojax.generators.protocol import Generator, checked_latents
from topojax.models.reference import default_activation_per_hz
from topojax.models.resnet import IT
from topojax.models.tdann import TDANN, check_order
from topojax.perturb.base import BASE_RATE_HZ, Perturbation, check_perturbation
from topojax.perturb.far_field import CoarsenedColumns, is_worthwhile
from topojax.perturb.projection import BACKENDS, Backend, Columns
from topojax.sheet.geometry import Sheet
from topojax.stats import area_under
from topojax.tasks import choice
from topojax.tasks.choice import Similarity
from topojax.tasks.sequences import Sequences
from topojax_hardware import InputError
from topojax_hardware.files import PathLike

FILES_AT_ONCE = 512
ALIKE_ENDS = 1e-6
"""Ends whose margin is below this share of their activity differ by rounding alone."""

AnyColumns = Columns | CoarsenedColumns


@pytree
class TwoAFC:
    """Match a sample to the first or the last image of its sequence; only the sample is perturbed.

    The network runs once, here. Methods that take a perturbation keep its candidate axes.

    Args:
        layer: The block that is perturbed. `sheet` is its sheet.
        readout: The block whose activity decides.
        noise: The SD of noise on each of the readout's units; 0 gives the paper's hard rule. By
            default, the ends of random sequences are 95% correct.
        activation_per_hz: By default, the layer's mean activation counts as 30 Hz.
    """

    sheet: Sheet
    activations: Float[Array, "sequence level unit"]
    levels: Float[Array, "level"]
    activation_per_hz: Float[Array, ""]
    noise: Float[Array, ""]
    direction: Float[Array, "sequence readout_unit"]
    margins: Float[Array, "sequence level"]
    readout_activations: Float[Array, "sequence level readout_unit"] | None = None
    """Only where the readout comes after the perturbed layer."""
    model: TDANN | None = None
    generator: Generator | None = None
    sequences: Sequences | None = None
    image_files: tuple[tuple[Path, ...], ...] = static(default=())
    layer: str = static(default="activations")
    readout: str = static(default="activations")
    similarity: Similarity = static(default="pearson")
    backend: Backend = static(default="xla")

    def __init__(
        self,
        model: TDANN,
        generator: Generator,
        sequences: Sequences,
        *,
        layer: str = IT,
        readout: str = IT,
        noise: Numbers | None = None,
        activation_per_hz: Numbers | None = None,
        similarity: Similarity = "pearson",
    ) -> None:
        instance("sequences", sequences, Sequences, "Sequences(latents)")
        checked_latents(generator, sequences.latents)
        assign(self, generator=generator, levels=_levels(None, sequences.latents.shape[1]))
        self._set_model(model, generator, layer, readout, noise, activation_per_hz, similarity)
        assign(self, **vars(self.with_latents(sequences.latents)))

    @classmethod
    def from_folder(
        cls,
        model: TDANN,
        folder: PathLike,
        *,
        levels: Numbers | None = None,
        **options: Any,
    ) -> Self:
        """`from_files` on a folder of numbered images; docs/formats.md has the layouts."""
        files = find_sequences(folder, evenly_numbered=levels is None)
        return cls.from_files(model, files, levels=levels, **options)

    @classmethod
    def from_files(
        cls,
        model: TDANN,
        files: Sequence[Sequence[Path]],
        *,
        levels: Numbers | None = None,
        layer: str = IT,
        readout: str = IT,
        noise: Numbers | None = None,
        activation_per_hz: Numbers | None = None,
        similarity: Similarity = "pearson",
    ) -> Self:
        """From a list of image files for each sequence.

        The defaults are calibrated on the embedded generator, so that sets of files compare. Give
        `levels` where the images are not evenly spaced.
        """
        task = assign(object.__new__(cls), levels=_levels(levels, len(files[0])))
        task._set_model(
            model, load_generator(), layer, readout, noise, activation_per_hz, similarity
        )
        return task.with_files(files)

    @classmethod
    def from_activations(
        cls,
        activations: Numbers,
        sheet: Sheet,
        activation_per_hz: Numbers | None = None,
        noise: Numbers | None = None,
        *,
        levels: Numbers | None = None,
        similarity: Similarity = "pearson",
    ) -> Self:
        """From any network's `(sequence, level, unit)` activations, which also set the defaults."""
        values = owned(floats("activations", activations, "sequence, level, unit"))
        instance("sheet", sheet, Sheet, "Sheet(positions_mm)")
        sheet.check_activations("activations", values)
        one_of("similarity", similarity, choice.SIMILARITIES)
        task = assign(object.__new__(cls), sheet=sheet, similarity=similarity)
        task = assign(task, levels=_levels(levels, values.shape[1]))._seeing({task.layer: values})
        if activation_per_hz is None:
            activation_per_hz = values.mean() / BASE_RATE_HZ
            if not is_traced(values) and values.mean() <= 0.01 * np.abs(values).mean():
                raise InputError(
                    f"The mean activation is {values.mean():g}, which cannot stand for "
                    f"{BASE_RATE_HZ:g} Hz. Give activation_per_hz."
                )
        noise = choice.typical_noise(task.margins) if noise is None else noise
        return assign(task, **_constants(noise=noise, activation_per_hz=activation_per_hz))

    def _set_model(
        self,
        model: TDANN,
        generator: Generator,
        layer: str,
        readout: str,
        noise: Numbers | None,
        activation_per_hz: Numbers | None,
        similarity: Similarity,
    ) -> None:
        instance("model", model, TDANN, "one from load_model(), or use TwoAFC.from_activations")
        check_order(layer, readout)
        one_of("similarity", similarity, choice.SIMILARITIES)
        given = _constants(noise=noise, activation_per_hz=activation_per_hz)
        if noise is None:
            given["noise"] = choice.default_noise(model, generator, readout, similarity)
        if activation_per_hz is None:
            given["activation_per_hz"] = default_activation_per_hz(model, generator, layer)
        assign(self, model=model, sheet=model.sheet_of(layer), layer=layer, readout=readout)
        assign(self, similarity=similarity, **given)

    def with_latents(self, latents: Numbers) -> Self:
        """The same task and constants on other `(sequence, level, latent)` latents."""
        if self.model is None or self.generator is None:
            raise InputError(
                "This task has no generator, so it has no latents to change. Make it with "
                "TwoAFC(model, generator, sequences)."
            )
        values = checked_latents(self.generator, latents, f"sequence, {len(self.levels)}")
        seen = self.model.respond(self.generator, values, (self.layer, self.readout))
        return evolve(self._seeing(seen), sequences=Sequences(values))

    def with_files(self, files: Sequence[Sequence[Path]]) -> Self:
        """The same task and constants on image files: a list of levels for each sequence."""
        if self.model is None:
            raise InputError("This task has no model to show images to. Use TwoAFC.from_folder.")
        shape, layers = (len(files), len(self.levels)), (self.layer, self.readout)
        if (counts := {len(sequence) for sequence in files}) != {shape[1]}:
            raise InputError(f"The sequences have {sorted(counts)} images. Give {shape[1]} each.")
        paths = [path for sequence in files for path in sequence]
        groups = (paths[i : i + FILES_AT_ONCE] for i in range(0, len(paths), FILES_AT_ONCE))
        size = self.model.image_size
        pixels = (read_images(group, size) / np.float32(255) for group in groups)
        seen = [self.model.activations(images, layers) for images in pixels]
        task = evolve(self, generator=None, sequences=None, image_files=tuple(map(tuple, files)))
        joined = jax.tree.map(lambda *parts: np.concatenate(parts).reshape(*shape, -1), *seen)
        return task._seeing(joined)

    def _seeing(self, seen: dict[str, Array]) -> Self:
        readout = jax.device_put(seen[self.readout])
        direction, margins = choice.decision(readout, self.similarity)
        if not is_traced(margins):
            self._check_ends(np.asarray(readout), np.asarray(margins))
        if self.layer == self.readout:
            return evolve(self, activations=readout, direction=direction, margins=margins)
        layers = {"activations": jax.device_put(seen[self.layer]), "readout_activations": readout}
        return evolve(self, **layers, direction=direction, margins=margins)

    def _check_ends(self, readout: np.ndarray, margins: np.ndarray) -> None:
        size = np.linalg.norm(readout[:, [0, -1]], axis=-1).max(-1)
        alike = ~(np.minimum(-margins[:, 0], margins[:, -1]) > ALIKE_ENDS * size)
        for index in np.flatnonzero(alike)[:1]:
            name = f"{index} ({self.image_files[index][0]})" if self.image_files else index
            raise InputError(
                f"The first and last images of sequence {name} cannot be told apart: their "
                "activity is alike, or one has none. Give two ends that differ."
            )

    def using(self, backend: Backend) -> Self:
        """The same task, with fields projected by "xla" or by the fused "pallas" GPU kernel."""
        one_of("backend", backend, BACKENDS)
        return evolve(self, backend=backend)

    @property
    def hard(self) -> Self:
        """The same task under the paper's rule, without noise."""
        return evolve(self, noise=np.zeros((), self.margins.dtype))

    @property
    def sham_accuracy(self) -> jax.Array:
        """How often the end images are matched correctly without a perturbation."""
        return choice.p_last(choice.end_margins(self.margins), self.noise).mean()

    def p_last(self, perturbation: Perturbation | None = None) -> Float[jax.Array, "... seq level"]:
        """The probability that each sample is matched to the last image."""
        shift = 0 if perturbation is None else self.margin_shift(perturbation)
        return choice.p_last(self.margins + shift, self.noise)

    def curve(self, perturbation: Perturbation | None = None) -> Float[jax.Array, "... level"]:
        """The psychometric curve: `p_last` averaged over sequences. Sham by default."""
        return self.p_last(perturbation).mean(-2)

    def delta_auc(self, perturbation: Perturbation) -> Float[jax.Array, "..."]:
        """The area under the perturbed curve, less that under the sham curve."""
        return self.delta_auc_of(self.margin_shift(perturbation))

    def shift_sd(self, perturbation: Perturbation) -> Float[jax.Array, "..."]:
        """The mean push towards the last image, in SDs of the noise.

        ΔAUC also grows when samples lie near the threshold. This does not. It needs noise.
        """
        return self.margin_shift(perturbation).mean((-2, -1)) / self.noise

    def delta_auc_of(self, shift: Float[Array, "... sequence level"]) -> Float[jax.Array, "..."]:
        """ΔAUC for a known `margin_shift`."""
        return area_under(self._change(shift).mean(-2), self.levels)

    def delta_auc_by_sequence(self, perturbation: Perturbation) -> Float[jax.Array, "... sequence"]:
        """What each sequence alone would give. `delta_auc` is their mean."""
        return area_under(self._change(self.margin_shift(perturbation)), self.levels)

    def _change(self, shift: Array) -> jax.Array:
        sham, perturbed = (choice.p_last(self.margins + by, self.noise) for by in (0, shift))
        return clear_residue(perturbed - sham, jnp.broadcast_to(shift == 0, perturbed.shape))

    def margin_shift(
        self, perturbation: Perturbation, columns: AnyColumns | None = None
    ) -> Float[jax.Array, "... sequence level"]:
        """How far a perturbation moves each sample towards the last image.

        The level axis has length 1 where all levels move alike.
        """
        check_perturbation("The perturbation", perturbation, self.sheet)
        return _margin_shift(self.essentials(), perturbation, columns)

    def essentials(self) -> Self:
        """The task without what scoring does not read, which is cheaper to pass to `jit`."""
        model = None if self.layer == self.readout else self.model
        return evolve(self, model=model, generator=None, sequences=None, image_files=())

    def columns(self, perturbation: Perturbation, tiles: Array | None = None) -> AnyColumns:
        """What 1 Hz on each unit adds to each margin, where the perturbed layer is the readout.

        With the sheet's `tiles`, far units are taken together.
        """
        per_hz = perturbation.change_per_hz(self.activations, self.activation_per_hz)
        weights = (self.direction[:, None] * per_hz).reshape(-1, len(self.sheet))
        if tiles is not None:
            return CoarsenedColumns.of(self.sheet, weights, tiles)
        return Columns.of(self.sheet, weights, self.backend, perturbation.size)

    def can_coarsen(self, perturbation: Perturbation) -> bool:
        """Whether taking far units together is possible, and saves time."""
        projects = self.layer == self.readout and self.backend == "xla"
        return projects and is_worthwhile(self.sheet, perturbation)


@jax.jit
def _margin_shift(
    task: TwoAFC, perturbation: Perturbation, columns: AnyColumns | None
) -> jax.Array:
    if task.model is None:
        shift = (columns or task.columns(perturbation)).project(perturbation)
    else:
        shift = scan_batches(lambda one: _resumed_shift(task, one), perturbation.flat(), 1)
    return shift.reshape(*perturbation.shape, len(task.margins), -1)


def _resumed_shift(task: Any, candidate: Perturbation) -> jax.Array:
    """The shift by one candidate on an earlier layer: the network resumes from there."""
    field_hz = candidate.field_hz(task.sheet)[0]

    def shift(part: tuple[jax.Array, jax.Array, jax.Array]) -> jax.Array:
        activations, sham, direction = part
        change = field_hz * candidate.change_per_hz(activations, task.activation_per_hz)
        perturbed = (activations + change).reshape(-1, len(task.sheet))
        readout = task.model.resume(perturbed, task.layer, task.readout).reshape(sham.shape)
        return ((readout - sham) * direction[:, None]).sum(-1)

    parts = (task.activations, task.readout_activations, task.direction)
    shifts = scan_batches(shift, parts, 3 if on_cpu() else 32)
    return clear_residue(shifts, jnp.broadcast_to((field_hz == 0).all(), shifts.shape))[None]


def _constants(**given: Numbers | None) -> dict[str, Any]:
    return {k: floats(k, value, "", low=0) for k, value in given.items() if value is not None}


def _levels(levels: Numbers | None, count: int) -> Array:
    if count < 2:
        raise InputError(f"A sequence has {count} level. Give at least its two ends.")
    values = floats("levels", np.arange(count) if levels is None else levels, str(count))
    if not is_traced(values) and (np.diff(values) <= 0).any():
        raise InputError(f"levels is {values}. Give numbers that rise.")
    return values
