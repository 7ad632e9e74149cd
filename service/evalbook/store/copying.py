"""Copies a whole store into an empty one, on the same kind of database or the other."""

from sqlalchemy import Table, func, insert, select, text, tuple_
from sqlalchemy.orm import Session

from evalbook.errors import Conflict
from evalbook.store.actuals_models import IdSet
from evalbook.store.database import Database
from evalbook.store.models import Base, CachedResult, Chunk, ResultOwner

_CACHE = (CachedResult.__table__, ResultOwner.__table__)


def copy(source: Database, target: Database) -> None:
    """Writers of the source wait until it ends. The cache is left behind."""
    tables = [table for table in Base.metadata.sorted_tables if table not in _CACHE]
    with target.read() as connection:
        if any(connection.scalar(select(func.count()).select_from(table)) for table in tables):
            raise Conflict("not_empty", "The target database is in use. Copy into an empty one.")
    with source.write() as reader, target.write() as writer:
        source.backend.keep_out_writers(reader)
        target.backend.keep_out_writers(writer)
        for table in tables:
            _copy_table(table, reader, writer)
        if target.engine.name == "postgresql":
            writer.execute(text("SELECT setval(pg_get_serial_sequence('runs', 'seq'), max(seq)) FROM runs"))


def _copy_table(table: Table, reader: Session, writer: Session) -> None:
    key = list(table.primary_key)
    page_size = 16 if table in (Chunk.__table__, IdSet.__table__) else 5000
    first_page = query = select(table).order_by(*key).limit(page_size).execution_options(blobs=True)
    while rows := [dict(row) for row in reader.execute(query).mappings()]:
        writer.execute(insert(table), rows)
        query = first_page.where(tuple_(*key) > tuple_(*(rows[-1][column.name] for column in key)))
