"""Connections and transactions, the same on SQLite and PostgreSQL."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, Protocol

from sqlalchemy import Connection, Engine, make_url
from sqlalchemy.exc import ArgumentError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from sqlalchemy.orm import Session

from evalbook.errors import Damaged, Invalid, Problem, Unavailable

# Whatever can run a query: a bare connection on the hot paths, and otherwise a session.
Reader = Connection | Session

logger = logging.getLogger("evalbook")


class Backend(Protocol):
    """What differs between the two databases."""

    engine: Engine

    def connect(self) -> Connection:
        """A connection from the pool, on which each statement commits by itself."""

    def transaction(self, durable: bool) -> AbstractContextManager[Connection]:
        """A connection in a transaction, which commits when the block ends well."""

    def keep_out_writers(self, session: Session) -> None: ...
    def migration(self) -> AbstractContextManager[Connection]: ...
    def close(self) -> None: ...


class Database:
    """An open store. Every error of its driver comes out as a Problem that names the fix."""

    def __init__(self, url: str, *, create: bool = False) -> None:
        self.backend = _backend(url, create)
        self.engine = self.backend.engine
        self.jobs_waiting = threading.Event()  # Set to wake this process's job runner.
        self.before_close: list[Callable[[], None]] = []
        self._driver: Any = self.engine.dialect.loaded_dbapi

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Reads need no transaction: a run is written whole, and its pairs never change."""
        try:
            with self.backend.connect() as connection:
                yield connection
        except Exception as error:
            self._raise_as_problem(error)
            raise

    @contextmanager
    def session(self) -> Iterator[Session]:
        """For reading through the ORM."""
        with self.read() as connection, Session(connection) as session:
            yield session

    @contextmanager
    def write(self, *, durable: bool = True) -> Iterator[Session]:
        """One transaction. If it is durable, it is on disk when the block has ended."""
        with (
            self.translating_errors(),
            self.backend.transaction(durable) as connection,
            Session(connection) as session,
        ):
            yield session
            session.flush()

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._raise_as_problem(error)
            raise

    def _raise_as_problem(self, error: BaseException) -> None:
        """Raises nothing if the error is a fault of evalbook's own."""
        cause = getattr(error, "orig", error)
        if isinstance(cause, self._driver.Error | PoolTimeout) and (problem := self._problem(cause)):
            logger.error("database error: %s", " ".join(str(cause).split()))
            raise problem from error

    def _problem(self, error: BaseException) -> Problem | None:
        if "disk is full" in str(error) or getattr(error, "sqlstate", None) == "53100":
            return Unavailable(
                "storage_full", "The database's disk is full. Free some space, then try again."
            )
        if isinstance(error, self._driver.OperationalError | self._driver.InterfaceError | PoolTimeout):
            return Unavailable(
                "database_unavailable", "The database cannot be reached or written to. Try again shortly."
            )
        if type(error) is self._driver.DatabaseError:
            return Damaged("damaged_database", f"The database cannot be read ({error}). Restore a backup.")
        return None

    def close(self) -> None:
        for stop in self.before_close:
            stop()
        self.backend.close()


def _backend(url: str, create: bool) -> Backend:
    with suppress(ArgumentError, ValueError):
        parsed = make_url(url if "://" in url else f"sqlite:///{url}")
        if parsed.get_backend_name() == "sqlite" and parsed.database not in (None, "", ":memory:"):
            from evalbook.store.sqlite import SQLite

            return SQLite(str(parsed.database), create)
        if parsed.get_backend_name() in ("postgresql", "postgres"):
            from evalbook.store.postgresql import PostgreSQL

            return PostgreSQL(parsed)
    raise Invalid(
        "invalid_database",
        "The database must be a file, sqlite:///path/to/evalbook.db or postgresql://user@host/name.",
    )
