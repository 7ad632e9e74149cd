"""What follows when a run is logged, edited, scored again or deleted. Call these in that transaction."""

import secrets

import orjson
from sqlalchemy import bindparam, insert, select, update
from sqlalchemy.orm import Session, aliased

from evalbook.domain.run import Run
from evalbook.store import jobs, watches
from evalbook.store.database import Reader, before_commit
from evalbook.store.models import ChangeMark

SCORE_WEEKS = "score_weeks"  # The kind of job. Its subject is a project and a name, as JSON.
LONG_SERIES = 14  # With fewer runs than this, or smaller ones, a history is quick without the job.
_LARGE_RUN = 10_000

_other = aliased(ChangeMark)
# A writer takes a slot that no other holds, so the writers of a project never wait for each other.
_FREE_SLOT = (
    select(_other.slot).where(_other.project == bindparam("of")).limit(1).with_for_update(skip_locked=True)
)
_MARK = update(ChangeMark).where(
    ChangeMark.project == bindparam("of"), ChangeMark.slot == _FREE_SLOT.scalar_subquery()
)
_MARKS = select(ChangeMark.mark).where(ChangeMark.project == bindparam("of")).order_by(ChangeMark.slot)


def in_project(session: Session, project: str) -> None:
    _mark(session, project)
    before_commit(session, f"wake {project}", lambda: watches.wake(session, project))


def _mark(session: Session, project: str) -> None:
    # Not a count, which would repeat itself after a backup is restored.
    connection, mark = session.connection(), secrets.randbits(63)
    if not connection.execute(_MARK, {"of": project, "mark": mark}).rowcount:
        connection.execute(insert(ChangeMark), {"project": project, "slot": mark, "mark": mark})


def of_run(session: Session, run: Run) -> None:
    if run.status != "finished":
        _mark(session, run.project)  # No watch looks at an open run.
        return
    in_project(session, run.project)
    if run.version >= LONG_SERIES and run.n >= _LARGE_RUN:
        series = orjson.dumps([run.project, run.name]).decode()
        before_commit(session, f"score {series}", lambda: jobs.request(session, SCORE_WEEKS, series))


def marks(reader: Reader, project: str) -> list[int]:
    """They stay the same only for as long as the project's runs do."""
    return list(reader.scalars(_MARKS, {"of": project}))
