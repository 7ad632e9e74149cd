"""Objects that no chunk names. They are deleted after a grace period, since a backup may still name them."""

import re
import secrets
from collections.abc import Collection
from datetime import timedelta

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from evalbook.store import jobs
from evalbook.store.bucket import Bucket
from evalbook.store.database import Database, Reader, insert_if_new, logger
from evalbook.store.models import Chunk, ObjectStore, UnusedObject
from evalbook.times import now

TIDY_BUCKET = "tidy_bucket"  # The kind of job.

_DAY = 86_400 * 10**6
_STRAY_AGE = _DAY  # A younger object may be on its way into the database.
_NAMES_AT_ONCE = 1000
_OURS = re.compile(r"[0-9a-f]{64}-[0-9a-f]{16}")
_NOTE = insert_if_new(UnusedObject)


def note(session: Session, names: Collection[str]) -> None:
    if names:
        session.execute(_NOTE(session), [{"name": name, "since": now()} for name in sorted(names)])


def tidy_soon(session: Session) -> None:
    """One job does all the tidying, and never ends."""
    jobs.request(session, TIDY_BUCKET, "")
    jobs.hurry(session, TIDY_BUCKET, "")


def tidy(database: Database, bucket: Bucket) -> timedelta:
    """Does a short stretch, and says when the next is due."""
    with database.session() as session:
        place = session.get_one(ObjectStore, 1)
    _sign_marker(database, bucket, place.turns.split(" "))
    with database.read() as connection:
        is_contested = connection.scalar(select(ObjectStore.contested_at)) is not None
    if is_contested:
        logger.warning(
            "Another copy of this database has used %s, as is expected after a restore, so nothing there is"
            " deleted. Once that copy's runs are no longer needed, run `evalbook check --take-over`.",
            bucket.url,
        )
        return timedelta(hours=1)
    more = _delete_due(database, bucket, place.grace_seconds)
    if place.swept_to or now() - place.swept_at >= _DAY:
        more |= _note_strays(database, bucket, place.swept_to)
    return timedelta(seconds=0 if more else min(max(place.grace_seconds, 2), 3600))


def take_over(database: Database, bucket: Bucket) -> None:
    """Lets tidying go on. Every grace period starts again, so that a mistake can be taken back."""
    _sign_marker(database, bucket, [])
    with database.write() as session:
        session.execute(update(ObjectStore).values(contested_at=None))
        session.connection().execute(update(UnusedObject).values(since=now()))
        tidy_soon(session)


def _sign_marker(database: Database, bucket: Bucket, ours: list[str]) -> None:
    """Signs the bucket's marker. Another signature there shows that a copy of this database has used it.

    Either this is a restored backup, or the copy is still in use. Only the operator can tell which, and what
    this database does not name may be the other's runs.
    """
    found, signature = bucket.signature(), secrets.token_hex(8)
    with database.write() as session:
        if found not in ours:
            session.execute(update(ObjectStore).values(contested_at=now()))
        # Both are ours until the marker is known to have changed.
        session.execute(update(ObjectStore).values(turns=f"{found} {signature}"))
    bucket.mark(signature)
    with database.write() as session:
        session.execute(update(ObjectStore).values(turns=signature))


def _delete_due(database: Database, bucket: Bucket, grace_seconds: int) -> bool:
    grace = grace_seconds * 10**6
    with database.read() as connection:
        due = select(UnusedObject.name).where(UnusedObject.since <= now() - grace).limit(_NAMES_AT_ONCE)
        names = set(connection.scalars(due))
        unused = names - _named(connection, names)
    if unused:
        bucket.delete(sorted(unused))
    if names:
        with database.write(durable=False) as session:
            session.connection().execute(delete(UnusedObject).where(UnusedObject.name.in_(names)))
    return len(names) == _NAMES_AT_ONCE


def _note_strays(database: Database, bucket: Bucket, after: str) -> bool:
    """Finds what a failed request uploaded, and what was logged after the backup that has been restored."""
    page = bucket.page(after, _NAMES_AT_ONCE)
    old = {name for name, written in page.items() if _OURS.fullmatch(name) and written <= now() - _STRAY_AGE}
    more = len(page) >= _NAMES_AT_ONCE
    with database.write(durable=False) as session:
        note(session, old - _named(session, old))
        session.execute(update(ObjectStore).values(swept_at=now(), swept_to=max(page) if more else ""))
    return more


def _named(reader: Reader, names: Collection[str]) -> set[str | None]:
    hashes = {name.partition("-")[0] for name in names}
    return set(reader.scalars(select(Chunk.object).where(Chunk.hash.in_(hashes))))
