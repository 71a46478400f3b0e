"""The neighbourhoods that a model's folder keeps for training."""

from collections.abc import Mapping
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Int

from topojax.data.weights import WeightFile, save_tensors
from topojax.models.resnet import LAYERS, depth
from topojax.models.tdann import TDANN
from topojax.sheet.neighbourhoods import neighbourhoods
from topojax.sheet.retinotopy import SIDES_MM, tile_mm
from topojax_hardware import InputError
from topojax_hardware.files import PathLike

NEIGHBOURHOODS = "neighbourhoods.safetensors"
FORMAT_VERSION = "1"

Members = Int[np.ndarray, "neighbourhood member"]


def save_neighbourhoods(members: Mapping[str, Members], folder: PathLike) -> None:
    small = {
        layer: np.asarray(units, np.min_scalar_type(units.max()))
        for layer, units in members.items()
    }
    save_tensors(Path(folder, NEIGHBOURHOODS), small, version=FORMAT_VERSION)


def load_neighbourhoods(source: PathLike, model: TDANN) -> dict[str, Members]:
    """Those in the folder of `model`, checked against its positions; or else one fixed draw."""
    if source == "embedded" or not Path(source, NEIGHBOURHOODS).expanduser().exists():
        key = jax.random.key(0)
        return {
            layer: neighbourhoods(jax.random.fold_in(key, depth(layer)), *_sheet(model, layer))
            for layer in LAYERS
        }
    file = WeightFile(source, NEIGHBOURHOODS)
    file.require_version(FORMAT_VERSION)
    return {layer: _checked_members(file, layer, *_sheet(model, layer)) for layer in LAYERS}


def _checked_members(
    file: WeightFile, layer: str, positions_mm: np.ndarray, width_mm: float
) -> Members:
    def refuse(problem: str) -> InputError:
        return InputError(
            f"{file.path} does not fit the model beside it: in {layer}, {problem}. Give the files "
            "of one layout, or move this one away to draw new neighbourhoods."
        )

    stored = file.tensor(layer, "neighbourhood, member")
    members = stored.clip(0, len(positions_mm) - 1).astype(np.int32)
    if (wrong := members != stored).any():
        raise refuse(f"{stored[wrong][0]:g} is not one of the {len(positions_mm):,} units")
    if members.shape[1] < 3:
        raise refuse(f"a neighbourhood has {members.shape[1]} units, and the loss needs 3")
    sample = members[:: max(len(members) // 256, 1)]
    if (span_mm := np.ptp(positions_mm[sample], axis=1).max()) > 1.05 * width_mm:
        raise refuse(f"a neighbourhood is {span_mm:.3g} mm wide, not {width_mm:.3g} mm")
    return members


def _sheet(model: TDANN, layer: str) -> tuple[np.ndarray, float]:
    """A block's positions, and its neighbourhoods' width at whatever scale the sheet has."""
    positions_mm = np.asarray(model.sheet_of(layer).positions_mm)
    scale = float(np.ptp(positions_mm, axis=0).max()) / SIDES_MM[layer]
    return positions_mm, scale * tile_mm(layer, model.shape_of(layer)[1])
