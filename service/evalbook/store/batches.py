"""The batches of runs that are sent in parts."""

from collections.abc import Collection

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from evalbook.domain.run import BatchLayout
from evalbook.store.database import Reader
from evalbook.store.models import Batch

_NUMBERS_A_QUERY = 10_000


def add(session: Session, run_seq: int, number: int, digest: str, layout: BatchLayout) -> None:
    session.add(Batch(run_seq=run_seq, number=number, digest=digest, layout=layout))


def digest(reader: Reader, run_seq: int, number: int) -> str | None:
    return reader.scalar(select(Batch.digest).where(Batch.run_seq == run_seq, Batch.number == number))


def numbers(reader: Reader, run_seq: int) -> set[int]:
    return set(reader.scalars(select(Batch.number).where(Batch.run_seq == run_seq)))


def layouts(reader: Reader, run_seq: int) -> dict[int, BatchLayout]:
    query = select(Batch.number, Batch.layout).where(Batch.run_seq == run_seq).order_by(Batch.number)
    return {number: layout for number, layout in reader.execute(query) if layout}


def remove(session: Session, run_seq: int, numbers: Collection[int]) -> None:
    listed = sorted(numbers)
    for start in range(0, len(listed), _NUMBERS_A_QUERY):
        these = Batch.number.in_(listed[start : start + _NUMBERS_A_QUERY])
        session.execute(delete(Batch).where(Batch.run_seq == run_seq, these))


def forget_layouts(session: Session, run_seq: int) -> None:
    session.execute(update(Batch).where(Batch.run_seq == run_seq).values(layout=None))
