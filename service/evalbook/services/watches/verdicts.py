"""Reads each name's history by the rule of a watch, and finds the reasons that it gives now."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from hashlib import blake2b

import polars as pl

from evalbook import __version__, times
from evalbook.domain.drift import Profile
from evalbook.domain.history import Period, Point, Series, Timeline
from evalbook.domain.questions import Ranking
from evalbook.domain.watches import NameStatus, NewestValue, Reason, WatchRule, WatchStatus
from evalbook.errors import Damaged, Problem, Unavailable, catchable_panics, quoted
from evalbook.metrics.registry import Metric
from evalbook.protocol import limits
from evalbook.services.caller import Caller
from evalbook.services.history import calendar, drift, pruned_runs, staleness
from evalbook.services.history.series import history
from evalbook.services.history.staleness import Arrivals
from evalbook.store import changes, names, runs, watches
from evalbook.times import now, timestamp

_SEGMENTS = 3
_EMPTY_PERIODS = 4  # After so many without rows, a slice is no longer watched.

logger = logging.getLogger("evalbook")

SeriesKey = tuple[str | None, str | None]  # The split, and the filter of the slice.


@dataclass
class Reading:
    """One name as it is now, whatever was found before."""

    status: NameStatus
    seqs: list[int]
    last_created_at: int
    is_pruned: bool
    failed: bool = False  # Its history could not be read.
    retired: bool = False
    splits: set[str | None] = field(default_factory=set)
    recent: dict[SeriesKey, list[float]] = field(default_factory=dict)  # The last few values that count.
    metric: Metric | None = None
    levels: dict[str | None, Sequence[float]] = field(default_factory=dict)  # By split.
    arrivals: dict[str | None, Arrivals] = field(default_factory=dict)
    newest_inputs: dict[tuple[str | None, str | None], dict[str, float]] = field(default_factory=dict)

    def loss(self, split: str | None, value: float) -> float:
        return float(self.metric.loss(value, self.levels.get(split, ()))) if self.metric else value


Readings = dict[str, Reading | None]  # For every watched name. None if it has not changed.


def judge(caller: Caller, rule: WatchRule, status: WatchStatus) -> Readings | None:
    """Reads the names that have changed since the status. None if nothing has."""
    found: Readings = {}
    for name, seen in _grounds(caller, rule).items():
        before = (status.names or {}).get(name)
        is_current = before and before.seen == seen and not (before.stale_at and before.stale_at <= now())
        found[name] = None if is_current else _read(caller, rule, name, seen, strict=False)
    is_settled = status.names is not None and found.keys() == status.names.keys() and not status.failing_since
    return None if is_settled and not any(found.values()) else found


def judge_all(caller: Caller, rule: WatchRule) -> Readings:
    """Reads every name, and raises the error of one whose history cannot be read."""
    _history(caller, rule, [""])  # No run has this name, so only the mistakes in the rule itself show.
    return {
        name: _read(caller, rule, name, seen, strict=True) for name, seen in _grounds(caller, rule).items()
    }


def _grounds(caller: Caller, rule: WatchRule) -> dict[str, str]:
    """For each name, a digest of all that its reading rests on. Periods end at midnight, so it holds the day.

    It is taken before the reading, so a run that arrives meanwhile leads to another.
    """
    moment = pl.Series([now()]).cast(pl.Datetime("us", "UTC"))
    today = calendar.first_days(moment, Timeline("day", rule.zone)).item()
    with caller.database.read() as connection:
        marks = changes.name_marks(connection, caller.project)
    own = [(metric.name, metric.formula, metric.better) for metric in caller.metrics.own]
    common = repr((__version__, rule, today, own))
    return {
        name: blake2b(f"{common}{marks.get(name)}".encode(), digest_size=8).hexdigest()
        for name in rule.names or sorted(marks)
    }


def _history(caller: Caller, rule: WatchRule, wanted: Sequence[str]) -> list[Series]:
    caller = replace(caller, split=rule.split, dataset=rule.dataset)
    ranking = Ranking(rule.metric, rule.where, **rule.aggregation)
    return history(caller, ranking, wanted, timeline=Timeline(rule.every, rule.zone, by=rule.by)).series


def _read(caller: Caller, rule: WatchRule, name: str, seen: str, *, strict: bool) -> Reading:
    """Unless it is `strict`, an error is part of the reading, so that it holds up no other name."""
    with caller.database.read() as connection:
        logged = watches.finished_runs(connection, caller.project, name)
        settings = names.settings(connection, caller.project, [name]).get(name)
    seqs = [seq for seq, _ in logged]
    baseline_from = settings.baseline_from if settings else None
    status = NameStatus(seen=seen, runs=len(seqs), last_seq=max(seqs, default=0), baseline_from=baseline_from)
    last_created_at = max((at for _, at in logged), default=0)
    reading = Reading(status, seqs, last_created_at, is_pruned=bool(pruned_runs.days(caller, [name])))
    if settings and settings.retired:
        reading.retired = True
        return reading
    try:
        with catchable_panics():
            _add_silences(reading, caller, rule, name)
            _add_series(reading, caller, rule, _history(caller, rule, [name]))
            if rule.drift:
                _add_drift(reading, caller, rule, name)
        return reading
    except Problem as problem:
        if strict or isinstance(problem, Unavailable):
            raise
        error = problem.detail
        if isinstance(problem, Damaged):  # Mending it changes no run.
            reading.status = replace(reading.status, seen=None)
    except Exception:
        if strict:
            raise
        logger.exception("%r of project %r could not be checked by a watch", name, caller.project)
        error = "The check failed unexpectedly. The server's log has the cause."
    reading.failed, reading.status = True, replace(reading.status, error=error, unreadable=True)
    return reading


def _add_silences(reading: Reading, caller: Caller, rule: WatchRule, name: str) -> None:
    if not rule.every or rule.stale_after == "never":
        return
    allowed = times.span(rule.stale_after) if rule.stale_after else None
    reasons, moments = [], []
    for split, arrivals in staleness.of_name(replace(caller, dataset=rule.dataset), name).items():
        if rule.split in (None, split or ""):
            reading.splits.add(split)
            reading.arrivals[split] = arrivals
            # In this order, a moment that passes between the two calls is not missed.
            moments.append(arrivals.next_stale_at(allowed))
            silences = arrivals.silences(allowed)
            reasons += [Reason(each.kind, name, split, None, timestamp(each.since)) for each in silences]
    reasons.sort(key=lambda reason: reason.split or "")
    reading.status = replace(
        reading.status, reasons=reasons, stale_at=min(filter(None, moments), default=None)
    )


def _add_series(reading: Reading, caller: Caller, rule: WatchRule, found: Sequence[Series]) -> None:
    reading.metric = caller.metrics[rule.metric]
    reading.splits |= {series.split for series in found}
    reasons, values, judged, blind, unreadable = [], [], False, None, False
    for series in _with_rows_lately(found):
        if reading.metric.of_quantiles and series.split not in reading.levels:
            reading.levels[series.split] = _levels(caller, rule, series)
        counting = _counting(series.points)
        # By day, two in a row may be no more than a weekend.
        recent = counting[-3:] if rule.every == "day" else counting[-2:]
        reading.recent[series.split, series.where] = [value for _, value in recent]
        undefined = _undefined_lately(series)
        if undefined and not blind:
            blind = (
                f"The {rule.metric} of {quoted(series.name)} is undefined on its newest point, so that is not"
                " watched. The metrics of its latest run give the reason."
            )
        unreadable |= undefined > 1  # One point may have only begun.
        judged |= not series.learning or (bool(counting) and (rule.max, rule.min) != (None, None))
        reasons += _degradation(reading, rule, series)
        if counting:
            reasons += _broken_bound(rule, series, *counting[-1])
            values.append(NewestValue(series.split, series.where, counting[-1][1]))
    reading.status = replace(
        reading.status,
        reasons=[*reading.status.reasons, *reasons],
        values=values[: limits.WATCH_VALUES.most],
        judged=judged,
        error=blind,
        unreadable=unreadable,
    )


def _add_drift(reading: Reading, caller: Caller, rule: WatchRule, name: str) -> None:
    caller = replace(caller, split=rule.split, dataset=rule.dataset)
    reasons = [*reading.status.reasons]
    for column in drift.drift(caller, [name], Timeline(rule.every, rule.zone), rule.where).columns:
        reading.splits.add(column.split)
        points = [point for point in column.points if point.decides]
        if points:
            reading.newest_inputs[column.split, column.column] = _figures(points[-1])
        if column.since:
            usual = [point for point in points if point.period < column.since]
            moved = _most_moved(usual[-1], points[-1]) if usual else None
            about = name, column.split, None, column.since.isoformat()
            reasons.append(Reason("drift", *about, column=column.column, text=column.text, moved=moved))
    reading.status = replace(reading.status, reasons=reasons)


def _figures(profile: Profile) -> dict[str, float]:
    ends = {"p5": profile.p5, "p95": profile.p95}
    shares = {f"share of {text}": share for text, share in profile.shares.items()}
    shares |= {"absent": profile.absent, "missing": profile.missing, "varied": profile.varied}
    return shares | {name: value for name, value in ends.items() if value is not None}


def _most_moved(usual: Profile, newest: Profile) -> tuple[str, float, float]:
    """It tells whether the column is back, should the usual periods be deleted."""
    before, after = _figures(usual), _figures(newest)
    width = max((each.p95 or 0) - (each.p5 or 0) for each in (usual, newest)) or 1

    def distance(name: str) -> float:
        return abs(after.get(name, 0) - before[name]) / (width if name in ("p5", "p95") else 1)

    name = max(before, key=distance)
    return name, before[name], after.get(name, 0)


def _with_rows_lately(found: Sequence[Series]) -> list[Series]:
    """Leaves out each slice that has had no rows in the last periods in which others had some."""
    periods: dict[str | None, set[date]] = defaultdict(set)
    for series in found:
        periods[series.split].update(_periods(series))
    last = {split: set(sorted(days)[-_EMPTY_PERIODS:]) for split, days in periods.items()}
    return [each for each in found if not each.where or last[each.split].intersection(_periods(each))]


def _periods(series: Series) -> list[date]:
    return [point.period for point in series.points if isinstance(point, Period)]


def _undefined_lately(series: Series) -> int:
    """How many of its newest points have rows but no value. A slice may well be too small for a metric."""
    values = [] if series.where else [point.value for point in series.points if point.n][::-1]
    return next((place for place, value in enumerate(values) if value is not None), len(values))


def _counting(points: Sequence[Point | Period]) -> list[tuple[str, float]]:
    """The time and the value of each point that counts."""
    return [
        (
            point.period.isoformat() if isinstance(point, Period) else timestamp(point.evaluated_at),
            point.value,
        )
        for point in points
        if point.decides and point.value is not None
    ]


def _broken_bound(rule: WatchRule, series: Series, when: str, value: float) -> list[Reason]:
    if rule.max is not None and value > rule.max:
        return [Reason("max", series.name, series.split, series.where, when, value, rule.max)]
    if rule.min is not None and value < rule.min:
        return [Reason("min", series.name, series.split, series.where, when, value, rule.min)]
    return []


def _degradation(reading: Reading, rule: WatchRule, series: Series) -> list[Reason]:
    found = series.degraded
    if found is None:
        return []
    before, after = reading.loss(series.split, found.before), reading.loss(series.split, found.after)
    # As in a gate, the fraction is of the distance to the ideal value, where there is one.
    if rule.min_worsening and after - before < rule.min_worsening * abs(before):
        return []
    segments = [segment.where for segment in found.segments[:_SEGMENTS]]
    about = series.name, series.split, series.where
    reason = Reason("degraded", *about, found.since, found.after, found.before, segments)
    return [replace(reason, cause=found.cause, text=found.text or None)]


def _levels(caller: Caller, rule: WatchRule, series: Series) -> Sequence[float]:
    """Those of the series' latest run, which set the nominal coverage."""
    with caller.database.read() as connection:
        run = runs.latest(connection, caller.project, series.name, runs.on(series.split or "", rule.dataset))
    return run.roles.levels if run else ()
