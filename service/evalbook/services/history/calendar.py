"""Puts rows into calendar periods, and scores each period from its rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from statistics import median
from typing import Any

import numpy as np
import polars as pl

from evalbook.domain.evaluation import Interval
from evalbook.domain.history import Every, Timeline
from evalbook.domain.questions import MetricsQuestion
from evalbook.domain.run import DailySums
from evalbook.errors import quoted
from evalbook.metrics.registry import Metric
from evalbook.out_of_core import chunked, groupings
from evalbook.out_of_core.chunked import Field, Subset, materialised, narrowed, picked
from evalbook.out_of_core.groupings import Grouping, code_type
from evalbook.pair_queries import clocks, pooling, row_times, slicing
from evalbook.pair_queries.columns import Columns, ColumnSource
from evalbook.pair_queries.selection import matching
from evalbook.protocol import limits
from evalbook.services.history import profiles, summed
from evalbook.services.inspect.scores import ScoredSet, finite, finite_interval
from evalbook.statistics import inference
from evalbook.statistics.signals import Profile
from evalbook.wording import counted

_LENGTHS = {"day": "1d", "week": "1w", "month": "1mo", "quarter": "1q"}
FEWEST_TERMS = 4  # The seven dates of a week would get one, and with it an interval too wide to use.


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
class Counts:
    """How many of a run's rows fall into each period and slice, by the times in a `column`."""

    column: str | None
    cells: list[Cell]


def first_days(times: pl.Series, timeline: Timeline) -> pl.Series:
    """The period that each time lies in."""
    return clocks.local(times, timeline.zone).dt.date().dt.truncate(_LENGTHS[timeline.every or "day"])


def period_of(day: date, every: Every | None) -> date:
    if every == "week":
        return day - timedelta(day.weekday())
    if every == "quarter":
        return date(day.year, day.month - (day.month - 1) % 3, 1)
    return day.replace(day=1) if every == "month" else day


def unfinished(days: Iterable[date], every: Every | None) -> date | None:
    """The newest period, if its rows stop earlier in it than is usual. A late feed has yet to fill it."""
    last_days = {period_of(day, every): day for day in sorted(days)}
    reaches = [(day - period).days for period, day in last_days.items()][-5:]
    return max(last_days) if len(reaches) > 1 and reaches[-1] < 0.9 * median(reaches[:-1]) else None


def count_days(daily: DailySums, every: Every | None) -> Counts:
    cells: dict[date | None, Cell] = {}
    for day, n, pending in zip(daily.days, daily.n, daily.pending, strict=True):
        if n or pending:
            period = day and period_of(day, every)
            cell = cells.setdefault(period, Cell(period, None, None, 0))
            cell.n += n
            cell.pending += pending
    return Counts(daily.column, list(cells.values()))


def count_slices(whole: Columns, rows: Subset | None, timeline: Timeline, *, has_pending: bool) -> Counts:
    name, times = _times(whole)
    slices = _sliced(whole, _periods(times, whole.n, timeline, None), timeline)
    grouping = slices.grouping.take(rows)
    counts = grouping.counts()
    check_points(int(np.count_nonzero(counts)))
    pending = np.zeros(len(counts))
    if has_pending:
        pending = grouping.sums(picked(chunked.mapped(np.isnan, whole.numbers(whole.roles.actual)), rows))
    cells = [
        _cell(slices, index, int(counts[index] - pending[index]), int(pending[index]))
        for index in np.flatnonzero(counts).tolist()
    ]
    return Counts(name, cells)


def why_gaps_matter(counts: Counts) -> str | None:
    """A run that goes on for several periods has no time of its own to give to the rows that lack one."""
    lacking = sum(cell.n + cell.pending for cell in counts.cells if cell.period is None)
    if not lacking or len({cell.period for cell in counts.cells if cell.period}) <= 2:
        return None
    return (
        f"column {quoted(counts.column)} is empty in {counted(lacking, 'row')}, which `where` can leave out"
    )


def check_points(count: int) -> None:
    fix = "Choose a longer `every` or a coarser `by`, or keep to fewer with `name` or `where`."
    limits.HISTORY_POINTS.enforce(count, "points in a history", fix)


def score(
    runs: Sequence[Columns],
    periods: slicing.Levels,
    wanted: Sequence[date],
    timeline: Timeline,
    question: MetricsQuestion,
    metric: Metric,
) -> list[Cell]:
    """The wanted periods, from the rows of these runs, one run after another."""
    scored = ScoredSet([[run] for run in runs], question)
    selection = scored.selection
    slices, rows = _sliced(selection.source, periods, timeline), selection.rows
    is_wanted = periods.values.is_in(wanted).to_numpy()
    if not is_wanted.all():
        rows = narrowed(rows, periods.grouping.lookup(is_wanted))
    return _scored_cells(scored, slices, rows, metric)


def score_totals(
    table: Columns, periods: slicing.Levels, timeline: Timeline, question: MetricsQuestion, metric: Metric
) -> list[Cell]:
    """Each period and slice, from the totals of its own rows. `periods` covers the pending rows too."""
    slices = _sliced(table.whole, periods, timeline)
    codes, count = slices.grouping.codes, slices.grouping.count
    cells = []
    if table.n:
        scored, own = summed.scored([summed.with_points(table, codes)], question)
        if len(own):
            of_totals = replace(slices, grouping=Grouping(own[:].astype(code_type(count)), count))
            cells = _scored_cells(scored, of_totals, scored.selection.rows, metric)
    if table.pending:
        waiting = summed.pending(table.whole, codes, question)
        cells += [_cell(slices, index, 0, pending) for index, pending in waiting.items()]
    return cells


def _scored_cells(
    scored: ScoredSet, slices: slicing.Slices, rows: Subset | None, metric: Metric
) -> list[Cell]:
    selection = scored.selection
    partition = selection.partition(
        scored.weight, slices.grouping if slices.grouping.count > 1 else None, rows
    )
    scores, ends = inference.intervals(
        scored.scorer(partition),
        [metric],
        selection.estimator(partition, FEWEST_TERMS, folds=False),
        selection.question.uncertainty.alpha,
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


def profiled(
    runs: Sequence[Columns],
    periods: slicing.Levels,
    timeline: Timeline,
    where: str | None,
    cuts: profiles.Edges,
) -> list[tuple[date | None, str | None, Profile]]:
    """Each period and slice of these runs' rows, with its profile."""
    source = pooling.pooled(runs)
    slices = _sliced(source, periods, timeline)
    found = profiles.read(source, matching(source, where), slices.grouping, cuts, periods.grouping.count)
    cells = [(_cell(slices, index, each.n), each) for index, each in enumerate(found) if each.n]
    return [(cell.period, cell.where, profile) for cell, profile in cells]


def periods_of(
    runs: Sequence[Columns], defaults: Sequence[tuple[date, bool]], timeline: Timeline
) -> slicing.Levels:
    """The period of every pooled row.

    `defaults` has for each run the period of its rows that have no time, and whether to read any times.
    """
    each = [
        _periods(_times(run)[1] if reads_times else None, run.n, timeline, period)
        for run, (period, reads_times) in zip(runs, defaults, strict=True)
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
