"""How much an image looks like a face, to a network of the user's choice."""

from dataclasses import dataclass
from typing import Self

import jax
import numpy as np
from jaxtyping import Float

from topojax.core.batches import map_images
from topojax.core.checks import Numbers, floats, instance
from topojax.models.resnet import IMAGE_SIZE, IT, ResNet18, resized
from topojax.stats import Ridge, ridge


@dataclass(frozen=True)
class FaceScore:
    """A ridge regression on a ResNet-18's pooled features: about 1 for faces, and 0 for others.

    To judge a model's percepts, take a network that does not share its weights.
    """

    network: ResNet18
    regression: Ridge

    @classmethod
    def fit(cls, network: ResNet18, faces: Numbers, others: Numbers) -> Self:
        """From `(image, height, width, 3)` photos in [0, 1]."""
        instance("network", network, ResNet18, "one from load_resnet()")
        features = [_features(network, photos, "image") for photos in (faces, others)]
        is_face = np.repeat([1.0, 0.0], [len(each) for each in features])
        return cls(network, ridge(np.concatenate(features), is_face[:, None]))

    def __call__(self, images: Numbers) -> Float[np.ndarray, "..."]:
        """The scores of `(..., height, width, 3)` images in [0, 1]."""
        features, fit = _features(self.network, images, "..."), self.regression
        return ((features - fit.x_mean) @ fit.weights + fit.y_mean)[..., 0]


def _features(network: ResNet18, images: Numbers, axes: str) -> np.ndarray:
    pixels = floats("images", images, f"{axes}, height, width, 3", low=0, high=1)
    pooled = map_images(_pool, (network,), pixels.reshape(-1, *pixels.shape[-3:]), "scoring images")
    return np.asarray(pooled).reshape(*pixels.shape[:-3], -1)


@jax.jit
def _pool(network: ResNet18, images: jax.Array) -> jax.Array:
    return network.feature_maps(resized(images, IMAGE_SIZE))[IT].mean((1, 2))
