"""Where the bins of a column of numbers or times begin."""

import math
from datetime import date

import numpy as np
import polars as pl

from evalbook.analysis import clocks
from evalbook.rows import groupings, per_row
from evalbook.rows.per_row import Field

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
        else pl.concat([per_row.take(column, per_row.spread_out(length, _EDGE_SAMPLE)), ends])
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
        per_row.each(lambda own: _starts(own.unique().drop_nulls(), unit, zone), column)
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
