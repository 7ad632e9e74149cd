"""What is particular to PostgreSQL. Writers lock only the rows that they change or rely on.

A pooler may give each transaction another session, so nothing here relies on a session's state.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import psycopg
from sqlalchemy import URL, Connection, create_engine, event, func, select, text
from sqlalchemy.exc import DisconnectionError
from sqlalchemy.orm import Session

from evalbook import concurrency
from evalbook.errors import Invalid, Unavailable, nearest, quoted
from evalbook.protocol import limits
from evalbook.store.models import Base

_WAIT_SECONDS = 30
_MIGRATION_LOCK = int.from_bytes(b"evalbook")
# A vanished server must fail a request in seconds, not after TCP's quarter of an hour.
_TIMEOUTS = {"connect_timeout": "3", "tcp_user_timeout": "15000", "keepalives_idle": "10"}


def _check_options(url: URL) -> None:
    known = [option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()]
    for name, value in url.query.items():
        if name not in known:
            close = nearest(name, known)
            fix = f"Did you mean {quoted(close)}?" if close else "Leave it out."
            raise Invalid("invalid_database", f"The database URL has an unknown option {quoted(name)}. {fix}")
        if not isinstance(value, str) and name not in ("host", "port"):
            raise Invalid("invalid_database", f"The database URL has {quoted(name)} twice. Give it once.")


def _set_up(connection: psycopg.Connection[Any], _record: Any) -> None:
    """Uses the session only if it is this connection's own. A pooler makes up the process id it tells."""
    connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
    if connection.execute("SELECT pg_backend_pid()").fetchone() == (connection.info.backend_pid,):
        # Reads take the server's default, and a standby refuses a serializable one.
        connection.execute("SET default_transaction_isolation = 'read committed'")
    else:
        connection.prepare_threshold = None
    connection.commit()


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


def _busy() -> Unavailable:
    return Unavailable(
        "database_busy", "Earlier writes of this project have not ended (PROJECT_WRITES). Try again shortly."
    )


class PostgreSQL:
    def __init__(self, url: URL) -> None:
        _check_options(url)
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
        self._writers = concurrency.KeyedSemaphore(limits.PROJECT_WRITES.most, _WAIT_SECONDS, _busy)
        event.listen(self.engine, "connect", _set_up, insert=True)  # Before SQLAlchemy's first queries.
        event.listen(self.engine, "checkout", _refuse_if_closed)
        event.listen(self.engine, "do_execute", _fetch_blobs_as_bytes)

    def prepare(self) -> None:
        """Each connection sets itself up."""

    def connect(self) -> Connection:
        return self.engine.connect()

    @contextmanager
    def transaction(self, durable: bool) -> Iterator[Connection]:
        """A writer keeps its connection while it waits for a row, so a project gets only a part of the pool.

        What is not durable, such as a cached answer, is written by reads and jobs, and waits for no turn.
        """
        turn = self._writers.acquired(concurrency.project()) if durable else nullcontext()
        with turn, self.connect() as connection:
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
