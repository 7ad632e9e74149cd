"""Says since when a series has been worse, by how much, and where."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from evalbook.domain.history import Degraded, Explanation, Period, Series
from evalbook.metrics.registry import Metric
from evalbook.statistics import change_points
from evalbook.store.search.standings import Standing
from evalbook.times import timestamp

Item = TypeVar("Item", Standing, Period)

_RECENT = 4  # The points that stand for the present level of a creep.


def judge(
    series: Series,
    points: Sequence[tuple[Item, float | None]],
    metric: Metric,
    levels: Sequence[float],
    explain: Callable[[Sequence[Item], Sequence[Item]], Explanation],
) -> None:
    """`points` are all that decide, also on other pages, with values. `explain` takes those of each side."""
    deciding = [point for point, value in points if value is not None]
    values = np.array([value for _, value in points if value is not None], dtype=np.float64)
    series.learning = len(deciding) < change_points.FEWEST_POINTS
    losses, best = metric.loss(values, levels), metric.bounds[1]
    if metric.better == "higher" and best is not None:
        losses += best  # What R² lacks of 1 is a squared error, and changes by ratios as that does.
    found = change_points.find(losses, is_ratio=metric.target(levels) is None)
    if found is None:
        return
    start = max(found.since, len(values) - _RECENT) if found.creep else found.since
    first = deciding[found.since]
    series.degraded = Degraded(
        since=first.period.isoformat() if isinstance(first, Period) else timestamp(first.evaluated_at),
        before=float(values[found.first : found.since].mean()),
        after=float(values[start:].mean()),
        p_value=found.p_value,
        shape="creep" if found.creep else "step",
        **vars(explain(deciding[found.first : found.since], deciding[start:])),
    )
