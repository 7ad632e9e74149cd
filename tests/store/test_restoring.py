"""A backup that is put in place of a database which crashed."""

import shutil

from evalbook import Client
from tests.support.server import Server, evalbook


def test_a_backup_is_not_opened_beside_the_log_of_the_file_that_it_replaced(tmp_path):
    database, backup = tmp_path / "evalbook.db", tmp_path / "copy.db"
    with Server(database, workers=1) as server:
        Client(server.url, strict=True).log("first", actual=[1, 2], predicted=[2, 2])
    assert evalbook("backup", backup, "--database", database).returncode == 0
    with Server(database, workers=1) as server:
        Client(server.url, strict=True).log("second", actual=[1, 2], predicted=[3, 3])
        server.kill()
    assert "Checked 2 runs" in evalbook("check", "--database", copy_with_log(database)).stdout
    assert "Checked 1 run" in evalbook("check", "--database", backup).stdout

    shutil.copy(backup, database)
    refused = evalbook("check", "--database", database)
    assert (refused.returncode, "evalbook.db-wal" in refused.stderr) == (2, True), refused.stdout
    assert database.read_bytes() == backup.read_bytes()

    for suffix in ("-wal", "-shm"):
        (tmp_path / f"evalbook.db{suffix}").unlink()
    with Server(database, workers=1) as server:
        assert Client(server.url, strict=True).run("first").n == 2


def copy_with_log(database):
    """After a crash, a file and its own log are whole."""
    for suffix in ("", "-wal"):
        shutil.copy(f"{database}{suffix}", database.with_name(f"crashed.db{suffix}"))
    return database.with_name("crashed.db")
