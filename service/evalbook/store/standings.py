"""Light rows about many finished runs, for leaderboards, summaries and history."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Select, and_, func, null, select
from sqlalchemy.orm import aliased

from evalbook.store import search, values
from evalbook.store.filters import COLUMNS, Fields
from evalbook.store.models import Run, RunValue
from evalbook.store.plans import Test
from evalbook.store.search import Key


class Standing(NamedTuple):
    seq: int
    id: str
    name: str
    version: int
    fingerprint: str
    n: int
    evaluated_at: int
    step: int | None
    value: float | None  # None too for a metric that is not stored.


class Member(NamedTuple):
    seq: int
    id: str
    n: int
    value: float | None
    key: list[Any]


def _finished(fields: Fields, tests: Sequence[Test], *columns: Any) -> Select[Any]:
    return (
        select(*columns)
        .select_from(Run)
        .where(fields.plan.in_project(Run.project, tests), Run.status == "finished", *tests)
    )


def _value(metric: str) -> Any:
    return (
        select(RunValue.number).where(RunValue.run_seq == Run.seq, RunValue.field == metric).scalar_subquery()
    )


def _standings(fields: Fields, tests: Sequence[Test], metric: str) -> Select[Any]:
    return _finished(fields, tests, *(getattr(Run, name) for name in Standing._fields[:-1]), _value(metric))


def latest_per_test_set(fields: Fields, tests: Sequence[Test], metric: str) -> list[Standing]:
    """Each name's latest version on each test set."""
    newest = _finished(fields, tests, Run.name, func.max(Run.version).label("version"))
    chosen = newest.group_by(Run.name, Run.fingerprint).subquery()
    same = and_(Run.name == chosen.c.name, Run.version == chosen.c.version)
    return list(map(Standing._make, fields.link.query(_standings(fields, [], metric).join(chosen, same))))


def newest_first(
    fields: Fields, tests: Sequence[Test], metric: str, name: str | None, limit: int, after: Sequence[Any]
) -> list[Standing]:
    """In the reverse order of name, evaluation time and version."""
    keys = [Key(column, True) for column in (Run.name, Run.evaluated_at, Run.version)]
    query = _standings(fields, [*tests, *([] if name is None else [Run.name == name])], metric)
    if after:
        query = query.where(search.beyond(keys, after))
    return list(map(Standing._make, fields.link.query(search.in_order(query, keys).limit(limit))))


def grouped(fields: Fields, tests: Sequence[Test], metric: str, group_by: Sequence[str]) -> list[Member]:
    query = _finished(fields, tests, Run.seq, Run.id, Run.n, _value(metric))
    for name in group_by:
        if name in COLUMNS:
            query = query.add_columns(null(), getattr(Run, name), null())
        else:
            entry = aliased(RunValue)
            query = query.outerjoin(entry, and_(entry.run_seq == Run.seq, entry.field == name))
            query = query.add_columns(entry.kind, entry.number, entry.text)
    places = range(4, 4 + 3 * len(group_by), 3)
    return [
        Member(
            row[0],
            row[1],
            row[2],
            row[3],
            [values.plain(*row[at : at + 3]) if row[at] else row[at + 1] for at in places],
        )
        for row in fields.link.query(query)
    ]
