"""Stands in for conftest.py where only evalbook-client is installed. .ci/client loads it as a plugin."""

import os
from pathlib import Path

import pytest

from evalbook import Client
from tests.support.server import Server

SOURCE = Path(__file__).parents[2] / "service"


def pytest_addoption(parser):
    parser.addoption("--server-python", required=True, help="A Python that has the server's libraries.")


@pytest.fixture(autouse=True)
def _own_settings(monkeypatch, tmp_path):
    """No test may touch the user's own server or spool."""
    for name in [name for name in os.environ if name.startswith("EVALBOOK_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("EVALBOOK_SPOOL", str(tmp_path / "spool"))


@pytest.fixture(scope="session")
def server(pytestconfig, tmp_path_factory):
    program = [pytestconfig.getoption("--server-python"), "-m", "evalbook"]
    database = tmp_path_factory.mktemp("server") / "evalbook.db"
    with Server(database, program=program, environment={"PYTHONPATH": str(SOURCE)}) as running:
        yield running


@pytest.fixture
def client(server, monkeypatch):
    monkeypatch.setenv("EVALBOOK_URL", server.url)
    monkeypatch.setenv("EVALBOOK_PROJECT", f"test-{os.urandom(4).hex()}")
    return Client(strict=True)
