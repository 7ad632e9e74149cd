"""Work that no request should wait for. A job is written in the transaction that makes it necessary."""

import secrets
from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from evalbook.store.database import Reader
from evalbook.store.models import Job
from evalbook.store.upserts import insert_if_new, upsert
from evalbook.times import now

LEASE_SECONDS = 60

_REQUEST = upsert(
    Job,
    lambda insert: insert.on_conflict_do_update(
        index_elements=["kind", "subject"], set_={"requests": Job.requests + 1}
    ),
)
_ADD = insert_if_new(Job)


def request(session: Session, kind: str, subject: str) -> None:
    """Asks for work on one subject, such as a project. Asking again before it starts adds nothing."""
    session.execute(_REQUEST(session), {"kind": kind, "subject": subject, "due_at": now()})


def is_requested(reader: Reader, kind: str, subject: str) -> bool:
    return reader.scalar(select(Job.kind).where(Job.kind == kind, Job.subject == subject)) is not None


def schedule(session: Session, kind: str, due_at: int) -> None:
    """Asks for work at a later time. Asking again for the same time adds nothing."""
    session.execute(_ADD(session), {"kind": kind, "subject": str(due_at), "due_at": due_at})


def add_each(session: Session, kind: str, payloads: Sequence[Any]) -> None:
    session.add_all(
        Job(kind=kind, subject=secrets.token_hex(16), payload=payload, due_at=now()) for payload in payloads
    )


def payloads(reader: Reader, kind: str) -> list[Any]:
    return list(reader.scalars(select(Job.payload).where(Job.kind == kind)))


def any_due(reader: Reader, but: Collection[str] = ()) -> bool:
    return reader.scalar(_due(but).with_only_columns(Job.kind)) is not None


def lease(session: Session, but: Collection[str] = ()) -> Job | None:
    """The job that has waited longest, of any kind `but` these.

    If its worker dies, it is due again when the lease ends.
    """
    job = session.scalar(_due(but).with_for_update(skip_locked=True))
    if job:
        job.due_at = now() + LEASE_SECONDS * 10**6
        job.attempts += 1
    return job


def settle(session: Session, leased: Job, *, done: bool, wait_seconds: float = 0) -> None:
    """Ends a lease. A job that is not done, or was asked for again meanwhile, goes back in line."""
    job = session.get(Job, (leased.kind, leased.subject), with_for_update=True)
    if job is None or job.due_at != leased.due_at:
        return  # The lease ran out, and another worker has taken over.
    if done and job.requests == leased.requests:
        session.delete(job)
        return
    job.due_at = now() + int(wait_seconds * 10**6)
    if not wait_seconds:
        job.attempts = 0


def _due(but: Collection[str]) -> Select[Job]:
    return select(Job).where(Job.due_at <= now(), Job.kind.not_in(but)).order_by(Job.due_at).limit(1)
