"""A throwaway PostgreSQL cluster."""

import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg

from tests.support.server import free_port


def programs():
    """The folder of initdb, which Debian keeps off the PATH."""
    found = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)]
    return next((Path(each).resolve().parent for each in found if each), None)


def execute(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


class Cluster:
    def __init__(self, standby_of=None):
        self.folder = Path(tempfile.mkdtemp(prefix="evalbook-postgres-"))
        self.port = free_port()
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self.folder, self._user)
        if standby_of:
            source = f"host=127.0.0.1 port={standby_of.port} user=postgres"
            options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
            self.run("pg_basebackup", "-d", source, "-D", "data", *options)
        else:
            self._create()
        self.start()

    def _create(self):
        # A locale whose order differs from SQLite's, as most servers have.
        self.run(
            "initdb",
            "-U",
            "postgres",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-sync",
            "--locale=C",
            "--locale-provider=icu",
            "--icu-locale=en-US",
        )

    def run(self, program, *arguments):
        environment = {**os.environ, "PGDATA": str(self.folder / "data")}
        command = [programs() / program, *arguments]
        subprocess.run(
            command, env=environment, user=self._user, cwd=self.folder, check=True, stdout=subprocess.DEVNULL
        )

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self.folder}"
        self.run("pg_ctl", "start", "-w", "-l", str(self.folder / "log"), "-o", options)

    def stop(self):
        self.run("pg_ctl", "stop", "-w", "-m", "immediate")

    def new_database(self):
        name = "db_" + uuid.uuid4().hex
        execute(self.url("postgres"), f"CREATE DATABASE {name}")
        return self.url(name)

    def url(self, database):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def close(self):
        self.stop()
        shutil.rmtree(self.folder)
