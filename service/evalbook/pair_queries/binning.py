"""Bins for a column of numbers or times: of equal size, of equal width, or by the calendar."""

import math
from dataclasses import dataclass
from datetime import date

import numpy as np
import polars as pl

from evalbook.out_of_core import chunked, groupings
from evalbook.out_of_core.chunked import Array, Field, Floats
from evalbook.out_of_core.groupings import Codes, Grouping, code_type
from evalbook.pair_queries import clocks

MOST_PERIODS = 36
# The length of each calendar unit in seconds, shortest first.
_CALENDAR = {
    "1s": 1,
    "1m": 60,
    "1h": 3600,
    "1d": 86_400,
    "1w": 604_800,
    "1mo": 2_629_800,
    "1q": 7_889_400,
    "1y": 31_557_600,
    "10y": 315_576_000,
}
_EDGE_SAMPLE = 1 << 20


def edge_sample(column: Field, ends: pl.Series) -> pl.Series:
    """The finite values. A sample of very many will do, since any edges give exact slices."""
    length = len(column)
    values = (
        column[:]
        if length <= _EDGE_SAMPLE
        else pl.concat([chunked.take(column, chunked.evenly_spread(length, _EDGE_SAMPLE)), ends])
    )
    finite = values.filter(values.is_finite()) if values.dtype.is_float() else values
    return finite if len(finite) else values


def even_edges(column: pl.Series, bins: int) -> pl.Series:
    physical = column.to_physical()
    cuts = np.array(physical.quantile([step / bins for step in range(1, bins)], "higher"), dtype=float)
    lowest, highest = least_and_most(physical)
    low, high = float(lowest), float(highest)
    cuts = np.unique(cuts[cuts > low])
    if column.dtype.is_numeric():
        with np.errstate(all="ignore"):
            room = np.diff([low, *cuts, high if high not in cuts else math.inf])
            gaps = np.minimum(room[:-1], room[1:]).clip(1e-300, 1e300)
        # Rounding may move an edge by at most a twentieth of the way to its nearer neighbour.
        digits = (-np.floor(np.log10(gaps / 10))).astype(int).tolist()
        cuts = np.array([round(cut, places) for cut, places in zip(cuts.tolist(), digits, strict=True)])
    inner = pl.Series(cuts, dtype=pl.Float64).cast(physical.dtype, strict=False).drop_nulls()
    edges = pl.concat([pl.Series([lowest], dtype=physical.dtype), inner])
    return edges.unique().sort().cast(column.dtype).alias(column.name)


def calendar_edges(column: Field, ends: pl.Series, zone: str) -> pl.Series:
    first, last = least_and_most(ends.dt.epoch("s"))
    fitting = [unit for unit, seconds in _CALENDAR.items() if (last - first) / seconds < MOST_PERIODS]
    unit = fitting[0] if fitting else "100y"
    edges = groupings.distinct(
        chunked.each(lambda own: _starts(own.unique().drop_nulls(), unit, zone), column)
    )
    # A century that starts before the year 1 cannot be written as a date.
    return edges.scatter(0, ends.min()) if edges.dt.year()[0] < 1 else edges


def _starts(times: pl.Series, unit: str, zone: str) -> pl.Series:
    """The moments at which the zone's periods that hold these times begin."""
    if zone == "UTC" or not isinstance(times.dtype, pl.Datetime):
        return times.dt.truncate(unit).unique()
    readings = clocks.local(times, zone)
    if unit in ("1s", "1m", "1h"):  # An hour that the clocks repeat is two periods.
        return (times - (readings - readings.dt.truncate(unit))).unique()
    days = readings.dt.date().dt.truncate(unit).unique().clip(date.min)
    seconds = [int(clocks.start_of(day, zone).timestamp()) for day in days]
    return (pl.Series(times.name, seconds, pl.Int64) * 1_000_000).cast(times.dtype)


def least_and_most(numbers: pl.Series) -> tuple[float, float]:
    low, high = numbers.min(), numbers.max()
    assert isinstance(low, int | float)
    assert isinstance(high, int | float)
    return low, high


@dataclass(frozen=True)
class EqualBins:
    """A range of values, cut into bins of equal width."""

    low: float
    high: float
    bins: int

    @classmethod
    def covering(cls, values: Array, bins: int) -> "EqualBins":
        lows, highs = zip(*chunked.each(lambda own: (own.min(), own.max()), values), strict=True)
        return cls(float(min(lows)), float(max(highs)), bins)

    def bin(self, values: Floats) -> Codes:
        # Working with halves keeps even the widest range from overflowing.
        width = self.high / 2 - self.low / 2
        if width == 0:
            width = 1
        place = (values / 2 - self.low / 2) / width * self.bins
        return place.clip(0, self.bins - 1).astype(np.intp)

    def grouping(self, values: Array) -> Grouping:
        return Grouping(
            chunked.mapped(lambda own: self.bin(own).astype(code_type(self.bins)), values), self.bins
        )

    def edges(self) -> Floats:
        share = np.linspace(0, 1, self.bins + 1)
        return self.low * (1 - share) + self.high * share


def thin(x: Array, y: Array, bins: int) -> tuple[Codes, Codes]:
    """One real row from each occupied square of a grid, and how many rows the square holds."""
    across, up = EqualBins.covering(x, bins), EqualBins.covering(y, bins)
    counts = np.zeros(bins * bins, dtype=np.int64)
    example = np.zeros(bins * bins, dtype=np.int64)
    start = 0
    for squares in chunked.each(lambda xs, ys: across.bin(xs) * bins + up.bin(ys), x, y):
        counts += np.bincount(squares, minlength=bins * bins)
        example[squares] = np.arange(start, start + len(squares))
        start += len(squares)
    return example[counts > 0], counts[counts > 0]
