"""Networks to and from weight files, under torchvision's names."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from flax import nnx
from safetensors.numpy import save_file

from topojax.data.weights import WeightFile, build
from topojax.models.resnet import IT, LAYERS, STRIDE, Classifier, ResNet18
from topojax.models.tdann import TDANN
from topojax_hardware import InputError
from topojax_hardware.files import PathLike, new_entries

WEIGHTS = "tdann.safetensors"
POSITIONS = "positions.safetensors"
FORMAT_VERSION = "1"


def load_model(source: PathLike = "embedded") -> TDANN:
    """The embedded TDANN, or one from a folder with `tdann.safetensors` and its positions."""
    weights, positions = WeightFile(source, WEIGHTS), WeightFile(source, POSITIONS)
    if (version := weights.metadata.get("version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise InputError(
            f"{weights.path} is a model of format version {version}, and this topojax reads "
            f"version {FORMAT_VERSION}. Upgrade topojax."
        )
    image_size = STRIDE * positions.tensor(IT, "channel, row, column, 2").shape[1]

    def read(path: tuple[Any, ...], shape: tuple[int, ...]) -> np.ndarray:
        if path[0] == "positions_mm":
            return positions.tensor(LAYERS[path[1]], shape)
        return _tensor(weights, path, shape)

    return build(lambda: TDANN(nnx.Rngs(0), image_size), read)


def load_resnet(source: PathLike = "embedded") -> ResNet18:
    """The trunk of a ResNet-18, without positions."""
    weights = WeightFile(source, WEIGHTS)
    return build(lambda: ResNet18(nnx.Rngs(0)), lambda *place: _tensor(weights, *place))


def load_classifier(source: PathLike = "embedded") -> Classifier:
    """A ResNet-18 with its last layer, from the sources that `load_resnet` takes."""
    weights = WeightFile(source, WEIGHTS)
    classes = len(weights.tensor("fc.bias", "class"))
    return build(lambda: Classifier(classes, nnx.Rngs(0)), lambda *place: _tensor(weights, *place))


def save_model(model: TDANN, folder: PathLike, fc: nnx.Linear | None = None) -> None:
    """Write the two files that `load_model` reads. With `fc`, `load_classifier` reads them too."""
    variables: dict[tuple[Any, ...], Any] = dict(nnx.to_flat_state(nnx.state(model)))
    if fc is not None:
        variables |= {("fc", *path): value for path, value in nnx.to_flat_state(nnx.state(fc))}
    weights, positions = {}, {}
    for path, variable in variables.items():
        values = np.asarray(variable[...], np.float32)
        if path[0] == "positions_mm":
            positions[LAYERS[path[1]]] = values
        else:
            weights[_torchvision_key(path)] = values.transpose(_TORCH_AXES[values.ndim])
    with new_entries(folder, [POSITIONS, WEIGHTS]) as scratch:
        _save(positions, scratch / POSITIONS)
        _save(weights, scratch / WEIGHTS)


def _save(tensors: Mapping[str, np.ndarray], path: Path) -> None:
    contiguous = {key: np.ascontiguousarray(values) for key, values in tensors.items()}
    save_file(contiguous, path, {"version": FORMAT_VERSION})


_TORCH_AXES = {1: (0,), 2: (1, 0), 4: (3, 2, 0, 1)}
"""By rank, our axes in the order in which PyTorch stores them."""


def _tensor(weights: WeightFile, path: tuple[Any, ...], shape: tuple[int, ...]) -> np.ndarray:
    axes = _TORCH_AXES[len(shape)]
    stored = weights.tensor(_torchvision_key(path), tuple(shape[axis] for axis in axes))
    return stored.transpose(np.argsort(axes))


def _torchvision_key(path: tuple[Any, ...]) -> str:
    """The name that torchvision's ResNet-18 has for one of our variables."""
    name = {"bias": "bias", "mean": "running_mean", "var": "running_var"}.get(path[-1], "weight")
    if path[0] == "fc":
        return f"fc.{name}"
    prefix, part = ("", "first") if path[0] == "stem" else (f"{LAYERS[path[1]]}.", path[2])
    conv, norm = {
        "first": ("conv1", "bn1"),
        "second": ("conv2", "bn2"),
        "downsample": ("downsample.0", "downsample.1"),
    }[part]
    return f"{prefix}{norm if 'norm' in path else conv}.{name}"
