"""Watches in and out of their rows."""

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from evalbook.store import jobs
from evalbook.store.watch_models import Watch

CHECK_WATCHES = "check watches"

_ANY = select(Watch.name).where(Watch.project == bindparam("project")).limit(1)


def wake(session: Session, project: str) -> None:
    """Call it in the transaction that changes a run of the project."""
    if session.connection().scalar(_ANY, {"project": project}):
        jobs.request(session, CHECK_WATCHES, project)
