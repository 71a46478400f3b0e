"""From any format's array and labels to a `Recording`."""

import re
from collections.abc import Sequence

import numpy as np

from topojax.data.recording import Recording
from topojax.data.responses.columns import choose_columns
from topojax.data.responses.options import MAX_COLUMNS, ReadOptions
from topojax.data.responses.rows import Rows, identify_rows
from topojax.data.responses.stack import (
    BLOCK_VALUES,
    MAX_ROWS,
    STIMULUS,
    Stack,
    check_size,
    texts,
)
from topojax.data.responses.window import time_bins
from topojax_hardware import InputError
from topojax_hardware.checks import listed

AXES = {
    **dict.fromkeys(("image", "stimulus", "stimuli", "image_id", "stimulus_id"), "image"),
    **dict.fromkeys(("presentation", "trial", "event"), "presentation"),
    **dict.fromkeys(("repeat", "repetition", "rep"), "repeat"),
    **dict.fromkeys(("channel", "neuroid", "electrode", "unit", "neuron", "site"), "channel"),
    **dict.fromkeys(("time", "time_bin", "time_ms", "bin"), "time"),
}


def assemble(stack: Stack, options: ReadOptions, image_count: int | None, source: str) -> Recording:
    options.refuse("it is no NWB file", "onset")
    shape, dtype = tuple(stack.data.shape), np.dtype(stack.data.dtype)
    if dtype.kind not in "biuf":
        kind = "complex" if dtype.kind == "c" or dtype.names == ("real", "imag") else "not numbers"
        raise InputError(f"the responses are {kind} ({dtype}). Give real numbers.")
    if len(shape) < 2 or 0 in shape:
        raise InputError(f"the responses have the shape {shape}. Give images by channels.")
    axes = _axes(stack, options, image_count)
    size = dict(zip(axes, shape, strict=False))
    row_axis = "image" if "image" in size else "presentation"
    rows, repeats = size[row_axis], size.get("repeat", 1)
    if rows * repeats > MAX_ROWS or size["channel"] > MAX_COLUMNS:
        raise InputError(
            f"it has {rows * repeats:,} presentations and {size['channel']:,} channels, and the "
            f"limits are {MAX_ROWS:,} and {MAX_COLUMNS:,}. Check the axes, or save a part of it."
        )
    if "time" not in size:
        options.refuse("the responses have no time axis", "window_ms", "times_ms")
    weights = time_bins(stack.labels, options, size["time"]) if "time" in size else np.ones(1)
    columns = choose_columns(stack.labels, options, size["channel"])
    check_size("it", (rows * repeats, len(columns.index)), "Keep one array with --take.")
    images = identify_rows(stack.labels, options, row_axis, rows, image_count)

    values = _read(stack, axes, columns.index, weights)[images.order]
    for row in images.twins:
        if not stack.loose_repetitions or values[row].tobytes() == values[row + 1].tobytes():
            raise InputError(
                f"two rows have the image {images.name(images.index[row])} and the same "
                "repetition. Remove the copy, or number its repetitions through the whole file."
            )
    responses = values.reshape(-1, len(columns.index))
    shown = ~np.isnan(responses).all(axis=1)  # the rest is padding
    if not shown.any():
        raise InputError("every response is missing. Check the variable and the time window.")
    recording = Recording(
        responses=responses if shown.all() else responses[shown],
        image_index=np.repeat(images.index, repeats)[shown],
        image_count=images.count,
        image_ids=images.ids,
        channels=columns.channels,
        column_names=columns.names,
        positions_mm=columns.positions_mm,
        source=source,
    )
    _check_values(recording, images)
    return recording


def _axes(stack: Stack, options: ReadOptions, image_count: int | None) -> list[str]:
    shape = tuple(stack.data.shape)
    stated: str | Sequence[str] | None = options.axes or stack.axes
    if stated is None and stack.labels.find("axes"):
        stated = ",".join(texts(stack.labels.vector("axes")))
    if stated is None:
        if len(shape) == 2 and shape.count(image_count) == 1:
            row_axis = "presentation" if options.image_number else "image"
            return [row_axis if size == image_count else "channel" for size in shape]
        raise InputError(_unknown_axes(stack, options, image_count))
    words = re.findall(r"[^\s,;]+", stated) if isinstance(stated, str) else list(stated)
    axes = [AXES.get(word.lower().removesuffix("s")) or AXES.get(word.lower()) for word in words]
    # MATLAB drops a last axis of length 1, so a name may be left over.
    if (
        None in axes
        or len(set(axes)) != len(axes)
        or not len(shape) <= len(axes) <= len(shape) + (axes[-1:] in (["time"], ["repeat"]))
        or "channel" not in axes
        or ("image" in axes) == ("presentation" in axes)
    ):
        raise InputError(
            f"the responses have the shape {shape}, and the axes are called {listed(words)}. "
            f"Name its {len(shape)} axes in order with --axes: channel, either image or "
            "presentation, and any of repeat and time."
        )
    return list(filter(None, axes[: len(shape)]))


def _unknown_axes(stack: Stack, options: ReadOptions, image_count: int | None) -> str:
    shape = tuple(stack.data.shape)
    example = "image,channel" if len(shape) == 2 else "channel,image,repeat"
    if name := options.stimulus or options.image_number or stack.labels.find(*STIMULUS):
        count = len(stack.labels.vector(name))
        others = iter(("channel", "time", "repeat"))
        if shape.count(count) == 1 and len(shape) <= 4:
            example = ",".join("presentation" if size == count else next(others) for size in shape)
    why = "do not name their axes"
    if image_count is not None:
        fits = {0: "no axis has", 1: "one axis has"}.get(shape.count(image_count), "two axes have")
        why += f"; there are {image_count:,} images, and {fits} that length"
        why += ". Check that they are the ones shown" * (image_count not in shape)
    return (
        f"the responses have the shape {shape} and {why}. Name the axes in order, as in "
        f"--axes {example}."
    )


def _read(stack: Stack, axes: list[str], columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`(row, repeat, column)`, averaged over time. Only a block of rows is in memory at once."""
    role = ["row" if axis in ("image", "presentation") else axis for axis in axes]
    size = {"repeat": 1, "time": 1} | dict(zip(role, stack.data.shape, strict=True))
    # HDF5 cannot read columns out of order, so read their span and pick from it in memory.
    bins = np.flatnonzero(weights)
    spans = {
        "repeat": slice(0, size["repeat"]),
        "channel": slice(columns.min(), columns.max() + 1),
        "time": slice(bins[0], bins[-1] + 1),
    }
    row_shape = [span.stop - span.start for span in spans.values()]
    check_size("one presentation", row_shape, "Give a shorter --window-ms.")
    step = max(BLOCK_VALUES // int(np.prod(row_shape)), 1)
    order = [role.index(axis) for axis in ("row", *spans) if axis in role]
    values = np.empty((size["row"], size["repeat"], len(columns)), np.float32)
    for start in range(0, size["row"], step):
        where = spans | {"row": slice(start, start + step)}
        block = np.asarray(stack.data[tuple(where[axis] for axis in role)])
        block = block.transpose(order).reshape(-1, *row_shape)
        with np.errstate(over="ignore", invalid="ignore"):
            if len(bins) > 1:
                used = block if len(bins) == row_shape[-1] else block[..., bins - bins[0]]
                mean = np.einsum("rpct,t->rpc", used, weights[bins])
            else:
                mean = block[..., 0]
            values[start : start + step] = mean.take(columns - columns.min(), axis=-1)
    return values


def _check_values(recording: Recording, images: Rows) -> None:
    if len(infinite := np.argwhere(np.isinf(recording.responses))):
        row, column = infinite[0]
        image = images.name(recording.image_index[row])
        raise InputError(
            f"the response to image {image} on {'channel ' * bool(recording.channels)}"
            f"{recording.labels()[column]} is infinite. Write NaN for a missing value."
        )
    if len(recording.unusable()) == recording.responses.shape[1]:
        raise InputError(
            "every channel is dead or constant. Check the variable and the time window."
        )
