"""The page that shows exactly the rows of one period of a history."""

from collections import defaultdict
from dataclasses import replace
from datetime import date, datetime, timedelta
from typing import Any

from evalbook.domain.history import Series, Timeline
from evalbook.expressions.literals import write_field, write_value
from evalbook.pair_queries import clocks
from evalbook.pair_queries.row_keys import DAY
from evalbook.services.caller import Caller
from evalbook.services.models import conditions, table
from evalbook.services.models.table_columns import time_column
from evalbook.services.runs import search
from evalbook.web.helpers import link
from evalbook.web.lists import on_split

_LONGEST_DAYS = {"day": 1, "week": 7, "month": 31, "quarter": 92}


class PeriodLinks:
    """Links to `name@all`, filtered as one series was. `kept` is the rest of the history's question."""

    def __init__(
        self, caller: Caller, series: Series, where: str | None, timeline: Timeline, kept: dict[str, Any]
    ) -> None:
        self._timeline, self._kept = timeline, kept
        self._model: table.ModelTable | None = None
        caller = replace(caller, split=series.split or "")
        of_runs, of_rows = conditions.split_for(caller, where, [series.name])
        own = [f"name = {write_value(series.name)}", on_split(series.split), conditions.written(of_runs)]
        if not search.list_runs(caller, _all([*own, "status = 'finished'"]), limit=1).runs:
            return  # They have all been pruned.
        model = table.of_name(caller, series.name)
        # The table takes in other spellings of its split, each of which is a series of its own.
        versions = [str(run.version) for run in model.members or () if run.labels.split == series.split]
        if not versions:
            return
        alone = f"version in ({', '.join(versions)})" if len(versions) < len(model.members or ()) else None
        chosen = _all([alone, conditions.written(of_runs)])
        (self._model,), _ = table.narrowed(caller, [model], chosen)
        self._filters = [chosen, conditions.written(of_rows), series.where]
        self._time = write_field(time_column(self._model.parts)[0])
        # For each run, whether its rows have a time of day. None if some have no time at all.
        self._clocks = {None if part.extent.has_gaps else part.extent.has_clock for part in self._model.parts}
        # Unless the series starts later for it, its earlier points rest on totals whose rows are gone.
        self._first = None if series.pruned_before else model.pruned_before

    def address(self, period: date) -> str | None:
        if self._model is None or (self._first and period < self._first):
            return None
        where = _all([*self._filters, self._within(self._model, period)])
        zone = None if self._timeline.zone == "UTC" else self._timeline.zone
        return link(
            "run_pages.one_run", run=self._model.id, project=None, where=where, zone=zone, **self._kept
        )

    def _within(self, model: table.ModelTable, period: date) -> str:
        """A zone moves times of day and the runs whose rows have no time, but it never moves a date."""
        every, zone = self._timeline.every or "day", self._timeline.zone
        end = period + min(timedelta(_LONGEST_DAYS[every]), date.max - period)
        end = end.replace(day=1) if every in ("month", "quarter") else end
        if zone == "UTC" or self._clocks == {False}:
            return self._between(period, end)
        start, stop = clocks.start_of(period, zone), clocks.start_of(end, zone)
        if self._clocks == {True}:
            return self._between(start, stop)
        low, high = (round(each.timestamp()) * 10**6 for each in (start, stop))
        versions: dict[str, list[str]] = defaultdict(list)
        for part in model.parts:
            extent, version = part.extent, str(part.run.version)
            lacking = extent.has_gaps and extent.column and write_field(extent.column)
            if extent.column and low - DAY <= extent.last and extent.first < high + DAY:
                test = self._between(start, stop) if extent.has_clock else self._between(period, end)
                versions[f"{lacking} is not null and {test}" if lacking else test].append(version)
            if extent.has_gaps and low <= part.run.labels.evaluated_at < high:
                versions[f"{lacking} is null" if lacking else ""].append(version)
        tests = [_all([f"run.version in ({', '.join(own)})", test]) for test, own in versions.items()]
        return tests[0] if len(tests) == 1 else f"({' or '.join(tests)})"

    def _between(self, start: date | datetime, stop: date | datetime) -> str:
        return f"{self._time} >= {write_value(start)} and {self._time} < {write_value(stop)}"


def _all(tests: list[str | None]) -> str:
    return " and ".join(filter(None, tests))
