"""The one result type of `sweep` and `optimize`, and its file."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from topojax.core.checks import Array, whole
from topojax.core.pytree import pytree, static
from topojax.perturb.base import Perturbation
from topojax.search.constraints import within_limits
from topojax.tasks.two_afc import TwoAFC
from topojax_hardware import InputError, LimitError, Limits, __version__
from topojax_hardware.files import PathLike, new_file

if TYPE_CHECKING:
    import xarray

FORMAT = "topojax-result"
FORMAT_VERSION = 1


@pytree
class Result:
    """Scores, each shaped like the candidates."""

    candidates: Perturbation
    delta_auc: Float[Array, "..."]
    """With the task's noise: the headline figure."""
    hard_delta_auc: Float[Array, "..."]
    objective: Float[Array, "..."]
    """What `top` ranks by: ΔAUC or your objective, and -inf where constraints could not be met."""
    sham_accuracy: Float[Array, "..."]
    task: TwoAFC
    """Where latents were optimised, this has the sequences of the best start."""
    latents: Float[Array, "start sequence level latent"] | None = None
    path: dict[str, Array] | None = None
    """From `optimize`: the objective and the free values, not latents, as `(start, step, ...)`."""
    limits: Limits = static(default=Limits())

    def ranking(self, count: int = 1) -> np.ndarray:
        """Flat indices of the best `count` candidates that are within the limits, best first."""
        usable = within_limits(self.candidates, self.limits)
        scores = np.where(usable, self.objective, -np.inf).ravel()
        if not (available := int(np.isfinite(scores).sum())):
            raise LimitError(
                f"No candidate is within {self.limits}. Lower the dose: larger ones are for "
                "pictures only."
            )
        count = whole("The number of best candidates within the limits", count, high=available)
        above = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
        return above[np.argsort(-scores[above], kind="stable")[:count]]

    def top(self, count: int = 1) -> Perturbation:
        """The best `count` candidates that are within the limits, best first."""
        return self.candidates.take(self.ranking(count))

    def to_xarray(self) -> "xarray.Dataset":
        """Candidates and scores, with the task's constants as attributes."""
        import xarray

        shape, axes = self.candidates.shape, self.candidates.axes
        if len(axes) != len(shape):
            axes = (
                ("candidate",) if len(shape) == 1 else tuple(f"axis_{i}" for i in range(len(shape)))
            )
        scores = ("delta_auc", "hard_delta_auc", "objective", "sham_accuracy")
        variables: dict[str, Any] = {name: (axes, getattr(self, name)) for name in scores}
        coordinates: dict[str, Any] = {"xy": ["x", "y"]}
        for name, value in self.candidates.values.items():
            inner = ("contact", "xy") if name == "site_mm" else ("contact",)
            array = xarray.Variable((*axes, *inner), np.asarray(value))
            if self.candidates.axes:  # a product: keep each value on its own axis alone
                own = ("site", *inner) if name == "site_mm" else (name,)
                array = array.isel({axis: 0 for axis in array.dims if axis not in own})
            coordinates[name] = array
        for name, value in (self.path or {}).items():
            variables[f"path_{name}"] = ((*axes, "step", "contact", "xy")[: value.ndim], value)
        if self.latents is not None:
            variables["latents"] = ((*axes, "sequence", "level", "latent"), self.latents)
        elif self.task.sequences is not None:
            variables["latents"] = (("sequence", "level", "latent"), self.task.sequences.latents)
        attributes = {"format": FORMAT, "format_version": FORMAT_VERSION}
        return xarray.Dataset(
            variables, coordinates, attributes | describe(self.task, self.candidates)
        )

    def save(self, path: PathLike) -> None:
        """Write `to_xarray()` as NetCDF, to a file that does not exist yet."""
        with new_file(path) as scratch:
            self.to_xarray().to_netcdf(scratch, engine="h5netcdf")


def describe(task: TwoAFC, perturbation: Perturbation) -> dict[str, str | int | float]:
    """The constants behind a score, as text and numbers."""
    arrays = {*perturbation.values, "named", "axes"}
    constants = {k: v for k, v in vars(perturbation).items() if k not in arrays}
    return {
        "topojax_version": __version__,
        "perturbation": type(perturbation).__name__,
        **{
            k: getattr(v, "__name__", type(v).__name__) if callable(v) else v
            for k, v in constants.items()
        },
        "layer": task.layer,
        "readout": task.readout,
        "similarity": task.similarity,
        **({} if task.model is None else {"precision": task.model.precision}),
        "noise": float(task.noise),
        "activation_per_hz": float(task.activation_per_hz),
    }


def open_result(path: PathLike) -> "xarray.Dataset":
    """Read a saved result into memory."""
    import xarray

    if not Path(path).is_file():
        raise InputError(f"There is no file {path}. Give one that Result.save wrote.")
    try:
        dataset = xarray.load_dataset(path, engine="h5netcdf")
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is not NetCDF ({error}). Give what Result.save wrote.") from None
    found = (dataset.attrs.get("format"), dataset.attrs.get("format_version"))
    if found != (FORMAT, FORMAT_VERSION):
        raise InputError(
            f"{path} has format {found[0]}, version {found[1]}, and this topojax reads {FORMAT}, "
            f"version {FORMAT_VERSION}. Give what Result.save wrote, or upgrade topojax."
        )
    return dataset
