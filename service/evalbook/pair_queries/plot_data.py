"""Shrinks columns to what a plot can show."""

import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import polars as pl

from evalbook.domain.plots import Axis, Histogram, Line, Scatter, Trend
from evalbook.metrics.pairs import Pairs
from evalbook.metrics.partition import Partition
from evalbook.out_of_core import chunked, groupings
from evalbook.out_of_core.chunked import Array, Floats, Subset, materialised, picked
from evalbook.out_of_core.groupings import Codes, Grouping
from evalbook.pair_queries import binning, slicing
from evalbook.pair_queries.columns import ColumnSource
from evalbook.pair_queries.selection import matching

_MOST_POINTS = 1500
_GRID = 72
_MOST_CATEGORIES = 30
_MOST_TIMES = 400
_TREND_POINTS = {"time": _MOST_TIMES, "number": 75, "category": _MOST_TIMES}
_TAIL = 0.005
_SAMPLE = 100_000  # Enough rows to tell where the tails begin. All rows are counted.
_MONTH_FORMATS = ("%Y-%m", "%Y/%m", "%m/%Y", "%b %Y", "%B %Y", "%b-%Y", "%Y-%m-%d")


def scatter(source: ColumnSource, x: str, y: str, where: str | None) -> Scatter:
    rows = matching(source, where)
    across, x_axis = _coordinates(source, x, rows)
    up, y_axis = _coordinates(source, y, rows)
    placed = _complete([across, up])
    across, up = picked(across, placed), picked(up, placed)
    n = len(across)
    counts: Codes = np.ones(min(n, _MOST_POINTS), dtype=np.int64)
    if n > _MOST_POINTS:
        shown, counts = binning.thin(across, up, _GRID)
        across, up = chunked.take(across, shown), chunked.take(up, shown)
    return Scatter(n, x_axis, counts.tolist(), n > _MOST_POINTS, y_axis, _rounded(across[:]), _rounded(up[:]))


def histogram(source: ColumnSource, x: str, where: str | None) -> Histogram:
    """Far tails would squeeze the rest into one bar, so they are counted apart, with their extremes."""
    values, axis = _coordinates(source, x, matching(source, where))
    values = picked(values, _complete([values]))
    if not len(values):
        return Histogram(0, axis, count=[], edges=[])
    whole = binning.EqualBins.covering(values, 1)
    least, most = low, high = whole.low, whole.high
    if len(values) > 200:
        sample = (
            values[:]
            if len(values) <= _SAMPLE
            else chunked.take(values, chunked.evenly_spread(len(values), _SAMPLE))
        )
        inner_low, inner_high = np.array(pl.Series(sample).quantile([_TAIL, 1 - _TAIL])).tolist()
        margin = (inner_high - inner_low) / 4 or math.inf
        low, high = max(low, inner_low - margin), min(high, inner_high + margin)
    bars = min(60, math.ceil(2 * len(values) ** (1 / 3) + 1)) if low < high else 1
    bins = binning.EqualBins(low, high, bars)
    counts = bins.grouping(values).counts()
    below, above = np.sum(
        list(chunked.each(lambda own: [(own < low).sum(), (own > high).sum()], values)), axis=0
    ).tolist()
    counts[0] -= below
    counts[-1] -= above
    return Histogram(len(values), axis, counts.tolist(), _rounded(bins.edges()), below, above, least, most)


def trend(source: ColumnSource, x: str | None, where: str | None, runs: Mapping[str, Pairs]) -> Trend:
    """A line for each of the runs, which share their actuals and weights."""
    weight = next(iter(runs.values())).weight
    scored = Partition(source.n, weight, rows=matching(source, where))
    rows = scored.rows
    if weight is not None:
        weight = chunked.mapped(lambda own: own / scored.weight_unit, weight)
    across, axis = _coordinates(source, x or source.roles.time, rows)
    placed = _complete([across])
    across = picked(across, placed)
    actual = next(iter(runs.values())).actual
    points = _points(across, _TREND_POINTS["time" if axis.field == "row" else axis.kind])
    counts = points.counts()
    low, high = np.full(points.count, np.inf), np.full(points.count, -np.inf)
    for codes, own in chunked.each(lambda *read: read, points.codes, picked(picked(actual, rows), placed)):
        np.minimum.at(low, codes, own)
        np.maximum.at(high, codes, own)
    used = counts > 0

    def sums(column: Array) -> Floats:
        return points.sums(picked(picked(column, rows), placed))[used]

    totals = counts[used] if weight is None else sums(weight)

    def means(line: Array) -> Line:
        return _rounded(sums(line if weight is None else chunked.mapped(np.multiply, line, weight)) / totals)

    return Trend(
        n=len(across),
        x_axis=axis,
        count=counts[used].tolist(),
        binned=bool((counts > 1).any()),
        x=_rounded(points.sums(across)[used] / counts[used]),
        low=_rounded(low[used]),
        high=_rounded(high[used]),
        lines={"actual": means(actual), **{name: means(run.predicted) for name, run in runs.items()}},
        quantiles={
            name: {str(level): means(line) for level, line in run.quantiles.items()}
            for name, run in runs.items()
            if run.quantiles
        },
    )


def _points(across: Array, most: int) -> Grouping:
    """Each row's point: one for each value of x if those are few, or else bins."""
    if len(np.unique(across[: 100 * most])) <= most:  # A quick look rules out most columns.
        distinct = groupings.distinct(
            chunked.each(lambda own: pl.Series(own).unique(), across), most + 1
        ).to_numpy()
        if len(distinct) <= most:
            codes = chunked.mapped(lambda own: np.asarray(np.searchsorted(distinct, own), np.uint16), across)
            return Grouping(materialised(codes), len(distinct))
    bins = binning.EqualBins.covering(across, most * 2 // 3).grouping(across)
    return Grouping(materialised(bins.codes), bins.count)


def _coordinates(source: ColumnSource, field: str | None, rows: Subset | None) -> tuple[Array, Axis]:
    """A field as numbers, and what they stand for. Without a field, the row numbers."""
    if not field:
        numbers = picked(chunked.numbered(source.n, 1), rows)
        return chunked.mapped(lambda own: own.astype(np.float64), numbers), Axis("row", "number")
    column = picked(source.field(field), rows)
    name, dtype = source.find(field), column[:0].dtype
    if dtype.is_temporal():
        return materialised(
            chunked.mapped(lambda own: own.dt.epoch("ms").cast(pl.Float64).to_numpy(), column)
        ), Axis(name, "time")
    if dtype.is_numeric():
        return materialised(chunked.mapped(lambda own: own.cast(pl.Float64).to_numpy(), column)), Axis(
            name, "number"
        )
    levels = slicing.by_value(column)
    if dtype == pl.String and (times := _as_times(levels.values)):
        return levels.grouping.lookup(np.array([*times, math.nan])), Axis(name, "time")
    if name == source.roles.time:
        # Every period keeps its place, since pooling the rare ones would draw a jump.
        step = math.ceil(levels.grouping.count / _MOST_TIMES) or 1
        names = [_name(levels.label(code)) for code in range(0, levels.grouping.count, step)]
        return levels.grouping.lookup(np.arange(float(levels.grouping.count)) // step), Axis(
            name, "category", names
        )
    common = np.sort(np.argsort(-levels.grouping.counts(), kind="stable")[:_MOST_CATEGORIES])
    place = np.full(levels.grouping.count, float(len(common)))
    place[common] = np.arange(len(common))
    names = [_name(levels.label(code)) for code in common.tolist()]
    if levels.grouping.count > len(common):
        names.append("(others)")
    return levels.grouping.lookup(place), Axis(name, "category", names)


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


def _complete(columns: list[Array]) -> Subset | None:
    """The rows in which all the columns are finite."""
    present = Subset(chunked.mapped(lambda *own: np.logical_and.reduce([*map(np.isfinite, own)]), *columns))
    return None if len(present) == len(columns[0]) else present


def _rounded(values: Floats) -> Line:
    """To a millionth of their range, which no screen can show, to keep replies small."""
    plain: list[float] = values.tolist()
    extent = max(plain) - min(plain) if plain else 0
    if not 0 < extent < math.inf:
        return list(plain)
    digits = 6 - math.floor(math.log10(extent))
    return [round(value, digits) for value in plain]
