"""What a person reads in a bundle: the run sheet, and the tables of doses and durations."""

import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence

from topojax_hardware.doses import Train
from topojax_hardware.export.manifest import Block, DetectionBlock
from topojax_hardware.export.tasks import SOFTWARE
from topojax_hardware.rig import Rig
from topojax_hardware.safety import Program

RUN_SHEET = "RUN.txt"

Blocks = Mapping[Block, Program]
Row = dict[str, object]


def delivered_rows(blocks: Blocks) -> list[Row]:
    return [
        {"condition": block.condition, **row}
        for block, program in blocks.items()
        for row in program.rows()
    ]


def timing_rows(blocks: Blocks) -> list[Row]:
    columns = ("condition", "phase", "requested_ms", "frames", "delivered_ms")
    return [
        dict(zip(columns, (block.condition, *phase), strict=True))
        for block, program in blocks.items()
        for phase in block.timing.phases(program)
    ]


def checked_dose_rows(blocks: Blocks) -> list[Row]:
    """What each electrode or LED gets from the whole bundle: as scheduled, and at the very most.

    A bundle that could take an electrode over the lab's cumulative limit is refused.
    """
    totals: dict[tuple[int, str], Counter[str]] = {}
    for block, program in blocks.items():
        for output in program.outputs:
            dose = output.delivered
            if isinstance(dose, Train):
                each = {"triggers": 1, "charge_uc": dose.train_charge_uc}
            else:
                each = {"triggers": 1, "energy_mj": dose.power_mw * dose.duration_ms / 1000}
            total = totals.setdefault((output.channel, output.device_channel), Counter())
            for prefix, showings in (("scheduled", 1), ("most", block.max_showings)):
                triggers = showings * block.stimulated
                total.update({f"{prefix}_{name}": triggers * one for name, one in each.items()})
    for (channel, _), total in totals.items():
        next(iter(blocks.values())).rig.limits.refuse_above(
            "max_cumulative_charge_uc",
            total["most_charge_uc"],
            f"The charge on channel {channel}, with every repeat of an aborted trial,",
            "Export fewer trials or conditions.",
        )
    return [
        {"channel": channel, "device_channel": device_channel, **total}
        for (channel, device_channel), total in sorted(totals.items())
    ]


def warnings(blocks: Blocks) -> tuple[str, ...]:
    found: list[str] = []
    for block, program in blocks.items():
        found += program.warnings
        if program.rig.simulated:
            found.append(
                "The rig file is for a simulated stimulator, so this bundle is for rehearsal only. "
                "For an experiment, export again with your lab's own rig file."
            )
        elif program.rig.stated.limits is None:
            found.append(
                "The rig file names no limits file, and live use needs one. Write your lab's "
                "limits, and export again."
            )
        found += [
            f"The {name} phase lasts {delivered_ms:.1f} ms, not {requested_ms:g}, in whole frames."
            for name, requested_ms, frames, delivered_ms in block.timing.phases(program)
            if frames and abs(delivered_ms - requested_ms) > 1
        ]
        if isinstance(block, DetectionBlock):
            continue
        timing = block.timing
        choices_at_ms = timing.ms(timing.sample_frames + timing.gap_frames)
        if timing.trigger_ms + program.duration_ms > choices_at_ms:
            found.append(
                f"Stimulation goes on after the choices appear, at {choices_at_ms:.0f} ms. The "
                "predictions are for stimulation of the sample alone."
            )
    return tuple(dict.fromkeys(found))


def summary(block: Block) -> str:
    text = f"{block.key}: {block.condition}, channel {block.channel}, {block.trials:,} trials"
    if isinstance(block, DetectionBlock):
        return f"{text}, {block.stimulated:,} of them stimulated"
    if block.power is None:
        return text
    return f"{text}; power {block.power:.0%} (the plan asks for {block.trials_needed:,} trials)"


def run_sheet(blocks: Sequence[Block], rig: Rig, notes: Sequence[str]) -> str:
    software, kind = SOFTWARE[rig.task.software], rig.stimulator.kind
    paragraphs = [
        "Run every command in this folder. Test on a resistor and an oscilloscope first: no "
        "program or task here has met real hardware.",
        *(f"Warning: {note}" for note in notes),
        "Once: check the copy with `topojax-rig verify .` and read delivered.csv, timing.csv and "
        f"dose.csv. {software.connect}",
        f"{_advice(blocks[0])} Started again, it goes on from its log.",
    ]
    text = "\n\n".join(textwrap.fill(paragraph, 96) for paragraph in paragraphs)
    for block in blocks:
        run = software.run.format(key=block.key)
        if kind == "opto-array":
            steps = [
                "Let the array cool: the temperature limit counts from the start of this block.",
                f"{run} It programs the LEDs itself.",
            ]
        elif kind == "ripple":
            steps = [
                f"Have your own script fire programs/{block.key}/ripple_stim.m once at each TTL.",
                f"{run}\n     {software.confirm} that your script has loaded.",
                "When the task ends, stop your script and disable stimulation.",
            ]
        else:
            arm = f"topojax-rig arm . --condition {block.number} --live"
            if has_ledger := rig.limits.max_cumulative_charge_uc is not None:
                arm += f" --ledger LEDGER --trains {block.max_showings * block.stimulated}"
            steps = [
                arm,
                f"{run}\n     {software.confirm} that step 1 printed.",
                "When the task ends, press Enter in the window of step 1 to disarm.",
            ]
            if has_ledger:
                steps.append(
                    f"topojax-rig ledger add LEDGER . --condition {block.number} --session NAME "
                    "--trains N\n     N counts this session's rows of the log with delivered = 1."
                )
        text += f"\n\n{summary(block)}"
        text += "".join(f"\n  {number}. {step}" for number, step in enumerate(steps, 1))
        log = f"{software.logs}/{block.log}"
        if isinstance(block, DetectionBlock):
            text += f"\n  Afterwards: give {log} to `topojax perceptography record`."
        else:
            text += f"\n  Afterwards: topojax analyze {log} --plan plan.json"
    return text + "\n"


def _advice(block: Block) -> str:
    if isinstance(block, DetectionBlock):
        target = "UPPER" if block.timing.stimulated_y_deg > 0 else "LOWER"
        return (
            f"The {target} target means stimulation: check that the animal was trained so. The "
            "task may be stopped at any trial."
        )
    return (
        "Run one block at a time, in any order. A task holds one condition's trials and then ends."
    )
