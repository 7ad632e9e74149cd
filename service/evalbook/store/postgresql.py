"""What is particular to PostgreSQL. Writers lock only the rows that they change or rely on."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from sqlalchemy import URL, Connection, create_engine, event, func, select, text
from sqlalchemy.exc import DisconnectionError
from sqlalchemy.orm import Session

from evalbook.store.models import Base

_MIGRATION_LOCK = int.from_bytes(b"evalbook")
# A vanished server must fail a request in seconds, not after TCP's quarter of an hour.
_TIMEOUTS = {"connect_timeout": "3", "tcp_user_timeout": "15000", "keepalives_idle": "10"}


def _refuse_if_closed(connection: psycopg.Connection[Any], *_: Any) -> None:
    """Finds a connection that a restart has closed, without the round trip of a ping."""
    try:
        for _attempt in range(2):  # A farewell message may come before the end of the stream.
            connection.pgconn.consume_input()
    except psycopg.OperationalError as error:
        raise DisconnectionError from error


def _fetch_blobs_as_bytes(cursor: psycopg.Cursor[Any], _sql: str, _values: Any, context: Any) -> None:
    """As text, a chunk would travel in hexadecimal at twice the size."""
    if context.execution_options.get("blobs"):
        cursor.format = psycopg.pq.Format.BINARY


class PostgreSQL:
    def __init__(self, url: URL) -> None:
        self.engine = create_engine(
            url.set(drivername="postgresql+psycopg", query={**_TIMEOUTS, **url.query}),
            connect_args={"client_encoding": "utf8"},
            isolation_level="AUTOCOMMIT",
            use_native_hstore=False,
            pool_size=6,
            max_overflow=4,
            pool_timeout=15,
            pool_use_lifo=True,
        )
        event.listen(self.engine, "checkout", _refuse_if_closed)
        event.listen(self.engine, "do_execute", _fetch_blobs_as_bytes)

    def connect(self) -> Connection:
        return self.engine.connect()

    @contextmanager
    def transaction(self, durable: bool) -> Iterator[Connection]:
        with self.connect() as connection:
            connection.execution_options(isolation_level="READ COMMITTED")
            with connection.begin():
                yield connection

    def keep_out_writers(self, session: Session) -> None:
        session.execute(text(f"LOCK TABLE {', '.join(Base.metadata.tables)} IN EXCLUSIVE MODE"))

    @contextmanager
    def migration(self) -> Iterator[Connection]:
        with self.transaction(durable=True) as connection:
            connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            yield connection

    def close(self) -> None:
        self.engine.dispose()
