"""The variance of a sum of row influences, for independent rows, groups, time order or both.

Each estimator gathers totals block by block, then gives a variance and its degrees of freedom for
every slice. The variance is NaN where a slice has too few independent units.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from evalbook.rows.groupings import Codes, Grouping
from evalbook.rows.keeping import kept
from evalbook.scoring.pairs import Floats
from evalbook.scoring.partition import Partition, Span
from evalbook.scoring.units import Adder, Units, in_row_order, merged_groups, merged_periods, shared_groups

# The cosines use only slow swings, so pooling a longer series into this many periods loses little.
_MOST_PERIODS = 1024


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
def estimator(partition: Partition, dependence: Dependence) -> Estimator:
    group, time = dependence.group, dependence.time
    if dependence.horizon:
        return _DieboldMariano(
            partition, time or in_row_order(partition), dependence.horizon, dependence.kernel
        )
    if group and dependence.second_group:
        first = estimator(partition, replace(dependence, second_group=None))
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
            factors = _inflation(self.partition.shares(span), span.spread(self._squares))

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

    def __init__(self, partition: Partition, group: Grouping, stretches: int = 1) -> None:
        self.groups = merged_groups(partition, group, stretches)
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
        return Grouping(kept(self.units.lookup(part.astype(np.uint16))), _MOST_PERIODS)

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
        stretches, _ = self._periods.pooled(self._periods.terms + 1).compact(partition.rows)
        self._series = _Clusters(partition, group, stretches.count)
        series_stretches, _, _ = self._series.groups.cross(stretches, partition.rows)
        self._overlap = Units(partition, series_stretches)
        super().__init__([self._series, self._periods, self._overlap])
        self.method = self._series.method + ", widened by the long-run variance of shocks common to them"

    def finish(self, totals: Floats) -> Variance:
        by_series, by_period, by_both = (own for _, own in self.split(totals))
        between, series_freedom, *_ = self._series.finish(by_series)
        over_time, time_freedom, *_ = self._periods.finish(by_period)
        # Noise within a series is in both variances, so it is taken out of the one over time. A series'
        # own level is not part of that noise, because the cosines do not see it.
        stretches = self._periods.terms + 1
        stretch_squares = self._overlap.by_slice(by_both**2)
        series_squares = self._series.by_slice(by_series**2)
        within = (stretches * stretch_squares - series_squares) / (stretches - 1)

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
