"""What only a real server process shows."""

import fcntl
import http.client
import os
import re
import signal
import socket
import subprocess
from contextlib import closing
from pathlib import Path

import orjson
import psycopg
import pytest
import urllib3
from sqlalchemy import make_url

from benchmarks import soak
from evalbook import Client, Refused
from evalbook.protocol import limits
from evalbook.services.admin import access
from evalbook.services.caller import Caller
from evalbook.store.database import Database
from tests.support.server import EVALBOOK, Server, answers, evalbook, wait_until

CSV = b"actual,predicted\n" + b"1,2\n" * 100


def begin_upload(server, project, length=None, sent=CSV[:57], token=None):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=20)
    size = "Transfer-Encoding: chunked" if length == "chunked" else f"Content-Length: {length or len(CSV)}"
    head = f"POST /api/v1/runs?name=a&project={project} HTTP/1.1\r\nHost: localhost\r\n"
    head += f"Authorization: Bearer {token}\r\n" if token else ""
    head += f"Content-Type: text/csv\r\n{size}"
    connection.sendall(f"{head}\r\n\r\n".encode() + sent)
    return connection


def reply_on(connection):
    with connection:
        response = http.client.HTTPResponse(connection)
        response.begin()
        return response.status, orjson.loads(response.read())


def test_an_aborted_unsized_or_over_long_upload_stores_nothing(tmp_path):
    """With a token, since a server without any refuses a half-closed connection before it sees the body."""
    with Server(tmp_path / "db", workers=1) as server:
        with closing(Database(server.database)) as database:
            token = access.create_token(Caller(database), "test", "write").secret
        with begin_upload(server, "default", token=token) as aborted:
            aborted.shutdown(socket.SHUT_WR)
            while aborted.recv(4096):
                pass
        chunks = b"15\r\n" + CSV[:21] + b"\r\n0\r\n\r\n"
        assert reply_on(begin_upload(server, "default", "chunked", chunks, token))[0] == 411
        status, problem = reply_on(begin_upload(server, "default", limits.BODY_BYTES.most + 1, token=token))
        assert (status, "BODY_BYTES" in problem["detail"]) == (413, True)
        wait_until(lambda: "incomplete_body" in server.log())
        assert Client(server.url, token=token).runs() == []


def test_sigterm_finishes_requests_in_flight(tmp_path):
    with Server(tmp_path / "db", workers=1) as server:
        connection = begin_upload(server, "default")
        Client(server.url).runs()
        server.process.terminate()
        wait_until(lambda: socket.socket().connect_ex(("127.0.0.1", server.port)) != 0)
        connection.sendall(CSV[57:])
        assert reply_on(connection)[0] == 201
        assert server.process.wait(20) == 0
    assert not (tmp_path / "db-wal").exists()


def test_sigterm_ends_a_worker_that_is_still_starting(tmp_path):
    with (tmp_path / "db-lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # The worker waits for it, to migrate.
        command = [*EVALBOOK, "serve", "--port", "0", "--workers", "1", "--database", tmp_path / "db"]
        process = subprocess.Popen(command)
        try:
            wait_until((tmp_path / "db").exists)
            process.terminate()
            assert process.wait(15) == 0
        finally:
            process.kill()


def test_workers_end_with_a_killed_supervisor(tmp_path):
    with Server(tmp_path / "db") as server:
        os.kill(server.process.pid, signal.SIGKILL)
        server.process.wait()
        assert wait_until(lambda: not server.pids())


def test_a_killed_worker_is_reported_in_one_line_and_replaced(tmp_path):
    with Server(tmp_path / "db", workers=1) as server:
        (worker,) = (pid for pid in server.pids() if "polars" in Path(f"/proc/{pid}/maps").read_text())
        os.kill(worker, signal.SIGKILL)
        wait_until(lambda: "worker lost" in server.log() and answers(server.url + "/ready"))
        (line,) = (orjson.loads(line) for line in server.log().splitlines() if '"error"' in line)
        assert (line["pid"], "SIGKILL" in line["detail"]) == (worker, True)


@pytest.mark.parametrize(
    ("user", "options", "cause"), [("guest", "", "permission denied"), ("", "?sslmood=off", "sslmood")]
)
def test_a_failed_start_is_one_line_and_an_exit(cluster, user, options, cause):
    url = make_url(cluster.new_database())
    if user:
        with psycopg.connect(url.render_as_string(False), autocommit=True) as connection:
            connection.execute(f"CREATE ROLE {user} LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC")
        url = url.set(username=user)
    failed = evalbook("serve", "--port", "0", "--database", url.render_as_string(False) + options)
    (line,) = failed.stderr.splitlines()
    assert (failed.returncode, cause in line) == (2, True), line


def test_serve_refuses_a_wide_bind_without_tokens_and_a_port_in_use(server, tmp_path):
    wide = evalbook("serve", "--host", "0.0.0.0", "--port", "0", "--database", tmp_path / "db")
    assert (wide.returncode, "evalbook token create" in wide.stderr) == (2, True)
    taken = evalbook("serve", "--port", server.port, "--database", tmp_path / "db")
    assert (taken.returncode, "--port" in taken.stderr) == (2, True)


def test_tokens_counters_and_logs_hold_across_workers(database_url):
    with Server(database_url) as server:

        def statuses(path, token):
            # A new connection each time, so that both workers answer some.
            headers = {"Authorization": f"Bearer {token}", "Connection": "close", "X-Request-Id": "mine-1"}
            return {urllib3.request("GET", server.url + path, headers=headers).status for _ in range(20)}

        assert statuses("/api/v1/runs", "none") == {200}
        kept, lost = (
            evalbook("token", "create", name, "--role", "read", "--database", database_url).stdout.strip()
            for name in ("kept", "lost")
        )
        assert (statuses("/api/v1/runs", "none"), statuses("/api/v1/runs", lost)) == ({401}, {200})
        assert evalbook("token", "revoke", "lost", "--database", database_url).returncode == 0
        with pytest.raises(Refused):
            Client(server.url, lost).runs()
        assert statuses("/api/v1/projects", lost) == {401}
        figures = urllib3.request(
            "GET", server.url + "/prometheus", headers={"Authorization": f"Bearer {kept}"}
        ).data.decode()
        assert re.search(r'requests_total{method="GET",route="/api/v1/runs",status="200"} 40', figures)
        lines = [orjson.loads(line) for line in server.log().splitlines()[1:]]
        assert sum(line["request_id"] == "mine-1" for line in lines) == 80
        assert kept not in server.log()


def test_acknowledged_runs_survive_kill_9(database_url):
    report = soak.crashes(database_url, rounds=2)
    assert (report["lost"], report["problems"], report["acknowledged"] > 0) == (0, [], True)
