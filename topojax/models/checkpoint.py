"""Find one network among all that a file holds, under whatever prefix a lab saved it."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from topojax.data.weights import TimmModel, WeightFile
from topojax.models.resnet import PIXEL_MEAN, PIXEL_SD
from topojax_hardware import InputError
from topojax_hardware.files import PathLike


class Architecture(NamedTuple):
    """How to recognise a network by the names of its tensors."""

    title: str
    timm_name: str
    anchors: tuple[str, ...]
    """One key in each of its spellings. What precedes it in a file is the network's prefix."""
    renames: Mapping[str, str]
    """Other beginnings of keys, and torchvision's for them."""
    body: str
    """A pattern for the modules that compute features. Heads beside them are left alone."""
    known: str
    """A pattern for every key of the body. A deeper network has all of these, and more."""


class Checkpoint:
    """One network's tensors, under torchvision's names. `FILE::NAME` picks among several."""

    def __init__(self, source: PathLike, name: str, kind: Architecture) -> None:
        place, picked, choice = str(source).partition("::")
        hub = TimmModel(kind.timm_name, PIXEL_MEAN, PIXEL_SD)
        self.file = WeightFile(place if picked else source, name, hub)
        self._source, self._kind = source, kind
        networks = self._networks()
        if picked and choice in networks:
            networks = {choice: networks[choice]}
        self._keys = max(networks.values(), key=len)
        if (picked and choice not in networks) or not all(map(self._is_copy, networks.values())):
            problem = f"no network named {choice!r}" if picked else "networks that differ"
            options = ", ".join(f"{place}::{prefix}" for prefix in networks)
            raise InputError(f"{place} holds {problem}. Give one of {options}")
        for key in self._keys:
            if re.fullmatch(kind.body, key.partition(".")[0]) and not re.fullmatch(kind.known, key):
                raise self._other_network(f"it also has {key}")

    def __contains__(self, key: str) -> bool:
        return key in self._keys

    def tensor(self, key: str, *shapes: str | tuple[int, ...]) -> np.ndarray:
        """One tensor, checked to be finite and of one of `shapes`."""
        if key not in self:
            raise self._other_network(f"it has no {key}")
        shape = self.file.shape(self._keys[key])
        if shape not in shapes and not isinstance(shapes[0], str):
            raise self._other_network(f"{key} has shape {shape}, not {shapes[0]}")
        return self.file.tensor(self._keys[key], shape if shape in shapes else shapes[0])

    def _networks(self) -> dict[str, dict[str, str]]:
        """For each prefix, the file's keys by torchvision's."""
        keys = self.file.keys
        prefixes = [
            key.removesuffix(anchor)
            for key in keys
            for anchor in self._kind.anchors
            if f".{key}".endswith(f".{anchor}")
        ]
        if not prefixes:
            held = f"its keys begin {', '.join(keys[:3])}" if keys else "it has no tensors"
            raise self._other_network(f"no key ends in {self._kind.anchors[0]}, and {held}")
        return {
            prefix.removesuffix("."): {
                self._renamed(key.removeprefix(prefix)): key
                for key in keys
                if key.startswith(prefix)
            }
            for prefix in prefixes
        }

    def _renamed(self, key: str) -> str:
        for theirs, ours in self._kind.renames.items():
            if key.startswith(theirs):
                return ours + key.removeprefix(theirs)
        return key

    def _is_copy(self, other: Mapping[str, str]) -> bool:
        """A module that is registered under two names is saved twice, and leaves no choice."""
        pairs = [(key, other[name]) for name, key in self._keys.items() if name in other]
        return other is self._keys or all(
            np.array_equal(self.file.tensor(ours, "..."), self.file.tensor(theirs, "..."))
            for ours, theirs in pairs
        )

    def _other_network(self, reason: str) -> InputError:
        return InputError(
            f"{self._source} is not a plain {self._kind.title}: {reason}. Give the state_dict of "
            f"torchvision's or timm's {self._kind.timm_name}."
        )
