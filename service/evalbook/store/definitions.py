"""The metrics that projects have defined, in and out of their rows."""

from typing import NamedTuple

from sqlalchemy import bindparam, delete, select
from sqlalchemy.orm import Session

from evalbook.store.database import Reader, upsert
from evalbook.store.models import MetricDefinition


class Definition(NamedTuple):
    name: str
    formula: str
    better: str
    unit: str | None


_OF_PROJECT = (
    select(*(getattr(MetricDefinition, name) for name in Definition._fields))
    .where(MetricDefinition.project == bindparam("project"))
    .order_by(MetricDefinition.name)
)
_PUT = upsert(
    MetricDefinition,
    lambda insert: insert.on_conflict_do_update(
        index_elements=["project", "name"],
        set_={name: insert.excluded[name] for name in ("formula", "better", "unit")},
    ),
)


def of_project(reader: Reader, project: str) -> list[Definition]:
    return [Definition._make(row) for row in reader.execute(_OF_PROJECT, {"project": project})]


def put(session: Session, project: str, definition: Definition) -> None:
    session.execute(_PUT(session), {"project": project, **definition._asdict()})


def remove(session: Session, project: str, name: str) -> bool:
    """False if there was none."""
    query = delete(MetricDefinition).where(MetricDefinition.project == project, MetricDefinition.name == name)
    return session.connection().execute(query).rowcount > 0
