"""The files that run the trials, for each task software.

The logic is in templates/, copied as it is. What is written here holds numbers, names that the
bundle made up, and condition names and trial ids, whose alphabets need no escaping.
"""

import itertools
from collections.abc import Iterable, Sequence
from importlib import resources
from typing import NamedTuple

from topojax_hardware.errors import InputError
from topojax_hardware.export.manifest import Block, DetectionBlock, MatchBlock
from topojax_hardware.export.trials import DetectionTrial, Trial
from topojax_hardware.rig import Rig
from topojax_hardware.safety import Program

Display = tuple[str, str, tuple[str, str], list[str]]
"""For MonkeyLogic: a row's Info, its sample's file, its two choices, and further TaskObjects."""


def match_files(block: MatchBlock, program: Program, trials: Sequence[Trial]) -> dict[str, bytes]:
    software = program.rig.task.software
    if software == "monkeylogic":
        # The place of a trial's display among those of _match_displays.
        row = (
            f"2 * ((str2double(trial.sequence) - 1) * {block.levels} + str2double(trial.level)) "
            "- strcmp(trial.last_side, 'left')"
        )
        return _monkeylogic(block, _match_displays(block, program), row)
    if software == "mworks":
        return _mworks(block, program, _match_mwel(block, program, trials))
    return _psychopy(block)


def detection_files(
    block: DetectionBlock, program: Program, trials: Sequence[DetectionTrial]
) -> dict[str, bytes]:
    """Each software loads a trial's two images as it starts, so a day may have any number."""
    software = program.rig.task.software
    if software == "monkeylogic":
        return _monkeylogic(block, _detection_displays(block, trials), "trial.index")
    if software == "mworks":
        return _mworks(block, program, [])
    return _psychopy(block)


def _module(block: Block) -> str:
    """The template that adds a task's own part to topojax_task."""
    return "topojax_detection" if isinstance(block, DetectionBlock) else "topojax_match"


def _picture(block: Block, image: str, x_deg: float = 0) -> str:
    pixels = round(block.timing.image_size_deg * block.timing.pixels_per_degree)
    return f"pic({image},{x_deg:g},0,{pixels},{pixels})"


def _match_displays(block: MatchBlock, program: Program) -> Iterable[Display]:
    for (sequence, shown), level, side in itertools.product(
        enumerate(program.condition.sequences, 1), range(1, block.levels + 1), ("left", "right")
    ):
        last_deg = block.timing.choice_eccentricity_deg * (1 if side == "right" else -1)
        first, *_, last = shown.images
        choices = _picture(block, first, -last_deg), _picture(block, last, last_deg)
        info = f"'sequence',{sequence},'level',{level},'last_side','{side}'"
        yield info, shown.images[level - 1], choices, []


def _detection_displays(
    block: DetectionBlock, trials: Sequence[DetectionTrial]
) -> Iterable[Display]:
    radius_deg, y_deg = block.timing.target_size_deg / 2, block.timing.stimulated_y_deg
    no, yes = (f"crc({radius_deg:g},[1 1 1],1,0,{each:g})" for each in (-y_deg, y_deg))
    for trial in trials:
        seed = _picture(block, trial.seed_image)
        yield f"'trial_id','{trial.trial_id}'", trial.perturbed_image, (no, yes), [seed]


def _monkeylogic(block: Block, displays: Iterable[Display], row: str) -> dict[str, bytes]:
    """`row` is MATLAB for the number of the display that `trial` has."""
    key, ttl = block.key, f"ttl({block.timing.ttl_port})"
    rows: list[list[str]] = []
    for number, (info, sample, choices, more) in enumerate(displays, 1):
        objects = ["fix(0,0)", _picture(block, sample), *choices, ttl, *more]
        rows.append([str(number), info, "1", "1", "topojax_trial", *objects])
    header = ["Condition", "Info", "Frequency", "Block", "Timing File"]
    header += [f"TaskObject#{n}" for n, _ in enumerate(rows[0][len(header) :], 1)]
    userloop = (
        f"function [C, timingfile, trialholder] = {key}_userloop(MLConfig, TrialRecord)\n"
        f"display_of = @(trial) {row};\n"
        "[C, timingfile, trialholder] = "
        f"topojax_userloop(MLConfig, TrialRecord, '{key}', display_of);\n"
    )
    conditions = "".join("\t".join(cells) + "\n" for cells in [header, *rows])
    return {f"{key}_conditions.txt": conditions.encode(), f"{key}_userloop.m": userloop.encode()}


def _match_mwel(block: MatchBlock, program: Program, trials: Sequence[Trial]) -> list[str]:
    lines = [f"%define levels = {block.levels}", "var first_x_deg = 0", "var last_x_deg = 0"]
    lines += ["", "stimulus_group images {"]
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
    return [*lines, ""]


def _mworks(block: Block, program: Program, own: Sequence[str]) -> dict[str, bytes]:
    timing, key = block.timing, block.key
    lines = [
        f"%define block_key = '{key}'",
        f"%define block_condition = '{block.condition}'",
        f"%define block_channel = '{block.channel}'",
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
    lines += ["", *own, f"%include '{_module(block)}.mwel'", ""]
    return {f"{key}.mwel": "\n".join(lines).encode()}


def _psychopy(block: Block) -> dict[str, bytes]:
    imports = f"from {_module(block)} import Trial\nfrom topojax_task import run\n"
    return {f"{block.key}.py": f'{imports}\nrun("{block.key}", Trial)\n'.encode()}


class Software(NamedTuple):
    templates: tuple[str, ...]
    """With {} for the task's own module."""
    lab_files: tuple[str, ...]
    connect: str
    """This and the rest are words of the run sheet."""
    run: str
    confirm: str = "When it asks, type the name of the condition"
    logs: str = "logs"


SOFTWARE = {
    "monkeylogic": Software(
        ("topojax_userloop.m", "topojax_trial.m", "topojax_record.m", "topojax_check_armed.m"),
        (),
        "In MonkeyLogic's I/O menu assign the eye, the reward, and the TTL that ttl_port names.",
        "Load {key}_userloop.m in MonkeyLogic, and run it.",
    ),
    "mworks": Software(
        ("{}.mwel", "topojax_task.mwel", "trial_queue.py"),
        ("lab.mwel",),
        "Connect your eye tracker, reward and trigger line in lab.mwel, and set log_folder there.",
        "Load {key}.mwel in MWorks, and run the protocol Trials.",
        "Before you start it, set armed_condition to the name of the condition",
        "LOG_FOLDER",
    ),
    "psychopy": Software(
        ("{}.py", "topojax_task.py", "trial_queue.py"),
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


def shared_files(rig: Rig, block: Block) -> tuple[dict[str, bytes], dict[str, bytes]]:
    """The files that all blocks use: those that stay as they are, and those that the lab edits."""
    software, folder = SOFTWARE[rig.task.software], resources.files(__package__) / "templates"
    templates = [name.format(_module(block)) for name in software.templates]
    fixed, lab = (
        {name: (folder / name).read_bytes() for name in names}
        for names in (templates, software.lab_files)
    )
    return fixed, lab
