"""The curves of training runs."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure


def training_curves(runs: Mapping[str, pd.DataFrame]) -> Figure:
    """The task loss, and the spatial loss of V1, V4 and IT, with one line a run."""
    titles = {
        "task_loss": "Task loss",
        "spatial_layer2.0": "Spatial loss, V1",
        "spatial_layer3.1": "Spatial loss, V4",
        "spatial_layer4.1": "Spatial loss, IT",
    }
    figure = Figure((12, 3), layout="constrained")
    for axes, (column, title) in zip(figure.subplots(1, len(titles)), titles.items(), strict=True):
        for name, curves in runs.items():
            axes.plot(curves["epoch"], curves[column], marker="." * (len(curves) < 9), label=name)
        axes.set(xlabel="epoch", title=title)
        axes.spines[["top", "right"]].set_visible(False)
    if len(runs) > 1:
        figure.axes[0].legend(frameon=False)
    return figure
