"""Marks that show which names' runs have changed. Write them in the transaction that makes the change."""

import secrets
from collections.abc import Collection
from functools import partial

from sqlalchemy import BigInteger, bindparam, cast, func, select
from sqlalchemy.orm import Session, aliased

from evalbook.domain.run import Run
from evalbook.store import watches
from evalbook.store.database import Reader, before_commit, upsert
from evalbook.store.models import ChangeMark

_MARK_BITS = 40  # The sum of millions of marks must fit in 63.

_other = aliased(ChangeMark)
# A writer takes a slot that no other holds, or else a new one, so no writer waits for a mark.
_FREE_SLOT = (
    select(_other.slot)
    .where(_other.project == bindparam("of"), _other.name == bindparam("named"))
    .limit(1)
    .with_for_update(skip_locked=True)
)
_MARK = upsert(
    ChangeMark,
    lambda insert: insert.values(
        project=bindparam("of"),
        name=bindparam("named"),
        slot=func.coalesce(_FREE_SLOT.scalar_subquery(), bindparam("new", type_=BigInteger)),
        mark=bindparam("new", type_=BigInteger),
    ).on_conflict_do_update(index_elements=["project", "name", "slot"], set_={"mark": insert.excluded.mark}),
)
_SUM = cast(func.sum(ChangeMark.mark), BigInteger)
_OF_PROJECT = select(_SUM).where(ChangeMark.project == bindparam("of"))
_OF_NAME = _OF_PROJECT.where(ChangeMark.name == bindparam("named"))
_BY_NAME = select(ChangeMark.name, _SUM).where(ChangeMark.project == bindparam("of")).group_by("name")


def of_names(session: Session, names: Collection[tuple[str, str]]) -> None:
    """Marks each project and name as changed, and has those projects' watches checked."""
    for project, name in names:
        _mark(session, project, name)
    for project in sorted({project for project, _ in names}):
        before_commit(session, f"wake {project}", partial(watches.wake, session, project))


def of_run(session: Session, run: Run) -> None:
    if run.status == "finished":
        of_names(session, [(run.project, run.name)])
    else:
        _mark(session, run.project, run.name)  # No watch looks at an open run.


def _mark(session: Session, project: str, name: str) -> None:
    # Not a count, which would repeat itself after a backup is restored.
    mark = secrets.randbits(_MARK_BITS)
    session.connection().execute(_MARK(session), {"of": project, "named": name, "new": mark})


def project_mark(reader: Reader, project: str) -> int | None:
    """A number that stays the same only for as long as the project's runs do."""
    return reader.scalar(_OF_PROJECT, {"of": project})


def name_mark(reader: Reader, project: str, name: str) -> int | None:
    return reader.scalar(_OF_NAME, {"of": project, "named": name})


def name_marks(reader: Reader, project: str) -> dict[str, int]:
    """For each name, a number that stays the same only for as long as its runs do."""
    return dict(reader.execute(_BY_NAME, {"of": project}).all())
