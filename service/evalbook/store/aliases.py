"""Names that are pinned to runs."""

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from evalbook.domain.run import AliasMove, Run
from evalbook.store import models, runs
from evalbook.store.database import Reader, insert_if_new
from evalbook.store.models import Alias
from evalbook.times import now

_PINNED = runs.WHOLE.join(Alias).where(Alias.project == bindparam("project"))
_RUN = _PINNED.where(Alias.name == bindparam("name"))
_ALL = _PINNED.add_columns(Alias.name).order_by(Alias.name)
_ADD_IF_NEW = insert_if_new(Alias)
_Move = models.AliasMove
_MOVES = (
    select(_Move.run_id, _Move.reference, _Move.at, _Move.by)
    .where(_Move.project == bindparam("project"), _Move.alias == bindparam("name"))
    .order_by(_Move.at.desc())
)


def run(reader: Reader, project: str, name: str) -> Run | None:
    return runs.find(reader, _RUN, project=project, name=name)


def in_project(reader: Reader, project: str) -> dict[str, Run]:
    return {row[-1]: runs.from_row(row[:-1]) for row in reader.execute(_ALL, {"project": project})}


def pin(session: Session, project: str, name: str, run_seq: int) -> None:
    alias = None
    while alias is None:  # Another request may add or delete the alias between these two statements.
        session.execute(_ADD_IF_NEW(session), {"project": project, "name": name, "run_seq": run_seq})
        alias = session.get(Alias, (project, name), with_for_update=True)
    alias.run_seq = run_seq


def unpin(session: Session, project: str, name: str) -> bool:
    alias = session.get(Alias, (project, name), with_for_update=True)
    if alias:
        session.delete(alias)
    return alias is not None


def of_run(session: Session, run_seq: int) -> list[str]:
    return list(session.scalars(select(Alias.name).where(Alias.run_seq == run_seq).order_by(Alias.name)))


def record_move(session: Session, project: str, name: str, to: Run | None, by: str | None) -> None:
    """Call it after `pin` or `unpin`, whose lock puts moves in order. A repeated request is no move."""
    last = session.execute(_MOVES.limit(1), {"project": project, "name": name}).first()
    run_id, reference = (to.id, to.reference) if to else (None, None)
    if last is None or last.run_id != run_id:
        at = max(now(), last.at + 1) if last else now()  # Servers' clocks may disagree.
        session.add(_Move(project=project, alias=name, at=at, run_id=run_id, reference=reference, by=by))


def moves(reader: Reader, project: str, name: str) -> list[AliasMove]:
    return [AliasMove(*row) for row in reader.execute(_MOVES, {"project": project, "name": name})]
