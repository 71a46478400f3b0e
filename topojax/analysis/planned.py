"""Hold a log against the plan that it is said to follow."""

import re
import sys

import numpy as np

from topojax_hardware import Condition, InputError, Limits, Plan
from topojax_hardware.files import PathLike
from topojax_hardware.tables import same_name


def load_plan(path: PathLike) -> Plan:
    """A plan under whatever limits it was made with, since an analysis stimulates nothing."""
    names = (name for name in Limits.__struct_fields__ if name.startswith("max_"))
    return Plan.load(path, Limits(**dict.fromkeys(names, sys.float_info.max)))


def channels_of(condition: Condition) -> list[int]:
    return sorted(each.channel for each in condition.contacts if each.channel is not None)


def find_condition(plan: Plan, name: str) -> Condition:
    """The condition of that name. A log that names none can follow only a plan of one."""
    found = [
        each for each in plan.conditions if not name or same_name(each.name) == same_name(name)
    ]
    if len(found) == 1:
        return found[0]
    names = [each.name for each in plan.conditions]
    if not name:
        raise InputError(f"The log names no sites, and the plan has {names}. Give --site COLUMN.")
    raise InputError(
        f"The log's site {name!r} matches {len(found)} of the plan's conditions, {names}. "
        "Give the plan that was exported for this log."
    )


def check_channels(condition: Condition, logged: np.ndarray) -> None:
    """Refuse stimulated trials that name other channels than the condition's."""
    if not (planned := channels_of(condition)):
        return
    for text in sorted(set(logged)):
        numbers = re.findall(r"(\d{1,9})(?:\.0\b)?", text)
        if numbers and sorted(map(int, numbers)) != planned:
            raise InputError(
                f"The log has channel {text!r} for {condition.name!r}, where the plan has "
                f"{planned}, so its predictions are for another electrode. Give the plan that was "
                "run, or analyse without one."
            )


def level_positions(condition: Condition | None, levels: np.ndarray) -> np.ndarray:
    """The log's levels, spaced as the prediction spaced them, so that the two ΔAUC compare."""
    if condition is None or condition.prediction is None:
        return levels
    planned = np.array(condition.prediction.levels)
    if np.isin(levels, np.arange(len(planned)) + 1).all():
        return planned[levels.astype(int) - 1]
    if np.isin(levels, planned).all():
        return levels
    raise InputError(
        f"The log has the levels {levels[:20].tolist()} for {condition.name!r}. "
        f"Number them 1 to {len(planned)}, as the plan's images are."
    )
