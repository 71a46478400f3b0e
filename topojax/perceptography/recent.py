"""A model that remembers its responses to the latest images."""

import hashlib
from collections import OrderedDict

import numpy as np
from jaxtyping import Float

from topojax.core.checks import Numbers
from topojax.models.tdann import TDANN


class RecentActivity:
    """`model(images)`, which runs only on those that are not among the last `capacity` it saw."""

    def __init__(self, model: TDANN, capacity: int) -> None:
        self._model, self._capacity = model, capacity
        self._known: OrderedDict[bytes, np.ndarray] = OrderedDict()

    def __call__(self, images: Numbers) -> Float[np.ndarray, "image unit"]:
        pixels = np.ascontiguousarray(images)
        digests = [hashlib.sha256(image.data).digest() for image in pixels]
        if new := {digest: row for row, digest in enumerate(digests) if digest not in self._known}:
            seen = np.asarray(self._model(pixels[list(new.values())]))
            self._known.update(zip(new, map(np.copy, seen), strict=True))
        activity = np.array([self._known[digest] for digest in digests])
        for digest in digests:
            self._known.move_to_end(digest)
        while len(self._known) > self._capacity:
            self._known.popitem(last=False)
        return activity
