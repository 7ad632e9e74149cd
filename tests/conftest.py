import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

from evalbook import Client
from evalbook.server.app import create_app
from evalbook.store.schema import open_database
from tests.support import postgres
from tests.support.api import Api
from tests.support.server import Server

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=100,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("long", settings.get_profile("seeded"), derandomize=False, max_examples=3000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail a test that would be skipped.")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"Skips are not allowed: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def _own_settings(monkeypatch, tmp_path):
    """No test may touch the user's own server, store or spool."""
    for name in [name for name in os.environ if name.startswith("EVALBOOK_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("EVALBOOK_SPOOL", str(tmp_path / "spool"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


@pytest.fixture(scope="session")
def cluster():
    if not postgres.programs():
        pytest.skip("PostgreSQL's initdb and pg_ctl are not installed")
    started = postgres.Cluster()
    yield started
    started.close()


@pytest.fixture(scope="session")
def _migrated_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("template") / "evalbook.db"
    open_database(str(path)).close()
    return path


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    """An empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'evalbook.db'}"
    return request.getfixturevalue("cluster").new_database()


@pytest.fixture
def api(database_url):
    served = Api(create_app(database_url, tokenless=True))
    yield served
    served.database.close()


@pytest.fixture
def lite(tmp_path, _migrated_file):
    """The API on SQLite alone, for tests in which the database plays no part."""
    served = Api(create_app(str(shutil.copy(_migrated_file, tmp_path / "lite.db")), tokenless=True))
    yield served
    served.database.close()


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A real server with the demo project. Tests keep apart by using projects of their own."""
    with Server(tmp_path_factory.mktemp("server") / "evalbook.db", "--demo") as running:
        yield running


@pytest.fixture
def client(server, monkeypatch):
    monkeypatch.setenv("EVALBOOK_URL", server.url)
    monkeypatch.setenv("EVALBOOK_PROJECT", f"test-{os.urandom(4).hex()}")
    return Client(strict=True)
