"""A server without tokens lets in only root and the user who started it."""

import grp
import json
import os
import pwd
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest
import urllib3

from evalbook import Client
from evalbook.server import peers
from tests.support.nginx import Nginx, recent_nginx
from tests.support.server import Server, Service, evalbook, free_port

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux names a connection's user.")

NOBODY, OTHER = 65534, 54321


@pytest.fixture
def _root():
    if os.geteuid() != 0 or not shutil.which("curl"):
        pytest.skip("Calling as another user needs root and curl.")


def curl(user, url, *options):
    command = ["curl", "-q", "-s", "--noproxy", "*", "-w", "\n%{http_code}", *options, url]
    done = subprocess.run(command, user=user, cwd="/", capture_output=True, text=True, timeout=60)
    body, _, status = done.stdout.rpartition("\n")
    return int(status), body


def assert_refused(status, body):
    assert (status, json.loads(body)["code"]) == (403, "loopback_only")
    assert "the user who started it" in body
    assert "evalbook token create" in body


@pytest.mark.usefixtures("_root")
def test_a_call_as_another_user_needs_a_token_for_all_but_health(tmp_path):
    with Server(tmp_path / "db", workers=1) as server:
        Client(server.url, strict=True).log("secret", actual=[1, 2], predicted=[2, 2])
        runs = server.url + "/api/v1/runs"
        for url in (runs, server.url + "/runs", server.url + "/prometheus"):
            assert_refused(*curl(OTHER, url))
        assert_refused(*curl(OTHER, runs + "/secret", "-X", "DELETE"))
        assert_refused(*curl(OTHER, runs.replace("127.0.0.1", "[::ffff:127.0.0.1]"), "-H", "Host: localhost"))
        assert [curl(OTHER, server.url + path)[0] for path in ("/health", "/ready")] == [200, 200]
        assert curl(0, runs + "/secret")[0] == 200
        assert "cannot tell" not in server.log()
        token = evalbook("token", "create", "t", "--role", "read", "--database", server.database).stdout
        assert curl(OTHER, runs + "/secret", "-H", f"Authorization: Bearer {token.strip()}")[0] == 200


@pytest.mark.usefixtures("_root")
def test_a_server_started_as_another_user_lets_in_that_user_and_root_over_ipv6(tmp_path):
    if not shutil.which("setpriv"):
        pytest.skip("setpriv is not installed (apt-get install util-linux)")
    require_address("::1")
    # The capability lets that user read a Python and a clone that are in root's home.
    rights = [f"--{kind}-caps=+dac_override" for kind in ("inh", "ambient")]
    as_other = ["setpriv", f"--reuid={OTHER}", *rights, sys.executable, "-B", "-m", "evalbook"]
    port = free_port()
    serve = ["serve", "--database", tmp_path / "db", "--host", "::1", "--port", str(port), "--workers", "1"]
    with Service([*as_other, *serve], port, host="[::1]") as server:
        assert [curl(user, server.url + "/api/v1/runs")[0] for user in (OTHER, 0)] == [200, 200]
        assert_refused(*curl(NOBODY, server.url + "/api/v1/runs"))


@pytest.mark.usefixtures("_root")
def test_nobody_is_served_through_an_nginx_of_http_1_1_that_runs_as_another_user(server, client):
    run = client.log("secret", actual=[1, 2], predicted=[2, 2])
    user = f"{pwd.getpwuid(NOBODY).pw_name} {grp.getgrgid(NOBODY).gr_name}"
    with Nginx(server, user=user, program=recent_nginx()) as proxy:
        assert_refused(*curl(0, proxy.url + "/api/v1/runs"))
        assert_refused(*curl(0, f"{proxy.url}/api/v1/runs/{run.id}", "-X", "DELETE"))
    assert client.run("secret").id == run.id


def require_address(host):
    try:
        socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError:
        pytest.skip(f"This machine has no address {host}.")


@contextmanager
def connection(listening, calling):
    """The caller's socket, and both addresses as the server sees them."""
    require_address("::1" if ":" in calling else calling)
    family = socket.AF_INET6 if ":" in listening else socket.AF_INET
    with (
        socket.create_server((listening, 0), family=family, dualstack_ipv6="ffff" in listening) as listener,
        socket.create_connection((calling, listener.getsockname()[1])) as caller,
        listener.accept()[0] as accepted,
    ):
        yield caller, (accepted.getpeername()[:2], accepted.getsockname()[:2])


@pytest.mark.parametrize(
    ("listening", "calling"),
    [
        ("127.0.0.1", "127.0.0.1"),
        ("127.0.0.2", "127.0.0.2"),
        ("::1", "::1"),
        ("127.0.0.1", "::ffff:127.0.0.1"),
        ("::ffff:127.0.0.1", "127.0.0.1"),
    ],
)
def test_only_an_established_socket_has_an_owner(listening, calling):
    with connection(listening, calling) as (caller, ends):
        assert peers.owner(*ends) == os.geteuid()
        caller.close()  # What is left of it is reported as root's.
        assert not peers.is_own_user_or_root(*ends)
    assert not peers.is_own_user_or_root(*ends)


def test_a_listener_on_the_caller_s_port_is_not_taken_for_the_caller():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        ends = listener.getsockname(), ("127.0.0.1", free_port())
        assert peers.owner(*ends) is None
    assert peers.owner(*ends) is None


def test_where_the_system_cannot_answer_serve_says_so_and_checks_the_headers(tmp_path):
    # The kernel has no such netlink protocol, and fails as one without sock_diag does.
    without = "import evalbook.cli as c, evalbook.server.peers as p; p._NETLINK_SOCK_DIAG = 31; c.main()"
    with Server(tmp_path / "db", workers=1, program=[sys.executable, "-c", without]) as server:
        assert "cannot tell which user is calling" in server.log()
        runs = server.url + "/api/v1/runs"
        assert urllib3.request("GET", runs).status == 200
        assert urllib3.request("GET", runs, headers={"X-Forwarded-For": "192.0.2.1"}).status == 403
