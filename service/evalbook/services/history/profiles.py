"""Reads the pairs of each point of a history for the signals that show a fault sooner than its metric."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from evalbook.domain.run import RunHandle
from evalbook.formats.kinds import MOMENTS, NUMBERS
from evalbook.out_of_core import chunked, groupings
from evalbook.out_of_core.chunked import Subset, picked
from evalbook.out_of_core.groupings import Grouping
from evalbook.pair_queries.columns import ColumnSource
from evalbook.services.cache import Subject, cached, cached_each
from evalbook.services.caller import Caller
from evalbook.services.stored_columns import StoredColumns
from evalbook.statistics import signals
from evalbook.statistics.signals import Profile

Edges = dict[str, list[float]]  # Where each column of numbers is cut into ranges.

MOST_READ = 40_000  # Rows of a period, as far as leaving out whole runs allows.

_SAMPLE = 5000  # Rows of a period.
_LARGEST_SAMPLE = 500_000
_MOST_COLUMNS = 12
_RANGES = 12
_MOST_VALUES = 30  # The commonest of a column in one point.
_ENOUGH_ROWS = 200  # To tell a column's ranges.


def edges(caller: Caller, runs: Sequence[RunHandle]) -> Edges:
    """Those of the oldest run that is large enough, so that all points have the same slices."""
    run = max(runs, key=lambda run: min(run.n, _ENOUGH_ROWS))

    def compute() -> Edges:
        columns, found = StoredColumns.by_seq(caller.database, run.seq, run.content), {}
        rows = chunked.evenly_spread(columns.n, min(columns.n, _SAMPLE))
        for name in _features(columns):
            if columns.kinds[name] in NUMBERS:
                values = chunked.take(columns.field(name), rows).cast(pl.Float64).to_numpy()
                if len(np.unique(values := values[np.isfinite(values)])) > _RANGES:
                    shares = np.arange(1, _RANGES) / _RANGES
                    found[name] = np.unique(np.quantile(values, shares, method="lower")).tolist()
        return found

    return cached(caller, [run], "edges", Edges, compute)


def of_runs(caller: Caller, line: Sequence[RunHandle], wanted: Sequence[RunHandle]) -> list[Profile]:
    """Of some runs of a line, each as one point."""
    cuts = edges(caller, line)

    def compute(about: Subject) -> Profile:
        columns = StoredColumns.by_seq(caller.database, about[0].seq, about[0].content)
        return read(columns, None, groupings.single(columns.n), cuts)[0]

    return cached_each(caller, [[run] for run in wanted], ["profile", cuts], Profile, compute)


@np.errstate(all="ignore")
def read(
    source: ColumnSource, rows: Subset | None, points: Grouping, cuts: Edges, periods: int = 1
) -> list[Profile]:
    """One for each of the `points`, which make up so many periods."""
    errors = picked(chunked.mapped(lambda own: own.to_numpy(), source.field("abs_error")), rows)
    errors, own = chunked.materialised(errors), points.take(rows)
    # A sample would miss the one bad row, so this reads them all.
    trust = signals.trust(own.sums(), own.sums(errors), own.sums(chunked.mapped(np.square, errors)))
    sample = chunked.sampled(rows, source.n, min(_SAMPLE * periods, _LARGEST_SAMPLE))
    places = np.arange(source.n) if sample is None else sample.rows[:].astype(np.intp)
    codes = chunked.take(points.codes, places).astype(np.intp)
    order = np.argsort(codes, kind="stable")
    places, codes = places[order], codes[order]
    actual, predicted = (
        chunked.take(source.field(name), places).cast(pl.Float64).to_numpy()
        for name in ("actual", "predicted")
    )
    absolute = np.abs(predicted - actual)
    sizes, totals = (np.bincount(codes, each, points.count) for each in (None, absolute))
    found = signals.of_pairs(actual, predicted, codes, points.count)
    # Errors too large to add up give no signal.
    profiles = [
        Profile(int(n), total, share, values) if np.isfinite(total) else Profile()
        for n, total, share, values in zip(
            sizes, totals.tolist(), trust.tolist(), found.tolist(), strict=True
        )
    ]
    frame = pl.DataFrame({"point": codes, "error": absolute})
    for name, values in _slices(source, places, cuts):
        sums = frame.with_columns(value=values).group_by("point", "value").agg(pl.len(), pl.sum("error"))
        sums = sums.filter(pl.col("len") >= signals.FEWEST_ROWS, pl.col("error").is_finite())
        commonest = sums.sort("len", "value", descending=True).group_by("point").head(_MOST_VALUES)
        for point, value, n, total in commonest.iter_rows():
            profiles[point].slices[f"{name}={value}"] = n, total
    return profiles


def _features(source: ColumnSource) -> list[str]:
    roles = source.roles
    barred = {"actual", *roles.scored, *roles.scales, roles.time, *(roles.id if len(roles.id) == 1 else ())}
    names = [name for name, kind in source.kinds.items() if name not in barred and kind not in MOMENTS]
    return names[:_MOST_COLUMNS]


def _slices(source: ColumnSource, places: np.ndarray, cuts: Edges) -> Iterator[tuple[str, pl.Series]]:
    """Each row's slice of each feature, and of the time of day unless a feature has that."""
    for name in _features(source):
        values = chunked.take(source.field(name), places)
        if name in cuts and values.dtype.is_numeric():
            numbers = values.cast(pl.Float64).to_numpy()
            values = pl.Series(np.where(np.isnan(numbers), -1, np.searchsorted(cuts[name], numbers)))
        yield name, values
    clocks = [name for name, kind in source.kinds.items() if kind in MOMENTS and kind != "date"]
    if clocks and "hour" not in source.kinds:
        yield "hour", chunked.take(source.field(clocks[0]), places).dt.hour() // (24 // _RANGES)
