"""SearchFields and values as they are written in `where`."""

import re
from datetime import datetime

from evalbook import times
from evalbook.errors import Invalid, quoted
from evalbook.expressions.tree import Filter, Junction, Value


def write_field(name: str) -> str:
    plain = re.fullmatch(r"[^\W\d]\w*", name) and name.lower() != "not"
    return name if plain else "`" + name.replace("`", "``") + "`"


def write_value(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return repr(value).removesuffix(".0")
    text = value.isoformat() if isinstance(value, datetime) else str(value)
    return "'" + text.replace("'", "''") + "'"


def read_time(field: str, value: Value) -> int:
    """A time that a field is tested against, in microseconds."""
    try:
        return times.microseconds(times.in_utc(value if isinstance(value, str) else ""))
    except (ValueError, OverflowError):
        raise mismatch(field, "dates such as '2026-01-31' or '2026-01-31T12:00Z'", value) from None


def mismatch(field: str, holds: str, value: object) -> Invalid:
    return Invalid(
        "invalid_where",
        f"{quoted(field)} holds {holds}, so it cannot be tested against {write_value(value)[:80]}.",
    )


def write_filter(tree: Filter) -> str:
    """Text that parses to the same filter."""
    if isinstance(tree, Junction):
        return f"({f' {tree.kind} '.join(map(write_filter, tree.parts))})"
    values = ", ".join(map(write_value, tree.values))
    test = {"null": "is null", "in": f"in ({values})"}.get(tree.test, f"{tree.test} {values}")
    return f"{'not ' if tree.negated else ''}{write_field(tree.field)} {test}"
