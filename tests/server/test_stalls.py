"""Callers that stop sending or reading must not hold up the others."""

import socket
import sys
import time
from contextlib import ExitStack

import numpy as np
import pytest
import urllib3

from evalbook import Client
from evalbook.protocol import limits
from tests.server.test_process import reply_on
from tests.support.server import Server, evalbook, wait_until

ROWS = b"actual,predicted\n" + b"1,2\n" * 100_000
RUNS = "/api/v1/runs?name=a"


def with_limits(folder, **changed):
    """A program that is evalbook with other limits. Workers import it again, so they have them too."""
    lines = ["from evalbook.cli import main", "from evalbook.protocol import limits"]
    lines += [f"limits.{name}.most = {most}" for name, most in changed.items()]
    (folder / "changed.py").write_text("\n".join([*lines, "if __name__ == '__main__':", "    main()"]))
    return [sys.executable, str(folder / "changed.py")]


def begin(server, path, length, sent=b"a", token=None):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=20)
    head = (
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: text/csv\r\nContent-Length: {length}\r\n"
    )
    head += f"Authorization: Bearer {token}\r\n" if token else ""
    connection.sendall(f"{head}\r\n".encode() + sent)
    return connection


@pytest.fixture(scope="module")
def closed(tmp_path_factory):
    database = tmp_path_factory.mktemp("stalls") / "db"
    token = evalbook("token", "create", "ci", "--role", "write", "--database", database).stdout.strip()
    with Server(database, workers=1) as server:
        yield server, token


@pytest.mark.parametrize("count", [96, 700])
@pytest.mark.parametrize(
    ("path", "length", "has_token"),
    [
        ("/sign-in", 100, False),
        (RUNS, 100, False),
        (RUNS, 10**8, False),
        (RUNS, 100, True),
        (RUNS, 10**8, True),
    ],
)
def test_others_go_on_beside_stalled_bodies(closed, count, path, length, has_token):
    server, token = closed
    client = Client(server.url, token, timeout=10, strict=True)
    refusals = server.log().count('"status":503')
    with ExitStack() as stack:
        for _ in range(count):
            stack.enter_context(begin(server, path, length, token=token if has_token else None))
        assert client.log("b", actual=np.zeros(50_000), predicted=np.ones(50_000)).n == 50_000
        rules = {"candidate": "b", "rules": [{"metric": "mae", "max": 2}]}
        headers = {"Authorization": f"Bearer {token}"}
        assert urllib3.request("POST", server.url + "/api/v1/gate", json=rules, headers=headers).status == 200
        signed = urllib3.request("POST", server.url + "/sign-in", body=f"token={token}", redirect=False)
        assert signed.status == 303
        assert server.log().count('"status":503') == refusals


@pytest.mark.parametrize(("path", "status"), [("/sign-in", 413), (RUNS, 401)])
def test_a_large_anonymous_body_is_refused_unread(closed, path, status):
    assert reply_on(begin(closed[0], path, limits.CONTROL_BYTES.most))[0] == status


def test_anonymous_callers_take_no_place_from_uploads(lite, monkeypatch):
    monkeypatch.setattr(limits.UPLOADS_OPEN, "most", 0)
    assert "(UPLOADS_OPEN)" in lite.log("a", expect=503)["detail"]
    assert lite.http.post("/sign-in", data="token=x").status_code == 401
    monkeypatch.setattr(lite.database, "write", None)
    lite.http.set_cookie("evalbook_session", "made-up")
    assert lite.http.post("/sign-out").status_code == 204


def test_a_stalled_body_is_ended_and_a_slow_one_is_not(tmp_path):
    with Server(tmp_path / "db", workers=1, program=with_limits(tmp_path, STALL_SECONDS=2)) as server:
        stalled = [begin(server, RUNS, 10**6), begin(server, "/sign-in", 100)]
        slow = begin(server, RUNS, len(ROWS), b"")
        for start in range(0, len(ROWS), 70_000):
            time.sleep(0.5)
            slow.sendall(ROWS[start : start + 70_000])
        assert reply_on(slow)[1]["n"] == 100_000
        for connection in stalled:
            with connection:
                assert b"(STALL_SECONDS)" in connection.makefile("rb").read()  # It is also closed.


def test_a_stalled_body_gives_its_room_to_one_that_arrives(tmp_path):
    program = with_limits(tmp_path, UPLOAD_BYTES_OPEN=len(ROWS) + 1000)
    with Server(tmp_path / "db", workers=1, program=program) as server:
        stalled = begin(server, RUNS, len(ROWS), ROWS[:-1])
        time.sleep(0.5)
        for _ in range(2):
            assert reply_on(begin(server, RUNS, len(ROWS), ROWS))[0] == 201
        status, problem = reply_on(stalled)
        assert (status, "(UPLOAD_BYTES_OPEN)" in problem["detail"]) == (503, True)
        wait_until(lambda: server.log().count('"event":"request"') >= 3)
        assert '"status":100' not in server.log()
