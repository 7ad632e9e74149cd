"""The long commands count their steps on a terminal."""

from evalbook import Client
from tests.client.test_progress import AT_ONCE, on_a_terminal
from tests.support.server import free_port

COMMAND = AT_ONCE + "from evalbook.cli import main; main()"


def shown(*arguments):
    return on_a_terminal(COMMAND, *arguments)[0]


def test_export_and_import(client, tmp_path):
    for name in "ab":
        client.log(name, actual=[1, 2], predicted=[1, 3])
    assert "Exporting; Pairs: 1 of 2 runs; Downloading" in shown("export", tmp_path / "out")
    assert "Importing; Pairs: 2 of 2 runs" in shown("import", tmp_path / "out")


def test_sync(client):
    old = f"http://127.0.0.1:{free_port()}"
    Client(old).log("a", actual=[1, 2], predicted=[1, 3])
    assert "Delivering: 1 of 1 spooled files" in shown("sync", "--moved-from", old)


def test_check_and_copy(lite, tmp_path):
    lite.log("a")
    source = tmp_path / "lite.db"
    checking = shown("check", "--database", source)
    assert "Checking; Checksums: 2 of 2 chunks" in checking
    assert "Checking; Metrics: 1 of 1 runs" in checking
    assert "Copying; Table chunks: 2 of 2 rows" in shown("copy", tmp_path / "copy.db", "--database", source)
