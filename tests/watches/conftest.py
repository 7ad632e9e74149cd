import pytest

from tests.support.jobs import run_next
from tests.support.receiver import Receiver


@pytest.fixture(autouse=True)
def _loopback_is_listed(_own_settings, monkeypatch):
    monkeypatch.setenv("EVALBOOK_WEBHOOK_HOSTS", "127.0.0.1")


@pytest.fixture
def receiver():
    with Receiver() as started:
        yield started


class Driven:
    """An API with no job runner, so that the test decides when jobs run."""

    def __init__(self, api):
        api.get("/runs")
        api.app.extensions["job_runner"].stop()
        self.api = api

    def __getattr__(self, name):
        return getattr(self.api, name)

    def work(self):
        while run_next(self.database, self.app.extensions["webhook_hosts"]):
            pass

    def retry(self):
        self.sql("UPDATE jobs SET due_at = 0 WHERE kind != 'wake watches'")
        self.work()

    def put(self, watch="w", expect=None, **settings):
        return self.call(
            "PUT", f"/watches/{watch}", {"name": "eta", "metric": "mae", **settings}, expect=expect
        )

    def score(self, error, name="eta", **labels):
        """Logs a run whose MAE is `error`, and runs the jobs that follow."""
        self.log(name, [1, 2], [1 + error, 2 + error], **labels)
        self.work()

    def state(self, watch="w"):
        return self.get(f"/watches/{watch}")["state"]

    def alerts(self, field="type", **query):
        return [alert[field] for alert in reversed(self.get("/alerts", **query)["alerts"])]


@pytest.fixture
def both(api):
    return Driven(api)


@pytest.fixture
def one(lite):
    return Driven(lite)
