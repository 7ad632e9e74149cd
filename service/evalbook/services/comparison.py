"""Is b better than a? The tests behind comparisons, ties, regressions and gates."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from evalbook.errors import Conflict, Invalid, NotFound
from evalbook.scoring import inference, metrics, terms
from evalbook.scoring.inference import Difference
from evalbook.scoring.metrics import Metric
from evalbook.scoring.pairs import Codes, Floats, Pairs
from evalbook.scoring.partition import Partition
from evalbook.services import cache, evaluation, references, runs, sentences
from evalbook.services.alignment import Aligned
from evalbook.services.cache import Question
from evalbook.services.columns import Columns
from evalbook.services.documents import ends, finite
from evalbook.services.scope import Document, Scope
from evalbook.services.study import Query, Study
from evalbook.store import values
from evalbook.store.runs import RunRecord


class Duel:
    """Two runs, aligned and ready to be tested on any of their rows."""

    def __init__(self, a: Columns, b: Columns, query: Query, of_a: Pairs | None = None) -> None:
        self.query = query
        self.aligned = Aligned(a, b, shared=query.rows == "shared")
        self.study = Study(self.aligned, query)
        self.slices = self.study.slices() if query.by else None
        self.a, self.b = self.aligned.pairs(of_a)
        self.metric = metrics.find(query.metric)
        if terms.scaled_error in self.metric.terms:
            self.aligned.check_scales(self.a)
        self.same_levels = bool(self.a.levels) and self.a.levels == self.b.levels
        if any(metric.of_quantiles for metric in self.metrics()) and not self.same_levels:
            raise Invalid(
                "invalid_metric",
                "Quantile metrics need both runs to have the same levels. Choose another metric.",
            )

    @classmethod
    def of(cls, scope: Scope, a: RunRecord, b: RunRecord, query: Query) -> "Duel":
        return cls(Columns(scope.database, a), Columns(scope.database, b), query)

    def metrics(self) -> list[Metric]:
        usual = metrics.available(quantiles=self.same_levels, stored_only=True)
        return list(dict.fromkeys([*self.query.chosen(self.same_levels, usual), self.metric]))

    def partition(self, rows: Codes | None = None) -> Partition:
        return self.study.partition(self.a.weight, rows=rows)

    def test(self, partition: Partition, wanted: Sequence[Metric]) -> tuple[dict[str, Difference], str]:
        estimator = self.study.estimator(partition)
        a, b = (self.study.scorer(pairs, partition) for pairs in (self.a, self.b))
        found = inference.differences(a, b, wanted, estimator, cells_are_sampled=self.study.cells_are_sampled)
        return found, estimator.method

    def difference(self, partition: Partition) -> Difference:
        """In the deciding metric alone."""
        return self.test(partition, [self.metric])[0][self.metric.name]

    def p_value(self) -> float | None:
        return finite(self.difference(self.partition()).p_value[0])

    def identical(self, partition: Partition) -> list[bool]:
        """For each slice, whether the predictions that the deciding metric rests on are the same."""
        differs = self.a.predicted != self.b.predicted
        if self.metric.of_quantiles:
            differs = np.logical_or.reduce(
                [self.a.quantiles[q] != self.b.quantiles[q] for q in self.a.levels]
            )
        if not partition.size:
            return [False] * partition.count
        per_cell = np.logical_or.reduceat(partition.arrange(differs), partition.bounds[:-1])
        return list((partition.slice_sums(per_cell) == 0) & (partition.cells_per_slice > 0))

    def judge(self, partition: Partition, tests: int = 1) -> tuple[list[Document], str]:
        """Each slice's metrics and verdict, corrected for the number of tests."""
        found, method = self.test(partition, self.metrics())
        entries = {
            name: entries_of(difference, self.query.alpha, tests) for name, difference in found.items()
        }
        judged = []
        for index, same in enumerate(self.identical(partition)):
            row = {name: column[index] for name, column in entries.items()}
            deciding = row[self.metric.name]
            significant = deciding["p_value"] is not None and deciding["p_value"] < self.query.alpha
            verdict = "tie" if same else deciding["better"] if significant else "inconclusive"
            judged.append({"metrics": row, "undefined": _reasons(found, index), "verdict": verdict})
        return judged, method


def entries_of(difference: Difference, alpha: float, tests: int) -> list[Document]:
    columns = (
        *(difference.a.values, difference.b.values, difference.delta, difference.worsening),
        *difference.interval(alpha / tests),
        difference.adjusted(tests),
    )
    return [
        {
            "a": finite(a),
            "b": finite(b),
            "delta": finite(delta),
            "better": "a" if worsening > 0 else "b" if worsening < 0 else "tie" if worsening == 0 else None,
            "interval": ends(low, high),
            "p_value": finite(p_value),
        }
        for a, b, delta, worsening, low, high, p_value in zip(*(c.tolist() for c in columns), strict=True)
    ]


def _reasons(found: dict[str, Difference], index: int) -> dict[str, str]:
    reasons = {}
    for name, each in found.items():
        of_a, of_b = each.a.reasons.get(index), each.b.reasons.get(index)
        if reason := of_a or of_b:
            reasons[name] = reason if of_a and of_b else f"{reason} (in {'a' if of_a else 'b'})"
    return reasons


def compare(scope: Scope, reference_a: str, reference_b: str, query: Query) -> Document:
    a, b = references.finished(scope, reference_a), references.finished(scope, reference_b)
    result = of_runs(scope, a, b, query)
    return {
        "a": runs.document(scope, a),
        "b": runs.document(scope, b),
        **result,
        "params": _differing_params(a, b),
        "summary": sentences.summary(*sentences.names_of(a, b), result),
    }


def of_runs(scope: Scope, a: RunRecord, b: RunRecord, query: Query) -> Document:
    duel = functools.cache(lambda: Duel.of(scope, a, b, query))
    slices = (
        cache.cached(scope.database, [a, b], ["slices", query], lambda: sliced(duel())) if query.by else {}
    )
    return {
        **cache.cached(scope.database, [a, b], ["compare", query.unsliced()], lambda: whole(duel())),
        **slices,
    }


def whole(duel: Duel) -> Document:
    aligned = duel.aligned
    (judged,), method = duel.judge(duel.partition())
    return {
        "paired_by": aligned.paired_by,
        "n": duel.study.n,
        "only_a": aligned.a.n - aligned.count,
        "only_b": aligned.b.n - aligned.count,
        **judged,
        "metric": duel.metric.name,
        "confidence": duel.query.confidence,
        "method": f"Paired {method}",
    }


def sliced(duel: Duel) -> Document:
    def standing(key: str, partition: Partition) -> Floats:
        found: Floats = getattr(duel.difference(partition), key)
        return found

    assert duel.slices
    page = duel.study.slice_page(duel.slices, duel.a.weight, ["delta", "worsening", "p_value"], standing)
    judged = duel.judge(page.partition, page.total)[0] if page.headings else []
    return page.document(judged.__getitem__)


def _differing_params(a: RunRecord, b: RunRecord) -> Document:
    of_a, of_b = (dict(values.flattened("", run.labels["params"])) for run in (a, b))
    return {
        key: {"a": of_a.get(key), "b": of_b.get(key)}
        for key in sorted({*of_a, *of_b})
        # To Python, True is 1.
        if (of_a.get(key), of_a.get(key) is True, of_a.get(key) is False)
        != (of_b.get(key), of_b.get(key) is True, of_b.get(key) is False)
    }


def p_values(
    scope: Scope, duos: Sequence[tuple[Any, Any]], metric: Metric, average_by: str | None
) -> list[Document]:
    """For each two runs, whether they are on one test set, and the p-value of their difference."""
    query = Query(metric=metric.name, metrics=[metric.name], average_by=average_by)
    loaded: dict[int, tuple[Columns, Pairs]] = {}

    def compute(question: Question) -> Document:
        first, second = question.about
        try:
            if first.seq not in loaded:
                loaded.clear()
                columns = evaluation.columns_of(scope, first.seq)
                loaded[first.seq] = columns, columns.pairs()
            columns, pairs = loaded[first.seq]
            duel = Duel(columns, evaluation.columns_of(scope, second.seq), query, pairs)
        except (Conflict, Invalid, NotFound) as problem:
            return {"same_test_set": not isinstance(problem, Conflict), "p_value": None}
        return {"same_test_set": True, "p_value": duel.p_value()}

    return cache.cached_many(
        scope.database, [Question(duo, ["p", metric.name, average_by]) for duo in duos], compute
    )
