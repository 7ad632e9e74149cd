"""Groups rows by the values of columns, with numbers and dates in bins."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from evalbook.expressions.literals import write_field, write_value
from evalbook.protocol import limits
from evalbook.scoring.pairs import Codes, Grouping, code_type

_DEFAULT_BINS = 10
_MOST_UNBINNED: dict[Any, int] = {pl.Int64: 100, pl.Float64: 20}
_MOST_PERIODS = 36
_CALENDAR = {"1s": 1, "1m": 60, "1h": 3600, "1d": 86_400, "1w": 604_800}
_CALENDAR |= {"1mo": 2_629_800, "1q": 7_889_400, "1y": 31_557_600, "10y": 315_576_000}


@dataclass(frozen=True)
class Levels:
    """One column's rows by value or by bin, in order. Missing values take the code after the last."""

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
        last = code + 1 == len(self.values)
        ends = (self.values[code], self.top if last else self.values[code + 1])
        low, high = map(str if _short(ends[0]) == _short(ends[1]) and ends[0] != ends[1] else _short, ends)
        return f"[{low}, {high}{']' if last else ')'}"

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
        return " and ".join(tests) or f"{field} is not null"


@dataclass(frozen=True)
class Slices:
    """The combinations of levels that occur."""

    grouping: Grouping
    levels: Sequence[Levels]
    codes: Sequence[Codes]  # For each column, the level of each slice.

    def describe(self, index: int) -> dict[str, Any]:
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
    if column.head(10_000).drop_nulls().n_unique() <= few and len(values := _distinct(column)) <= few:
        return _levels(column, _positions(values, column), values)
    finite = column.filter(column.is_finite()) if column.dtype == pl.Float64 else column
    if temporal and not bins:
        edges = _calendar_edges(column)
    else:
        edges = _even_edges(finite if len(finite) else column, bins or _DEFAULT_BINS)
    return _levels(column, _positions(edges, column), edges, column.max())


def _distinct(column: pl.Series) -> pl.Series:
    if column.dtype == pl.Int64 and not column.null_count():
        cells = column.to_numpy()
        low, high = int(cells.min(initial=0)), int(cells.max(initial=0))
        if high - low < 1 << 16:  # Counting is five times as fast as hashing.
            return pl.Series(
                Grouping(cells - low if low else cells, high - low + 1).counts().nonzero()[0] + low
            )
    return column.unique().drop_nulls().sort()


def _levels(column: pl.Series, codes: Codes, values: pl.Series, top: Any = None) -> Levels:
    count = len(values) + bool(column.null_count())
    codes = codes.astype(code_type(count))
    if column.null_count():
        codes[column.is_null().to_numpy()] = len(values)
    return Levels(column.name, Grouping(codes, count), values, top)


def _positions(edges: pl.Series, column: pl.Series) -> Codes:
    """For each cell, the last of the sorted edges that it reaches."""
    steps, cells = (each.to_physical().fill_null(strategy="min").to_numpy() for each in (edges, column))
    codes = np.zeros(len(cells), dtype=code_type(len(steps)))
    if len(steps) <= 24:
        for step in steps[1:]:
            codes += cells >= step
        return codes
    table = None
    if cells.dtype.kind == "i" and int(cells.max()) - int(steps[0]) < 1 << 22:
        table = np.searchsorted(
            steps[1:], np.arange(int(cells.max()) - int(steps[0]) + 1) + steps[0], "right"
        )
    for low in range(0, len(cells), 1 << 18):
        part = cells[low : low + (1 << 18)]
        found = np.searchsorted(steps[1:], part, "right") if table is None else table[part - steps[0]]
        codes[low : low + len(part)] = found
    return codes


def _even_edges(column: pl.Series, bins: int) -> pl.Series:
    physical = column.to_physical()
    cuts = np.array(physical.quantile([step / bins for step in range(1, bins)], "higher"), dtype=float)
    low, high = (float(end) for end in (physical.min(), physical.max()))  # type: ignore[arg-type]
    cuts = np.unique(cuts[cuts > low])
    if column.dtype.is_numeric():
        with np.errstate(all="ignore"):
            room = np.diff([low, *cuts, high if high not in cuts else math.inf])
            gaps = np.minimum(room[:-1], room[1:]).clip(1e-300, 1e300)
        # As few digits as keep each edge within a twentieth of its neighbours' distance.
        digits = (-np.floor(np.log10(gaps / 10))).astype(int).tolist()
        cuts = np.array([round(cut, places) for cut, places in zip(cuts.tolist(), digits, strict=True)])
    inner = pl.Series(cuts, dtype=pl.Float64).cast(physical.dtype, strict=False).drop_nulls()
    return (
        pl.concat([pl.Series([physical.min()], dtype=physical.dtype), inner])
        .unique()
        .sort()
        .cast(column.dtype)
    )


def _calendar_edges(column: pl.Series) -> pl.Series:
    seconds = column.dt.epoch("s")
    extent = seconds.max() - seconds.min()  # type: ignore[operator]
    unit = next((unit for unit, size in _CALENDAR.items() if extent / size < _MOST_PERIODS), "100y")  # type: ignore[operator]
    edges = column.unique().drop_nulls().dt.truncate(unit).unique().sort()
    # A century that starts before the year 1 cannot be written as a date.
    return edges.scatter(0, column.min()) if edges.dt.year()[0] < 1 else edges


def _equals(field: str, value: Any) -> str:
    if isinstance(value, float) and math.isinf(value):
        return f"{field} {'>' if value > 0 else '<'} {math.nextafter(value, 0)!r}"
    return f"{field} = {write_value(value)}"


def _short(value: Any) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")
