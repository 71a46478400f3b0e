"""Networks to and from weight files, under torchvision's names."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from flax import nnx

from topojax.data.weights import WeightFile, build, is_hub_name, save_tensors
from topojax.models.checkpoint import Architecture, Checkpoint
from topojax.models.resnet import IT, LAYERS, STRIDE, Classifier, ResNet18
from topojax.models.tdann import TDANN
from topojax_hardware import InputError
from topojax_hardware.files import PathLike, new_entries

WEIGHTS = "tdann.safetensors"
POSITIONS = "positions.safetensors"
FORMAT_VERSION = "1"

RESNET18 = Architecture(
    title="ResNet-18",
    timm_name="resnet18",
    anchors=("layer1.0.conv1.weight", "4.0.conv1.weight"),
    # nn.Sequential(*resnet.children()) is a common way to drop the last layer.
    renames={"0.": "conv1.", "1.": "bn1."} | {f"{n + 3}.": f"layer{n}." for n in (1, 2, 3, 4)},
    body=r"conv\d|bn\d|maxpool|relu|act1|layer\d",
    known=r"(conv1|layer[1-4]\.[01]\.conv[12]|layer[2-4]\.0\.downsample\.0)\.weight"
    r"|(bn1|layer[1-4]\.[01]\.bn[12]|layer[2-4]\.0\.downsample\.1)\.\w+",
)


def load_model(source: PathLike = "embedded") -> TDANN:
    """The embedded TDANN, or one from a folder with `tdann.safetensors` and its positions."""
    _check_is_model(source)
    positions = WeightFile(source, POSITIONS)
    weights = Checkpoint(source, WEIGHTS, RESNET18)
    weights.file.require_version(FORMAT_VERSION, unmarked=FORMAT_VERSION)
    image_size = STRIDE * positions.tensor(IT, "channel, row, column, 2").shape[1]

    def read(path: tuple[Any, ...], shape: tuple[int, ...]) -> np.ndarray:
        if path[0] == "positions_mm":
            return positions.tensor(LAYERS[path[1]], shape)
        return _tensor(weights, path, shape)

    return build(lambda: TDANN(nnx.Rngs(0), image_size), read)


def load_resnet(source: PathLike = "embedded") -> ResNet18:
    """The trunk of a ResNet-18, without positions.

    `source` is "embedded", a model's folder, a safetensors or PyTorch file, or a hub name such as
    "timm/resnet18.tv_in1k". `FILE::NAME` picks one of several networks in a file.
    """
    return _resnet(Checkpoint(source, WEIGHTS, RESNET18))


def load_classifier(source: PathLike = "embedded") -> Classifier:
    """A ResNet-18 with its last layer, from the sources that `load_resnet` takes."""
    weights = Checkpoint(source, WEIGHTS, RESNET18)
    if "fc.weight" not in weights:
        raise InputError(
            f"{source} has no last layer `fc`, so it cannot classify. Give a supervised "
            "ResNet-18, such as timm/resnet18.tv_in1k."
        )
    return _classifier(weights)


def load_trunk(source: PathLike) -> ResNet18:
    """`load_resnet`, with the last layer if the source has one, so that a layout keeps it."""
    weights = Checkpoint(source, WEIGHTS, RESNET18)
    return _classifier(weights) if "fc.weight" in weights else _resnet(weights)


def without_head(classifier: Classifier) -> ResNet18:
    """Its trunk, on the same arrays."""
    variables = dict(nnx.to_flat_state(nnx.state(classifier)))
    return build(lambda: ResNet18(nnx.Rngs(0)), lambda path, _: variables[path][...])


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
        save_tensors(scratch / POSITIONS, positions, version=FORMAT_VERSION)
        save_tensors(scratch / WEIGHTS, weights, version=FORMAT_VERSION)


def _resnet(weights: Checkpoint) -> ResNet18:
    return build(lambda: ResNet18(nnx.Rngs(0)), partial(_tensor, weights))


def _classifier(weights: Checkpoint) -> Classifier:
    classes = len(weights.tensor("fc.weight", "class, feature"))
    return build(lambda: Classifier(classes, nnx.Rngs(0)), partial(_tensor, weights))


def _check_is_model(source: PathLike) -> None:
    path = Path(source).expanduser()
    remedy = (
        "Give a ResNet-18 positions with `topojax layout`, or join a released TDANN to its own "
        "with `topojax convert`, and load the folder that they write."
    )
    if path.is_file() and path.with_name(POSITIONS).is_file():
        raise InputError(f"{source} is one file of a model. Give its folder, {path.parent}.")
    if path.is_file():
        raise InputError(f"{source} is a file, and a model is a folder with positions. {remedy}")
    if is_hub_name(source):
        raise InputError(
            f"There is no folder {source}. Check the path. If it is a hub name, those weights "
            f"have no positions. {remedy}"
        )


_TORCH_AXES = {1: (0,), 2: (1, 0), 4: (3, 2, 0, 1)}
"""By rank, our axes in the order in which PyTorch stores them."""


def _tensor(weights: Checkpoint, path: tuple[Any, ...], shape: tuple[int, ...]) -> np.ndarray:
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
