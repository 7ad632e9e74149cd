"""What release 0.2.0 left in users' hands opens whole: its databases, its exports and its spools."""

import json
import lzma

import pytest

from evalbook import Client
from tests.compatibility.test_release import IDENTITY, ROOT, assert_whole, readdress_spool
from tests.support.server import Server, evalbook

FIXTURES = ROOT / "tests/fixtures/0.2.0"
# The project, as the release's server gave it.
STORED = json.loads((FIXTURES / "stored.json").read_text())
STATE_OF_A_WATCH = ("state", "reasons", "reason_count", "changed_at", "checked_at")


def assert_kept(found, recorded, but=()):
    for each, before in zip(found, recorded, strict=True):
        assert {key: each[key] for key in before if key not in but} == {
            key: before[key] for key in before if key not in but
        }


def assert_whole_project(client, other_revisions=()):
    for run, recorded in zip(client.runs(sort="created_at"), STORED["runs"], strict=True):
        assert_whole(client, run, recorded, but=["revision"] if run.name in other_revisions else [])
    assert_kept(client.posts().posts, STORED["posts"])
    assert_kept(client.own_metrics().metrics, STORED["metrics"])
    assert_kept(client.watches().watches, STORED["watches"], but=STATE_OF_A_WATCH)
    assert client.run("@shadow").name == "eta-next"
    assert_one_table(client)
    shadow = client.compare("eta@all", "eta-next@all", rows="shared", metrics="mae")
    assert (shadow["n"], shadow.metrics["mae"]["a"]) == (3, 2)


def assert_one_table(client):
    """The errors are 4, 1, 1 and 1 on 2 March. On 3 March the rerun's are 2, and one row keeps its 30."""
    table = client.run("eta@all")
    assert [table[key] for key in ("runs", "n", "pending", "replaced_rows")] == [4, 8, 4, 3]
    assert table.metrics["mae"] == pytest.approx(43 / 8)
    for metric, values in (("mae", [1.75, 9, None]), ("late", [1, 7.5, None])):
        (series,) = client.get("/history", name="eta", metric=metric, every="day")["series"]
        assert [point["value"] for point in series["points"]] == pytest.approx(values)
        assert series["replaced_rows"] == 3


def assert_takes_actuals(client):
    """Posts reach the runs that wait, runs find the posts that wait, and old posts can be undone."""
    post = client.actuals("deliveries", id=["order-4-0"], actual=[40])
    assert (post["added"], client.run("eta@4").metrics["mae"]) == (1, 3)
    assert client.log("new", predicted=[91], id=["order-9-0"], dataset="deliveries").metrics["mae"] == 1
    for latest in client.posts("deliveries").posts[:3]:
        client.undo_actuals(latest["id"])
    assert [client.run(each).metrics["mae"] for each in ("eta@1", "eta-next", "new")] == [1, 0.5, None]


@pytest.mark.parametrize("copied", [False, True], ids=["in place", "copied to postgresql"])
def test_a_released_database_opens_whole(copied, request, tmp_path):
    database = tmp_path / "evalbook.db"
    database.write_bytes(lzma.decompress((FIXTURES / "evalbook.db.xz").read_bytes()))
    if copied:
        source, database = database, request.getfixturevalue("cluster").new_database()
        done = evalbook("copy", database, "--database", source)
        assert done.returncode == 0, done.stderr
    with Server(database, workers=1) as server:
        client = Client(server.url, project="kept", strict=True)
        assert_whole_project(client)
        assert_takes_actuals(client)


def test_a_released_export_is_imported_whole(database_url):
    with Server(database_url, workers=1) as server:
        done = evalbook("import", FIXTURES / "export", "--url", server.url)
        assert done.returncode == 0, done.stderr
        client = Client(server.url, project="kept", strict=True)
        # The export does not say which posts reached these two, so they come with their actuals as their own.
        assert_whole_project(client, other_revisions=("resplit", "newer"))
        assert_takes_actuals(client)


def test_a_released_spool_is_delivered_whole(tmp_path):
    with Server(tmp_path / "evalbook.db", workers=1) as server:
        folder = readdress_spool(tmp_path / "spool", server.url, FIXTURES)
        client = Client(server.url, project="kept", strict=True)
        client.define_metric("late", STORED["metrics"][0]["formula"])
        assert not client.sync().refused
        for run, recorded in zip(client.runs(sort="version"), STORED["runs"][:4], strict=True):
            assert_whole(client, run, recorded, but=(*IDENTITY, "revision"))
        assert_one_table(client)
        assert list(folder.rglob("*.request")) == []
