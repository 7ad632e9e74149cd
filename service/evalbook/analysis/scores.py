"""Scores as results hold them, and the metrics that are stored with every run."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from evalbook.analysis import slicing
from evalbook.analysis.columns import Columns
from evalbook.domain.evaluation import Interval
from evalbook.domain.run import Scores
from evalbook.errors import Invalid
from evalbook.scoring import metrics
from evalbook.scoring.metrics import Catalogue
from evalbook.scoring.partition import Partition
from evalbook.scoring.scorer import Score, Scorer

NO_ACTUALS = "no actuals have arrived yet"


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


def stored_scores(columns: Columns, catalogue: Catalogue, only: Sequence[metrics.Metric] = ()) -> Scores:
    roles = columns.roles
    wanted = list(only) or catalogue.available(quantiles=bool(roles.quantiles), stored_only=True)
    if not columns.n:
        return unscored((metric.name for metric in wanted), NO_ACTUALS)
    outputs = slicing.by_value(columns.stored(roles.output)).grouping if roles.output else None
    pairs = columns.pairs()
    partition = Partition(columns.n, pairs.weight, averaged=outputs)
    if not partition.size and columns.pending:
        return unscored((metric.name for metric in wanted), "every row that has an actual has a weight of 0")
    if not partition.size:
        raise no_weight()
    wanted = wanted if only else [*wanted, *metrics.particular(pairs)]
    return of_slice(Scorer(pairs, partition).score(wanted, any_size=True))  # A stored run must always open.
