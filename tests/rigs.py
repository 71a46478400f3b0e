"""Small rigs and plans for the tests of the hardware package."""

import io
from contextlib import chdir, redirect_stdout
from unittest.mock import patch

import pytest

from topojax_hardware.cli import main
from topojax_hardware.plan import Condition, Contact, MappedElectrode, Plan
from topojax_hardware.rig import Rig
from topojax_hardware.rigfile import toml_text

CHANNELS = (7, 33, 1, 12, 40, 2, 21, 9, 30, 18)
"""In the order of their places, 1.2 mm apart, but for the last, which is 0.4 mm from the first."""
MAP = "channel,x_mm,y_mm\n18,0.4,0\n" + "".join(
    f"{channel},{i % 3 * 1.2:.1f},{i // 3 * 1.2:.1f}\n" for i, channel in enumerate(CHANNELS[:9])
)
CALIBRATION = "channel,fraction,power_mw\n" + "".join(
    f"{channel},0,0\n{channel},0.5,{8 + channel / 10}\n{channel},1,20\n" for channel in CHANNELS
)
STIMULATORS = {
    "intan-rhx": {"current_step_ua": 1, "sample_rate_hz": 30000, "trigger_input": "DigitalIn02"},
    "cerestim": {"current_step_ua": 1, "modules": 16},
    "ripple": {"current_step_ua": 1},
    "opto-array": {"temp_calc": "10k", "thermistors": ["a", "c"]},
}
WAVEFORM = {
    "phase_width_us": 170,
    "gap_us": 60,
    "polarity": "cathodic-first",
    "train_ms": 200,
    "min_rest_ms": 1000,
}
TASK = {
    "software": "mworks",
    "pixels_per_degree": 32,
    "refresh_hz": 60,
    "image_size_deg": 8,
    "choice_eccentricity_deg": 10,
}


def make_rig(folder, kind="intan-rhx", limits=None, **changes):
    """Write and load folder/rig.toml. A change updates a table, and None removes a key."""
    array = {"map": "map.csv", "channel_offset": -1 if kind == "intan-rhx" else 0}
    tables = {"stimulator": {"kind": kind, **STIMULATORS.get(kind, {})}, "task": TASK}
    if kind == "opto-array":
        light = {"duration_ms": 150, "min_rest_ms": 1000, "calibration": "leds.csv"}
        tables |= {"array": array, "light": light}
        limits = {"max_temperature_rise_c": 1} | (limits or {})
    else:
        tables |= {"array": array | {"coating": "sirof"}, "waveform": WAVEFORM}
    for name, change in changes.items():
        tables[name] = None if change is None else tables.get(name, {}) | change
    if limits is not None:
        (folder / "limits.toml").write_text(toml_text(limits))
        tables["limits"] = "limits.toml"
    for name, text in (("map.csv", MAP), ("leds.csv", CALIBRATION)):
        if not (folder / name).exists():
            (folder / name).write_text(text)
    (folder / "rig.toml").write_text(toml_text(tables), encoding="utf-8")
    return Rig.load(folder / "rig.toml")


def make_plan(rig, *conditions, name="site", frequency_hz=300, **options):
    """Each condition maps channels to currents, or to powers on a rig with light."""
    places = dict(zip(rig.array.channels, rig.array.positions_mm, strict=True))

    def contact(channel, amount):
        dose = {"current_ua": amount, "frequency_hz": frequency_hz}
        dose = {"power_mw": amount} if rig.light else dose
        return Contact(site_mm=places[channel], channel=channel, **dose)

    return Plan(
        electrodes=tuple(
            MappedElectrode(channel=c, array_mm=p, site_mm=p) for c, p in places.items()
        ),
        conditions=tuple(
            Condition(
                name=f"{name}{number}",
                method="opto-excitation" if rig.light else "electrical",
                contacts=tuple(contact(*each) for each in doses.items()),
            )
            for number, doses in enumerate(conditions, 1)
        ),
        **options,
    )


def rig_command(folder, line, stdin=None):
    """Run topojax-rig, with one Enter as its input. Returns its status or message, and output."""
    with (
        chdir(folder),
        patch("sys.argv", ["topojax-rig", *line.split()]),
        patch("sys.stdin", stdin or io.StringIO("\n")),
        redirect_stdout(io.StringIO()) as output,
        pytest.raises(SystemExit) as ended,
    ):
        main()
    return ended.value.code, output.getvalue()
