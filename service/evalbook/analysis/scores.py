"""Scores as results hold them, and the metrics that are stored with every run."""

import math
from collections.abc import Mapping
from typing import Any

from evalbook.analysis import slicing
from evalbook.analysis.columns import Columns
from evalbook.domain.evaluation import Interval
from evalbook.domain.run import Scores
from evalbook.errors import Invalid
from evalbook.scoring import metrics
from evalbook.scoring.partition import Partition
from evalbook.scoring.scorer import Score, Scorer


def finite(value: Any) -> float | None:
    return float(value) if math.isfinite(value) else None


def finite_interval(low: float, high: float) -> Interval | None:
    return (float(low), float(high)) if math.isfinite(low) and math.isfinite(high) else None


def of_slice(scores: Mapping[str, Score], index: int = 0) -> Scores:
    return Scores(
        {name: finite(score.values[index]) for name, score in scores.items()},
        {name: score.reasons[index] for name, score in scores.items() if index in score.reasons},
    )


def stored_scores(columns: Columns) -> Scores:
    roles = columns.roles
    outputs = slicing.by_value(columns.series(roles.output)).grouping if roles.output else None
    pairs = columns.pairs()
    partition = Partition(columns.n, pairs.weight, averaged=outputs)
    if not partition.size:
        raise Invalid("invalid_weight", "Every weight is 0. At least one must be above 0.")
    wanted = metrics.available(quantiles=bool(roles.quantiles), stored_only=True)
    return of_slice(Scorer(pairs, partition).score(wanted))
