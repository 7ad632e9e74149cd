"""SQLAlchemy runs every statement, and a request's statements do not grow with what it returns."""

import threading
from contextlib import contextmanager

import pytest
from sqlalchemy import event

from evalbook.services.admin import access
from evalbook.services.caller import Caller
from tests.support.api import Api


@contextmanager
def statements(api):
    """Those of this thread, since the job runner has its own."""
    seen, mine = [], threading.get_ident()

    def note(_connection, _cursor, statement, *_):
        if threading.get_ident() == mine and not statement.startswith("BEGIN"):
            seen.append(statement)

    event.listen(api.database.engine, "before_cursor_execute", note)
    yield seen
    event.remove(api.database.engine, "before_cursor_execute", note)


@pytest.fixture
def served(api):
    api = Api(api.app, access.create_token(Caller(api.database), "test", "write").secret)
    for index in range(30):
        api.log("ab"[index % 2], predicted=[5, 7, index], params={"depth": index})
    api.compare("a", "b")
    return api


JOBS = {
    "log": (12, lambda api: api.log("c", predicted=[1, 2, 3], params={f"p{n}": n for n in range(40)})),
    "read": (3, lambda api: api.get("/runs/a")),
    "search": (7, lambda api: api.get("/runs", where="params.depth > 2", sort="rmse", limit=20)),
    "compare": (12, lambda api: api.compare("b", "a")),
    "compare again": (5, lambda api: api.compare("a", "b")),
}


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("own_metrics", [False, True])
def test_a_request_runs_only_so_many_statements(served, job, own_metrics):
    """A project's own metrics are read only where some project has any."""
    most, request = JOBS[job]
    if own_metrics:
        served.call("PUT", "/metrics/size", {"formula": "mean(abs(error))"}, project="other")
    with statements(served) as seen:
        request(served)
    assert len(seen) == (most if own_metrics else most - 1), seen


def test_the_first_own_metric_holds_for_a_tokens_next_request(served):
    assert "over" not in served.get("/runs/a")["metrics"]
    served.call("PUT", "/metrics/over", {"formula": "mean(if(error > 0, 1, 0))"})
    assert served.get("/runs/a")["metrics"]["over"] == pytest.approx(2 / 3)


def test_the_driver_runs_no_statement_that_sqlalchemy_does_not_see(lite):
    """SQLite's own trace is the witness. It has each row of an executemany, so kinds are compared."""
    traced, mine = [], threading.get_ident()

    def trace(statement):
        if threading.get_ident() == mine and not statement.startswith(("BEGIN", "COMMIT")):
            traced.append(statement)

    event.listen(
        lite.database.engine, "checkout", lambda connection, *_: connection.set_trace_callback(trace)
    )
    with statements(lite) as seen:
        lite.log("a")
        lite.log("b", predicted=[1, 2, 3])
        lite.get("/runs/a")
        lite.get("/runs", where="mae < 9")
        lite.compare()
    assert len(traced) >= len(seen) > 20
    assert {each[:20] for each in traced} == {each[:20] for each in seen}
