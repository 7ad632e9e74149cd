"""Raising alerts, listing them, and delivering them from the outbox."""

import logging
import secrets
from collections.abc import Sequence
from dataclasses import asdict, fields
from datetime import timedelta

import orjson
from sqlalchemy.orm import Session

from evalbook.domain import cursors
from evalbook.domain.watches import Alert, AlertPage, AlertType, Format, Reason
from evalbook.domain.webhooks import WebhookHosts
from evalbook.errors import Problem
from evalbook.protocol import limits
from evalbook.reports.alerts import teams_message, text
from evalbook.services.caller import Caller
from evalbook.services.watches import posting
from evalbook.store import alerts, jobs, models, watches
from evalbook.store.database import Database
from evalbook.store.models import Job
from evalbook.times import now, timestamp

_GIVE_UP_SECONDS = 3 * 86_400
_HIDDEN = ("last_value", "alerted", "held", "moved")  # Of a reason.

logger = logging.getLogger("evalbook")


def announce(
    session: Session,
    watch: models.Watch,
    type: AlertType,
    sentences: Sequence[str],
    reasons: Sequence[Reason] = (),
) -> None:
    """Call it in the transaction that records the check."""
    watch.checked_at += 1  # A check may raise several alerts, and their times are their order.
    alert = models.Alert(
        id=f"msg_{secrets.token_hex(16)}",
        project=watch.project,
        watch=watch.name,
        type=type,
        at=watch.checked_at,
        text=text(watch.project, watch.name, type, sentences, watch.verdict.reason_count),
        reasons=list(reasons[: limits.ALERT_REASONS.most]),
        delivery="pending" if watch.webhook else "none",
    )
    alerts.add(session, alert)


def list_alerts(caller: Caller, watch: str | None, limit: int, cursor: str | None) -> AlertPage:
    _, after = cursors.decode(cursor, "alerts")
    with caller.database.session() as session:
        rows = alerts.newest_first(session, caller.project, watch, limit + 1, after)
    page = [Alert(**{each.name: getattr(row, each.name) for each in fields(Alert)}) for row in rows[:limit]]
    following = cursors.encode("alerts", 0, [page[-1].at, page[-1].id]) if len(rows) > limit else None
    return AlertPage(page, following)


def count_pending(database: Database) -> dict[tuple[str, str], int]:
    """By project and watch."""
    with database.read() as connection:
        return alerts.count_pending(connection)


def deliver_next(database: Database, job: Job, hosts: WebhookHosts) -> bool | timedelta:
    """One attempt at a watch's oldest pending alert. True if there is none; after a failure, the wait."""
    project, name = alerts.watch_of(job.subject)
    with database.session() as session:
        alert = alerts.oldest_pending(session, project, name)
        watch = watches.find(session, project, name)
    if alert is None or watch is None or watch.webhook is None:
        return True
    body = _body(alert, watch.rule.format)
    try:
        # The operator may have taken the host off the list since the watch was set.
        failure = posting.post(hosts.admit(watch.webhook), watch.secret, alert.id, body)
    except Problem as problem:
        failure = posting.Failure(problem.detail)
    if failure is None:
        with database.write() as session:
            alerts.note_attempt(session, alert.id, "delivered", None)
        return False
    logger.error("An alert of watch %r of project %r was not delivered. %s", name, project, failure.error)
    with database.write() as session:
        latest = watches.find(session, project, name, lock=True)
        if latest is None or latest.webhook != watch.webhook:  # The answer says nothing of a new one.
            return False
        give_up = failure.gone or now() - alert.at > _GIVE_UP_SECONDS * 10**6
        alerts.note_attempt(session, alert.id, "failed" if give_up else "pending", failure.error)
        if failure.gone:
            latest.webhook = None
            alerts.cancel_pending(session, project, name)
            return False
    return timedelta(seconds=max(failure.wait_seconds, 0 if give_up else jobs.backoff_seconds(job)))


def _body(alert: models.Alert, format: Format) -> bytes:
    if format == "text":
        return orjson.dumps({"text": alert.text})
    if format == "teams":
        return orjson.dumps(teams_message(alert.text))
    reasons = [
        {name: value for name, value in asdict(reason).items() if name not in _HIDDEN}
        for reason in alert.reasons
    ]
    data = {"project": alert.project, "watch": alert.watch, "reasons": reasons}
    return orjson.dumps(
        {"type": alert.type, "timestamp": timestamp(alert.at), "text": alert.text, "data": data}
    )
