"""Shrinks columns to what a plot can show."""

import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import polars as pl

from evalbook.analysis import slicing
from evalbook.analysis.selection import matching
from evalbook.analysis.source import ColumnSource
from evalbook.domain.plots import Axis, Histogram, Line, Scatter, Trend
from evalbook.scoring import density
from evalbook.scoring.pairs import Codes, Floats, Pairs

_MOST_POINTS = 1500
_GRID = 72
_MOST_CATEGORIES = 30
_MOST_TIMES = 400
_TREND_POINTS = {"time": _MOST_TIMES, "number": 75, "category": _MOST_TIMES}
_TAIL = 0.005
_MONTH_FORMATS = ("%Y-%m", "%Y/%m", "%m/%Y", "%b %Y", "%B %Y", "%b-%Y", "%Y-%m-%d")


def scatter(source: ColumnSource, x: str, y: str, where: str | None) -> Scatter:
    rows = matching(source, where)
    across, x_axis = _coordinates(source, x, rows)
    up, y_axis = _coordinates(source, y, rows)
    across, up = _complete([across, up])
    n = len(across)
    counts: Codes = np.ones(min(n, _MOST_POINTS), dtype=np.int64)
    if n > _MOST_POINTS:
        shown, counts = density.thin(across, up, _GRID)
        across, up = across[shown], up[shown]
    return Scatter(n, x_axis, counts.tolist(), n > _MOST_POINTS, y_axis, _rounded(across), _rounded(up))


def histogram(source: ColumnSource, x: str, where: str | None) -> Histogram:
    """Far tails would squeeze the rest into one bar, so they are counted apart, with their extremes."""
    values, axis = _coordinates(source, x, matching(source, where))
    (values,) = _complete([values])
    if not len(values):
        return Histogram(0, axis, count=[], edges=[])
    least, most = low, high = float(values.min()), float(values.max())
    if len(values) > 200:
        inner_low, inner_high = np.array(pl.Series(values).quantile([_TAIL, 1 - _TAIL])).tolist()
        margin = (inner_high - inner_low) / 4 or math.inf
        low, high = max(low, inner_low - margin), min(high, inner_high + margin)
    bars = min(60, math.ceil(2 * len(values) ** (1 / 3) + 1)) if low < high else 1
    bins = density.Axis(low, high, bars)
    counts = density.totals(bins, values).astype(np.int64)
    below, above = int((values < low).sum()), int((values > high).sum())
    counts[0] -= below
    counts[-1] -= above
    return Histogram(len(values), axis, counts.tolist(), _rounded(bins.edges()), below, above, least, most)


def trend(source: ColumnSource, x: str | None, where: str | None, runs: Mapping[str, Pairs]) -> Trend:
    """A line for each of the runs, which share their actuals."""
    rows = matching(source, where)
    across, axis = _coordinates(source, x or source.roles.time, rows)
    if not (placed := np.isfinite(across)).all():
        across, rows = across[placed], np.flatnonzero(placed) if rows is None else rows[placed]
    kept = slice(None) if rows is None else rows
    actual = next(iter(runs.values())).actual
    codes, size = _points(across, _TREND_POINTS["time" if axis.field == "row" else axis.kind])
    counts = np.bincount(codes, minlength=size)
    low, high = np.full(size, np.inf), np.full(size, -np.inf)
    np.minimum.at(low, codes, actual[kept])
    np.maximum.at(high, codes, actual[kept])
    used = counts > 0

    def means(line: Floats) -> Line:
        return _rounded(np.bincount(codes, line[kept], size)[used] / counts[used])

    return Trend(
        n=len(across),
        x_axis=axis,
        count=counts[used].tolist(),
        binned=bool((counts > 1).any()),
        x=_rounded(np.bincount(codes, across, size)[used] / counts[used]),
        low=_rounded(low[used]),
        high=_rounded(high[used]),
        lines={"actual": means(actual), **{name: means(run.predicted) for name, run in runs.items()}},
        quantiles={
            name: {str(level): means(line) for level, line in run.quantiles.items()}
            for name, run in runs.items()
            if run.quantiles
        },
    )


def _points(across: Floats, most: int) -> tuple[Codes, int]:
    """Each row's point, and their number: one for each value of x if those are few, or else bins."""
    if len(np.unique(across[: 100 * most])) <= most:  # A quick look rules out most columns.
        distinct = pl.Series(across).unique().sort().to_numpy()
        if len(distinct) <= most:
            return np.searchsorted(distinct, across), len(distinct)
    bins = most * 2 // 3
    return density.Axis.covering(across, bins).bin(across), bins


def _coordinates(source: ColumnSource, field: str | None, rows: Codes | None) -> tuple[Floats, Axis]:
    """A field as numbers, and what they stand for. Without a field, the row numbers."""
    if not field:
        numbers = np.arange(source.n) if rows is None else rows
        return numbers + np.float64(1), Axis("row", "number")
    column = source.field(field) if rows is None else source.field(field).gather(rows)
    if column.dtype.is_temporal():
        return column.dt.epoch("ms").cast(pl.Float64).to_numpy(), Axis(column.name, "time")
    if column.dtype.is_numeric():
        return column.cast(pl.Float64).to_numpy(), Axis(column.name, "number")
    levels = slicing.by_value(column)
    if column.dtype == pl.String and (times := _as_times(levels.values)):
        return np.array([*times, math.nan])[levels.grouping.codes], Axis(column.name, "time")
    if column.name == source.roles.time:
        # Every period keeps its place, since pooling the rare ones would draw a jump.
        step = math.ceil(levels.grouping.count / _MOST_TIMES) or 1
        names = [_name(levels.label(code)) for code in range(0, levels.grouping.count, step)]
        return levels.grouping.codes.astype(np.float64) // step, Axis(column.name, "category", names)
    kept = np.sort(np.argsort(-levels.grouping.counts(), kind="stable")[:_MOST_CATEGORIES])
    place = np.full(levels.grouping.count, float(len(kept)))
    place[kept] = np.arange(len(kept))
    names = [_name(levels.label(code)) for code in kept.tolist()]
    if levels.grouping.count > len(kept):
        names.append("(others)")
    return place[levels.grouping.codes], Axis(column.name, "category", names)


def _as_times(texts: pl.Series) -> list[float] | None:
    """Milliseconds since 1970, if all are months or days in one format."""
    for form in _MONTH_FORMATS:
        with suppress(ValueError):
            return [1000 * datetime.strptime(text, form).replace(tzinfo=UTC).timestamp() for text in texts]
    return None


def _name(label: object) -> str:
    """Cut in the middle, since long names often differ only at their ends."""
    text = "(missing)" if label is None else str(label)
    return text if len(text) <= 80 else f"{text[:40]}…{text[-39:]}"


def _complete(columns: list[Floats]) -> list[Floats]:
    present = np.logical_and.reduce([np.isfinite(column) for column in columns])
    return columns if present.all() else [column[present] for column in columns]


def _rounded(values: Floats) -> Line:
    """To a millionth of their range, which no screen can show, to keep replies small."""
    plain: list[float] = values.tolist()
    extent = max(plain) - min(plain) if plain else 0
    if not 0 < extent < math.inf:
        return list(plain)
    digits = 6 - math.floor(math.log10(extent))
    return [round(value, digits) for value in plain]
