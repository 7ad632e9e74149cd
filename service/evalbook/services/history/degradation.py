"""Says since when a series has been worse, and by how much."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from datetime import date, timedelta
from itertools import pairwise
from typing import TypeVar

import numpy as np

from evalbook.domain.history import Degraded, Explanation, Period, Series
from evalbook.metrics.registry import Metric
from evalbook.statistics import change_points, signals
from evalbook.statistics.change_points import FEWEST_POINTS, Signals
from evalbook.statistics.signals import Profile
from evalbook.store.search.standings import Standing
from evalbook.times import timestamp

Item = TypeVar("Item", Standing, Period)

_RECENT = 4  # The points that stand for the present level of a creep.


def on_one_test_set(points: Sequence[Item], test_sets: Sequence[Hashable]) -> Sequence[Item]:
    """Those on the newest one's test set, if the points repeat fixed test sets. On new data, all of them."""
    counts = Counter(test_sets)
    most = max(counts.values(), default=0)
    if len(counts) >= FEWEST_POINTS and most < max(FEWEST_POINTS, len(points) / 4):
        return points  # A job that was run again now and then makes no fixed test set.
    if most == 1:
        return points
    return [point for point, own in zip(points, test_sets, strict=True) if own == test_sets[-1]]


def judge(
    series: Series,
    points: Sequence[tuple[Item, float | None]],
    metric: Metric,
    levels: Sequence[float],
    profiles: Callable[[Sequence[Item]], Sequence[Profile]] | None,
    explain: Callable[[Sequence[Item], Sequence[Item]], Explanation],
) -> None:
    """`points` are all that decide, also on other pages, with values. `explain` takes those of each side.

    Totals have no `profiles`: what rows show may cancel out in them.
    """
    deciding: list[Item] = [point for point, value in points if value is not None]
    values = np.array([value for _, value in points if value is not None], dtype=np.float64)
    rows = np.array([point.n for point in deciding], dtype=np.float64)
    series.learning = len(deciding) < FEWEST_POINTS
    losses, best = metric.loss(values, levels), metric.bounds[1]
    if metric.better == "higher" and best is not None:
        losses += best  # What R² lacks of 1 is a squared error, and changes by ratios as that does.

    def from_pairs(first: int) -> Signals:
        return signals.of_periods([*[Profile()] * first, *(profiles(deciding[first:]) if profiles else ())])

    is_ratio = metric.target(levels) is None
    found = change_points.find(
        losses, rows, _days(deciding), is_ratio=is_ratio, signals=from_pairs if profiles else None
    )
    if found is None:
        return
    start = max(found.since, len(values) - _RECENT) if found.creep else found.since
    sides = slice(found.first, found.since), slice(start, None)
    means = np.array([values[side] @ (rows[side] / rows[side].sum()) for side in sides])
    if np.diff(metric.loss(means, levels))[0] <= 0:
        return
    first = deciding[found.since]
    series.degraded = Degraded(
        since=first.period.isoformat() if isinstance(first, Period) else timestamp(first.evaluated_at),
        before=float(means[0]),
        after=float(means[1]),
        p_value=found.p_value,
        shape="creep" if found.creep else "step",
        **vars(explain(deciding[sides[0]], deciding[sides[1]])),
    )


def _days(points: Sequence[Item]) -> list[date] | None:
    """Runs have weekdays and seasons too, if no two are of one day."""
    days = [
        each.period
        if isinstance(each, Period)
        else date(1970, 1, 1) + timedelta(microseconds=each.evaluated_at)
        for each in points
    ]
    return days if all(one < other for one, other in pairwise(days)) else None
