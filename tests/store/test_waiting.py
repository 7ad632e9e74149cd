"""Requests that wait for a lock or a turn leave connections, threads and heavy places to other projects."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import numpy as np
import orjson
import pytest

from evalbook import concurrency
from evalbook.concurrency import admitted
from evalbook.protocol import frame, limits
from evalbook.server.app import create_app
from evalbook.services import references
from evalbook.services.actuals import posting
from evalbook.services.cache import cached
from evalbook.services.caller import Caller
from tests.support import postgres
from tests.support.api import Api
from tests.support.server import wait_until

PAIRS = {"id": [7, 8], "actual": [5, 6], "predicted": [3, 5]}


@pytest.fixture
def pool():
    with ThreadPoolExecutor(20) as threads:
        yield threads


@pytest.fixture
def posted_to(cluster, pool, monkeypatch):
    """A server with a watch, on which a post to the dataset `d` has revised a run and waits for `release`."""
    url = cluster.new_database()
    api, reached, store = Api(create_app(url, tokenless=True)), threading.Event(), posting._store
    api.url, api.release = url, threading.Event()

    def slowly(*arguments):
        reached.set()
        assert api.release.wait(30)
        return store(*arguments)

    monkeypatch.setattr(posting, "_store", slowly)
    with closing(api.database):
        api.table("live", {"id": [1, 2], "predicted": [1, 2]}, dataset="d", actuals="dataset")
        api.call("PUT", "/watches/w", {"metric": "mae", "max": 9})
        actuals = {"dataset": "d", "pairs": {"id": [1, 2], "actual": [3, 4]}}
        post = pool.submit(Api(api.app).call, "POST", "/actuals", actuals)
        assert reached.wait(30)
        yield api
        api.release.set()
        post.result()


def waiting(project="default"):
    return concurrency._waiting[project]


def waiting_for_locks(api):
    query = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
    return postgres.execute(api.url, f"{query} AND datname = current_database()")[0][0]


def test_during_a_long_post_only_its_dataset_waits(posted_to, pool):
    api = posted_to
    logs = [pool.submit(Api(api.app).table, "small", PAIRS, dataset="d") for _ in range(12)]
    wait_until(lambda: waiting() + waiting_for_locks(api) >= 12, 10)
    assert waiting_for_locks(api) == 1
    assert api.http.get("/ready").status_code == 200
    api.table("a", PAIRS, dataset="d", project="other")
    pool.submit(api.table, "a", PAIRS, dataset="e").result(10)
    api.release.set()
    assert sorted(log.result()["version"] for log in logs) == list(range(1, 13))


def test_edits_that_wait_for_a_run_leave_connections_to_other_projects(posted_to, pool):
    api = posted_to
    edits = [pool.submit(Api(api.app).call, "PATCH", "/runs/live", {"note": "x"}) for _ in range(12)]
    wait_until(lambda: waiting() + waiting_for_locks(api) >= 12, 10)
    assert waiting_for_locks(api) == limits.PROJECT_WRITES.most - 1
    assert api.http.get("/ready").status_code == 200
    api.log("a", project="other")
    api.release.set()
    assert [edit.result()["note"] for edit in edits] == ["x"] * 12


def test_a_project_has_only_so_many_waiting_requests(posted_to, pool, monkeypatch):
    api = posted_to
    monkeypatch.setattr(limits.PROJECT_WAITING, "most", 2)
    logs = [pool.submit(Api(api.app).table, "small", PAIRS, dataset="d") for _ in range(3)]
    wait_until(lambda: waiting() == 2, 10)
    assert "(PROJECT_WAITING)" in api.table("small", PAIRS, dataset="d", expect=503)["detail"]
    api.release.set()
    assert len({log.result()["id"] for log in logs}) == 3


def test_requests_for_an_answer_that_is_being_computed_count_as_waiting(lite, pool, monkeypatch):
    monkeypatch.setattr(limits.PROJECT_WAITING, "most", 1)
    lite.log("a")
    release, about = threading.Event(), [references.finished(Caller(lite.database), "a")]
    question = Caller(lite.database), about, "slow", bool, lambda: release.wait(20)
    asked = [pool.submit(cached, *question) for _ in range(3)]
    (refused,) = wait_until(lambda: [each for each in asked if each.done()], 10)
    release.set()
    assert "(PROJECT_WAITING)" in str(refused.exception())


def test_a_projects_heavy_requests_leave_a_place_for_another_projects(lite, pool, monkeypatch):
    monkeypatch.setattr(limits.PROJECT_WAITING, "most", 0)
    values = np.arange(100_000.0)
    columns = {name: {"dtype": "<f8", "offset": 0, "count": len(values)} for name in ("actual", "predicted")}

    def log(project, expect):
        header = orjson.dumps({"name": "a", "project": project, "pairs": columns})
        data = frame.opening(header) + values.tobytes() * 2
        return lite.call("POST", "/runs", data=data, content_type=frame.CONTENT_TYPE, expect=expect)

    def occupy(project, running, release):
        concurrency.work_for(project)
        with admitted(10**6):
            running.set()
            release.wait(30)

    with ExitStack() as stack:

        def start(project):
            running, release = threading.Event(), threading.Event()
            stack.callback(pool.submit(occupy, project, running, release).result)
            stack.callback(release.set)
            assert running.wait(10)

        start("default")
        start("default")
        log("default", 503)
        log("other", 201)
        start("other")
        log("third", 503)
