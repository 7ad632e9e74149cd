"""Connections, transactions and upserts, the same on SQLite and PostgreSQL."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from importlib import import_module
from typing import Any, Protocol

from sqlalchemy import URL, BigInteger, Connection, Engine, Executable, func, literal, make_url, select
from sqlalchemy.exc import ArgumentError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from sqlalchemy.orm import Session

from evalbook import concurrency
from evalbook.domain.digests import digest
from evalbook.errors import Damaged, Invalid, Problem, Unavailable
from evalbook.store.models import Base

# Whatever can run a query: a bare connection on the hot paths, and otherwise a session.
Reader = Connection | Session

_LAST_STEPS = "last steps"
_READ_ONLY = "25006"  # PostgreSQL's codes.
_NO_RIGHTS = ("42501", "3F000")  # The second is for a role that may use no schema at all.

logger = logging.getLogger("evalbook")


class Backend(Protocol):
    """What differs between the two databases."""

    engine: Engine

    def prepare(self) -> None:
        """Readies the database for writing, at every start."""

    def connect(self) -> Connection:
        """A connection from the pool, on which each statement commits by itself."""

    def transaction(self, durable: bool) -> AbstractContextManager[Connection]:
        """A connection in a transaction, which commits when the block ends well."""

    def keep_out_writers(self, session: Session) -> None: ...
    def migration(self) -> AbstractContextManager[Connection]: ...
    def close(self) -> None: ...


class _Kept(threading.local):
    """The connection that a thread keeps between reads, while it `keeps` one."""

    keeps = False
    connection: Connection | None = None


class Database:
    """An open store. Every error of its driver comes out as a Problem that names the fix."""

    def __init__(self, url: str, *, create: bool = False) -> None:
        self.backend = _backend(url, create)
        self.engine = self.backend.engine
        self.jobs_waiting = threading.Event()  # Set to wake this process's job runner.
        self.before_close: list[Callable[[], None]] = []
        self._kept = _Kept()
        self._driver: Any = self.engine.dialect.loaded_dbapi

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Reads need no transaction: a run is written whole, and its pairs never change."""
        kept = self._kept
        connection, kept.connection = kept.connection, None
        try:
            connection = connection or self.backend.connect()
            yield connection
            if kept.keeps and kept.connection is None:
                connection, kept.connection = None, connection
        except Exception as error:
            self._raise_as_problem(error)
            raise
        finally:
            if connection:
                connection.close()

    def keep_connection(self) -> None:
        """This thread's reads share one connection, until it writes, waits, or releases it."""
        self._kept.keeps = True
        concurrency.before_waiting.set(self.release_connection)

    def release_connection(self) -> None:
        kept = self._kept
        connection, kept.connection, kept.keeps = kept.connection, None, False
        if connection:
            connection.close()

    @contextmanager
    def session(self) -> Iterator[Session]:
        """For reading through the ORM."""
        with self.read() as connection, Session(connection) as session:
            yield session

    @contextmanager
    def write(self, *, durable: bool = True) -> Iterator[Session]:
        """One transaction. If it is durable, it is on disk when the block has ended."""
        self.release_connection()
        with (
            self.translating_errors(),
            self.backend.transaction(durable) as connection,
            Session(connection) as session,
        ):
            yield session
            session.flush()
            for _, step in sorted(session.info.get(_LAST_STEPS, {}).items()):
                step()

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._raise_as_problem(error)
            raise

    @contextmanager
    def opening(self) -> Iterator[None]:
        """At a start, the reader of an error is the operator, who gets the driver's own words in it."""
        try:
            yield
        except Exception as error:
            self.close()
            cause = getattr(error, "orig", error)
            if not isinstance(cause, self._driver.Error):
                raise
            problem = self._problem(cause)
            if problem is None or problem.code == "database_unavailable":
                problem = Unavailable(
                    "database_unavailable", "The database cannot be opened. Check its address and its state."
                )
            said = str(cause).partition("\n")[0]
            detail = problem.detail if said in problem.detail else f"{problem.detail} The cause: {said}"
            raise type(problem)(problem.code, detail) from error

    def _raise_as_problem(self, error: BaseException) -> None:
        """Raises nothing if the error is a fault of evalbook's own."""
        cause = getattr(error, "orig", error)
        if isinstance(cause, self._driver.Error | PoolTimeout) and (problem := self._problem(cause)):
            if problem.code != "database_read_only":  # On a standby, that is no fault.
                logger.error("database error: %s", " ".join(str(cause).split()))
            raise problem from error

    def _problem(self, error: BaseException) -> Problem | None:
        state = getattr(error, "sqlstate", None)
        if state == _READ_ONLY:
            return Unavailable(
                "database_read_only",
                "The database is read-only, as a standby is. Write to the primary, or try again shortly.",
            )
        if state in _NO_RIGHTS:
            return Unavailable(
                "database_forbidden",
                "The database role lacks a right. Grant it USAGE and CREATE on the schema, and make it the"
                " owner of evalbook's tables.",
            )
        if "disk is full" in str(error) or state == "53100":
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


def before_commit(session: Session, name: str, step: Callable[[], None]) -> None:
    """For a change to a row that other writers need too. Done last, and once, it locks the row briefly."""
    session.info.setdefault(_LAST_STEPS, {})[name] = step


def lock(session: Session, name: Any, *, shared: bool = False, wait: bool = True) -> bool:
    """Locks any plain value until the transaction ends. False if it is taken, and not waited for."""
    if session.get_bind().dialect.name != "postgresql":
        return True  # SQLite has one writer anyway.
    take = getattr(func, f"pg_{'' if wait else 'try_'}advisory_xact_lock{'_shared' if shared else ''}")
    return bool(session.scalar(select(take(literal(int(digest(name)[:15], 16), BigInteger))))) or wait


def _backend(url: str, create: bool) -> Backend:
    with suppress(ArgumentError, ValueError):
        # A path is not parsed, since % and ? mean nothing in it.
        parsed = make_url(url) if "://" in url else URL.create("sqlite", database=url)
        if parsed.get_backend_name() == "sqlite" and parsed.database not in (None, "", ":memory:"):
            from evalbook.store.sqlite import SQLite

            if "://" in url and "?" in url:
                raise Invalid(
                    "invalid_database",
                    "A sqlite:// URL takes no options. Leave them out, or give the file's path alone.",
                )
            return SQLite(str(parsed.database), create)
        if parsed.get_backend_name() in ("postgresql", "postgres"):
            from evalbook.store.postgresql import PostgreSQL

            return PostgreSQL(parsed)
    raise Invalid(
        "invalid_database",
        "The database must be a file, sqlite:///path/to/evalbook.db or postgresql://user@host/name.",
    )


def upsert(model: type[Base], on_conflict: Callable[[Any], Executable]) -> Callable[[Session], Executable]:
    """Gives an INSERT … ON CONFLICT in a session's dialect. `on_conflict` completes the INSERT, once."""

    @cache
    def for_dialect(name: str) -> Executable:
        return on_conflict(import_module(f"sqlalchemy.dialects.{name}").insert(model.__table__))

    return lambda session: for_dialect(session.get_bind().dialect.name)


def insert_if_new(model: type[Base]) -> Callable[[Session], Executable]:
    return upsert(model, lambda insert: insert.on_conflict_do_nothing())
