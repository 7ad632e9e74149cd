"""A few columns of many finished runs, for leaderboards, summaries and history."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, and_, case, func, null, select, union
from sqlalchemy.orm import aliased

from evalbook.store.models import Alias, Run, RunValue
from evalbook.store.search import values
from evalbook.store.search.filters import COLUMNS, SearchFields
from evalbook.store.search.plans import Test

HAS_STEP = Run.step.is_not(None)
HAS_ACTUALS = Run.n > 0

_TURN_OF_LONE_RUNS = 20
MOST_LISTED_NAMES = 1000  # A statement takes only so many parameters.


class Standing(NamedTuple):
    """A finished run, with its value of one metric."""

    seq: int
    content: str
    n: int
    fingerprint: str
    in_order: str | None
    has_ids: bool
    split: str | None
    dataset: str | None
    step: int | None
    pending: int
    id: str
    name: str
    version: int
    evaluated_at: int
    value: float | None  # None too for a metric that is not stored.


class GroupedRun(NamedTuple):
    """A finished run, with its value of one metric and of the fields that runs are grouped by."""

    seq: int
    name: str
    content: str
    n: int
    fingerprint: str
    in_order: str | None
    has_ids: bool
    split: str | None
    dataset: str | None
    step: int | None
    pending: int
    dropped: int
    version: int
    value: float | None
    key: tuple[Any, ...]  # For `key_values`.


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


def _columns(metric: str) -> list[Any]:
    return [*(getattr(Run, name) for name in Standing._fields[:-1]), _value(metric)]


def _standings(fields: SearchFields, tests: Sequence[Test], metric: str) -> Select[*tuple[Any, ...]]:
    return _finished(fields, tests, *_columns(metric))


def _read(fields: SearchFields, query: Select[*tuple[Any, ...]]) -> list[Standing]:
    return list(map(Standing._make, fields.connection.execute(query).all()))


def has_name(names: Collection[str]) -> Test:
    return Run.name.in_(names)


def named(names: Sequence[str]) -> list[Test]:
    """No names means every name."""
    return [has_name(names)] if names else []


def seqs(fields: SearchFields, tests: Sequence[Test]) -> list[int]:
    return list(fields.connection.scalars(_finished(fields, tests, Run.seq).order_by(Run.seq)))


def every(fields: SearchFields, tests: Sequence[Test], metric: str) -> list[Standing]:
    return _read(fields, _standings(fields, tests, metric))


def latest_and_best(fields: SearchFields, tests: Sequence[Test], metric: str, better: str) -> list[Standing]:
    """Each name's latest and best versions on each test set, oldest first."""
    value = _value(metric)
    best = (
        func.max(value) if better == "higher" else func.min(value if better == "lower" else func.abs(value))
    )
    tops = (
        _finished(fields, tests, Run.name, func.max(Run.version).label("version"), best.label("best"))
        .group_by(Run.name, Run.fingerprint, Run.in_order, Run.split)
        .cte()
    )
    same = and_(Run.project == fields.project, Run.name == tops.c.name, Run.version == tops.c.version)
    entry = aliased(RunValue)
    valued = select(entry.run_seq).where(entry.project == fields.project, entry.field == metric)
    chosen = union(
        select(Run.seq).join_from(tops, Run, same),
        valued.where(entry.number.in_(select(tops.c.best))),
        valued.where(entry.number.in_(select(-tops.c.best))),  # For the value that is nearest to zero.
    )
    found = select(*_columns(metric)).where(Run.seq.in_(chosen), Run.status == "finished", *tests)
    versions = defaultdict(list)
    for run in sorted(_read(fields, found), key=lambda run: run.version):
        versions[run.name, run.fingerprint, run.in_order, run.split].append(run)

    def loss(run: Standing) -> float:
        if run.value is None:
            return math.inf
        return -run.value if better == "higher" else run.value if better == "lower" else abs(run.value)

    # The query also finds runs that only happen to have another name's best value.
    return sorted({run for each in versions.values() for run in (each[-1], min(each, key=loss))})


def pinned(fields: SearchFields, metric: str) -> dict[str, Standing]:
    """The runs that aliases point to, by alias."""
    query = select(*_columns(metric), Alias.name).join_from(Alias, Run).where(Alias.project == fields.project)
    rows = fields.connection.execute(query.order_by(Alias.name))
    return {row[-1]: Standing._make(row[:-1]) for row in rows}


def aliases(connection: Connection, project: str) -> dict[str, int]:
    rows = connection.execute(select(Alias.name, Alias.run_seq).where(Alias.project == project))
    return dict(rows.all())


def of_names(
    fields: SearchFields, tests: Sequence[Test], metric: str, names: Sequence[str]
) -> list[Standing]:
    """All the runs of these names, in order of name, evaluation time and version."""
    tests = [*tests, *named(names if len(names) <= MOST_LISTED_NAMES else ())]
    found = _read(fields, _standings(fields, tests, metric).order_by(Run.name, Run.evaluated_at, Run.version))
    wanted = set(names)
    return [run for run in found if run.name in wanted]


def below(connection: Connection, project: str, metric: str, limit: float) -> set[int]:
    """The runs whose stored value is under a limit."""
    tests = RunValue.project == project, RunValue.field == metric, RunValue.number < limit
    return set(connection.scalars(select(RunValue.run_seq).where(*tests)))


def last_versions(connection: Connection, project: str, name: str, limit: int) -> list[int]:
    """The seqs of a name's finished runs, newest first."""
    query = select(Run.seq).where(Run.project == project, Run.name == name, Run.status == "finished")
    return list(connection.scalars(query.order_by(Run.version.desc()).limit(limit)))


def last_seq(connection: Connection) -> int:
    return connection.scalar(select(func.max(Run.seq))) or 0


def newest_in_turn(
    fields: SearchFields, tests: Sequence[Test], up_to: int, skipped: int, limit: int
) -> list[tuple[int, str]]:
    """Seqs and names: the newest run of each name and split, then the one before, and so on.

    So no long series can push another off a page. Lone runs, which show no change, wait some turns.
    """
    series = Run.name, Run.split
    age = func.row_number().over(partition_by=series, order_by=(Run.evaluated_at.desc(), Run.version.desc()))
    turn = case((func.count().over(partition_by=series) == 1, _TURN_OF_LONE_RUNS), else_=age).label("turn")
    query = _finished(fields, [*tests, Run.seq <= up_to], Run.seq, Run.name, turn)
    rows = fields.connection.execute(query.order_by(turn, Run.seq.desc()).offset(skipped).limit(limit))
    return [(seq, name) for seq, name, _ in rows]


def grouped(
    fields: SearchFields, tests: Sequence[Test], metric: str, group_by: Sequence[str]
) -> list[GroupedRun]:
    own = [*(getattr(Run, name) for name in GroupedRun._fields[:-2]), _value(metric)]
    query = _finished(fields, tests, *own)
    for name in group_by:
        if name in COLUMNS:
            query = query.add_columns(null(), getattr(Run, name), null())
        else:
            entry = aliased(RunValue)
            query = query.outerjoin(entry, and_(entry.run_seq == Run.seq, entry.field == name))
            query = query.add_columns(entry.kind, entry.number, entry.text)
    width = len(own)
    return [GroupedRun._make((*row[:width], row[width:])) for row in fields.connection.execute(query).all()]


def key_values(cells: Sequence[Any]) -> list[Any]:
    """Each field has a kind, a number and a text. A column of `runs` has no kind, and needs no reading."""
    triples = zip(cells[0::3], cells[1::3], cells[2::3], strict=True)
    return [values.plain(kind, number, text) if kind else number for kind, number, text in triples]
