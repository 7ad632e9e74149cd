"""What leaderboards, summaries and histories share: values, quick tests, and what a worker remembers."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Generic, TypeVar

import msgspec

from evalbook.domain.comparison import QuickTest
from evalbook.domain.digests import digest
from evalbook.domain.questions import MetricsQuestion, Ranking
from evalbook.errors import Conflict, Invalid, NotFound, TooLarge
from evalbook.metrics.pairs import Pairs
from evalbook.metrics.registry import Metric
from evalbook.pair_queries.columns import Columns
from evalbook.protocol import splits
from evalbook.services import recent
from evalbook.services.cache import Answer, Subject, cached_each
from evalbook.services.caller import Caller
from evalbook.services.compare.paired_test import PairedRuns, PairedSets
from evalbook.services.compare.sets import Member, Members, match_test_sets
from evalbook.services.inspect import scores
from evalbook.services.runs.search import searching
from evalbook.services.stored_columns import StoredColumns
from evalbook.store import changes, runs
from evalbook.store.search import standings
from evalbook.store.search.filters import SearchFields
from evalbook.store.search.plans import Test
from evalbook.store.search.standings import GroupedRun, Standing

QuantileLevels = tuple[float, ...]

Row = TypeVar("Row", Standing, GroupedRun)
Item = TypeVar("Item")

_VALUE: Any = float | None
_BYTES_PER_RUN = 1200
_BYTES_PER_CHARACTER = 5  # Objects take about so much more room than their JSON.


def is_training(split: str | None) -> bool:
    return split is not None and splits.TRAIN in splits.spellings(split)


def values_of(
    caller: Caller, standings: Sequence[Standing | GroupedRun], ranking: Ranking, *, check: bool = True
) -> list[float | None]:
    """The stored value of each run if there is one, and otherwise a computed and cached one.

    With `check`, a column to average by is taken to be misspelled if no run has a value.
    """
    metric, database = caller.metrics[ranking.metric], caller.database
    if metric.stored and not ranking.aggregation:
        return [standing.value for standing in standings]

    def compute(about: Subject) -> float | None:
        try:
            return scores.pooled_value(
                [[StoredColumns.by_seq(database, about[0].seq, about[0].content)]], metric, ranking
            )
        except (NotFound, Invalid):  # Deleted meanwhile, or without that column.
            return None

    subjects = [[standing] for standing in standings]
    found = cached_each(caller, subjects, ["value", metric.name, ranking.aggregation], _VALUE, compute)
    if check and standings and all(value is None for value in found):
        check_average_by(caller, standings[0].seq, ranking)
    return found


def check_average_by(caller: Caller, seq: int, ranking: Ranking) -> None:
    """Refuses a column to average or sum by that this run lacks, or that does not suit."""
    columns = StoredColumns.by_seq(caller.database, seq)
    for name in ranking.aggregated_columns:
        columns.find(name)
    if ranking.sum_by and columns.n:
        scores.ScoredSet([[columns]], MetricsQuestion(**ranking.aggregation))


def levels_of(
    caller: Caller, standings: Sequence[Standing | GroupedRun], ranking: Ranking
) -> list[QuantileLevels]:
    """Each run's quantile levels, if the metric rests on them. Values at other levels are not comparable."""
    if not caller.metrics[ranking.metric].of_quantiles:
        return [()] * len(standings)
    with caller.database.read() as connection:
        found = runs.by_seqs(connection, [standing.seq for standing in standings])
    levels = {run.seq: tuple(run.roles.levels) for run in found}
    return [levels.get(standing.seq, ()) for standing in standings]


def loss_of(value: float | None, levels: QuantileLevels, metric: Metric) -> float:
    """The value on a scale where lower is better, and undefined is worst."""
    return math.inf if value is None else float(metric.loss(value, levels))


def quick_tests(
    caller: Caller, compared: Sequence[tuple[Members, Members]], ranking: Ranking
) -> list[QuickTest]:
    """For each two sets of runs, whether they share their test sets, and the p-value of their difference."""
    question = ranking.comparison()

    @lru_cache(1)  # On a board, every test has the same run as its side a.
    def read(seq: int, content: str | None) -> tuple[Columns, Pairs]:
        columns = StoredColumns.by_seq(caller.database, seq, content)
        return columns, columns.pairs()

    def paired(sides: _Sides) -> PairedSets:
        if len(sides) > 2:
            return match_test_sets(sides.a, sides.b).paired(caller, question)
        a, pairs = read(sides[0].seq, sides[0].content)
        b = StoredColumns.by_seq(caller.database, sides[1].seq, sides[1].content)
        return PairedRuns(a, b, question, caller.metrics, pairs)

    def compute(sides: _Sides) -> QuickTest:
        return tested_quickly(lambda: paired(sides))

    subjects, sizes = [_Sides(a, b) for a, b in compared], [len(a) for a, _ in compared]
    return cached_each(caller, subjects, ["quick test", question], QuickTest, compute, sizes)


def tested_quickly(paired: Callable[[], PairedSets]) -> QuickTest:
    try:
        return paired().quick_test()
    except Conflict:
        return QuickTest(same_test_set=False, p_value=None)
    except (Invalid, NotFound, TooLarge):
        return QuickTest(same_test_set=True, p_value=None)


class _Sides(list[Member]):
    """The runs of two sides in one list, as the cache takes them."""

    def __init__(self, a: Members, b: Members) -> None:
        super().__init__([*a, *b])
        self.a, self.b = a, b


def while_unchanged(caller: Caller, question: Any, compute: Callable[[], Answer]) -> Answer:
    """The answer, which a worker remembers until a run of the project changes.

    Requests share it, so none may alter it. It holds labels, so it stays out of `results`.
    """
    # This is read first, so an answer is never older than the state that it is kept under.
    with caller.database.read() as connection:
        mark = changes.project_mark(connection, caller.project)
        aliases = standings.aliases(connection, caller.project)
    return recent.remembered(caller.database, _key(caller, [mark, aliases, question]), compute, _size)


def by_name(
    caller: Caller,
    question: Any,
    where: str | None,
    reads: Sequence[str],
    read: Callable[[SearchFields, list[Test]], list[Row]],
    prepare: Callable[[list[Row]], dict[str, list[Item]]],
) -> list[Item]:
    """The items of all names, in order of name. A worker redoes only the names whose runs have changed.

    `read` gives the runs that pass some tests, and `prepare` turns them into each name's items.
    """
    database, key = caller.database, _key(caller, ["by name", where, question])
    old: _Remembered[Item] = recent.recall(database, key) or _Remembered({}, {}, {})
    marks = None
    if where:
        # Planning `where` lists the runs that pass it, and the marks that are kept may be no newer than that.
        with database.read() as connection:
            marks = changes.name_marks(connection, caller.project)
    tests: list[Test]
    with searching(caller, where, reads) as (fields, tests):
        latest = changes.name_marks(fields.connection, caller.project)
        changed = {name for name, _ in latest.items() ^ old.marks.items()}
        if not old.marks or len(changed) > standings.MOST_LISTED_NAMES:
            old, rows = _Remembered({}, {}, {}), read(fields, tests)
        else:
            rows = read(fields, [*tests, standings.has_name(changed)])
    items = {name: each for name, each in old.items.items() if name not in changed} | prepare(rows)
    counts = {name: count for name, count in old.run_counts.items() if name not in changed}
    counts |= Counter(row.name for row in rows)
    if marks is not None:
        latest = {name: mark if marks.get(name) == mark else -1 for name, mark in latest.items()}
    size = _BYTES_PER_RUN * (sum(counts.values()) + len(latest))
    recent.keep(database, key, _Remembered(latest, items, counts), size)
    return [item for name in sorted(items) for item in items[name]]


@dataclass
class _Remembered(Generic[Item]):
    """By name: its mark (-1 if it changed while it was read), its items, and the runs behind them."""

    marks: dict[str, int]
    items: dict[str, list[Item]]
    run_counts: dict[str, int]


def _key(caller: Caller, question: Any) -> str:
    own = [(each.name, each.formula, each.better) for each in caller.metrics.own]
    return digest([caller.project, caller.split, caller.dataset, own, question])


def _size(answer: object) -> int:
    return _BYTES_PER_CHARACTER * len(msgspec.json.encode(answer, enc_hook=str))
