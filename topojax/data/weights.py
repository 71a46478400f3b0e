"""Weights in safetensors, PyTorch's files or the Hugging Face hub. Loading runs no code."""

import functools
import hashlib
import re
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import jax
import msgspec
import numpy as np
from flax import nnx
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from topojax.core.checks import float_type, floats
from topojax.core.pytree import is_staged, is_traced
from topojax.data.torch_files import Stored, is_torch_file, read_checkpoint, reading
from topojax_hardware import InputError
from topojax_hardware.files import PathLike, new_file

M = TypeVar("M", bound=nnx.Module)

EMBEDDED = Path(__file__).parent / "embedded"
HUB_WEIGHTS = "model.safetensors"
HUB_CONFIG = "config.json"
_FILE_SUFFIXES = (".safetensors", ".pt", ".pth", ".ckpt", ".torch", ".bin", ".tar", ".pkl", ".zip")


class TimmModel(NamedTuple):
    """What timm's config must say of a model: its weights alone do not show these."""

    architecture: str
    pixel_mean: np.ndarray
    pixel_sd: np.ndarray


class WeightFile:
    """The tensors of a file, of `name` in a folder, or of `name` in the package for "embedded".

    Only with `hub` can `source` be a hub name, so that other mistyped paths stay off the network.
    A tensor is read when it is asked for.
    """

    def __init__(self, source: PathLike, name: str, hub: TimmModel | None = None) -> None:
        self.path = _locate(source, name, hub)
        self.metadata, self._tensors = _open(self.path)

    @property
    def keys(self) -> list[str]:
        return list(self._tensors)

    def __contains__(self, key: str) -> bool:
        return key in self._tensors

    def require_version(self, version: str, unmarked: str | None = None) -> None:
        """`unmarked` is the version of a file that states none."""
        if (found := self.metadata.get("version", unmarked)) != version:
            raise InputError(
                f"{self.path} has format version {found}, and this topojax reads version "
                f"{version}. Upgrade topojax, or make the file again."
            )

    def shape(self, key: str) -> tuple[int, ...]:
        return self._stored(key).shape

    def tensor(self, key: str, shape: str | tuple[int, ...]) -> np.ndarray:
        """One tensor, checked to be finite and of `shape`."""
        spelled = shape if isinstance(shape, str) else ", ".join(map(str, shape))
        return floats(f"{key} in {self.path}", self._stored(key).read(), spelled)

    def _stored(self, key: str) -> Stored:
        if key not in self:
            raise InputError(
                f"{self.path} has no tensor {key!r}. See docs/formats.md for its keys."
            )
        return self._tensors[key]


def save_tensors(path: PathLike, tensors: Mapping[str, np.ndarray], **metadata: str) -> None:
    """Write a new safetensors file, which `WeightFile` reads."""
    contiguous = {key: np.ascontiguousarray(values) for key, values in tensors.items()}
    with new_file(path) as scratch:
        # `save_file` would leave it readable by its owner alone.
        scratch.write_bytes(save(contiguous, metadata))


def is_hub_name(source: PathLike) -> bool:
    """Whether `source` reads as OWNER/MODEL, and not as a file or a place in a local folder."""
    return (
        isinstance(source, str)
        and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source, re.ASCII) is not None
        and not source.lower().endswith(_FILE_SUFFIXES)
        and not Path(source).parent.exists()
    )


def _locate(source: PathLike, name: str, hub: TimmModel | None) -> Path:
    place = EMBEDDED if source == "embedded" else Path(source).expanduser()
    for path in (place, place / name):
        if path.is_file():
            if hub and path.name == HUB_WEIGHTS and path.with_name(HUB_CONFIG).is_file():
                _check_config(place, path.with_name(HUB_CONFIG), hub, required=False)
            return path
    if hub is None:
        raise InputError(f'There is no {place / name}. Give "embedded", or a folder with {name}.')
    if (place / HUB_WEIGHTS).is_file():
        return _locate(place / HUB_WEIGHTS, name, hub)
    if is_hub_name(source):
        _check_config(source, _download(source, HUB_CONFIG), hub, required=True)
        return _download(source, HUB_WEIGHTS)
    problem = f"{place} has no {name}" if place.is_dir() else f"There is no file or folder {place}"
    raise InputError(
        f"{problem}. Give a weights file, a folder with {name}, or a hub name such as "
        f"timm/{hub.architecture}.tv_in1k. The hub is not asked for a name that begins with a "
        "local folder or ends like a file."
    )


def _download(source: PathLike, name: str) -> Path:
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(str(source), name))
    except Exception as error:  # the kinds depend on the hub's version and on its HTTP client
        reason = " ".join(str(error).split())
        raise InputError(
            f"There is no file or folder {source}, and the Hugging Face hub gave no {name} for "
            f"that name ({reason:.200}). Check the path, or the name and the connection."
        ) from None


class _Pixels(msgspec.Struct):
    mean: tuple[float, float, float]
    std: tuple[float, float, float]


class _TimmConfig(msgspec.Struct):
    architecture: str
    pretrained_cfg: _Pixels


def _check_config(source: PathLike, path: Path, wanted: TimmModel, required: bool) -> None:
    remedy = f"Give a model such as timm/{wanted.architecture}.tv_in1k."
    try:
        fields = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=dict)
        if not required and "pretrained_cfg" not in fields:
            return  # another program's config
        config = msgspec.convert(fields, _TimmConfig)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(
            f"The {path.name} of {source} is not timm's ({error}), so its input scaling is "
            f"unknown. {remedy}"
        ) from None
    if config.architecture != wanted.architecture:
        raise InputError(
            f"{source} is a {config.architecture}, not a {wanted.architecture}. {remedy}"
        )
    pixels = config.pretrained_cfg
    if not np.allclose((pixels.mean, pixels.std), (wanted.pixel_mean, wanted.pixel_sd), atol=1e-4):
        raise InputError(
            f"{source} scales pixels by mean {pixels.mean} and SD {pixels.std}, and topojax by "
            f"{wanted.pixel_mean} and {wanted.pixel_sd}. {remedy}"
        )


def _open(path: Path) -> tuple[Mapping[str, str], dict[str, Stored]]:
    with path.open("rb") as stream:
        head = stream.read(512)
    if is_torch_file(head[:32]):
        return {}, read_checkpoint(path)
    if head[257:262] == b"ustar":
        raise InputError(
            f"{path} is a tar archive. Unpack it or, if it is in the format of PyTorch 0.1, load "
            "and save it again with PyTorch."
        )
    try:
        file = safe_open(path, "np")
    except SafetensorError as error:
        raise InputError(
            f"{path} is damaged, or is neither safetensors nor from torch.save: it begins "
            f"{head[:24]!r} ({error}). Copy or download it again."
        ) from None
    read = reading(path)(file.get_tensor)
    return file.metadata() or {}, {
        key: Stored(tuple(file.get_slice(key).get_shape()), functools.partial(read, key))
        for key in file.keys()  # noqa: SIM118
    }


def build(make: Callable[[], M], read: Callable[[tuple[Any, ...], tuple[int, ...]], Any]) -> M:
    """The module of `make`, each variable from `read(path, shape)`, with no random start-up."""
    graph, state = nnx.split(nnx.eval_shape(make))
    filled = nnx.map_state(lambda at, old: old.replace(jax.device_put(read(at, old.shape))), state)
    return nnx.merge(graph, filled)


def fingerprint(tree: Any) -> str:
    """The SHA-256 of the numbers in networks, the same in 32-bit and in 64-bit mode."""
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        digest.update(np.ascontiguousarray(leaf, np.float32).data)
    return digest.hexdigest()


def once_per_networks(measure: Callable[..., Any]) -> Callable[..., Any]:
    """Remember `measure(model, generator, *names)` by the networks' contents, which can change."""
    known: dict[Any, Any] = {}

    @functools.wraps(measure)
    def remembered(model: Any, generator: Any, *names: str) -> Any:
        networks = (model, generator)
        if is_traced(networks):
            return measure(*networks, *names)
        key = (fingerprint(networks), jax.tree.structure(networks), float_type(), names)
        if key not in known:
            # A constant, even inside a caller's jit. Outside one, this would only trace again.
            with jax.ensure_compile_time_eval() if is_staged(()) else nullcontext():
                known[key] = np.asarray(measure(*networks, *names))
        return known[key]

    return remembered
