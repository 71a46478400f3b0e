"""NetCDF, as BrainIO packs an assembly."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import xarray as xr

from topojax.data.recording import Recording
from topojax.data.responses.options import ReadOptions
from topojax.data.responses.stack import (
    OF_COLUMNS,
    Labels,
    Stack,
    check_size,
    pick_responses,
    variables_of,
)


@contextmanager
def open_stack(path: Path, options: ReadOptions) -> Iterator[Stack]:
    engine = "h5netcdf" if h5py.is_hdf5(path) else "scipy"
    with xr.open_dataset(
        path, engine=engine, cache=False, decode_times=False, decode_timedelta=False
    ) as file:

        def load(name: str) -> np.ndarray:
            check_size(name, file[name].shape, "Name a list of labels.")
            return file[name].to_numpy()

        shapes = {str(name): values.shape for name, values in file.data_vars.items()}
        responses = file[pick_responses(shapes, options.variable)].variable
        # A scalar is what is left of an axis after a selection, and labels no row or column.
        names = [
            str(name)
            for name, values in file.variables.items()
            if values.dims and set(values.dims) <= set(responses.dims)
        ]
        axes = list(map(str, responses.dims))
        yield Stack(data=responses, axes=axes, labels=Labels(names, load), loose_repetitions=True)


def write_nc(path: Path, recording: Recording) -> None:
    variables = variables_of(recording)
    responses = variables.pop("responses")
    coords = {
        name: ("neuroid" if name in OF_COLUMNS else "presentation", values)
        for name, values in variables.items()
    }
    coords["neuroid_id"] = ("neuroid", np.array(recording.labels()))
    assembly = xr.DataArray(responses, coords, ("presentation", "neuroid"), name="data")
    assembly.to_netcdf(path, engine="h5netcdf")
