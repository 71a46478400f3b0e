"""The networks of a search, checked to be the ones that it began with."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from topojax.core.checks import Array
from topojax.data.weights import fingerprint
from topojax.generators.loading import load_generator
from topojax.models.files import load_model
from topojax.models.tdann import TDANN
from topojax.models.vgg import load_vgg16
from topojax.perceptography.davinci import DaVinci
from topojax.perceptography.recent import RecentActivity
from topojax.perceptography.store import SETTINGS, Store
from topojax_hardware import InputError

SPARE_IMAGES = 256
"""Remembered beyond a round's trials, which a confirming round can exceed."""


class Studio:
    """A search with its networks, which load from where its settings say unless they are given."""

    def __init__(self, store: Store, generator: Any = None, model: TDANN | None = None) -> None:
        self.store, self._generator, self._model = store, generator, model
        self.settings = store.history.settings

    @functools.cached_property
    def model(self) -> TDANN:
        return self._checked("model", self._model, load_model)

    @functools.cached_property
    def see(self) -> RecentActivity:
        """The model's IT for images. An observer with the same weights can share it."""
        return RecentActivity(self.model, self.settings.round_trials + SPARE_IMAGES)

    @functools.cached_property
    def columns(self) -> Float[np.ndarray, "unit column"]:
        return self.model.sheet.column_weights()

    @functools.cached_property
    def davincis(self) -> list[DaVinci]:
        """One for each seed image, over that image as it is shown."""
        generator = self._checked("generator", self._generator, load_generator)
        seeds = range(self.settings.seed_images)
        pairs = zip(self.store.rows("genes", seeds), self.store.images(seeds), strict=True)
        return [DaVinci(generator, genes, image) for genes, image in pairs]

    def key(self, round_number: int) -> jax.Array:
        return jax.random.fold_in(jax.random.key(self.settings.seed), round_number)

    def features(self, images: Array) -> Float[np.ndarray, "image feature"]:
        """What Ahab compares images by: VGG-16's features, or the model's channel means in IT."""
        if self.settings.features == "vgg16":
            return np.asarray(self._vgg(images))
        return self.model.channel_means(self.model(images))

    @functools.cached_property
    def _vgg(self) -> Callable[[Array], Any]:
        return load_vgg16()

    def _checked(self, name: str, given: Any, load: Callable[[str], Any]) -> Any:
        source, folder = getattr(self.settings, name), self.store.folder
        try:
            network = given or load(source)
        except InputError as error:
            raise InputError(
                f"{error} If the {name} has moved, correct its path in {folder / SETTINGS}."
            ) from None
        if fingerprint(network) != self.settings.hashes[name]:
            raise InputError(
                f"The {name} is not the one that {folder} began with, which was at {source}. "
                "Use that one."
            )
        return network
