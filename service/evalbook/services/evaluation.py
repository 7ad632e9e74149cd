"""Every metric of one run, with intervals, on all its rows, some of them, or slices."""

from collections.abc import Sequence
from typing import Any

from evalbook.errors import Invalid, NotFound
from evalbook.scoring import inference, metrics, terms
from evalbook.scoring.metrics import Metric
from evalbook.scoring.pairs import Floats
from evalbook.scoring.partition import Partition
from evalbook.scoring.scorer import Scorer
from evalbook.services import cache, references
from evalbook.services.cache import Question
from evalbook.services.columns import Columns
from evalbook.services.documents import ends, finite
from evalbook.services.scope import Document, Scope
from evalbook.services.scores import scores_document
from evalbook.services.study import Query, Study
from evalbook.store import runs
from evalbook.store.runs import RunRecord


def catalogue() -> Document:
    return {
        "metrics": [
            {
                "name": metric.name,
                "label": metric.label,
                "formula": metric.formula,
                "unit": metric.unit,
                "better": metric.better,
                "undefined": [each.reason for each in (metric.need, *metric.gaps) if each],
                "needs_quantiles": metric.of_quantiles,
                "searchable": metric.stored,
            }
            for metric in metrics.REGISTRY.values()
        ]
    }


def run_metrics(scope: Scope, reference: str, query: Query) -> Document:
    return of_run(scope, references.finished(scope, reference), query)


def of_run(scope: Scope, run: RunRecord, query: Query) -> Document:
    sliced = {}
    if query.by:
        sliced = cache.cached(scope.database, [run], ["slices", query], lambda: _slices(scope, run, query))
    whole = query.unsliced()
    return {
        **cache.cached(scope.database, [run], ["metrics", whole], lambda: _whole(scope, run, whole)),
        **sliced,
    }


def _whole(scope: Scope, run: RunRecord, query: Query) -> Document:
    columns = Columns(scope.database, run)
    quantiles = bool(columns.roles.quantiles)
    wanted = query.chosen(quantiles, metrics.available(quantiles=quantiles))
    study = Study(columns, query)
    pairs = columns.pairs()
    partition = study.partition(pairs.weight)
    estimator = study.estimator(partition)
    scorer = study.scorer(pairs, partition)
    scores, found = inference.intervals(
        scorer, wanted, estimator, query.alpha, cells_are_sampled=study.cells_are_sampled
    )
    return {
        "n": study.n,
        **scores_document(scores),
        "intervals": {
            name: ends(found[name][0][0], found[name][1][0]) if name in found else None for name in scores
        },
        "confidence": query.confidence,
        "method": estimator.method,
        **(_calibration(scorer) if quantiles else {}),
    }


def _calibration(scorer: Scorer) -> Document:
    by_level = {level: metrics.of_level(level) for level in scorer.pairs.levels}
    scores = scorer.score([metric for pair in by_level.values() for metric in pair])
    return {
        "quantiles": [
            {
                "level": level,
                "pinball": finite(scores[loss.name].values[0]),
                "hit_rate": finite(scores[hits.name].values[0]),
            }
            for level, (loss, hits) in by_level.items()
        ],
        "crossings": int(sum(block(terms.crossed).sum() for block in scorer.blocks())),
    }


def usual_metrics(quantiles: bool) -> list[Metric]:
    return [m for m in metrics.available(quantiles=quantiles) if m.stored or m.of_quantiles]


def _slices(scope: Scope, run: RunRecord, query: Query) -> Document:
    columns = Columns(scope.database, run)
    quantiles = bool(columns.roles.quantiles)
    usual = usual_metrics(quantiles)
    wanted = query.chosen(quantiles, usual)
    study = Study(columns, query)
    slices = study.slices()
    pairs = columns.pairs()

    def values(name: str, partition: Partition) -> Floats:
        return study.scorer(pairs, partition).score([metrics.find(name)])[name].values

    page = study.slice_page(slices, pairs.weight, list(metrics.REGISTRY), values)
    scores = study.scorer(pairs, page.partition).score(wanted)
    return page.document(lambda index: scores_document(scores, index))


def values_of(
    scope: Scope, standings: Sequence[Any], metric: Metric, average_by: str | None
) -> list[float | None]:
    """One metric of many runs: the stored value if there is one, else computed and cached."""
    if metric.stored and not average_by:
        return [standing.value for standing in standings]

    def compute(question: Question) -> float | None:
        try:
            columns = columns_of(scope, question.about[0].seq)
            study, pairs = Study(columns, Query(average_by=average_by)), columns.pairs()
        except (NotFound, Invalid):  # Deleted meanwhile, or without that column.
            return None
        return finite(
            study.scorer(pairs, study.partition(pairs.weight)).score([metric])[metric.name].values[0]
        )

    questions = [Question([standing], ["value", metric.name, average_by]) for standing in standings]
    found = cache.cached_many(scope.database, questions, compute)
    if average_by and standings and all(value is None for value in found):
        columns_of(scope, standings[0].seq).find(average_by)  # Says so if the column is misspelled.
    return found


def columns_of(scope: Scope, seq: int) -> Columns:
    with scope.database.read() as link:
        run = references.still_there(runs.by_seq(link, seq))
    return Columns(scope.database, run)


def losses(
    scope: Scope, standings: Sequence[Any], values: Sequence[float | None], metric: Metric
) -> list[float]:
    """The values on a scale where lower is better, and undefined is worst."""
    levels: dict[int, list[float]] = {}
    if metric.better == "nearer nominal":
        with scope.database.read() as link:
            levels = {
                run.seq: quantile_levels(run) for run in runs.by_seqs(link, [each.seq for each in standings])
            }
    return [
        float("inf") if value is None else metric.loss(value, levels.get(standing.seq, ()))
        for standing, value in zip(standings, values, strict=True)
    ]


def quantile_levels(run: RunRecord) -> list[float]:
    return sorted(map(float, run.labels["columns"].get("quantiles", ())))
