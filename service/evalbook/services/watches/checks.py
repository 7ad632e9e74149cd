"""Keeps the states of watches current. A change of state and its alert are written together."""

import time
from dataclasses import replace

from sqlalchemy.orm import Session

from evalbook import concurrency
from evalbook.domain.watches import AlertType, WatchRule
from evalbook.errors import Unavailable
from evalbook.reports import alerts as texts
from evalbook.services.caller import Caller
from evalbook.services.runs import rescoring
from evalbook.services.watches import alerts, reasons, verdicts
from evalbook.services.watches.verdicts import Readings
from evalbook.store import watches
from evalbook.store.database import Database
from evalbook.store.models import Watch
from evalbook.times import now

_STRETCH_SECONDS = 2
_PATIENCE = 3600 * 10**6  # How long checks may be put off before an alert says so.


def record(session: Session, watch: Watch, rule: WatchRule, found: Readings | Unavailable) -> None:
    """For a watch that this transaction has locked, and that nobody has checked since it was read."""
    previous = watch.checked_at
    # Never backwards, whatever the clocks of replicas say: alerts are delivered in this order.
    watch.checked_at = max(now(), previous + 1)
    if isinstance(found, Unavailable):
        since = watch.verdict.failing_since or watch.checked_at
        watch.verdict, watch.error = replace(watch.verdict, failing_since=since), found.detail
        if previous < since + _PATIENCE <= watch.checked_at:
            alerts.announce(session, watch, "watch.error", [texts.unreadable(None, found.detail)])
        return
    status, news = reasons.advance(watch.verdict, watch.rule, rule, found, previous)
    if status.state != watch.verdict.state:
        watch.changed_at = watch.checked_at
    watch.rule, watch.verdict, watch.error = rule, status, status.error
    if news.ended:
        sentences = [texts.ended(rule, reason) for reason in news.ended]
        kind: AlertType = "watch.recovered" if status.reason_count else "watch.resolved"
        alerts.announce(session, watch, kind, sentences, news.ended)
    if news.begun or news.doubled:
        sentences = [texts.begun(rule, reason) for reason in news.begun]
        sentences += [texts.begun(rule, reason, again=True) for reason in news.doubled]
        alerts.announce(session, watch, "watch.firing", sentences, [*news.begun, *news.doubled])
    if news.errors:
        alerts.announce(session, watch, "watch.error", [texts.unreadable(*each) for each in news.errors])


def check_project(database: Database, project: str) -> bool:
    """Checks the watches whose runs have changed, for a short stretch. True if that was all of them."""
    concurrency.work_for(project)
    if not rescoring.catch_up(database, project):  # A history would wait for this very job to end.
        return False
    with database.session() as session:
        waiting = sorted(watches.every(session, project), key=lambda watch: watch.checked_at)
    deadline = time.monotonic() + _STRETCH_SECONDS
    done, postponed = True, None
    for watch in waiting:
        found: Readings | Unavailable | None
        try:
            found = verdicts.judge(Caller(database, project), watch.rule, watch.verdict)
        except Unavailable as problem:
            found = postponed = problem
        if found is None:
            continue
        done &= _record_unless_overtaken(database, watch, found)
        if time.monotonic() > deadline:
            done = False
            break
    if postponed:
        raise postponed
    if done:
        _wake_when_stale(database, project)
    return done


def wake(database: Database, subject: str) -> bool:
    """Has one project's watches checked, or on the hour those of all."""
    if subject.startswith(watches.ONE_PROJECT):
        with database.write(durable=False) as session:
            watches.wake(session, subject.removeprefix(watches.ONE_PROJECT))
        return True
    with database.read() as connection:
        projects = watches.projects(connection)
    for project in projects:
        with database.write(durable=False) as session:
            watches.wake(session, project)
            watches.wake_next_hour(session)
    return True


def _wake_when_stale(database: Database, project: str) -> None:
    """Silence changes no run, so nothing else would ask for the check that finds it."""
    with database.session() as session:
        statuses = [watch.verdict.names or {} for watch in watches.every(session, project)]
    moments = [each.stale_at for names in statuses for each in names.values() if each.stale_at]
    if moments and watches.is_soon(min(moments)):
        with database.write(durable=False) as session:
            watches.wake_at(session, project, min(moments))


def _record_unless_overtaken(database: Database, examined: Watch, found: Readings | Unavailable) -> bool:
    with database.write() as session:
        watch = watches.find(session, examined.project, examined.name, lock=True)
        if watch is None:
            return True
        if watch.checked_at != examined.checked_at:
            return False
        record(session, watch, watch.rule, found)
    return True
