"""Keeps the states of watches current. A change of state and its alert are written together."""

import logging
import time
from dataclasses import dataclass

from sqlalchemy.orm import Session

from evalbook import concurrency
from evalbook.domain.watches import WatchRule, WatchStatus
from evalbook.errors import Damaged, Problem, Unavailable, catchable_panics
from evalbook.services.caller import Caller
from evalbook.services.runs import rescoring
from evalbook.services.watches import alerts, verdicts
from evalbook.store import watches
from evalbook.store.database import Database
from evalbook.store.models import Watch
from evalbook.times import now

_STRETCH_SECONDS = 2

logger = logging.getLogger("evalbook")


@dataclass(frozen=True)
class Finding:
    """A verdict or an error. `seen` is None if it should not be relied on to last."""

    verdict: WatchStatus | None
    error: str | None
    seen: str | None


def examine(caller: Caller, rule: WatchRule, seen: str, *, strict: bool = True) -> Finding:
    """It runs outside any transaction, so the runs may change under it."""
    verdict = verdicts.judge(caller, rule, strict)
    return Finding(verdict, verdict.error, seen if verdicts.grounds(caller, rule) == seen else None)


def record(session: Session, watch: Watch, finding: Finding) -> None:
    """For a watch that this transaction has locked, and that nobody has written since it was examined."""
    # Never backwards, whatever the clocks of replicas say: alerts are delivered in this order.
    watch.checked_at = max(now(), watch.checked_at + 1)
    watch.error, watch.seen = finding.error, finding.seen
    if finding.verdict is None:
        return
    states = {watch.verdict.state, finding.verdict.state}
    watch.verdict = finding.verdict
    if len(states) > 1:
        watch.changed_at = watch.checked_at
        if "firing" in states:
            alerts.announce(session, watch)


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
        try:
            finding = _finding(Caller(database, project), watch)
        except Unavailable as problem:
            finding, postponed = Finding(None, problem.detail, None), problem
        if finding is None:
            continue
        done &= _record_unless_overtaken(database, watch, finding)
        if time.monotonic() > deadline:
            done = False
            break
    if postponed:
        raise postponed
    return done


def wake_all(database: Database) -> bool:
    with database.read() as connection:
        projects = watches.projects(connection)
    for project in projects:
        with database.write(durable=False) as session:
            watches.wake(session, project)
            watches.wake_next_hour(session)
    return True


def _finding(caller: Caller, watch: Watch) -> Finding | None:
    """None if nothing has changed. An error is a finding too, so that it holds up no other watch."""
    seen = None
    try:
        with catchable_panics():
            seen = verdicts.grounds(caller, watch.rule)
            return None if seen == watch.seen else examine(caller, watch.rule, seen, strict=False)
    except Unavailable:
        raise
    except Damaged as damage:  # Mending it changes no run.
        return Finding(None, damage.detail, None)
    except Problem as problem:
        return Finding(None, problem.detail, seen)
    except Exception:
        logger.exception("watch %r of project %r could not be checked", watch.name, watch.project)
        return Finding(None, "The check failed unexpectedly. The server's log has the cause.", seen)


def _record_unless_overtaken(database: Database, examined: Watch, finding: Finding) -> bool:
    with database.write() as session:
        watch = watches.find(session, examined.project, examined.name, lock=True)
        if watch is None:
            return True
        if watch.checked_at != examined.checked_at:
            return False
        record(session, watch, finding)
    return True
