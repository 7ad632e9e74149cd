"""Numbers as people read them, for sentences, tables and pages alike."""

import math
from collections.abc import Mapping, Sequence
from typing import Any


def number(value: float | None, digits: int = 3) -> str:
    """A number with at least `digits` significant digits, so that 2e-7 never reads as 0.00."""
    if value is None:
        return "undefined"
    if 1000 <= abs(value) < 1e12 and digits <= 1 + math.log10(abs(value)):
        return f"{value:,.0f}"
    return f"{value + 0.0:,.{digits}g}".replace("e-0", "e-").replace("e+", "e")


def apart(first: float | None, second: float | None, digits: int = 3) -> tuple[str, str]:
    """Two numbers, with as many digits as it takes to tell them apart."""
    while digits < 17 and first != second and number(first, digits) == number(second, digits):
        digits += 1
    return number(first, digits), number(second, digits)


def percent(fraction: float, digits: int = 2) -> str:
    """A fraction as a percentage, which reads as 100% only if it is."""
    return apart(100 * fraction, 100, digits + (abs(fraction) >= 0.995))[0] + "%"


def interval(ends: Sequence[float] | None) -> str:
    return " to ".join(apart(ends[0], ends[1])) if ends else "none"


def p_value(value: float | None) -> str:
    if value is None:
        return "none"
    return "<0.0001" if value < 1e-4 else number(value, 2)


def statistic(column: str, value: object) -> str | None:
    """A float, a p-value or an interval as a table shows it. None for any other value."""
    # A user's own column may have one of these names, so the value is checked too.
    if isinstance(value, float):
        is_p_value = column.rpartition(".")[2] == "p_value" and 0 <= value <= 1
        return p_value(value) if is_p_value else number(value, 5)
    if column == "interval" and isinstance(value, list | tuple) and len(value) == 2:
        return interval(value) if all(isinstance(end, int | float) for end in value) else None
    return None


def slice_name(value: object) -> str:
    """A slice's value, or its values in several columns, as text that is never blank."""
    if isinstance(value, list):
        return ", ".join(map(slice_name, value))
    if value is None:
        return "(missing)"
    if isinstance(value, str):
        return value if value.strip() else "(blank)" if value else "(empty)"
    return (
        number(value, 15)
        if isinstance(value, float)
        else str(value).lower()
        if isinstance(value, bool)
        else str(value)
    )


def printable(text: str) -> str:
    """Escapes control characters, so that a stored value cannot send commands to a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def pairs(n: int, pending: int | None, noun: str = "pair") -> str:
    """A phrase such as "120 pairs, 5 pending"."""
    return counted(n, noun) + (f", {pending:,} pending" if pending else "")


def degradation(metric: str, since: str, before: float, after: float, p: float | None = None) -> str:
    """A phrase such as "degraded since 2026-03-01: mae went from 2.1 to 3.4"."""
    chance = "" if p is None else f" (p {'=' if p >= 1e-4 else '<'} {p_value(p).removeprefix('<')})"
    return f"degraded since {_moment(since)}: {metric} went from {' to '.join(apart(before, after))}{chance}"


def shift(metric: str, where: str, share: float, before: float | None, after: float | None, **_: Any) -> str:
    """The sentence about a segment whose own errors grew."""
    values = " to ".join(apart(before, after))
    return f"Where {where}, {metric} went from {values}, which by itself accounts for {_part(share)}."


def mix(where: str, share: float, rows_before: float, rows_after: float, **_: Any) -> str:
    """The sentences about a harder segment that has more of the rows than it had."""
    shares = "% to ".join(apart(100 * rows_before, 100 * rows_after, 2))
    return (
        f"The share of rows where {where} went from {shares}%. They are harder than the others, so that"
        f" accounts for {_part(share)}."
    )


def _part(share: float) -> str:
    """A share passes 1 if other things got better."""
    return f"{'all' if share >= 0.995 else percent(share)} of the change"


def bias(before: float, after: float) -> str:
    side, values = "high" if after > 0 else "low", " to ".join(apart(before, after))
    return f"The predictions are now too {side}: the mean error went from {values}."


def harder_data(before: float, after: float) -> str:
    values = " to ".join(apart(before, after))
    return f"The data got harder to predict: the error of a naive forecast went from {values}."


def firing(metric: str, reason: Mapping[str, Any]) -> str:
    """The sentence about one reason why a watch fires."""
    who = reason["name"] + (f" on {reason['split']}" if reason["split"] else "")
    who += f" where {reason['where']}" if reason["where"] else ""
    if reason["kind"] in ("no_rows", "no_actuals"):
        return f"{who} {silence(reason['kind'], reason['since'])}."
    if reason["kind"] == "drift":
        return f"{who} has drifted since {reason['since']}. {reason['text']}"
    if reason["kind"] == "degraded":
        worse = degradation(metric, reason["since"], reason["reference"], reason["value"])
        return f"{who} is {worse}. {reason.get('text') or ''}".strip()
    value, bound = apart(reason["value"], reason["reference"])
    side = "above" if reason["kind"] == "max" else "below"
    return f"{who} has {metric} {value} at {_moment(reason['since'])}, which is {side} {bound}."


def silence(kind: str, since: str) -> str:
    what = "new rows" if kind == "no_rows" else "actuals for its pending rows"
    return f"has had no {what} since {_moment(since)} UTC"


def _moment(iso: str) -> str:
    return iso[:16].replace("T", " ")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")
