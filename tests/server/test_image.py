"""The image's health check, run as the Dockerfile has it, beside a real server."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.server import EVALBOOK, Service, free_port

DOCKERFILE = (Path(__file__).parents[2] / "Dockerfile").read_text()


@pytest.mark.parametrize("given_by", ["option", "setting"])
def test_the_health_check_follows_the_port(tmp_path, given_by):
    def check():
        _, *arguments = json.loads(re.search(r"HEALTHCHECK.*\n +CMD (.*)", DOCKERFILE)[1])
        command = [sys.executable, *arguments, str(server.process.pid)]
        done = subprocess.run(command, env={**os.environ, **setting}, capture_output=True, text=True)
        return done.returncode, done.stderr

    port, database = free_port(), tmp_path / "evalbook.db"
    option = ["--port", str(port)] if given_by == "option" else []
    setting = {"EVALBOOK_PORT": str(free_port() if option else port)}
    serve = [*EVALBOOK, "serve", "--database", database, "--workers", "1", "--prefix", "/under", *option]
    with Service(serve, port, setting) as server:
        assert check() == (0, "")
        database.unlink()
        assert check() == (1, "/ready gave 503.\n")
