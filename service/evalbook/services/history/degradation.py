"""Says since when a series has been worse, by how much, and where."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from evalbook.domain.history import Degraded, Period, Series, Shift
from evalbook.metrics.registry import Metric
from evalbook.statistics import change_points
from evalbook.store.search.standings import Standing
from evalbook.times import timestamp

Item = TypeVar("Item", Standing, Period)

_RECENT = 4  # The points that stand for the present level of a creep, and that segments are sought in.


def judge(
    series: Series,
    points: Sequence[tuple[Item, float | None]],
    metric: Metric,
    levels: Sequence[float],
    explain: Callable[[Sequence[Item], Sequence[Item]], list[Shift]],
) -> None:
    """`points` are all that decide, also on other pages, with values. `explain` takes some of each side."""
    deciding = [point for point, value in points if value is not None]
    values = np.array([value for _, value in points if value is not None], dtype=np.float64)
    series.learning = len(deciding) < change_points.FEWEST_POINTS
    losses, best = metric.loss(values, levels), metric.bounds[1]
    if metric.better == "higher" and best is not None:
        losses += best  # What R² lacks of 1 is a squared error, and changes by ratios as that does.
    found = change_points.find(losses, is_ratio=metric.target(levels) is None)
    if found is None:
        return
    start = max(found.since, len(values) - _RECENT)
    first = deciding[found.since]
    series.degraded = Degraded(
        since=first.period.isoformat() if isinstance(first, Period) else timestamp(first.evaluated_at),
        before=float(values[found.first : found.since].mean()),
        after=float(values[start if found.creep else found.since :].mean()),
        p_value=found.p_value,
        shape="creep" if found.creep else "step",
        segments=explain(deciding[found.first : found.since][-_RECENT:], deciding[start:]),
    )


def thinned(items: Sequence[Any], sizes: Sequence[int], most: int = 400_000) -> list[Any]:
    """Evenly spread items whose sizes add up to about `most`, which is plenty to find segments in."""
    count = max(1, min(len(items), len(items) * most // max(sum(sizes), 1)))
    return [items[place] for place in np.linspace(len(items) - 1, 0, count).astype(int)[::-1]]
