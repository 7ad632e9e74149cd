"""The day before which a name was pruned, and the totals of its pruned runs."""

from collections.abc import Collection, Iterator
from datetime import date
from typing import Any

import msgspec
from sqlalchemy import Column, Text, or_, select, type_coerce, update
from sqlalchemy.orm import Session
from sqlalchemy.sql.visitors import replacement_traverse

from evalbook.domain.digests import digest
from evalbook.domain.pruning import Totals
from evalbook.errors import Damaged, quoted
from evalbook.store import changes
from evalbook.store.database import Reader
from evalbook.store.models import LostRows, Name, PrunedRun, Run

# As text, so that damage to the JSON itself is reported like any other.
_STORED = select(PrunedRun.project, PrunedRun.name, PrunedRun.version, type_coerce(PrunedRun.totals, Text))


def day(reader: Reader, project: str, name: str, *, lock: bool = False) -> date | None:
    """With `lock`, it stays as it is until the transaction ends."""
    query = select(Name.pruned_before).where(Name.project == project, Name.name == name)
    return reader.scalar(query.with_for_update() if lock else query)


def days(reader: Reader, project: str, names: Collection[str] = ()) -> dict[str, date]:
    """Of these names, or of all, if they were pruned."""
    query = select(Name.name, Name.pruned_before).where(
        Name.project == project, Name.pruned_before.is_not(None)
    )
    found = reader.execute((query.where(Name.name.in_(names)) if names else query).order_by(Name.name))
    return {name: before for name, before in found if before}


def set_day(session: Session, project: str, name: str, before: date) -> None:
    """It never moves back, since the rows before it are in the totals."""
    is_later = or_(Name.pruned_before.is_(None), Name.pruned_before < before)
    row = update(Name).where(Name.project == project, Name.name == name, is_later)
    session.connection().execute(row.values(pruned_before=before))
    changes.of_names(session, [(project, name)])


def add(session: Session, project: str, name: str, totals: Totals) -> None:
    """Nothing can compute them again, so they are stored with a checksum."""
    plain, labels = msgspec.json.decode(msgspec.json.encode(totals)), totals.labels
    row = PrunedRun(project=project, name=name, version=totals.version, dataset=labels.dataset)
    row.split, row.totals = labels.split, plain | {"checksum": digest(plain)}
    session.merge(row)


def unsealed(stored: Any) -> Totals | None:
    """None if they are damaged."""
    try:
        plain = dict(stored)
        return msgspec.convert(plain, Totals) if plain.pop("checksum", None) == digest(plain) else None
    except (TypeError, ValueError, msgspec.MsgspecError):
        return None


def sealed(reader: Reader, project: str, name: str, *tests: Any, limit: int | None = None) -> Iterator[Any]:
    """Each run's stored form with its totals, by version."""
    query = _STORED.where(PrunedRun.project == project, PrunedRun.name == name, *tests)
    for _, _, version, text in reader.execute(query.order_by(PrunedRun.version).limit(limit)).all():
        stored = _decoded(text)
        if (totals := unsealed(stored)) is None:
            raise Damaged("damaged_totals", f"{_damage(project, name, version)}. Restore a backup.")
        yield stored, totals


def totals(reader: Reader, project: str, name: str, *tests: Any) -> list[Totals]:
    return [each for _, each in sealed(reader, project, name, *tests)]


def has_version(reader: Reader, project: str, name: str, version: int) -> bool:
    query = select(PrunedRun.version).filter_by(project=project, name=name, version=version)
    return reader.scalar(query) is not None


def as_test(test: Any) -> Any:
    """A test on the name, dataset and split of runs, made into one on pruned runs."""

    def swapped(element: Any, **_: Any) -> Any:
        is_of_runs = isinstance(element, Column) and element.table is Run.__table__
        return PrunedRun.__table__.c[element.name] if is_of_runs else None

    return replacement_traverse(test, {}, swapped)


def replaced(reader: Reader, project: str, name: str) -> dict[str, bytes]:
    """By the id of a run that stayed, the mask of its rows that pruned runs had replaced."""
    query = select(Run.id, LostRows.mask).join(LostRows).where(Run.project == project, Run.name == name)
    return dict(reader.execute(query).all())


def problems(reader: Reader) -> list[str]:
    found = []
    for project, name in reader.execute(select(PrunedRun.project, PrunedRun.name).distinct()).all():
        rows = reader.execute(_STORED.where(PrunedRun.project == project, PrunedRun.name == name))
        found += [
            _damage(project, name, version)
            for _, _, version, text in rows
            if unsealed(_decoded(text)) is None
        ]
    return found


def _decoded(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.MsgspecError:
        return None


def _damage(project: str, name: str, version: int) -> str:
    return f"The totals of the pruned run {quoted(f'{name}@{version}')} in {quoted(project)} are damaged"
