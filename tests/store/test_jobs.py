"""Work that is left to the jobs table."""

from dataclasses import replace

import pytest

from evalbook.metrics import registry
from evalbook.server.app import create_app
from evalbook.services.admin import checkup
from evalbook.services.runs import rescoring
from evalbook.store import chunks, jobs, runs
from tests.support.api import Api
from tests.support.jobs import lease_next, run_next


@pytest.fixture
def idle(api):
    """With no runner, so that the test decides when a job runs."""
    api.get("/runs")
    api.app.extensions["job_runner"].stop()
    return api


def count(api, table):
    return api.sql(f"SELECT count(*) FROM {table}")[0][0]


def lease(api):
    return lease_next(api.database)


def test_a_delete_leaves_its_chunks_to_a_job_which_spares_those_in_use_again(idle):
    idle.log("a")
    idle.call("DELETE", "/runs/a")
    assert (count(idle, "chunks"), checkup.check(idle.database).problems) == (2, [])
    idle.log("b", predicted=[1, 2, 3])
    assert (run_next(idle.database), run_next(idle.database)) == (True, False)
    assert (count(idle, "chunks"), idle.get("/runs/b/metrics")["metrics"]["mae"]) == (2, 5)


def test_check_finds_chunks_that_no_job_will_free(idle):
    idle.log("a")
    idle.call("DELETE", "/runs/a")
    idle.sql("DELETE FROM jobs")
    assert checkup.check(idle.database).problems == ["2 chunks belong to no run"]


def test_a_job_is_leased_to_one_worker_and_outlives_it(idle):
    idle.log("a")
    idle.call("DELETE", "/runs/a")
    job = lease(idle)
    with idle.database.write() as session:
        assert (job.kind, jobs.lease(session, job.kind, job.subject)) == (chunks.FREE_CHUNKS, None)
    idle.sql("UPDATE jobs SET due_at = 0")
    assert run_next(idle.database)
    assert (count(idle, "chunks"), count(idle, "jobs")) == (0, 0)


def test_a_job_that_is_asked_for_while_it_runs_runs_again(idle):
    with idle.database.write() as session:
        jobs.request(session, rescoring.RESCORE, "default")
    running = lease(idle)
    with idle.database.write() as session:
        jobs.request(session, rescoring.RESCORE, "default")
        jobs.settle(session, running, done=True)
    assert lease(idle).subject == "default"


def test_a_failed_job_waits_and_holds_up_no_other(idle):
    with idle.database.write() as session:
        jobs.request(session, "of no known kind", "")
    idle.log("a")
    idle.call("DELETE", "/runs/a")
    assert [run_next(idle.database) for _ in range(3)] == [True, True, False]
    assert (count(idle, "chunks"), idle.sql("SELECT attempts FROM jobs")) == (0, [(1,)])


def test_a_search_never_scores_runs_itself_nor_ranks_by_old_scores(idle, monkeypatch):
    idle.log("a")
    tripled = replace(registry.BUILT_IN["mae"], combine=lambda mean: 3 * mean, version=2)
    monkeypatch.setitem(registry.BUILT_IN, "mae", tripled)
    monkeypatch.setattr(rescoring, "_WAIT_SECONDS", 0)
    assert idle.get("/runs", expect=503)["code"] == "rescoring"
    while run_next(idle.database):
        pass
    assert idle.names(where="mae = 2") == ["a"]


def test_on_postgresql_a_delete_in_progress_stops_no_other_writer(cluster, request):
    api = Api(create_app(cluster.new_database() + "?options=-c%20lock_timeout%3D2s", tokenless=True))
    request.addfinalizer(api.database.close)
    doomed = api.log("a")
    with api.database.write() as session:
        seq = runs.by_id(session, doomed["id"]).seq
        runs.locked(session, seq, to_delete=True)
        runs.remove(session, seq)
        assert api.log("a")["version"] == 2
    api.wait_for_jobs()
    assert api.get("/runs/a/metrics")["n"] == 3


def test_runs_with_the_same_content_share_results_which_go_with_their_run(idle):
    for name in "ab":
        idle.log(name, unit=name)
        assert idle.get(f"/runs/{name}/explain")["unit"] == name
    assert count(idle, "results") == 1
    idle.call("DELETE", "/runs/a")
    assert (count(idle, "results"), idle.get("/runs/b/explain")["n"]) == (0, 3)


def test_the_same_columns_in_other_roles_share_nothing(lite):
    pairs = {"x": [1, 2], "y": [1, 2], "z": [5, 5]}
    for name in "yz":
        lite.table(name, pairs, columns={"actual": "x", "predicted": name})
    assert [lite.get(f"/runs/{name}/metrics")["metrics"]["mae"] for name in "yz"] == [0, 3.5]
