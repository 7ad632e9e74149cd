"""Which series of a history are drawn, as the lines that static/lines.js takes."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from evalbook import wording
from evalbook.domain.evaluation import Interval
from evalbook.domain.history import History, Period, Point, Series, Timeline
from evalbook.domain.questions import MetricsQuestion, Ranking, Uncertainty
from evalbook.domain.run import Run
from evalbook.errors import Conflict, Invalid, NotFound, nearest
from evalbook.expressions.literals import write_value
from evalbook.services.caller import Caller
from evalbook.services.inspect.metrics import run_metrics
from evalbook.services.runs import search
from evalbook.times import timestamp
from evalbook.web.helpers import link
from evalbook.web.lists import on_split
from evalbook.web.period_links import PeriodLinks

Chart = dict[str, Any]

_TOGETHER = 8  # As many as there are colours.
_PLOTTED = 12
_PLOTTED_BY_NAME = 24
# A run's interval is worked out from its pairs, so only the newest runs get one.
_INTERVAL_RUNS = 40
_INTERVAL_PAIRS = 3_000_000
_NAMES_SUGGESTED = 1000
_HOUR = 3_600_000_000


@dataclass(frozen=True)
class AbsentName:
    """A name that was asked for and has no series. If the project lacks it, another may be `meant`."""

    name: str
    has_runs: bool
    meant: str | None


def absent_names(caller: Caller, names: list[str], found: History) -> list[AbsentName]:
    absent, whole = [], replace(caller, split=None, dataset=None)
    for name in names:
        if all(each.name != name for each in found.series):
            has_runs = bool(search.list_runs(whole, f"name = {write_value(name)}", limit=1).runs)
            meant = None if has_runs else nearest(name, search.list_names(caller, _NAMES_SUGGESTED))
            absent.append(AbsentName(name, has_runs, meant))
    return absent


class Charts:
    def __init__(
        self,
        caller: Caller,
        found: History,
        ranking: Ranking,
        timeline: Timeline,
        by_version: bool,
        named: bool,
        confidence: float = 0.95,
    ) -> None:
        self._caller, self._ranking, self._timeline, self._by_version = caller, ranking, timeline, by_version
        self._label = caller.metrics[ranking.metric].label
        self._confidence, self.level = confidence, wording.percent(confidence, 6)
        self._kept = {
            "metric": ranking.metric,
            "confidence": None if confidence == Uncertainty().confidence else confidence,
            **ranking.aggregation,
        }
        # Only some are drawn, so those in trouble come first.
        series = sorted(found.series, key=lambda s: (not s.degraded, not self.regressions(s), -len(s.points)))
        drawable = [each for each in series if named or len(each.points) > 1 or self.regressions(each)]
        self.plotted = drawable[: _PLOTTED_BY_NAME if named else _PLOTTED]
        drawn = set(map(id, self.plotted))
        self.others = [each for each in series if id(each) not in drawn]
        self._intervals = self._newest_intervals()
        self._newest = {
            id(each): search.list_runs(caller, _runs_of(each), limit=1).runs for each in self.plotted
        }
        self._named = named
        self._links = {
            id(each): PeriodLinks(caller, each, ranking.where, timeline, self._kept)
            for each in self.plotted
            if timeline.every
        }

    @property
    def newest_runs(self) -> list[Run]:
        return [run for runs in self._newest.values() for run in runs]

    @staticmethod
    def regressions(series: Series) -> int:
        return sum(isinstance(point, Point) and point.regression for point in series.points)

    def together(self) -> Chart:
        """Unless they were asked for by name, only the series in the unit of the first share its axis."""
        units = [{run.labels.unit for run in self._newest[id(each)]} for each in self.plotted]
        alike = [
            each for each, unit in zip(self.plotted, units, strict=True) if self._named or unit == units[0]
        ]
        return self._chart(alike[:_TOGETHER])

    def alone(self, series: Series) -> Chart:
        return self._chart([series])

    def address(self, series: Series, point: Point | Period) -> str | None:
        """The page of the point's rows. There is none if they have been pruned."""
        if isinstance(point, Point):
            return link("run_pages.one_run", run=point.run, project=None, **self._kept)
        return self._links[id(series)].address(point.period)

    def _newest_intervals(self) -> dict[str, Interval | None]:
        aged = [
            (age, p) for s in self.plotted for age, p in enumerate(s.points[::-1]) if isinstance(p, Point)
        ]
        question = MetricsQuestion(
            [self._ranking.metric], None, Uncertainty(self._confidence), **self._ranking.aggregation
        )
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
            f"Bars are {self.level} intervals.": has_interval and all(has_interval),
            f"Bars are {self.level} intervals, where they are drawn.": any(has_interval)
            and not all(has_interval),
            "▲ is significantly worse than the run before it on its test set.": any(
                map(self.regressions, series)
            ),
            "No line joins runs on different test sets.": any(point.get("apart") for point in points),
            "The shaded stretch is degraded.": any(line["shaded"] for line in lines),
            "A hollow point is not tested.": any(point["hollow"] for point in points),
            "Click a point to open it.": any(point["href"] for point in points),
            "Points whose rows were pruned do not open.": not all(point["href"] for point in points),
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
            interval and f"{self.level} interval: {wording.interval(interval)}",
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
