"""Behind a real nginx, and under other WSGI servers."""

import importlib.util
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
import urllib3

from evalbook import Client
from tests.support.nginx import Nginx
from tests.support.server import Service, evalbook, free_port

OTHER_SERVERS = {
    "waitress": "--listen=127.0.0.1:{port} --call evalbook.server.app:create_app",
    "gunicorn": "--bind=127.0.0.1:{port} --preload --workers=2 --threads=4 evalbook.server.app:create_app()",
}


def new_token(database):
    return evalbook("token", "create", "ci", "--role", "write", "--database", database).stdout.strip()


def other_server(name, database_url, home):
    if not importlib.util.find_spec(name):
        pytest.skip(f"{name} is not installed (pip install {name})")
    port = free_port()
    command = [sys.executable, "-m", name, *OTHER_SERVERS[name].format(port=port).split()]
    return Service(command, port, {"EVALBOOK_DATABASE_URL": str(database_url), "HOME": str(home)})


def test_without_a_token_nobody_is_served_through_a_bare_proxy_pass(server):
    with Nginx(server) as proxy:
        for path in ("/api/v1/runs", "/"):
            response = urllib3.request("GET", proxy.url + path)
            assert (response.status, response.json()["code"]) == (403, "loopback_only")
    assert urllib3.request("GET", server.url + "/api/v1/runs").status == 200


def test_under_waitress_a_token_is_required(tmp_path):
    with other_server("waitress", tmp_path / "db", tmp_path) as served:
        for headers in ({}, {"X-Forwarded-For": "192.0.2.1"}):
            response = urllib3.request("GET", served.url + "/api/v1/runs", headers=headers)
            assert (response.status, "evalbook token create" in response.json()["detail"]) == (403, True)
        client = Client(served.url, new_token(tmp_path / "db"), strict=True)
        client.log("a", actual=[1, 2], predicted=[2, 2])
        assert len(client.download("a", tmp_path / "a.csv").read_text().splitlines()) == 3


def open_files(pid):
    found = set()
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(OSError):
            found.add(str(descriptor.readlink()))
    return found


def test_the_workers_of_a_preloading_gunicorn_share_no_connection(database_url, tmp_path):
    with other_server("gunicorn", database_url, tmp_path) as served:
        assert urllib3.request("GET", served.url + "/api/v1/runs").status == 403
        inherited = open_files(served.process.pid)
        connections = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
        assert not inherited & {f"socket:[{each[9]}]" for each in connections if each[3] == "01"}
        assert not [name for name in inherited if "evalbook.db" in name]
        client = Client(served.url, new_token(database_url), strict=True, timeout=30)

        def log_and_read(error):
            return client.run(client.log("a", actual=[0], predicted=[error]).id).metrics["mae"]

        with ThreadPoolExecutor(8) as pool:
            assert list(pool.map(log_and_read, range(40))) == list(range(40))
