"""What is particular to PostgreSQL: connection settings and advisory locks."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import psycopg
from psycopg.pq import Format
from sqlalchemy import URL, Connection, create_engine

from evalbook.store.database import Link

_LOCK = int.from_bytes(b"evalbook")
# A vanished server must fail a request in seconds, not after TCP's quarter of an hour.
_TIMEOUTS = {"connect_timeout": "3", "tcp_user_timeout": "15000", "keepalives_idle": "10"}


class _BinaryCursor(psycopg.Cursor[Any]):
    """As text, a chunk would travel in hexadecimal at twice the size."""

    def execute(self, query: Any, params: Any = None, **options: Any) -> Any:
        self.format = Format.BINARY if params else Format.TEXT
        return super().execute(query, params, **options)


class PostgreSQL:
    def __init__(self, url: URL) -> None:
        self.engine = create_engine(
            url.set(drivername="postgresql+psycopg", query={**_TIMEOUTS, **url.query}),
            connect_args={"cursor_factory": _BinaryCursor, "client_encoding": "utf8"},
            isolation_level="AUTOCOMMIT",
            pool_size=6,
            max_overflow=4,
            pool_timeout=15,
            pool_use_lifo=True,
            pool_reset_on_return=None,
        )

    def check(self) -> None:
        """A lost server shows itself on the next statement."""

    def transaction(self, link: Link, exclusive: bool) -> None:
        # Shared by all who add, and exclusive for a delete, so no chunk is freed as it is reused.
        link.cursor.execute(f"BEGIN; SELECT pg_advisory_xact_lock{'' if exclusive else '_shared'}({_LOCK})")

    def queue(self) -> AbstractContextManager[None]:
        return nullcontext()

    @contextmanager
    def migration(self) -> Iterator[Connection]:
        with self.engine.execution_options(isolation_level="READ COMMITTED").begin() as connection:
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_LOCK})")
            yield connection

    def close(self) -> None:
        self.engine.dispose()
