"""Logging and reading with an object store: sharing, damage, outages and the cache."""

import io
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

from evalbook.domain.layout import Chunk
from evalbook.errors import Unavailable
from evalbook.protocol.values import CHUNK_ROWS
from evalbook.services.admin import checkup
from evalbook.services.runs import finishing
from evalbook.store import bucket as bucket_module
from evalbook.store import chunks
from evalbook.store.bucket import Bucket
from evalbook.store.chunk_stores import ChunkCache
from tests.support.api import Api
from tests.support.minio import objects
from tests.support.server import wait_until


def predictions(api, run="a"):
    return [pair["predicted"] for pair in api.get(f"/runs/{run}/pairs")["pairs"]]


def large(parts):
    values = np.random.default_rng(0).normal(size=(2, parts * CHUNK_ROWS))
    return pl.DataFrame({"actual": values[0], "predicted": values[1]})


def test_pairs_go_to_the_bucket_and_known_ones_are_not_uploaded_again(stored, bucket):
    stored.log("a")
    first = objects(bucket)
    stored.log("again")
    stored.log("b", predicted=[1, 2, 3])
    assert (len(first), len(objects(bucket)), first.items() <= objects(bucket).items()) == (2, 3, True)
    assert stored.sql("SELECT sum(length(data)) FROM chunks") == [(0,)]
    assert (predictions(stored), predictions(stored, "b")) == ([5, 7, 9], [1, 2, 3])


def test_a_large_run_is_moved_several_at_a_time_and_with_no_connection_held(stored, monkeypatch):
    spans, held = {"put": [], "get": []}, []

    def watch(name):
        real = getattr(Bucket, name)

        def slowly(*arguments):
            started = time.monotonic()
            time.sleep(0.05)
            held.append(stored.database.engine.pool.checkedout())
            spans[name].append(started)
            return real(*arguments)

        monkeypatch.setattr(Bucket, name, slowly)

    watch("put")
    watch("get")
    frame = large(6)
    stored.frame("a", frame)
    back = pl.read_parquet(io.BytesIO(stored.get("/runs/a/pairs", format="parquet")))
    assert back.select("actual", "predicted").equals(frame)
    for starts in spans.values():
        assert np.diff(sorted(starts)).min() < 0.04
    held.clear()
    stored.log("small")
    assert (predictions(stored, "small"), set(held)) == ([5, 7, 9], {0})


def test_a_large_run_is_uploaded_while_it_is_scored(one, bucket, monkeypatch):
    assess = finishing.assess

    def after_the_upload(*arguments):
        wait_until(lambda: len(objects(bucket)) == 2, 10)
        return assess(*arguments)

    monkeypatch.setattr(finishing, "assess", after_the_upload)
    assert one.frame("a", large(1))["n"] == CHUNK_ROWS


def test_large_chunks_are_not_read_ahead_into_memory(one):
    pieces = [Chunk("parquet", bytes([number]) * size) for number, size in enumerate((8, 8, 5 << 20))]
    by_hash = {piece.hash(): piece for piece in pieces}
    staged = chunks.stage(one.database, by_hash)
    with one.database.write() as session:
        chunks.write(session, by_hash, staged)
    first, *others = by_hash
    chunks.fetch(one.database, first, others)
    assert [each.result() for each in chunks.store_of(one.database)._coming.values()] == [
        pieces[1].data,
        None,
    ]
    assert [chunks.fetch(one.database, hash)[1] for hash in others] == [pieces[1].data, pieces[2].data]


def test_batches_and_posts_of_actuals_use_the_bucket(stored):
    run = stored.call("POST", "/runs", {"name": "a", "status": "open", "dataset": "d"})
    for number in range(2):
        pairs = {"id": [number], "actual": [1], "predicted": [3 + number]}
        stored.call("PUT", f"/runs/{run['id']}/batches/{number}", {"pairs": pairs})
    assert stored.call("POST", f"/runs/{run['id']}/finish")["metrics"]["mae"] == 2.5
    stored.call("POST", "/actuals", data="id,actual\n1,4", content_type="text/csv", dataset="d", correct=True)
    assert stored.get("/runs/a")["metrics"]["mae"] == 1
    assert stored.sql("SELECT sum(length(data)) FROM chunks") == [(0,)]
    assert checkup.check(stored.database).problems == []


@pytest.mark.parametrize("harm", ["lost", "changed", "rotten"])
def test_a_harmed_object_is_reported_and_logging_again_mends_it(one, minio, url, bucket, harm):
    frame = large(1)
    one.frame("a", frame)
    paths = set(objects(bucket))
    path = min(paths)
    if harm == "lost":
        bucket.delete(path)
    elif harm == "changed":
        bucket.put(path, bytes(8 * CHUNK_ROWS))
    else:
        (file,) = (minio.folder / "data" / url.removeprefix("s3://") / path).glob("*/part.1")
        file.write_bytes(bytes(file.stat().st_size))
    if harm == "rotten":  # MinIO answers as it does when it is overloaded.
        with pytest.raises(Unavailable, match="log the pairs of 'a@1'"):
            checkup.check(one.database)
    else:
        assert one.get("/runs/a/pairs", expect=500)["code"] == "damaged_chunk"
        assert "is damaged; it is part of 'a@1'" in checkup.check(one.database).problems[0]
    one.frame("again", frame)
    assert (checkup.check(one.database).problems, set(objects(bucket))) == ([], paths)


def test_check_and_logging_look_past_the_cache(opened, url, bucket, tmp_path):
    api = opened(tmp_path / "a.db", chunks=url, chunks_cache_mib=64)
    api.log("a")
    bucket.delete(list(objects(bucket)))
    assert (predictions(api), len(checkup.check(api.database).problems)) == ([5, 7, 9], 2)
    api.log("again")
    assert len(objects(bucket)) == 2


def test_a_changed_cache_entry_is_fetched_again(opened, url, tmp_path):
    api = opened(tmp_path / "a.db", chunks=url, chunks_cache_mib=64)
    api.log("a")
    before = {file: file.read_bytes() for file in (tmp_path / "cache").iterdir()}
    for file, content in before.items():
        file.write_bytes(bytes(len(content)))
    assert (predictions(api), len(before)) == ([5, 7, 9], 2)
    assert {file: file.read_bytes() for file in before} == before
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").touch()  # So that nothing can be cached.
    assert predictions(api) == [5, 7, 9]


def test_the_cache_keeps_its_size_and_what_was_last_used(tmp_path):
    (tmp_path / "notes.txt").touch()
    workers = [ChunkCache(tmp_path, 8 << 20) for _ in range(4)]
    pieces = [Chunk("float64", bytes([number]) * 200_000) for number in range(200)]
    for number, piece in enumerate(pieces):
        workers[number % 4].put(piece.hash(), piece.data)
        assert workers[0].get(pieces[0].hash(), "float64") == pieces[0].data
        assert sum(file.stat().st_size for file in tmp_path.iterdir()) <= 8 << 20
    assert (workers[0].has(pieces[1].hash()), (tmp_path / "notes.txt").exists()) == (False, True)


def test_an_outage_gives_503_quickly_stores_nothing_and_passes(stored, minio):
    stored.log("a")
    minio.kill()
    started = time.monotonic()
    replies = [stored.log("b", [1], [2], expect=503), stored.log("b", expect=503)]
    replies.append(stored.get("/runs/a/pairs", expect=503))
    assert time.monotonic() - started < 8
    assert ({reply["code"] for reply in replies}, stored.names()) == ({"object_store_unavailable"}, ["a"])
    with pytest.raises(Unavailable):
        checkup.check(stored.database)
    minio.start()
    assert (stored.log("b", [1], [2])["version"], predictions(stored)) == (1, [5, 7, 9])


def test_a_store_that_hangs_keeps_only_one_request_waiting(opened, minio, url, tmp_path, monkeypatch):
    monkeypatch.setattr(bucket_module, "_SILENCE", bucket_module._MARKER_SILENCE / 6)
    api = opened(tmp_path / "a.db", chunks=url)
    api.log("a")

    def seconds(_):
        started = time.monotonic()
        Api(api.app).get("/runs/a/pairs", expect=503)
        return time.monotonic() - started

    with minio.frozen(), ThreadPoolExecutor(4) as pool:
        seconds(None)
        assert sum(taken > 2.5 for taken in pool.map(seconds, range(4))) == 1
    assert predictions(api) == [5, 7, 9]


def test_a_prefix_without_its_marker_is_no_damage_and_repair_marks_it(one, bucket):
    one.log("a")
    bucket.delete([*objects(bucket), "evalbook.json"])
    assert one.get("/runs/a/pairs", expect=503)["code"] == "wrong_object_store"
    assert (one.log("b", [1], [2], expect=503)["code"], objects(bucket)) == ("wrong_object_store", {})
    report = checkup.check(one.database, repair=True)
    assert ("marker" in report.repaired[0], "damaged" in report.problems[0]) == (True, True)
    one.log("again")
    assert predictions(one) == [5, 7, 9]


def test_a_chunk_that_is_freed_between_staging_and_writing_is_uploaded_again(stored, bucket):
    piece = Chunk("float64", bytes(8))
    pieces = {piece.hash(): piece}
    with stored.database.write() as session:
        chunks.write(session, pieces, chunks.sound(session, pieces))
    staged, old = chunks.stage(stored.database, pieces), list(objects(bucket))
    with stored.database.write() as session:
        chunks.free(session, list(pieces))
    with stored.database.write() as session:
        chunks.write(session, pieces, staged)
    bucket.delete(old)  # As a replica would that had decided to before the write.
    assert chunks.fetch(stored.database, piece.hash()) == ("float64", bytes(8))
