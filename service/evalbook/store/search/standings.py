"""Light rows about many finished runs, for leaderboards, summaries and history."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Select, and_, func, null, select
from sqlalchemy.orm import aliased

from evalbook.store.models import Run, RunValue
from evalbook.store.search import paging, values
from evalbook.store.search.filters import COLUMNS, SearchFields
from evalbook.store.search.paging import Key
from evalbook.store.search.plans import Test


class Standing(NamedTuple):
    """A finished run, with its value of one metric."""

    seq: int
    content: str
    id: str
    name: str
    version: int
    fingerprint: str
    n: int
    evaluated_at: int
    step: int | None
    value: float | None  # None too for a metric that is not stored.


class Member(NamedTuple):
    """The same, with the values of the fields that runs are grouped by."""

    seq: int
    content: str
    n: int
    value: float | None
    key: list[Any]


def _finished(fields: SearchFields, tests: Sequence[Test], *columns: Any) -> Select[*tuple[Any, ...]]:
    return (
        select(*columns)
        .select_from(Run)
        .where(fields.plan.in_project(Run.project, tests), Run.status == "finished", *tests)
    )


def _value(metric: str) -> Any:
    return (
        select(RunValue.number).where(RunValue.run_seq == Run.seq, RunValue.field == metric).scalar_subquery()
    )


def _standings(fields: SearchFields, tests: Sequence[Test], metric: str) -> Select[*tuple[Any, ...]]:
    return _finished(fields, tests, *(getattr(Run, name) for name in Standing._fields[:-1]), _value(metric))


def latest_per_test_set(fields: SearchFields, tests: Sequence[Test], metric: str) -> list[Standing]:
    """Each name's latest version on each test set."""
    newest = _finished(fields, tests, Run.name, func.max(Run.version).label("version"))
    chosen = newest.group_by(Run.name, Run.fingerprint).subquery()
    same = and_(Run.name == chosen.c.name, Run.version == chosen.c.version)
    return list(
        map(Standing._make, fields.connection.execute(_standings(fields, [], metric).join(chosen, same)))
    )


def newest_first(
    fields: SearchFields,
    tests: Sequence[Test],
    metric: str,
    name: str | None,
    limit: int,
    after: Sequence[Any],
) -> list[Standing]:
    """In the reverse order of name, evaluation time and version."""
    keys = [Key(column, True) for column in (Run.name, Run.evaluated_at, Run.version)]
    query = _standings(fields, [*tests, *([] if name is None else [Run.name == name])], metric)
    if after:
        query = query.where(paging.beyond(keys, after))
    return list(map(Standing._make, fields.connection.execute(paging.in_order(query, keys).limit(limit))))


def grouped(
    fields: SearchFields, tests: Sequence[Test], metric: str, group_by: Sequence[str]
) -> list[Member]:
    query = _finished(fields, tests, Run.seq, Run.content, Run.n, _value(metric))
    for name in group_by:
        if name in COLUMNS:
            query = query.add_columns(null(), getattr(Run, name), null())
        else:
            entry = aliased(RunValue)
            query = query.outerjoin(entry, and_(entry.run_seq == Run.seq, entry.field == name))
            query = query.add_columns(entry.kind, entry.number, entry.text)
    rows = fields.connection.execute(query)
    return [Member(seq, content, n, value, _key(rest)) for seq, content, n, value, *rest in rows]


def _key(cells: list[Any]) -> list[Any]:
    """Each field has a kind, a number and a text. A column of `runs` has no kind, and needs no reading."""
    triples = zip(cells[0::3], cells[1::3], cells[2::3], strict=True)
    return [values.plain(kind, number, text) if kind else number for kind, number, text in triples]
