"""Copies a whole store into an empty one, on the same kind of database or the other."""

from sqlalchemy import func, select, text, tuple_

from evalbook.errors import Conflict
from evalbook.store.database import Database
from evalbook.store.models import Base, Chunk, Result
from evalbook.store.statements import insert_row


def copy(source: Database, target: Database) -> None:
    """Writers of the source wait until it ends. The cache is left behind."""
    models = {mapper.local_table: mapper.class_ for mapper in Base.registry.mappers}
    tables = [table for table in Base.metadata.sorted_tables if models[table] is not Result]
    with target.read() as link:
        if any(link.query(select(func.count()).select_from(table))[0][0] for table in tables):
            raise Conflict("not_empty", "The target database is in use. Copy into an empty one.")
    with source.write(exclusive=True) as reader, target.write(exclusive=True) as writer:
        for table in tables:
            key, names = list(table.primary_key), table.columns.keys()
            first = query = select(table).order_by(*key).limit(16 if models[table] is Chunk else 5000)
            statement = insert_row(models[table])
            while rows := [dict(zip(names, row, strict=True)) for row in reader.query(query)]:
                writer.run_many(statement, rows)
                query = first.where(tuple_(*key) > tuple_(*(rows[-1][column.name] for column in key)))
        if target.engine.name == "postgresql":
            writer.query(text("SELECT setval(pg_get_serial_sequence('runs', 'seq'), max(seq)) FROM runs"))
