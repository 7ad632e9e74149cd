"""Projects take turns at the job runner, and no job can end it."""

import threading

import pytest
from polars.exceptions import PanicException

from evalbook.services import jobs
from evalbook.services.watches import posting, verdicts
from evalbook.store import chunks
from tests.support.receiver import Receiver
from tests.support.server import wait_until


def watch(api, project, name="w", **settings):
    api.call("PUT", f"/watches/{name}", {"metric": "mae", "max": 5, **settings}, project=project)


def log(api, project, error=9):
    api.call("POST", "/runs", {"name": "eta", "actual": [1], "predicted": [1 + error]}, project=project)
    api.database.jobs_waiting.set()


@pytest.fixture(autouse=True)
def _patient(monkeypatch):
    monkeypatch.setattr(posting, "_REPLY_SECONDS", 50)


def test_forty_slow_webhooks_hold_up_no_other_project(api, receiver):
    with Receiver() as slow:
        slow.answers = [slow.hang] * 40
        log(api, "slow")
        for number in range(40):
            watch(api, "slow", f"w{number}", webhook=slow.url)
        slow.wait_for(8)
        watch(api, "quick", webhook=receiver.url)
        log(api, "quick")
        wait_until(lambda: receiver.posts, 15)
        assert len(slow.posts) == 8
        slow.released.set()
        slow.wait_for(40)
    assert len(set(slow.ids())) == 40


def test_when_every_sender_is_busy_the_next_goes_to_the_project_that_has_waited(lite, receiver, monkeypatch):
    monkeypatch.setattr(jobs, "_SENDING", 1)
    receiver.answers = [receiver.hang]
    for project, names in (("many", "abc"), ("few", "a")):
        log(lite, project)
        for name in names:
            watch(lite, project, name, webhook=f"{receiver.url}/{project}")
        receiver.wait_for(1)
    receiver.released.set()
    receiver.wait_for(4)
    assert [path.rpartition("/")[2] for path, _, _ in receiver.posts] == ["many", "few", "many", "many"]


def test_a_costly_watch_holds_up_no_other_project(api, receiver, monkeypatch):
    watch(api, "costly")
    watch(api, "quick", webhook=receiver.url)
    api.wait_for_jobs()
    judge, begun, released = verdicts.judge, threading.Event(), threading.Event()

    def slowly(caller, rule, status):
        if caller.project == "costly":
            begun.set()
            released.wait(50)
        return judge(caller, rule, status)

    monkeypatch.setattr(verdicts, "judge", slowly)
    try:
        log(api, "costly")
        assert begun.wait(15)
        log(api, "quick")
        wait_until(lambda: receiver.posts, 15)
    finally:
        released.set()


@pytest.mark.parametrize("failure", [PanicException, SystemExit])
def test_a_job_that_panics_is_tried_again(lite, monkeypatch, caplog, failure):
    free, failures = chunks.free, [failure("at first")]

    def fail_once(*arguments):
        if failures:
            raise failures.pop()
        free(*arguments)

    monkeypatch.setattr(chunks, "free", fail_once)
    lite.log("a")
    lite.call("DELETE", "/runs/a")
    wait_until(lambda: lite.sql("SELECT count(*) FROM chunks") == [(0,)], 15)
    assert "job free_chunks failed: at first" in caplog.text


def test_a_panic_fails_one_watch_or_one_request_and_no_more(one, monkeypatch):
    one.put("a", max=1)
    one.put("b", max=5)
    read = verdicts._history

    def panic(caller, rule, names):
        if rule.max == 1:
            raise PanicException("index out of bounds")
        return read(caller, rule, names)

    monkeypatch.setattr(verdicts, "_history", panic)
    one.score(9)
    assert ("unexpectedly" in one.get("/watches/a")["error"], one.state("b")) == (True, "firing")
    assert one.put("c", max=1, expect=500)["code"] == "internal_error"


def test_a_name_that_cannot_be_judged_keeps_no_other_from_firing(one):
    def log_rows(name, error, **columns):
        one.table(name, {"time": ["2020-01-01"], "actual": [1], "predicted": [1 + error], **columns})
        one.work()
        return one.get("/watches/w")

    settings = {"name": None, "max": 5, "every": "day", "where": "region = 'north'"}
    one.put(**settings)
    assert "region" in log_rows("broken", 0)["error"]
    shown = log_rows("eta", 9, region=["north"])
    assert (shown["state"], "region" in shown["error"]) == ("firing", True)
    assert "region" in one.put("another", **settings, expect=422)["detail"]
