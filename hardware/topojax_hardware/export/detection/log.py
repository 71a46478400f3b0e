"""The answers of a day of detection: a task's log, or the results template filled in."""

import logging
from collections import Counter
from collections.abc import Iterable

from topojax_hardware.export.manifest import DETECTION_OUTCOMES, REPORTED
from topojax_hardware.export.trials import DetectionTrial, rows_csv
from topojax_hardware.files import PathLike, new_file
from topojax_hardware.records import Record
from topojax_hardware.tables import FLAGS, Table, parse_table, text_lines

MAX_BYTES = 10**8
ANSWER = (REPORTED, "reported")
"""Not "choice" or "response", whose 1 could as well mean a target, or a correct answer."""
REQUIRED = ("trial_id", ANSWER)


class Answer(Record, frozen=True, kw_only=True):
    """One showing of a trial. `trial_id` with `showing` identifies it, in any copy of the log."""

    trial_id: str
    showing: int = 1
    """From 1. A log without this column has a trial's rows in their order."""
    stimulated: int | None = None
    """As scheduled. This and the next two are None where the log does not say."""
    perturbed_image: str | None = None
    delivered: int | None = None
    reported: int | None
    """1 if the subject reported stimulation, 0 if not, and None if the showing was aborted."""


def read_detection_log(path: PathLike) -> list[Answer]:
    """Each showing once, in the log's order. Rows of trials that were not run are left out."""
    table = _whole_rows(path)
    stimulated, delivered, aborted, reported = (
        _flags(table, name)
        for name in ("stimulated", "delivered", "aborted", table.find(*ANSWER) or REPORTED)
    )
    numbered = table.numbers("showing") if table.find("showing") else None
    images = table.texts("perturbed_image") if table.find("perturbed_image") else [""] * len(table)
    counted: Counter[str] = Counter()
    answers: dict[tuple[str, int], Answer] = {}
    for row, trial_id in enumerate(map(str.lower, table.texts("trial_id"))):
        if (was_aborted := aborted[row]) is None and reported[row] is None:
            was_aborted = delivered[row]  # a trigger with no answer
        if reported[row] is None and not was_aborted:
            continue
        if not trial_id:
            raise table.error(row, "trial_id", "Give the trial's id, from the bundle's trials.csv.")
        counted[trial_id] += 1
        showing = float(counted[trial_id]) if numbered is None else numbered[row]
        if not (showing.is_integer() and showing >= 1):
            raise table.error(row, "showing", "Count each trial's showings from 1.")
        answer = Answer(
            trial_id=trial_id,
            showing=int(showing),
            stimulated=stimulated[row],
            perturbed_image=images[row] or None,
            delivered=delivered[row],
            reported=None if was_aborted else reported[row],
        )
        if answers.setdefault((trial_id, answer.showing), answer) != answer:
            remedy = f"An earlier row gives showing {answer.showing} another outcome. Remove one."
            raise table.error(row, "trial_id", remedy)
    return list(answers.values())


def write_detection_log(path: PathLike, answers: Iterable[Answer]) -> None:
    """Write a new log with the tasks' columns. What answers lack, such as times, is blank."""
    columns = (*DetectionTrial.__struct_fields__, *DETECTION_OUTCOMES)

    def cells(answer: Answer) -> list[object]:
        felt = answer.stimulated if answer.delivered is None else answer.delivered
        flags = {
            "stimulated": answer.stimulated,
            "showing": answer.showing,
            REPORTED: answer.reported,
            "aborted": answer.reported is None,
            "delivered": answer.delivered,
            "rewarded": None if felt is None else answer.reported == felt,
        }
        known = {name: int(value) for name, value in flags.items() if value is not None}
        named = {"trial_id": answer.trial_id, "perturbed_image": answer.perturbed_image}
        return list(map((known | named).get, columns))

    with new_file(path) as scratch:
        scratch.write_bytes(rows_csv(columns, map(cells, answers)))


def _flags(table: Table, name: str) -> list[int | None]:
    if not table.find(name):
        return [None] * len(table)
    return [None if flag is None else int(flag) for flag in table.flags(name)]


def _whole_rows(path: PathLike) -> Table:
    """The log's table, without a last line that a crash cut short."""
    lines = list(text_lines(path, MAX_BYTES))
    if len(lines) > 1 and not lines[-1].endswith(("\n", "\r")):
        above = parse_table(lines[:-1], str(path), REQUIRED, pad=True)
        if _is_cut(lines[-1], above):
            logging.getLogger(__name__).warning(
                f"{path}, line {len(lines)}, seems cut short, and is left out. If it is whole, end "
                "it with a line break."
            )
            return above
    return parse_table(lines, str(path), REQUIRED, pad=True)


def _is_cut(line: str, above: Table) -> bool:
    """Editors end a whole line without a break too, so its cells have to tell."""
    if "\0" in line or line.count('"') % 2:  # a power cut can leave zeros in place of the rest
        return True
    cells, column = above.split(line), above.names[-1]
    if len(cells) < len(above.names):
        return bool("".join(cells).strip())
    last, earlier = cells[-1].strip().lower(), set(map(str.lower, above.texts(column)))
    if column == above.find("trial_id"):
        return len(last) < max(map(len, earlier), default=0)
    if column in map(above.find, (*ANSWER, "stimulated", "aborted", "delivered", "showing")):
        return last not in earlier and any(word.startswith(last) for word in FLAGS.keys() - {last})
    return False
