"""What is particular to PostgreSQL: connection settings and advisory locks."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import psycopg
from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import DisconnectionError

from evalbook.store.database import Link

_LOCK = int.from_bytes(b"evalbook")
# A vanished server must fail a request in seconds, not after TCP's quarter of an hour.
_TIMEOUTS = {"connect_timeout": "3", "tcp_user_timeout": "15000", "keepalives_idle": "10"}


def _refuse_if_closed(connection: psycopg.Connection[Any], *_: Any) -> None:
    """Finds a connection that a restart has closed, without the round trip of a ping."""
    try:
        for _attempt in range(2):  # A farewell message may come before the end of the stream.
            connection.pgconn.consume_input()
    except psycopg.OperationalError as error:
        raise DisconnectionError from error


class PostgreSQL:
    def __init__(self, url: URL) -> None:
        self.engine = create_engine(
            url.set(drivername="postgresql+psycopg", query={**_TIMEOUTS, **url.query}),
            connect_args={"client_encoding": "utf8"},
            isolation_level="AUTOCOMMIT",
            pool_size=6,
            max_overflow=4,
            pool_timeout=15,
            pool_use_lifo=True,
            pool_reset_on_return=None,
        )
        event.listen(self.engine, "checkout", _refuse_if_closed)

    def acquire(self) -> Link:
        connection: Any = self.engine.raw_connection()
        # As text, a chunk would travel in hexadecimal at twice the size.
        return Link(connection, connection.cursor(binary=True), self.engine.dialect)

    def release(self, link: Link, broken: bool) -> None:
        if broken:
            link.connection.invalidate()
        link.connection.close()

    def transaction(self, link: Link, exclusive: bool) -> None:
        # Shared by all who add, and exclusive for a delete, so no chunk is freed as it is reused.
        lock = "pg_advisory_xact_lock" if exclusive else "pg_advisory_xact_lock_shared"
        cursor: Any = link.cursor
        cursor.execute(f"BEGIN; SELECT {lock}({_LOCK})", binary=False)

    def queue(self, durable: bool) -> AbstractContextManager[None]:
        return nullcontext()

    @contextmanager
    def migration(self) -> Iterator[Connection]:
        with self.engine.execution_options(isolation_level="READ COMMITTED").begin() as connection:
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_LOCK})")
            yield connection

    def close(self) -> None:
        self.engine.dispose()
