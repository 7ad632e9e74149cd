"""A finish that outlasts the client's timeout, or a proxy's."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import polars as pl
import pytest
from click.testing import CliRunner

from evalbook import Client, Refused, Unreachable
from evalbook.cli import main
from evalbook.client.inputs import frames
from evalbook.client.retries import FailFast, await_finish
from evalbook.client.transport import Request, Transport
from evalbook.services.runs import assembly, finishing
from evalbook.store import jobs
from tests.support.api import Api
from tests.support.flaky import Network
from tests.support.server import wait_until

KEY = {"Idempotency-Key": "k"}


class Scoring:
    """Counts the finishes that get as far as scoring, and holds them there until `go` is set."""

    def __init__(self, monkeypatch):
        self.started, self.go, assess = 0, threading.Event(), finishing.assess

        def held(*arguments):
            self.started += 1
            assert self.go.wait(30)
            return assess(*arguments)

        monkeypatch.setattr(finishing, "assess", held)


@pytest.fixture
def scoring(monkeypatch):
    held = Scoring(monkeypatch)
    yield held
    held.go.set()


@pytest.fixture
def gateway(lite, scoring, monkeypatch):
    """A proxy that answers 504 to a finish that is being scored. The scoring ends after three more asks."""
    network = Network(lite.app)
    through = network.client(None).transport
    statuses = []

    def exchange(_, request, patience):
        if not request.path.endswith("/finish"):
            return through._exchange(request, patience)
        before, reply = scoring.started, pool.submit(through._exchange, request, patience)
        wait_until(lambda: reply.done() or scoring.started > before)
        status, headers, body = (504, {}, iter([b"<html>"])) if scoring.started > before else reply.result()
        statuses.append(status)
        if len(statuses) == 4:
            scoring.go.set()
        return status, headers, body

    monkeypatch.setattr(Transport, "_exchange", exchange)
    monkeypatch.setattr(frames, "_BATCH_BYTES", 16)
    monkeypatch.setenv("EVALBOOK_URL", network.url)
    with ThreadPoolExecutor() as pool:
        yield statuses
        scoring.go.set()


def opened(api):
    run = "/runs/" + api.call("POST", "/runs", {"name": "long", "status": "open"})["id"]
    api.call("PUT", f"{run}/batches/0", {"actual": [0], "predicted": [1]})
    return run


@pytest.mark.parametrize("strict", [True, False])
def test_log_outlasts_a_504_and_its_own_timeout(gateway, scoring, strict):
    run = Client(timeout=0.01).log("long", actual=[0, 0], predicted=[1, 3], strict=strict)
    assert (run.status, run.metrics["mae"], scoring.started) == ("finished", 2, 1)
    assert gateway[:4] == [504, 409, 409, 409]


def test_the_command_outlasts_a_504(gateway, scoring, tmp_path, lite):
    pl.DataFrame({"actual": [0, 0], "predicted": [1, 3]}).write_csv(tmp_path / "long.csv")
    result = CliRunner().invoke(main, ["log", str(tmp_path / "long.csv")])
    assert result.exit_code == 0, result.output
    assert (lite.get("/runs/long")["n"], gateway[0], scoring.started) == (2, 504, 1)


def test_a_run_in_partitions_outlasts_a_504(gateway, scoring):
    with Client(timeout=0.01).open_partitioned("long", actual="y", predicted="p", id="") as run:
        assert run.finish([run.send(0, {"y": [0], "p": [1]})]).n == 1
    assert (gateway[0], scoring.started) == (504, 1)


def test_a_refusal_that_the_proxy_lost_is_given_without_working_again(gateway, scoring):
    run = Client(strict=True).open_run("long")
    for _ in range(2):
        run.add(actual=[0], predicted=[1], id=[7])
    with pytest.raises(Refused) as refusal:
        run.finish()
    assert (refusal.value.status, refusal.value.code, scoring.started) == (422, "duplicate_id", 1)


def test_a_job_does_not_wait_for_the_finish_of_another(gateway, lite):
    line, path = FailFast(Client().transport, 1, waits_for_finish=False), opened(lite) + "/finish"
    for _ in range(2):
        with pytest.raises(Unreachable):
            await_finish(line, Request.json("POST", path, {}))
    assert gateway == [504, 409]


def test_a_lease_lasts_as_long_as_the_work_and_a_finish_without_a_key_waits(api, scoring, monkeypatch):
    monkeypatch.setattr(assembly, "_LEASE_SECONDS", 0.6)
    monkeypatch.setattr(assembly, "_RENEW_SECONDS", 0.02)
    path = opened(api) + "/finish"
    with ThreadPoolExecutor() as pool:
        replies = [pool.submit(Api(api.app).call, "POST", path) for _ in range(2)]
        wait_until(lambda: scoring.started)
        time.sleep(1)
        assert api.call("POST", path, headers=KEY, expect=409)["code"] == "run_finishing"
        scoring.go.set()
    assert replies[0].result() == replies[1].result() == api.call("POST", path, headers=KEY)
    assert scoring.started == 1


def test_the_turn_of_a_worker_that_died_runs_out(lite, monkeypatch):
    def die(*_):
        raise SystemExit

    path = opened(lite) + "/finish"
    with monkeypatch.context() as patch, suppress(SystemExit):
        patch.setattr(finishing, "assess", die)
        lite.call("POST", path)
    lite.call("POST", path, headers=KEY, expect=409)
    later = jobs.now() + 21 * 10**6
    monkeypatch.setattr(jobs, "now", lambda: later)
    assert lite.call("POST", path, headers=KEY)["status"] == "finished"


def test_a_finish_that_keeps_failing_is_given_up(lite, tmp_path):
    network = Network(lite.app)
    run = network.client(tmp_path).open_run("long", strict=True)
    run.add(actual=[0], predicted=[1])
    network.poisoned = b"require"
    with pytest.raises(Unreachable, match="500"):
        run.finish()
    assert sum(request.path.endswith("/finish") for request in network.requests) == 2


def test_a_finish_leaves_no_job_and_ignores_a_lease_in_the_runs_row(lite):
    """Runs that 0.2.0 left open may have one there."""
    path = opened(lite) + "/finish"
    lease = """json('{"holder": "a", "until": 9000000000000000}')"""
    lite.sql(f"UPDATE run_details SET labels = json_set(labels, '$.intake.turn', {lease})")
    assert lite.call("POST", path, headers=KEY)["status"] == "finished"
    assert not lite.sql("SELECT * FROM jobs WHERE kind = 'finish'")
