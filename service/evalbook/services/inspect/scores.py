"""Computes the metrics of a run or a set of runs: those that are stored, with intervals, or by slice."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from evalbook.domain.evaluation import Evaluation, Interval, LevelScores, ScoredSlice, SlicePage
from evalbook.domain.questions import Aggregation, MetricsQuestion, Slicing
from evalbook.domain.run import RunSums, Scores
from evalbook.errors import Invalid
from evalbook.metrics import registry, terms
from evalbook.metrics.partition import Partition
from evalbook.metrics.registry import BUILT_IN, Catalogue, Metric
from evalbook.metrics.scorer import Score, Scorer
from evalbook.metrics.terms import Covariance, Term
from evalbook.out_of_core.chunked import Floats
from evalbook.pair_queries import pooling, selection, slicing, totals
from evalbook.pair_queries.columns import Columns
from evalbook.pair_queries.days import DailyScan
from evalbook.pair_queries.selection import chosen_metrics, particular
from evalbook.services import definitions
from evalbook.statistics import inference

NO_ACTUALS = "no actuals have arrived yet"
TestSets = Sequence[Sequence[Columns]]  # The runs on each test set.
Waiting = Sequence[Columns] | None  # Rows that hold totals back. None means the runs' own pending ones.

_MOST_STORED_CELLS = 1000  # A run with more outputs has no stored sums, and is pooled from its pairs.
_MOST_DAILY_CELLS = 20_000  # A run with more days and outputs has them summed when a history needs them.


class StoredScores(NamedTuple):
    """What is computed when a run is logged, and stored with it."""

    scores: Scores
    sums: RunSums


def no_weight() -> Invalid:
    return Invalid("invalid_weight", "Every weight is 0. At least one must be above 0.")


def finite(value: Any) -> float | None:
    return float(value) if math.isfinite(value) else None


def finite_interval(low: float, high: float) -> Interval | None:
    return (float(low), float(high)) if math.isfinite(low) and math.isfinite(high) else None


def of_slice(scores: Mapping[str, Score], index: int = 0) -> Scores:
    return Scores(
        {name: finite(score.values[index]) for name, score in scores.items()},
        {name: score.reasons[index] for name, score in scores.items() if index in score.reasons},
    )


def unscored(names: Iterable[str], reason: str) -> Scores:
    undefined = dict.fromkeys(names, reason)
    return Scores(dict.fromkeys(undefined), undefined)


def stored_scores(columns: Columns, catalogue: Catalogue, only: Sequence[Metric] = ()) -> StoredScores:
    roles = columns.roles
    wanted = list(only) or catalogue.available(quantiles=bool(roles.quantiles), stored_only=True)
    if not columns.n:
        return _not_scored(columns, wanted, NO_ACTUALS)
    outputs = slicing.by_value(columns.stored(roles.output)) if roles.output else None
    pairs = columns.pairs()
    partition = Partition(columns.n, pairs.weight, averaged=outputs.grouping if outputs else None)
    if not partition.size and columns.pending:
        return _not_scored(columns, wanted, "every row that has an actual has a weight of 0")
    if not partition.size:
        raise no_weight()
    wanted = wanted if only else [*wanted, *registry.particular(pairs)]
    scorer = Scorer(pairs, partition)
    summed = {sums_key(metric): (metric, own) for metric in wanted if (own := summed_terms(metric))}
    days = DailyScan(columns.whole, columns.pending)
    by_day = days.plan(scorer, summed, outputs, _MOST_DAILY_CELLS)
    scores = of_slice(scorer.score(wanted, *by_day, any_size=True))  # A stored run must always open.
    daily = days.finish() if days.count <= _MOST_DAILY_CELLS else None
    if partition.cells > _MOST_STORED_CELLS:
        return StoredScores(scores, RunSums(daily=daily))
    sums = RunSums(scorer.sums.weight.tolist(), weighted=pairs.weight is not None, daily=daily)
    for key, (metric, own) in summed.items():
        if scores.metrics[metric.name] is not None:
            sums.means[key] = [scorer.sums.means[term].tolist() for term in own]
    if outputs:
        present = np.flatnonzero(outputs.grouping.counts(partition.rows)).tolist()
        sums.cells[outputs.field] = [str(outputs.label(code)) for code in present]
    return StoredScores(scores, sums)


def _not_scored(columns: Columns, wanted: Sequence[Metric], reason: str) -> StoredScores:
    daily = DailyScan(columns.whole, columns.pending).finish() if columns.whole.n else None
    if daily:
        daily.means = {sums_key(metric): b"" for metric in wanted if summed_terms(metric)}
    return StoredScores(unscored((metric.name for metric in wanted), reason), RunSums(daily=daily))


@lru_cache(1024)
def summed_terms(metric: Metric) -> tuple[Term, ...]:
    """The terms whose means are stored for a metric, in their stored order.

    There are none unless it is stored and built from means. A covariance needs its factors' means to merge.
    """
    if not (metric.stored and metric.mergeable) or metric.quantile or metric.percentiles:
        return ()
    covariances = [term for term in metric.terms if isinstance(term, Covariance)]
    factors = [factor for term in covariances for factor in (term.first, term.second)]
    return (*metric.terms, *dict.fromkeys(factors))


def sums_key(metric: Metric) -> str:
    """A project's own metric goes by its stamp, so that sums never outlive their formula."""
    return definitions.stamp(metric) if metric.own else metric.name


def usual_metrics(catalogue: Catalogue, quantiles: bool) -> list[Metric]:
    return [each for each in catalogue.available(quantiles=quantiles) if each.stored or each.of_quantiles]


class ScoredSet:
    """A set's selected rows and predictions, ready to be scored on any partition."""

    def __init__(self, test_sets: TestSets, question: MetricsQuestion, waiting: Waiting = None) -> None:
        source = pooling.pooled([runs[0] for runs in test_sets])
        side = pooling.SidePairs.of([pooling.read_repeats(runs, runs[0].pairs()) for runs in test_sets])
        self.selection, (self._side,) = totals.select(
            source, question, [side], [run for runs in test_sets for run in runs], waiting
        )
        self.weight = self._side.repeats[0].weight
        self.particular = particular(question, side.repeats[0])
        self.has_quantiles = side.levels != ()

    def scorer(self, partition: Partition | None = None) -> Scorer:
        return self.selection.scorers(partition or self.selection.partition(self.weight))[0]


def evaluate(
    test_sets: TestSets, question: MetricsQuestion, catalogue: Catalogue = BUILT_IN, waiting: Waiting = None
) -> Evaluation:
    scored = ScoredSet(test_sets, question, waiting)
    selection, scorer, quantiles = scored.selection, scored.scorer(), scored.has_quantiles
    wanted = chosen_metrics(
        question.metrics, catalogue.available(quantiles=quantiles), catalogue, quantiles=quantiles
    )
    wanted += scored.particular
    estimator = selection.estimator(scorer.partition)
    scores, ends = inference.intervals(
        scorer, wanted, estimator, question.uncertainty.alpha, cells_are_sampled=selection.cells_are_sampled
    )
    intervals: dict[str, Interval | None] = dict.fromkeys(scores)
    intervals |= {name: finite_interval(low[0], high[0]) for name, (low, high) in ends.items()}
    found = of_slice(scores)
    evaluation = Evaluation(
        found.metrics,
        found.undefined,
        selection.n,
        intervals,
        question.uncertainty.confidence,
        ". ".join([estimator.method, *selection.remarks]),
    )
    if quantiles and not question.sum_by:
        evaluation.quantiles = _level_scores(scorer)
        evaluation.crossings = int(
            sum(scorer.partition.walk(lambda span: scorer.block(span)(terms.crossed).sum()))
        )
    return evaluation


def _level_scores(scorer: Scorer) -> list[LevelScores]:
    by_level = {level: registry.of_level(level) for level in scorer.pairs.levels}
    scores = of_slice(scorer.score([metric for both in by_level.values() for metric in both])).metrics
    return [
        LevelScores(level, scores[loss.name], scores[hits.name]) for level, (loss, hits) in by_level.items()
    ]


def by_slice(
    test_sets: TestSets,
    question: MetricsQuestion,
    slicing: Slicing,
    catalogue: Catalogue = BUILT_IN,
    waiting: Waiting = None,
) -> SlicePage[ScoredSlice]:
    scored = ScoredSet(test_sets, question, waiting)
    quantiles = scored.has_quantiles
    usual = usual_metrics(catalogue, quantiles)
    wanted = chosen_metrics(question.metrics, usual, catalogue, quantiles=quantiles)
    wanted += scored.particular

    def values(name: str, partition: Partition) -> Floats:
        return scored.scorer(partition).score([catalogue[name]])[name].values

    chosen = selection.choose(scored.selection, slicing, scored.weight, list(catalogue), values)
    scores = scored.scorer(chosen.partition).score(wanted)
    slices = [
        ScoredSlice(**vars(of_slice(scores, index)), **vars(heading))
        for index, heading in enumerate(chosen.headings)
    ]
    return SlicePage(slices, chosen.total, chosen.next)


def pooled_value(
    test_sets: TestSets, metric: Metric, asked: Aggregation, waiting: Waiting = None
) -> float | None:
    scorer = ScoredSet(test_sets, MetricsQuestion(**asked.aggregation), waiting).scorer()
    return finite(scorer.score([metric])[metric.name].values[0])
