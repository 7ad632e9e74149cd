"""Raising alerts, listing them, and delivering them from the outbox."""

import secrets
from dataclasses import fields

import orjson
from sqlalchemy.orm import Session

from evalbook.domain import cursors
from evalbook.domain.watches import Alert, AlertPage, Delivery
from evalbook.domain.webhooks import WebhookHosts
from evalbook.errors import Problem, Unavailable, quoted
from evalbook.reports.alerts import text
from evalbook.services.caller import Caller
from evalbook.services.monitor import posting
from evalbook.store import alerts, watch_models, watches
from evalbook.store.database import Database
from evalbook.times import now, timestamp

_GIVE_UP_SECONDS = 3 * 86_400


def announce(session: Session, watch: watch_models.Watch) -> None:
    """Call it in the transaction in which the watch begins or ceases to fire."""
    alert = watch_models.Alert(
        id=f"msg_{secrets.token_hex(16)}",
        project=watch.project,
        watch=watch.name,
        type="watch.firing" if watch.verdict.state == "firing" else "watch.resolved",
        at=watch.changed_at,
        text=text(watch.project, watch.name, watch.rule, watch.verdict),
        reasons=watch.verdict.reasons,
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


def deliver_next(database: Database, subject: str, hosts: WebhookHosts) -> bool:
    """One attempt at a watch's oldest pending alert. True if there is none. A failure raises."""
    project, name = alerts.watch_of(subject)
    with database.session() as session:
        alert = alerts.oldest_pending(session, project, name)
        watch = watches.find(session, project, name)
    if alert is None or watch is None or watch.webhook is None:
        return True
    delivery: Delivery = "delivered"
    error = None
    try:
        # The operator may have taken the host off the list since the watch was set.
        posting.post(hosts.admit(watch.webhook), watch.secret, alert.id, _body(alert))
    except Problem as problem:
        error = problem.detail
        delivery = "failed" if now() - alert.at > _GIVE_UP_SECONDS * 10**6 else "pending"
    with database.write() as session:
        alerts.note_attempt(session, alert.id, delivery, error)
    if delivery == "pending":
        raise Unavailable("not_delivered", f"Watch {quoted(name)} of project {quoted(project)}: {error}")
    return False


def _body(alert: watch_models.Alert) -> bytes:
    data = {"project": alert.project, "watch": alert.watch, "reasons": alert.reasons}
    return orjson.dumps(
        {"type": alert.type, "timestamp": timestamp(alert.at), "text": alert.text, "data": data}
    )
