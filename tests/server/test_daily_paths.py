"""The commonest requests stay short: few Python calls, and for a read one connection."""

import sys
import threading
from contextlib import contextmanager

import pytest
from sqlalchemy import event
from werkzeug.test import EnvironBuilder

from evalbook import concurrency
from evalbook.services.admin import access
from evalbook.services.caller import Caller
from evalbook.store import chunks

ACTUAL = list(range(1000))
RUN = {"name": "c", "actual": ACTUAL, "predicted": [1.1 * each for each in ACTUAL], "params": {"depth": 3}}
SEARCH = {"where": "rmse < 99 and params.depth > 2", "sort": "rmse", "limit": 20}
REQUESTS = {
    "read": {"path": "/api/v1/runs/a"},
    "log": {"path": "/api/v1/runs", "method": "POST", "json": RUN},
    "search": {"path": "/api/v1/runs", "query_string": SEARCH},
    "compare again": {"path": "/api/v1/compare", "query_string": {"a": "a", "b": "b"}},
}
# About 3% above what each takes. Raise one only for work that every such request needs.
MOST_CALLS = {"read": 860, "log": 5060, "search": 5100, "compare again": 1920}


@pytest.fixture
def filled(lite):
    for index in range(30):
        lite.log("ab"[index % 2], predicted=[5, 7, index], params={"depth": index})
    lite.compare("a", "b")
    return lite


def calls_of(app, request):
    """The calls of Python and C functions that this thread makes to answer the request."""
    environ = EnvironBuilder(**request, environ_base={"REMOTE_ADDR": "127.0.0.1"}).get_environ()
    events, statuses = [], []
    sys.setprofile(lambda _frame, kind, _value: events.append(kind))
    try:
        app(environ, lambda status, _headers: statuses.append(status))
    finally:
        sys.setprofile(None)
    assert statuses in (["200 OK"], ["201 CREATED"])
    return events.count("call") + events.count("c_call")


@contextmanager
def checkouts(database):
    """Those of this thread, since the job runner has its own."""
    seen, mine = [], threading.get_ident()

    def note(*_):
        if threading.get_ident() == mine:
            seen.append(mine)

    event.listen(database.engine, "checkout", note)
    yield seen
    event.remove(database.engine, "checkout", note)


@pytest.mark.parametrize("job", REQUESTS)
def test_a_request_makes_only_so_many_calls(filled, job):
    secret = access.create_token(Caller(filled.database), "test", "write").secret
    request = REQUESTS[job] | {"headers": {"Authorization": f"Bearer {secret}"}}
    # The first fills caches, and any may meet a collection of garbage.
    assert min(calls_of(filled.app, request) for _ in range(4)) <= MOST_CALLS[job]


@pytest.mark.parametrize("job", ["read", "search", "compare again"])
def test_a_short_read_takes_one_connection_and_gives_it_back(filled, job):
    filled.app.extensions["job_runner"].stop()
    with checkouts(filled.database) as seen:
        calls_of(filled.app, REQUESTS[job])
    assert (len(seen), filled.database.engine.pool.checkedout()) == (1, 0)


@contextmanager
def reading_a_chunk(database):
    yield chunks.fetch(database, "0" * 32)


@pytest.mark.parametrize(
    "slow",
    [lambda _: concurrency.waiting(), lambda _: concurrency.admitted_as_heavy(), reading_a_chunk],
    ids=["a wait", "heavy work", "a chunk"],
)
def test_a_kept_connection_is_given_back_before_anything_slow(lite, slow):
    lite.app.extensions["job_runner"].stop()
    database = lite.database
    database.keep_connection()
    access.tokens_exist(database)
    assert database.engine.pool.checkedout() == 1
    with slow(database):
        assert database.engine.pool.checkedout() == 0
        access.tokens_exist(database)
        assert database.engine.pool.checkedout() == 0
