"""Tests of whether errors are alike within groups or along an order. Each gives a p-value."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from evalbook.lazy import lazy
from evalbook.out_of_core import chunked
from evalbook.out_of_core.chunked import Array, Floats, Subset, picked
from evalbook.out_of_core.groupings import Codes, Grouping
from evalbook.statistics.variance import cosines
from evalbook.threads import on_all_cores

SAMPLE = 4096
_MOST_BLOCKS = 1024
FEWEST_STEPS = 20
BUCKETS = 256  # With fewer, many small units that add half to the variance often go unseen.


class SeriesSums(NamedTuple):
    """What the tests need to know of a series of values. All but `mean` is of the values less their mean."""

    steps: int
    mean: float
    squares: float
    neighbours: float  # The sum of the products of each value and the next.
    blocks: Floats  # The sums of up to 1,024 parts of equal length.


class ErrorTests:
    """Some rows of a table that has a column for each signal. A test gives a p-value for each signal."""

    def __init__(self, table: Array, rows: Subset | None = None) -> None:
        self.table, self._rows = table, rows
        self._last: tuple[Grouping, Floats] | None = None

    @lazy
    def signals(self) -> list[Array]:
        columns = range(len(self.series_sums))
        return [chunked.mapped(itemgetter((slice(None), index)), self.table) for index in columns]

    @lazy
    def series_sums(self) -> list[SeriesSums]:
        return series_sums(picked(self.table, self._rows))

    def within(self, grouping: Grouping) -> Floats:
        """Whether the rows of one group are alike."""
        return np.array([*map(within_groups, self.series_sums, self._totals(grouping))])

    def serial_correlation(self, grouping: Grouping) -> Floats:
        """Whether groups with neighbouring codes are alike."""
        return np.array([*map(serial_correlation, series_sums(self._totals(grouping).T))])

    def merged(self, grouping: Grouping, known: Grouping) -> tuple["ErrorTests", Grouping]:
        """With the rows that share both groups as one, which takes out the likeness that `known` causes."""
        cells, owner, _ = grouping.cross(known)
        means = np.transpose([cells.sums(signal) / cells.counts() for signal in self.signals])
        return ErrorTests(means), Grouping(owner, grouping.count)

    def _totals(self, grouping: Grouping) -> Floats:
        """Each group's sum, scaled to have the variance of one row if rows were independent."""
        if not self._last or self._last[0] is not grouping:
            scored, counts = grouping.take(self._rows), grouping.counts(self._rows)
            sums = np.array([scored.sums(picked(signal, self._rows)) for signal in self.signals])
            sums -= np.outer([sums.mean for sums in self.series_sums], counts)
            self._last = grouping, sums[:, counts > 0] / np.sqrt(counts[counts > 0])
        return self._last[1]


def winsoriser(sample: Floats) -> Callable[[Floats, Floats], None] | None:
    """Clips and scales values into an array, so that no few rows decide. None if nearly all are the same."""
    low, high = np.quantile(sample, [0.05, 0.95])
    if not np.inf > high - low > 1e-9 * max(abs(low), abs(high)):
        return None

    def winsorise(values: Floats, winsorised: Floats) -> None:
        values.clip(low, high, out=winsorised)
        winsorised -= low
        winsorised *= 1 / (high - low)

    return winsorise


def series_sums(table: Array) -> list[SeriesSums]:
    """Of each column of a table, in one pass."""
    steps = len(table)
    count = min(steps, _MOST_BLOCKS)
    edges = np.arange(count + 1) * steps // count

    def of_chunk(rows: slice) -> list[tuple[Floats, Floats]]:
        first, end = np.searchsorted(edges, rows.start, "right") - 1, np.searchsorted(edges, rows.stop)
        found = []
        for values in table[rows].T:
            blocks = np.zeros(count)
            blocks[first:end] = np.add.reduceat(values, np.maximum(edges[first:end] - rows.start, 0))
            found.append(
                (np.array([values.dot(values), values[1:].dot(values[:-1]), values[0], values[-1]]), blocks)
            )
        return found

    result = []
    for own in zip(*on_all_cores(of_chunk, chunked.chunk_slices(steps), is_light=True), strict=True):
        squares, neighbours, firsts, lasts = np.array([each for each, _ in own]).T
        blocks = np.sum([each for _, each in own], axis=0)
        mean = blocks.sum() / steps
        products = neighbours.sum() + lasts[:-1] @ firsts[1:]
        products += mean * (firsts[0] + lasts[-1]) - (steps + 1) * mean**2
        result.append(
            SeriesSums(steps, mean, squares.sum() - steps * mean**2, products, blocks - np.diff(edges) * mean)
        )
    return result


def within_groups(sums: SeriesSums, group_totals: Floats) -> float:
    """The F test of a one-way analysis of variance."""
    from scipy.special import fdtrc

    rows, groups, between = sums.steps, len(group_totals), group_totals @ group_totals
    if not (1 < groups < rows and sums.squares > 0):
        return 1.0
    within = max(sums.squares - between, 1e-12 * between)
    return float(fdtrc(groups - 1, rows - groups, between / (groups - 1) / within * (rows - groups)))


def standardised(signal: Floats) -> Floats:
    """Winsorised, with a mean of 0 and a variance of 1. All 0 if nearly all values are the same."""
    found = np.zeros(len(signal))
    if winsorise := winsoriser(signal[chunked.evenly_spread(len(signal), SAMPLE)]):
        winsorise(signal, found)
        found = (found - found.mean()) / found.std()
    return found


def bucket_sums(buckets: Codes, signals: Sequence[Floats]) -> bytes:
    """The rows of each bucket, and its sum of each `standardised` signal. Those of several runs add up."""
    return np.array([np.bincount(buckets, each, BUCKETS) for each in (None, *signals)], "<f4").tobytes()


def within_buckets(sums: Sequence[bytes]) -> float:
    """Whether the rows of one bucket are alike in any signal, from the `bucket_sums` of some runs."""
    from scipy.special import chdtrc

    counts, *totals = np.frombuffer(b"".join(sums), "<f4").reshape(len(sums), -1, BUCKETS).sum(0, np.float64)
    filled = counts > 0
    between = (np.array(totals)[:, filled] ** 2 / counts[filled]).sum(1)
    return float(chdtrc(max(filled.sum() - 1, 1), between.max()))


def serial_correlation(sums: SeriesSums) -> float:
    """The surer of two signs: neighbours are alike, or slow swings are larger than chance makes them."""
    from scipy.special import chdtrc, ndtr

    if sums.steps < FEWEST_STEPS or not sums.squares > 0:
        return 1.0
    neighbours = ndtr(-sums.neighbours / sums.squares * np.sqrt(sums.steps))
    terms = int(0.3 * len(sums.blocks) ** (2 / 3))
    swings = sums.blocks @ cosines(len(sums.blocks), terms)
    return float(min(neighbours, chdtrc(terms, 2 * (swings @ swings) / sums.squares)))


def is_sorted(actual: Array) -> bool:
    """Whether the values go one way at nearly every step, as in a file sorted by its target."""

    def steps(values: Floats) -> list[int]:
        return [int(np.count_nonzero(each)) for each in (values[1:] > values[:-1], values[1:] < values[:-1])]

    against, with_it = sorted(np.sum(list(chunked.each(steps, actual)), axis=0))
    return bool(against <= 0.03 * len(actual) and with_it > 3 * against)
