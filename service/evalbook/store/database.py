"""Connections and transactions, the same on SQLite and PostgreSQL.

Reads need no transaction: a run is written whole, and its pairs never change.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import lru_cache
from typing import Any, Protocol

from sqlalchemy import ClauseElement, Connection, Dialect, Engine, make_url
from sqlalchemy.engine.interfaces import DBAPICursor
from sqlalchemy.exc import ArgumentError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from evalbook.errors import Damaged, Invalid, Problem, Unavailable
from evalbook.store.statements import Statement, Suffixed

Row = tuple[Any, ...]

logger = logging.getLogger("evalbook")


class Link:
    """Runs SQLAlchemy statements on one connection.

    A statement is compiled once and its rows are plain tuples. Connection.execute would cost several
    times what the database does on the short statements that most requests consist of.
    """

    def __init__(self, connection: Any, cursor: DBAPICursor, dialect: Dialect) -> None:
        self.connection = connection
        self.cursor = cursor
        self._dialect = dialect

    def run(self, statement: Statement, **values: Any) -> int:
        """For statements made once, at import. Returns the number of rows changed."""
        sql, fixed = _compiled(statement, self._dialect)
        self.cursor.execute(sql, fixed | values if fixed else values)
        return self.cursor.rowcount

    def rows(self, statement: Statement, **values: Any) -> Sequence[Row]:
        self.run(statement, **values)
        return self.cursor.fetchall()

    def first(self, statement: Statement, **values: Any) -> Row | None:
        found = self.rows(statement, **values)
        return found[0] if found else None

    def run_many(self, statement: Statement, rows: Sequence[Mapping[str, Any]]) -> None:
        if rows:
            sql, fixed = _compiled(statement, self._dialect)
            self.cursor.executemany(sql, [fixed | dict(row) for row in rows] if fixed else rows)

    def query(self, statement: ClauseElement) -> Sequence[Row]:
        """For a statement built for this one call, with its values in it."""
        compiled = statement.compile(dialect=self._dialect, compile_kwargs={"render_postcompile": True})
        self.cursor.execute(compiled.string, compiled.params or {})
        return self.cursor.fetchall() if self.cursor.description else []


@lru_cache(maxsize=1024)
def _compiled(statement: Statement, dialect: Dialect) -> tuple[str, dict[str, Any]]:
    clause, suffix = statement if isinstance(statement, Suffixed) else (statement, "")
    compiled = clause.compile(dialect=dialect)
    return f"{compiled.string} {suffix}", {
        name: v for name, v in (compiled.params or {}).items() if v is not None
    }


class Backend(Protocol):
    engine: Engine

    def acquire(self) -> Link: ...
    def release(self, link: Link, broken: bool) -> None: ...
    def transaction(self, link: Link, exclusive: bool) -> None: ...
    def queue(self, durable: bool) -> AbstractContextManager[None]: ...
    def migration(self) -> AbstractContextManager[Connection]: ...
    def close(self) -> None: ...


class _Borrowing:
    """A class and not a generator, because nearly every request passes through it twice."""

    def __init__(self, database: "Database") -> None:
        self._database = database

    def __enter__(self) -> Link:
        try:
            self._link = self._database.backend.acquire()
        except Exception as error:
            self._database.translate(error)
            raise
        return self._link

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        database = self._database
        database.backend.release(self._link, broken=isinstance(error, database.driver.Error))
        if error:
            database.translate(error)


class Database:
    def __init__(self, url: str, *, create: bool = False) -> None:
        self.backend = _backend(url, create)
        self.engine = self.backend.engine
        self.driver: Any = self.engine.dialect.loaded_dbapi

    def read(self) -> AbstractContextManager[Link]:
        return _Borrowing(self)

    @contextmanager
    def write(self, *, exclusive: bool = False, durable: bool = True) -> Iterator[Link]:
        """One transaction. An exclusive one runs beside no other, as all do on SQLite."""
        with self.backend.queue(durable), self.read() as link:
            try:
                self.backend.transaction(link, exclusive)
                yield link
                link.cursor.execute("COMMIT")
            except BaseException:
                with suppress(self.driver.Error):
                    link.cursor.execute("ROLLBACK")
                raise

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.translate(error)
            raise

    def translate(self, error: BaseException) -> None:
        """Raises the problem that a driver's error stands for, if it is not a fault of evalbook's."""
        cause = getattr(error, "orig", error)
        if isinstance(cause, self.driver.Error | PoolTimeout) and (problem := self._problem(cause)):
            logger.error("database error: %s", " ".join(str(cause).split()))
            raise problem from error

    def _problem(self, error: BaseException) -> Problem | None:
        if "disk is full" in str(error) or getattr(error, "sqlstate", None) == "53100":
            return Unavailable(
                "storage_full", "The database's disk is full. Free some space, then try again."
            )
        if isinstance(error, self.driver.OperationalError | self.driver.InterfaceError | PoolTimeout):
            return Unavailable(
                "database_unavailable", "The database cannot be reached or written to. Try again shortly."
            )
        if type(error) is self.driver.DatabaseError:
            return Damaged("damaged_database", f"The database cannot be read ({error}). Restore a backup.")
        return None

    def close(self) -> None:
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
