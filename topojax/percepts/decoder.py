"""The linear map from IT to the latent, and the images that it gives under a perturbation."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from topojax.core.batches import scan_batches
from topojax.core.checks import Array, Numbers, floats, positive, whole
from topojax.core.numerics import EXACT
from topojax.core.progress import quiet, stage
from topojax.core.pytree import is_traced, pytree, static
from topojax.data.weights import WeightFile, fingerprint, save_tensors
from topojax.generators.protocol import Generator, checked_latents, render
from topojax.models.reference import default_activation_per_hz
from topojax.models.resnet import IT
from topojax.models.tdann import TDANN
from topojax.percepts.streamed_ridge import StreamedRidge, streamed_ridge
from topojax.perturb.base import Perturbation, check_perturbation
from topojax.stats import Ridge, ridge
from topojax_hardware import InputError
from topojax_hardware.files import PathLike

FILE_NAME = "decoder.safetensors"
FORMAT_VERSION = "1"
MAX_IMAGES = 100_000
MAX_IMAGES_IN_MEMORY = 4000
TENSORS = ("activation_mean", "to_components", "to_latent", "latent_mean")


@pytree
class Decoder:
    """A ridge regression from one model's IT to one generator's latent, as two factors."""

    activation_mean: Float[Array, "unit"]
    to_components: Float[Array, "unit rank"]
    to_latent: Float[Array, "rank latent"]
    latent_mean: Float[Array, "latent"]
    networks: str = static()
    """The fingerprint of the model and generator that it was fitted to."""
    penalty: float | None = static(default=None)
    """The penalty of the fit. A file does not keep it."""

    @classmethod
    def fit(
        cls,
        model: TDANN,
        generator: Generator,
        latents: Numbers,
        rank: int | None = None,
        penalty: float | None = None,
    ) -> Self:
        """Fit on the images of `(image, latent)` latents, in about 3 GB for any number.

        Args:
            rank: Keep only this many leading components of the predictions, for a small file.
            penalty: By default, the one with the least leave-one-out error or, above 4,000
                images, the least error on a held-out part. All the images are then fitted.
        """
        targets = checked_latents(generator, latents, "image")
        whole("The number of images to fit on", len(targets), 3, MAX_IMAGES)
        rank = targets.shape[1] if rank is None else whole("rank", rank, high=targets.shape[1])
        if penalty is not None:
            penalty = positive("penalty", penalty)
        fit: Ridge | StreamedRidge
        if len(targets) <= MAX_IMAGES_IN_MEMORY:
            activations = np.asarray(model.respond(generator, targets)[IT])
            fit = ridge(activations, targets, penalty)
            predicted = (activations @ fit.weights - fit.x_mean @ fit.weights).astype(np.float64)
            scatter = predicted.T @ predicted
        else:

            def respond(rows: np.ndarray) -> np.ndarray:
                with quiet():
                    return np.asarray(model.respond(generator, targets[rows])[IT])

            fit = streamed_ridge(respond, targets, penalty)
            scatter = fit.predicted_scatter
        components = np.linalg.eigh(scatter).eigenvectors.T[::-1][:rank].astype(fit.weights.dtype)
        parts = (fit.x_mean, fit.weights @ components.T, components, fit.y_mean)
        mean, down, up, offset = (floats("The decoder", part) for part in parts)
        return cls(mean, down, up, offset, fingerprint((model, generator)), fit.penalty)

    def belongs_to(self, model: TDANN, generator: Generator) -> bool:
        return fingerprint((model, generator)) == self.networks

    def r2(self, model: TDANN, generator: Generator, latents: Numbers) -> float:
        """The share of the variance of `(image, latent)` latents that their images give back."""
        targets = checked_latents(generator, latents, "image")
        if not np.ptp(targets, axis=0).any():
            raise InputError("The latents have no variance to explain. Give 2 or more that differ.")
        check_networks(self, model, generator)
        with stage("Held-out images"):
            decoded = np.asarray(self(model.respond(generator, targets)[IT]))
        return float(1 - np.mean((decoded - targets) ** 2) / targets.var(0).mean())

    def __call__(self, activations: Numbers) -> Float[jax.Array, "... latent"]:
        """Latents for `(..., unit)` activations of IT."""
        values = floats("activations", activations, f"..., {len(self.activation_mean)}")
        components = jnp.matmul(values - self.activation_mean, self.to_components, precision=EXACT)
        return jnp.matmul(components, self.to_latent, precision=EXACT) + self.latent_mean

    def save(self, folder: PathLike) -> None:
        """Write `decoder.safetensors` in a folder, at half precision."""
        tensors = {name: np.asarray(getattr(self, name), np.float16) for name in TENSORS}
        path = f"{folder}/{FILE_NAME}"
        save_tensors(path, tensors, version=FORMAT_VERSION, networks=self.networks)


def load_decoder(source: PathLike = "embedded") -> Decoder:
    """The decoder for the embedded model and generator, or one that was saved in a folder."""
    file = WeightFile(source, FILE_NAME)
    file.require_version(FORMAT_VERSION)
    down = file.tensor("to_components", "unit, rank")
    up = file.tensor("to_latent", f"{down.shape[1]}, latent")
    mean, offset = (
        file.tensor("activation_mean", down.shape[:1]),
        file.tensor("latent_mean", up.shape[1:]),
    )
    return Decoder(mean, down, up, offset, file.metadata.get("networks", ""))


def perceive(
    model: TDANN,
    generator: Generator,
    decoder: Decoder,
    latents: Numbers,
    perturbation: Perturbation,
    layer: str = IT,
    activation_per_hz: Numbers | None = None,
) -> Float[Array, "... image height width 3"]:
    """What each of `(image, latent)` images decodes to under each candidate, as images.

    `Electrical.product(sites, current_ua=[0, 100, 500, 1000])` gives the paper's grid. These are
    pictures, so no limit applies to the dose.
    """
    sheet = model.sheet_of(layer)
    check_perturbation("The perturbation", perturbation, sheet)
    shown = checked_latents(generator, latents, "image")
    check_networks(decoder, model, generator)
    if activation_per_hz is None:
        activation_per_hz = default_activation_per_hz(model, generator, layer)
    scale = floats("activation_per_hz", activation_per_hz, "", low=0)
    activations = model.respond(generator, shown, (layer,))[layer]
    decoded = _decode(model, decoder, activations, perturbation.flat(), scale, layer)
    return render(generator, decoded.reshape(*perturbation.shape, *shown.shape))


def check_networks(decoder: Decoder, model: TDANN, generator: Generator) -> None:
    if not is_traced((model, generator)) and not decoder.belongs_to(model, generator):
        raise InputError(
            "The decoder was fitted to another model or generator. Fit one to these with "
            "Decoder.fit(model, generator, latents)."
        )


@jax.jit(static_argnames="layer")
def _decode(
    model: TDANN, decoder: Decoder, activations: Array, flat: Perturbation, scale: Array, layer: str
) -> jax.Array:
    def decode(one: Perturbation) -> jax.Array:
        perturbed = one.apply(activations, model.sheet_of(layer), scale)[0]
        return decoder(model.resume(perturbed, layer))[None]

    return scan_batches(decode, flat, 1)
