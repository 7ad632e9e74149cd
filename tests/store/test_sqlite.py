"""The SQLite file: its name, its log and its checkpoints."""

import fcntl
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import event

from evalbook.errors import Invalid
from evalbook.store import sqlite
from evalbook.store.schema import open_database, opened_to_read
from tests.support.server import wait_until


@pytest.mark.parametrize("name", ["a%20b.db", "a?b.db", "a#b.db", "a b%.db", "50%25?mode=ro#/a@b.db"])
def test_a_path_opens_that_very_file(tmp_path, name):
    open_database(str(tmp_path / "new" / name)).close()
    files = {str(each.relative_to(tmp_path / "new")) for each in tmp_path.glob("new/**/*") if each.is_file()}
    assert files == {name, f"{name}-lock"}
    assert (tmp_path / "new" / name).stat().st_size > 0


def test_a_url_is_decoded_and_takes_no_options(tmp_path):
    with pytest.raises(Invalid, match="takes no options"):
        open_database(f"sqlite:///{tmp_path}/a?b.db")
    open_database(f"sqlite:///{tmp_path}/a%3Fb.db").close()
    assert sorted(each.name for each in tmp_path.iterdir()) == ["a?b.db", "a?b.db-lock"]


def test_a_copy_made_by_vacuum_gets_its_log_unless_it_is_only_read(lite, tmp_path):
    def mode():
        with closing(sqlite3.connect(copy)) as connection:
            return connection.execute("PRAGMA journal_mode").fetchone()[0]

    copy = str(tmp_path / "copy.db")
    with lite.database.read() as connection:
        connection.exec_driver_sql("VACUUM INTO ?", (copy,))
    with opened_to_read(copy):
        assert mode() == "delete"
    open_database(copy).close()
    assert mode() == "wal"


def test_the_versions_with_the_reset_bug_are_known():
    with_bug = [(3, 35, 0), (3, 44, 5), (3, 45, 0), (3, 50, 6), (3, 51, 0), (3, 51, 2)]
    fixed = [(3, 44, 6), (3, 50, 7), (3, 51, 3), (3, 53, 0)]
    assert [each for each in with_bug + fixed if sqlite.has_reset_bug(each)] == with_bug


@pytest.mark.parametrize(("version", "locked"), [((3, 51, 2), [True]), ((3, 51, 3), [False, True])])
def test_a_checkpoint_keeps_writers_out_where_sqlite_has_the_reset_bug(lite, monkeypatch, version, locked):
    seen = []

    @event.listens_for(lite.database.engine, "after_cursor_execute")
    def try_to_write(_connection, _cursor, statement, *_):
        if "wal_checkpoint" in statement:
            with Path(f"{lite.database.backend.path}-lock").open() as lock:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    seen.append(False)
                except BlockingIOError:
                    seen.append(True)

    # Without a request, so that no job runner writes meanwhile.
    lite.sql("CREATE TABLE filler AS SELECT zeroblob(1000000)")
    lite.database.backend.close()
    monkeypatch.setattr(sqlite3, "sqlite_version_info", version)
    monkeypatch.setattr(sqlite, "_LOG_BYTES", 1000)
    lite.sql("DROP TABLE filler")
    wait_until(lambda: len(seen) >= len(locked))
    lite.database.backend.close()
    assert seen == locked
