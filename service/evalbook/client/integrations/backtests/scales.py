"""The errors of the seasonal naive forecast up to each cutoff, which MASE and RMSSE divide by."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from evalbook.client.inputs.columns import Column, as_numbers
from evalbook.client.integrations.backtests.windows import (
    Array,
    changes,
    check_comparable,
    read_times,
    series_stretches,
)

# About this many values are worked on at once, so that they stay in the processor's cache.
_BLOCK = 1 << 16


class TrainingSeries:
    """The training series, each in one stretch and in time order."""

    def __init__(self, train: Mapping[str, Any], series: str, time: str, actual: str, season: int) -> None:
        self._season, self._time = season, time
        self._numbers: dict[str, int] = {"": 0} if not series else {}
        self._values = as_numbers(actual, train[actual]).values
        times = read_times(time, train[time])
        starts, numbers = np.array([0]), np.array([0])
        if series:
            starts, numbers = series_stretches(series, train[series], self._numbers)
        if len(starts) > len(self._numbers) or _step_back(times.values, starts) is not None:
            numbers = np.repeat(numbers, np.diff(starts, append=len(self._values)))
            order = np.lexsort((times.values, numbers))
            self._values, times = self._values[order], Column(times.values[order], times.utc)
            starts = np.flatnonzero(changes(numbers[order]))
            if (row := _step_back(times.values, starts)) is not None:
                raise ValueError(
                    f"At index {order[row]}, `train` repeats the time {times.values[row]} of a series."
                    " Give each series one value for each time."
                )
        self._times = times
        # A series that is not here gets the empty stretch at the end.
        self._bounds = np.append(starts, [len(self._values)] * 2)

    def scales(self, ids: list[str], series: Array, cutoffs: Column, inclusive: bool) -> tuple[Array, Array]:
        """The mean absolute and squared error of each window. `series` holds places in `ids`."""
        check_comparable(self._times, cutoffs, f"`{self._time}` in `train` and the backtest's times")
        absent = len(self._numbers)
        numbers = np.array([self._numbers.get(each, absent) for each in ids])[series]
        if (numbers == absent).all():
            raise ValueError(
                f"`train` has none of the backtest's series, such as {ids[0]!r}. Give both the same ids."
            )
        starts = self._bounds[numbers]
        ends = self._ends(starts, self._bounds[numbers + 1], cutoffs.values, inclusive)
        usable = np.flatnonzero(ends - starts > self._season)
        means = np.full((2, len(starts)), np.nan)
        if len(usable):
            usable = usable[np.argsort(starts[usable], kind="stable")]
            for block in np.split(usable, np.flatnonzero(changes(starts[usable] // _BLOCK))[1:]):
                means[:, block] = self._means(starts[block], ends[block])
        return means[0], means[1]

    def _ends(self, low: Array, high: Array, cutoffs: Array, inclusive: bool) -> Array:
        """The row after each window's last known value: a binary search in all windows at once."""
        while (searching := low < high).any():
            middle = (low + high) // 2
            times = self._times.values.take(middle, mode="clip")
            known = searching & (times <= cutoffs if inclusive else times < cutoffs)
            low, high = np.where(known, middle + 1, low), np.where(known, high, middle)
        return low

    def _means(self, starts: Array, ends: Array) -> Array:
        """The mean errors of each window. A running total would lose a small series after a large one."""
        values = self._values[starts[0] : ends.max()].astype(np.float64, copy=False)
        errors = np.zeros(len(values) - self._season + 1)  # One more, so that each end is a valid index.
        with np.errstate(invalid="ignore"):
            np.subtract(values[self._season :], values[: -self._season], out=errors[:-1])
            edges = np.column_stack([starts, ends - self._season]).ravel() - starts[0]
            counts = ends - starts - self._season
            if not (finite := np.isfinite(errors)).all():
                errors[~finite] = 0
                counts = np.add.reduceat(finite, edges, dtype=np.int64)[::2]
            absolute = np.add.reduceat(np.abs(errors, out=errors), edges)[::2]
            squared = np.add.reduceat(np.square(errors, out=errors), edges)[::2]
            return np.asarray(np.array([absolute, squared]) / counts)


def _step_back(times: Array, starts: Array) -> int | None:
    """The first row that is no later than the one before it in its series."""
    times = times.view(np.int64) if times.dtype.kind == "M" else times
    wrong = times[1:] <= times[:-1]
    wrong[starts[1:] - 1] = False
    return int(wrong.argmax()) + 1 if wrong.any() else None
