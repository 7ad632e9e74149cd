"""Data for plots. A large run is binned, so that a plot costs the same at any size."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import polars as pl

from evalbook.analysis import slicing
from evalbook.scoring import density
from evalbook.scoring.density import Axis
from evalbook.scoring.pairs import Codes, Floats
from evalbook.services import cache, references
from evalbook.services.alignment import Aligned
from evalbook.services.columns import Columns
from evalbook.services.scope import Document, Scope
from evalbook.services.study import matching

_MOST_POINTS = 1500
_GRID = 72
_TREND_POINTS = {"time": 400, "number": 75}
_MOST_CATEGORIES = 30
_TAIL = 0.005


def scatter(
    scope: Scope, reference: str, x: str = "actual", y: str = "predicted", where: str | None = None
) -> Document:
    def compute(columns: Columns, rows: Codes | None) -> Document:
        (across, x_axis), (up, y_axis) = (_coordinates(columns, field, rows) for field in (x, y))
        across, up = _complete([across, up])
        n = len(across)
        counts: Codes = np.ones(min(n, _MOST_POINTS), dtype=np.int64)
        if n > _MOST_POINTS:
            shown, counts = density.thin(across, up, _GRID)
            across, up = across[shown], up[shown]
        points = {"x": _rounded(across), "y": _rounded(up), "count": counts.tolist()}
        return {"n": n, "binned": n > _MOST_POINTS, "x_axis": x_axis, "y_axis": y_axis, **points}

    return _of_run(scope, reference, ["scatter", x, y], where, compute)


def histogram(scope: Scope, reference: str, x: str = "error", where: str | None = None) -> Document:
    """Far tails would squeeze the rest into one bar, so they are counted apart, with their extremes."""

    def compute(columns: Columns, rows: Codes | None) -> Document:
        values, axis = _coordinates(columns, x, rows)
        (values,) = _complete([values])
        document: Document = {
            "n": len(values),
            "x_axis": axis,
            "edges": [],
            "count": [],
            "below": 0,
            "above": 0,
        }
        if not len(values):
            return document | {"min": None, "max": None}
        least, most = low, high = float(values.min()), float(values.max())
        if len(values) > 200:
            inner: Any = pl.Series(values).quantile([_TAIL, 1 - _TAIL])
            margin = (inner[1] - inner[0]) / 4 or math.inf
            low, high = max(low, inner[0] - margin), min(high, inner[1] + margin)
        bins = Axis(low, high, min(60, math.ceil(2 * len(values) ** (1 / 3) + 1)) if low < high else 1)
        counts = density.totals(bins, values).astype(np.int64)
        below, above = int((values < low).sum()), int((values > high).sum())
        counts[0] -= below
        counts[-1] -= above
        document |= {
            "edges": _rounded(bins.edges()),
            "count": counts.tolist(),
            "below": below,
            "above": above,
        }
        return document | {"min": least, "max": most}

    return _of_run(scope, reference, ["histogram", x], where, compute)


def trend(scope: Scope, reference: str, x: str | None = None, where: str | None = None) -> Document:
    def compute(columns: Columns, rows: Codes | None) -> Document:
        lines = {role: columns.floats(getattr(columns.roles, role)) for role in ("actual", "predicted")}
        return _trend(columns, x, rows, lines)

    return _of_run(scope, reference, ["trend", x], where, compute)


def compare_trend(
    scope: Scope, a: str, b: str, x: str | None = None, where: str | None = None, rows: str = "all"
) -> Document:
    both = [references.finished(scope, reference) for reference in (a, b)]

    def compute() -> Document:
        aligned = Aligned(
            Columns(scope.database, both[0]), Columns(scope.database, both[1]), rows == "shared"
        )
        of_a, of_b = aligned.pairs()
        lines = {"actual": of_a.actual, "a": of_a.predicted, "b": of_b.predicted}
        return _trend(aligned, x, matching(aligned, where), lines)

    return dict(cache.cached(scope.database, both, ["trend", x, where, rows], compute))


def _of_run(
    scope: Scope,
    reference: str,
    asked: Any,
    where: str | None,
    compute: Callable[[Columns, Codes | None], Document],
) -> Document:
    run = references.finished(scope, reference)

    def answer() -> Document:
        columns = Columns(scope.database, run)
        return compute(columns, matching(columns, where))

    return dict(cache.cached(scope.database, [run], [asked, where], answer))


def _trend(
    source: Columns | Aligned, x: str | None, rows: Codes | None, lines: Mapping[str, Floats]
) -> Document:
    """The mean of each line at each value of x, or in each bin, with the range of the actuals there."""
    across, axis = _coordinates(source, x or source.roles.time, rows)
    across, *values = _complete([across, *(line if rows is None else line[rows] for line in lines.values())])
    most = _TREND_POINTS.get(axis["kind"] if axis["field"] != "row" else "time", _MOST_CATEGORIES + 1)
    distinct = np.unique(across[: 100 * most])
    few = len(distinct) <= most and len(distinct := pl.Series(across).unique().sort().to_numpy()) <= most
    size = len(distinct) if few else most * 2 // 3
    codes = np.searchsorted(distinct, across) if few else Axis.covering(across, size).bin(across)
    counts = np.bincount(codes, minlength=size)
    low, high = np.full(size, np.inf), np.full(size, -np.inf)
    np.minimum.at(low, codes, values[0])
    np.maximum.at(high, codes, values[0])
    used = counts > 0
    means = {
        name: _rounded(np.bincount(codes, line, size)[used] / counts[used])
        for name, line in zip(["x", *lines], [across, *values], strict=True)
    }
    extent = {"low": _rounded(low[used]), "high": _rounded(high[used]), "count": counts[used].tolist()}
    return {"n": len(across), "binned": bool((counts > 1).any()), "x_axis": axis, **means, **extent}


def _coordinates(source: Columns | Aligned, field: str | None, rows: Codes | None) -> tuple[Floats, Document]:
    """A field as numbers, and what they stand for. Without a field, the row numbers."""
    if not field:
        return (np.arange(source.n) if rows is None else rows) + np.float64(1), {
            "field": "row",
            "kind": "number",
        }
    column = source.field(field) if rows is None else source.field(field).gather(rows)
    axis: Document = {"field": column.name, "kind": "number"}
    if column.dtype.is_temporal():
        column, axis["kind"] = column.dt.epoch("ms"), "time"
    if column.dtype.is_numeric():
        return column.cast(pl.Float64).to_numpy(), axis
    levels = slicing.by_value(column)
    kept = np.sort(np.argsort(-levels.grouping.counts(), kind="stable")[:_MOST_CATEGORIES])
    place = np.full(levels.grouping.count, float(len(kept)))
    place[kept] = np.arange(len(kept))
    names = [
        "(missing)" if (label := levels.label(code)) is None else str(label)[:80] for code in kept.tolist()
    ]
    names += ["(others)"] * (levels.grouping.count > len(kept))
    return place[levels.grouping.codes], axis | {"kind": "category", "categories": names}


def _complete(columns: list[Floats]) -> list[Floats]:
    present = np.logical_and.reduce([np.isfinite(column) for column in columns])
    return columns if present.all() else [column[present] for column in columns]


def _rounded(values: Floats) -> list[float]:
    """To a millionth of their range, which no screen can show, to keep replies small."""
    plain: list[float] = values.tolist()
    extent = max(plain) - min(plain) if plain else 0
    if not 0 < extent < math.inf:
        return plain
    digits = 6 - math.floor(math.log10(extent))
    return [round(value, digits) for value in plain]
