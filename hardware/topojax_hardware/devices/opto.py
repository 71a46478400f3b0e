"""Blackrock's Opto-Array, as MWEL macros for the LED driver of MWorks."""

import math
from collections.abc import Mapping
from typing import ClassVar

from topojax_hardware.checks import one_of
from topojax_hardware.devices.base import Settings, numbered
from topojax_hardware.devices.calibration import Curve
from topojax_hardware.doses import Flash, exact
from topojax_hardware.errors import InputError
from topojax_hardware.limits import RigLimits

FULL_SCALE = 2**16 - 1
TICK_MS = 2
SAMPLES = 50

MWEL = """\
// Call led_setup () once, led_prepare () early in every trial, and led_run () for light.

variable led_running (default_value = 0)
variable led_too_hot (default_value = 0)
variable led_is_set_up (default_value = 0)
variable led_last_run_us (default_value = 0)
// 1 if the last led_run () told the driver to run, and 0 if it held back.
variable led_commanded (default_value = 0)
{variables}

iodevice/blackrock_led_driver led_driver (
    running = led_running
{thermistors}
    temp_calc = '{temp_calc}'
    simulate_device = {simulated}
    )

%define led_zero_all ()
    action/blackrock_led_driver_set_intensity (device = led_driver; channels = 1:64; value = 0)
%end

// The driver keeps intensities from earlier use.
%define led_set_intensity ()
    led_zero_all ()
{intensities}
%end

// A failed reading leaves the variables as they were, so they are made implausible first.
%define led_check_temperature ()
{forget}
    action/blackrock_led_driver_read_temps (device = led_driver)
    action/if (condition = {too_hot}) {{
        led_too_hot = 1
        action/blackrock_led_driver_stop (device = led_driver)
        led_zero_all ()
        action/report (message = 'LEDs are off for good: too warm, or no temperature was read')
    }}
%end

// Only the first call takes the baseline, so that restarting the task cannot raise it.
%define led_setup ()
    led_zero_all ()
    action/if (condition = led_is_set_up == 0) {{
        action/blackrock_led_driver_read_temps (device = led_driver)
{baseline}
        led_is_set_up = 1
    }}
    led_check_temperature ()
%end

// Takes about 100 ms, by which an unprepared run would be late.
%define led_prepare ()
    led_check_temperature ()
    action/if (condition = led_too_hot == 0) {{
        led_set_intensity ()
        action/blackrock_led_driver_prepare (device = led_driver; duration = {duration_us})
    }}
%end

%define led_run ()
    led_commanded = 0
    action/if (condition = led_is_set_up == 1 and led_too_hot == 0 and {rested}) {{
        led_last_run_us = now()
        action/blackrock_led_driver_run (device = led_driver; duration = {duration_us})
        led_commanded = 1
    }}
%end
"""


class OptoArray(Settings, frozen=True, kw_only=True, tag="opto-array"):
    channel_names: ClassVar[Mapping[int, str]] = numbered(64)

    temp_calc: str
    """The connector's pull-up resistor. Without it the driver does not report Celsius."""
    thermistors: tuple[str, ...]
    """The banks that have one."""
    simulated: bool = False
    """MWorks then opens no device, so that a made-up calibration cannot light a real LED."""

    def __post_init__(self) -> None:
        self.require_one_of("temp_calc", ("5k", "10k"))
        if not self.thermistors:
            raise InputError('thermistors is empty. Give the banks that have one, such as ["a"].')
        for bank in self.thermistors:
            one_of("A thermistor", bank, ("a", "b", "c", "d"), quoted=True)

    @property
    def max_contacts(self) -> int:
        return len(self.channel_names)

    def deliver(self, flash: Flash, curve: Curve, min_rest_ms: float) -> Flash:
        """`flash` in the driver's 16 bits and 2 ms ticks, rounded down."""
        ticks = exact(flash.duration_ms) // TICK_MS
        self.within("The light's duration in ticks of 2 ms", ticks, 1, FULL_SCALE)
        # A program always has 50 samples, and the driver is busy until the dark ones have played.
        sample = next(n for n in range(math.ceil(ticks / SAMPLES), ticks + 1) if ticks % n == 0)
        if (dark_ms := (SAMPLES * sample - ticks) * TICK_MS) > min_rest_ms:
            raise InputError(
                f"After {ticks * TICK_MS} ms of light the driver is busy for {dark_ms} ms, more "
                f"than min_rest_ms = {min_rest_ms:g}. Use a round duration, such as 150 or 200 ms."
            )
        word = math.floor(curve.fraction(flash.power_mw) * FULL_SCALE)
        self.within("The light's intensity in steps", word, 1, FULL_SCALE)
        return Flash(
            power_mw=curve.power_mw(word / FULL_SCALE),
            duration_ms=float(ticks * TICK_MS),
            fraction=word / FULL_SCALE,
        )

    def files(
        self, flashes: Mapping[str, Flash], lockout_ms: float, limits: RigLimits
    ) -> dict[str, str]:
        duration_ms = next(iter(flashes.values())).duration_ms
        max_rise_c = limits.max_temperature_rise_c
        assert max_rise_c, "Rig.load requires it"
        banks = sorted(set(self.thermistors))

        def each_bank(template: str, separator: str = "\n") -> str:
            return separator.join(template.replace("#", bank) for bank in banks)

        intensities = [
            "    action/blackrock_led_driver_set_intensity "
            f"(device = led_driver; channels = {channel}; value = {flash.fraction:.8f})"
            for channel, flash in flashes.items()
        ]
        text = MWEL.format(
            variables=each_bank(
                "variable led_temp_# (default_value = 0)\n"
                "variable led_baseline_# (default_value = 0)"
            ),
            thermistors=each_bank("    temp_# = led_temp_#"),
            temp_calc=self.temp_calc,
            simulated=str(self.simulated).lower(),
            intensities="\n".join(intensities),
            forget=each_bank("    led_temp_# = 0"),
            # A shorted thermistor reads 66 °C, and an open one far below 0.
            too_hot=each_bank(
                f"led_temp_# < 10 or led_temp_# > {limits.max_temperature_c:.3f} or "
                f"led_temp_# > led_baseline_# + {max_rise_c:f}",
                " or ",
            ),
            baseline=each_bank("        led_baseline_# = led_temp_#"),
            duration_us=round(1000 * duration_ms),
            rested=f"now() - led_last_run_us >= {round(1000 * (duration_ms + lockout_ms))}",
        )
        return {"opto_array.mwel": text}
