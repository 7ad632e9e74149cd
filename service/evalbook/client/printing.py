"""Rows as a table, for a terminal or a notebook."""

import html
import re
from collections.abc import Mapping, Sequence
from typing import Any

from evalbook.wording import printable, statistic

SHOWN_ROWS = 40

Cells = list[list[str]]  # The first row is the header.


def cells(shown: Sequence[Mapping[str, Any]], rows: Sequence[Mapping[str, Any]]) -> Cells:
    """Returns the `shown` rows as text, under a header with the columns of all `rows`."""
    if not rows:
        return []
    names = list(dict.fromkeys(name for row in rows for name in row))
    return [[*map(printable, names)], *([_cell(name, row.get(name)) for name in names] for row in shown)]


def without_empty(rows: list[dict[str, Any]], *optional: str) -> list[dict[str, Any]]:
    """Leaves out each optional column that says nothing in any row."""
    empty = {name for name in optional if not any(row.get(name) for row in rows)}
    return [{name: value for name, value in row.items() if name not in empty} for row in rows]


def gap(what: str, table: Cells) -> list[str]:
    """A row that stands for those that are left out."""
    return [f"… {what}"] + [""] * (len(table[0]) - 1)


def as_text(title: str, table: Cells, remarks: Sequence[str]) -> str:
    columns = [_padded(column) for column in zip(*table, strict=True)]
    lines = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
    return "\n".join(filter(None, [printable(title), *lines, *map(printable, remarks)])) or "(none)"


def as_html(title: str, table: Cells, remarks: Sequence[str]) -> str:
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


def _cell(name: str, value: Any) -> str:
    if value is None or value is False:
        return ""
    if rounded := statistic(name, value):
        return rounded
    if name.endswith("_at") and isinstance(value, str):
        return value[:16].replace("T", " ")
    return "yes" if value is True else printable(str(value))
