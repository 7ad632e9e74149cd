"""Puts rows into calendar periods, and scores each period."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from evalbook.domain.evaluation import Interval
from evalbook.domain.history import Timeline
from evalbook.domain.questions import MetricsQuestion
from evalbook.errors import quoted
from evalbook.metrics.registry import Metric
from evalbook.out_of_core import chunked, groupings, hashing
from evalbook.out_of_core.chunked import Field, materialised, narrowed, picked
from evalbook.out_of_core.groupings import Grouping, code_type
from evalbook.pair_queries import clocks, row_times, slicing
from evalbook.pair_queries.columns import Columns, ColumnSource
from evalbook.pair_queries.selection import matching
from evalbook.protocol import limits
from evalbook.services.inspect.scores import ScoredSet, TestSets, finite, finite_interval
from evalbook.statistics import inference
from evalbook.wording import counted

_LENGTHS = {"day": "1d", "week": "1w", "month": "1mo", "quarter": "1q"}
_FEWEST_TERMS = 4  # The seven dates of a week would get one, and with it an interval too wide to use.


@dataclass
class Cell:
    """The rows of one period, and with `by` of one value of that column.

    `period` is None for rows that have no time of their own, and go by their run's.
    """

    period: date | None
    slice: Any
    where: str | None
    n: int
    pending: int = 0
    value: float | None = None
    interval: Interval | None = None


@dataclass
class Outline:
    """Where a run's rows fall. `times` stands for their ids and times together, in any order."""

    column: str | None
    times: int
    cells: list[Cell]
    unusable: str | None = None  # What is wrong with the times of rows that go by their run's.


class Placing(NamedTuple):
    """The period of a run's rows that have no time. With `holds_all`, that of all its rows."""

    period: date | None
    holds_all: bool = False


def first_days(times: pl.Series, timeline: Timeline) -> pl.Series:
    """The period that each time lies in."""
    return clocks.local(times, timeline.zone).dt.date().dt.truncate(_LENGTHS[timeline.every or "day"])


def outline(columns: Columns, timeline: Timeline, where: str | None, *, has_pending: bool) -> Outline:
    """`columns` holds the pending rows too."""
    name, times = _times(columns)
    rows = matching(columns, where)
    periods = _periods(times, columns.n, timeline, None)
    slices = _sliced(columns, periods, timeline)
    grouping = slices.grouping.take(rows)
    counts = grouping.counts()
    check_points(int(np.count_nonzero(counts)))
    pending = np.zeros(len(counts))
    if has_pending:
        pending = grouping.sums(picked(chunked.mapped(np.isnan, columns.numbers(columns.roles.actual)), rows))
    cells = [
        _cell(slices, index, int(counts[index] - pending[index]), int(pending[index]))
        for index in np.flatnonzero(counts).tolist()
    ]
    unusable = (
        _why_gaps_matter(name, cells) if name else row_times.why_unusable(columns, timeline.every or "day")
    )
    keys = [columns.keys(columns.roles.key)] if columns.roles.id else []
    if times is not None:
        moments = chunked.mapped(lambda own: own.dt.epoch("us").fill_null(0).to_numpy(), times)
        keys.append(chunked.mapped(hashing.moment_keys, moments))
    if not keys:
        return Outline(name, 0, cells, unusable)
    hashes = chunked.mapped(lambda *own: hashing.mix(hashing.combine_keys(own).copy()), *keys)
    return Outline(name, hashing.total(hashes), cells, unusable)


def _why_gaps_matter(name: str, cells: Sequence[Cell]) -> str | None:
    """A run that goes on for several periods has no time of its own to give to the rows that lack one."""
    lacking = sum(cell.n + cell.pending for cell in cells if cell.period is None)
    if not lacking or len({cell.period for cell in cells if cell.period}) <= 2:
        return None
    return f"column {quoted(name)} is empty in {counted(lacking, 'row')}, which `where` can leave out"


def check_points(count: int) -> None:
    fix = "Choose a longer `every` or a coarser `by`, or keep to fewer with `name` or `where`."
    limits.HISTORY_POINTS.enforce(count, "points in a history", fix)


def score(
    test_sets: TestSets,
    placings: Sequence[Placing],
    wanted: Sequence[date],
    timeline: Timeline,
    question: MetricsQuestion,
    metric: Metric,
) -> list[Cell]:
    """The wanted periods of these runs. There is a placing for each test set."""
    scored = ScoredSet(test_sets, question)
    selection = scored.selection
    periods = periods_of(test_sets, placings, timeline)
    slices, rows = _sliced(selection.source, periods, timeline), selection.rows
    is_wanted = periods.values.is_in(wanted).to_numpy()
    if not is_wanted.all():
        rows = narrowed(rows, periods.grouping.lookup(is_wanted))
    partition = selection.partition(
        scored.weight, slices.grouping if slices.grouping.count > 1 else None, rows
    )
    scores, ends = inference.intervals(
        scored.scorer(partition),
        [metric],
        # Rows that have times show their own swings, and where one run ends and the next begins is chance.
        selection.estimator(
            partition, _FEWEST_TERMS, folds=not all(row_times.find(runs[0]) for runs in test_sets)
        ),
        question.uncertainty.alpha,
        cells_are_sampled=selection.cells_are_sampled,
    )
    counts, cells = slices.grouping.counts(rows), []
    for index in np.flatnonzero(counts).tolist():
        cell = _cell(slices, index, int(counts[index]))
        cell.value = finite(scores[metric.name].values[index])
        if metric.name in ends:
            cell.interval = finite_interval(*(end[index] for end in ends[metric.name]))
        cells.append(cell)
    return cells


def periods_of(test_sets: TestSets, placings: Sequence[Placing], timeline: Timeline) -> slicing.Levels:
    """The period of every pooled row."""
    each = [
        _periods(None if own.holds_all else _times(runs[0])[1], runs[0].n, timeline, own.period)
        for runs, own in zip(test_sets, placings, strict=True)
    ]
    values = pl.concat([levels.values for levels in each]).unique().sort()
    places = [
        values.search_sorted(levels.values).to_numpy().astype(code_type(len(values))) for levels in each
    ]
    codes = materialised(
        chunked.joined([levels.grouping.lookup(place) for place, levels in zip(places, each, strict=True)])
    )
    return slicing.Levels("period", Grouping(codes, len(values)), values)


def _times(columns: Columns) -> tuple[str | None, Field | None]:
    """With their column's name. Those of one stretch are decoded once, since they are read several times."""
    found = row_times.find(columns)
    if found is None:
        return None, None
    name, times = found
    return name, times[:] if columns.n <= chunked.CHUNK_LENGTH else times


def _periods(times: Field | None, n: int, timeline: Timeline, otherwise: date | None) -> slicing.Levels:
    usual = pl.Series([otherwise], dtype=pl.Date)
    days: Field = usual
    if times is not None:
        if timeline.zone != "UTC":
            times = slicing.as_dates_if_midnight(times)
        ends = first_days(slicing.extremes(times), timeline).fill_null(usual)
        # Most runs lie within one period, which spares converting every time.
        is_one = ends.n_unique() == 1
        days = (
            ends.head(1)
            if is_one
            else chunked.mapped(lambda own: first_days(own, timeline).fill_null(usual), times)
        )
    if len(days) == 1:
        return slicing.Levels("period", groupings.single(n), days[:].drop_nulls())
    levels = slicing.by_value(days)
    limits.PERIODS.enforce(levels.grouping.count, "periods in a history", "Choose a longer `every`.")
    return levels


def _sliced(source: ColumnSource, periods: slicing.Levels, timeline: Timeline) -> slicing.Slices:
    if not timeline.by:
        return slicing.crossed([periods])
    values = slicing.by_value(source.field(timeline.by))
    limits.HISTORY_SLICES.enforce(values.grouping.count, "values of `by`", "Choose a coarser column.")
    return slicing.crossed([periods, values])


def _cell(slices: slicing.Slices, index: int, n: int, pending: int = 0) -> Cell:
    period, *by = [
        (levels, int(codes[index])) for levels, codes in zip(slices.levels, slices.codes, strict=True)
    ]
    cell = Cell(period[0].label(period[1]), None, None, n, pending)
    for levels, code in by:
        cell.slice, cell.where = levels.label(code), levels.where(code, code)
    return cell
