"""Is b better than a? The tests behind comparisons, ties, regressions and gates."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import product

import numpy as np
from numpy.typing import NDArray

from evalbook.domain.comparison import (
    Better,
    ComparedSlice,
    Judgement,
    MetricDifference,
    PairedTest,
    QuickTest,
    Verdict,
)
from evalbook.domain.evaluation import SlicePage
from evalbook.domain.questions import CompareQuestion, Slicing
from evalbook.errors import Conflict, Invalid
from evalbook.lazy import lazy
from evalbook.metrics.pairs import MissingFeature, Pairs
from evalbook.metrics.partition import Partition, Span
from evalbook.metrics.registry import BUILT_IN, Catalogue, Metric
from evalbook.metrics.scorer import Scorer
from evalbook.out_of_core import chunked
from evalbook.out_of_core.chunked import Array, Floats, Subset, picked
from evalbook.out_of_core.groupings import Codes, Grouping
from evalbook.pair_queries import pooling, selection, totals
from evalbook.pair_queries.alignment import AlignedRuns
from evalbook.pair_queries.columns import Columns
from evalbook.pair_queries.pooling import RunsOnTestSet, SidePairs
from evalbook.pair_queries.selection import chosen_metrics, particular
from evalbook.services.inspect.scores import Waiting, finite, finite_interval
from evalbook.statistics import inference
from evalbook.statistics.inference import Difference
from evalbook.wording import counted

_SCALES_DIFFER = "the runs have different scales"


class PairedSets:
    """Two sets of runs, aligned row by row and ready to be tested on any of their rows."""

    def __init__(
        self,
        test_sets: Sequence[RunsOnTestSet],
        question: CompareQuestion,
        catalogue: Catalogue = BUILT_IN,
        of_a: Pairs | None = None,
        folds: Sequence[int] | None = None,
        waiting: Waiting = None,
    ) -> None:
        """`of_a` spares reading the pairs of a single run a again, when it meets many rivals.

        `folds` numbers the fold of each test set, and is empty if they are periods. None makes each a fold.
        """
        self.question, self._test_sets = question, test_sets
        self.metric = catalogue[question.metric]
        self._scales_agree = True
        self.aligned = [AlignedRuns(a[0], b[0], question.rows) for a, b in test_sets]
        read = [
            self._read(each, aligned, of_a) for each, aligned in zip(test_sets, self.aligned, strict=True)
        ]
        sides = [SidePairs.of(side) for side in zip(*read, strict=True)]
        self.selection, (self.a, self.b) = totals.select(
            pooling.pooled(self.aligned),
            question,
            sides,
            [run for a, b in test_sets for run in (*a, *b)],
            waiting,
        )
        self.weight = self.a.repeats[0].weight
        if folds is not None and (pooled := self.selection.folds):
            self.selection.folds = Grouping(pooled.lookup(np.array(folds)), max(folds) + 1) if folds else None
        same_levels = sides[0].levels == sides[1].levels != ()
        usual = catalogue.available(quantiles=same_levels, stored_only=True)
        wanted = chosen_metrics(question.metrics, usual, catalogue, quantiles=same_levels)
        wanted += [m for m in particular(question, sides[0].repeats[0]) if same_levels or not m.of_quantiles]
        self.metrics = list(dict.fromkeys([*wanted, self.metric]))
        if any(metric.of_quantiles for metric in self.metrics) and not same_levels:
            raise Invalid(
                "invalid_metric",
                "Quantile metrics need both runs to have the same levels. Choose another metric.",
            )

    def _read(
        self, runs: RunsOnTestSet, aligned: AlignedRuns, of_a: Pairs | None
    ) -> tuple[list[Pairs], list[Pairs]]:
        """The pairs of a's runs and of b's, all in the order of a's first."""
        first, of_b = aligned.pairs(of_a)
        others = [AlignedRuns(runs.a[0], run, self.question.rows) for run in (*runs.a[1:], *runs.b[1:])]
        repeats = [each.pairs(first)[1] for each in others]
        try:
            for each in (aligned, *others):
                each.check_scales(first)
        except Conflict:
            if self.metric.is_scaled and not self.question.sum_by:
                raise
            self._scales_agree = False
        split = len(runs.a) - 1
        return [first, *repeats[:split]], [of_b, *repeats[split:]]

    def test(self) -> PairedTest:
        """The test on all the selected rows."""
        (judged,), method = self._judge(self.partition(), [self.selection.n], tests=1)
        return PairedTest(
            **vars(judged),
            paired_by="id" if all(each.paired_by == "id" for each in self.aligned) else "position",
            n=self.selection.n,
            only_a=sum(each.a.n - each.shared_count for each in self.aligned),
            only_b=sum(each.b.n - each.shared_count for each in self.aligned),
            metric=self.metric.name,
            confidence=self.question.uncertainty.confidence,
            method=self.described(method),
            page=None,
            differing_columns=sorted({field for field, _ in self._differing_features}),
        )

    def quick_test(self) -> QuickTest:
        found, method = self._differences(self.partition(), [self.metric])
        return QuickTest(True, finite(found[self.metric.name].p_value[0]), self.described(method))

    def described(self, method: str) -> str:
        """An estimator's method, with all else that the test allows for."""
        return ". ".join([f"Paired {method}", *self._what_else_counts(), *self.selection.remarks])

    def _what_else_counts(self) -> list[str]:
        by_side = zip(*self._test_sets, strict=True)
        counts = [len({run.title for runs in side for run in runs}) for side in by_side]
        sides = {"a": (self.a, counts[0]), "b": (self.b, counts[1])}
        # The repeats within a model's table share its title.
        scatter = [
            f"{name}'s {max(count, side.fewest)} runs"
            for name, (side, count) in sides.items()
            if side.fewest > 1
        ]
        if folds := self.selection.folds:
            scatter.append(f"the {counted(folds.count, 'test set')}")
        if not scatter:
            return []
        return [
            f"It is widened by the luck of training, as seen in the scatter of {' and of '.join(scatter)}"
        ]

    def by_slice(self, slicing: Slicing) -> SlicePage[ComparedSlice]:
        def sort_values(key: str, partition: Partition) -> Floats:
            found: Floats = getattr(self.difference(partition), key)
            return found

        sort_keys = ["delta", "worsening", "p_value"]
        chosen = selection.choose(self.selection, slicing, self.weight, sort_keys, sort_values)
        sizes = [heading.n for heading in chosen.headings]
        judged = self._judge(chosen.partition, sizes, chosen.total)[0] if sizes else []
        slices = [
            ComparedSlice(**vars(judgement), **vars(heading))
            for judgement, heading in zip(judged, chosen.headings, strict=True)
        ]
        return SlicePage(slices, chosen.total, chosen.next)

    def partition(self, rows: Subset | None = None) -> Partition:
        return self.selection.partition(self.weight, rows=rows)

    def scorers(self, partition: Partition) -> list[Scorer]:
        """The scorers of a and of b."""
        return self.selection.scorers(partition)

    def difference(self, partition: Partition) -> Difference:
        """The difference in the deciding metric alone."""
        return self._differences(partition, [self.metric])[0][self.metric.name]

    def _differences(
        self, partition: Partition, wanted: Sequence[Metric]
    ) -> tuple[dict[str, Difference], str]:
        selection = self.selection
        estimator = selection.estimator(partition)
        a, b = self.scorers(partition)
        found = inference.differences(a, b, wanted, estimator, cells_are_sampled=selection.cells_are_sampled)
        for metric in wanted:
            if metric.is_scaled and not (self._scales_agree or self.question.sum_by):
                # The same errors over a larger scale would pass for a better model.
                found[metric.name] = Difference.undefined(partition.count, _SCALES_DIFFER)
        return found, estimator.method

    def _judge(self, partition: Partition, sizes: Sequence[int], tests: int) -> tuple[list[Judgement], str]:
        """Each slice's metrics and verdict, corrected for the number of tests, and the method."""
        uncertainty = self.question.uncertainty
        found, method = self._differences(partition, self.metrics)
        by_metric = {name: per_slice(each, uncertainty.alpha, tests) for name, each in found.items()}
        judged = []
        for index, identical in enumerate(self._identical(partition)):
            differences = {name: slices[index] for name, slices in by_metric.items()}
            deciding = differences[self.metric.name]
            verdict: Verdict = "inconclusive"
            if identical:
                verdict = "tie"
            elif deciding.better and deciding.is_significant(uncertainty.confidence):
                verdict = deciding.better
            needed = _rows_needed(deciding, sizes[index], uncertainty.alpha / tests)
            judged.append(
                Judgement(
                    differences,
                    _reasons(found, index),
                    verdict,
                    needed if verdict == "inconclusive" else None,
                )
            )
        return judged, method

    @lazy
    def _differing_features(self) -> list[tuple[str, Array]]:
        """Each column of the deciding formula in which the runs differ, and on which rows."""
        first, *others = (*self.a.repeats, *self.b.repeats)
        found = []
        for feature, other in product(self.metric.features, others):
            with suppress(MissingFeature):
                differs = chunked.mapped(_are_apart, first.feature(feature), other.feature(feature))
                if any(chunked.each(np.any, picked(differs, self.selection.rows))):
                    found.append((feature.field, differs))
        return found

    def _identical(self, partition: Partition) -> list[bool]:
        """For each slice, whether the predictions that the deciding metric rests on are the same."""
        if not partition.size:
            return [False] * partition.count
        first, *others = (*self.a.repeats, *self.b.repeats)

        def predictions(pairs: Pairs) -> list[Array]:
            return (
                [pairs.quantiles[level] for level in first.levels]
                if self.metric.of_quantiles
                else [pairs.predicted]
            )

        checks = [
            chunked.mapped(np.not_equal, *both)
            for other in others
            for both in zip(predictions(first), predictions(other), strict=True)
        ] + [differs for _, differs in self._differing_features]

        def differing_cells(span: Span) -> Codes:
            differs = np.logical_or.reduce([span.take(check) for check in checks])
            return span.cells[np.logical_or.reduceat(differs, span.starts)]

        per_cell = np.zeros(partition.cells)
        for cells in partition.walk(differing_cells):
            per_cell[cells] = 1
            if per_cell.all():
                break
        return list((partition.slice_sums(per_cell) == 0) & (partition.cells_per_slice > 0))


class PairedRuns(PairedSets):
    """One run against one."""

    def __init__(
        self,
        a: Columns,
        b: Columns,
        question: CompareQuestion,
        catalogue: Catalogue = BUILT_IN,
        of_a: Pairs | None = None,
    ) -> None:
        super().__init__([RunsOnTestSet([a], [b])], question, catalogue, of_a)


def per_slice(difference: Difference, alpha: float, tests: int) -> list[MetricDifference]:
    """Each slice's difference, as one of so many tests."""
    corrected = difference.interval(alpha / tests)
    columns = (
        *(difference.a.values, difference.b.values, difference.delta, difference.worsening),
        *corrected,
        difference.adjusted(tests),
        difference.luck,
        *(difference.interval(alpha) if tests > 1 else corrected),
    )
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return [
        MetricDifference(
            finite(a),
            finite(b),
            finite(delta),
            _better(worsening),
            finite_interval(low, high),
            finite(p_value),
            finite_interval(*uncorrected),
            finite(luck) or 0,
        )
        for a, b, delta, worsening, low, high, p_value, luck, *uncorrected in rows
    ]


def _are_apart(first: Floats, second: Floats) -> NDArray[np.bool_]:
    return ~np.isclose(first, second, 1e-6, 0, equal_nan=True)


def _rows_needed(found: MetricDifference, n: int, alpha: float) -> int | None:
    if not (found.delta and found.interval):
        return None
    end_towards_zero = found.interval[0 if found.delta > 0 else 1]
    reach = abs(found.delta - end_towards_zero)
    return inference.rows_needed(n, reach, abs(found.delta), found.luck, alpha)


def _better(worsening: float) -> Better | None:
    if worsening > 0:
        return "a"
    if worsening < 0:
        return "b"
    return "tie" if worsening == 0 else None  # NaN is none of the three.


def _reasons(found: Mapping[str, Difference], index: int) -> dict[str, str]:
    reasons = {}
    for name, each in found.items():
        of_a, of_b = each.a.reasons.get(index), each.b.reasons.get(index)
        if of_a:
            reasons[name] = of_a if of_b else f"{of_a} (in a)"
        elif of_b:
            reasons[name] = f"{of_b} (in b)"
    return reasons
