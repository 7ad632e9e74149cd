"""Is b better than a? The tests behind comparisons, ties, regressions and gates."""

from collections.abc import Mapping, Sequence

import numpy as np

from evalbook.analysis import slice_pages
from evalbook.analysis.alignment import AlignedRuns
from evalbook.analysis.columns import Columns
from evalbook.analysis.scores import finite, finite_interval
from evalbook.analysis.selection import Selection, chosen_metrics
from evalbook.domain.comparison import Better, ComparedSlice, Judgement, MetricDifference, PairedTest, Verdict
from evalbook.domain.evaluation import SlicePage
from evalbook.domain.questions import CompareQuestion, Slicing
from evalbook.errors import Invalid
from evalbook.scoring import inference, metrics, terms
from evalbook.scoring.inference import Difference
from evalbook.scoring.metrics import Metric
from evalbook.scoring.pairs import Codes, Floats, Pairs
from evalbook.scoring.partition import Partition


class PairedRuns:
    """Two runs, aligned row by row and ready to be tested on any of their rows."""

    def __init__(self, a: Columns, b: Columns, question: CompareQuestion, of_a: Pairs | None = None) -> None:
        """`of_a` spares reading a's pairs again, when it meets many rivals."""
        self.question = question
        self.aligned = AlignedRuns(a, b, question.rows)
        self.selection = Selection(self.aligned, question)
        self.a, self.b = self.aligned.pairs(of_a)
        self.metric = metrics.find(question.metric)
        if terms.scaled_error in self.metric.terms:
            self.aligned.check_scales(self.a)
        same_levels = bool(self.a.levels) and self.a.levels == self.b.levels
        usual = metrics.available(quantiles=same_levels, stored_only=True)
        wanted = chosen_metrics(question.metrics, usual, quantiles=same_levels)
        self.metrics = list(dict.fromkeys([*wanted, self.metric]))
        if any(metric.of_quantiles for metric in self.metrics) and not same_levels:
            raise Invalid(
                "invalid_metric",
                "Quantile metrics need both runs to have the same levels. Choose another metric.",
            )

    def test(self) -> PairedTest:
        """On all the selected rows."""
        aligned = self.aligned
        (judged,), method = self._judge(self.partition(), tests=1)
        return PairedTest(
            metrics=judged.metrics,
            undefined=judged.undefined,
            verdict=judged.verdict,
            paired_by=aligned.paired_by,
            n=self.selection.n,
            only_a=aligned.a.n - aligned.shared_count,
            only_b=aligned.b.n - aligned.shared_count,
            metric=self.metric.name,
            confidence=self.question.uncertainty.confidence,
            method=f"Paired {method}",
            page=None,
        )

    def by_slice(self, slicing: Slicing) -> SlicePage[ComparedSlice]:
        def sort_values(key: str, partition: Partition) -> Floats:
            found: Floats = getattr(self.difference(partition), key)
            return found

        sort_keys = ["delta", "worsening", "p_value"]
        chosen = slice_pages.choose(self.selection, slicing, self.a.weight, sort_keys, sort_values)
        judged = self._judge(chosen.partition, chosen.total)[0] if chosen.headings else []
        slices = [
            ComparedSlice(**vars(judgement), **vars(heading))
            for judgement, heading in zip(judged, chosen.headings, strict=True)
        ]
        return SlicePage(slices, chosen.total, chosen.next)

    def p_value(self) -> float | None:
        return finite(self.difference(self.partition()).p_value[0])

    def partition(self, rows: Codes | None = None) -> Partition:
        return self.selection.partition(self.a.weight, rows=rows)

    def difference(self, partition: Partition) -> Difference:
        """In the deciding metric alone."""
        return self._differences(partition, [self.metric])[0][self.metric.name]

    def _differences(
        self, partition: Partition, wanted: Sequence[Metric]
    ) -> tuple[dict[str, Difference], str]:
        selection = self.selection
        estimator = selection.estimator(partition)
        a, b = (selection.scorer(pairs, partition) for pairs in (self.a, self.b))
        found = inference.differences(a, b, wanted, estimator, cells_are_sampled=selection.cells_are_sampled)
        return found, estimator.method

    def _judge(self, partition: Partition, tests: int) -> tuple[list[Judgement], str]:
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
            judged.append(Judgement(differences, _reasons(found, index), verdict))
        return judged, method

    def _identical(self, partition: Partition) -> list[bool]:
        """For each slice, whether the predictions that the deciding metric rests on are the same."""
        if not partition.size:
            return [False] * partition.count
        differs = self.a.predicted != self.b.predicted
        if self.metric.of_quantiles:
            by_level = [self.a.quantiles[level] != self.b.quantiles[level] for level in self.a.levels]
            differs = np.logical_or.reduce(by_level)
        per_cell = np.logical_or.reduceat(partition.arrange(differs), partition.bounds[:-1])
        return list((partition.slice_sums(per_cell) == 0) & (partition.cells_per_slice > 0))


def per_slice(difference: Difference, alpha: float, tests: int) -> list[MetricDifference]:
    """Each slice's difference, as one of so many tests."""
    columns = (
        *(difference.a.values, difference.b.values, difference.delta, difference.worsening),
        *difference.interval(alpha / tests),
        difference.adjusted(tests),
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
        )
        for a, b, delta, worsening, low, high, p_value in rows
    ]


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
