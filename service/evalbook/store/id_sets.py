"""The rows of the index of ids. Whoever changes them holds the dataset's lock."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import orjson
from sqlalchemy import delete, exists, insert, select, update
from sqlalchemy.orm import Session

from evalbook.domain.layout import Chunk
from evalbook.store.database import Reader
from evalbook.store.models import IdOverlap, IdSet, PostRow, Run, RunIdSet
from evalbook.store.posts import Dataset, matching
from evalbook.times import now

_ENCODING = "integers"


class IdSetSummary(NamedTuple):
    """What is known of a set without reading it."""

    name: str
    low: int
    high: int
    sample: bytes


def is_known(reader: Reader, name: str) -> bool:
    return reader.scalar(select(IdSet.name).where(IdSet.name == name)) is not None


def add(
    session: Session, dataset: Dataset, summary: IdSetSummary, keys: Chunk, overlaps: Collection[str]
) -> None:
    row = {"project": dataset.project, "dataset": dataset.name, "created_at": now()}
    connection = session.connection()
    connection.execute(insert(IdSet), row | summary._asdict() | {"hash": keys.hash(), "data": keys.data})
    pairs = [pair for other in overlaps for pair in ((summary.name, other), (other, summary.name))]
    if pairs:
        connection.execute(insert(IdOverlap), [{"name": name, "other": other} for name, other in pairs])


def within(reader: Reader, dataset: Dataset, low: int, high: int) -> list[IdSetSummary]:
    """The sets whose range meets this one, the latest first."""
    query = select(IdSet.name, IdSet.low, IdSet.high, IdSet.sample).order_by(IdSet.created_at.desc())
    query = query.where(dataset.has(IdSet), IdSet.low <= high, IdSet.high >= low)
    return [IdSetSummary(*row) for row in reader.execute(query)]


def read(reader: Reader, name: str) -> bytes | None:
    """None if it is damaged, or gone."""
    query = select(IdSet.hash, IdSet.data).where(IdSet.name == name).execution_options(blobs=True)
    for hash, data in reader.execute(query).all():
        if isinstance(data, bytes) and Chunk(_ENCODING, data).hash() == hash:
            return data
    return None


def mend(session: Session, name: str, keys: Chunk) -> None:
    session.connection().execute(
        update(IdSet).where(IdSet.name == name).values(hash=keys.hash(), data=keys.data)
    )


def damaged(reader: Reader) -> list[tuple[Dataset, str]]:
    every = reader.execute(select(IdSet.project, IdSet.dataset, IdSet.name)).all()
    return [
        (Dataset(project, dataset), name)
        for project, dataset, name in every
        if read(reader, name) is None and is_known(reader, name)
    ]


def overlapping(reader: Reader, name: str) -> set[str]:
    return set(reader.scalars(select(IdOverlap.other).where(IdOverlap.name == name)))


def runs_to_index(reader: Reader, dataset: Dataset, on: Sequence[str]) -> list[int]:
    indexed = exists().where(RunIdSet.run_seq == Run.seq, RunIdSet.matching == matching(on))
    query = select(Run.seq).where(dataset.has(Run), Run.has_ids, Run.status == "finished", ~indexed)
    return sorted(reader.scalars(query))


def assign(session: Session, seq: int, on: Sequence[str], name: str | None) -> None:
    session.merge(RunIdSet(run_seq=seq, matching=matching(on), id_set=name))
    session.flush()


def runs_on(reader: Reader, names: Collection[str], on: Sequence[str]) -> list[int]:
    query = select(RunIdSet.run_seq).where(RunIdSet.id_set.in_(names), RunIdSet.matching == matching(on))
    return sorted(reader.scalars(query))


def a_run_on(reader: Reader, name: str) -> tuple[int, list[str]] | None:
    """A run that has the set, and the `on` under which it does."""
    row = reader.execute(select(RunIdSet.run_seq, RunIdSet.matching).where(RunIdSet.id_set == name)).first()
    return (row[0], orjson.loads(row[1])) if row else None


def forget_run(session: Session, seq: int) -> None:
    session.connection().execute(delete(RunIdSet).where(RunIdSet.run_seq == seq))


def prune(session: Session, dataset: Dataset) -> None:
    """Deletes the sets that no run or post has any more."""
    unused = [~exists().where(model.id_set == IdSet.name) for model in (RunIdSet, PostRow)]
    session.connection().execute(delete(IdSet).where(dataset.has(IdSet), *unused))
