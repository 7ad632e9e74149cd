"""Setting, reading and deleting watches."""

import base64
import secrets
from dataclasses import replace

from evalbook.domain import webhooks
from evalbook.domain.watches import NewestValue, Watch, WatchRule
from evalbook.domain.webhooks import WebhookHosts
from evalbook.errors import NotFound, nearest, quoted
from evalbook.protocol import limits
from evalbook.services.caller import Caller
from evalbook.services.watches import checks, verdicts
from evalbook.store import alerts, models, watches
from evalbook.store.database import Database


def set_watch(
    caller: Caller,
    name: str,
    rule: WatchRule,
    webhook: str | None,
    hosts: WebhookHosts,
    *,
    keep_webhook: bool = False,
) -> Watch:
    """The history is read first, so a rule that it refuses is never stored."""
    database, project = caller.database, caller.project
    if webhook is not None:
        hosts.admit(webhook)
    with database.session() as session:
        earlier = watches.find(session, project, name)
    found = verdicts.judge_all(caller, rule)
    secret = "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()
    with database.write() as session:
        while (watch := watches.find(session, project, name, lock=True)) is None:
            limits.WATCHES.enforce(watches.count(session, project) + 1, "watches", "Delete one first.")
            watches.add_if_new(session, project, name, rule, secret)
        overtaken = watch.checked_at not in (0, earlier and earlier.checked_at)
        webhook = watch.webhook if keep_webhook else webhook
        if webhook != watch.webhook:  # It need not wait as long as the old one asked for.
            alerts.hurry(session, project, name)
        watch.webhook = webhook
        if not (overtaken and watch.rule == rule):  # That check may have seen newer runs than this one.
            checks.record(session, watch, rule, found)
        if webhook is None:
            alerts.cancel_pending(session, project, name)
        session.flush()
        watches.wake(session, project)  # For a run that arrived while the history was read.
        watches.wake_next_hour(session)
        shown = _shown(watch)
        is_new = watch.secret == secret
    database.jobs_waiting.set()
    return replace(shown, secret=secret) if is_new else shown


def read_watch(caller: Caller, name: str) -> Watch:
    with caller.database.session() as session:
        watch = watches.find(session, caller.project, name)
    if watch is None:
        raise _missing(caller, name)
    return _shown(watch)


def list_watches(caller: Caller) -> list[Watch]:
    with caller.database.session() as session:
        return [_shown(watch) for watch in watches.every(session, caller.project)]


def of_every_project(database: Database) -> list[tuple[Watch, list[tuple[str, NewestValue]]]]:
    """Each with the newest values of its series, by name."""
    with database.session() as session:
        rows = watches.every(session, None)
    found = []
    for row in rows:
        values = [(name, value) for name, each in (row.verdict.names or {}).items() for value in each.values]
        found.append((_shown(row), values[: limits.WATCH_VALUES.most]))
    return found


def delete_watch(caller: Caller, name: str) -> None:
    with caller.database.write() as session:
        if watch := watches.find(session, caller.project, name, lock=True):
            alerts.cancel_pending(session, caller.project, name)
            session.delete(watch)
            return
    raise _missing(caller, name)


def _missing(caller: Caller, name: str) -> NotFound:
    close = nearest(name, [watch.watch for watch in list_watches(caller)])
    fix = f"Did you mean {quoted(close)}?" if close else "GET /watches lists those that it has."
    return NotFound("watch_not_found", f"Project {quoted(caller.project)} has no watch {quoted(name)}. {fix}")


def _shown(row: models.Watch) -> Watch:
    return Watch(
        watch=row.name,
        project=row.project,
        rule=row.rule,
        webhook=webhooks.parse(row.webhook).host if row.webhook else None,
        state=row.verdict.state,
        reasons=row.verdict.reasons,
        reason_count=row.verdict.reason_count,
        error=row.error,
        changed_at=row.changed_at,
        checked_at=row.checked_at,
    )
