"""Alerts on their way to receivers that these tests start."""

import time
from contextlib import ExitStack, closing

import pytest
import urllib3
from standardwebhooks import Webhook

from evalbook.domain.webhooks import Address, WebhookHosts
from evalbook.errors import Invalid
from evalbook.services import jobs
from evalbook.services.watches import posting
from evalbook.store.database import Database
from evalbook.times import now
from tests.support.server import Server, wait_until

FIRING, RESOLVED = "watch.firing", "watch.resolved"


def test_an_alert_is_signed_as_standard_webhooks_specifies(both, receiver):
    secret = both.put(max=5, webhook=receiver.url + "?key=1")["secret"]
    both.score(9)
    ((path, headers, body),) = receiver.posts
    sent, (alert,) = Webhook(secret).verify(body, headers), both.get("/alerts")["alerts"]
    assert sent == {
        "type": FIRING,
        "timestamp": alert["at"],
        "text": alert["text"],
        "data": {"project": "default", "watch": "w", "reasons": alert["reasons"]},
    }
    assert (path, headers["webhook-id"], alert["delivery"]) == (
        "/hook/s3cret?key=1",
        alert["id"],
        "delivered",
    )


def test_failures_are_retried_later_in_order_and_with_the_same_id(both, receiver, caplog):
    receiver.answers = [500, 307, 503]
    both.put(max=5, webhook=receiver.url)
    both.score(9)
    both.sql(f"UPDATE jobs SET due_at = {now() + 10**9}")
    both.score(1)
    assert both.alerts("error") == ["127.0.0.1 answered 500.", None]
    assert 'evalbook_alerts_pending{project="default",watch="w"} 2.0' in both.http.get("/prometheus").text
    both.retry()
    both.retry()
    ((due_at,),) = both.sql("SELECT due_at FROM jobs WHERE kind = 'deliver alerts'")
    assert 5 < (due_at - now()) / 10**6 <= 8
    both.retry()
    first, second = both.alerts("id")
    assert (receiver.ids(), both.alerts("attempts")) == ([first] * 4 + [second], [4, 1])
    assert {path for path, _, _ in receiver.posts} == {"/hook/s3cret"}
    assert ("redirects are not followed" in caplog.text, "s3cret" in caplog.text) == (True, False)


def test_after_three_days_an_alert_fails_and_lets_the_next_go(one, receiver):
    receiver.answers = [500, 500]
    one.put(max=5, webhook=receiver.url)
    one.score(9)
    one.sql(f"UPDATE alerts SET at = at - {3 * 86_400 * 10**6}")
    one.score(1)
    one.retry()
    assert one.alerts("delivery") == ["failed", "delivered"]


@pytest.mark.parametrize("how", ["delete", "drop the webhook"])
def test_pending_alerts_are_cancelled_with_their_webhook(one, receiver, how):
    receiver.answers = [500]
    one.put(max=5, webhook=receiver.url)
    one.score(9)
    one.call("DELETE", "/watches/w") if how == "delete" else one.put(max=5)
    one.retry()
    assert (one.alerts("delivery"), len(receiver.posts)) == (["cancelled"], 1)


@pytest.mark.parametrize(
    ("manner", "error"),
    [
        ("hang", "127.0.0.1 did not answer in time."),
        ("trickle", "127.0.0.1 did not answer in time."),
        ("flood", None),
    ],
)
def test_an_attempt_ends_whatever_the_receiver_does(one, receiver, monkeypatch, manner, error):
    monkeypatch.setattr(posting, "_REPLY_SECONDS", 0.5)
    receiver.answers = [getattr(receiver, manner)]
    one.put(max=5, webhook=receiver.url)
    started = time.monotonic()
    one.score(9)
    assert (one.alerts("error"), time.monotonic() - started < 8) == ([error], True)


def test_https_is_not_spoken_in_the_clear(one, receiver, monkeypatch):
    monkeypatch.setattr(posting, "_CONNECT_SECONDS", 0.5)
    one.put(max=5, webhook=receiver.url.replace("http", "https"))
    one.score(9)
    assert (receiver.posts, one.alerts("delivery")) == ([], ["pending"])


def test_slow_receivers_hold_up_no_other_job(lite, receiver, monkeypatch):
    monkeypatch.setattr(jobs, "_SENDING_FOR_A_PROJECT", 2)
    receiver.answers = [receiver.hang] * 3
    lite.log("eta", [1, 2], [10, 11])
    for watch in "abc":
        lite.call("PUT", f"/watches/{watch}", {"max": 5, "webhook": receiver.url})
    receiver.wait_for(2)
    lite.log("eta", [1, 2], [1, 2])
    lite.database.jobs_waiting.set()
    wait_until(lambda: lite.get("/watches/c")["state"] == "ok", 5)
    assert len(receiver.posts) == 2
    receiver.released.set()


def test_no_host_is_listed_by_default(request, receiver, monkeypatch):
    monkeypatch.delenv("EVALBOOK_WEBHOOK_HOSTS")
    refusal = request.getfixturevalue("one").put(webhook=receiver.url, expect=422)["detail"]
    assert ("--webhook-host" in refusal, "s3cret" in refusal) == (True, False)


def test_the_host_is_checked_again_at_delivery(one, receiver):
    one.put(max=5, webhook=receiver.url)
    one.app.extensions["webhook_hosts"] = WebhookHosts()
    one.score(9)
    assert (receiver.posts, "may not call" in one.alerts("error")[0]) == ([], True)


# These only parse: nothing is called.
LISTED = WebhookHosts(["Hooks.test, chat.test:8443", "[::1]"])


@pytest.mark.parametrize(
    "url",
    [
        "https://hooks.test@other.test/",
        "https://user:word@hooks.test/",
        "https://hooks.test\\@other.test/",
        "https://other.test#@hooks.test/",
        "https://other.test?hooks.test",
        "https://hooks.test.other.test/",
        "https://sub.hooks.test/",
        "https://hoo\u212as.test/",
        "https://hooks%2etest/",
        "https://chat.test/",
        "https://chat.test:8444/",
        "https://hooks.test:0/",
        "https://hooks.test:65536/",
        "https://hooks.test/a b",
        "https://hooks.test/\r\nHost: other.test",
        "https://hooks.test/\n",
        "ftp://hooks.test/",
        "hooks.test",
    ],
)
def test_a_url_that_only_looks_listed_is_refused(url):
    with pytest.raises(Invalid):
        LISTED.admit(url)


def test_a_listed_host_matches_in_any_case_and_on_the_ports_that_it_names():
    assert LISTED.admit("HTTPS://HOOKS.test?A=b") == Address(True, "hooks.test", 443, "/?A=b")
    assert LISTED.admit("https://chat.test:8443/a@b") == Address(True, "chat.test", 8443, "/a@b")
    assert LISTED.admit("http://[::1]:81") == Address(False, "[::1]", 81, "/")
    with pytest.raises(Invalid, match="no scheme"):
        WebhookHosts(["https://hooks.test"])


def test_alerts_survive_kill_9_during_delivery(database_url, receiver, monkeypatch):
    monkeypatch.delenv("EVALBOOK_WEBHOOK_HOSTS")
    with ExitStack() as stack:
        servers = [
            stack.enter_context(
                Server(database_url, "--webhook-host", f"127.0.0.1:{receiver.port}", workers=1)
            )
            for _ in range(1 if database_url.startswith("sqlite") else 2)
        ]
        first, last = servers[0], servers[-1]

        def call(server, method, path, body=None):
            reply = urllib3.request(method, f"{server.url}/api/v1{path}", json=body)
            assert reply.status < 300, reply.data
            return reply.json()

        def alerts():
            return call(last, "GET", "/alerts")["alerts"][::-1]

        receiver.answers = [receiver.hang]
        secret = call(first, "PUT", "/watches/w", {"max": 5, "webhook": receiver.url})["secret"]
        call(last, "POST", "/runs", {"name": "eta", "actual": [1, 2], "predicted": [10, 11]})
        receiver.wait_for(1)
        call(first, "POST", "/runs", {"name": "eta", "actual": [1, 2], "predicted": [1, 2]})
        for server in servers:
            server.kill()
        with closing(Database(database_url)) as database, database.write() as session:
            # The dead worker's lease would otherwise take a minute to run out.
            session.connection().exec_driver_sql("UPDATE jobs SET due_at = 0")
        for server in servers:
            server.start()
        wait_until(lambda: [alert["delivery"] for alert in alerts()] == ["delivered"] * 2)
        fired, resolved = (alert["id"] for alert in alerts())
        assert (receiver.ids(), receiver.types()) == ([fired, fired, resolved], [FIRING, FIRING, RESOLVED])
        assert all(Webhook(secret).verify(body, headers) for _, headers, body in receiver.posts)
        assert [server for server in servers if "s3cret" in server.log() or secret in server.log()] == []
