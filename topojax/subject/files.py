"""A subject's file, which holds what the planner is not told, and an array for it to wear."""

from typing import Literal

import jax
import msgspec
import numpy as np

from topojax.core.checks import numpy_rng
from topojax.data.weights import fingerprint
from topojax.mapping.pose import Pose
from topojax.models.tdann import TDANN
from topojax.subject.animal import Subject, Traits
from topojax_hardware import InputError
from topojax_hardware.arrays import ArrayMap, Electrode
from topojax_hardware.files import PathLike, load_versioned, save_json


class _Stored(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format: Literal["topojax-subject"] = "topojax-subject"
    version: int = 1
    model_sha256: str
    centre_mm: tuple[float, float]
    angle_deg: float
    mirrored: bool
    traits: Traits
    array: ArrayMap


def save_subject(path: PathLike, subject: Subject) -> None:
    """Write all of a subject but its model's weights, as JSON."""
    model_sha256, pose = fingerprint(subject.model), subject.pose._asdict()
    save_json(
        path, _Stored(model_sha256=model_sha256, **pose, traits=subject.traits, array=subject.array)
    )


def load_subject(path: PathLike, model: TDANN) -> Subject:
    """Read a subject back, given the model that it was made from."""
    stored = load_versioned(path, _Stored, "subject")
    if stored.model_sha256 != fingerprint(model):
        raise InputError(f"The subject in {path} was made from another model. Give that one.")
    pose = Pose(np.array(stored.centre_mm), stored.angle_deg, stored.mirrored)
    return Subject(model, stored.array, pose, stored.traits)


def irregular_array(key: jax.Array) -> ArrayMap:
    """96 of 10 × 10 places, wired in no order. As on many real arrays, one gap is not a corner."""
    rng, corners = numpy_rng(key), [0, 9, 90, 99]
    gaps = [*rng.choice(corners, 3, replace=False), rng.choice(np.setdiff1d(range(100), corners))]
    places = np.setdiff1d(range(100), gaps)
    electrodes = (
        Electrode(
            channel=channel,
            x_mm=int(places[index] % 10) * 4 / 10,
            y_mm=int(places[index] // 10) * 4 / 10,
            label=f"elec{index + 1}",
        )
        for channel, index in enumerate(rng.permutation(96), 1)
    )
    return ArrayMap(name="simulated array", electrodes=tuple(electrodes))
