"""`name@all`: every row that a name has predicted, each with its latest prediction."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial
from typing import Any, TypeVar

import numpy as np

from evalbook.domain.digests import digest
from evalbook.domain.layout import Layout
from evalbook.domain.questions import MetricsQuestion
from evalbook.domain.run import DailySums, Labels, Run, Scores
from evalbook.errors import Conflict, Mixed, NotFound, listed, quoted
from evalbook.expressions import literals
from evalbook.expressions.tree import Condition, Expression
from evalbook.formats import kinds
from evalbook.metrics.registry import Metric
from evalbook.metrics.sums import Sums
from evalbook.pair_queries import stacking
from evalbook.pair_queries.columns import Columns
from evalbook.pair_queries.pending import pending_rows
from evalbook.pair_queries.row_keys import DAY
from evalbook.protocol import splits
from evalbook.services import daily_sums, definitions, recent, references
from evalbook.services.cache import Subject, cached, cached_each
from evalbook.services.caller import Caller
from evalbook.services.inspect.scores import (
    NO_ACTUALS,
    ScoredSet,
    finite,
    of_slice,
    summed_terms,
    sums_key,
    unscored,
)
from evalbook.services.models import conditions, replacement
from evalbook.services.models.table_columns import (
    Extent,
    Part,
    TableColumns,
    identity,
    optional_columns,
    time_column,
)
from evalbook.services.runs import rescoring
from evalbook.services.runs.search import searching
from evalbook.services.stored_columns import StoredColumns
from evalbook.store import changes, pruned, runs
from evalbook.store.database import Database
from evalbook.store.search import standings

Side = TypeVar("Side")

_EPOCH = date(1970, 1, 1)
_RUN_BYTES = 10_000  # About what a run and its layout take in memory.
_ALWAYS = (-(2**62), 2**62)


@dataclass(kw_only=True)
class ModelTable(Run):
    """Some runs of one name as one run. It has the `seq` and `version` of the newest."""

    parts: list[Part] = field(default_factory=list)  # Those that have rows, or else the newest.
    # The kinds of the features and labels of only those runs that a filter on time left out.
    absent: dict[str, str] = field(default_factory=dict)

    def columns(self, *, with_pending: bool = False) -> TableColumns:
        return TableColumns(self.reference, self.parts, self.absent, with_pending=with_pending)


def columns_of(database: Database, run: Run, *, with_pending: bool = False) -> Columns:
    """Of a run or a table."""
    if isinstance(run, ModelTable):
        return run.columns(with_pending=with_pending)
    return StoredColumns.with_pending(database, run) if with_pending else StoredColumns(database, run)


def find(caller: Caller, reference: str, revision: int | None = None, *, to_judge: bool = False) -> Run:
    """The finished run or the table that a reference means."""
    try:
        if to_judge:
            return references.to_judge(caller, reference)
        return references.finished(caller, reference, revision)
    except references.MeansAll as meant:
        if revision is not None:
            raise NotFound(
                "revision_not_found",
                f"{quoted(reference)} has no revisions. Ask for that of one of its runs.",
            ) from None
        among = replace(caller.within(meant.run.project), split=meant.split, dataset=meant.dataset)
        return of_name(among, meant.run.name)


def select(
    caller: Caller, reference: str, where: str | None, revision: int | None = None
) -> tuple[Run, str | None]:
    """The run or table that a question is about, and what is left of `where` to test its rows with."""
    (run,), rest = narrowed(caller, [find(caller, reference, revision)], where)
    return run, rest


def of_name(caller: Caller, name: str) -> ModelTable:
    """The table of a name's finished runs on the caller's split and dataset."""
    database, key = caller.database, digest(["table", caller.project, name, caller.split, caller.dataset])
    with database.read() as reader:
        mark = changes.name_mark(reader, caller.project, name)
    known_at, known = recent.recall(database, key) or (None, None)
    if known is None or known_at != mark:
        known = _read(caller, name)
        recent.keep(database, key, (mark, known), _RUN_BYTES * len(known.members or ()))
    # The masks that a question works out stay with its own copies of the parts.
    table: ModelTable = replace(known, parts=[replace(part) for part in known.parts])
    return table


def _read(caller: Caller, name: str) -> ModelTable:
    with caller.database.read() as reader:
        found = runs.of_name(reader, caller.project, name, runs.on(caller.split, caller.dataset))
    if not found:
        raise references.gone()
    on = sorted({run.labels.split or "" for run in found})
    if not {*on} <= {on[0], *splits.spellings(on[0])}:
        example = min(filter(None, on), key=lambda split: split in splits.spellings(splits.TRAIN))
        raise Mixed(
            "ambiguous_split",
            f"{quoted(name)} has runs on the splits {listed(on)}, which cannot be one table. Choose one,"
            f" as in split={example}.",
            "split",
            on,
        )
    return of_runs(caller, found, references.id_of_all(found[-1], caller.dataset is not None))


def of_runs(caller: Caller, chosen: Sequence[Run], id: str | None = None) -> ModelTable:
    """The table of some finished runs of one name, oldest version first."""
    database = caller.database
    with database.read() as reader:
        layouts = runs.layouts(reader, chosen)
        pruned_before = pruned.day(reader, chosen[0].project, chosen[0].name)
    if len(layouts) < len(chosen):
        raise references.gone()
    days = daily_sums.of_runs(caller, chosen, [])
    parts, replaced = [], 0
    for run, current in zip(chosen, replacement.current_rows(caller, chosen), strict=True):
        layout = layouts[run.seq]
        part = Part(database, run, layout, _extent(run, layout, days[run.seq]), run.n, run.pending)
        if current.replaced:
            part.remaining, part.digest = current, current.digest
            replaced += current.replaced
            if current.replaced == layout.rows or not run.pending:
                part.n, part.pending = max(run.n - current.replaced, 0), 0
        parts.append(part)
    parts = _with_rows(parts)
    _count(caller, [part for part in parts if part.remaining and part.pending])
    return _table(id or references.id_of_all(chosen[-1], False), list(chosen), parts, replaced, pruned_before)


def _with_rows(parts: Sequence[Part]) -> list[Part]:
    """The newest stands in if none has rows, so that an empty table has columns."""
    return [part for part in parts if part.n or part.pending] or [parts[-1]]


def _table(
    id: str, members: list[Run], parts: list[Part], replaced: int, pruned_before: date | None
) -> ModelTable:
    newest, only = members[-1], parts[0].run if len(parts) == 1 and not parts[0].digest else None
    content = digest(["table", *map(identity, parts)])
    try:
        roles = stacking.roles([part.run for part in parts])
    except Conflict:  # It is raised again when rows are read, unless `where` has left some runs out by then.
        roles = newest.roles
    return ModelTable(
        seq=newest.seq,
        id=id,
        project=newest.project,
        name=newest.name,
        version=newest.version,
        status="finished",
        n=sum(part.n for part in parts),
        dropped=sum(part.run.dropped for part in parts),
        pending=sum(part.pending for part in parts),
        fingerprint=only.fingerprint if only else content,
        in_order=only.in_order if only else content,
        content=content,
        roles=roles,
        labels=_common([run.labels for run in members]),
        created_at=newest.created_at,
        members=members,
        replaced_rows=replaced,
        pruned_before=pruned_before,
        parts=parts,
    )


def _common(labels: Sequence[Labels]) -> Labels:
    """The labels on which all runs agree."""

    def agreed(values: Sequence[Any]) -> Any:
        return values[0] if all(each == values[0] for each in values) else None

    def entries(dicts: Sequence[dict[str, Any]]) -> dict[str, Any]:
        return {
            key: value for key, value in dicts[0].items() if all(each.get(key) == value for each in dicts)
        }

    return Labels(
        max(each.evaluated_at for each in labels),
        agreed([each.dataset for each in labels]),
        unit=agreed([each.unit for each in labels]),
        tags=entries([each.tags for each in labels]),
        params=entries([each.params for each in labels]),
        given_split=labels[-1].split or "",
    )


def _extent(run: Run, layout: Layout, daily: DailySums) -> Extent:
    own_day = run.labels.evaluated_at // DAY
    days = [own_day if day is None else (day - _EPOCH).days for day in daily.days]
    column = layout.columns.get(daily.column or "")
    kind = "datetime_utc" if daily.has_clock else "date"
    return Extent(
        daily.column,
        column.kind if column and column.kind in kinds.MOMENTS else kind,
        min(days) * DAY,
        max(days) * DAY + (DAY - 1 if daily.has_clock else 0),
        has_gaps=None in daily.days,
        has_clock=daily.has_clock,
    )


def _count(caller: Caller, parts: Sequence[Part]) -> None:
    """Sets `n` and `pending` of parts whose rows must be read for that."""
    by_seq = {part.run.seq: part for part in parts}

    def count(about: Subject) -> tuple[int, int]:
        part = replace(by_seq[about[0].seq])
        rows, scored = (part.layout.rows if each is None else len(each) for each in (part.rows, part.scored))
        return scored, rows - scored

    if parts:
        subjects, details = [[part.run] for part in parts], [part.digest for part in parts]
        counts = cached_each(caller, subjects, ["part"], tuple[int, int], count, details)
        for part, (n, pending) in zip(parts, counts, strict=True):
            part.n, part.pending = n, pending


def narrowed(caller: Caller, sides: Sequence[Side], where: str | None) -> tuple[list[Side], str | None]:
    """The sides as `where` leaves the tables among them, and what is left of it to test rows with.

    Conditions on runs choose a table's runs. Those on time cut its rows, so that other runs are never read.
    """
    tables: list[ModelTable] = [side for side in sides if isinstance(side, ModelTable)]
    if not (tables and where and where.strip()):
        return list(sides), where
    stored = {name for each in tables for part in each.parts for name in part.layout.columns}
    of_runs, of_rows = conditions.split(where, caller.metrics, stored)
    if of_runs:
        tables = [_chosen(caller, each, conditions.written(of_runs) or "") for each in tables]
    # Both sides must be cut alike, or one would have rows that the other lacks.
    names = set.intersection(*map(_names_of_time, tables)) if len(tables) == len(sides) else set()
    on_time = [each for each in of_rows if _span(each, names)]
    if on_time:
        lows, highs = zip(*(_span(each, names) or _ALWAYS for each in on_time), strict=True)
        cut = [_between(caller, each, max(lows), min(highs)) for each in tables]
        if all(each.n or each.pending for each in cut):
            tables, of_rows = cut, [each for each in of_rows if each not in on_time]
        elif len(tables) == 1:  # No row passes, which one run shows as well as all.
            tables = [of_parts(tables[0], [p for p in tables[0].parts if p.n][-1:] or tables[0].parts)]
    remade: Any = iter(tables)
    return [next(remade) if isinstance(side, ModelTable) else side for side in sides], conditions.written(
        of_rows
    )


def _chosen(caller: Caller, table: ModelTable, where: str) -> ModelTable:
    among = replace(caller.within(table.project), split=None, dataset=None)
    with searching(among, where, ()) as (fields, tests):
        seqs = set(standings.seqs(fields, [*tests, *standings.named([table.name])]))
    chosen = [run for run in table.members or () if run.seq in seqs]
    if not chosen:
        raise NotFound(
            "run_not_found",
            f"No run of {quoted(table.reference)} matches {quoted(where)}. Try the search on /runs.",
        )
    return table if len(chosen) == len(table.members or ()) else of_runs(caller, chosen, table.id)


def _names_of_time(table: ModelTable) -> set[str]:
    name, _ = time_column(table.parts)
    is_taken = any(stacking.TIME in part.layout.columns for part in table.parts)
    return {name} if is_taken else {name, stacking.TIME}


def _span(test: Expression, names: Collection[str]) -> tuple[int, int] | None:
    """The first and the last microsecond that pass, if the test is on time and all between them pass."""
    if not (isinstance(test, Condition) and test.field in names and len(test.values) == 1):
        return None
    if test.test in ("like", "ilike") or (test.test == "in" and test.negated):
        return None
    at, (low, high) = literals.read_time(test.field, test.values[0]), _ALWAYS
    opposite = {"<": ">=", "<=": ">", ">": "<=", ">=": "<"}
    spans = {"<": (low, at - 1), "<=": (low, at), ">": (at + 1, high), ">=": (at, high), "in": (at, at)}
    return spans[opposite[test.test] if test.negated else test.test]


def _between(caller: Caller, table: ModelTable, low: int, high: int) -> ModelTable:
    parts = []
    for part in table.parts:
        first, last = part.extent.first, part.extent.last
        if low <= first and last <= high:
            parts.append(part)
        elif low <= last and first <= high:
            between = max(low, first), min(high, last)
            name = digest([part.digest, between, part.run.labels.evaluated_at // DAY])
            parts.append(replace(part, between=between, digest=name))
    _count(caller, [part for part in parts if part.between])
    return of_parts(table, _with_rows(parts or [replace(table.parts[-1], n=0, pending=0)]))


def of_parts(table: ModelTable, parts: list[Part]) -> ModelTable:
    cut = _table(table.id, table.members or [], parts, table.replaced_rows or 0, table.pruned_before)
    if len(parts) < len(table.parts):
        kept = optional_columns(parts)
        cut.absent = {name: kind for name, kind in optional_columns(table.parts).items() if name not in kept}
        cut.content = digest([cut.content, cut.absent]) if cut.absent else cut.content
    return cut


def pending_within(caller: Caller, run: Run, where: str | None) -> int:
    """How many pending rows pass `where`, or may once their actuals have come."""
    if not (run.pending and where and where.strip()):
        return run.pending

    def count() -> int:
        return len(pending_rows(columns_of(caller.database, run, with_pending=True), where))

    return cached(caller, [run], ["pending", where], int, count)


def with_scores(caller: Caller, run: Run, *, from_sums_alone: bool = False) -> Run:
    """The run or table with its stored metrics up to date, to be shown.

    A table's metrics that are built from means come from stored sums. The others take a pass over its rows.
    """
    if not isinstance(run, ModelTable):
        return rescoring.current(caller, run)
    catalogue = caller.metrics_of(run.project)
    wanted = catalogue.available(quantiles=bool(run.roles.quantiles), stored_only=True)
    if not run.n:
        return replace(run, scores=unscored((metric.name for metric in wanted), NO_ACTUALS))

    try:
        stacking.roles([part.run for part in run.parts])
    except Conflict as conflict:  # A question can still be about runs that go together.
        return replace(run, scores=unscored((metric.name for metric in wanted), conflict.detail))

    def compute() -> Scores:
        found = _from_sums(caller, run.parts, wanted)
        if from_sums_alone:
            return Scores({**found}, {})
        scored = ScoredSet([[run.columns()]], MetricsQuestion())
        others = [metric for metric in (*wanted, *scored.particular) if metric.name not in found]
        scores = of_slice(scored.scorer().score(others, any_size=True))
        in_order = dict.fromkeys(metric.name for metric in wanted)
        return Scores(in_order | found | scores.metrics, scores.undefined)

    asked = ["scores", definitions.signature(catalogue), from_sums_alone]
    return replace(run, scores=cached(caller, [run], asked, Scores, compute))


@np.errstate(all="ignore")
def _from_sums(caller: Caller, parts: Sequence[Part], wanted: Sequence[Metric]) -> dict[str, float]:
    """Those of the metrics that the runs' stored sums give a value for."""
    parts = [part for part in parts if part.n]
    only = {
        part.run.seq: daily_sums.SomeRows(part.digest, partial(getattr, part, "rows"))
        for part in parts
        if part.digest
    }
    days = list(daily_sums.of_runs(caller, [part.run for part in parts], wanted, only).values())
    weight = np.frombuffer(b"".join(daily.weight for daily in days))
    names = [output for daily in days for output in daily.outputs]
    outputs = np.unique(names, return_inverse=True)[1] if names else np.zeros(len(weight), np.intp)
    found = {}
    for metric in wanted:
        terms, means = summed_terms(metric), [daily.means.get(sums_key(metric), b"") for daily in days]
        if terms and all(means):
            by_term = np.frombuffer(b"".join(means)).reshape(-1, len(terms)).T
            merged = Sums(weight, dict(zip(terms, by_term, strict=True))).grouped(outputs)[1]
            if (value := finite(merged.value(metric).mean())) is not None:
                found[metric.name] = value
    return found
