"""`rows=shared`: runs, sets and models' tables, each cut down to the rows that all of them have."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from evalbook.domain.digests import digest
from evalbook.domain.questions import CompareQuestion, Rows
from evalbook.domain.run import Run
from evalbook.errors import Conflict
from evalbook.lazy import lazy
from evalbook.out_of_core import chunked
from evalbook.pair_queries import shared_rows, totals
from evalbook.pair_queries.alignment import AlignedRuns
from evalbook.pair_queries.columns import Columns
from evalbook.pair_queries.pending import pending_rows
from evalbook.services.cache import Answer, cached
from evalbook.services.caller import Caller
from evalbook.services.compare import sets
from evalbook.services.compare.sets import Members, RunsByTestSet
from evalbook.services.models.table import columns_of


@dataclass
class Overlap:
    """How many rows all sides have, and how many others each has. `datasets` are those of the former."""

    n: int
    lost: list[int]
    datasets: list[str]


class SharedRows:
    """The rows that some sides all have. Pairs are read only for an answer that is not cached."""

    def __init__(self, caller: Caller, sides: Sequence[Members]) -> None:
        self._caller = caller
        self.sides = [[sets.in_full(caller, run) for run in side] for side in sides]
        self.name = digest([[[run.content, sets.labels_of(run)] for run in side] for side in self.sides])

    @lazy
    def rows(self) -> list[list[shared_rows.RunRows]]:
        return [[each for run in side for each in sets.rows_of(self._caller, run)] for side in self.sides]

    @lazy
    def found(self) -> shared_rows.Sharing:
        return shared_rows.share(self.rows)

    @lazy
    def overlap(self) -> Overlap:
        def compute() -> Overlap:
            pieces = self.found.pieces
            named = {each.run.labels.dataset for piece in pieces for runs in piece.runs for each in runs}
            n = sum(piece.columns[0][0].n for piece in pieces)
            return Overlap(n, self.found.lost, sorted(filter(None, named)))

        runs = [run for side in self.sides for run in side]
        return cached(self._caller, runs, ["overlap", self.name], Overlap, compute)

    def of(self, *sides: int) -> RunsByTestSet:
        """One side on these rows, or two."""
        waits = any(run.pending for side in self.sides for run in side)
        runs = [[self.sides[side] for side in sides]]
        return _OnSharedRows(runs, self, sides, all_runs=self.sides if waits else (), rows="shared")


@dataclass(frozen=True)
class _OnSharedRows(RunsByTestSet):
    shared: SharedRows
    chosen: Sequence[int]

    @property
    def n(self) -> int:
        return self.shared.overlap.n

    @property
    def left_out(self) -> Sequence[int]:
        return [self.shared.overlap.lost[side] for side in self.chosen]

    @property
    def datasets(self) -> list[str]:
        return self.shared.overlap.datasets

    def columns(self, caller: Caller) -> list[list[list[Columns]]]:
        return [[piece.columns[side] for side in self.chosen] for piece in self.shared.found.pieces]

    def cached(
        self, caller: Caller, question: Any, kind: type[Answer], compute: Callable[[], Answer]
    ) -> Answer:
        return cached(
            caller, self.runs, [self.shared.name, self.chosen, question, *self._awaited], kind, compute
        )

    def folds(self, caller: Caller) -> list[int]:
        held_by = [[piece.runs[side] for side in self.chosen] for piece in self.shared.found.pieces]
        return shared_rows.folds_of([self.shared.rows[side] for side in self.chosen], held_by)


def match(caller: Caller, a: Members, b: Members, rows: Rows) -> RunsByTestSet:
    """The rows on which two sides are compared. Refuses sides that differ, unless `rows` allows it."""
    sets.require_actuals([*a, *b])
    has_table = any(map(sets.is_table, (*a, *b)))
    if not has_table and (rows == "all" or all(len(sets.by_test_set(side)) == 1 for side in (a, b))):
        return sets.match_test_sets(a, b)
    shared = SharedRows(caller, [a, b])
    _check(shared.overlap, rows)
    return shared.of(0, 1)


def pending_within(caller: Caller, sides: Sequence[Sequence[Run]], question: CompareQuestion) -> int:
    """How many of the compared rows are pending on the side that has more, or how many totals on either."""

    def count() -> int:
        waiting = sets.with_pending(caller, sides, question.rows)
        if question.sum_by:
            return totals.count_pending([each for side in waiting for each in side], question)
        return max(sum(len(pending_rows(each, question.where)) for each in side) for side in waiting)

    asked = ["pending", SharedRows(caller, sides).name, question.where, question.rows, question.sum_by]
    return cached(caller, [run for side in sides for run in side], asked, int, count)


def aligned(caller: Caller, a: Run, b: Run, rows: Rows) -> AlignedRuns:
    """Two runs or tables side by side."""
    of_a, of_b = (columns_of(caller.database, run) for run in (a, b))
    if not (sets.is_table(a) or sets.is_table(b)):
        return AlignedRuns(of_a, of_b, rows)
    shared = SharedRows(caller, [[a], [b]])
    _check(shared.overlap, rows)
    return AlignedRuns(of_a, of_b, "shared", [chunked.joined(keys) for keys in shared.found.keys])


def _check(overlap: Overlap, rows: Rows) -> None:
    if not overlap.n:
        raise Conflict(
            "test_sets_differ",
            "The sides have no row in common. Rows match on their id, output and time, and on their dataset"
            " if a side has several. Score both on the same rows, and log them with ids.",
        )
    if rows == "all" and any(overlap.lost):
        only_a, only_b = overlap.lost
        raise Conflict(
            "test_sets_differ",
            f"The sides have different rows: {only_a:,} only in a, {only_b:,} only in b, and"
            f" {overlap.n:,} in both. Compare on those with rows=shared.",
        )
