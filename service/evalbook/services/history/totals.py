"""The values and intervals of calendar periods, from daily sums alone."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np

from evalbook.domain.evaluation import Interval
from evalbook.domain.history import Every
from evalbook.domain.run import DailySums, Run
from evalbook.metrics.registry import Metric
from evalbook.metrics.sums import Sums
from evalbook.out_of_core.groupings import Codes
from evalbook.pair_queries.days import HOURS
from evalbook.services.history.calendar import FEWEST_TERMS, period_of
from evalbook.services.inspect.scores import finite, finite_interval, summed_terms, sums_key
from evalbook.statistics import independence, inference

_CHANCE = 0.02  # A false alarm only has the period's rows read.


@dataclass
class Totals:
    """A run's daily sums, with all else that it takes to pool them. Rows without a time go by `day`."""

    daily: DailySums
    day: date
    fingerprint: str | None
    levels: Sequence[float]  # Of its quantiles.

    @classmethod
    def of(cls, run: Run, daily: DailySums, day: date) -> "Totals":
        return cls(daily, day, run.fingerprint, run.roles.levels)


@np.errstate(all="ignore")
def score(
    runs: Sequence[Totals], every: Every | None, metric: Metric, alpha: float
) -> dict[date, tuple[float | None, Interval | None]]:
    """Each period whose value follows from the sums. It has an interval only if that follows as well."""
    key, holders = sums_key(metric), defaultdict(list)
    for run in runs:
        counted = zip(run.daily.days, run.daily.n, strict=True)
        for period in {period_of(day or run.day, every) for day, n in counted if n}:
            holders[period].append(run)
    runs = [run for run in runs if run.daily.blocks and key in run.daily.means]
    if not runs:
        return {}
    cells = _cells(runs, metric)
    periods, owner, blocks = _places(runs, every)
    values = _values(cells, owner, [each for run in runs for each in _outputs(run.daily)], metric)
    numbers, by_block = cells.grouped(blocks)
    block_owner = np.empty(len(numbers), np.intp)
    block_owner[blocks] = owner
    lows, highs = inference.intervals_of_blocks(by_block, block_owner, metric, alpha, FEWEST_TERMS)
    has_weight = np.isfinite(np.bincount(owner, cells.weight))
    return {
        period: (finite(value), finite_interval(low, high) if _blocks_suffice(holders[period]) else None)
        for period, value, low, high, is_known in zip(periods, values, lows, highs, has_weight, strict=True)
        if is_known and _can_be_added(holders[period], metric, key)
    }


def _cells(runs: Sequence[Totals], metric: Metric) -> Sums:
    """Of all the runs, one after another. The metric is undefined where a run lacks its columns."""
    key, terms = sums_key(metric), summed_terms(metric)
    unknown = np.full(len(terms), np.nan, "<f8").tobytes()
    means = b"".join(run.daily.means[key] or unknown * len(run.daily.blocks) for run in runs)
    by_term = dict(zip(terms, np.frombuffer(means, "<f8").reshape(-1, len(terms)).T, strict=True))
    return Sums(np.frombuffer(b"".join(run.daily.weight for run in runs), "<f8"), by_term)


def _places(runs: Sequence[Totals], every: Every | None) -> tuple[list[date], Codes, Codes]:
    """The periods that occur, and each cell's period and block, both numbered in order of time.

    Runs share the block of an hour. Without a clock, the blocks of one run follow those of another.
    """
    dates = [day or run.day for run in runs for day in run.daily.days]
    run_of = np.repeat(np.arange(len(runs)), [len(run.daily.blocks) for run in runs])
    day, hour = np.divmod(np.array([block for run in runs for block in run.daily.blocks]), HOURS)
    day += np.cumsum([0, *(len(run.daily.days) for run in runs)])[run_of]
    turn = np.array([0 if run.daily.by_clock else index for index, run in enumerate(runs, 1)])[run_of]
    moments = (np.array([*map(date.toordinal, dates)])[day] * (len(runs) + 1) + turn) * HOURS + hour
    starts = np.array([period_of(each, every).toordinal() for each in dates])[day]
    periods, owner = np.unique(starts, return_inverse=True)
    return [*map(date.fromordinal, periods.tolist())], owner, np.unique(moments, return_inverse=True)[1]


def _outputs(daily: DailySums) -> list[str]:
    return daily.outputs or [""] * len(daily.blocks)


def _values(cells: Sums, owner: Codes, outputs: Sequence[str], metric: Metric) -> Any:
    """Each period's mean over its outputs. Rounding can carry it just past the metric's bounds."""
    numbers = {output: number for number, output in enumerate(dict.fromkeys(outputs))}
    present, merged = cells.grouped(owner * len(numbers) + np.array([*map(numbers.get, outputs)]))
    periods, (low, high) = present // len(numbers), metric.bounds
    values = np.bincount(periods, merged.value(metric)) / np.bincount(periods)
    return values if low is None or high is None else values.clip(low, high)


def _can_be_added(runs: Sequence[Totals], metric: Metric, key: str) -> bool:
    kinds = {
        (run.daily.weighted, bool(run.daily.outputs), *(run.levels if metric.of_quantiles else ()))
        for run in runs
    }
    return len(kinds) == 1 and all(key in run.daily.means for run in runs)


def _blocks_suffice(runs: Sequence[Totals]) -> bool:
    """Blocks do not show the likeness of errors within a group, or in a row that is predicted again."""
    ids = [each for run in runs for each in run.daily.id_sample]
    recur = len({*ids}) < len(ids) or len({run.fingerprint for run in runs}) < len(runs)
    if recur or any(run.daily.may_have_groups for run in runs):
        return False
    by_column = defaultdict(list)
    for run in runs:
        for name, sums in run.daily.unit_sums.items():
            by_column[name].append(sums)
    return all(independence.within_buckets(own) > _CHANCE / len(by_column) for own in by_column.values())
