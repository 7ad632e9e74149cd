"""A real nginx on loopback, in front of one server or several."""

import os
import re
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.server import free_port, wait_until

_MAIN = """
daemon off;
{processes}
pid nginx.pid;
events {{ worker_connections 4096; }}
http {{
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    {site}
}}
"""
_BARE = """
upstream evalbook {{ {servers} }}
server {{
    listen 127.0.0.1:{port};
    location / {{ proxy_pass http://{target}; {lines} }}
}}
"""


def recent_nginx():
    """One whose bare `proxy_pass` speaks HTTP/1.1. Debian's is older, so `.ci/run` installs it beside."""
    if program := shutil.which(os.environ.get("RECENT_NGINX", "nginx")):
        version = subprocess.run([program, "-v"], capture_output=True, text=True).stderr
        if tuple(map(int, re.findall(r"\d+", version)[:2])) >= (1, 30):
            return program
    pytest.skip("nginx 1.30 is not installed. Install it from conda-forge, and set RECENT_NGINX to its path.")


class Nginx:
    """A bare `proxy_pass` to the `upstreams`, which are ports or have a `port`.

    `lines` go into its location. `site` replaces the upstream and server blocks, and must listen on `port`.
    With a `user`, it runs as a system's nginx does: its master is root, and its workers are that user.
    """

    def __init__(self, *upstreams, lines=(), site=None, port=None, user=None, program=None):
        program = program or shutil.which("nginx", path=os.environ["PATH"] + os.pathsep + "/usr/sbin")
        if not program:
            pytest.skip("nginx is not installed (apt-get install nginx-light)")
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        addresses = [f"127.0.0.1:{getattr(each, 'port', each)}" for each in upstreams]
        site = site or _BARE.format(
            servers=" ".join(f"server {address};" for address in addresses),
            port=self.port,
            target=addresses[0] if len(addresses) == 1 else "evalbook",
            lines=" ".join(line.rstrip(";") + ";" for line in lines),
        )
        self._folder = Path(tempfile.mkdtemp(prefix="evalbook-nginx-"))
        processes = f"user {user};" if user else "master_process off;"
        (self._folder / "nginx.conf").write_text(_MAIN.format(site=site, processes=processes))
        self.process = subprocess.Popen([program, "-p", self._folder, "-c", "nginx.conf", "-e", "error.log"])
        wait_until(lambda: self.process.poll() is not None or self._listens())
        if self.process.poll() is not None:
            raise RuntimeError(self.log())

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def log(self):
        return (self._folder / "error.log").read_text()

    def stop(self):
        self.process.terminate()  # A master then ends its workers.
        self.process.wait()
        shutil.rmtree(self._folder)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
