"""The index of metrics, params and tags that search runs on."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import orjson
from sqlalchemy import Connection, bindparam, delete, func, insert, select
from sqlalchemy.orm import aliased

from evalbook.domain.run import Run
from evalbook.protocol.labels import flattened
from evalbook.store.models import RunValue

PREFIX_CHARS = 100

_ADD = insert(RunValue)
_IN_PROJECT = RunValue.project == bindparam("project")
_OF_FIELD = _IN_PROJECT & (RunValue.field == bindparam("field"))
_GREATEST = select(RunValue.number).where(_OF_FIELD).order_by(RunValue.number.desc()).limit(1)
_NUMBER = select(RunValue.number).where(_OF_FIELD, RunValue.number == bindparam("number")).limit(1)
_TEXTS = select(RunValue.prefix).where(_OF_FIELD, RunValue.number == math.inf)
# A number starts with a sign, a point or a digit, which lie between these two in ASCII.
_NUMERALS = _TEXTS.where(RunValue.prefix >= "+", RunValue.prefix < ":").distinct().limit(5000)

# Hops from each field to the next through the index. DISTINCT would read every row.
_hops = select(func.min(RunValue.field).label("field")).where(_IN_PROJECT).cte(recursive=True)
_later = aliased(RunValue)
_next = select(func.min(_later.field)).where(
    _later.project == bindparam("project"), _later.field > _hops.c.field
)
_hops = _hops.union_all(select(_next.scalar_subquery()).where(_hops.c.field.is_not(None)))
_FIELDS = select(_hops.c.field).where(_hops.c.field.is_not(None)).limit(5000)


def typed(value: Any) -> tuple[str, float, str | None]:
    """A value's kind, number and text."""
    if isinstance(value, str):
        return "text", math.inf, value
    if isinstance(value, bool | list | dict):
        return "json", math.inf, orjson.dumps(value, option=orjson.OPT_SORT_KEYS).decode()
    # A float cannot tell large integers apart, and random seeds are often that large.
    return "number", float(value), str(value) if isinstance(value, int) and abs(value) >= 2**53 else None


def is_told_by_prefix(text: str) -> bool:
    """Whether the index alone finds this text: it is short, and no JSON value is written the same way."""
    return len(text) < PREFIX_CHARS and not text.startswith(("true", "false", "[", "{"))


def plain(kind: str, number: float, text: str | None) -> Any:
    if text is None:
        return int(number) if number.is_integer() and abs(number) < 2**53 else number
    return text if kind == "text" else orjson.loads(text)


def add(connection: Connection, run: Run) -> None:
    if rows := _rows(run):
        connection.execute(_ADD, rows)


def replace(connection: Connection, run: Run) -> None:
    connection.execute(delete(RunValue).where(RunValue.run_seq == run.seq))
    add(connection, run)


def replace_fields(connection: Connection, runs: Sequence[Run], fields: Collection[str]) -> None:
    seqs = [run.seq for run in runs]
    connection.execute(delete(RunValue).where(RunValue.run_seq.in_(seqs), RunValue.field.in_(fields)))
    if rows := [row for run in runs for row in _rows(run) if row["field"] in fields]:
        connection.execute(_ADD, rows)


def agree(connection: Connection, run: Run) -> bool:
    """Whether the index holds exactly the run's values."""
    stored = connection.execute(select(RunValue).where(RunValue.run_seq == run.seq)).mappings()
    return {row["field"]: dict(row) for row in stored} == {row["field"]: row for row in _rows(run)}


def greatest(connection: Connection, project: str, field: str) -> float | None:
    """Infinite if any value is not a number, and None if no run has the field."""
    return connection.scalar(_GREATEST, {"project": project, "field": field})


def has_number(connection: Connection, project: str, field: str, number: float) -> bool:
    asked = {"project": project, "field": field, "number": number}
    return connection.scalar(_NUMBER, asked) is not None


def numerals(connection: Connection, project: str, field: str) -> list[str]:
    """Texts of the field that begin as a number does."""
    return list(connection.scalars(_NUMERALS, {"project": project, "field": field}))


def fields(connection: Connection, project: str) -> list[str]:
    return list(connection.scalars(_FIELDS, {"project": project}))


def _rows(run: Run) -> list[dict[str, Any]]:
    searchable = {**run.scores.metrics, "unit": run.labels.unit, "note": run.labels.note}
    searchable.update(flattened("params.", run.labels.params))
    searchable.update(flattened("tags.", run.labels.tags))
    rows = []
    for field, value in searchable.items():
        if value is not None:
            kind, number, text = typed(value)
            key = {"run_seq": run.seq, "field": field, "project": run.project}
            prefix = text[:PREFIX_CHARS] if text else ""
            rows.append(key | {"kind": kind, "number": number, "prefix": prefix, "text": text})
    return rows
