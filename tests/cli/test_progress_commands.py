"""The long commands count their steps on a terminal."""

from evalbook import Client
from tests.client.test_progress import AT_ONCE, has_bar, on_a_terminal
from tests.support.server import free_port

COMMAND = AT_ONCE + "from evalbook.cli import main; main()"


def shown(*arguments):
    return on_a_terminal(COMMAND, *arguments)[0]


def test_export_and_import(client, tmp_path):
    for name in "ab":
        client.log(name, actual=[1, 2], predicted=[1, 3])
    assert has_bar(shown("export", tmp_path / "out"), "Pairs", "1/2", "runs")
    assert has_bar(shown("import", tmp_path / "out"), "Pairs", "2/2", "runs")


def test_sync(client):
    old = f"http://127.0.0.1:{free_port()}"
    Client(old).log("a", actual=[1, 2], predicted=[1, 3])
    assert has_bar(shown("sync", "--moved-from", old), "Delivering", "1/1", "spooled files")


def test_check_and_copy(lite, tmp_path):
    lite.log("a")
    source = tmp_path / "lite.db"
    checking = shown("check", "--database", source)
    assert has_bar(checking, "Checksums", "2/2", "chunks")
    assert has_bar(checking, "Metrics", "1/1", "runs")
    assert has_bar(shown("copy", tmp_path / "copy.db", "--database", source), "Table chunks", "2/2", "rows")
