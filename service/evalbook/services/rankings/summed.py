"""What `sum_by` adds to a ranking: totals are counted in place of rows, and pending runs hold them back."""

from collections.abc import Sequence
from dataclasses import replace

from evalbook.domain.questions import MetricsQuestion, Ranking
from evalbook.errors import Conflict, Invalid, NotFound, TooLarge
from evalbook.pair_queries import totals
from evalbook.services.cache import Subject, cached_each
from evalbook.services.caller import Caller
from evalbook.services.compare.sets import Members, RunsByTestSet, in_full
from evalbook.services.inspect.scores import ScoredSet, TestSets, Waiting
from evalbook.services.stored_columns import StoredColumns
from evalbook.store.search.standings import Standing

_UNSCORED = (Conflict, Invalid, NotFound, TooLarge)  # Such runs have no value either.


def awaiting(
    caller: Caller, matched: RunsByTestSet, ranking: Ranking, sides: Sequence[Members]
) -> RunsByTestSet:
    """The same rows, without the totals in which a run of these sides has a pending row."""
    if not ranking.sum_by:
        return matched
    whole = [[in_full(caller, run) for run in side] for side in sides]
    return replace(matched, all_runs=whole) if any(run.pending for side in whole for run in side) else matched


def count(caller: Caller, matched: RunsByTestSet, ranking: Ranking) -> tuple[int, int, str | None]:
    """How many totals of one side are scored and how many are pending, or why none can be made."""

    def compute() -> tuple[int, int]:
        return _count(matched.alone(caller), matched.waiting(caller, ranking), ranking)

    try:
        return *matched.cached(caller, ["totals", ranking.aggregation], tuple[int, int], compute), None
    except _UNSCORED as problem:
        return 0, 0, problem.detail


def counted(caller: Caller, runs: Sequence[Standing], ranking: Ranking) -> list[Standing]:
    """The runs with `n` and `pending` in totals."""

    def compute(about: Subject) -> tuple[int, int]:
        try:
            columns = StoredColumns.by_seq(caller.database, about[0].seq, about[0].content)
            return _count([[columns]], [columns.whole] if columns.pending else None, ranking)
        except _UNSCORED:
            return 0, 0

    asked = ["count", ranking.aggregation]
    found = cached_each(caller, [[run] for run in runs], asked, tuple[int, int], compute)
    return [run._replace(n=n, pending=pending) for run, (n, pending) in zip(runs, found, strict=True)]


def _count(test_sets: TestSets, waiting: Waiting, ranking: Ranking) -> tuple[int, int]:
    question = MetricsQuestion(**ranking.aggregation)
    n = ScoredSet(test_sets, question, waiting).selection.n if test_sets[0][0].n else 0
    return n, totals.count_pending(waiting or (), question)
