"""Common slips in the numbering of channels.

They leave most neighbours beside each other, so the array still fits far better than shuffled.
"""

import re
from itertools import permutations

import numpy as np

from topojax.data.recording import ranges
from topojax_hardware.arrays import ArrayMap
from topojax_hardware.cmp import PINS

MAX_BANKS = 4


def miswirings(array: ArrayMap) -> dict[str, np.ndarray]:
    """Under each slip's description, the column that would then hold each of the map's channels."""
    channels, columns = np.array(array.channels), np.arange(len(array.channels))
    slips = {
        "with each channel's number raised by 1": np.roll(columns, 1),
        "with each channel's number lowered by 1": np.roll(columns, -1),
    }
    if len(columns) % PINS == 0 and len(columns) <= MAX_BANKS * PINS:
        for banks in list(permutations(columns.reshape(-1, PINS)))[1:]:
            order = ", ".join(ranges(channels[bank]) for bank in banks)
            slips[f"with its banks taken in the order {order}"] = np.concatenate(banks)
    labels = [re.search(r"\d{1,9}$", electrode.label) for electrode in array.electrodes]
    numbers = [int(label[0]) for label in labels if label]
    if len(set(numbers)) == len(columns) and numbers != sorted(numbers):
        slips["if its columns are in the order of the map's labels"] = np.argsort(
            np.argsort(numbers)
        )
    return slips
