"""An array's wiring: which channel is where."""

from collections.abc import Collection, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from topojax_hardware.arrays import ArrayMap


def draw_wiring(axes: Axes, array_map: ArrayMap, marked: Collection[int] = ()) -> None:
    """A square an electrode, with its channel and label. `marked` channels stand out."""
    positions_mm = np.array(array_map.positions_mm)
    pitch_mm = _pitch_mm(positions_mm)
    side_mm = 0.92 * pitch_mm
    squares = [Rectangle(corner, side_mm, side_mm) for corner in positions_mm - side_mm / 2]
    colours = ["#f5b889" if channel in marked else "#dcebf5" for channel in array_map.channels]
    axes.add_collection(PatchCollection(squares, facecolors=colours, edgecolors="none"))
    low, high = positions_mm.min(0) - 0.6 * pitch_mm, positions_mm.max(0) + 0.6 * pitch_mm
    axes.set(xlabel="x (mm)", ylabel="y (mm)", aspect="equal")
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    axes.set_title(f"{array_map.name}: {len(squares)} channels", parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    for axis, values in zip((axes.xaxis, axes.yaxis), map(np.unique, positions_mm.T), strict=True):
        if len(values) <= 13 and np.all(np.diff(values) > side_mm):
            axis.set_ticks(values)

    side_pt = side_mm * min(axes.bbox.size / (high - low)) * 72 / axes.figure.dpi

    def write(x_mm: float, y_mm: float, text: str, height: float, colour: str) -> None:
        size = min(side_pt * min(height, 1.6 / len(text)), 16)
        style = {"ha": "center", "va": "center", "parse_math": False, "in_layout": False}
        axes.text(x_mm, y_mm, text, style, size=size, color=colour)

    for each in array_map.electrodes:
        write(each.x_mm, each.y_mm + 0.1 * side_mm * bool(each.label), str(each.channel), 0.4, "k")
        if each.label:
            write(each.x_mm, each.y_mm - 0.28 * side_mm, each.label, 0.22, "0.3")


def wiring_figure(array_maps: Sequence[ArrayMap]) -> Figure:
    """One panel an array."""
    columns = int(np.ceil(len(array_maps) ** 0.5))
    rows = -(-len(array_maps) // columns)
    panel_inches = min(6.5, 30 / columns)
    figure = Figure((panel_inches * columns, panel_inches * rows), dpi=150, layout="constrained")
    for number, array_map in enumerate(array_maps, 1):
        draw_wiring(figure.add_subplot(rows, columns, number), array_map)
    return figure


def _pitch_mm(positions_mm: np.ndarray) -> float:
    """The side of the largest squares that do not overlap."""
    gaps = (
        np.abs(positions_mm[:index] - positions_mm[index]).max(1).min()
        for index in range(1, len(positions_mm))
    )
    return float(min(gaps, default=0.4))
