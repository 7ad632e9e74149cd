"""Sorted pages of runs, by keyset, so that a page costs the same however deep it is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from sqlalchemy import Select, and_, case, func, literal, or_, select, tuple_
from sqlalchemy.orm import aliased

from evalbook.domain import cursors
from evalbook.store.models import Run, RunValue
from evalbook.store.search.filters import COLUMNS, SearchFields
from evalbook.store.search.plans import Test

_NULLABLE = ("fingerprint", "dataset", "split", "step")
_ITS_VALUES = RunValue.run_seq == Run.seq
_SEQS = select(Run.seq).select_from(Run)


@dataclass(frozen=True)
class Key:
    """One expression of an ORDER BY."""

    expression: Any
    descending: bool


def page(
    fields: SearchFields,
    tests: Sequence[Test],
    order: Sequence[tuple[str, bool]],
    limit: int,
    cursor: str | None,
) -> tuple[list[int], str | None]:
    """The runs that have the first sort field come first, straight from its index; then the rest."""
    order = [(fields.resolve(name), descending) for name, descending in order]
    signature = ",".join(f"-{name}" if descending else name for name, descending in order)
    first_phase, after = cursors.decode(cursor, signature)
    found: list[tuple[int, Sequence[Any]]] = []
    for phase in range(first_phase, _phases(order)):
        query, keys = _ordered(fields, tests, order, missing=bool(phase))
        if after and phase == first_phase:
            query = query.where(beyond(keys, after))
        query = query.with_only_columns(*(key.expression for key in keys))
        rows = fields.connection.execute(in_order(query, keys).limit(limit + 1 - len(found))).all()
        found += [(phase, row) for row in rows]
        if len(found) > limit:
            break
    following = cursors.encode(signature, *found[limit - 1]) if len(found) > limit else None
    return [row[-1] for _, row in found[:limit]], following


def names_in_order(
    fields: SearchFields, tests: Sequence[Test], order: Sequence[tuple[str, bool]], limit: int
) -> dict[int, str]:
    """The names of the first runs, by seq."""
    order = [(fields.resolve(name), descending) for name, descending in order]
    found: dict[int, str] = {}
    for phase in range(_phases(order)):
        query, keys = _ordered(fields, tests, order, missing=bool(phase))
        named = in_order(query, keys).with_only_columns(Run.seq, Run.name).limit(limit - len(found))
        found |= dict(fields.connection.execute(named).all())
    return found


def _phases(order: Sequence[tuple[str, bool]]) -> int:
    return 2 if order[0][0] not in COLUMNS or order[0][0] in _NULLABLE else 1


def up_to(seq: int) -> Test:
    return Run.seq <= seq


def names_with_many_test_sets(fields: SearchFields, tests: Sequence[Test], least: int) -> dict[str, int]:
    """How many runs each name has, if it has so many test sets and at most two runs for each."""
    test_sets = func.count(func.coalesce(Run.fingerprint, Run.id).distinct())
    query = select(Run.name, func.count()).where(fields.plan.in_project(Run.project, tests), *tests)
    query = query.group_by(Run.name).having(test_sets >= least, 2 * test_sets >= func.count())
    return dict(fields.connection.execute(query).all())


def count(fields: SearchFields, tests: Sequence[Test]) -> int:
    query = select(func.count()).select_from(Run).where(fields.plan.in_project(Run.project, tests), *tests)
    return fields.connection.scalar(query) or 0


def _ordered(
    fields: SearchFields, tests: Sequence[Test], order: Sequence[tuple[str, bool]], missing: bool
) -> tuple[Select[Any], list[Key]]:
    query = _SEQS.where(*tests)
    (name, descending), *others = order
    keys: list[Key] = []
    last: Any = Run.seq
    of_project = fields.plan.in_project(Run.project, tests)
    if name in COLUMNS:
        column = getattr(Run, name)
        query = query.where(of_project, column.is_(None) if missing else column.is_not(None))
        keys += [] if missing else [Key(column, descending)]
    elif missing:
        query = query.where(of_project, ~fields.plan.has(name))
    else:
        query = query.join(RunValue, _ITS_VALUES).where(
            fields.plan.in_project(RunValue.project, tests), RunValue.field == name
        )
        keys += [Key(RunValue.number, descending), Key(RunValue.prefix, descending)]
        last = RunValue.run_seq
    for name, descending in others:
        if name in COLUMNS:
            parts: list[tuple[Any, Any]] = [(getattr(Run, name), "" if COLUMNS[name] == "text" else 0)]
        else:
            value = aliased(RunValue)
            query = query.outerjoin(value, and_(value.run_seq == Run.seq, value.field == name))
            parts = [(value.number, 0.0), (value.prefix, "")]
        keys.append(Key(case((parts[0][0].is_(None), 1), else_=0), False))
        keys += [Key(func.coalesce(column, blank), descending) for column, blank in parts]
    return query, [*keys, Key(last, descending)]


def in_order(query: Select[Any], keys: Sequence[Key]) -> Select[Any]:
    return query.order_by(*(key.expression.desc() if key.descending else key.expression for key in keys))


def beyond(keys: Sequence[Key], after: Sequence[Any]) -> Test:
    """The rows that sort after these values. Row comparisons let the database seek in its index."""
    kinds = [key.expression.type.python_type for key in keys]
    # JSON has no infinity, so a cursor holds null in its place.
    after = [math.inf if value is None else value for value in after]
    if kinds != [type(value) for value in after] or any(map(_unfit, after)):
        raise cursors.unfit()
    stretches = [list(same) for _, same in groupby(zip(keys, after, strict=True), lambda e: e[0].descending)]
    test: Test | None = None
    for stretch in reversed(stretches):
        left: Any = tuple_(*(key.expression for key, _ in stretch))
        right: Any = tuple_(*(literal(value, key.expression.type) for key, value in stretch))
        if stretch[0][0].descending:
            left, right = right, left
        test = left > right if test is None else and_(left >= right, or_(left > right, test))
    assert test is not None
    return test


def _unfit(value: Any) -> bool:
    return "\0" in value if isinstance(value, str) else isinstance(value, int) and abs(value) >= 2**63
