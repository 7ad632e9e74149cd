"""The earlier states of runs whose actuals have changed. Their chunks stay on the run's list."""

from dataclasses import replace

from sqlalchemy import select
from sqlalchemy.orm import Session

from evalbook.domain.layout import Layout
from evalbook.domain.run import Run
from evalbook.store.database import Reader
from evalbook.store.models import Revision

AS_LOGGED = 0

_FIELDS = ("n", "pending", "fingerprint", "in_order", "content", "scored_with", "scores")


def keep(session: Session, run: Run, layout: Layout, number: int) -> None:
    state = {name: getattr(run, name) for name in _FIELDS}
    session.merge(Revision(run_seq=run.seq, revision=number, layout=layout, **state))
    session.flush()


def as_it_was(reader: Reader, run: Run, number: int) -> Run | None:
    """With today's labels, since a revision is only about the pairs."""
    if number == run.revision:
        return run
    if number > run.revision:
        return None
    query = select(*(getattr(Revision, name) for name in _FIELDS))
    row = reader.execute(query.where(Revision.run_seq == run.seq, Revision.revision == number)).first()
    if row is None:
        return as_it_was(reader, run, 1) if number == AS_LOGGED else None
    return replace(run, revision=number, **dict(zip(_FIELDS, row, strict=True)))


def earlier(reader: Reader, run: Run) -> list[Run]:
    query = select(Revision.revision).where(Revision.run_seq == run.seq, Revision.revision < run.revision)
    numbers = sorted(reader.scalars(query))
    return [found for number in numbers if (found := as_it_was(reader, run, number))]


def layout(reader: Reader, seq: int, content: str) -> Layout | None:
    query = select(Revision.layout).where(Revision.run_seq == seq, Revision.content == content)
    return reader.scalar(query.limit(1))
