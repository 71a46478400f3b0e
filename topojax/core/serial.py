"""Arrays as bytes, for a file, another process or a hash. Reading them never runs code."""

import hashlib
import io
from typing import Any

import jax
import numpy as np


def packed(*arrays: Any, **named: Any) -> bytes:
    """The contents of an npz file."""
    with io.BytesIO() as buffer:
        np.savez(buffer, *arrays, **named)
        return buffer.getvalue()


def unpacked(content: bytes) -> dict[str, np.ndarray]:
    """What `packed` was given, in its order. A checksum shows any damage."""
    with np.load(io.BytesIO(content)) as stored:
        return dict(stored)


def digest(tree: Any) -> str:
    """The SHA-256 of a tree's arrays, numbers and text, with their shapes and types."""
    hashed = hashlib.sha256()
    for leaf in map(np.asarray, jax.tree.leaves(tree)):
        hashed.update(repr((leaf.shape, leaf.dtype)).encode() + leaf.tobytes())
    return hashed.hexdigest()
