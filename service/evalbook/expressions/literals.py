"""Fields and values as they are written in `where`."""

import re
from datetime import datetime

from evalbook import times
from evalbook.errors import Invalid, quoted
from evalbook.expressions import functions
from evalbook.expressions.tree import Call, Column, Constant, Expression, Junction, Value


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


def write_filter(tree: Expression) -> str:
    """Text that parses to the same filter."""
    if isinstance(tree, Junction):
        return f"({f' {tree.kind} '.join(map(write_filter, tree.parts))})"
    if isinstance(tree, Constant):
        return write_value(tree.value)
    if isinstance(tree, Column):
        return write_field(tree.field)
    if isinstance(tree, Call):
        parts = [
            write_filter(part) if isinstance(part, Column) else f"({write_filter(part)})"
            for part in tree.parts
        ]
        if tree.function in functions.OPERATORS:
            return f"not {parts[0]}" if tree.function == "not" else f" {tree.function} ".join(parts)
        return f"{tree.function}({', '.join(parts)})"
    values = ", ".join(map(write_value, tree.values))
    test = {"null": "is null", "in": f"in ({values})"}.get(tree.test, f"{tree.test} {values}")
    return f"{'not ' if tree.negated else ''}{write_field(tree.field)} {test}"
