"""Idempotency keys, each with the digest of the request that first used it."""

from typing import NamedTuple

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from evalbook.store.database import Reader, upsert
from evalbook.store.models import RequestKey

_CLAIM = upsert(RequestKey, lambda insert: insert.on_conflict_do_nothing().returning(insert.table.c.key))
_FIRST_USE = select(RequestKey.digest, RequestKey.run_id).where(
    RequestKey.project == bindparam("project"), RequestKey.key == bindparam("key")
)


class FirstUse(NamedTuple):
    digest: str
    run_id: str


def first_use(reader: Reader, project: str, key: str) -> FirstUse | None:
    row = reader.execute(_FIRST_USE, {"project": project, "key": key}).first()
    return FirstUse(*row) if row else None


def claim(session: Session, project: str, key: str, digest: str, run_id: str) -> FirstUse | None:
    """None if the key was free, and is now this request's."""
    row = {"project": project, "key": key, "digest": digest, "run_id": run_id}
    claimed = session.connection().scalar(_CLAIM(session), row)
    return None if claimed else first_use(session, project, key)
