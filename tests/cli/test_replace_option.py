"""What replaces what is the same through the client, the command line and an export."""

from evalbook.cli.export import folder, restoring
from evalbook.client import Client
from tests.support.server import evalbook

DAY = "2025-03-01T00:00:00Z"


def replaced(client):
    return client.get("/runs/m@all")["replaced_rows"]


def test_the_client_and_the_command_line_keep_repeats(client, tmp_path):
    (tmp_path / "m.csv").write_text("id,actual,predicted,ds\n1,2,3,2025-01-01\n2,4,5,2025-01-01\n")
    assert evalbook("log", tmp_path / "m.csv").returncode == 0
    assert evalbook("log", tmp_path / "m.csv", "--no-replace").returncode == 0
    assert (client.run("m@2")["replace"], replaced(client)) == (False, 0)
    again = evalbook("log", tmp_path / "m.csv")
    assert "replaces 2 rows of m@1, 2 rows of m@2" in again.stdout + again.stderr
    assert evalbook("edit", "m@3", "--no-replace").returncode == 0
    assert replaced(client) == 0
    assert client.log("m", actual=[1], predicted=[2], replace=False)["replace"] is False


def test_an_import_keeps_what_was_decided_under_other_actuals(client, tmp_path):
    def log(ids, actual, **labels):
        client.log(
            "m", actual=actual, predicted=[0] * len(ids), id=ids, dataset="d", evaluated_at=DAY, **labels
        )

    log([1, 2, 3], [1, 2, 3])
    client.actuals("d", actual=[7, 8, 9], id=[1, 2, 3], correct=True)
    log([1, 2], [7, 8])
    log([2, 1], [8, 7], replace=False)
    # Without the post, the first run's actuals differ from those of the runs that replaced its rows.
    client.undo_actuals(client.posts().posts[0]["id"])
    folder.write(client, tmp_path / "export")
    copy = Client(project=f"{client.project}-copy", strict=True)
    restoring.read(copy, tmp_path / "export")
    assert (replaced(client), replaced(copy), copy.run("m@3")["replace"]) == (2, 2, False)
