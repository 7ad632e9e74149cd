"""Which series of a history are drawn, as the lines that static/lines.js takes."""

from contextlib import suppress
from datetime import date, timedelta
from typing import Any

from evalbook import wording
from evalbook.domain.evaluation import Interval
from evalbook.domain.history import History, Period, Point, Series, Timeline
from evalbook.domain.questions import MetricsQuestion, Ranking
from evalbook.errors import Conflict, Invalid, NotFound
from evalbook.expressions.literals import write_field, write_value
from evalbook.formats.kinds import MOMENTS
from evalbook.pair_queries import clocks
from evalbook.services.caller import Caller
from evalbook.services.inspect.metrics import run_metrics
from evalbook.services.runs import search
from evalbook.services.stored_columns import StoredColumns
from evalbook.times import timestamp
from evalbook.web.helpers import link
from evalbook.web.lists import on_split

Chart = dict[str, Any]

_TOGETHER = 8  # As many as there are colours.
_PLOTTED = 12
_PLOTTED_BY_NAME = 24
# A run's interval is worked out from its pairs, so only the newest runs get one.
_INTERVAL_RUNS = 40
_INTERVAL_PAIRS = 3_000_000
_HOUR = 3_600_000_000
_LONGEST_DAYS = {"day": 1, "week": 7, "month": 31, "quarter": 92}


class Charts:
    def __init__(
        self,
        caller: Caller,
        found: History,
        ranking: Ranking,
        timeline: Timeline,
        by_version: bool,
        named: bool,
    ) -> None:
        self._caller, self._ranking, self._timeline, self._by_version = caller, ranking, timeline, by_version
        self._label = caller.metrics[ranking.metric].label
        # Only some are drawn, so those in trouble come first.
        series = sorted(found.series, key=lambda s: (not s.degraded, not self.regressions(s), -len(s.points)))
        drawable = [each for each in series if named or len(each.points) > 1 or self.regressions(each)]
        self.plotted = drawable[: _PLOTTED_BY_NAME if named else _PLOTTED]
        drawn = set(map(id, self.plotted))
        self.others = [each for each in series if id(each) not in drawn]
        self._intervals = self._newest_intervals()
        self._newest = {
            id(each): search.list_runs(caller, _runs_of(each), limit=2).runs for each in self.plotted
        }
        self._dated = {id(each) for each in self.plotted if self._has_dates(each)}
        self._named = named

    def _has_dates(self, series: Series) -> bool:
        """A filter cannot compare epoch times, or periods such as 2026Q1, with a date."""
        if not series.time or series.time == "evaluated_at" or ", " in series.time:
            return True
        runs = (run for run in self._newest[id(series)] if run.status == "finished")
        kinds = (StoredColumns.with_pending(self._caller.database, run).kinds for run in runs)
        return all(each.get(series.time) in (None, *MOMENTS) for each in kinds)

    @staticmethod
    def regressions(series: Series) -> int:
        return sum(isinstance(point, Point) and point.regression for point in series.points)

    def together(self) -> Chart:
        """Unless they were asked for by name, only the series in the unit of the first share its axis."""
        units = [{run.labels.unit for run in self._newest[id(each)][:1]} for each in self.plotted]
        alike = [
            each for each, unit in zip(self.plotted, units, strict=True) if self._named or unit == units[0]
        ]
        return self._chart(alike[:_TOGETHER])

    def alone(self, series: Series) -> Chart:
        return self._chart([series])

    def address(self, series: Series, point: Point | Period) -> str:
        """A period leads to its rows if they are in one run, and otherwise to its runs or its days."""
        if isinstance(point, Point):
            return link("run_pages.one_run", run=point.run, project=None)
        if series.time == "evaluated_at":
            return link(
                "pages.run_list", where=f"{_runs_of(series)} and {self._within('evaluated_at', point)}"
            )
        if id(series) not in self._dated:
            return link("pages.run_list", where=_runs_of(series))
        rows = [self._within(series.time or "", point), series.where]
        runs = self._newest[id(series)]
        if len(runs) == 1 and ", " not in (series.time or ""):
            return link(
                "run_pages.one_run", run=runs[0].id, project=None, where=" and ".join(filter(None, rows))
            )
        if self._timeline.every == "day" or ", " in (series.time or ""):
            return link("pages.run_list", where=_runs_of(series))
        rows += [on_split(series.split), self._ranking.where and f"({self._ranking.where})"]
        return link(
            "pages.over_time",
            name=series.name,
            every="day",
            zone=self._timeline.zone,
            metric=self._ranking.metric,
            where=" and ".join(filter(None, rows)),
            **self._ranking.aggregation,
        )

    def _within(self, column: str, point: Period) -> str:
        every, zone = self._timeline.every or "day", self._timeline.zone
        end = point.period + min(timedelta(_LONGEST_DAYS[every]), date.max - point.period)
        days = point.period, end.replace(day=1) if every in ("month", "quarter") else end
        start, stop = (write_value(day if zone == "UTC" else clocks.start_of(day, zone)) for day in days)
        return f"{write_field(column)} >= {start} and {write_field(column)} < {stop}"

    def _newest_intervals(self) -> dict[str, Interval | None]:
        aged = [
            (age, p) for s in self.plotted for age, p in enumerate(s.points[::-1]) if isinstance(p, Point)
        ]
        question = MetricsQuestion([self._ranking.metric], **self._ranking.aggregation)
        found, pairs = {}, 0
        for _, point in sorted(aged, key=lambda each: each[0])[:_INTERVAL_RUNS]:
            pairs += point.n
            if point.value is not None and pairs <= _INTERVAL_PAIRS:
                with suppress(Conflict, Invalid, NotFound):
                    scores = run_metrics(self._caller, point.run, question, None, None)
                    found[point.run] = scores.intervals.get(self._ranking.metric)
        return found

    def _chart(self, series: list[Series]) -> Chart:
        moments = [p.evaluated_at for each in series for p in each.points if isinstance(p, Point)]
        # Versions logged within minutes of each other read better by their number.
        is_timed = not self._by_version and max(moments, default=0) - min(moments, default=0) > _HOUR
        x = self._timeline.every or (
            "step" if self._timeline.x == "step" else "time" if is_timed else "version"
        )
        lines = [self._line(each, x) for each in series]
        points = [point for line in lines for point in line["points"]]
        has_interval = [bool(point["interval"]) for point in points if point["y"] is not None]
        notes = {
            "Bars are 95% intervals.": has_interval and all(has_interval),
            "Bars are 95% intervals, where they are drawn.": any(has_interval) and not all(has_interval),
            "▲ is significantly worse than the run before it on its test set.": any(
                map(self.regressions, series)
            ),
            "No line joins runs on different test sets.": any(point.get("apart") for point in points),
            "The shaded stretch is degraded.": any(line["shaded"] for line in lines),
            "A hollow point is not tested.": any(point["hollow"] for point in points),
            "Click a point to open it.": True,
        }
        return {
            "x": {
                "name": "evaluated (UTC)" if x == "time" else x,
                "kind": "whole" if x in ("step", "version") else "time",
            },
            "y": self._label,
            "lines": lines,
            "caption": " ".join(note for note, applies in notes.items() if applies),
        }

    def _line(self, series: Series, x: str) -> Chart:
        points = [self._point(series, point, x) for point in series.points]
        since = series.degraded and series.degraded.since
        late = [points[i]["x"] for i in range(len(points)) if since and _when(series.points[i]) >= since]
        return {
            "name": " · ".join(filter(None, [series.name, series.split, series.where])),
            "points": sorted(points, key=lambda point: point["x"]),
            "shaded": [min(late), max(late)] if late else None,
        }

    def _point(self, series: Series, point: Point | Period, x: str) -> Chart:
        marks: Chart
        if isinstance(point, Period):
            title, interval, marks = f"{x} of {point.period}", point.interval, {"x": _when(point)}
        else:
            title, interval = f"version {point.version}", self._intervals.get(point.run)
            place = {"step": point.step, "version": point.version, "time": _when(point)}[x]
            marks = {"x": place, "apart": point.test_set_changed, "bad": point.regression}
        tip = [
            title,
            f"{self._label}: {wording.number(point.value, 6)}",
            interval and f"95% interval: {wording.interval(interval)}",
            wording.pairs(point.n, point.pending),
        ]
        return {
            **marks,
            "y": point.value,
            "interval": interval,
            "hollow": not point.decides and point.value is not None,
            "tip": tip,
            "href": self.address(series, point),
        }


def _when(point: Point | Period) -> str:
    return timestamp(point.evaluated_at) if isinstance(point, Point) else point.period.isoformat()


def _runs_of(series: Series) -> str:
    return f"name = {write_value(series.name)} and {on_split(series.split)}"
