"""Watches in and out of their rows."""

from sqlalchemy import bindparam, func, select
from sqlalchemy.orm import Session

from evalbook.domain.watches import WatchRule, WatchStatus
from evalbook.store import jobs
from evalbook.store.database import Reader, insert_if_new
from evalbook.store.models import Run, Watch
from evalbook.times import now

CHECK_WATCHES = "check watches"
WAKE_WATCHES = "wake watches"

ONE_PROJECT = "project:"  # Begins the subject of a job that wakes only that project.

_HOUR = 3600 * 10**6

_ANY = select(Watch.name).where(Watch.project == bindparam("project")).limit(1)
_ADD = insert_if_new(Watch)


def wake(session: Session, project: str) -> None:
    """Call it in the transaction that changes a run of the project."""
    if session.connection().scalar(_ANY, {"project": project}):
        jobs.request(session, CHECK_WATCHES, project)


def wake_next_hour(session: Session) -> None:
    """A period can end, and so begin to decide, without any run arriving."""
    jobs.schedule(session, WAKE_WATCHES, (now() // _HOUR + 1) * _HOUR)


def is_soon(moment: int) -> bool:
    """Whether the hourly waking may come too late for it."""
    return moment < now() + 2 * _HOUR


def wake_at(session: Session, project: str, moment: int) -> None:
    jobs.request_by(session, WAKE_WATCHES, ONE_PROJECT + project, moment)


def projects(reader: Reader) -> list[str]:
    return list(reader.scalars(select(Watch.project).distinct().order_by(Watch.project)))


def every(session: Session, project: str | None) -> list[Watch]:
    """Those of one project, or of all."""
    query = select(Watch).order_by(Watch.project, Watch.name)
    return list(session.scalars(query if project is None else query.where(Watch.project == project)))


def count(reader: Reader, project: str) -> int:
    return reader.scalar(select(func.count()).where(Watch.project == project)) or 0


def find(session: Session, project: str, name: str, *, lock: bool = False) -> Watch | None:
    return session.get(Watch, (project, name), with_for_update=lock or None)


def add_if_new(session: Session, project: str, name: str, rule: WatchRule, secret: str) -> None:
    """A new watch is learning, and has never been checked."""
    row = {
        "project": project,
        "name": name,
        "rule": rule,
        "secret": secret,
        "verdict": WatchStatus("learning", names={}),
    }
    session.execute(_ADD(session), row | {"changed_at": now(), "checked_at": 0})


def finished_runs(reader: Reader, project: str, name: str) -> list[tuple[int, int]]:
    """The `seq` and `created_at` of each."""
    query = select(Run.seq, Run.created_at).where(Run.project == project, Run.name == name)
    return [(seq, at) for seq, at in reader.execute(query.where(Run.status == "finished"))]
