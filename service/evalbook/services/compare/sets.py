"""Sets of runs. Runs on the same test set are repeats, and different test sets are pooled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Any, Protocol

import msgspec

from evalbook.domain.evaluation import Evaluation, ScoredSlice, SlicePage
from evalbook.domain.questions import Aggregation, CompareQuestion, MetricsQuestion, Ranking, Rows, Slicing
from evalbook.domain.run import Run, RunHandle
from evalbook.domain.test_sets import OnTestSet, identify
from evalbook.errors import Conflict, Invalid, Mixed, NotFound, TooLarge, quoted
from evalbook.pair_queries import shared_rows
from evalbook.pair_queries.columns import Columns
from evalbook.pair_queries.pooling import RunsOnTestSet
from evalbook.pair_queries.shared_rows import RunRows
from evalbook.services import references
from evalbook.services.cache import Answer, cached
from evalbook.services.caller import Caller
from evalbook.services.compare.paired_test import PairedSets
from evalbook.services.inspect import scores
from evalbook.services.models.table import ModelTable, columns_of
from evalbook.services.stored_columns import StoredColumns
from evalbook.store import runs as stored_runs
from evalbook.wording import counted

_VALUE: Any = float | None


class Member(RunHandle, OnTestSet, Protocol):
    """As much of a finished run as it takes to put it in a set."""


Members = Sequence[Member]


@dataclass(frozen=True)
class RunsByTestSet:
    """For each test set, the runs that each side has on it."""

    test_sets: Sequence[Sequence[Members]]
    # Each side's runs, with those that have no actuals at all, if any rows are pending.
    all_runs: Sequence[Sequence[Run]] = field(default=(), kw_only=True)
    rows: Rows = field(default="all", kw_only=True)

    @property
    def n(self) -> int:
        """The rows of the last side, of which a test may still leave some out."""
        return sum(sides[-1][0].n for sides in self.test_sets)

    @property
    def left_out(self) -> Sequence[int]:
        """How many more rows each side has."""
        return (0, 0)

    @property
    def datasets(self) -> list[str] | None:
        """Those that the rows are from, if the runs may have others too."""
        return None

    @property
    def runs(self) -> list[Member]:
        return [run for sides in self.test_sets for side in sides for run in side]

    @property
    def shape(self) -> list[list[int]]:
        """How many runs each side has on each test set, which a cache key needs beside their content."""
        return [[len(side) for side in sides] for sides in self.test_sets]

    def columns(self, caller: Caller) -> list[list[list[Columns]]]:
        def read(run: Member) -> Columns:
            if isinstance(run, Run):
                return columns_of(caller.database, run)
            return StoredColumns.by_seq(caller.database, run.seq, run.content)

        return [[[*map(read, side)] for side in sides] for sides in self.test_sets]

    def cached(
        self, caller: Caller, question: Any, kind: type[Answer], compute: Callable[[], Answer]
    ) -> Answer:
        may_be_folds = len(self.test_sets) > 1 and len(self.test_sets[0]) > 1
        labels = [labels_of(run) for run in self.runs if isinstance(run, Run)] if may_be_folds else []
        return cached(caller, self.runs, [self.shape, question, *labels, *self._awaited], kind, compute)

    @property
    def _awaited(self) -> list[str | None]:
        return [run.content for side in self.all_runs for run in side]

    def waiting(self, caller: Caller, asked: Aggregation) -> scores.Waiting:
        if not (asked.sum_by and self.all_runs):
            return None
        return [each for side in with_pending(caller, self.all_runs, self.rows) for each in side]

    def alone(self, caller: Caller) -> scores.TestSets:
        """The columns of each test set's runs, where there is only one side."""
        return [runs for (runs,) in self.columns(caller)]

    def slices(self, caller: Caller, question: MetricsQuestion, slicing: Slicing) -> SlicePage[ScoredSlice]:
        """A page of scored slices, where there is only one side."""
        return self.cached(
            caller,
            ["slices", question, slicing],
            SlicePage[ScoredSlice],
            lambda: scores.by_slice(
                self.alone(caller), question, slicing, caller.metrics, self.waiting(caller, question)
            ),
        )

    def paired(self, caller: Caller, question: CompareQuestion) -> PairedSets:
        test_sets = [RunsOnTestSet(*sides) for sides in self.columns(caller)]
        folds = self.folds(caller) if len(test_sets) > 1 else None
        return PairedSets(
            test_sets, question, caller.metrics, folds=folds, waiting=self.waiting(caller, question)
        )

    def folds(self, caller: Caller) -> list[int]:
        """The fold of each test set. There are none if they are periods."""
        held_by = [[rows_of(caller, in_full(caller, side[0])) for side in sides] for sides in self.test_sets]
        sides = [[each for own in side for each in own] for side in zip(*held_by, strict=True)]
        return shared_rows.folds_of(sides, held_by)


def by_test_set(*sides: Members) -> list[list[list[Member]]]:
    """For each test set, oldest first, the runs that each side has on it."""
    runs = sorted(((run, index) for index, side in enumerate(sides) for run in side), key=lambda e: e[0].seq)
    found: dict[str, list[list[Member]]] = {}
    for (run, index), name in zip(runs, identify([run for run, _ in runs]), strict=True):
        found.setdefault(name, [[] for _ in sides])[index].append(run)
    # The others are paired with a side's first run, which works in any order only if that one has ids.
    return [[sorted(side, key=lambda run: not run.has_ids) for side in each] for each in found.values()]


def require_actuals(runs: Members) -> None:
    for run in runs:
        if not run.n:
            detail = "A side has no actuals yet, so nothing can be compared. Post them first."
            if isinstance(run, Run) and not run.members and run.version > 1:
                whole = quoted(f"{run.name}@all")
                detail += f" {quoted(run.reference)} is a single run; {whole} has all the model's rows."
            raise Conflict("actuals_pending", detail)


def match_test_sets(a: Members, b: Members) -> RunsByTestSet:
    """The test sets on which two sides can be compared. Refuses sides whose test sets differ."""
    require_actuals([*a, *b])
    if len(a) == len(b) == 1:
        return RunsByTestSet([[a, b]])
    test_sets = by_test_set(a, b)
    own_a, own_b = ([each[side] for each in test_sets if each[side]] for side in (0, 1))
    if len(own_a) == len(own_b) == 1:
        # Pairing their rows tells whether they are one test set, and if not, which row differs.
        test_sets = [[own_a[0], own_b[0]]]
    if not all(map(all, test_sets)):
        raise Conflict(
            "test_sets_differ",
            f"One side has runs on {counted(len(own_a), 'test set')} and the other on {len(own_b):,}, and"
            f" they have {sum(map(all, test_sets)):,} in common. Compare the rows that both have with"
            " rows=shared.",
        )
    return RunsByTestSet(test_sets)


def in_full(caller: Caller, run: Member) -> Run:
    """With the content that it was found with, since a post may have revised it."""
    if isinstance(run, Run):
        return run
    with caller.database.read() as connection:
        found = references.still_there(stored_runs.by_seq(connection, run.seq))
    return replace(found, content=run.content, n=run.n)


def labels_of(run: Run) -> list[Any]:
    """The labels that decide which rows match, and whether test sets are folds."""
    labels = run.labels
    return [labels.dataset, labels.evaluated_at, run.waited, sorted([*labels.params, *labels.tags])]


def is_table(run: Member) -> bool:
    return isinstance(run, ModelTable)


def rows_of(caller: Caller, run: Run, *, with_pending: bool = False) -> list[RunRows]:
    """A run's rows that have actuals, or those of each run of a model's table."""
    columns = columns_of(caller.database, run, with_pending=with_pending)
    if not isinstance(run, ModelTable):
        return [RunRows(run, columns, columns)]
    ends = pairwise(accumulate((part.n + part.pending * with_pending for part in run.parts), initial=0))
    return [
        RunRows(
            part.run,
            shared_rows.only(part.whole, part.rows if with_pending else part.scored),
            shared_rows.stretch(columns, *span),
            True,
        )
        for part, span in zip(run.parts, ends, strict=True)
        if span[0] < span[1]
    ]


def with_pending(caller: Caller, sides: Sequence[Sequence[Run]], rows: Rows) -> list[list[Columns]]:
    """Each side's columns that have pending rows. With `rows=shared`, they have only the shared rows."""
    if rows == "all" or len(sides) == 1:
        return [
            [columns_of(caller.database, run, with_pending=True) for run in side if run.pending]
            for side in sides
        ]
    held = [[each for run in side for each in rows_of(caller, run, with_pending=True)] for side in sides]
    pieces = shared_rows.share(held).pieces if all(held) else []
    return [[each for piece in pieces for each in piece.columns[side]] for side in range(len(sides))]


def trial_of(run: Run) -> tuple[str, bytes]:
    """What the checkpoints of one trial have in common."""
    return run.name, msgspec.json.encode(run.labels.params, order="sorted")


def refuse_checkpoints(runs: Sequence[Run]) -> None:
    """The steps of one trial are not repeats of it: they share its luck, and differ by design."""
    trials: dict[tuple[str, bytes, str], Run] = {}
    for run, test_set in zip(runs, identify(runs), strict=True):
        first = trials.setdefault((*trial_of(run), test_set), run)
        if first.labels.step != run.labels.step:
            step = max(each.labels.step for each in (first, run) if each.labels.step is not None)
            raise Mixed(
                "mixed_checkpoints",
                f"{quoted(first.reference)} and {quoted(run.reference)} are checkpoints of one trial, not"
                f" repeats of it. Choose one step, as in `step = {step}`.",
                "step",
                sorted({each.labels.step for each in runs if each.labels.step is not None}, reverse=True),
            )


def evaluate(
    caller: Caller,
    runs: Members,
    question: MetricsQuestion,
    slicing: Slicing | None,
    all_runs: Sequence[Sequence[Run]] = (),
) -> Evaluation:
    """A set's metrics and intervals. The slices are cached apart from the whole, which their pages share."""
    matched = RunsByTestSet(by_test_set(runs), all_runs=all_runs)
    page = matched.slices(caller, question, slicing) if slicing else None
    found = matched.cached(
        caller,
        ["metrics", question],
        Evaluation,
        lambda: scores.evaluate(
            matched.alone(caller), question, caller.metrics, matched.waiting(caller, question)
        ),
    )
    found.page = page
    return found


def pooled_value(caller: Caller, runs: Members, ranking: Ranking) -> float | None:
    """A set's metric on all its test sets together. None if it is undefined, or the set is too large."""
    return value_of(caller, RunsByTestSet(by_test_set(runs)), ranking)


def value_of(caller: Caller, matched: RunsByTestSet, ranking: Ranking) -> float | None:
    metric = caller.metrics[ranking.metric]
    try:
        found: float | None = matched.cached(
            caller,
            ["pooled", metric.name, ranking.aggregation],
            _VALUE,
            lambda: scores.pooled_value(
                matched.alone(caller), metric, ranking, matched.waiting(caller, ranking)
            ),
        )
    except (Conflict, Invalid, NotFound, TooLarge):
        return None
    return found
