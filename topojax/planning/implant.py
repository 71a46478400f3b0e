"""A rig's array at a known place on the sheet, for searches that are to end on its electrodes."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, Self

import msgspec
import numpy as np
from jaxtyping import Float

from topojax.core.checks import floats
from topojax.mapping.pose import Pose
from topojax_hardware import InputError
from topojax_hardware.arrays import ArrayMap
from topojax_hardware.files import PathLike, load_versioned
from topojax_hardware.rig import Rig


class _Electrode(msgspec.Struct):
    channel: int
    array_mm: tuple[float, float]
    site_mm: tuple[float, float]
    left_out: str | None


class PlacementFile(msgspec.Struct, kw_only=True):
    """What a search reads of the `placement.json` that `topojax place` writes."""

    format: Literal["topojax-placement"] = "topojax-placement"
    version: int = 1
    model_sha256: str
    layer: str
    matched: bool
    electrodes: tuple[_Electrode, ...]


@dataclass(frozen=True)
class Implant:
    """Each electrode's model site, in the order of the map, and the channels that may fire."""

    array: ArrayMap
    site_mm: Float[np.ndarray, "channel 2"]
    usable: Collection[int]

    @classmethod
    def at(cls, rig: Rig, pose: Pose) -> Self:
        """At a pose that the user states, as for an array that cannot record."""
        return cls(rig.array, floats("The pose", pose.sites_mm(rig.array.positions_mm)), rig.wiring)

    @classmethod
    def placed(cls, rig: Rig, path: PathLike, model_sha256: str, layer: str) -> Self:
        """As a placement's file has it, if that is a match of this array, model and layer."""
        stored, array = load_versioned(path, PlacementFile, "placement"), rig.array
        places = [(each.channel, each.array_mm) for each in stored.electrodes]
        faults = {
            "is no match": not stored.matched,
            "is for another model": stored.model_sha256 != model_sha256,
            f"is for {stored.layer}, not {layer}": stored.layer != layer,
            f"is for another array than that of {rig.path}": places
            != list(zip(array.channels, array.positions_mm, strict=True)),
        }
        for fault in filter(faults.get, faults):
            raise InputError(f"The placement in {path} {fault}. Run `topojax place` again.")
        good = {each.channel for each in stored.electrodes if each.left_out is None}
        site_mm = floats(f"site_mm in {path}", [each.site_mm for each in stored.electrodes])
        return cls(array, site_mm, good & set(rig.wiring))

    @property
    def usable_site_mm(self) -> Float[np.ndarray, "usable 2"]:
        return self.site_mm[np.isin(self.array.channels, list(self.usable))]
