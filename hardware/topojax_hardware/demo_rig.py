"""A made-up Opto-Array, for simulated perceptography and as a pattern for a lab's own files."""

from itertools import product
from pathlib import Path

from topojax_hardware.files import PathLike, new_entries
from topojax_hardware.rig import RIG_NAME

RIG = """\
# A simulated Opto-Array. Its map, calibration and limits are made up, and it cannot light an LED.
# For your own rig, state every value again from your own equipment: docs/rig.md has the keys.

limits = "limits.toml"

[stimulator]
kind = "opto-array"
simulated = true
temp_calc = "10k"              # or "5k", by connector
thermistors = ["a"]

[light]
duration_ms = 150              # as long as the perturbed image
min_rest_ms = 1000             # from the end of one flash to the start of the next
calibration = "calibration.csv"

[array]
map = "leds.csv"
channel_offset = 0             # map channel + offset = the driver's

[task]
software = "mworks"
pixels_per_degree = 32
refresh_hz = 120
image_size_deg = 8

[detection]
stimulated_target = "up"       # or "down": as the animal was trained
"""
FULL_POWER_MW = 12


def write_simulated_opto_rig(folder: PathLike) -> Path:
    """Write rig.toml with the files that it names, and return its path.

    The array has 24 LEDs: a 5 × 5 grid of 1 mm without its centre, numbered along rows from 1.
    """
    leds = list(enumerate(((x, y) for y, x in product(range(5), repeat=2) if not x == y == 2), 1))
    files = {
        RIG_NAME: RIG,
        "limits.toml": "# Made up, for a simulated array.\nmax_temperature_rise_c = 1\n",
        "leds.csv": "Made up for a simulated array\nchannel,x_mm,y_mm\n"
        + "".join(f"{channel},{x},{y}\n" for channel, (x, y) in leds),
        "calibration.csv": "Made up for a simulated array\nchannel,fraction,power_mw\n"
        + "".join(f"{channel},0,0\n{channel},1,{FULL_POWER_MW}\n" for channel, _ in leds),
    }
    with new_entries(folder, list(files)) as scratch:
        for name, text in files.items():
            (scratch / name).write_text(text, encoding="utf-8")
    return Path(folder, RIG_NAME)
