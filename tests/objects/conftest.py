from contextlib import ExitStack, closing

import pytest

from evalbook.server.app import create_app
from tests.support import minio as support
from tests.support.api import Api


@pytest.fixture(scope="session")
def _minio(tmp_path_factory):
    pytest.importorskip("obstore", reason="obstore is not installed. Install evalbook[s3].")
    if not support.program():
        pytest.skip(support.ABSENT)
    with support.Minio(tmp_path_factory.mktemp("minio")) as running:
        yield running


@pytest.fixture
def minio(_minio, monkeypatch, tmp_path):
    """Reads go to the bucket, unless a test gives the cache a size."""
    for name in support.OTHER_SETTINGS:
        monkeypatch.delenv(name, raising=False)
    for name, value in _minio.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("EVALBOOK_CHUNKS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("EVALBOOK_CHUNKS_CACHE_MIB", "0")
    yield _minio
    if _minio.process.poll() is not None:
        _minio.start()


@pytest.fixture
def url(minio):
    return minio.new_url()


@pytest.fixture
def bucket(minio, url):
    return minio.client(url)


@pytest.fixture
def opened(minio, monkeypatch):
    """Opens a store with these settings, and with no job runner, so that a test decides when jobs run."""
    with ExitStack() as stack:

        def open_(database, **settings):
            with monkeypatch.context() as patch:
                for name, value in settings.items():
                    patch.setenv(f"EVALBOOK_{name.upper()}", str(value))
                app = create_app(str(database), tokenless=True)
            app.extensions["job_runner"].stop()
            stack.enter_context(closing(app.extensions["database"]))
            return Api(app)

        yield open_


@pytest.fixture
def stored(opened, database_url, url):
    return opened(database_url, chunks=url)


@pytest.fixture
def one(opened, tmp_path, url):
    """On SQLite alone, for tests in which the database plays no part."""
    return opened(tmp_path / "one.db", chunks=url)
