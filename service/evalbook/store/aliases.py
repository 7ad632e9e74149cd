"""Names that are pinned to runs."""

from sqlalchemy import delete, select

from evalbook.store import runs
from evalbook.store.database import Link
from evalbook.store.models import Alias
from evalbook.store.runs import RunRecord
from evalbook.store.statements import given, insert_row

_IN_PROJECT = Alias.project == given("project")
_THIS = (_IN_PROJECT, Alias.name == given("name"))
_RUN = runs.RECORD.join(Alias).where(*_THIS)
_ALL = runs.RECORD.join(Alias).add_columns(Alias.name).where(_IN_PROJECT).order_by(Alias.name)
_PIN = insert_row(Alias, "ON CONFLICT (project, name) DO UPDATE SET run_seq = excluded.run_seq")
_UNPIN = delete(Alias).where(*_THIS)
_OF_RUN = select(Alias.name).where(Alias.run_seq == given("run_seq")).order_by(Alias.name)


def run(link: Link, project: str, name: str) -> RunRecord | None:
    return runs.find(link, _RUN, project=project, name=name)


def in_project(link: Link, project: str) -> dict[str, RunRecord]:
    return {row[-1]: runs.record(row[:-1]) for row in link.rows(_ALL, project=project)}


def pin(link: Link, project: str, name: str, run_seq: int) -> None:
    link.run(_PIN, project=project, name=name, run_seq=run_seq)


def unpin(link: Link, project: str, name: str) -> bool:
    return link.run(_UNPIN, project=project, name=name) > 0


def of_run(link: Link, run_seq: int) -> list[str]:
    return [name for (name,) in link.rows(_OF_RUN, run_seq=run_seq)]
