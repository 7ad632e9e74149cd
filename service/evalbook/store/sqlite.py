"""What is particular to SQLite: a queue for writers, checkpoints, and the file itself."""

import os
import sqlite3
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path

from sqlalchemy import Connection, QueuePool, create_engine
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from evalbook.concurrency import KeyedSemaphore
from evalbook.errors import Conflict, Unavailable

if sys.platform != "win32":
    import fcntl

_WAIT_SECONDS = 30
_IDLE_CONNECTIONS = 6
_LOG_BYTES = 64 << 20  # The size of the write-ahead log at which it is folded into the database.
_PRAGMAS = f"""
PRAGMA synchronous = NORMAL;
PRAGMA foreign_keys = ON;
PRAGMA case_sensitive_like = ON;
PRAGMA cache_size = -4096;
PRAGMA wal_autocheckpoint = 0;
PRAGMA journal_size_limit = {_LOG_BYTES};
"""


def has_reset_bug(version: tuple[int, ...]) -> bool:
    """Whether a checkpoint beside a commit can corrupt the file: sqlite.org/wal.html#walresetbug."""
    backported = (3, 44, 6) <= version < (3, 45) or (3, 50, 7) <= version < (3, 51)
    return version < (3, 51, 3) and not backported


def _busy() -> Unavailable:
    return Unavailable("database_busy", "Too many writes are waiting. Try again shortly.")


@cache  # Only before this process has opened the file, since closing it would drop SQLite's locks.
def _refuse_foreign_log(path: Path) -> None:
    """SQLite would replay a crashed database's log over the backup that has taken its place."""
    log = Path(f"{path}-wal")
    with suppress(OSError):
        if not log.stat().st_size:
            return
        with path.open("rb") as file:
            has_no_log = file.read(20)[18:] == b"\1\1"  # The header's journal mode.
        if has_no_log:
            raise Conflict(
                "foreign_log",
                f"{log} belongs to a database that this file has replaced, and would corrupt it. Stop every"
                f" server, move that log and {path.name}-shm away, and try again.",
            )


class SQLite:
    def __init__(self, path: str, create: bool) -> None:
        self.path = Path(path).expanduser().resolve()
        if create and not self.path.exists():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.touch(mode=0o600)
        _refuse_foreign_log(self.path)
        self.engine = create_engine(
            "sqlite://",
            creator=self._open,
            poolclass=QueuePool,
            pool_size=_IDLE_CONNECTIONS,
            max_overflow=-1,  # A connection is only an open file, so no request need wait for one.
            pool_use_lifo=True,
        )
        self._file, self._log = str(self.path), f"{self.path}-wal"
        self._inode: int | None = None
        self._writer = KeyedSemaphore(1, _WAIT_SECONDS, _busy)
        self._lock_file: int | None = None
        self._checkpointer: threading.Thread | None = None

    def _open(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            f"{self.path.as_uri()}?mode=rw",
            uri=True,
            timeout=_WAIT_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        connection.executescript(_PRAGMAS)
        return connection

    def check(self) -> None:
        """SQLite would go on writing to a deleted file, and everything written would be lost."""
        try:
            inode = os.stat(self._file).st_ino  # noqa: PTH116
        except OSError:
            raise Unavailable(
                "database_unavailable", "The database file is missing. Put it back, or check its path."
            ) from None
        if inode != self._inode:
            self._inode = inode
            self.engine.dispose()

    def prepare(self) -> None:
        """Durability rests on the log, and a copy made by VACUUM INTO or from a dump has none."""
        with self.connect() as connection:
            if connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal":
                return
        with self._write_lock(), self.connect() as connection:
            # Larger pages suit blobs, and smaller ones small runs. Only a new file takes this.
            connection.exec_driver_sql("PRAGMA page_size = 8192")
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")

    def connect(self) -> Connection:
        self.check()
        return self.engine.connect()

    @contextmanager
    def transaction(self, durable: bool) -> Iterator[Connection]:
        with self._write_lock():
            with self.connect() as connection, connection.begin():
                # A plain BEGIN would fail at its first write if another writer had committed since.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                yield connection
            self._checkpoint_if_due()
        if durable:
            self._flush()

    def keep_out_writers(self, session: Session) -> None:
        """Every transaction does that here."""

    def _flush(self) -> None:
        """What synchronous=FULL adds to a commit, but after the next writer has been let in."""
        try:
            descriptor = os.open(self._log, os.O_RDWR)
            try:
                getattr(os, "fdatasync", os.fsync)(descriptor)
            finally:
                os.close(descriptor)
        except FileNotFoundError:
            self.check()  # The last connection has closed, and folded the log in.
        except OSError as error:
            raise Unavailable(
                "storage_failed", f"The disk did not take the write ({error.strerror}). Try again."
            ) from None

    @contextmanager
    def _write_lock(self) -> Iterator[None]:
        """SQLite's own waiting is by sleeping. A file lock wakes the next writer at once."""
        with self._writer.acquired():
            try:
                if sys.platform != "win32":
                    if self._lock_file is None:
                        self.check()
                        self._lock_file = os.open(f"{self.path}-lock", os.O_CREAT | os.O_RDWR, 0o600)
                    fcntl.flock(self._lock_file, fcntl.LOCK_EX)
                yield
            finally:
                if sys.platform != "win32" and self._lock_file is not None:
                    fcntl.flock(self._lock_file, fcntl.LOCK_UN)

    def _checkpoint_if_due(self) -> None:
        """In the background, so that no request waits while its data is copied a second time."""
        if self._checkpointer and self._checkpointer.is_alive():
            return
        with suppress(OSError):
            if os.stat(self._log).st_size > _LOG_BYTES:  # noqa: PTH116
                self._checkpointer = threading.Thread(target=self._checkpoint, daemon=True)
                self._checkpointer.start()

    def _checkpoint(self) -> None:
        # On failure the data stays in the log, and the next write tries again.
        with suppress(DBAPIError, Unavailable), self._disposable() as connection:
            # Where it is safe, most of the log is copied while writers go on.
            beside_writers = not has_reset_bug(sqlite3.sqlite_version_info)
            if beside_writers and connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").scalar():
                time.sleep(0.05)  # Another worker is at it.
                return
            connection.exec_driver_sql("PRAGMA busy_timeout = 100")
            with self._write_lock():
                # The log can start over only once nothing has been added since it was folded in.
                connection.exec_driver_sql("PRAGMA wal_checkpoint(RESTART)")

    @contextmanager
    def _disposable(self) -> Iterator[Connection]:
        """A connection whose settings may be changed, since it does not go back to the pool."""
        with self.connect() as connection:
            connection.detach()
            yield connection

    @contextmanager
    def migration(self) -> Iterator[Connection]:
        with self._write_lock(), self._disposable() as connection:
            # Rebuilding a table with foreign keys on would delete its children.
            connection.exec_driver_sql("PRAGMA foreign_keys = OFF")
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            connection.commit()

    def backup(self, target: Path) -> None:
        if target.exists():
            raise Conflict("file_exists", f"{target} exists already. Choose a new name.")
        self.check()
        partial = target.with_name(target.name + ".partial")
        try:
            partial.touch(mode=0o600)
            with closing(self._open()) as source, closing(sqlite3.connect(partial)) as copy:
                source.backup(copy)
                copy.execute("PRAGMA journal_mode = DELETE")  # So that no log passes for the copy's own.
            partial.rename(target)
        finally:
            partial.unlink(missing_ok=True)

    def close(self) -> None:
        if self._checkpointer:
            self._checkpointer.join()
        self.engine.dispose()
        if self._lock_file is not None:
            os.close(self._lock_file)
            self._lock_file = None
