"""Lets the totals of pruned runs stand in for them in a history."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from evalbook.domain.history import History, Timeline
from evalbook.domain.pruning import Totals
from evalbook.domain.questions import Ranking
from evalbook.domain.run import Run
from evalbook.expressions.tree import fields_of
from evalbook.services.caller import Caller
from evalbook.services.inspect.scores import summed_terms, sums_key
from evalbook.services.models import conditions, replacement
from evalbook.services.models.replacement import CurrentRows
from evalbook.store import pruned, runs
from evalbook.store.search import filters

_UTC = ("UTC", "utc", "Etc/UTC", "+00:00", " 00:00")
# Other conditions choose among runs that replaced each other, and the replaced rows are not in the totals.
_FIELDS = {"name", "dataset", "split"}


@dataclass(kw_only=True)
class PrunedRun(Run):
    """It has no pairs."""

    totals: Totals


def days(caller: Caller, names: Sequence[str]) -> dict[str, date]:
    with caller.database.read() as connection:
        return pruned.days(connection, caller.project, names)


def added(
    caller: Caller, live: list[Run], ranking: Ranking, names: Sequence[str], timeline: Timeline
) -> tuple[list[Run], dict[str, date]]:
    """The runs with the pruned ones that can be counted, and the day of each name that starts later."""
    found, later = _find(caller, ranking, names, timeline)
    if not found:
        return live, later
    # A run may have been pruned since it was read.
    every = {(run.name, run.version): run for run in (*live, *found)}
    return sorted(every.values(), key=lambda run: (run.labels.evaluated_at, run.version)), later


def current_rows(caller: Caller, line: Sequence[Run]) -> list[CurrentRows]:
    live = iter(replacement.current_rows(caller, [run for run in line if not isinstance(run, PrunedRun)]))
    return [
        CurrentRows(run.totals.rows, run.totals.replaced) if isinstance(run, PrunedRun) else next(live)
        for run in line
    ]


def marked(history: History, starts: dict[str, date]) -> History:
    for series in history.series:
        series.pruned_before = starts.get(series.name)
    shown = [each.pruned_before for each in history.series] or list(starts.values())
    history.pruned_before = max(filter(None, shown), default=None)
    return history


def _find(
    caller: Caller, ranking: Ranking, names: Sequence[str], timeline: Timeline
) -> tuple[list[PrunedRun], dict[str, date]]:
    starts, metric = days(caller, names), caller.metrics[ranking.metric]
    is_by_day = timeline.every and timeline.zone in _UTC and not (timeline.by or ranking.aggregation)
    if not (starts and is_by_day and summed_terms(metric)):
        return [], starts
    of_runs, of_rows = conditions.split_for(caller, ranking.where, names)
    if of_rows or not all(_FIELDS.issuperset(fields_of(each)) for each in of_runs):
        return [], starts
    found, later, key = [], {}, sums_key(metric)
    tests = [*map(filters.on_text_columns, of_runs), *runs.on(caller.split, caller.dataset)]
    with caller.database.read() as connection:
        for name, day in starts.items():
            for totals in pruned.totals(connection, caller.project, name, *map(pruned.as_test, tests)):
                means = totals.daily.means
                # The metric may have been defined since. Without quantiles, a run has no value for theirs.
                if key in means or (metric.of_quantiles and not totals.roles.quantiles):
                    totals.daily.means = {key: means.get(key, b"")}
                    found.append(_as_run(caller.project, name, totals))
                else:
                    later[name] = day
    return found, later


def _as_run(project: str, name: str, totals: Totals) -> PrunedRun:
    return PrunedRun(
        id="",
        project=project,
        name=name,
        version=totals.version,
        created_at=totals.created_at,
        labels=totals.labels,
        roles=totals.roles,
        fingerprint=totals.fingerprint,
        totals=totals,
    )
