"""What a training run is told, and the TOML file that says it."""

import math
from pathlib import Path
from typing import Any, Literal, Self

import msgspec

from topojax.data.responses.options import parse_ranges
from topojax_hardware import InputError
from topojax_hardware.files import PathLike
from topojax_hardware.records import Record
from topojax_hardware.rigfile import read_toml

Task = Literal["simclr", "supervised", "distillation"]

PAPER_EPOCHS = 200
SGD_RATE_AN_IMAGE = 0.6 / 512
ADAM_RATE = 1e-4
MAX_SEEDS = 100
MAX_STEPS = 10**8

BY_TASK: dict[str, dict[str, Any]] = {
    "simclr": {},
    "supervised": {"colour_probability": 0, "grey_probability": 0, "blur_probability": 0},
    # A trained network is only nudged, so the recipe from scratch would undo it.
    "distillation": {
        "batch_size": 256,
        "optimizer": "adam",
        "weight_decay": 0,
        "warmup_share": 0.05,
        "max_gradient_norm": 5,
        "temperature": 2,
        "frozen_batch_norm": True,
        "spatial_batch_size": 256,
        "neighbourhoods": 4,
        "min_crop_area": 0.45,
        "colour_probability": 1,
        "colour_jitter": (0.3, 0, 0, 0),
        "blur_probability": 0,
        "mosaics": True,
    },
}
"""Each task's defaults, where they differ from SimCLR's."""


class TrainConfig(Record, frozen=True, kw_only=True):
    """Make one with `of` or `load`. docs/training.md explains each key."""

    images: tuple[str, ...]
    task: Task = "simclr"
    seeds: tuple[int, ...] = (0,)
    layout: str = "embedded"
    weights: str | None = None

    epochs: float | None = None
    steps: int | None = None
    batch_size: int = 512
    optimizer: Literal["sgd", "adam"] = "sgd"
    learning_rate: float | None = None
    momentum: float = 0.9
    weight_decay: float = 1e-6
    warmup_share: float = 0.0
    max_gradient_norm: float | None = None
    temperature: float = 0.1
    frozen_batch_norm: bool = False

    alpha: float = 0.25
    spatial_loss: Literal["relative", "absolute"] = "relative"
    spatial_batch_size: int = 128
    neighbourhoods: int = 1

    min_crop_area: float = 0.08
    colour_probability: float = 0.8
    colour_jitter: tuple[float, float, float, float] = (0.8, 0.8, 0.8, 0.2)
    grey_probability: float = 0.2
    blur_probability: float = 0.5
    mosaics: bool = False

    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    workers: int | None = None
    checkpoint_every: int = 250
    log_every: int = 10

    def __post_init__(self) -> None:
        for name in ("images", "layout", "weights"):
            if "" in (paths if isinstance(paths := getattr(self, name), tuple) else (paths,)):
                raise InputError(f"{name} has an empty path. Give one, or leave it out.")
        if not self.images:
            raise InputError("There are no images to train on. Give one or more folders.")
        if not 0 < len(set(self.seeds)) == len(self.seeds) <= MAX_SEEDS:
            raise InputError(f"seeds is {list(self.seeds)}. Give 1 to {MAX_SEEDS} different ones.")
        if self.epochs is not None and self.steps is not None:
            raise InputError("Both epochs and steps are given. Give one of them.")
        if self.task == "distillation" and self.weights is None:
            raise InputError("Distillation needs a teacher. Give its weights.")
        if self.mosaics and (self.task != "distillation" or self.batch_size % 4):
            raise InputError("mosaics needs distillation, and a batch_size that 4 divides.")
        self.require_positive("epochs", "learning_rate", "max_gradient_norm", "temperature")
        self.require_positive("checkpoint_every", "log_every")
        spans = {
            "seeds": (0, 2**32 - 1),
            "steps": (1, MAX_STEPS),
            "batch_size": (2, 2**16),
            "spatial_batch_size": (2, 2**16),
            "neighbourhoods": (1, 256),
            "workers": (0, 256),
            "alpha": (0, 1000),
            "min_crop_area": (0.001, 1),
            "warmup_share": (0, 0.5),
            "momentum": (0, 0.999),
        }
        shares = ("colour_probability", "colour_jitter", "grey_probability", "blur_probability")
        for name, span in (spans | dict.fromkeys((*shares, "weight_decay"), (0, 1))).items():
            self.require_within(name, *span)

    @classmethod
    def of(cls, /, **settings: Any) -> Self:
        """From the keys of a TOML file, with the defaults of the task that they name."""
        settings = msgspec.to_builtins(settings, enc_hook=_plain)
        settings = {name: _as_meant(name, value) for name, value in settings.items()}
        settings = BY_TASK.get(str(settings.get("task")), {}) | {"images": []} | settings
        try:
            return msgspec.convert(settings, cls)
        except msgspec.ValidationError as error:
            raise InputError(
                str(error.__cause__ or f"{error}. docs/training.md lists the keys.")
            ) from None

    @classmethod
    def load(cls, path: PathLike, **changes: Any) -> Self:
        """Read a TOML file, whose paths are taken from the working folder. `changes` win."""
        typed = read_toml(Path(path).expanduser())
        settings = {key.lower().replace("-", "_"): value for key, value in typed.items()}
        if len(settings) < len(typed):
            raise InputError(f"{path} has a key twice, in two spellings. Keep one of them.")
        for name in (name for name, value in settings.items() if isinstance(value, dict)):
            raise InputError(f"{path} has a table [{name}]. Put every key at the top, under none.")
        if changes.keys() & {"epochs", "steps"}:
            settings = {k: v for k, v in settings.items() if k not in ("epochs", "steps")}
        try:
            return cls.of(**settings | changes)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    @property
    def views(self) -> int:
        return 2 if self.task == "simclr" else 1

    @property
    def peak_rate(self) -> float:
        """By default SGD's rate follows the batch, as the paper's 0.6 for 512 images does."""
        usual = SGD_RATE_AN_IMAGE * self.batch_size if self.optimizer == "sgd" else ADAM_RATE
        return self.learning_rate or usual

    @property
    def spatial_groups(self) -> int:
        """Equal parts of a batch, of `spatial_batch_size` images or more where it has as many."""
        most = max(1, self.batch_size // self.spatial_batch_size)
        return max(count for count in range(1, most + 1) if self.batch_size % count == 0)

    def total_steps(self, images: int) -> int:
        steps = self.steps or (self.epochs or PAPER_EPOCHS) * images / self.batch_size
        if steps > MAX_STEPS:
            raise InputError(f"The run has {steps:.3g} steps. Give at most {MAX_STEPS:,}.")
        return math.ceil(steps)


def _as_meant(name: str, value: Any) -> Any:
    """Words in any case, seeds as `--seeds` takes them, 1e5 as a count, and one for a list."""
    if isinstance(value, str) and name in ("task", "optimizer", "spatial_loss", "precision"):
        return value.strip().lower()
    if isinstance(value, str) and name == "seeds":
        return parse_ranges(name, value)
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    return [value] if name in ("images", "seeds") and not isinstance(value, list | tuple) else value


def _plain(value: Any) -> Any:
    """Paths as text, and NumPy's numbers and ranges as Python's."""
    if isinstance(value, range):
        return list(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)
