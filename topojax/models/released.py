"""The TDANNs of Margalit et al. (2024): a VISSL checkpoint, and a position file for each block."""

import math
from pathlib import Path
from typing import Any, Literal

import numpy as np

from topojax.core.checks import floats, one_of
from topojax.data.torch_files import check_size, read_attributes, reading
from topojax.data.weights import is_hub_name
from topojax.models.files import load_resnet
from topojax.models.resnet import IMAGE_SIZE, LAYERS, block_shape
from topojax.models.tdann import TDANN
from topojax.sheet.retinotopy import SIDES_MM
from topojax_hardware import InputError
from topojax_hardware.files import PathLike

Scale = Literal["macaque", "stored"]

HUMAN_FACTORS = dict(zip(LAYERS, (0.6, 0.6, 1.5, 1.5, 1.75, 1.4, 7, 7), strict=True))
"""The sides of the sheets in that paper's figures, over those on which the models were trained."""
SIDE_TOLERANCE = 0.1
_POSITION_FOLDERS = {
    "simclr_spatial": "simclr_spatial_resnet18_fuzzy_swappedon_SineGrating2019_lw0",
    "supervised_spatial": "supervised_resnet18_lw0",
}


def load_released(checkpoint: PathLike, positions: PathLike, scale: Scale | None = None) -> TDANN:
    """A released TDANN, from its checkpoint and its folder of `.npz` or `.pkl` position files.

    Positions that are not plainly at macaque scale need `scale`: "macaque" converts those at the
    paper's human scale, and "stored" keeps any as they are.
    """
    if is_hub_name(checkpoint):
        raise InputError(f"There is no file {checkpoint}. Give the checkpoint, a .torch file.")
    _check_pair(Path(checkpoint).absolute(), Path(positions).absolute())
    positions_mm = released_positions(positions, scale)
    return TDANN.of(load_resnet(checkpoint), positions_mm)


def released_positions(positions: PathLike, scale: Scale | None = None) -> dict[str, np.ndarray]:
    """For each block, its `(channel, row, column, 2)` positions in mm."""
    folder = Path(positions).expanduser()
    return _scaled({layer: _positions(folder, layer) for layer in LAYERS}, folder, scale)


def released_neighbourhoods(positions: PathLike) -> dict[str, np.ndarray]:
    """For each block, the `(neighbourhood, member)` units on which its loss was computed."""
    found = {}
    for layer in LAYERS:
        path, (stored,) = _read(Path(positions).expanduser(), layer, "neighborhood_indices")
        name, units = f"neighborhood_indices in {path}", math.prod(block_shape(layer, IMAGE_SIZE))
        members = floats(name, stored, "neighbourhood, member", low=0, high=units - 1)
        if (members != np.round(members)).any():
            raise InputError(f"{name} has fractions. Give the numbers of units.")
        found[layer] = members.astype(np.int32)
    return found


def _check_pair(checkpoint: Path, positions: Path) -> None:
    """No file says which positions a checkpoint was trained on, but the released folders do."""
    for task, folder in _POSITION_FOLDERS.items():
        others = set(_POSITION_FOLDERS.values()) - {folder}
        if checkpoint.parent.name.startswith(task) and others & set(positions.parts):
            raise InputError(
                f"{positions} has the positions of other models. A {task} checkpoint was trained "
                f"on those in {folder}. Give that folder."
            )


def _read(folder: Path, layer: str, *names: str) -> tuple[Path, list[Any]]:
    """A block's file, and some of its fields. Of the two forms, `.npz` comes first."""
    path = folder / f"{layer}.npz"
    if path.is_file():
        with reading(path), np.load(path, allow_pickle=False) as file:
            check_size(path, sum(member.file_size for member in file.zip.infolist()))
            fields = {name: file[name] for name in names if name in file}
    elif (path := path.with_suffix(".pkl")).is_file():
        fields = read_attributes(path)
    else:
        inner = sorted(str(found.parent) for found in folder.glob(f"*/{layer}.*"))
        remedy = " or ".join(dict.fromkeys(inner)) or "the folder with a file for each block"
        raise InputError(f"There is no {layer}.npz or {layer}.pkl in {folder}. Give {remedy}.")
    for name in names:
        if name not in fields:
            raise InputError(f"{path} has no field {name!r}. Give a position file of a TDANN.")
    return path, [fields[name] for name in names]


def _positions(folder: Path, layer: str) -> np.ndarray:
    path, (name, dims, coordinates) = _read(folder, layer, "name", "dims", "coordinates")
    if str(name) != layer:
        raise InputError(f"{path} holds the positions of {name}. Give each file its block's name.")
    shape = block_shape(layer, IMAGE_SIZE)
    if (stated := tuple(np.ravel(dims).tolist())) != shape:
        raise InputError(
            f"{path} has dims {stated}, and {layer} of a ResNet-18 at {IMAGE_SIZE} pixels has "
            f"{shape}. Give the positions of that network."
        )
    flat_mm = floats(f"coordinates in {path}", coordinates, f"{math.prod(shape)}, 2")
    return flat_mm.reshape(*shape, 2)


def _scaled(
    positions_mm: dict[str, np.ndarray], folder: Path, scale: Scale | None
) -> dict[str, np.ndarray]:
    if scale is not None:
        one_of("scale", scale, ("macaque", "stored"))
    sides_mm = np.array([np.ptp(positions_mm[layer], axis=(0, 1, 2)).max() for layer in LAYERS])
    macaque_mm = np.array([SIDES_MM[layer] for layer in LAYERS])
    human_mm = macaque_mm * list(HUMAN_FACTORS.values())
    macaque, human = (np.allclose(sides_mm, mm, SIDE_TOLERANCE) for mm in (macaque_mm, human_mm))
    if scale == "macaque" and human:
        return {layer: mm / HUMAN_FACTORS[layer] for layer, mm in positions_mm.items()}
    if scale == "stored" or (macaque and (scale == "macaque" or _is_first_version(folder))):
        return positions_mm

    keep = '--scale stored (in Python, scale="stored") to keep them as they are'
    if macaque:
        raise InputError(
            f"The sheets in {folder} have macaque sizes, but its version.txt does not say 1, the "
            f"version at that scale. Check where they came from, and give {keep}."
        )
    if human:
        raise InputError(
            f"The sheets in {folder} are at human scale: IT is {sides_mm[-1]:.0f} mm wide, and "
            f"{macaque_mm[-1]:g} mm in a macaque. Give --scale macaque to convert them, or {keep}."
        )
    raise InputError(
        f"The sheets in {folder} are {_listed(sides_mm)} mm wide, which is neither macaque scale "
        f"({_listed(macaque_mm)}) nor human scale. If they are in mm, give {keep}."
    )


def _is_first_version(folder: Path) -> bool:
    path = folder / "version.txt"
    with reading(path):
        return not path.exists() or path.read_text(encoding="utf-8-sig").strip() in ("1", "1.0")


def _listed(sides_mm: np.ndarray) -> str:
    return ", ".join(f"{side_mm:.3g}" for side_mm in sides_mm)
