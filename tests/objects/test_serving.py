"""`serve --chunks`, and the commands beside it."""

import os
import subprocess
import sys

import pytest

from evalbook import Client
from evalbook.cli import local
from evalbook.cli.admin import serve
from evalbook.errors import Problem
from evalbook.store import bucket as bucket_module
from tests.support.minio import objects
from tests.support.server import Server, evalbook

FORKING = """
import os, signal
from evalbook.server.app import create_app
app = create_app(tokenless=True)
if not os.fork():
    signal.alarm(30)
    reply = app.test_client().post("/api/v1/runs", json={"name": "a", "actual": [1], "predicted": [2]})
    os._exit(0)
os.wait()
"""


def test_an_acknowledged_run_outlives_the_server_and_the_object_store(minio, url, bucket, database_url):
    with Server(database_url, "--chunks", url) as server:
        Client(server.url, strict=True).log("a", actual=[4, 8, 9], predicted=[5, 7, 9])
        server.kill()
    minio.kill()
    with Server(database_url, workers=1) as server:  # In the outage, and with no flag.
        down = evalbook("check", "--database", database_url)
        minio.start()
        assert Client(server.url).pairs("a")["pairs"][0]["predicted"] == 5
    assert (down.returncode, "cannot be reached" in down.stderr, "damaged" in down.stdout) == (4, True, False)
    assert len(objects(bucket)) == 2


def test_a_server_may_fork_after_the_first_start(url, bucket, tmp_path):
    settings = {"EVALBOOK_CHUNKS": url, "EVALBOOK_DATABASE_URL": str(tmp_path / "forked.db")}
    subprocess.run([sys.executable, "-c", FORKING], env=os.environ | settings, check=True, timeout=60)
    assert len(objects(bucket)) == 2


def test_another_prefix_is_refused_with_the_fix(one, minio, url, tmp_path):
    done = evalbook("serve", "--database", tmp_path / "one.db", "--port", 0, "--chunks", minio.new_url())
    assert (done.returncode, url in done.stderr, "evalbook copy" in done.stderr) == (2, True, True)
    assert "Traceback" not in done.stderr


def test_a_database_that_has_pairs_is_refused_and_unchanged(opened, database_url, url, bucket):
    opened(database_url).log("a")
    with pytest.raises(Problem, match=f"evalbook copy NEW_DATABASE --chunks {url}"):
        opened(database_url, chunks=url)
    assert (opened(database_url).sql("SELECT * FROM object_store"), bucket.list().collect()) == ([], [])


def test_two_stores_cannot_share_a_prefix(one, opened, url, bucket, tmp_path):
    with pytest.raises(Problem, match="belongs to another evalbook database"):
        opened(tmp_path / "two.db", chunks=url + "/")
    one.log("a")
    bucket.delete("evalbook.json")
    with pytest.raises(Problem, match="belongs to another evalbook database"):
        opened(tmp_path / "two.db", chunks=url)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"chunks": "evalbook/pairs"}, "must be s3://bucket/prefix"),
        ({"chunks": "s3://evalbook/a/../b"}, "must be s3://bucket/prefix"),
        ({"chunks": "s3://no-such-bucket/a"}, "NoSuchBucket"),
        ({"chunks_grace": "30"}, "such as 30d"),
    ],
)
def test_bad_settings_are_refused(opened, tmp_path, settings, said):
    with pytest.raises(Problem, match=said):
        opened(tmp_path / "new.db", **settings)


def test_a_wrong_key_is_named(opened, url, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret")
    with pytest.raises(Problem, match="SignatureDoesNotMatch"):
        opened(tmp_path / "new.db", chunks=url)


def test_without_obstore_the_extra_is_named(one, opened, url, tmp_path, monkeypatch):
    monkeypatch.setattr(bucket_module, "find_spec", lambda _: None)
    for name, settings in (("one.db", {}), ("new.db", {"chunks": url})):
        with pytest.raises(Problem, match=r"pip install 'evalbook\[s3\]'"):
            opened(tmp_path / name, **settings)


def test_a_server_from_before_the_bucket_loses_nothing(opened, url, tmp_path):
    early, late = opened(tmp_path / "a.db"), opened(tmp_path / "a.db", chunks=url)
    early.log("early")
    late.log("late", [1, 2], [2, 4])
    assert late.get("/runs/early/pairs")["pairs"][0]["predicted"] == 5
    assert early.get("/runs/late/pairs", expect=503)["code"] == "restart_needed"


def test_commands_on_files_leave_the_prefix_alone(url, bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("EVALBOOK_CHUNKS", url)
    (tmp_path / "a.csv").write_text("actual,predicted\n1,2\n")
    with local.logged([str(tmp_path / "a.csv")], {}, []) as (_, runs):
        assert (runs[0].metrics["mae"], bucket.list().collect()) == (1, [])


def test_the_port_that_kubernetes_sets_is_passed_over(monkeypatch):
    def port():
        return serve.make_context("serve", []).params["port"]

    monkeypatch.setenv("EVALBOOK_PORT", "tcp://10.0.0.11:80")
    assert port() == 8000
    monkeypatch.setenv("EVALBOOK_PORT", "8123")
    assert port() == 8123
