"""A real PgBouncer in transaction mode, with its other settings at their defaults."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.support.server import free_port, wait_until

MISSING = "PgBouncer is not on PATH. Install the package pgbouncer."


def program():
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


class PgBouncer:
    def __init__(self, cluster, **settings):
        self.port, self._behind = free_port(), cluster.port
        self.folder = Path(tempfile.mkdtemp(prefix="evalbook-pgbouncer-"))
        # PgBouncer refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self.folder, self._user)
        settings = {
            "pool_mode": "transaction",
            "listen_addr": "127.0.0.1",
            "listen_port": self.port,
            "unix_socket_dir": "",
            "auth_type": "any",
            **settings,
        }
        lines = ["[databases]", f"* = host=127.0.0.1 port={cluster.port} user=postgres", "[pgbouncer]"]
        lines += [f"{name} = {value}" for name, value in settings.items()]
        (self.folder / "pgbouncer.ini").write_text("\n".join(lines) + "\n")
        self.start()

    def start(self):
        log = self.folder / "log"
        with log.open("ab") as file:
            command = [program(), "pgbouncer.ini"]
            self.process = subprocess.Popen(command, cwd=self.folder, user=self._user, stderr=file)
        wait_until(lambda: self.process.poll() is not None or self._listens())
        if self.process.poll() is not None:
            raise RuntimeError(log.read_text())

    def _listens(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), timeout=1):
            return True
        return False

    def before(self, database_url):
        """The address of one of the cluster's databases through this pooler."""
        return database_url.replace(f":{self._behind}/", f":{self.port}/")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        self.kill()
        shutil.rmtree(self.folder)
