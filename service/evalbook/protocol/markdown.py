"""Markdown in which users' text stays text."""

import html
import re
from collections.abc import Iterable
from typing import Any

import orjson

from evalbook import wording

# An underscore formats only at the edge of a word.
_FORMATTING = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")
# A mention, an address, an issue number or an emoji, which a zero-width space after this mark breaks.
_LINKING = re.compile(
    r"(?<![A-Za-z0-9])@(?=\w)|@(?=[\w-]+\.\w)|#(?=\d)|:(?=//)|(?<=www)\.|(?<![A-Za-z0-9]):(?=[\w+-]+:)"
)
# The place before a mark that would begin a heading or a list.
_BLOCK_START = re.compile(r"^(?=[#+-])|^\d+(?=[.)] )")


def escaped(text: str) -> str:
    """Returns text that can neither format, link, mention anyone nor leave its cell."""
    return _escaped_line(" ".join(text.split()))


def _escaped_line(line: str) -> str:
    plain = _FORMATTING.sub(r"\\\g<0>", wording.printable(line))
    return _LINKING.sub(r"\g<0>&#8203;", html.escape(plain, quote=False))


def paragraph(text: str) -> str:
    return _BLOCK_START.sub(r"\g<0>\\", escaped(text)) + "\n\n"


def cell(column: str, value: Any) -> str:
    """Returns a value as escaped text. Numbers are rounded, except params, which tell runs apart."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value is None:
        return ""
    if not column.startswith("params.") and (rounded := wording.statistic(column, value)):
        return escaped(rounded)
    text = value if isinstance(value, str) else orjson.dumps(value).decode()
    # White space is part of a value. GitHub shows a run of spaces only in code.
    lines = "<br>".join(map(_escaped_line, text.split("\n")))
    return f"<code>{lines}</code>" if "  " in text else lines


def row(cells: Iterable[str | None]) -> str:
    """Returns a table's line for cells that are already escaped."""
    return f"| {' | '.join(each or '' for each in cells)} |\n"
