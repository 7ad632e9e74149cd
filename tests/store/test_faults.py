import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from evalbook.server.app import create_app
from evalbook.services.admin import checkup
from evalbook.store import results, sqlite
from tests.support import postgres
from tests.support.api import Api
from tests.support.server import evalbook


def test_a_damaged_chunk_is_reported_never_scored_and_mended_by_logging_again(api, database_url):
    api.log("a")
    api.sql("UPDATE chunks SET data = (SELECT data FROM chunks ORDER BY hash LIMIT 1)")
    for path in ("metrics", "pairs", "explain"):
        assert api.http.get(f"/api/v1/runs/a/{path}").json["code"] == "damaged_chunk"
    result = evalbook("check", "--database", database_url)
    assert (result.returncode, "'a@1'" in result.stdout) == (1, True)
    api.log("b")
    assert api.get("/runs/a/metrics")["metrics"]["mae"] == 2 / 3
    assert evalbook("check", "--database", database_url).returncode == 0


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE run_values SET number = 5 WHERE field = 'mae'",
        "UPDATE run_details SET scores = replace(scores, '0.666', '0.777')",
        "UPDATE results SET value = (SELECT data FROM chunks LIMIT 1)",
    ],
)
def test_check_finds_and_repairs_a_wrong_cached_number(api, damage):
    api.log("a")
    before = api.get("/runs/a/metrics")
    api.sql(damage)
    assert checkup.check(api.database).problems
    assert checkup.check(api.database, repair=True).repaired
    assert (checkup.check(api.database).problems, api.get("/runs/a/metrics")) == ([], before)


def test_the_cache_is_bounded(api, monkeypatch):
    monkeypatch.setattr(results, "CAPACITY_BYTES", 10_000)
    api.log("a")
    for bound in range(30):
        api.get("/runs/a/metrics", where=f"actual > -{bound}")
    assert 1 < api.sql("SELECT count(*) FROM results")[0][0] < 10


def test_a_full_disk_gives_503_and_reads_go_on(lite, monkeypatch):
    lite.log("small")
    with monkeypatch.context() as patch:
        patch.setattr(sqlite, "_PRAGMAS", sqlite._PRAGMAS + "PRAGMA max_page_count = 1;")
        lite.database.engine.dispose()
        assert lite.log("large", np.arange(9999.0), np.arange(9999.0), expect=503)["code"] == "storage_full"
        assert lite.last.headers["Retry-After"]
        assert (lite.names(), lite.get("/runs/small/metrics")["n"]) == (["small"], 3)
    lite.database.engine.dispose()
    assert lite.log("large")["version"] == 1


def test_a_lost_file_gives_503_until_it_is_back(lite):
    lite.log("a")
    path = lite.database.backend.path
    moved = path.rename(path.with_name("elsewhere"))
    lite.log("b", expect=503)
    assert [lite.http.get(each).status_code for each in ("/health", "/ready")] == [200, 503]
    moved.rename(path)
    assert lite.names() == ["a"]


@pytest.mark.usefixtures("cluster")
def test_a_lost_postgresql_gives_503_until_it_is_back(request):
    own = postgres.Cluster()
    try:
        api = Api(create_app(own.new_database(), tokenless=True))
        request.addfinalizer(api.database.close)  # Or its job runner would go on calling a stopped server.
        api.log("a")
        own.stop()
        api.log("b", expect=503)
        assert [api.http.get(each).status_code for each in ("/health", "/ready")] == [200, 503]
        own.start()
        assert api.names() == ["a"]
        own.stop()
        own.start()
        assert api.names() == ["a"]
    finally:
        own.close()


def test_writers_and_deleters_of_shared_chunks_lose_nothing(api):
    def work(_):
        own = Api(api.app)
        kept = own.log("kept", [1, 2, 3], [7, 7, 7])
        once = own.log("once", headers={"Idempotency-Key": "k"})
        passing = own.log("passing", [0, 1], [2, 3])
        assert own.get(f"/runs/{passing['id']}/metrics")["metrics"]["mae"] == 2
        own.call("DELETE", f"/runs/{passing['id']}")
        return kept["version"], once["id"]

    with ThreadPoolExecutor(8) as pool:
        versions, ids = zip(*pool.map(work, range(48)), strict=True)
    assert (sorted(versions), len(set(ids))) == (list(range(1, 49)), 1)
    assert checkup.check(api.database).problems == []


def test_a_backup_of_a_live_store_is_whole(lite, tmp_path):
    lite.log("a")
    source, copy = lite.database.backend.path, tmp_path / "copy.db"
    assert evalbook("backup", copy, "--database", source).returncode == 0
    assert evalbook("backup", copy, "--database", source).returncode == 2
    assert sqlite3.connect(copy).execute("SELECT name FROM runs").fetchall() == [("a",)]
    assert evalbook("check", "--database", copy).returncode == 0


def test_a_run_is_flushed_to_disk_before_it_is_acknowledged(lite, monkeypatch):
    flushed = []
    monkeypatch.setattr(os, "fdatasync", lambda file: flushed.append(os.fstat(file)), raising=False)
    lite.log("a")
    log = lite.database.backend.path.with_suffix(".db-wal").stat()
    assert [(each.st_ino, each.st_size) for each in flushed] == [(log.st_ino, log.st_size)]
