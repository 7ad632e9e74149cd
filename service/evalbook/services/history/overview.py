"""One row for each model, with those that need attention first."""

import logging
import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from statistics import median

import msgspec
import polars as pl
from cachetools import TTLCache

from evalbook import concurrency, times
from evalbook.domain.history import Period, Series, Timeline
from evalbook.domain.models import ModelRow, Models
from evalbook.domain.questions import Ranking
from evalbook.domain.run import Run
from evalbook.errors import Problem, Unavailable, catchable_panics
from evalbook.services import daily_sums, references
from evalbook.services.cache import cached
from evalbook.services.caller import Caller
from evalbook.services.history import calendar, drift, staleness
from evalbook.services.history.pruned_runs import PrunedRun
from evalbook.services.history.series import whole_by_period
from evalbook.services.history.staleness import Arrivals
from evalbook.services.runs import rescoring, search
from evalbook.store import changes, jobs, runs
from evalbook.store import names as stored_names
from evalbook.store.database import Database

JUDGE_MODELS = "judge_models"  # The kind of job. Its subject is a project, a table and the last name done.

_USUAL_POINTS = 52
_NEWEST_RUNS = 200
_MOST_NAMES = 200
_MOST_FOLLOWED, _FOLLOW_SECONDS = 32, 8 * 86_400
_PATIENCE_SECONDS = 60  # With a project in which logging never pauses.
_STRETCH_SECONDS = 1

logger = logging.getLogger("evalbook")


@dataclass
class _Judged:
    """A row before the clock is consulted. `worsening` only orders the rows."""

    row: ModelRow
    arrivals: Arrivals = field(default_factory=Arrivals)
    worsening: float = 0


@dataclass(frozen=True)
class _Table:
    """The question that a table of all of a project's models answers."""

    project: str
    split: str | None
    dataset: str | None
    metric: str
    timeline: Timeline


@dataclass
class _Followed:
    """What a table rested on when it was last brought up to date, and when it was last looked at."""

    done: object
    seen: object
    done_at: float


_followed: TTLCache[tuple[Database, _Table], _Followed] = TTLCache(_MOST_FOLLOWED, _FOLLOW_SECONDS)
_lock = threading.Lock()


def models(caller: Caller, metric: str, timeline: Timeline, names: Sequence[str] = ()) -> Models:
    caller.metrics[metric]  # An unknown one is the question's fault, and no model's.
    if not names:
        table = _Table(caller.project, caller.split, caller.dataset, metric, timeline)
        grounds = _grounds(caller.database, table)
        with _lock:
            _followed[caller.database, table] = _Followed(grounds, grounds, time.monotonic())
    by_name = _each_name(caller, metric, timeline, lambda name: not names or name in names)
    found = [each for _, own in by_name for each in own]
    for each in found:
        _look_at_clock(each)
    return Models(metric, [each.row for each in sorted(found, key=_urgency)])


def has_periods(caller: Caller) -> bool:
    """Whether some name has rows on several days, going by the newest runs. No history is worked out."""
    newest = search.list_runs(caller, "status = 'finished'", limit=_NEWEST_RUNS).runs
    sums = daily_sums.stored(caller, newest, [])
    days: dict[tuple[str, str | None], set[date]] = defaultdict(set)
    # Experiments repeat one test set on many days, and it counts once.
    for run in {(run.name, run.fingerprint): run for run in newest if run.seq in sums}.values():
        own = times.day(run.labels.evaluated_at)
        days[run.name, run.labels.split].update(day or own for day in sums[run.seq].days)
    return any(len(each) > 1 for each in days.values())


def names_beside(caller: Caller, table: Run) -> list[str]:
    """The other names on the split and dataset of this `name@all`, which may share rows with it."""
    among = runs.on(table.labels.split or "", table.labels.dataset)
    with caller.database.read() as connection:
        found = stored_names.in_use(connection, table.project, _MOST_NAMES, among)
    return [name for name in found if name != table.name]


def request_outdated(database: Database) -> None:
    """Has the tables that this worker was lately asked for brought up to date, once logging has paused."""
    with _lock:
        own = [(table, each) for (owner, table), each in [*_followed.items()] if owner is database]
    for table, followed in own:
        grounds, now = _grounds(database, table), time.monotonic()
        if grounds == followed.done:
            followed.done_at = now
        elif grounds == followed.seen or now > followed.done_at + _PATIENCE_SECONDS:
            followed.done, followed.done_at = grounds, now
            _request(database, table, "")
        followed.seen = grounds


def _request(database: Database, table: _Table, after: str) -> None:
    with database.write(durable=False) as session:
        jobs.request(session, JUDGE_MODELS, msgspec.json.encode([table.project, table, after]).decode())


def catch_up(database: Database, subject: str) -> bool:
    """Judges a table's changed names for a short stretch, and leaves the later ones to a new job."""
    project, table, after = msgspec.json.decode(subject, type=tuple[str, _Table, str])
    concurrency.work_for(project)
    if not rescoring.catch_up(database, project):  # A history would wait for this very job to end.
        return False
    caller = Caller(database, project, split=table.split, dataset=table.dataset)
    deadline = time.monotonic() + _STRETCH_SECONDS
    for name, _ in _each_name(caller, table.metric, table.timeline, lambda name: name > after):
        if time.monotonic() > deadline:
            # Starting again from the first name would never end while the first names keep changing.
            _request(database, table, name)
            break
    return True


def _grounds(database: Database, table: _Table) -> tuple[int | None, date]:
    with database.read() as connection:
        return changes.project_mark(connection, table.project), _present_period(table.timeline)


def _present_period(timeline: Timeline) -> date:
    day: date = calendar.first_days(pl.Series([times.now()]).cast(pl.Datetime("us", "UTC")), timeline).item()
    return day


def _each_name(
    caller: Caller, metric: str, timeline: Timeline, is_wanted: Callable[[str], bool]
) -> Iterator[tuple[str, list[_Judged]]]:
    """A name's rows are cached until its runs or settings change, or a period ends."""
    with caller.database.read() as connection:
        marks = changes.name_marks(connection, caller.project)
    period = _present_period(timeline)
    asked = ["models", caller.project, caller.split, caller.dataset, metric, timeline, period]
    for name in sorted(filter(is_wanted, marks)):
        judge = partial(_of_name, caller, name, metric, timeline)
        try:
            with catchable_panics():
                found = cached(caller, [], [*asked, name, marks[name]], list[_Judged], judge)
        except Unavailable:
            raise
        except Problem as problem:
            found = _failed(caller, name, problem.detail)
        except Exception:
            logger.exception("the history of %r in project %r could not be read", name, caller.project)
            found = _failed(caller, name, "It failed unexpectedly. The server's log has the cause.")
        yield name, found


def _of_name(caller: Caller, name: str, metric: str, timeline: Timeline) -> list[_Judged]:
    whole, lines, starts = whole_by_period(caller, Ranking(metric), [name], timeline)
    by_split = {line[0].run.labels.split: line for line in lines}
    arrivals = staleness.of_name(caller, name)
    found = []
    for series in whole:
        row = _row(series)
        row.pruned_before = starts.get(name)
        if live := [part.run for part in by_split[series.split] if not isinstance(part.run, PrunedRun)]:
            row.id, row.unit = (
                references.id_of_all(live[-1], caller.dataset is not None),
                live[-1].labels.unit,
            )
        if row.value is not None and row.usual and row.usual > 0 and caller.metrics[metric].better == "lower":
            row.rise = row.value / row.usual - 1
        if not series.retired:
            row.drifted = drift.drifted(caller, by_split[series.split], timeline, series.baseline_from)
        worsening = _worsening(caller, row, metric)
        found.append(_Judged(row, arrivals.get(series.split, Arrivals()), worsening))
    return found


def _row(series: Series) -> ModelRow:
    row = ModelRow(series.name, series.split, series.state, baseline_from=series.baseline_from)
    row.n, row.pending = sum(each.n for each in series.points), sum(each.pending for each in series.points)
    periods = [each for each in series.points if isinstance(each, Period)]
    row.recent = periods[-_USUAL_POINTS:]
    values = {each.period: each.value for each in periods if each.decides and each.value is not None}
    if values:
        row.period, row.value = values.popitem()
        row.usual = median([*values.values()][-_USUAL_POINTS:]) if values else None
    if series.degraded and not series.retired:
        row.usual, row.since, row.cause = series.degraded.before, series.degraded.since, series.degraded.cause
        row.text = series.degraded.text
    return row


def _worsening(caller: Caller, row: ModelRow, metric_name: str) -> float:
    if row.value is None or row.usual is None:
        return 0
    metric, newest = caller.metrics[metric_name], None
    if metric.of_quantiles:
        with caller.database.read() as connection:
            newest = runs.latest(
                connection, caller.project, row.name, runs.on(row.split or "", caller.dataset)
            )
    now, usual = (metric.loss(each, newest.roles.levels if newest else ()) for each in (row.value, row.usual))
    if metric.better == "higher" and (best := metric.bounds[1]) is not None:
        now, usual = now + best, usual + best  # What R² lacks of 1 changes by ratios, as an error does.
    # As an angle, which keeps the order of the fractions and stays finite where the usual loss is 0.
    return math.atan2(now - usual, abs(usual))


def _failed(caller: Caller, name: str, error: str) -> list[_Judged]:
    arrivals = {caller.split or None: Arrivals()}
    with suppress(Problem):
        known = staleness.of_name(caller, name)
        arrivals = {split: known[split] for split in known if caller.split in (None, split or "")} or arrivals
    return [
        _Judged(ModelRow(name, split, error=error), arrivals[split]) for split in sorted(arrivals, key=str)
    ]


def _look_at_clock(judged: _Judged) -> None:
    row, arrivals = judged.row, judged.arrivals
    row.last_row, row.last_actual = arrivals.rows.last, arrivals.actuals.last
    if row.state not in (None, "retired") and (silences := arrivals.silences()):
        row.silences = silences
        row.state, row.since = "stale", row.since or times.timestamp(min(each.since for each in silences))


def _urgency(judged: _Judged) -> tuple[int, float]:
    row = judged.row
    if row.state == "retired":
        return 3, 0
    if row.cause:
        return 0, -judged.worsening
    return (1, -judged.worsening) if row.needs_attention else (2, 0)
