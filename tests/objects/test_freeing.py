"""Unused objects go after the grace period, and never while a backup or a copy may need them."""

import pytest

from evalbook import times
from evalbook.services.admin import checkup
from evalbook.store import unused_objects
from tests.support.jobs import run_next
from tests.support.minio import objects
from tests.support.server import evalbook


@pytest.fixture
def on_day(monkeypatch):
    """Runs a store's jobs as if so many days had passed."""

    def run(api, days):
        monkeypatch.setattr(unused_objects, "now", lambda: times.now() + int(days * 86_400e6))
        api.sql(f"UPDATE jobs SET due_at = 0 WHERE kind = '{unused_objects.TIDY_BUCKET}'")
        while run_next(api.database):
            pass

    return run


def backed_up(api, path):
    api.database.backend.backup(path)
    return path


def test_a_deleted_runs_objects_stay_for_the_grace_period(stored, bucket, on_day):
    stored.log("a")
    stored.log("b", predicted=[1, 2, 3])
    stored.call("DELETE", "/runs/a")
    counts = []
    for day in (0, 29, 31):
        on_day(stored, day)
        counts.append(len(objects(bucket)))
    assert (counts, checkup.check(stored.database).problems) == ([3, 3, 2], [])
    assert stored.sql("SELECT * FROM unused_objects") == []


def test_the_grace_period_is_remembered(opened, url, bucket, tmp_path, on_day):
    opened(tmp_path / "a.db", chunks=url, chunks_grace="2d")
    api = opened(tmp_path / "a.db")
    api.log("a")
    api.call("DELETE", "/runs/a")
    on_day(api, 0)
    on_day(api, 3)
    assert objects(bucket) == {}
    said = evalbook("backup", tmp_path / "b.db", "--database", tmp_path / "a.db").stderr
    assert f"{url}, which keeps those of deleted runs for 2 days" in said


def test_pairs_that_are_logged_again_outlive_their_earlier_deletion(stored, bucket, on_day):
    stored.log("a")
    stored.call("DELETE", "/runs/a")
    on_day(stored, 0)
    stored.log("a")
    on_day(stored, 31)
    assert (len(objects(bucket)), checkup.check(stored.database).problems) == (2, [])


def test_what_a_failed_request_uploaded_is_found_and_nothing_else(stored, bucket, on_day, monkeypatch):
    monkeypatch.setattr(unused_objects, "_NAMES_AT_ONCE", 2)
    stored.log("a")
    bucket.put("chunks/notes.txt", b"Not evalbook's.")
    kept = objects(bucket)
    run = stored.call("POST", "/runs", {"name": "open", "status": "open"})
    stored.call("PUT", f"/runs/{run['id']}/batches/0", {"actual": [4, 8, 9], "predicted": [5, 7, 9]})
    stored.call("PUT", f"/runs/{run['id']}/batches/0", {"actual": [1], "predicted": [2]}, expect=409)
    noted = []
    for day in (0, 2, 31):
        on_day(stored, day)
        noted += stored.sql("SELECT count(*) FROM unused_objects")
    assert (noted, len(objects(bucket))) == ([(0,), (2,), (2,)], 5)
    on_day(stored, 33)
    assert objects(bucket) == kept


def test_a_backup_can_be_restored_and_the_restore_taken_back(one, opened, tmp_path, on_day):
    one.log("a")
    older = backed_up(one, tmp_path / "older.db")
    one.call("DELETE", "/runs/a")
    one.log("b", [1], [2])
    on_day(one, 0)
    on_day(one, 20)
    restored = opened(older)
    on_day(restored, 20)
    on_day(restored, 49)
    assert (restored.names(), checkup.check(restored.database).problems) == (["a"], [])
    assert (one.names(), checkup.check(one.database).problems) == (["b"], [])


def test_an_old_backups_jobs_and_rows_do_no_harm(one, opened, bucket, tmp_path, on_day):
    one.log("a")
    one.call("DELETE", "/runs/a")
    older = backed_up(one, tmp_path / "older.db")  # It has the chunks' rows, and a job to free them.
    on_day(one, 0)
    on_day(one, 31)
    assert objects(bucket) == {}
    restored = opened(older)
    restored.log("a")
    assert evalbook("check", "--take-over", "--database", older).returncode == 0
    on_day(restored, 32)
    on_day(restored, 70)
    assert (len(objects(bucket)), checkup.check(restored.database).problems) == (2, [])


def test_a_copy_that_runs_beside_the_store_deletes_none_of_its_pairs(one, opened, tmp_path, on_day, caplog):
    one.log("a")
    twin = opened(backed_up(one, tmp_path / "twin.db"))
    twin.call("DELETE", "/runs/a")
    one.log("b", [1], [2])
    for day in range(0, 80, 10):
        on_day(twin, day)
        on_day(one, day)
    assert (checkup.check(one.database).problems, "Another copy" in caplog.text) == ([], True)


def test_a_copy_deletes_nothing_of_a_stopped_store_until_it_takes_over(one, opened, bucket, tmp_path, on_day):
    one.log("a")
    twin = opened(backed_up(one, tmp_path / "twin.db"))
    one.log("b", [1], [2])
    on_day(one, 0)
    twin.call("DELETE", "/runs/a")
    for day in (2, 40, 80):
        on_day(twin, day)
    assert (len(objects(bucket)), checkup.check(one.database).problems) == (4, [])
    twin.sql("UPDATE unused_objects SET since = 0")
    assert evalbook("check", "--take-over", "--database", tmp_path / "twin.db").returncode == 0
    twin.sql("UPDATE object_store SET swept_at = 0")
    counts = []
    for day in (2, 33):
        on_day(twin, day)
        counts.append(len(objects(bucket)))
    assert counts == [4, 0]


def test_tidying_goes_on_after_an_outage(one, minio, bucket, on_day):
    one.log("a")
    one.call("DELETE", "/runs/a")
    on_day(one, 0)
    minio.kill()
    on_day(one, 31)
    minio.start()
    on_day(one, 31)
    assert objects(bucket) == {}
