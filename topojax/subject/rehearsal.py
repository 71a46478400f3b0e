"""Run an exported bundle on a simulated stimulator and a simulated subject."""

import dataclasses
from itertools import groupby
from pathlib import Path
from typing import Any

import jax
from msgspec.structs import replace

from topojax.core.checks import floats, numpy_rng
from topojax.core.progress import quiet, track
from topojax.subject.animal import Subject
from topojax_hardware import InputError, Plan
from topojax_hardware.arming import armed
from topojax_hardware.export import read_schedule, verify_bundle
from topojax_hardware.export.bundle import RESULTS_COLUMNS
from topojax_hardware.export.trials import table_csv
from topojax_hardware.files import PathLike, new_file
from topojax_hardware.rig import RIG_NAME, Rig
from topojax_hardware.safety import programs
from topojax_hardware.simulated import simulate


def rehearse(
    key: jax.Array, subject: Subject, bundle: PathLike, log: PathLike, abort_rate: float = 0.05
) -> dict[str, set[str]]:
    """Write the CSV log of a bundle's trials, and return each condition's device channels.

    The subject sees the bundle's images, and feels only what the simulated device fires. No real
    device is reached, whatever the rig file says.
    """
    rng, folder = numpy_rng(key), Path(bundle)
    floats("abort_rate", abort_rate, "", 0, 0.9)
    blocks = {block.condition: block for block in verify_bundle(folder).blocks}
    rig = _simulated(Rig.load(folder / RIG_NAME))
    made = programs(Plan.load(folder / "plan.json", rig.limits), rig)
    electrode_of = {end: channel for channel, end in rig.wiring.items()}
    rows = []
    fired_in: dict[str, set[str]] = {}
    with new_file(log) as scratch:
        by_condition = groupby(read_schedule(folder), lambda trial: trial.condition)
        for name, trials in track(by_condition, "running conditions", len(blocks)):
            program = made[blocks[name].number - 1]
            files = [[folder / n for n in each.images] for each in program.condition.sequences]
            with quiet():
                task = subject.view(files)
            p_last: dict[Any, Any] = {(): subject.p_last(task)}
            with simulate(rig) as device, armed(program, device.client()):
                for trial in trials:
                    row = {column: getattr(trial, column) for column in RESULTS_COLUMNS}
                    while rng.random() < abort_rate:  # before the trigger, and then shown again
                        rows.append(row | {"choice": None, "aborted": 1, "delivered": 0})
                    fired = device.ttl() if trial.stimulated else {}
                    fired_in.setdefault(name, set()).update(fired)
                    if (felt := tuple(fired.items())) not in p_last:
                        pulses = {
                            electrode_of[end]: (abs(train.first_ua), train.frequency_hz)
                            for end, train in felt
                        }
                        p_last[felt] = subject.p_last(task, pulses)
                    at = int(trial.last_side == "right"), trial.sequence - 1, trial.level - 1
                    choice = int(rng.random() < p_last[felt][at])
                    rows.append(row | {"choice": choice, "aborted": 0, "delivered": len(felt[:1])})
        scratch.write_bytes(table_csv(rows))
    return fired_in


def _simulated(rig: Rig) -> Rig:
    """The same rig with a simulated stimulator, whose charge no ledger has to count."""
    if not hasattr(rig.stimulator, "simulated"):
        raise InputError(
            f"There is no simulated {rig.stimulator.kind}. To rehearse, export with a rig file for "
            "intan-rhx or cerestim."
        )
    stated = replace(rig.stated, stimulator=replace(rig.stimulator, simulated=True))
    limits = replace(rig.limits, max_cumulative_charge_uc=None)
    return dataclasses.replace(rig, stated=stated, limits=limits)
