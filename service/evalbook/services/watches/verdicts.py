"""Judges a history by the rule of a watch."""

from collections.abc import Sequence
from dataclasses import replace
from hashlib import blake2b

import polars as pl

from evalbook import __version__
from evalbook.domain.history import Period, Point, Series, Timeline
from evalbook.domain.questions import Ranking
from evalbook.domain.watches import Reason, WatchRule, WatchStatus
from evalbook.errors import Problem, Unavailable, quoted
from evalbook.services.caller import Caller
from evalbook.services.history import calendar
from evalbook.services.history.series import history
from evalbook.store import runs, watches
from evalbook.times import now, timestamp

_REASONS = 20
_SEGMENTS = 3


def grounds(caller: Caller, rule: WatchRule) -> str:
    """A digest of all that a verdict rests on. It holds the day, because periods end at midnight."""
    moment = pl.Series([now()]).cast(pl.Datetime("us", "UTC"))
    today = calendar.first_days(moment, Timeline("day", rule.zone)).item()
    with caller.database.read() as connection:
        rows = watches.watched_runs(connection, caller.project, rule.names)
    own = [(metric.name, metric.formula, metric.better) for metric in caller.metrics.own]
    return blake2b(repr((__version__, rule, today, rows, own)).encode(), digest_size=16).hexdigest()


def judge(caller: Caller, rule: WatchRule, strict: bool) -> WatchStatus:
    """It fires if any series does, and is learning while none can be judged.

    Unless it is `strict`, a name whose history cannot be computed keeps no other from firing.
    """
    found, failure = _series(caller, rule)
    reasons: list[Reason] = []
    judged, blind = False, None
    for series in found:
        blind = blind or _why_blind(rule, series)
        newest = _newest_deciding(series.points)
        has_bound = rule.max is not None or rule.min is not None
        judged |= not series.learning or (has_bound and newest is not None)
        reasons += _degradation(caller, rule, series)
        if newest:
            reasons += _broken_bound(rule, series, *newest)
    if failure and (strict or not reasons):  # That name may be the one that was firing.
        raise failure
    if reasons:
        return WatchStatus("firing", reasons[:_REASONS], len(reasons), failure.detail if failure else blind)
    return WatchStatus("ok" if judged else "learning", error=blind)


def _series(caller: Caller, rule: WatchRule) -> tuple[list[Series], Problem | None]:
    """With the first error. One name at a time, so that no name's newest points are beyond the first page."""
    caller = replace(caller, split=rule.split, dataset=rule.dataset)
    ranking = Ranking(rule.metric, rule.where, **rule.aggregation)
    timeline = Timeline(every=rule.every, zone=rule.zone, by=rule.by)
    with caller.database.read() as connection:
        names = rule.names or watches.run_names(connection, caller.project)
    found, failure = [], None
    # A project with no runs is asked too, which finds the mistakes in a rule.
    for wanted in [[name] for name in names] or [[]]:
        try:
            found += history(caller, ranking, wanted, timeline=timeline).series
        except Unavailable:
            raise
        except Problem as problem:
            failure = failure or problem
    return found, failure


def _why_blind(rule: WatchRule, series: Series) -> str | None:
    """A slice may well be too small for a metric, but a whole series without values hides any trouble."""
    scored = [point for point in series.points if point.n]
    if series.where or not scored or scored[-1].value is not None:
        return None
    return (
        f"The {rule.metric} of {quoted(series.name)} is undefined on its newest point, so that is not"
        " watched. The metrics of its latest run give the reason."
    )


def _newest_deciding(points: Sequence[Point | Period]) -> tuple[str, float] | None:
    """Its time and its value."""
    for point in reversed(points):
        if point.decides and point.value is not None:
            when = point.period.isoformat() if isinstance(point, Period) else timestamp(point.evaluated_at)
            return when, point.value
    return None


def _broken_bound(rule: WatchRule, series: Series, when: str, value: float) -> list[Reason]:
    if rule.max is not None and value > rule.max:
        return [Reason("max", series.name, series.split, series.where, when, value, rule.max)]
    if rule.min is not None and value < rule.min:
        return [Reason("min", series.name, series.split, series.where, when, value, rule.min)]
    return []


def _degradation(caller: Caller, rule: WatchRule, series: Series) -> list[Reason]:
    found = series.degraded
    if found is None:
        return []
    metric = caller.metrics[rule.metric]
    levels = _levels(caller, rule, series) if metric.of_quantiles else ()
    before, after = metric.loss(found.before, levels), metric.loss(found.after, levels)
    # As in a gate, the fraction is of the distance to the ideal value, where there is one.
    if rule.min_worsening and after - before < rule.min_worsening * abs(before):
        return []
    segments = [segment.where for segment in found.segments[:_SEGMENTS]]
    about = series.name, series.split, series.where
    return [Reason("degraded", *about, found.since, found.after, found.before, segments)]


def _levels(caller: Caller, rule: WatchRule, series: Series) -> Sequence[float]:
    """Those of the series' latest run, which set the nominal coverage."""
    with caller.database.read() as connection:
        run = runs.latest(connection, caller.project, series.name, runs.on(series.split or "", rule.dataset))
    return run.roles.levels if run else ()
