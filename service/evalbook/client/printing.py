"""Rows as a table, for a terminal or a notebook."""

import html
import re
from collections.abc import Mapping, Sequence
from typing import Any

from evalbook import wording

SHOWN_ROWS = 40

Table = list[list[str]]  # The first row is the header.


def cells(shown: Sequence[Mapping[str, Any]], rows: Sequence[Mapping[str, Any]]) -> Table:
    """The `shown` ones of `rows`, under the columns of them all."""
    if not rows:
        return []
    names = list(dict.fromkeys(name for row in rows for name in row))
    return [[*map(printable, names)], *([_cell(name, row.get(name)) for name in names] for row in shown)]


def gap(what: str, table: Table) -> list[str]:
    """A row that stands for those that are left out."""
    return [f"… {what}"] + [""] * (len(table[0]) - 1)


def as_text(title: str, table: Table, remarks: Sequence[str]) -> str:
    columns = [_padded(column) for column in zip(*table, strict=True)]
    lines = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
    return "\n".join(filter(None, [printable(title), *lines, *map(printable, remarks)])) or "(none)"


def as_html(title: str, table: Table, remarks: Sequence[str]) -> str:
    rows = []
    for index, row in enumerate(table):
        tag = "th" if index == 0 else "td"
        inside = "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row)
        rows.append(f"<tr>{inside}</tr>")
    below = "".join(f"<p>{html.escape(remark)}</p>" for remark in remarks)
    return f"<p>{html.escape(title)}</p><table>{''.join(rows)}</table>{below}"


def _padded(column: Sequence[str]) -> list[str]:
    width = max(map(len, column))
    numeric = all(re.fullmatch(r"|[-<]?[0-9.,]+(e-?[0-9]+)?", cell) for cell in column[1:])
    return [cell.rjust(width) if numeric else cell.ljust(width) for cell in column]


def printable(text: str) -> str:
    """Escapes control characters, so that a stored value cannot send commands to a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _cell(name: str, value: Any) -> str:
    if value is None or value is False:
        return ""
    # A user's own column may have one of these names.
    if name == "p_value" and isinstance(value, float) and 0 <= value <= 1:
        return wording.p_value(value)
    if name == "interval" and isinstance(value, list | tuple) and _are_ends(value):
        return wording.interval(value)
    if isinstance(value, float):
        return wording.number(value, 5)
    if name.endswith("_at") and isinstance(value, str):
        return value[:16].replace("T", " ")
    return "yes" if value is True else printable(str(value))


def _are_ends(values: Sequence[Any]) -> bool:
    return len(values) == 2 and all(isinstance(value, int | float) for value in values)
