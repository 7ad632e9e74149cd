"""The errors of the seasonal naive forecast up to each cutoff, which MASE and RMSSE divide by."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from evalbook.client.inputs.columns import Column, as_numbers
from evalbook.client.integrations.backtests.steps import calendar_steps
from evalbook.client.integrations.backtests.windows import (
    Array,
    ColumnsByName,
    Keys,
    Windows,
    changes,
    check_comparable,
    read_times,
    series_stretches,
)

# About this many values are worked on at once, so that they stay in the processor's cache.
_BLOCK = 1 << 16
# Times that fill less than one step in this many are not taken for a calendar with gaps.
_SPARSEST = 20


class TrainingSeries:
    """The training series, each in one stretch and in time order."""

    def __init__(
        self, train: Mapping[str, Any], series: Sequence[str], time: str, actual: str, season: int
    ) -> None:
        self._season, self._time = season, time
        self._numbers: dict[str, int] = {"": 0} if not series else {}
        self._values = as_numbers(actual, train[actual]).values
        times = read_times(time, train[time])
        starts, numbers = np.array([0]), np.array([0])
        if series:
            starts, numbers = series_stretches(series, train, self._numbers)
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
        self._steps = self._steps_with_gaps(starts, self._bounds[1:-1])

    def _steps_with_gaps(self, starts: Array, ends: Array) -> dict[int, Array]:
        """The calendar steps of each series that lacks some, by the series' first row."""
        times = self._times.values
        # Evenly spaced series lack nothing. The others have a row whose two neighbours are unequally far.
        gaps = np.diff(times.view(np.int64) if times.dtype.kind == "M" else times)
        rows = np.flatnonzero(gaps[1:] != gaps[:-1])
        series = np.searchsorted(starts, rows, side="right") - 1
        uneven = np.unique(series[rows + 2 < ends[series]])
        found: dict[int, Array] = {}
        irregular = []
        seen: dict[bytes, Array | None] = {}
        for start, end in zip(starts[uneven].tolist(), ends[uneven].tolist(), strict=True):
            if (key := times[start:end].tobytes()) not in seen:
                seen[key] = calendar_steps(self._times[start:end])
            if (steps := seen[key]) is None:
                irregular.append((start, end))
            elif steps[-1] >= len(steps):
                found[start] = steps
        # An item that seldom sells shows no calendar, but keeps that of the regular series beside it.
        if 0 < len(irregular) < (ends - starts > 2).sum():
            known = np.unique(times)
            if (shared := calendar_steps(Column(known, self._times.utc))) is not None:
                for start, end in irregular:
                    steps = shared[np.searchsorted(known, times[start:end])]
                    found[start] = (steps - steps[0]) // np.gcd.reduce(np.diff(steps))
        return {start: steps for start, steps in found.items() if steps[-1] < _SPARSEST * len(steps)}

    def check_times(self, like: Column) -> None:
        check_comparable(self._times, like, f"`{self._time}` in `train` and the backtest's times")

    def recent_times(self, series: str) -> Array:
        number = self._numbers.get(series, len(self._numbers))
        return self._times.values[self._bounds[number] : self._bounds[number + 1]][-30:]

    def actuals(self, table: ColumnsByName, keys: Keys) -> Array:
        """The value of each row's series at its time, or NaN."""
        self.check_times(table[keys.time])
        ids, (series, _, times) = keys.arrays(table)
        starts, stops = self._stretches(ids, series)
        rows = self._ends(starts, stops, times, inclusive=False)
        found = (rows < stops) & (self._times.values.take(rows, mode="clip") == times)
        if not found.any():
            raise ValueError(
                "The backtest has no actuals, and `train` has none for its times. Name their column with"
                " `actual`, or give actuals='dataset' to post them later."
            )
        return np.where(found, self._values.take(rows, mode="clip"), np.nan)

    def _stretches(self, ids: list[str], series: Array) -> tuple[Array, Array]:
        """Where each of these series starts and stops. `series` has places in `ids`."""
        absent = len(self._numbers)
        numbers = np.array([self._numbers.get(each, absent) for each in ids])[series]
        if (numbers == absent).all():
            raise ValueError(
                f"`train` has none of the backtest's series, such as {ids[0]!r}. Give both the same ids."
            )
        return self._bounds[numbers], self._bounds[numbers + 1]

    def scales(
        self, windows: Windows, times: Column, cutoffs: Column | None, actuals: Array
    ) -> tuple[Array, Array]:
        """The mean absolute and squared error of each window. The other arguments have a value a row."""
        starts, stops = self._stretches(windows.ids, windows.series)
        # A series is known until its first forecast at most, also where that is for a time before the cutoff.
        ends = self._ends(starts, stops, times.values[windows.first_rows], inclusive=False)
        self._check_agreement(windows, ends, stops, times.values, actuals)
        if cutoffs is not None:
            ends = self._ends(starts, ends, cutoffs.values[windows.first_rows], inclusive=True)
        usable = np.flatnonzero(ends - starts > self._season)
        means = np.full((2, len(starts)), np.nan)
        if len(usable):
            usable = usable[np.argsort(starts[usable], kind="stable")]
            for block in np.split(usable, np.flatnonzero(changes(starts[usable] // _BLOCK))[1:]):
                means[:, block] = self._means(self._values, starts[block], ends[block])
        for window in np.flatnonzero(np.isin(starts, list(self._steps)) & (ends > starts)):
            start, end = starts[window], ends[window]
            steps = self._steps[start][: end - start]
            values = np.full(steps[-1] + 1 + self._season, np.nan)
            values[steps] = self._values[start:end]
            means[:, window] = self._means(values, np.array([0]), np.array([len(values)]))[:, 0]
        return means[0], means[1]

    def _check_agreement(
        self, windows: Windows, firsts: Array, stops: Array, times: Array, actuals: Array
    ) -> None:
        """Scales in another unit than the errors would give a wrong MASE that looks like any other."""
        rows = firsts[windows.of_row] + windows.place
        known = self._values.take(rows, mode="clip")
        unequal = np.flatnonzero((known != actuals) & (rows < stops[windows.of_row]))
        for_same_time = unequal[self._times.values[rows[unequal]] == times[unequal]]
        ours, theirs = known[for_same_time].astype(np.float64), actuals[for_same_time]
        if (differs := abs(ours - theirs) > 1e-5 * abs(ours)).any():  # Far more than float32 rounds.
            row = for_same_time[differs.argmax()]
            name = windows.ids[windows.series[windows.of_row[row]]]
            raise ValueError(
                f"`train` has {known[row]:g} where the backtest's actual is {actuals[row]:g}, at {times[row]}"
                f"{name and f' in the series {name}'}. Give both the same values, in the same unit."
            )

    def _ends(self, low: Array, high: Array, cutoffs: Array, inclusive: bool) -> Array:
        """The row after each window's last known value: a binary search in all windows at once."""
        while (searching := low < high).any():
            middle = (low + high) // 2
            times = self._times.values.take(middle, mode="clip")
            known = searching & (times <= cutoffs if inclusive else times < cutoffs)
            low, high = np.where(known, middle + 1, low), np.where(known, high, middle)
        return low

    def _means(self, values: Array, starts: Array, ends: Array) -> Array:
        """The mean errors of each window. A running total would lose a small series after a large one."""
        values = values[starts[0] : ends.max()].astype(np.float64, copy=False)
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
