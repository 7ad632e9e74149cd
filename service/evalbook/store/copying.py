"""Copies a whole store into an empty one: on either kind of database, with or without an object store."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import Select, Table, func, insert, select, text, tuple_
from sqlalchemy.orm import Session

from evalbook.domain import layout
from evalbook.errors import Conflict, Damaged
from evalbook.protocol import progress
from evalbook.store import chunks, object_store
from evalbook.store.chunk_stores import Row
from evalbook.store.database import Database
from evalbook.store.models import (
    Base,
    CachedResult,
    Chunk,
    Job,
    ObjectStore,
    ResultOwner,
    RowLevel,
    RowPage,
    UnusedObject,
)
from evalbook.store.unused_objects import TIDY_BUCKET

# The cache, and what each store has to know about its own bucket.
_LEFT = (CachedResult.__table__, ResultOwner.__table__, ObjectStore.__table__, UnusedObject.__table__)


@progress.shown("Copying")
def copy(source: Database, target: Database, chunks_url: str | None = None) -> None:
    """Writers of the source wait until it ends. After a failure, it can be run again on the same target."""
    tables = [table for table in Base.metadata.sorted_tables if table not in _LEFT]
    with target.read() as connection:
        if any(connection.scalar(_count(table)) for table in tables):
            raise Conflict("not_empty", "The target database is in use. Copy into an empty one.")
    if chunks_url:
        place = object_store.of(source)
        object_store.adopt(target, chunks_url, place.grace_seconds if place else None)
    elif place := object_store.of(target):
        raise Conflict(
            "other_chunks",
            f"The target keeps its pairs in {place.url}. Give that as --chunks, or copy into a new database.",
        )
    with source.write() as reader, target.write() as writer:
        source.backend.keep_out_writers(reader)
        target.backend.keep_out_writers(writer)
        as_they_are = not (chunks.store_of(source).is_remote or chunks.store_of(target).is_remote)
        for table in tables:
            must_move = table is Chunk.__table__ and not as_they_are
            with progress.shown(f"Table {table.name}", reader.scalar(_count(table)), "rows") as work:
                for rows in _pages(table, reader):
                    if moved := _moved(rows, reader, writer) if must_move else rows:
                        writer.execute(insert(table), moved)
                    work.advance(len(rows))
        if target.engine.name == "postgresql":
            for name in ("runs", "key_sets"):
                writer.execute(
                    text(f"SELECT setval(pg_get_serial_sequence('{name}', 'seq'), max(seq)) FROM {name}")
                )


def _rows(table: Table) -> Select[Any]:
    return select(table).where(Job.kind != TIDY_BUCKET) if table is Job.__table__ else select(table)


def _count(table: Table) -> Select[Any]:
    return select(func.count()).select_from(_rows(table).subquery())


def _pages(table: Table, reader: Session) -> Iterator[list[dict[str, Any]]]:
    key = list(table.primary_key)
    page_size = 16 if table in (Chunk.__table__, RowLevel.__table__, RowPage.__table__) else 5000
    first_page = query = _rows(table).order_by(*key).limit(page_size).execution_options(blobs=True)
    while rows := [dict(row) for row in reader.execute(query).mappings()]:
        yield rows
        query = first_page.where(tuple_(*key) > tuple_(*(rows[-1][column.name] for column in key)))


def _moved(page: list[dict[str, Any]], reader: Session, writer: Session) -> list[dict[str, Any]]:
    """Gives the target's rows for these chunks, once it has their bytes."""
    rows = [Row(**row) for row in page]
    found = {}
    for row, data in zip(rows, chunks.store_of(reader).originals(rows), strict=True):
        if data is not None:
            found[row.hash] = layout.Chunk(row.encoding, data)
        elif chunks.is_used(reader, row.hash):
            raise Damaged(
                "damaged_chunk",
                f"Chunk {row.hash[:12]} is damaged, so nothing was copied. `evalbook check` names its runs:"
                " log their pairs again, or delete them.",
            )
    return [row._asdict() for row in chunks.store_of(writer).put(found)]
