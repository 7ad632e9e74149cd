"""A history by calendar period: the rows of `name@all`, from the runs' daily sums wherever they suffice.

What must be read from rows is cached for each run or period, so a new day costs only its own period.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from itertools import chain
from statistics import median
from typing import Any

import numpy as np
import polars as pl

from evalbook import times
from evalbook.domain.history import Explanation, Period, Series, Timeline
from evalbook.domain.models import ModelSettings
from evalbook.domain.questions import MetricsQuestion
from evalbook.domain.run import DailySums, Run
from evalbook.errors import Conflict, Invalid, NotFound, quoted
from evalbook.expressions import grammar
from evalbook.expressions.tree import fields_of
from evalbook.out_of_core import chunked
from evalbook.out_of_core.chunked import FEW_ROWS, Subset, picked
from evalbook.pair_queries import row_times, slicing
from evalbook.pair_queries.columns import Columns
from evalbook.pair_queries.selection import matching
from evalbook.protocol import limits
from evalbook.services import daily_sums
from evalbook.services.cache import Answer, cached_each
from evalbook.services.caller import Caller
from evalbook.services.history import (
    calendar,
    causes,
    changes,
    deciding,
    degradation,
    labelled,
    profiles,
    pruned_runs,
    summed,
    totals,
)
from evalbook.services.history.calendar import Cell, Counts
from evalbook.services.history.labelled import LabelledColumns
from evalbook.services.history.pruned_runs import PrunedRun
from evalbook.services.history.totals import Totals
from evalbook.services.inspect.scores import ScoredSet, summed_terms
from evalbook.services.models import table
from evalbook.services.models.replacement import CurrentRows
from evalbook.statistics.signals import Profile

_UPLOAD_MICROSECONDS = 3600 * 10**6  # An `evaluated_at` this near to the upload was left to its default.
_DAY = timedelta(1)


@dataclass(eq=False)
class RunPart:
    """The rows that a run gives to a history. Those without a time go by its `day` and `period`."""

    run: Run
    rows: CurrentRows
    day: date
    period: date
    added: dict[str, pl.Series]  # Its labels and time, as far as the question names them.
    counts: Counts | None = None  # None if it lacks a column that the question names.
    daily: DailySums | None = None
    periods: set[date] = field(default_factory=set)  # Those in which some rows have actuals.

    @property
    def has_pairs(self) -> bool:
        return not isinstance(self.run, PrunedRun)

    @property
    def cells(self) -> list[Cell]:
        return self.counts.cells if self.counts else []

    @property
    def all_periods(self) -> set[date]:
        """Also those in which all its rows are pending."""
        return {cell.period or self.period for cell in self.cells}

    @property
    def days(self) -> list[date]:
        """Those on which it has rows. They are not known with `by`."""
        if not self.daily:
            return []
        counts = zip(self.daily.days, self.daily.n, self.daily.pending, strict=True)
        return [day or self.day for day, n, pending in counts if n or pending]

    @property
    def identity(self) -> list[Any]:
        """What a cache key needs beside the run's content."""
        return [self.rows.digest, {name: each.to_list() for name, each in self.added.items()}]

    @property
    def default(self) -> tuple[date, bool]:
        """The period of rows whose time is not known, and whether times need to be read at all."""
        return (min(self.periods), False) if len(self.periods) == 1 else (self.period, True)


class _Size:
    """Refuses a history as soon as it is too large. Any page needs all the points, to judge its series."""

    def __init__(self) -> None:
        self._counted: set[RunPart] = set()
        self._points: set[tuple[Any, ...]] = set()
        self._cells = 0

    def add(self, part: RunPart, counts: Counts) -> Counts:
        if part not in self._counted:
            self._counted.add(part)
            self._cells += len(counts.cells)
            limits.SLICES.enforce(self._cells, "slices of runs", "Keep to fewer runs with `name` or `where`.")
            line = part.run.name, part.run.labels.split
            self._points |= {(line, cell.period or part.period, cell.where) for cell in counts.cells}
            calendar.check_points(len(self._points))
        return counts


class _Runs(list[Run]):
    """The runs of some parts, which are what a cached answer is about."""

    def __init__(self, parts: Sequence[RunPart]) -> None:
        super().__init__(part.run for part in parts)
        self.parts = parts


class Calendar:
    """Pools the rows of runs into periods. `question.where` chooses among the rows."""

    def __init__(
        self,
        caller: Caller,
        timeline: Timeline,
        question: MetricsQuestion,
        settings: Mapping[str, ModelSettings],
    ) -> None:
        self._settings = settings
        self._caller, self._timeline, self._question = caller, timeline, question
        self._metric = caller.metrics[question.metrics[0]]
        self._has_sums = bool(summed_terms(self._metric)) and not (timeline.by or question.aggregation)
        self._size = _Size()
        self.lines: list[list[RunPart]] = []  # Those that `series` has read.
        self._tables: dict[RunPart, table.ModelTable] = {}  # Each part's whole line.
        self._profiled: dict[tuple[RunPart, ...], dict[tuple[date | None, str | None], Profile]] = {}

    def series(self, lines: Sequence[Sequence[Run]]) -> list[Series]:
        """A line is the runs of one name and split, oldest first."""
        parts = self.lines = [self.parts(line) for line in lines]
        current = [part for line in parts for part in line if part.rows.replaced < part.rows.length]
        self._count(current)
        if current and not any(part.counts for part in current):
            self._count_rows(current[-1])  # Says what is wrong with the question.
        self._require_times([part for part in current if part.counts and part.has_pairs])
        return [each for line in parts for each in self._of_line(line)]

    def parts(self, line: Sequence[Run]) -> list[RunPart]:
        days = self._days_at([run.labels.evaluated_at for run in line])
        where, by = self._question.where, self._timeline.by
        added = labelled.added(line, [*(fields_of(grammar.parse(where)) if where else ()), by or ""])
        return [
            RunPart(
                line[index],
                rows,
                days[index],
                calendar.period_of(days[index], self._timeline.every),
                {name: values[index : index + 1] for name, values in added.items()},
            )
            for index, rows in enumerate(pruned_runs.current_rows(self._caller, line))
        ]

    def _days_at(self, moments: Sequence[int]) -> list[date]:
        column = pl.Series(moments, dtype=pl.Int64).cast(pl.Datetime("us", "UTC"))
        return calendar.first_days(column, replace(self._timeline, every="day")).to_list()

    def _cached(
        self,
        groups: Sequence[Sequence[RunPart]],
        asked: Any,
        kind: Any,
        compute: Callable[[Sequence[RunPart]], Answer],
        details: Sequence[Any] | None = None,
    ) -> list[Answer]:
        """An answer about each group of parts."""
        if not groups:
            return []
        # Small runs are mostly work for Python, which a second thread only slows down.
        sizes = [part.run.n for group in groups for part in group]
        are_large = sum(sizes) > FEW_ROWS * len(sizes)
        details = [
            [detail, [part.identity for part in group]]
            for group, detail in zip(groups, details or [None] * len(groups), strict=True)
        ]
        subjects = [*map(_Runs, groups)]
        return cached_each(
            self._caller,
            subjects,
            asked,
            kind,
            lambda runs: compute(runs.parts),
            details,
            side_by_side=are_large,
        )

    def _columns(self, part: RunPart, *, with_pending: bool = False) -> Columns:
        """They offer only the rows that have not been replaced."""
        database, run, mask = self._caller.database, part.run, part.rows.mask
        columns = (
            LabelledColumns.with_pending(database, run) if with_pending else LabelledColumns(database, run)
        )
        columns.added = part.added
        if mask is not None and columns.pending:
            mask = picked(mask, Subset(chunked.mapped(np.isfinite, columns.whole.numbers(run.roles.actual))))
        columns.rows = None if mask is None else Subset(mask)
        return columns

    def _count(self, parts: Sequence[RunPart]) -> None:
        """Gives each part its counts, and without `by` its daily sums."""
        timeline, where = self._timeline, self._question.where
        metrics = [self._metric] if self._has_sums else []
        for part in parts:
            if isinstance(part.run, PrunedRun):
                part.daily = part.run.totals.daily
        if not (where or timeline.by):
            whole = [part for part in parts if part.has_pairs and not part.rows.replaced]
            stored = daily_sums.stored(self._caller, [part.run for part in whole], metrics)
            for part in whole:
                if (daily := stored.get(part.run.seq)) and self._suits_zone(daily):
                    part.daily = daily

        def if_it_fits(group: Sequence[RunPart]) -> Any:
            with suppress(Invalid, NotFound):
                return self._count_rows(group[0])
            return None

        unread = [part for part in parts if not part.daily]
        asked = ["counts", timeline if timeline.by else timeline.zone, where, [each.name for each in metrics]]
        kind = Counts | None if timeline.by else DailySums | None
        for part, found in zip(
            unread, self._cached([[p] for p in unread], asked, kind, if_it_fits), strict=True
        ):
            part.counts, part.daily = (found, None) if timeline.by else (None, found)
        for part in parts:
            if counts := calendar.count_days(part.daily, timeline.every) if part.daily else part.counts:
                part.counts = self._size.add(part, counts)
                part.periods = {cell.period or part.period for cell in counts.cells if cell.n}

    def _count_rows(self, part: RunPart) -> Counts | DailySums:
        whole, pending = self._columns(part, with_pending=True), part.run.pending
        rows = matching(whole, self._question.where)
        if self._timeline.by:
            return self._size.add(
                part, calendar.count_slices(whole, rows, self._timeline, has_pending=pending > 0)
            )
        metrics = [self._metric] if self._has_sums else []
        return daily_sums.computed(whole, pending, metrics, rows, self._timeline.zone)

    def _suits_zone(self, daily: DailySums) -> bool:
        """Another zone moves a time by less than a day, which within a period changes nothing."""
        if self._timeline.zone == "UTC" or not daily.has_clock:
            return True
        every = self._timeline.every
        return all(
            date.min < day < date.max
            and calendar.period_of(day - _DAY, every) == calendar.period_of(day + _DAY, every)
            for day in filter(None, daily.days)
        )

    def _require_times(self, parts: Sequence[RunPart]) -> None:
        """Rows that have times of their own must not all land in the period of their upload."""
        every = self._timeline.every or "day"
        parts = [p for p in parts if abs(p.run.created_at - p.run.labels.evaluated_at) < _UPLOAD_MICROSECONDS]
        faults = {p: calendar.why_gaps_matter(p.counts) for p in parts if p.counts and p.counts.column}
        timeless = [part for part in parts if part not in faults]

        def fault(group: Sequence[RunPart]) -> str | None:
            return row_times.why_unusable(self._columns(group[0], with_pending=True), every)

        found = self._cached([[part] for part in timeless], ["unusable times", every], str | None, fault)
        for part, why in (*faults.items(), *zip(timeless, found, strict=True)):
            if why:
                raise Invalid(
                    "invalid_time",
                    f"The rows of {quoted(part.run.reference)} cannot be put into periods, because {why}. Log"
                    " it again with a column of dates named in the option `time`, and delete this one. Or set"
                    " its `evaluated_at` to the date that such rows belong to, or leave out `every`.",
                )

    def _require_newest(self, parts: Sequence[RunPart]) -> None:
        """The run with the latest rows must fit. A series that ended early would look healthy for good."""
        stored = daily_sums.of_runs(self._caller, [part.run for part in parts if part.has_pairs], [])

        def last_day(part: RunPart) -> date:
            daily = part.run.totals.daily if isinstance(part.run, PrunedRun) else stored[part.run.seq]
            return max((day or part.day for day in daily.days), default=date.min)

        in_order = sorted(parts, key=last_day)
        newest, fitting = in_order[-1].run, [part.run for part in in_order if part.counts][-1]
        if fitting is not newest:
            raise Invalid(
                "unknown_column",
                f"The newest run, {quoted(newest.reference)}, has no column that fits `where` or `by`, though"
                " earlier ones do. Change them, or keep to the earlier runs with `version"
                f" {'<=' if fitting.version < newest.version else '>='} {fitting.version}`.",
            )

    def _of_line(self, line: Sequence[RunPart]) -> Iterator[Series]:
        current = [part for part in line if part.rows.replaced < part.rows.length]
        parts = [part for part in current if part.counts]
        if 0 < len(parts) < len(current):
            self._require_newest(current)
        points: dict[str | None, dict[date, Period]] = defaultdict(dict)
        labels, columns, starts = {}, set(), []
        for part in parts:
            for cell in part.cells:
                day = cell.period or part.period
                point = points[cell.where].setdefault(day, Period(day))
                point.n += cell.n
                point.pending += cell.pending
                labels[cell.where] = cell.slice
                columns.add(part.counts.column if part.counts and cell.period else None)
            if part.cells:
                starts.append((min(cell.period or part.period for cell in part.cells), part.run))
        limits.HISTORY_SLICES.enforce(len(points), "values of `by`", "Choose a coarser column.")
        # In rows, since a period that is cut short may still have all its totals.
        sizes = {
            where: [own[day].n + own[day].pending for day in sorted(own)] for where, own in points.items()
        }
        if self._question.sum_by:
            self._score_totals(parts, points)
        else:
            self._score(parts, points)
        changed = changes.of_params(starts)
        unfinished = calendar.unfinished({day for part in parts for day in part.days}, self._timeline.every)
        for where in sorted(points, key=lambda where: _in_order(labels[where])):
            own = [points[where][day] for day in sorted(points[where])]
            self._mark_undecided(own, sizes[where], unfinished)
            series = Series(
                line[0].run.name,
                line[0].run.labels.split,
                own,
                slice=labels[where],
                where=where,
                time=", ".join(sorted(name or "evaluated_at" for name in columns)),
                replaced=len(line) - len(current),
                replaced_rows=sum(part.rows.replaced for part in line),
                changes=changed,
                left_out=len(current) - len(parts),
            )
            deciding.apply(series, self._settings)
            self._judge(series, own, parts)
            yield series

    def _score(self, parts: Sequence[RunPart], points: Mapping[str | None, Mapping[date, Period]]) -> None:
        """Gives the points their values and intervals."""
        holders: dict[date, list[RunPart]] = defaultdict(list)
        for part in parts:
            for period in part.periods:
                holders[period].append(part)
        limits.PERIODS.enforce(len(holders), "periods in a history", "Choose a longer `every`.")
        if self._has_sums:
            summed = [Totals.of(part.run, part.daily, part.day) for part in parts if part.daily]
            alpha = self._question.uncertainty.alpha
            for day, found in totals.score(summed, self._timeline.every, self._metric, alpha).items():
                point = points[None][day]
                point.value, point.interval = found
                if point.interval or point.value is None:
                    holders.pop(day, None)
        readable = {day: own for day, own in holders.items() if all(part.has_pairs for part in own)}
        for cell in self._from_rows(readable):
            if cell.period and (scored := points.get(cell.where, {}).get(cell.period)):
                scored.value, scored.interval = cell.value, cell.interval

    def _score_totals(
        self, parts: Sequence[RunPart], points: Mapping[str | None, Mapping[date, Period]]
    ) -> None:
        """Gives the points their values and intervals, and counts their totals in place of their rows."""
        together: dict[tuple[RunPart, ...], list[date]] = defaultdict(list)
        holders: dict[date, list[RunPart]] = defaultdict(list)
        for part in parts:
            for period in part.all_periods:
                holders[period].append(part)
        limits.PERIODS.enforce(len(holders), "periods in a history", "Choose a longer `every`.")
        for period in sorted(holders):
            together[tuple(holders[period])].append(period)

        def compute(own: Sequence[RunPart]) -> list[Cell]:
            cells = calendar.score_totals(*self._table(own), self._timeline, self._question, self._metric)
            return [cell for cell in cells if cell.period in together[tuple(own)]]

        for own in points.values():
            for point in own.values():
                point.n = point.pending = 0
        details = [[[part.period for part in own], periods] for own, periods in together.items()]
        asked = ["totals", self._timeline, self._question]
        for cell in chain.from_iterable(self._cached([*together], asked, list[Cell], compute, details)):
            if cell.period and (scored := points.get(cell.where, {}).get(cell.period)):
                scored.pending += cell.pending
                if cell.n:
                    scored.n, scored.value, scored.interval = cell.n, cell.value, cell.interval

    def _table(self, parts: Sequence[RunPart]) -> tuple[Columns, slicing.Levels]:
        """The parts' rows as `name@all` has them, and the period of each, also of the pending ones."""
        if parts[0] not in self._tables:
            line = next(line for line in self.lines if parts[0] in line)
            self._tables |= dict.fromkeys(line, table.of_runs(self._caller, [part.run for part in line]))
        whole = self._tables[parts[0]]
        by_seq = {part.run.seq: part for part in whole.parts}
        own = [by_seq[part.run.seq] for part in parts]
        defaults = [(part.period, True) for part in parts]
        periods = calendar.periods_of([part.whole for part in own], defaults, self._timeline)
        masks = [chunked.constant(p.whole.n, True) if p.rows is None else p.rows.mask for p in own]
        current = periods.grouping.take(Subset(chunked.joined(masks)))
        return table.of_parts(whole, own).columns(), replace(periods, grouping=current)

    def _from_rows(self, holders: Mapping[date, Sequence[RunPart]]) -> list[Cell]:
        """Periods that rest on the same runs are scored together, so that a long run is read once."""
        together: dict[tuple[RunPart, ...], list[date]] = defaultdict(list)
        for period in sorted(holders):
            together[tuple(holders[period])].append(period)

        def compute(parts: Sequence[RunPart]) -> list[Cell]:
            wanted = together[tuple(parts)]
            return calendar.score(*self._pooled(parts), wanted, self._timeline, self._question, self._metric)

        details = [[[part.default for part in parts], periods] for parts, periods in together.items()]
        asked = ["periods", self._timeline, self._question]
        return [
            cell for own in self._cached([*together], asked, list[Cell], compute, details) for cell in own
        ]

    def _pooled(self, parts: Sequence[RunPart]) -> tuple[list[Columns], slicing.Levels]:
        """Each part's columns, and the period of every row."""
        runs = [*map(self._columns, parts)]
        return runs, calendar.periods_of(runs, [part.default for part in parts], self._timeline)

    def _judge(self, series: Series, points: list[Period], parts: Sequence[RunPart]) -> None:
        def explain(before: Sequence[Period], after: Sequence[Period]) -> Explanation:
            before, after = causes.windows(before, after, daily=self._timeline.every == "day")
            return self._cause(parts, [p.period for p in before], [p.period for p in after], series.where)

        def read(wanted: Sequence[Period]) -> list[Profile]:
            return self._profiles(parts, [point.period for point in wanted], series.where)

        judged = [point for point in points if point.decides]
        if not any(part.counts and part.counts.column for part in parts):
            test_sets = defaultdict(set)
            for part in parts:
                test_sets[part.period].add(part.run.fingerprint)
            judged = [*degradation.on_one_test_set(judged, [frozenset(test_sets[p.period]) for p in judged])]
        newest = max((part.run for part in parts), key=lambda run: run.version)
        valued = [(point, point.value) for point in judged]
        of_rows = None if self._question.sum_by else read
        degradation.judge(series, valued, self._metric, newest.roles.levels, of_rows, explain)

    def _profiles(self, parts: Sequence[RunPart], periods: list[date], where: str | None) -> list[Profile]:
        """A period is read once for all slices, and of many large runs only some are read."""
        parts = [part for part in parts if part.has_pairs and part.periods]
        holders: dict[date, list[RunPart]] = {period: [] for period in periods}
        for part in parts:
            for period in part.periods & holders.keys():
                holders[period].append(part)
        groups = [
            tuple(own and causes.thinned(own, [part.run.n for part in own], profiles.MOST_READ))
            for own in holders.values()
        ]
        if unread := [group for group in dict.fromkeys(groups) if group and group not in self._profiled]:
            timeline, among = self._timeline, self._question.where
            cuts = profiles.edges(self._caller, [part.run for part in parts])

            def compute(group: Sequence[RunPart]) -> list[tuple[date | None, str | None, Profile]]:
                with suppress(Conflict):  # The runs cannot be pooled.
                    return calendar.profiled(*self._pooled(group), timeline, among, cuts)
                return []

            kind, details = (
                list[tuple[date | None, str | None, Profile]],
                [[p.default for p in g] for g in unread],
            )
            found = self._cached(unread, ["profiles", timeline, among, cuts], kind, compute, details)
            for group, cells in zip(unread, found, strict=True):
                self._profiled[group] = {(period, own): profile for period, own, profile in cells}
        return [
            self._profiled.get(group, {}).get((period, where), Profile())
            for period, group in zip(periods, groups, strict=True)
        ]

    def _mark_undecided(self, points: Sequence[Period], sizes: list[int], unfinished: date | None) -> None:
        """The first and the last period may be cut short, which shows in their number of rows."""
        for point, is_known in zip(points, deciding.have_usual_actuals(points), strict=True):
            point.decides = is_known
        running = calendar.period_of(self._days_at([times.now()])[0], self._timeline.every)
        is_over = points[-1].period < running and points[-1].period != unfinished
        if len(points) == 1:
            points[0].decides &= is_over
            return
        points[0].decides &= sizes[0] > median(sizes[1:5]) / 2
        points[-1].decides &= sizes[-1] > median(sizes[-5:-1]) * (0.5 if is_over else 0.9)

    def _cause(
        self, parts: Sequence[RunPart], before: list[date], after: list[date], where: str | None
    ) -> Explanation:
        chosen: set[RunPart] = set()
        for periods in (before, after):
            holders = [part for part in parts if part.has_pairs and not part.periods.isdisjoint(periods)]
            if not holders:
                return causes.UNREAD
            chosen.update(causes.thinned(holders, [part.run.n for part in holders]))
        if self._question.sum_by:  # A total needs all its rows.
            chosen = {part for part in parts if not part.all_periods.isdisjoint([*before, *after])}
        parts = [part for part in parts if part in chosen]
        filters = [f"({each})" for each in (self._question.where, where) if each]
        question = replace(self._question, where=" and ".join(filters) or None)

        def compute(parts: Sequence[RunPart]) -> Explanation:
            if question.sum_by:
                rows, periods = self._table(parts)
                sides = (periods.values.is_in(each).arg_true().to_list() for each in (before, after))
                return summed.cause(
                    [summed.with_points(rows, periods.grouping.codes)], question, self._metric, *sides
                )
            runs, periods = self._pooled(parts)
            inside, late = (
                periods.grouping.lookup(periods.values.is_in(each).to_numpy())
                for each in ([*before, *after], after)
            )
            return causes.find(ScoredSet([[run] for run in runs], question), runs, self._metric, inside, late)

        asked = ["cause", self._timeline, question, [part.default for part in parts], before, after]
        with suppress(Conflict):  # The runs before and after cannot be pooled.
            return self._cached([parts], asked, Explanation, compute)[0]
        return causes.UNREAD


def _in_order(label: Any) -> tuple[int, Any]:
    if label is None:
        return 2, ""
    return (0, label) if isinstance(label, int | float) else (1, str(label))
