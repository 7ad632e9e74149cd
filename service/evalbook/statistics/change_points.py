"""The one test for a change in a series: has it been higher since some point, and not recovered?

At each point, a t-test holds the latest few points against those before them. It goes by the scatter of
the points, since whole weeks differ by more than their rows let one expect.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from evalbook.out_of_core.chunked import Floats

FEWEST_POINTS = 5
# A series is looked at again with every new point, so the level of each look has to be low.
LEVEL = 0.00003

_WINDOWS = np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48])  # How many of the latest points are tested.
_LEAST_RISE = 0.1  # Of the values, before another signal is heard.
_LEAST_SCATTER = 0.005  # As a share of the values. Without it, any change of an exact series would count.
_MOST_CORRELATION = 0.5
_NEAR = 8  # The latest points before a window, above which the values may have risen instead.
_FEWEST_FOR_SIGNALS = 12  # Points before a window. Among many signals, one is steady for a while by chance.
_SETTLED = 9  # How many times the year's variance must be that of the recent points, to be set aside.
_YOUNG = 28  # Points, or by day weeks.
_CLEAR = 4  # Standard deviations by which a single point clearly differs.
_REPAIRED = 0.25  # The share of a signal's rise that may be left of a fault that is over.
_MEDIAN_DISTANCE = 0.6745  # Of a standard normal value from 0.
_YEAR = 364  # Whole weeks, so that weekdays match.


@dataclass(frozen=True)
class Change:
    """The points from `first` to `since` are the usual level. A `creep` keeps growing, unlike a step."""

    first: int
    since: int
    creep: bool
    p_value: float


class Signals(NamedTuple):
    """Other series, one in each column, whose rise may show a change sooner. NaN where one is not known."""

    values: Floats
    rows: Floats  # That each value rests on.
    levels: Floats  # At which each column is tested.
    trust: Floats  # The share of its rows that each point counts by.


class _Pace(NamedTuple):
    """Spans of time, in points."""

    week: int
    month: int
    recent: int
    year: int


_BY_DAY, _OTHERWISE = _Pace(7, 28, 28, _YEAR), _Pace(1, 4, 16, 52)


class _Looks(NamedTuple):
    """By window, its last point, and signal. NaN where there is no test."""

    rise: Floats
    most_rise: Floats  # Of the values alone: above the usual level, or the last few points if lower.
    late: Floats  # The mean of the values in the window.
    t: Floats
    freedom: Floats
    scatter: Floats  # By the window's first point, and signal.
    first: NDArray[np.intp]  # By the window's first point: where the usual values begin.


@np.errstate(all="ignore")
def find(
    values: Floats,
    rows: Floats | None = None,
    days: Sequence[date] | None = None,
    *,
    is_ratio: bool = False,
    both_ways: bool = False,
    signals: Callable[[int], Signals] | None = None,
) -> Change | None:
    """The rise, or with `both_ways` also the fall, from which finite `values` have not recovered.

    They are oldest first, and rest on `rows` each. `days` are the first days of their periods. With
    `is_ratio`, scatter grows with size. `signals` is called only if the values have risen at some time, with
    the first point that is needed.
    """
    if len(values) < FEWEST_POINTS:
        return None
    values = np.asarray(values, np.float64)
    values = np.log(values) if is_ratio and values.min() > 0 else values / (np.abs(values).max() or 1)
    rows = np.ones(len(values)) if rows is None else np.asarray(rows, np.float64)
    numbers = None if days is None else np.array([day.toordinal() for day in days])
    found = _Test(values, rows, numbers, signals).change()
    return found or (_Test(-values, rows, numbers, None).change() if both_ways else None)


class _Test:
    """Goes through a series as if its points came one by one, so that a change lasts until it is over.

    Column 0 holds the values, and column 1 how far they are above last year's. The signals follow.
    """

    def __init__(
        self,
        values: Floats,
        rows: Floats,
        days: NDArray[np.intp] | None,
        signals: Callable[[int], Signals] | None,
    ) -> None:
        self._days, self._last_year = days, _last_year(days, len(values))
        self._pace = _BY_DAY if days is not None and np.median(np.diff(days)) == 1 else _OTHERWISE
        values = self._without_weekdays(values[:, None])[:, 0]
        earlier = self._last_year[1]
        self._values = np.c_[values, np.where(earlier < 0, np.nan, values - values[earlier])]
        self._weights = _weights(self._values, np.c_[rows, np.minimum(rows, rows[earlier])])
        self._levels = np.full(2, LEVEL / self._pace.week**2)
        self._is_usual = np.ones(len(values), np.bool_)
        self._looks = self._look()
        if signals and (matters := (self._has_risen() | self._alarms().any(axis=2)).any(axis=0)).any():
            self._add(signals(max(0, int(matters.argmax()) - max(_OTHERWISE.year, 3 * self._pace.month))))

    def _add(self, signals: Signals) -> None:
        values = self._without_weekdays(np.where(np.isfinite(signals.values), signals.values, np.nan))
        self._values = np.c_[self._values, values]
        self._weights = np.c_[self._weights, _weights(values, signals.rows)] * signals.trust[:, None]
        # Days bring more looks, and their signals have far heavier tails than those of weeks.
        self._levels = np.r_[self._levels, signals.levels / self._pace.week**3]
        self._looks = self._look()

    def change(self) -> Change | None:
        start, now, alarms = 0, 0, self._alarms()
        ends = np.arange(len(self._values))
        while True:
            alarms &= ((ends - _WINDOWS[:, None] + 1 >= start) & (ends >= now))[..., None]
            if not alarms.any():
                return None
            looks, found = self._looks, int(alarms.any(axis=(0, 2)).argmax())
            window, signal, _ = self._strongest(alarms & (ends == found)[:, None])
            since = found - int(_WINDOWS[window]) + 1
            first = int(looks.first[since])
            if signal > 1 and looks.rise[window, found, 0] <= _LEAST_RISE:
                first = max(0, since - _NEAR)
            recovery = self._recovery(first, since, found, signal)
            if recovery is None:
                _, signal, p_value = self._strongest(alarms)
                starts = ends[first:] >= max(start, first + 1)
                if signal:
                    starts &= self._starts(first, since)
                return self._dated(first, starts, found, signal, p_value)
            start, now = recovery
            # A fault that is over must not widen the usual scatter, and so hide the next one.
            excess = self._values[since:start, 0] - self._mean(first, since, 0)
            if (is_clear := excess > _CLEAR * looks.scatter[since, 0]).any():
                self._is_usual[since:start] = ~is_clear
                self._looks = self._look()
                alarms = self._alarms()

    def _without_weekdays(self, values: Floats) -> Floats:
        """Takes out what sets a weekday apart from the days around it in most of the first half year."""
        if self._days is None or self._pace is not _BY_DAY:
            return values
        early, weekdays = values[: _YEAR // 2], self._days % 7
        span = min(7, len(early))
        around = _quantile(np.moveaxis(sliding_window_view(early, span, axis=0), 2, 0), 0.5)
        apart = early - around[np.clip(np.arange(len(early)) - span // 2, 0, len(around) - 1)]
        noise = _quantile(np.abs(np.diff(early, axis=0)), 0.5) / _MEDIAN_DISTANCE / np.sqrt(2)
        effects = np.zeros((7, values.shape[1]))
        for weekday in np.unique(weekdays[: len(early)]):
            own = apart[weekdays[: len(early)] == weekday]
            least = np.maximum(_quantile(own, 0.25), _quantile(-own, 0.25))
            effects[weekday] = np.where(least > 2 * noise / len(own), _quantile(own, 0.5), 0)
        return np.asarray(values - effects[weekdays])

    def _look(self) -> _Looks:
        """Every window's t-test against the year before it, with neighbours that may be correlated."""
        weights, count = self._weights, len(self._values)
        values = np.where(weights > 0, self._values, 0)
        own, usual = (_running_sums(values, each) for each in (weights, weights * self._is_usual[:, None]))
        starts = np.arange(count)
        firsts = [np.maximum(starts - span, 0) for span in (self._pace.year, self._pace.recent)]
        year, recent = (_moments(usual[:, starts] - usual[:, first]) for first in firsts)
        # After a great improvement, the old level is no longer the usual one.
        has_settled = (year[3] / year[0] > _SETTLED * recent[3] / recent[0]) & (
            2 * recent[0] > self._pace.recent
        )
        has_settled[:, 1:] = has_settled[:, :1]
        points, weight, mean, squares, steps = np.where(has_settled, recent, year)
        variance = np.maximum(squares / (points - 1), _LEAST_SCATTER**2)
        correlation = np.clip(1 - steps / (2 * variance) + 1 / points, 0, _MOST_CORRELATION)
        of_mean = (1 + correlation) / (1 - correlation) / weight
        rise, t, freedom = np.full((3, len(_WINDOWS), *values.shape), np.nan)
        for index, size in enumerate(_WINDOWS[count > _WINDOWS].tolist()):
            at = np.s_[: count - size + 1, : None if size <= self._pace.month else 1]
            late_points, late_weight, late_mean, late_squares, _ = _moments(
                (own[:, size:] - own[:, :-size])[:, :, at[1]]
            )
            degrees, rho = points[at] + late_points - 2, correlation[at]
            pooled = np.maximum((squares[at] + late_squares) / degrees, _LEAST_SCATTER**2)
            of_late = (1 + 2 * rho / (1 - rho) * (1 - (1 - rho**size) / (size * (1 - rho)))) / late_weight
            # A point or two of few rows tell nothing, however far out they lie.
            counts = (points[at] >= FEWEST_POINTS - 1) & ((late_weight >= 0.5) | (late_points > 2))
            to = index, slice(size - 1, None), at[1]
            rise[to], freedom[to] = np.where(counts, late_mean - mean[at], np.nan), degrees
            t[to] = rise[to] / np.sqrt(pooled * (of_late + of_mean[at]))
        near = _moments(usual[:, starts, 0] - usual[:, np.maximum(starts - _NEAR, 0), 0])[2]
        begins = np.maximum(starts - _WINDOWS[:, None] + 1, 0)
        late, dip = rise[..., 0] + mean[begins, 0], np.fmax(mean[:, 0] - near, 0)[begins]
        first = np.where(has_settled[:, 0], firsts[1], firsts[0])
        return _Looks(rise, rise[..., 0] + dip, late, t, freedom, np.sqrt(variance), first)

    def _alarms(self) -> NDArray[np.bool_]:
        from scipy.special import stdtr

        looks, rise = self._looks, self._looks.rise[..., 0]
        levels = np.broadcast_to(self._levels, looks.t.shape).copy()
        # A young series has had few looks, and could otherwise show nothing.
        levels[..., 0] *= np.maximum(1, _YOUNG * self._pace.week / np.arange(1, rise.shape[1] + 1)) ** 2
        alarms = looks.t > 2  # No level is looser, and this leaves few for the exact test.
        alarms[alarms] = stdtr(looks.freedom[alarms], -looks.t[alarms]) < levels[alarms]
        # What is already over is no change, though a long window still holds it.
        alarms[..., 0] &= self._values[:, 0] > looks.late - rise / 2
        alarms[..., 0] &= ~self._is_season(rise)
        alarms[..., 1] &= rise > _LEAST_RISE
        alarms[..., 2:] &= self._has_risen()[..., None]
        return np.asarray(alarms)

    def _has_risen(self) -> NDArray[np.bool_]:
        """The windows in which the other signals are heard."""
        rise, before = self._looks.most_rise, np.arange(len(self._values)) - _WINDOWS[:, None] + 1
        # One day's weather can move every signal, so by day they need most of a week.
        fits = ((self._pace.week < 2 * _WINDOWS) & (self._pace.month >= _WINDOWS))[:, None]
        fits = fits & (before >= _FEWEST_FOR_SIGNALS)
        return np.asarray(fits & (rise > _LEAST_RISE) & ~self._is_season(rise))

    def _is_season(self, rise: Floats) -> NDArray[np.bool_]:
        """Whether last year had at least half of each rise."""
        last_year = np.where(self._last_year < 0, np.nan, rise[:, self._last_year])
        return np.asarray((2 * last_year > rise[:, None]).any(axis=1))

    def _strongest(self, alarms: NDArray[np.bool_]) -> tuple[int, int, float]:
        """The window, signal and p-value of the alarm that lies farthest below its level."""
        from scipy.special import stdtr

        windows, _, signals = places = np.nonzero(alarms)
        p_values = stdtr(self._looks.freedom[places], -self._looks.t[places])
        best = np.argmin(p_values / self._levels[signals])
        return int(windows[best]), int(signals[best]), float(p_values[best])

    def _mean(self, start: int, stop: int, signal: int) -> float:
        weights = self._weights[start:stop, signal]
        return float(np.nansum(self._values[start:stop, signal] * weights) / weights.sum())

    def _recovery(self, first: int, since: int, found: int, signal: int) -> tuple[int, int] | None:
        """The first and last point of the first spell that is nearer the old level than the new one."""
        columns = [0, signal]
        weights = self._weights[since:, columns]
        _, weight, total, *_ = _running_sums(np.where(weights > 0, self._values[since:, columns], 0), weights)
        old = np.array([self._mean(first, since, each) for each in columns])
        stops = np.arange(found - since + 2, len(weights) + 1)
        # A quiet holiday does not end a bad year.
        usual_length = np.maximum(max(2, self._pace.week), stops // 12)
        spells = []
        for length in (usual_length, np.maximum(1, stops // 12)):
            starts = np.maximum(stops - length, 1)
            spell_weight = weight[stops] - weight[starts]
            new, late = total[starts] / weight[starts], (total[stops] - total[starts]) / spell_weight
            is_back = ~(late >= (old + new) / 2).any(axis=1) | (late[:, 0] <= old[0])
            if signal > 1:
                # The metric may stay high by itself after a repair, which the fault's own signal shows.
                is_back |= (late < new).all(axis=1) & (late - old < _REPAIRED * (new - old))[:, 1]
            if length is not usual_length:
                is_back &= (new - late)[:, 0] * np.sqrt(spell_weight[:, 0]) > _CLEAR * self._looks.scatter[
                    since, 0
                ]
            if (is_back := is_back & ((spell_weight[:, 0] >= 0.5) | (length > 2))).any():
                spells.append((since + int(stops[is_back][0]) - 1, since + int(starts[is_back][0])))
        return min(spells)[::-1] if spells else None

    def _starts(self, first: int, since: int) -> NDArray[np.bool_]:
        """From `first` on, where a change may have begun that another signal found in a window at `since`.

        A signal may move long before the values do. So an earlier point counts only if the values have
        been higher from there to the window, and still were in the last month before it.
        """
        weights = self._weights[first:, :1] * self._is_usual[first:, None]
        _, weight, total, *_ = _running_sums(self._values[first:, :1], weights)[..., 0]
        places, stop = np.arange(len(weights)), since - first
        begins = np.array([places, np.maximum(places, stop - self._pace.month)])
        rises = (total[stop] - total[begins]) / (weight[stop] - weight[begins]) - (total / weight)[places]
        return np.asarray((places >= stop) | (rises > _LEAST_RISE).all(axis=0))

    def _dated(
        self, first: int, starts: NDArray[np.bool_], found: int, signal: int, p_value: float
    ) -> Change:
        """Fits a step and a ramp from each of `starts` to the signal that shows the change best."""
        weights = self._weights[first:, signal] * self._is_usual[first:]
        steps, ramps = (
            np.where(starts, _squares_left(self._values[first:, signal], weights, creep=creep), np.inf)
            for creep in (False, True)
        )
        until_found = found - first + 1
        step, ramp = int(steps.argmin()), int(ramps[:until_found].argmin())
        # A step is easier to date and to act on, so a creep has to fit clearly better.
        if ramps[ramp] * max(1.25, 1 + 5 / len(weights)) < steps[step]:
            return Change(first, first + ramp, True, p_value)
        # A mild rise just before a great step does not date it. One that has lasted keeps its own date.
        if step >= until_found + self._pace.month:
            step = int(steps[:until_found].argmin())
        return Change(first, first + step, False, p_value)


def _squares_left(values: Floats, weights: Floats, *, creep: bool) -> Floats:
    """For each place, the squares that a rise from there, by a step or a straight ramp, does not explain."""
    values = np.where(weights > 0, values, 0)
    centred = values - values @ weights / weights.sum()
    products, total = np.cumsum((weights * centred)[::-1]), np.cumsum(weights[::-1])
    squares = total
    if creep:
        products, total = np.cumsum(products), np.cumsum(total)
        squares = 2 * np.cumsum(total) - total
    explained = np.nan_to_num(products / np.sqrt(squares - total**2 / weights.sum()), posinf=0, neginf=0)
    return np.asarray(weights @ centred**2 - explained * np.abs(explained))[::-1]


def _weights(values: Floats, rows: Floats) -> Floats:
    """A point of the usual size or more counts as one, and a smaller one by its rows."""
    rows = np.where(np.isfinite(values) & (rows > 0), rows, np.nan)
    return np.nan_to_num(np.minimum(1, rows / _quantile(rows, 0.75)))


def _quantile(values: Floats, share: float) -> Floats:
    """Along the first axis, without NaN, and rounded down to a value. NumPy's own is slow with NaN."""
    places = (np.maximum(np.isfinite(values).sum(axis=0) - 1, 0) * share).astype(np.intp)
    return np.asarray(np.take_along_axis(np.sort(values, axis=0), places[None], axis=0)[0])


def _running_sums(values: Floats, weights: Floats) -> Floats:
    """Of points, weights, values, squares, and the squares and number of steps between neighbours."""
    terms = np.zeros((6, len(values) + 1, values.shape[1]))
    terms[:4, 1:] = weights > 0, weights, weights * values, weights * values**2
    both = np.minimum(weights[1:], weights[:-1])
    terms[4:, 2:] = both * np.diff(values, axis=0) ** 2, both > 0
    return np.cumsum(terms, axis=1)


def _moments(sums: Floats) -> Floats:
    """Points, weight, mean, the squares about it, and the mean square of a step."""
    points, weight, total, squares, steps, step_count = sums
    mean = total / weight
    return np.array([points, weight, mean, squares - mean * total, steps / np.maximum(step_count, 1)])


def _last_year(days: NDArray[np.intp] | None, count: int) -> NDArray[np.intp]:
    """For each point, the ones about 53, 52 and 51 weeks before it, or -1. A season may come a week late."""
    if days is None:
        return np.full((3, count), -1)
    wanted = days - _YEAR + np.array([[-7], [0], [7]])
    places = np.searchsorted(days, wanted + 0.5).clip(1) - 1
    return np.where(np.abs(days[places] - wanted) <= 3, places, -1)
