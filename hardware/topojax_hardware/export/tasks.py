"""The files that run the trials, for each task software.

The logic is in templates/, copied as it is. What is written here holds numbers, names that the
bundle made up, and condition names, whose alphabet needs no escaping.
"""

import itertools
from collections.abc import Callable, Sequence
from importlib import resources
from typing import NamedTuple

from topojax_hardware.errors import InputError
from topojax_hardware.export.manifest import Block
from topojax_hardware.export.trials import Trial
from topojax_hardware.rig import Rig
from topojax_hardware.safety import Program


def _monkeylogic(block: Block, program: Program, trials: Sequence[Trial]) -> dict[str, str]:
    timing, key = block.timing, block.key
    pixels = round(timing.image_size_deg * timing.pixels_per_degree)

    def picture(image: str, x_deg: float) -> str:
        return f"pic({image},{x_deg:g},0,{pixels},{pixels})"

    header = ["Condition", "Info", "Frequency", "Block", "Timing File"]
    rows = [header + [f"TaskObject#{number}" for number in range(1, 6)]]
    # One row a display, in the order that topojax_userloop.m counts on.
    for (sequence, shown), level, side in itertools.product(
        enumerate(program.condition.sequences, 1), range(1, block.levels + 1), ("left", "right")
    ):
        last_deg = timing.choice_eccentricity_deg * (1 if side == "right" else -1)
        info = f"'sequence',{sequence},'level',{level},'last_side','{side}'"
        objects = [
            "fix(0,0)",
            picture(shown.images[level - 1], 0),
            picture(shown.images[0], -last_deg),
            picture(shown.images[-1], last_deg),
            f"ttl({timing.ttl_port})",
        ]
        rows.append([str(len(rows)), info, "1", "1", "topojax_trial", *objects])
    return {
        f"{key}_conditions.txt": "".join("\t".join(row) + "\n" for row in rows),
        f"{key}_userloop.m": (
            f"function [C, timingfile, trialholder] = {key}_userloop(MLConfig, TrialRecord)\n"
            f"[C, timingfile, trialholder] = topojax_userloop(MLConfig, TrialRecord, '{key}');\n"
        ),
    }


def _mworks(block: Block, program: Program, trials: Sequence[Trial]) -> dict[str, str]:
    timing, key = block.timing, block.key
    lines = [
        f"%define block_key = '{key}'",
        f"%define block_condition = '{block.condition}'",
        f"%define block_channel = '{block.channel}'",
        f"%define levels = {block.levels}",
        *(
            f"%define {name} = {round(getattr(timing, name), 4)}"
            for name in timing.__struct_fields__
            if name not in ("ttl_port", "pixels_per_degree")
        ),
        "",
        *(f"resource ('{name}')" for name in ("images", f"{key}.csv", f"{key}.json")),
    ]
    if program.flashes:
        lines += ["%define light", f"%include 'programs/{key}/opto_array.mwel'"]
    lines += ["", "var first_x_deg = 0", "var last_x_deg = 0", "", "stimulus_group images {"]
    places = {0: "first_x_deg", block.levels - 1: "last_x_deg"}
    for sequence, shown in enumerate(program.condition.sequences, 1):
        lines += [
            f"    image_file sequence{sequence}_level{level + 1} (path = '{image}'; "
            f"x_size = image_size_deg; x_position = {places.get(level, 0)})"
            for level, image in enumerate(shown.images)
        ]
    lines += ["}", ""]
    for name in ("sequence", "level", "stimulated", "last_side", "reward_first", "reward_last"):
        values = ",".join(repr(getattr(trial, name)) for trial in trials)
        lines.append(f"var schedule_{name} = [{values}] (logging = never)")
    return {f"{key}.mwel": "\n".join([*lines, "", "%include 'topojax_task.mwel'", ""])}


def _psychopy(block: Block, program: Program, trials: Sequence[Trial]) -> dict[str, str]:
    return {f"{block.key}.py": f'from topojax_task import run\n\nrun("{block.key}")\n'}


class Software(NamedTuple):
    block_files: Callable[[Block, Program, Sequence[Trial]], dict[str, str]]
    templates: tuple[str, ...]
    lab_files: tuple[str, ...]
    connect: str
    """This and the rest are words of the run sheet."""
    run: str
    confirm: str = "When it asks, type the name of the condition"
    logs: str = "logs"


SOFTWARE = {
    "monkeylogic": Software(
        _monkeylogic,
        ("topojax_userloop.m", "topojax_trial.m", "topojax_record.m", "topojax_check_armed.m"),
        (),
        "In MonkeyLogic's I/O menu assign the eye, the reward, and the TTL that ttl_port names.",
        "Load {key}_userloop.m in MonkeyLogic, and run it.",
    ),
    "mworks": Software(
        _mworks,
        ("topojax_task.mwel", "trial_queue.py"),
        ("lab.mwel",),
        "Connect your eye tracker, reward and trigger line in lab.mwel, and set log_folder there.",
        "Load {key}.mwel in MWorks, and run the protocol Trials.",
        "Before you start it, set armed_condition to the name of the condition",
        "LOG_FOLDER",
    ),
    "psychopy": Software(
        _psychopy,
        ("topojax_task.py", "trial_queue.py"),
        ("lab.py",),
        "Connect your eye tracker, reward and trigger line in lab.py.",
        "Run {key}.py in PsychoPy.",
    ),
}


def check_rig(rig: Rig) -> None:
    """Refuse a rig whose task software cannot fire its stimulator."""
    software, port = rig.task.software, rig.task.ttl_port
    if rig.light and software != "mworks":
        raise InputError(
            f'{rig.path}: {software} cannot drive the Opto-Array. Set software = "mworks".'
        )
    if software == "monkeylogic" and not (isinstance(port, int) and 1 <= port <= 99):
        raise InputError(
            f"{rig.path}, [task]: ttl_port is {'not set' if port is None else repr(port)}. Give "
            "the number of the TTL in MonkeyLogic's I/O menu that is wired to the trigger, from 1."
        )


def block_files(block: Block, program: Program, trials: Sequence[Trial]) -> dict[str, bytes]:
    texts = SOFTWARE[program.rig.task.software].block_files(block, program, trials)
    return {name: text.encode() for name, text in texts.items()}


def shared_files(rig: Rig) -> tuple[dict[str, bytes], dict[str, bytes]]:
    """The files that all blocks use: those that stay as they are, and those that the lab edits."""
    software, folder = SOFTWARE[rig.task.software], resources.files(__package__) / "templates"
    fixed, lab = (
        {name: (folder / name).read_bytes() for name in names}
        for names in (software.templates, software.lab_files)
    )
    return fixed, lab
