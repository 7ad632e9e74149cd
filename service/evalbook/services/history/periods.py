"""A history by calendar period. Each period is cached by itself, so a new day costs only its own period."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from statistics import median
from typing import Any

import msgspec
import polars as pl

from evalbook import times
from evalbook.domain.history import Period, Series, Shift, Timeline
from evalbook.domain.questions import MetricsQuestion
from evalbook.domain.run import Run
from evalbook.errors import Conflict, Invalid, NotFound, quoted
from evalbook.out_of_core.chunked import FEW_ROWS
from evalbook.protocol import limits
from evalbook.services.cache import About, Answer, Subject, cached_each
from evalbook.services.caller import Caller
from evalbook.services.compare import sets
from evalbook.services.history import calendar, degradation, shifts
from evalbook.services.history.calendar import Cell, Outline, Placing
from evalbook.services.inspect.scores import ScoredSet
from evalbook.services.stored_columns import StoredColumns

_OUTLINE: Any = Outline | None
_UPLOAD_MICROSECONDS = 3600 * 10**6  # An `evaluated_at` this near to the upload was left to its default.


@dataclass
class _Rows:
    """Some rows, and the runs that are repeats on them. Rows without a time go in `own_period`."""

    runs: list[Run]
    own_period: date
    outline: Outline
    periods: set[date] = field(init=False)  # Those in which some have actuals.

    def __post_init__(self) -> None:
        self.periods = {cell.period or self.own_period for cell in self.outline.cells if cell.n}

    @property
    def placing(self) -> Placing:
        return (
            Placing(min(self.periods), holds_all=True) if len(self.periods) == 1 else Placing(self.own_period)
        )


class _Size:
    """Refuses a history as soon as it is too large. Any page needs all the points, to judge its series."""

    def __init__(self, own_periods: dict[int, date]) -> None:
        self._uncounted = own_periods  # By seq, for rows that have no time.
        self._points: set[tuple[Any, ...]] = set()
        self._cells = 0

    def add(self, run: Run, outline: Outline) -> Outline:
        if own := self._uncounted.pop(run.seq, None):
            self._cells += len(outline.cells)
            limits.SLICES.enforce(self._cells, "slices of runs", "Keep to fewer runs with `name` or `where`.")
            line = run.name, run.labels.split
            self._points |= {(line, cell.period or own, cell.where) for cell in outline.cells}
            calendar.check_points(len(self._points))
        return outline


class Calendar:
    """Pools the rows of runs into periods. `question.where` chooses among the rows."""

    def __init__(self, caller: Caller, timeline: Timeline, question: MetricsQuestion) -> None:
        self._caller, self._timeline, self._question = caller, timeline, question
        self._metric = caller.metrics[question.metrics[0]]

    def series(self, lines: Sequence[Sequence[Run]]) -> list[Series]:
        """A line is the runs of one name and split, oldest first."""
        outlines = self._outlines([run for line in lines for run in line])
        return [each for line in lines for each in self._of_line(line, outlines)]

    def _cached(
        self,
        subjects: Sequence[About],
        asked: Any,
        kind: type[Answer],
        compute: Callable[[About], Answer],
        details: Sequence[Any] | None = None,
    ) -> list[Answer]:
        # Small runs are mostly work for Python, which a second thread only slows down.
        sizes = [run.n for about in subjects for run in about]
        are_large = sum(sizes) > FEW_ROWS * len(sizes)
        return cached_each(self._caller, subjects, asked, kind, compute, details, side_by_side=are_large)

    def _outlines(self, runs: Sequence[Run]) -> dict[int, Outline]:
        """Without the runs that lack a column which the question names."""
        database, by_seq = self._caller.database, {run.seq: run for run in runs}
        own = self._periods_at([run.labels.evaluated_at for run in runs], self._timeline.every)
        size = _Size(dict(zip(by_seq, own, strict=True)))

        def outline(run: Run) -> Outline:
            columns = StoredColumns.with_pending(database, run)
            return calendar.outline(
                columns, self._timeline, self._question.where, has_pending=run.pending > 0
            )

        def if_it_fits(about: Subject) -> Outline | None:
            run = by_seq[about[0].seq]
            with suppress(Invalid, NotFound):
                return size.add(run, outline(run))
            return None

        asked = ["outline", self._timeline, self._question.where]
        found = self._cached([[run] for run in runs], asked, _OUTLINE, if_it_fits)
        if runs and not any(found):
            outline(runs[-1])  # Says what is wrong with the question.
        return {run.seq: size.add(run, each) for run, each in zip(runs, found, strict=True) if each}

    def _of_line(self, line: Sequence[Run], outlines: dict[int, Outline]) -> Iterator[Series]:
        runs = [run for run in line if run.seq in outlines]
        if runs and runs[-1] is not line[-1]:
            # A series that ended here without a word would look healthy for good.
            raise Invalid(
                "unknown_column",
                f"The newest run, {quoted(line[-1].reference)}, has no column that fits `where` or `by`,"
                " though earlier ones do. Change them, or keep to the earlier runs with `version <="
                f" {runs[-1].version}`.",
            )
        for run in runs:
            _require_times(run, outlines[run.seq])
        found, replaced = self._distinct_rows(runs, outlines)
        by_time = {
            rows.outline.column if cell.period else None for rows in found for cell in rows.outline.cells
        }
        columns = sorted(name or "evaluated_at" for name in by_time)
        scored = {(cell.period, cell.where): cell for cell in self._scored(self._parts(found))}
        counted: dict[str | None, dict[date, Period]] = defaultdict(dict)
        labels = {}
        for rows in found:
            for cell in rows.outline.cells:
                day = cell.period or rows.own_period
                period = counted[cell.where].setdefault(day, Period(day))
                period.n += cell.n
                period.pending += cell.pending
                labels[cell.where] = cell.slice
        limits.HISTORY_SLICES.enforce(len(counted), "values of `by`", "Choose a coarser column.")
        for where in sorted(counted, key=lambda where: _in_order(labels[where])):
            points = [counted[where][day] for day in sorted(counted[where])]
            for point in points:
                if cell_of_point := scored.get((point.period, where)):
                    point.value, point.interval = cell_of_point.value, cell_of_point.interval
            self._mark_undecided(points)
            series = Series(line[0].name, line[0].labels.split, points, slice=labels[where], where=where)
            series.time, series.replaced, series.left_out = (
                ", ".join(columns),
                replaced,
                len(line) - len(runs),
            )
            self._judge(series, points, found)
            yield series

    def _judge(self, series: Series, points: list[Period], found: Sequence[_Rows]) -> None:
        def explain(before: Sequence[Period], after: Sequence[Period]) -> list[Shift]:
            return self._shifts(found, [p.period for p in before], [p.period for p in after], series.where)

        deciding = [(point, point.value) for point in points if point.decides]
        degradation.judge(series, deciding, self._metric, found[-1].runs[0].roles.levels, explain)

    def _distinct_rows(self, runs: Sequence[Run], outlines: dict[int, Outline]) -> tuple[list[_Rows], int]:
        """Also counts the runs that were logged again, and so replaced."""
        moments = [run.labels.evaluated_at for run in runs]
        days, own = self._periods_at(moments, "day"), self._periods_at(moments, self._timeline.every)
        latest: dict[Any, tuple[Run, date]] = {}
        for run, day, period in sorted(zip(runs, days, own, strict=True), key=lambda each: each[0].version):
            outline, labels = outlines[run.seq], run.labels
            params = msgspec.json.encode(labels.params, order="sorted")
            when = None if outline.column else day
            latest[labels.dataset, run.fingerprint, outline.times, when, params] = run, period
        found: dict[Any, _Rows] = {}
        for run, period in latest.values():
            outline = outlines[run.seq]
            key = run.fingerprint, outline.times, None if outline.column else period
            found.setdefault(key, _Rows([], period, outline)).runs.append(run)
        return sorted(found.values(), key=lambda rows: rows.runs[0].seq), len(runs) - len(latest)

    def _periods_at(self, moments: Sequence[int], every: Any) -> list[date]:
        column = pl.Series(moments, dtype=pl.Int64).cast(pl.Datetime("us", "UTC"))
        return calendar.first_days(column, replace(self._timeline, every=every)).to_list()

    def _parts(self, found: Sequence[_Rows]) -> list["_Part"]:
        """Periods that rest on the same runs are scored together, so that a long run is read once."""
        holders: dict[date, list[int]] = defaultdict(list)
        for index, rows in enumerate(found):
            for period in rows.periods:
                holders[period].append(index)
        limits.PERIODS.enforce(len(holders), "periods in a history", "Choose a longer `every`.")
        together: dict[tuple[int, ...], list[date]] = defaultdict(list)
        for period in sorted(holders):
            together[tuple(holders[period])].append(period)
        return [_Part([found[index] for index in indexes], periods) for indexes, periods in together.items()]

    def _scored(self, parts: Sequence["_Part"]) -> list[Cell]:
        def compute(part: _Part) -> list[Cell]:
            test_sets = part.lineup.alone(self._caller)
            return calendar.score(
                test_sets, part.placings, part.periods, self._timeline, self._question, self._metric
            )

        asked = ["periods", self._timeline, self._question]
        details = [[part.lineup.shape, part.placings, part.periods] for part in parts]
        scored = self._cached(parts, asked, list[Cell], compute, details)
        return [cell for cells in scored for cell in cells]

    def _mark_undecided(self, points: Sequence[Period]) -> None:
        """The first and the last period may be cut short, which shows in their number of rows."""
        sizes = [point.n + point.pending for point in points]
        for point in points:
            point.decides = degradation.mostly_known(point.n, point.pending)
        is_over = points[-1].period < self._periods_at([times.now()], self._timeline.every)[0]
        if len(points) == 1:
            points[0].decides &= is_over
            return
        points[0].decides &= sizes[0] > median(sizes[1:5]) / 2
        points[-1].decides &= sizes[-1] > median(sizes[-5:-1]) * (0.5 if is_over else 0.9)

    def _shifts(
        self, found: Sequence[_Rows], before: list[date], after: list[date], where: str | None
    ) -> list[Shift]:
        if not shifts.can_explain(self._metric):
            return []
        chosen: set[int] = set()
        for periods in (before, after):
            holders = [index for index, rows in enumerate(found) if not rows.periods.isdisjoint(periods)]
            chosen.update(degradation.thinned(holders, [found[index].runs[0].n for index in holders]))
        part = _Part([found[index] for index in sorted(chosen)], [*before, *after])
        filters = [f"({each})" for each in (self._question.where, where) if each]
        question = replace(self._question, where=" and ".join(filters) or None)

        def compute() -> list[Shift]:
            test_sets = part.lineup.alone(self._caller)
            periods = calendar.periods_of(test_sets, part.placings, self._timeline)
            inside, late = (
                periods.grouping.lookup(periods.values.is_in(each).to_numpy())
                for each in (part.periods, after)
            )
            return shifts.find(ScoredSet(test_sets, question), self._metric, inside, late)

        asked = ["shifts", self._timeline, question, part.placings, before, after]
        with suppress(Conflict):  # The runs before and after cannot be pooled.
            return part.lineup.cached(self._caller, asked, list[Shift], compute)
        return []


class _Part(list[sets.Member]):
    """The runs that some periods rest on."""

    def __init__(self, found: Sequence[_Rows], periods: list[date]) -> None:
        self.lineup = sets.RunsByTestSet([[rows.runs] for rows in found])
        self.placings, self.periods = [rows.placing for rows in found], periods
        super().__init__(self.lineup.runs)


def _require_times(run: Run, outline: Outline) -> None:
    """Rows that have times of their own must not all land in the period of their upload."""
    if outline.unusable and abs(run.created_at - run.labels.evaluated_at) < _UPLOAD_MICROSECONDS:
        raise Invalid(
            "invalid_time",
            f"The rows of {quoted(run.reference)} cannot be put into periods, because {outline.unusable}."
            " Log it again with a column of dates named in the option `time`, and delete this one. Or set"
            " its `evaluated_at` to the date that such rows belong to, or leave out `every`.",
        )


def _in_order(label: Any) -> tuple[int, Any]:
    if label is None:
        return 2, ""
    return (0, label) if isinstance(label, int | float) else (1, str(label))
