"""What follows when a run is logged, edited, scored again or deleted. Call these in that transaction."""

import secrets

from sqlalchemy import bindparam, insert, select, update
from sqlalchemy.orm import Session, aliased

from evalbook.domain.run import Run
from evalbook.store import watches
from evalbook.store.database import Reader, before_commit
from evalbook.store.models import ChangeMark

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
    if run.status == "finished":
        in_project(session, run.project)
    else:
        _mark(session, run.project)  # No watch looks at an open run.


def marks(reader: Reader, project: str) -> list[int]:
    """They stay the same only for as long as the project's runs do."""
    return list(reader.scalars(_MARKS, {"of": project}))
