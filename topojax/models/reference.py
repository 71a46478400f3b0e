"""A model's responses to images from a generator's prior: its scale, and its sites' tuning."""

from typing import Self

import jax
import numpy as np
from jaxtyping import Float

from topojax.core.checks import Array, Numbers, floats, whole
from topojax.core.progress import stage
from topojax.core.pytree import pytree, static
from topojax.data.weights import once_per_networks
from topojax.generators.protocol import Generator
from topojax.models.resnet import IT
from topojax.models.tdann import TDANN
from topojax.perturb.base import BASE_RATE_HZ
from topojax.sheet.geometry import Sheet
from topojax_hardware import InputError

CALIBRATION_IMAGES = 56


@once_per_networks
def default_activation_per_hz(model: TDANN, generator: Generator, layer: str) -> Array:
    """A layer's mean activation on a fixed draw of the generator's images counts as 30 Hz."""
    latents = generator.sample(jax.random.key(0), CALIBRATION_IMAGES)
    with stage("Calibrating rates"):
        return model.respond(generator, latents, (layer,))[layer].mean() / BASE_RATE_HZ


@pytree
class Reference:
    """Latents from the prior, and one layer's responses to their images."""

    latents: Float[Array, "image latent"]
    activations: Float[Array, "image unit"]
    sheet: Sheet
    layer: str = static()

    @classmethod
    def sample(
        cls, key: jax.Array, model: TDANN, generator: Generator, count: int, layer: str = IT
    ) -> Self:
        sheet = model.sheet_of(layer)
        latents = np.asarray(
            generator.sample(key, whole("The number of reference images", count, 3))
        )
        with stage("Reference set"):
            return cls(latents, model.respond(generator, latents, (layer,))[layer], sheet, layer)

    def responses(self, site_mm: Numbers) -> Float[np.ndarray, "image"]:
        """What an electrode at `(x, y)` records for each image."""
        site = floats("site_mm", site_mm, "2")
        recorded = np.asarray(self.sheet.record(self.activations, site[None]), np.float64)[:, 0]
        if np.ptp(recorded) == 0:
            raise InputError(
                f"The site at {site} mm responds alike to every image. Choose another."
            )
        return recorded

    def tuning_direction(self, site_mm: Numbers) -> Float[np.ndarray, "latent"]:
        """The least-squares change of latent for one SD of a site's response."""
        recorded = self.responses(site_mm)
        return (recorded - recorded.mean()) / recorded.std() @ self.latents / len(recorded)
