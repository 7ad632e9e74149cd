"""The names of runs, which hand out versions, and the projects that they are in."""

from collections.abc import Collection, Mapping, Sequence
from datetime import date
from typing import Any

from sqlalchemy import ColumnElement, func, select, update
from sqlalchemy.orm import Session

from evalbook.domain.models import ModelSettings
from evalbook.domain.run import Project
from evalbook.store import changes
from evalbook.store.database import Reader, upsert
from evalbook.store.models import Name, Run

_KEY = ["project", "name"]
_NEXT_VERSION = upsert(
    Name,
    lambda insert: insert.on_conflict_do_update(
        index_elements=_KEY, set_={"last_version": insert.table.c.last_version + 1}
    ).returning(insert.table.c.last_version, insert.table.c.pruned_before),
)
_RESERVE_VERSION = upsert(
    Name,
    lambda insert: insert.on_conflict_do_update(
        index_elements=_KEY,
        set_={"last_version": insert.excluded.last_version},
        where=insert.excluded.last_version > insert.table.c.last_version,
    ),
)


def next_version(session: Session, project: str, name: str) -> int:
    return next_version_and_day(session, project, name)[0]


def next_version_and_day(session: Session, project: str, name: str) -> tuple[int, date | None]:
    """With the day before which the name was pruned, which spares a log one statement."""
    first = {"project": project, "name": name, "last_version": 1}
    version, day = session.connection().execute(_NEXT_VERSION(session), first).one()
    return version, day


def reserve_version(session: Session, project: str, name: str, version: int) -> None:
    """No later run is given this version, or one before it."""
    session.execute(_RESERVE_VERSION(session), {"project": project, "name": name, "last_version": version})


def lock(session: Session, project: str, name: str) -> None:
    """Until the transaction ends. Giving a version takes the same lock."""
    session.execute(select(Name.name).where(Name.project == project, Name.name == name).with_for_update())


def exists(reader: Reader, project: str, name: str) -> bool:
    """Whether it has ever had a run."""
    return reader.scalar(select(Name.name).where(Name.project == project, Name.name == name)) is not None


def in_use(reader: Reader, project: str, most: int, among: Sequence[ColumnElement[bool]] = ()) -> list[str]:
    has_runs = select(Run.seq).where(Run.project == Name.project, Run.name == Name.name, *among).exists()
    query = select(Name.name).where(Name.project == project, has_runs).order_by(Name.name).limit(most)
    return list(reader.scalars(query))


def every_project(reader: Reader) -> list[str]:
    return list(reader.scalars(select(Name.project).distinct()))


def projects(reader: Reader, only: str | None = None) -> list[Project]:
    """Those that have runs."""
    known = select(Name.project).distinct()
    names = (known.where(Name.project == only) if only else known).subquery()
    inside = Run.project == names.c.project
    count = select(func.count()).select_from(Run).where(inside)
    query = select(
        names.c.project,
        count.scalar_subquery(),
        count.where(Run.scored_with.is_(None)).scalar_subquery(),
        select(func.max(Run.created_at)).where(inside).scalar_subquery(),
    )
    found = [Project(*row) for row in reader.execute(query.order_by(names.c.project))]
    return [project for project in found if project.runs]


def settings(reader: Reader, project: str, names: Collection[str] = ()) -> dict[str, ModelSettings]:
    """Of these names, or of all, if anything is set for them."""
    is_retired = Name.retired_after == Name.last_version
    query = select(Name.name, Name.baseline_from, is_retired).where(
        Name.project == project, Name.baseline_from.is_not(None) | is_retired
    )
    found = reader.execute((query.where(Name.name.in_(names)) if names else query).order_by(Name.name))
    return {name: ModelSettings(name, day, bool(retired)) for name, day, retired in found}


def resumed_at(reader: Reader, project: str, name: str) -> int | None:
    return reader.scalar(select(Name.resumed_at).filter_by(project=project, name=name))


def change_settings(session: Session, project: str, name: str, given: Mapping[str, Any]) -> None:
    """`given` may have `baseline_from`, `resumed_at` and `retired`."""
    values = {key: value for key, value in given.items() if key != "retired"}
    if "retired" in given:
        values["retired_after"] = Name.last_version if given["retired"] else None
    if values:
        session.connection().execute(update(Name).filter_by(project=project, name=name).values(values))
        changes.of_names(session, [(project, name)])
