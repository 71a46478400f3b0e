"""Plain text for a terminal."""

from collections.abc import Callable, Sequence


def aligned(
    rows: Sequence[Sequence[str]], justify: Callable[[str, int], str] = str.ljust
) -> list[str]:
    """The lines of a table, with each column as wide as its longest cell."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(justify, row, widths)).rstrip() for row in rows]


def printable(text: str) -> str:
    """On one line, and with nothing that would move a terminal's cursor."""
    return "".join(each if each.isprintable() else " " for each in text)
