"""Parts for statements that are built once and run on either database."""

from typing import Any, NamedTuple

from sqlalchemy import ClauseElement, bindparam, insert

from evalbook.store.models import Base


class Suffixed(NamedTuple):
    """For ON CONFLICT, whose SQL both databases share though SQLAlchemy has a construct for each."""

    statement: ClauseElement
    suffix: str


Statement = ClauseElement | Suffixed


def given(name: str) -> Any:
    """A value that is supplied when the statement is run."""
    return bindparam(name, None)


def insert_row(model: type[Base], suffix: str = "", *, without: str = "") -> Suffixed:
    """Takes every column by its name."""
    names = [column.name for column in model.__table__.columns if column.name != without]
    return Suffixed(insert(model).values({name: given(name) for name in names}).inline(), suffix)
