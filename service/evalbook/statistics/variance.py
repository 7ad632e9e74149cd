"""The variance of a sum of row influences, for independent rows, groups, time order or several of these.

Each estimator gathers totals block by block, then gives a variance and its degrees of freedom for
every slice. The variance is NaN where a slice has too few independent units.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from evalbook.metrics.partition import Partition, Span
from evalbook.out_of_core import chunked, groupings, hashing
from evalbook.out_of_core.chunked import Floats, materialised
from evalbook.out_of_core.groupings import Codes, Grouping, code_type
from evalbook.protocol import limits

Adder = Callable[[Floats, Floats], None]  # Adds the influences of one span's rows to some totals.
# The cosines use only slow swings, so pooling a longer series into this many periods loses little.
_MOST_PERIODS = 1024
_FEW_TEST_SETS = 4


class Units:
    """Sums of influence over the units of a grouping, slice by slice and in the grouping's order."""

    def __init__(self, partition: Partition, grouping: Grouping) -> None:
        slices = partition.slices or groupings.single(partition.length)
        self.units, self.owner, _ = slices.cross(grouping, partition.rows)
        self.width = self.units.count
        self.counts: Codes = np.bincount(self.owner, minlength=partition.count)

    def adder(self, span: Span) -> Adder:
        units = span.take(self.units.codes).astype(np.intp)
        return lambda totals, influence: np.add.at(totals, units, influence)

    def by_slice(self, values: Floats) -> Floats:
        return np.bincount(self.owner, values, len(self.counts)).astype(np.float64, copy=False)

    def places(self) -> Codes:
        """Each unit's place within its slice."""
        return np.arange(self.width) - (np.cumsum(self.counts) - self.counts)[self.owner]


def in_row_order(partition: Partition) -> Grouping:
    """Each row as a period of its own."""
    limits.DISTINCT_VALUES.enforce(partition.size, "periods", "Name a `time` column, or leave out `horizon`.")
    return Grouping(chunked.numbered(partition.length), partition.length)


def merged_groups(partition: Partition, group: Grouping, intervals: int = 1) -> Grouping:
    """Too many groups are merged at random. Sums of independent groups are independent, so the test holds."""
    count = _room(partition, group.count, intervals)
    if count == group.count:
        return group
    merged = hashing.mix(np.arange(group.count, dtype=np.uint64)) % np.uint64(count)
    return Grouping(materialised(group.lookup(merged.astype(code_type(count)))), count)


def shared_groups(partition: Partition, first: Grouping, second: Grouping) -> Grouping:
    """The rows that share both groups. Too many such groups are merged at random."""
    count = _room(partition, first.count * second.count, 1)
    if count == first.count * second.count:
        return first.cross(second, partition.rows)[0]

    def merged(outer: Codes, inner: Codes) -> Codes:
        both = outer.astype(np.uint64) * np.uint64(second.count) + inner.astype(np.uint64)
        return (hashing.mix(both) % np.uint64(count)).astype(code_type(count))

    return Grouping(materialised(chunked.mapped(merged, first.codes, second.codes)), count)


def merged_periods(partition: Partition, time: Grouping) -> Grouping:
    """Too many periods are merged with their neighbours."""
    count = _room(partition, time.count, 1)
    if count == time.count:
        return time
    merged = np.arange(time.count) * count // time.count
    return Grouping(materialised(time.lookup(merged.astype(code_type(count)))), count)


def _room(partition: Partition, wanted: int, intervals: int) -> int:
    most = limits.DISTINCT_VALUES.most
    return wanted if partition.size <= most else min(wanted, max(most // partition.count // intervals, 1))


@dataclass(frozen=True)
class Dependence:
    """Which rows are not independent, because they share a group or are close in time.

    Time codes are in time order. A `horizon` asks for the Diebold-Mariano test, which uses `kernel`.
    """

    group: Grouping | None = None
    time: Grouping | None = None
    horizon: int | None = None
    kernel: Literal["acf", "bartlett"] = "acf"
    fewest_terms: int = 1  # Of the variance over time, however few periods there are.
    second_group: Grouping | None = None  # One that cuts across `group`, as items do across stores.
    reason: str = field(default="", compare=False)  # For the reader, if no role declared it.


class Variance(NamedTuple):
    """The variance of an estimate on every slice, and what else its test needs."""

    value: Floats
    freedom: Floats
    skew: Any = 0.0  # Of the estimate, where rows are independent.
    luck: Any = 0.0  # The part of `value` that is the luck of training, which more rows do not shrink.

    def widened(self, excesses: Sequence[tuple[Floats, Floats]]) -> "Variance":
        """With the luck of training added. Each excess has its degrees of freedom, and may be negative."""
        known = [(np.nan_to_num(excess), freedom) for excess, freedom in excesses]
        luck = np.maximum(sum(excess for excess, _ in known), 0)
        value = self.value + luck
        luck_freedom = sum(np.maximum(excess, 0) for excess, _ in known) ** 2 / sum(
            np.maximum(excess, 0) ** 2 / freedom for excess, freedom in known
        )
        share = np.where(luck > 0, luck / value, 0)
        freedom = blend(share, luck_freedom, self.freedom)
        return Variance(value, freedom, self.skew * (1 - share) ** 1.5, self.luck + luck)


def blend(share: Floats, its_freedom: Any, other_freedom: Floats) -> Floats:
    """The degrees of freedom of a sum of two variances, one of which has this share.

    It is linear in the shares, which is more cautious than Satterthwaite's squares when one part rests on
    very few terms.
    """
    return np.where(share > 0, 1 / ((1 - share) / other_freedom + share / its_freedom), other_freedom)


def critical(freedom: Floats, alpha: float) -> Floats:
    """The t that a two-sided test must pass."""
    from scipy.special import stdtrit

    distinct, back = np.unique(freedom, return_inverse=True)
    return np.asarray(-stdtrit(distinct, alpha / 2), dtype=np.float64)[back]


def widest(found: Sequence[Variance]) -> Variance:
    """On each slice, the one that gives the widest 95% interval, among those that give one."""
    reach = [np.sqrt(each.value) * critical(each.freedom, 0.05) for each in found]
    chosen = np.nan_to_num(reach, nan=-1).argmax(axis=0)
    stacked = np.array([np.broadcast_arrays(*fields) for fields in found])
    return Variance(*stacked[chosen, :, np.arange(len(chosen))].T)


class Estimator(Protocol):
    """One way to turn row influences into a variance.

    An `adder` gathers a span into `width` totals. `finish` turns those into a variance and its
    degrees of freedom for every slice. `method` names the test for the reader.
    """

    width: int
    method: str

    def adder(self, span: Span) -> Adder: ...
    def finish(self, totals: Floats) -> Variance: ...


class Composite:
    """An estimator that keeps the totals of several others, one after another."""

    def __init__(self, parts: Sequence[Any]) -> None:
        self._parts = parts
        self._ends = np.cumsum([part.width for part in parts]).tolist()
        self.width: int = self._ends[-1]

    def split(self, totals: Floats) -> Iterator[tuple[Estimator, Floats]]:
        for part, end in zip(self._parts, self._ends, strict=True):
            yield part, totals[end - part.width : end]

    def adder(self, span: Span) -> Adder:
        adders = [part.adder(span) for part in self._parts]

        def add(totals: Floats, influence: Floats) -> None:
            for add_part, (_, own) in zip(adders, self.split(totals), strict=True):
                add_part(own, influence)

        return add


@np.errstate(all="ignore")
def _by_rows(partition: Partition, dependence: Dependence) -> Estimator:
    group, time = dependence.group, dependence.time
    if dependence.horizon:
        return _DieboldMariano(
            partition, time or in_row_order(partition), dependence.horizon, dependence.kernel
        )
    if group and dependence.second_group:
        first = _by_rows(partition, replace(dependence, second_group=None))
        return _TwoWay(partition, first, group, dependence.second_group)
    if group and time:
        return _Panel(partition, group, time)
    if time:
        return _Cosines(partition, time, dependence.fewest_terms)
    return _Clusters(partition, group) if group else _Rows(partition)


def is_plain(estimator: Estimator) -> bool:
    """Whether its totals are just the plain sums of the influences' squares and cubes."""
    return isinstance(estimator, _Rows) and estimator.partition.weight is None


def _inflation(share: Floats, squares: Floats) -> Floats:
    """Undoes the shrinking of a unit's deviation by centring: n / (n - 1) for equal units."""
    return 1 / (1 - 2 * share + squares)


def _freedom(squares: Floats, fourths: Floats, units: Floats) -> Floats:
    """One less than the effective number of units: n - 1 for equal ones."""
    return np.where(units > 1, np.maximum(squares**2 / fourths - 1, 1), np.nan)


class _Rows:
    """Treats every row as independent of the others."""

    method = "t test on independent rows"

    def __init__(self, partition: Partition) -> None:
        self.partition = partition
        self.width = 2 * partition.cells  # The squares of each cell, and then the cubes.
        if partition.weight is None:
            squares, fourths = (partition.lengths * partition.unit_shares**power for power in (2, 4))
        else:

            def add_shares(totals: Floats, span: Span) -> None:
                squared = partition.shares(span) ** 2
                span.add_sums(totals[0], squared)
                span.add_sums(totals[1], squared, squared)

            squares, fourths = partition.totals((2, partition.cells), add_shares)
        total = partition.slice_sums(squares)
        self._squares = total[partition.owner]
        rows = partition.slice_sums(partition.lengths.astype(np.float64))
        self._freedom = _freedom(total, partition.slice_sums(fourths), rows)

    def adder(self, span: Span) -> Adder:
        factors = None
        if self.partition.weight is not None:
            factors = _inflation(self.partition.shares(span), span.broadcast(self._squares))

        def add(totals: Floats, influence: Floats) -> None:
            squares, cubes = totals.reshape(2, -1)
            squared = influence * influence
            span.add_sums(cubes, squared, influence)
            span.add_sums(squares, squared, factors)

        return add

    def finish(self, totals: Floats) -> Variance:
        squares, cubes = totals.reshape(2, -1)
        if self.partition.weight is None:
            squares = squares * _inflation(self.partition.unit_shares, self._squares)
        variance = self.partition.slice_sums(squares)
        skew = self.partition.slice_sums(cubes) / variance**1.5
        return Variance(variance, self._freedom, np.where(np.isfinite(skew), skew, 0))


class _Clusters(Units):
    """Treats groups as independent, however alike the rows within each are."""

    def __init__(self, partition: Partition, group: Grouping, intervals: int = 1) -> None:
        self.groups = merged_groups(partition, group, intervals)
        super().__init__(partition, self.groups)
        self.method = f"t test on the sums of {group.compact(partition.rows)[0].count:,} groups"
        shares = partition.totals(
            (self.width,), lambda own, span: self.adder(span)(own, partition.shares(span))
        )
        squares = self.by_slice(shares**2)
        self._factors = _inflation(shares, squares[self.owner])
        self._freedom = _freedom(squares, self.by_slice(shares**4), self.counts.astype(np.float64))

    def finish(self, totals: Floats) -> Variance:
        return Variance(self.by_slice(totals**2 * self._factors), self._freedom)


class _Cosines(Units):
    """Equal-weighted cosine estimate of the long-run variance (Lazarus, Lewis, Stock and Watson)."""

    def __init__(self, partition: Partition, time: Grouping, fewest_terms: int) -> None:
        super().__init__(partition, merged_periods(partition, time))
        if self.counts.max() > _MOST_PERIODS:
            super().__init__(partition, self.pooled(np.minimum(self.counts, _MOST_PERIODS)))
        # The paper's factor is 0.4. With 0.3 the test keeps its level on errors as persistent as AR(0.8).
        wanted = np.maximum(0.3 * self.counts ** (2 / 3) + 1e-9, fewest_terms).astype(np.intp)
        self.terms = np.minimum(wanted, self.counts - 1)
        self.method = "t test on sums by period, with the equal-weighted cosine long-run variance"

    def pooled(self, parts: Codes) -> Grouping:
        """Each row's part, if the periods of each slice are cut into that many equal parts."""
        part = self.places() * parts[self.owner] // self.counts[self.owner]
        return Grouping(materialised(self.units.lookup(part.astype(np.uint16))), _MOST_PERIODS)

    def finish(self, totals: Floats) -> Variance:
        variance = np.full(len(self.counts), np.nan)
        starts = np.cumsum(self.counts) - self.counts
        for periods in np.unique(self.counts[self.counts > 1]).tolist():
            alike = np.flatnonzero(self.counts == periods)
            series = totals[starts[alike, None] + np.arange(periods)]
            swings = series @ cosines(periods, int(self.terms[alike[0]]))
            variance[alike] = 2 * (swings**2).mean(axis=1)
        return Variance(variance, np.where(self.terms > 0, self.terms, np.nan))


@lru_cache(maxsize=64)
def cosines(periods: int, terms: int) -> Floats:
    return np.cos(np.pi * np.outer(np.arange(periods) + 0.5, np.arange(1, terms + 1)) / periods)


class _Panel(Composite):
    """The variance between series, plus whatever their movement together over time adds to it."""

    def __init__(self, partition: Partition, group: Grouping, time: Grouping) -> None:
        self._periods = _Cosines(partition, time, fewest_terms=3)
        intervals, _ = self._periods.pooled(self._periods.terms + 1).compact(partition.rows)
        self._series = _Clusters(partition, group, intervals.count)
        series_intervals, _, _ = self._series.groups.cross(intervals, partition.rows)
        self._overlap = Units(partition, series_intervals)
        super().__init__([self._series, self._periods, self._overlap])
        self.method = self._series.method + ", widened by the long-run variance of shocks common to them"

    def finish(self, totals: Floats) -> Variance:
        by_series, by_period, by_both = (own for _, own in self.split(totals))
        between, series_freedom, *_ = self._series.finish(by_series)
        over_time, time_freedom, *_ = self._periods.finish(by_period)
        # Noise within a series is in both variances, so it is taken out of the one over time. A series'
        # own level is not part of that noise, because the cosines do not see it.
        intervals = self._periods.terms + 1
        interval_squares = self._overlap.by_slice(by_both**2)
        series_squares = self._series.by_slice(by_series**2)
        within = (intervals * interval_squares - series_squares) / (intervals - 1)

        def with_shocks(of_periods: Floats, freedom: Floats) -> Variance:
            common = np.fmax(of_periods - np.maximum(within, 0), 0)
            share = np.where(common > 0, common / (between + common), 0)
            return Variance(between + common, blend(share, freedom, series_freedom))

        # A few cosines can miss shocks by chance, which the sums of the periods show plainly.
        periods = self._periods.counts.astype(np.float64)
        plain = self._periods.by_slice(by_period**2) * periods / (periods - 1)
        variance, freedom, *_ = widest(
            [with_shocks(over_time, time_freedom), with_shocks(plain, periods - 1)]
        )
        alone = self._series.counts == 1
        return Variance(np.where(alone, over_time, variance), np.where(alone, time_freedom, freedom))


class _TwoWay(Composite):
    """Two-way clustering: the `first` variance, plus whatever a second kind of group adds to it."""

    def __init__(self, partition: Partition, first: Estimator, group: Grouping, second: Grouping) -> None:
        clusters = _Clusters(partition, second)
        super().__init__([first, clusters, _Clusters(partition, shared_groups(partition, group, second))])
        count = second.compact(partition.rows)[0].count
        self.method = f"{first.method}, and on the sums of {count:,} groups that cut across them"

    def finish(self, totals: Floats) -> Variance:
        first, second, both = (part.finish(own) for part, own in self.split(totals))
        # Rows that share both groups are in both variances.
        added = np.fmax(second.value - both.value, 0)
        variance = first.value + added
        freedom = blend(np.where(added > 0, added / variance, 0), second.freedom, first.freedom)
        alone = np.isnan(first.freedom)
        return Variance(np.where(alone, second.value, variance), np.where(alone, second.freedom, freedom))


class _DieboldMariano(Units):
    """As R's forecast::dm.test, with the correction of Harvey, Leybourne and Newbold."""

    def __init__(self, partition: Partition, time: Grouping, horizon: int, kernel: str) -> None:
        super().__init__(partition, time)
        self._horizon = horizon
        self._kernel = kernel
        self.method = f"Diebold-Mariano test at horizon {horizon} with the {kernel} variance"
        if horizon > 1 and kernel == "acf":
            self.method += " (at horizon 1 where that is negative)"

    def finish(self, totals: Floats) -> Variance:
        plain = self.by_slice(totals**2)
        variance = self._with_lags(np.where(np.isfinite(plain)[self.owner], totals, 0)) + 0 * plain
        periods = self.counts
        horizon = np.where(variance > 0, self._horizon, 1)
        correction = (periods + 1 - 2 * horizon + horizon * (horizon - 1) / periods) / periods
        variance = np.where(variance > 0, variance, plain) / correction
        return Variance(variance, np.where(periods > self._horizon, periods - 1.0, np.nan))

    def _with_lags(self, totals: Floats) -> Floats:
        """From running sums, so that a long horizon costs no more than a short one."""
        running, units, places = np.concatenate(([0], totals.cumsum())), np.arange(self.width), self.places()
        ends = np.minimum(units + self._horizon, units - places + self.counts[self.owner])
        later = running[ends] - running[1:]  # The next horizon - 1 periods of the same slice.
        if self._kernel == "acf":
            return self.by_slice(totals * (totals + 2 * later))
        # Bartlett's weights make it the mean square of every window's sum, also of those cut by the start.
        cut = np.where(places < self._horizon - 1, running[1:] - running[units - places], 0)
        return self.by_slice((totals + later) ** 2 + cut**2) / self._horizon


def estimator(
    partition: Partition, ways: Sequence[Dependence], test_sets: Grouping | None = None
) -> Estimator:
    """The estimator for rows that may depend on each other in any of these ways."""
    each = [_for_one_way(partition, way, test_sets) for way in ways]
    return each[0] if len(each) == 1 else _WidestInterval(each)


def _for_one_way(partition: Partition, way: Dependence, test_sets: Grouping | None = None) -> Estimator:
    rows = _by_rows(partition, way)
    if way.reason:
        rows.method += f", because {way.reason}"
    if test_sets is None:
        return rows
    parts = [rows, _by_rows(partition, Dependence(test_sets))]
    if way.group and not way.time and not way.group.lies_within(test_sets):
        # Of a group that spans test sets, their scatter sees only each piece by itself.
        parts.append(_by_rows(partition, Dependence(way.group.cross(test_sets)[0])))
    return _TestSets(parts)


class _WidestInterval(Composite):
    """On each slice, the least sure of several estimators."""

    def __init__(self, parts: Sequence[Estimator]) -> None:
        super().__init__(parts)
        self.method = "; and ".join(part.method for part in reversed(parts)) + "; whichever is less sure"

    def finish(self, totals: Floats) -> Variance:
        return widest([part.finish(own) for part, own in self.split(totals)])


class _TestSets(Composite):
    """The variance of the rows, plus however much more the test sets differ than their rows explain.

    Each fold has a model of its own, whose luck in training no row shows.
    """

    def __init__(self, parts: Sequence[Estimator]) -> None:
        super().__init__(parts)
        self.method = parts[0].method

    def finish(self, totals: Floats) -> Variance:
        rows, between, *pieces = (part.finish(own) for part, own in self.split(totals))
        explained = pieces[0] if pieces else rows
        found = rows.widened([(between.value - explained.value, between.freedom)])
        # A small excess is often a large one seen by chance. The root leans towards the plain t test on
        # the test sets, the more so the more of them there are, since it then costs little power.
        share = (found.luck / found.value) ** (1 / between.freedom)
        found = found._replace(freedom=blend(share, between.freedom, rows.freedom))
        # Very few test sets often agree by chance, so only that plain test is safe. Its interval is still
        # no narrower than that of the rows.
        narrowing = critical(rows.freedom, 0.05) / critical(between.freedom, 0.05)
        value = np.maximum(
            between.value + np.maximum(rows.value - explained.value, 0), rows.value * narrowing**2
        )
        plain = Variance(value, between.freedom, 0, np.maximum(value - rows.value, 0))
        are_few = between.freedom < _FEW_TEST_SETS - 0.5
        return Variance(*(np.where(are_few, *both) for both in zip(plain, found, strict=True)))
