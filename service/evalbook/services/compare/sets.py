"""Sets of runs. Runs on the same test set are repeats, and different test sets are pooled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import msgspec

from evalbook.domain.evaluation import Evaluation, ScoredSlice, SlicePage
from evalbook.domain.questions import CompareQuestion, MetricsQuestion, Ranking, Rows, Slicing
from evalbook.domain.run import Run, RunHandle
from evalbook.domain.test_sets import OnTestSet, identify
from evalbook.errors import Conflict, Invalid, NotFound, TooLarge, quoted
from evalbook.pair_queries.columns import Columns
from evalbook.pair_queries.pooling import RunsOnTestSet
from evalbook.services.cache import Answer, cached
from evalbook.services.caller import Caller
from evalbook.services.compare.paired_test import PairedSets
from evalbook.services.inspect import scores
from evalbook.services.models.table import columns_of
from evalbook.services.stored_columns import StoredColumns
from evalbook.wording import counted

_VALUE: Any = float | None


class Member(RunHandle, OnTestSet, Protocol):
    """As much of a finished run as it takes to put it in a set."""


Members = Sequence[Member]


@dataclass(frozen=True)
class RunsByTestSet:
    """For each test set, the runs that each side has on it. `left_out` counts each side's other rows."""

    test_sets: Sequence[Sequence[Members]]
    left_out: tuple[int, ...] = (0, 0)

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
        return cached(caller, self.runs, [self.shape, question], kind, compute)

    def alone(self, caller: Caller) -> scores.TestSets:
        """The columns of each test set's runs, where there is only one side."""
        return [runs for (runs,) in self.columns(caller)]

    def slices(self, caller: Caller, question: MetricsQuestion, slicing: Slicing) -> SlicePage[ScoredSlice]:
        """A page of scored slices, where there is only one side."""
        return self.cached(
            caller,
            ["slices", question, slicing],
            SlicePage[ScoredSlice],
            lambda: scores.by_slice(self.alone(caller), question, slicing, caller.metrics),
        )

    def paired(self, caller: Caller, question: CompareQuestion) -> PairedSets:
        return PairedSets([RunsOnTestSet(*sides) for sides in self.columns(caller)], question, caller.metrics)


def by_test_set(*sides: Members) -> list[list[list[Member]]]:
    """For each test set, oldest first, the runs that each side has on it."""
    runs = sorted(((run, index) for index, side in enumerate(sides) for run in side), key=lambda e: e[0].seq)
    found: dict[str, list[list[Member]]] = {}
    for (run, index), name in zip(runs, identify([run for run, _ in runs]), strict=True):
        found.setdefault(name, [[] for _ in sides])[index].append(run)
    # The others are paired with a side's first run, which works in any order only if that one has ids.
    return [[sorted(side, key=lambda run: not run.has_ids) for side in each] for each in found.values()]


def require_actuals(runs: Members) -> None:
    if not all(run.n for run in runs):
        raise Conflict(
            "actuals_pending", "A side has no actuals yet, so nothing can be compared. Post them first."
        )


def match_test_sets(a: Members, b: Members, rows: Rows = "all") -> RunsByTestSet:
    """The test sets on which two sides can be compared. Refuses sides whose test sets differ."""
    require_actuals([*a, *b])
    test_sets = by_test_set(a, b)
    own_a, own_b = ([each[side] for each in test_sets if each[side]] for side in (0, 1))
    if len(own_a) == len(own_b) == 1:
        # Pairing their rows tells whether they are one test set, and if not, which row differs.
        return RunsByTestSet([[own_a[0], own_b[0]]])
    shared = [each for each in test_sets if all(each)]
    if not shared or (rows != "shared" and len(shared) < len(test_sets)):
        raise Conflict(
            "test_sets_differ",
            f"One side has runs on {counted(len(own_a), 'test set')} and the other on {len(own_b):,}, and"
            + (
                f" they share {len(shared):,}. Compare on those with rows=shared."
                if shared
                else " they share none. Score both on the same test sets."
            ),
        )
    left_out = [sum(each[side][0].n for each in test_sets if not each[1 - side]) for side in (0, 1)]
    return RunsByTestSet(shared, tuple(left_out))


def refuse_checkpoints(runs: Sequence[Run]) -> None:
    """The steps of one trial are not repeats of it: they share its luck, and differ by design."""
    trials: dict[tuple[str, str, bytes], Run] = {}
    for run, test_set in zip(runs, identify(runs), strict=True):
        trial = (run.name, test_set, msgspec.json.encode(run.labels.params, order="sorted"))
        first = trials.setdefault(trial, run)
        if first.labels.step != run.labels.step:
            step = max(each.labels.step for each in (first, run) if each.labels.step is not None)
            raise Conflict(
                "mixed_checkpoints",
                f"{quoted(first.reference)} and {quoted(run.reference)} are checkpoints of one trial, not"
                f" repeats of it. Choose one step, as in `step = {step}`.",
            )


def evaluate(caller: Caller, runs: Members, question: MetricsQuestion, slicing: Slicing | None) -> Evaluation:
    """A set's metrics and intervals. The slices are cached apart from the whole, which their pages share."""
    matched = RunsByTestSet(by_test_set(runs))
    page = matched.slices(caller, question, slicing) if slicing else None
    found = matched.cached(
        caller,
        ["metrics", question],
        Evaluation,
        lambda: scores.evaluate(matched.alone(caller), question, caller.metrics),
    )
    found.page = page
    return found


def pooled_value(caller: Caller, runs: Members, ranking: Ranking) -> float | None:
    """A set's metric on all its test sets together. None if it is undefined, or the set is too large."""
    metric, matched = caller.metrics[ranking.metric], RunsByTestSet(by_test_set(runs))
    try:
        found: float | None = matched.cached(
            caller,
            ["pooled", metric.name, ranking.aggregation],
            _VALUE,
            lambda: scores.pooled_value(matched.alone(caller), metric, ranking),
        )
    except (Conflict, Invalid, NotFound, TooLarge):
        return None
    return found
