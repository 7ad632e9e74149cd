"""Connections and transactions, the same on SQLite and PostgreSQL.

Reads need no transaction: a run is written whole, and its pairs never change.
"""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any, Protocol

from sqlalchemy import ClauseElement, Dialect, Engine, make_url
from sqlalchemy.engine.interfaces import DBAPICursor
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from evalbook.errors import Damaged, Invalid, Problem, Unavailable
from evalbook.store.statements import Statement, Suffixed

Row = tuple[Any, ...]

logger = logging.getLogger("evalbook")


def now() -> int:
    return time.time_ns() // 1000


class Link:
    """Runs SQLAlchemy statements on a pooled connection.

    A statement is compiled once and its rows are plain tuples. Connection.execute would cost several
    times what the database does on the short statements that most requests consist of.
    """

    def __init__(self, cursor: DBAPICursor, dialect: Dialect) -> None:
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

    def cursor(self, connection: Any) -> Any: ...
    def check(self) -> None: ...
    def transaction(self, link: Link, exclusive: bool) -> Any: ...
    def queue(self) -> Any: ...
    def migration(self) -> Any: ...
    def close(self) -> None: ...


class Database:
    def __init__(self, url: str, *, create: bool = False) -> None:
        self.backend = _backend(url, create)
        self.engine = self.backend.engine
        self._errors: Any = self.engine.dialect.loaded_dbapi

    @contextmanager
    def read(self) -> Iterator[Link]:
        self.backend.check()
        with self.translating_errors():
            connection = self.engine.raw_connection()
            try:
                yield Link(self.backend.cursor(connection), self.engine.dialect)
            except (self._errors.OperationalError, self._errors.InterfaceError):
                connection.invalidate()
                raise
            finally:
                connection.close()

    @contextmanager
    def write(self, *, exclusive: bool = False) -> Iterator[Link]:
        """One durable transaction. An exclusive one runs beside no other, as all do on SQLite."""
        with self.backend.queue(), self.read() as link:
            try:
                self.backend.transaction(link, exclusive)
                yield link
                link.cursor.execute("COMMIT")
            except BaseException:
                with suppress(self._errors.Error):
                    link.cursor.execute("ROLLBACK")
                raise

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        try:
            yield
        except (self._errors.Error, DBAPIError, PoolTimeout) as error:
            problem = self._problem(getattr(error, "orig", error))
            if problem is None:
                raise
            logger.error("database error: %s", " ".join(str(getattr(error, "orig", error)).split()))
            raise problem from error

    def _problem(self, error: BaseException) -> Problem | None:
        if "disk is full" in str(error) or getattr(error, "sqlstate", None) == "53100":
            return Unavailable(
                "storage_full", "The database's disk is full. Free some space, then try again."
            )
        if isinstance(error, self._errors.OperationalError | self._errors.InterfaceError | PoolTimeout):
            return Unavailable(
                "database_unavailable", "The database cannot be reached or written to. Try again shortly."
            )
        if type(error) is self._errors.DatabaseError:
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
