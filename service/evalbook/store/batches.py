"""The batches of runs that are sent in parts."""

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from evalbook.domain.layout import Layout
from evalbook.store.database import Reader
from evalbook.store.models import Batch


def add(session: Session, run_seq: int, number: int, digest: str, layout: Layout) -> None:
    session.add(Batch(run_seq=run_seq, number=number, digest=digest, layout=layout))


def digest(reader: Reader, run_seq: int, number: int) -> str | None:
    return reader.scalar(select(Batch.digest).where(Batch.run_seq == run_seq, Batch.number == number))


def numbers(reader: Reader, run_seq: int) -> set[int]:
    return set(reader.scalars(select(Batch.number).where(Batch.run_seq == run_seq)))


def layouts(reader: Reader, run_seq: int) -> dict[int, Layout]:
    query = select(Batch.number, Batch.layout).where(Batch.run_seq == run_seq).order_by(Batch.number)
    return {number: layout for number, layout in reader.execute(query) if layout}


def forget_layouts(session: Session, run_seq: int) -> None:
    session.execute(update(Batch).where(Batch.run_seq == run_seq).values(layout=None))
