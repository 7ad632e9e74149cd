"""Groups rows by the values of columns, with numbers and dates in bins."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from evalbook.expressions.literals import write_field, write_value
from evalbook.formats import kinds
from evalbook.protocol import limits
from evalbook.scoring.pairs import Codes, Grouping, code_type

_DEFAULT_BINS = 10
_MOST_UNBINNED: dict[Any, int] = {pl.Int64: 100, pl.Float64: 20, pl.Float32: 20}
_MOST_PERIODS = 36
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
_MOST_COMPARED_EDGES = 24  # Up to here, a comparison with each edge beats a binary search.
_MOST_LOOKUP_ENTRIES = 1 << 22
_STEP_ROWS = 1 << 18


@dataclass(frozen=True)
class Levels:
    """One column's rows, grouped by value or by bin. Each such group is a level.

    Levels are numbered in order. Missing values take the code after the last.
    """

    field: str
    grouping: Grouping
    values: pl.Series  # Each level's value, or each bin's lowest.
    top: Any = None  # If binned, the highest value of the last bin.

    def label(self, code: int) -> Any:
        if code == len(self.values):
            return None
        if self.top is None:
            value = self.values[code]
            return str(value) if value in (math.inf, -math.inf) else value  # JSON has no infinity.
        low = self.values[code]
        if code + 1 == len(self.values):
            high, bracket = self.top, "]"
        else:
            high, bracket = self.values[code + 1], ")"
        if low != high and _short(low) == _short(high):  # Only all their digits tell the ends apart.
            return f"[{low!s}, {high!s}{bracket}"
        return f"[{_short(low)}, {_short(high)}{bracket}"

    def where(self, first: int, last: int) -> str:
        """Selects exactly the rows of the levels from first to last."""
        field, count = write_field(self.field), len(self.values)
        if first == count:
            return f"{field} is null"
        if self.top is None and first == last:
            return _equals(field, self.values[first])
        tests = [f"{field} >= {write_value(self.values[first])}"] if first else []
        if last + 1 < count:
            tests.append(f"{field} < {write_value(self.values[last + 1])}")
        return " and ".join(tests) if tests else f"{field} is not null"


@dataclass(frozen=True)
class Slices:
    """Rows grouped by one or more columns. A slice is a combination of their levels that occurs."""

    grouping: Grouping
    levels: Sequence[Levels]
    codes: Sequence[Codes]  # For each column, the level of each slice.

    def describe(self, index: int) -> dict[str, Any]:
        """A slice's label, and the `where` that selects its rows."""
        parts = [(levels, int(codes[index])) for levels, codes in zip(self.levels, self.codes, strict=True)]
        labels = [levels.label(code) for levels, code in parts]
        return {
            "value": labels if len(labels) > 1 else labels[0],
            "where": " and ".join(levels.where(code, code) for levels, code in parts),
        }


def crossed(levels: Sequence[Levels]) -> Slices:
    grouping = levels[0].grouping
    codes: list[Codes] = [np.arange(grouping.count)]
    for each in levels[1:]:
        grouping, outer, inner = grouping.cross(each.grouping)
        codes = [*(known[outer] for known in codes), inner]
    limits.SLICES.enforce(grouping.count, "slices", "Slice by fewer or coarser columns.")
    return Slices(grouping, levels, codes)


def in_zone(column: pl.Series, zone: str) -> pl.Series:
    """Times as the clocks of a zone show them. Those without one are in UTC. Dates stay as they are."""
    if zone == "UTC" or not isinstance(column.dtype, pl.Datetime):
        return column
    return column.dt.replace_time_zone("UTC").dt.convert_time_zone(zone)


def as_dates_if_midnight(column: pl.Series) -> pl.Series:
    """pandas holds dates as midnights without a zone, which no zone should move to another day."""
    is_naive = isinstance(column.dtype, pl.Datetime) and column.dtype.time_zone is None
    return column.dt.date() if is_naive and (column == column.dt.truncate("1d")).all() else column


def by_value(column: pl.Series) -> Levels:
    if column.dtype == pl.Null:
        return Levels(column.name, Grouping(np.zeros(len(column), np.uint8), 1), column.clear())
    values = _distinct(column)
    if column.dtype == pl.String:
        codes = column.cast(pl.Enum(values)).to_physical().fill_null(0).to_numpy()
    else:
        codes = _positions(values, column)
    return _levels(column, codes, values)


def by_bin(column: pl.Series, bins: int | None = None) -> Levels:
    """Bins of about equal size with round edges, or calendar periods. A few values stay as they are."""
    temporal = column.dtype.is_temporal()
    if not (temporal or column.dtype.is_numeric()):
        return by_value(column)
    few = bins or _MOST_UNBINNED.get(column.dtype.base_type(), _MOST_PERIODS)
    if column.head(10_000).drop_nulls().n_unique() <= few:  # The first rows rule out most columns cheaply.
        values = _distinct(column)
        if len(values) <= few:
            return _levels(column, _positions(values, column), values)
    finite = column.filter(column.is_finite()) if column.dtype.is_float() else column
    if temporal and not bins:
        edges = _calendar_edges(column)
    else:
        edges = _even_edges(finite if len(finite) else column, bins or _DEFAULT_BINS)
    top = kinds.as_typed(column.top_k(1))[0] if column.dtype == pl.Float32 else column.max()
    return _levels(column, _positions(edges, column), edges, top)


def _distinct(column: pl.Series) -> pl.Series:
    if column.dtype == pl.Int64 and not column.null_count():
        cells = column.to_numpy()
        low, high = int(cells.min(initial=0)), int(cells.max(initial=0))
        if high - low < 1 << 16:  # Counting is five times as fast as hashing.
            offsets = cells - low if low else cells
            counts = Grouping(offsets, high - low + 1).counts()
            return pl.Series(np.flatnonzero(counts) + low)
    return column.unique().drop_nulls().sort()


def _levels(column: pl.Series, codes: Codes, values: pl.Series, top: Any = None) -> Levels:
    count = len(values) + 1 if column.null_count() else len(values)
    codes = codes.astype(code_type(count))
    if column.null_count():
        codes[column.is_null().to_numpy()] = len(values)
    return Levels(column.name, Grouping(codes, count), kinds.as_typed(values), top)


def _positions(edges: pl.Series, column: pl.Series) -> Codes:
    """For each cell, the last of the sorted edges that it reaches."""
    steps, cells = (each.to_physical().fill_null(strategy="min").to_numpy() for each in (edges, column))
    codes = np.zeros(len(cells), dtype=code_type(len(steps)))
    if len(steps) <= _MOST_COMPARED_EDGES:
        for step in steps[1:]:
            codes += cells >= step
        return codes
    table = None
    if cells.dtype.kind == "i":
        # Integers in a narrow range are looked up in a table of every value's answer.
        extent = int(cells.max()) - int(steps[0])
        if extent < _MOST_LOOKUP_ENTRIES:
            table = np.searchsorted(steps[1:], np.arange(extent + 1) + steps[0], "right")
    for low in range(0, len(cells), _STEP_ROWS):
        part = cells[low : low + _STEP_ROWS]
        found = np.searchsorted(steps[1:], part, "right") if table is None else table[part - steps[0]]
        codes[low : low + len(part)] = found
    return codes


def _even_edges(column: pl.Series, bins: int) -> pl.Series:
    physical = column.to_physical()
    cuts = np.array(physical.quantile([step / bins for step in range(1, bins)], "higher"), dtype=float)
    lowest, highest = _extremes(physical)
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
    return edges.unique().sort().cast(column.dtype)


def _calendar_edges(column: pl.Series) -> pl.Series:
    first, last = _extremes(column.dt.epoch("s"))
    fitting = [unit for unit, seconds in _CALENDAR.items() if (last - first) / seconds < _MOST_PERIODS]
    unit = fitting[0] if fitting else "100y"
    edges = column.unique().drop_nulls().dt.truncate(unit).unique().sort()
    # A century that starts before the year 1 cannot be written as a date.
    return edges.scatter(0, column.min()) if edges.dt.year()[0] < 1 else edges


def _extremes(numbers: pl.Series) -> tuple[float, float]:
    low, high = numbers.min(), numbers.max()
    assert isinstance(low, int | float)
    assert isinstance(high, int | float)
    return low, high


def _equals(field: str, value: Any) -> str:
    if isinstance(value, float) and math.isinf(value):
        return f"{field} {'>' if value > 0 else '<'} {math.nextafter(value, 0)!r}"
    return f"{field} = {write_value(value)}"


def _short(value: Any) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")
