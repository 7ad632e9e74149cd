"""Work that no request should wait for. A job is written in the transaction that makes it necessary."""

import random
import secrets
from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import case, select, update
from sqlalchemy.orm import Session

from evalbook.store.database import Reader, insert_if_new, upsert
from evalbook.store.models import Job
from evalbook.times import now

LEASE_SECONDS = 60
FINISH = "finish"  # A job that a request does itself, and has only for its lease. Its subject is a run's id.

_LONGEST_WAIT_SECONDS = 300

_REQUEST = upsert(
    Job,
    lambda insert: insert.on_conflict_do_update(
        index_elements=["kind", "subject"], set_={"requests": Job.requests + 1}
    ),
)
_REQUEST_BY = upsert(
    Job,
    lambda insert: insert.on_conflict_do_update(
        index_elements=["kind", "subject"],
        set_={
            "requests": Job.requests + 1,
            "due_at": case((insert.excluded.due_at < Job.due_at, insert.excluded.due_at), else_=Job.due_at),
        },
    ),
)
_ADD = insert_if_new(Job)


def request(session: Session, kind: str, subject: str) -> None:
    """Asks for work on one subject, such as a project. Asking again before it starts adds nothing."""
    session.execute(_REQUEST(session), {"kind": kind, "subject": subject, "due_at": now()})


def request_by(session: Session, kind: str, subject: str, due_at: int) -> None:
    """Asks for work at a later time. Of several requests, the earliest holds."""
    session.execute(_REQUEST_BY(session), {"kind": kind, "subject": subject, "due_at": due_at})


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


def hurry(session: Session, kind: str, subject: str) -> None:
    """Ends the wait of a job, if there is one."""
    waiting = update(Job).where(Job.kind == kind, Job.subject == subject)
    session.connection().execute(waiting.values(due_at=now(), attempts=0))


def due(reader: Reader, kinds: Collection[str]) -> list[tuple[str, str]]:
    """The kind and subject of each due job of these kinds, oldest first, and of the oldest of any other."""
    oldest_first = select(Job.kind, Job.subject).where(Job.due_at <= now()).order_by(Job.due_at)
    rows = [*reader.execute(oldest_first.where(Job.kind.in_(kinds)))]
    rows += reader.execute(oldest_first.where(Job.kind.not_in(kinds)).limit(1))
    return [(kind, subject) for kind, subject in rows]


def lease(session: Session, kind: str, subject: str, seconds: float = LEASE_SECONDS) -> Job | None:
    """None if another worker was first. If this one dies, the job is due again when the lease ends."""
    wanted = select(Job).where(Job.kind == kind, Job.subject == subject, Job.due_at <= now())
    job = session.scalar(wanted.with_for_update(skip_locked=True))
    if job:
        job.due_at = now() + int(seconds * 10**6)
        job.attempts += 1
    return job


def is_leased(reader: Reader, kind: str, subject: str) -> bool:
    due_at = reader.scalar(select(Job.due_at).where(Job.kind == kind, Job.subject == subject))
    return due_at is not None and due_at > now()


def add_leased(session: Session, kind: str, subject: str, seconds: float) -> Job | None:
    """A job that the caller does itself. None if another has it."""
    session.execute(_ADD(session), {"kind": kind, "subject": subject, "due_at": 0})
    return lease(session, kind, subject, seconds)


def renew(session: Session, leased: Job, seconds: float) -> Job:
    """The job with its lease extended, unless another worker has taken over."""
    job = _if_still_leased(session, leased)
    if job:
        job.due_at = now() + int(seconds * 10**6)
    return job or leased


def _if_still_leased(session: Session, leased: Job) -> Job | None:
    job = session.get(Job, (leased.kind, leased.subject), with_for_update=True)
    return job if job and job.due_at == leased.due_at else None


def settle(session: Session, leased: Job, *, done: bool, wait_seconds: float = 0) -> None:
    """Ends a lease. A job that is not done, or was asked for again meanwhile, goes back in line."""
    job = _if_still_leased(session, leased)
    if job is None:
        return
    if done and job.requests == leased.requests:
        session.delete(job)
        return
    job.due_at = now() + int(wait_seconds * 10**6)
    if not wait_seconds:
        job.attempts = 0


def backoff_seconds(failed: Job) -> float:
    """It varies a little, so that jobs which failed together do not come back together."""
    return min(2.0 ** min(failed.attempts, 16), _LONGEST_WAIT_SECONDS) * random.uniform(0.8, 1)
