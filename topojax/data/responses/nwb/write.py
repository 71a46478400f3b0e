"""Write responses as NWB."""

from datetime import UTC, datetime
from pathlib import Path
from uuid import uuid4

import numpy as np
import pynwb
from pynwb.core import VectorData
from pynwb.ecephys import ElectricalSeries

from topojax.data.recording import Recording
from topojax.data.responses.stack import OF_COLUMNS, variables_of


def write_nwb(path: Path, recording: Recording) -> None:
    """A series at 10 Hz that holds each response through a 200 ms trial, and 0 in between."""
    variables = variables_of(recording)
    responses = variables.pop("responses")
    count, width = responses.shape
    nwb = pynwb.NWBFile("Responses to images", str(uuid4()), datetime.now(UTC))
    group = nwb.create_electrode_group(
        name="array",
        description="The recorded array",
        location="unknown",
        device=nwb.create_device(name="array"),
    )
    electrodes = {name: variables.pop(name) for name in OF_COLUMNS if name in variables}
    if recording.positions_mm is not None:
        electrodes |= {f"rel_{axis}": 1000.0 * electrodes.pop(f"{axis}_mm") for axis in "xy"}
    for name in sorted(electrodes.keys() & {"channel", "column_name"}):
        nwb.add_electrode_column(name, f"Each electrode's {name}")
    for column in range(width):
        own = {name: values[column].item() for name, values in electrodes.items()}
        nwb.add_electrode(group=group, location="unknown", **own)
    starts = 3 * np.arange(count)
    trials = {"start_time": starts / 10, "stop_time": (starts + 2) / 10} | variables
    nwb.trials = pynwb.epoch.TimeIntervals(
        name="trials",
        description="One a presentation",
        id=np.arange(count),
        columns=[
            VectorData(
                name=name,
                description=name,
                data=values.astype(object) if values.dtype.kind == "U" else values,
            )
            for name, values in trials.items()
        ],
    )
    samples = np.repeat(responses, 3, axis=0)
    samples[2::3] = 0
    region = nwb.create_electrode_table_region(list(range(width)), "Every electrode")
    module = nwb.create_processing_module("ecephys", "Multi-unit activity")
    module.add(ElectricalSeries(name="MUA", data=samples, electrodes=region, rate=10.0))
    with pynwb.NWBHDF5IO(path, "w") as io:
        io.write(nwb)
