"""Drift in a model's inputs and predictions, which shows before any actual has arrived.

A period's profiles are cached by the content of its runs.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from itertools import dropwhile
from statistics import median
from typing import Any

import numpy as np
import polars as pl

from evalbook import times
from evalbook.domain.drift import ColumnDrift, Drift, Profile
from evalbook.domain.history import Timeline
from evalbook.domain.questions import MetricsQuestion
from evalbook.domain.run import Run
from evalbook.out_of_core import chunked
from evalbook.out_of_core.chunked import narrowed
from evalbook.pair_queries import profiles, slicing
from evalbook.pair_queries.selection import matching
from evalbook.protocol import limits
from evalbook.services.caller import Caller
from evalbook.services.history import calendar, column_drift
from evalbook.services.history.periods import Calendar, RunPart
from evalbook.services.models import conditions
from evalbook.services.runs.search import searching
from evalbook.statistics.change_points import FEWEST_POINTS
from evalbook.store import changes, runs
from evalbook.store import names as stored_names
from evalbook.store.search import standings

_PERIODS = 400  # The newest, which are all that is read.
_SAMPLED_ROWS = 5000  # Of a period and slice.
_MOST_SAMPLED_ROWS = 200_000  # At once.
_RUNS = 200  # Of a period.
_CHUNKS = 8  # Of a run, for each period.


def drift(
    caller: Caller,
    names: Sequence[str] = (),
    timeline: Timeline | None = None,
    where: str | None = None,
    limit: int = _PERIODS,
) -> Drift:
    """Every column with its newest `limit` points, drifted ones first. No names means all."""
    with caller.database.read() as connection:
        chosen = sorted({*names} or changes.name_marks(connection, caller.project))
    of_runs, of_rows = map(conditions.written, conditions.split_for(caller, where, names))
    starts = _baselines(caller)
    columns: list[ColumnDrift] = []
    points = 0
    for name in chosen:
        for column in _columns(caller, _runs(caller, name, of_runs), timeline, of_rows, starts.get(name)):
            columns.append(replace(column, points=column.points[-limit:]))
            points += len(columns[-1].points)
        limits.HISTORY_POINTS.enforce(points, "points", "Keep to fewer with `name` or `limit`.")
    return Drift(sorted(columns, key=lambda column: not column.drifted))


def drifted(caller: Caller, line: Sequence[RunPart], timeline: Timeline, start: date | None) -> list[str]:
    """The drifted columns of one name and split, from the runs that its history has counted."""
    inputs = _Inputs(caller, _by_period(timeline), MetricsQuestion(["mae"]), {})
    live = sorted((part for part in line if part.has_pairs), key=lambda part: part.run.seq)
    return [each.column for each in inputs.columns(live, start, only_full=True) if each.drifted]


def _baselines(caller: Caller) -> dict[str, date | None]:
    with caller.database.read() as connection:
        return {
            name: own.baseline_from for name, own in stored_names.settings(connection, caller.project).items()
        }


def _by_period(timeline: Timeline | None) -> Timeline:
    timeline = timeline or Timeline()
    return Timeline(timeline.every or "week", timeline.zone, by=timeline.by)


def _runs(caller: Caller, name: str, where: str | None) -> list[Run]:
    with searching(caller, where, ()) as (fields, tests):
        return runs.by_seqs(fields.connection, standings.seqs(fields, [*tests, *standings.named([name])]))


def _columns(
    caller: Caller, own: Sequence[Run], timeline: Timeline | None, where: str | None, start: date | None
) -> Iterator[ColumnDrift]:
    inputs = _Inputs(caller, _by_period(timeline), MetricsQuestion(["mae"], where), {})
    lines = defaultdict(list)
    for run in own:
        lines[run.labels.split or ""].append(run)
    for split in sorted(lines):
        yield from inputs.columns(inputs.parts(lines[split]), start, only_full=False)


@dataclass
class _Sample:
    """The columns of one period and slice."""

    period: date
    where: str | None
    rows: int
    columns: dict[str, Profile]


class _Inputs(Calendar):
    """Puts rows into periods as a history does, but counts pending rows like any other."""

    def columns(
        self, line: Sequence[RunPart], start: date | None, *, only_full: bool
    ) -> Iterator[ColumnDrift]:
        """With `only_full`, periods that cannot decide are not read."""
        self._has_sums = False
        parts = self._counted(line)
        sizes: dict[str | None, Counter[date]] = defaultdict(Counter)
        holders: dict[date, dict[RunPart, int]] = defaultdict(Counter)
        labels, days = {}, {day for part in parts for day in part.days}
        for part in parts:
            part.periods = {cell.period or part.period for cell in part.cells}
            for cell in part.cells:
                sizes[cell.where][cell.period or part.period] += cell.n + cell.pending
                holders[cell.period or part.period][part] += cell.n + cell.pending
                labels[cell.where] = cell.slice
        limits.HISTORY_SLICES.enforce(len(sizes), "values of `by`", "Choose a coarser column.")
        covered = Counter(calendar.period_of(day, self._timeline.every) for day in days)
        unfinished = calendar.unfinished(days, self._timeline.every)
        full = {where: {*self._full(own, covered)} - {unfinished} for where, own in sizes.items()}
        newest = {day: holders[day] for day in sorted(holders)[-_PERIODS:]}
        if self._timeline.by and parts:
            width = len(profiles.inputs(self._columns(parts[-1], with_pending=True), None))
            calendar.check_points(width * sum(len(newest.keys() & own) for own in sizes.values()))
        # The two kinds are sampled apart, so that the same rows are judged with `only_full` as without.
        any_full = {day for own in full.values() for day in own}
        samples = defaultdict(list)
        for is_full in (True,) if only_full else (True, False):
            for sample in self._samples(
                {day: own for day, own in newest.items() if (day in any_full) == is_full}
            ):
                samples[sample.where].append(sample)
        for where, own in samples.items():
            for column, points in _by_column(own):
                for point in points:
                    point.n = sizes[where][point.period]
                    point.decides = point.period in full[where] and point.period >= (start or date.min)
                found = ColumnDrift(line[0].run.name, line[0].run.labels.split, column, points=points)
                whole = [point for point in points if point.period in full[where]]
                if column != self._timeline.by and not column_drift.moves_on(column, whole or points):
                    yield _judged(replace(found, slice=labels.get(where), where=where))

    def _counted(self, line: Sequence[RunPart]) -> list[RunPart]:
        current = [part for part in line if part.rows.replaced < part.rows.length]
        self._count([part for part in current if not part.counts])
        parts = [part for part in current if part.counts]
        if current and not parts:
            self._count_rows(current[-1])  # Says what is wrong with the question.
        if len(parts) < len(current):
            self._require_newest(current)
        self._require_times(parts)
        return parts

    def _full(self, sizes: Counter[date], days: Counter[date]) -> Iterator[date]:
        """A part of a week has other weekdays than a whole one, so only periods of the usual extent count."""
        periods = sorted(sizes)
        today = calendar.period_of(self._days_at([times.now()])[0], self._timeline.every)
        for index, period in enumerate(periods):
            others = periods[max(index - 4, 0) : index] if index > 1 else periods[:5]
            share = sizes[period] / median(sizes[each] for each in others)
            if days[period] < 0.9 * median(days[each] for each in others):
                continue
            if share >= (0.5 if days and period < today else 0.9):
                yield period

    def _samples(self, holders: dict[date, dict[RunPart, int]]) -> list[_Sample]:
        """Periods that rest on the same runs are sampled together, so that a long run is read once."""
        together: dict[tuple[RunPart, ...], list[date]] = defaultdict(list)
        for period, own in holders.items():
            together[tuple(own)].append(period)

        def compute(parts: Sequence[RunPart]) -> list[_Sample]:
            wanted = together[tuple(parts)]
            cells = len(wanted) * len({cell.where for part in parts for cell in part.cells})
            if len(parts) > _RUNS:
                parts = [parts[index] for index in np.unique(chunked.evenly_spread(len(parts), _RUNS))]
            rows = sum(holders[period][part] for period in wanted for part in parts)
            share = min(_SAMPLED_ROWS * cells, _MOST_SAMPLED_ROWS) / rows
            pieces = defaultdict(list)
            for part in parts:
                for key, frame in self._sampled(part, wanted, share):
                    pieces[key].append(frame)
            return [_pooled(period, where, frames) for (period, where), frames in pieces.items()]

        details = [[[part.default for part in parts], periods] for parts, periods in together.items()]
        asked = ["profiles", self._timeline, self._question.where]
        return [
            each for own in self._cached([*together], asked, list[_Sample], compute, details) for each in own
        ]

    def _sampled(
        self, part: RunPart, wanted: Sequence[date], share: float
    ) -> Iterator[tuple[tuple[date, str | None], dict[str, pl.Series]]]:
        """About that share of the part's rows, for each wanted period and slice."""
        whole, by = self._columns(part, with_pending=True), self._timeline.by
        rows, periods = matching(whole, self._question.where), None
        if len(part.periods) > 1:
            periods = calendar.periods_of([whole], [part.default], self._timeline)
            rows = narrowed(rows, periods.grouping.lookup(periods.values.is_in(wanted).to_numpy()))
        count = whole.n if rows is None else len(rows)
        chosen = _spread(count, round(count * share) + 1, _CHUNKS * len(wanted))
        chosen = chosen if rows is None else chunked.take(rows.rows, chosen)
        names = profiles.inputs(whole, part.counts.column if part.counts else None)
        columns = {name: chunked.take(whole.field(name), chosen) for name in names}
        if periods is None and not by:
            yield (wanted[0], None), columns
            return
        days: list[Any] = periods.values.to_list() if periods else [*wanted]
        codes = chunked.take(periods.grouping.codes, chosen) if periods else np.zeros(len(chosen))
        slices = slicing.by_value(chunked.take(whole.field(by), chosen)) if by else None
        width = slices.grouping.count if slices else 1
        cells = codes.astype(np.intp) * width + (slices.grouping.codes[:] if slices else 0)
        order = np.argsort(cells, kind="stable")
        columns = {name: column[order] for name, column in columns.items()}
        found = np.unique(cells[order], return_index=True, return_counts=True)
        for cell, first, length in zip(*(each.tolist() for each in found), strict=True):
            key = days[cell // width], slices.where(cell % width, cell % width) if slices else None
            yield key, {name: column.slice(first, length) for name, column in columns.items()}


def _spread(count: int, wanted: int, chunks: int) -> Any:
    """Some of `count` rows, in order. Of very many, only those in a few stretches are read."""
    if wanted >= count:
        return np.arange(count)
    stretch = chunked.CHUNK_LENGTH // 8
    if count <= chunks * chunked.CHUNK_LENGTH:
        return np.sort(chunked.evenly_spread(count, wanted))
    number, offset = np.divmod(np.sort(chunked.evenly_spread(chunks * stretch, wanted)), stretch)
    return number * (count - stretch) // (chunks - 1) + offset


def _pooled(period: date, where: str | None, frames: Sequence[dict[str, pl.Series]]) -> _Sample:
    rows = sum(len(frame["predicted"]) for frame in frames)
    names = dict.fromkeys(name for frame in frames for name in frame)
    columns = {
        name: profiles.profile(period, [frame[name] for frame in frames if name in frame], rows)
        for name in [*names][: 1 + profiles.MOST_FEATURES]
    }
    return _Sample(period, where, rows, columns)


def _by_column(samples: Sequence[_Sample]) -> Iterator[tuple[str, list[Profile]]]:
    """Each column's points, oldest first, from the first period that has it."""
    samples = sorted(samples, key=lambda sample: sample.period)
    for column in dict.fromkeys(name for sample in samples for name in sample.columns):
        points = (
            each.columns.get(column) or Profile(each.period, absent=1, sampled=each.rows) for each in samples
        )
        yield column, [*dropwhile(lambda point: point.absent == 1, points)]


def _judged(column: ColumnDrift) -> ColumnDrift:
    deciding = [point for point in column.points if point.decides]
    column.learning = len(deciding) < FEWEST_POINTS
    if found := column_drift.find(column.column, deciding):
        column.drifted = True
        column.kind, column.since, column.text = found
    return column
