"""Alerts in and out of their rows. Each watch has one job for its pending alerts, which keeps their order."""

from collections.abc import Sequence
from typing import Any

import orjson
from sqlalchemy import ColumnElement, func, select, update
from sqlalchemy.orm import Session

from evalbook.domain.watches import Delivery
from evalbook.store import jobs
from evalbook.store.database import Reader
from evalbook.store.models import Alert
from evalbook.store.search import paging
from evalbook.store.search.paging import Key

DELIVER_ALERTS = "deliver alerts"


def add(session: Session, alert: Alert) -> None:
    session.add(alert)
    if alert.delivery == "pending":
        jobs.request(session, DELIVER_ALERTS, _subject(alert.project, alert.watch))


def hurry(session: Session, project: str, watch: str) -> None:
    jobs.hurry(session, DELIVER_ALERTS, _subject(project, watch))


def _subject(project: str, watch: str) -> str:
    return orjson.dumps([project, watch]).decode()


def watch_of(subject: str) -> tuple[str, str]:
    """The project and the watch that a job delivers for."""
    project, watch = orjson.loads(subject)
    return project, watch


def oldest_pending(session: Session, project: str, watch: str) -> Alert | None:
    return session.scalar(select(Alert).where(*_pending(project, watch)).order_by(Alert.at).limit(1))


def note_attempt(session: Session, id: str, delivery: Delivery, error: str | None) -> None:
    """An alert that was cancelled meanwhile stays so, unless it did arrive."""
    query = update(Alert).where(Alert.id == id)
    if delivery != "delivered":
        query = query.where(Alert.delivery == "pending")
    session.execute(query.values(delivery=delivery, error=error, attempts=Alert.attempts + 1))


def cancel_pending(session: Session, project: str, watch: str) -> None:
    session.execute(update(Alert).where(*_pending(project, watch)).values(delivery="cancelled"))


def count_pending(reader: Reader) -> dict[tuple[str, str], int]:
    query = select(Alert.project, Alert.watch, func.count()).where(Alert.delivery == "pending")
    rows = reader.execute(query.group_by(Alert.project, Alert.watch))
    return {(project, watch): count for project, watch, count in rows}


def newest_first(
    session: Session, project: str, watch: str | None, limit: int, after: Sequence[Any]
) -> list[Alert]:
    keys = [Key(Alert.at, True), Key(Alert.id, True)]
    query = select(Alert).where(Alert.project == project)
    if watch is not None:
        query = query.where(Alert.watch == watch)
    if after:
        query = query.where(paging.beyond(keys, after))
    return list(session.scalars(paging.in_order(query, keys).limit(limit)))


def _pending(project: str, watch: str) -> list[ColumnElement[bool]]:
    return [Alert.delivery == "pending", Alert.project == project, Alert.watch == watch]
