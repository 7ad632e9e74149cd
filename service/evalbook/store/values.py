"""The index of metrics, params and tags that search runs on."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import orjson
from sqlalchemy import delete, func, select
from sqlalchemy.orm import aliased

from evalbook.store.database import Link
from evalbook.store.models import RunValue
from evalbook.store.statements import given, insert_row

PREFIX_CHARS = 100

_ADD = insert_row(RunValue)
_OF_RUN = RunValue.run_seq == given("run_seq")
_REMOVE = delete(RunValue).where(_OF_RUN)
_STORED = select(RunValue.field, RunValue.project, RunValue.number, RunValue.text).where(_OF_RUN)
_IN_PROJECT = RunValue.project == given("project")
_HAS_FIELD = select(RunValue.run_seq).where(_IN_PROJECT, RunValue.field == given("field")).limit(1)

# Hops from each field to the next through the index. DISTINCT would read every row.
_hops = select(func.min(RunValue.field).label("field")).where(_IN_PROJECT).cte(recursive=True)
_later = aliased(RunValue)
_next = select(func.min(_later.field)).where(_later.project == given("project"), _later.field > _hops.c.field)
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


def flattened(prefix: str, values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """{"optimizer": {"lr": 1}} gives params.optimizer.lr."""
    for key, value in values.items():
        if isinstance(value, dict) and value:
            yield from flattened(f"{prefix}{key}.", value)
        else:
            yield prefix + key, value


def _entries(
    metrics: Mapping[str, Any], labels: Mapping[str, Any]
) -> dict[str, tuple[str, float, str | None]]:
    fields = {**metrics, "unit": labels["unit"], "note": labels["note"]}
    fields.update(flattened("params.", labels["params"]))
    fields.update(flattened("tags.", labels["tags"]))
    return {field: typed(value) for field, value in fields.items() if value is not None}


def add(
    link: Link, run_seq: int, project: str, metrics: Mapping[str, Any], labels: Mapping[str, Any]
) -> None:
    rows = [
        {
            "run_seq": run_seq,
            "field": field,
            "project": project,
            "kind": kind,
            "number": number,
            "prefix": text[:PREFIX_CHARS] if text else "",
            "text": text,
        }
        for field, (kind, number, text) in _entries(metrics, labels).items()
    ]
    link.run_many(_ADD, rows)


def remove(link: Link, run_seq: int) -> None:
    link.run(_REMOVE, run_seq=run_seq)


def agree(
    link: Link, run_seq: int, project: str, metrics: Mapping[str, Any], labels: Mapping[str, Any]
) -> bool:
    expected = {(field, project, *entry[1:]) for field, entry in _entries(metrics, labels).items()}
    return expected == set(link.rows(_STORED, run_seq=run_seq))


def has_field(link: Link, project: str, field: str) -> bool:
    return link.first(_HAS_FIELD, project=project, field=field) is not None


def fields(link: Link, project: str) -> list[str]:
    return [field for (field,) in link.rows(_FIELDS, project=project)]
