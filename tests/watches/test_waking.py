"""When a project's watches are checked."""

from evalbook.store.watches import CHECK_WATCHES
from tests.watches.conftest import Driven


def test_only_a_finished_run_wakes_the_watches(lite):
    api = Driven(lite)
    api.put(max=1)
    api.work()
    checks = f"SELECT count(*) FROM jobs WHERE kind = '{CHECK_WATCHES}'"
    run = api.call("POST", "/runs", {"name": "eta", "status": "open"})
    api.call("PUT", f"/runs/{run['id']}/batches/0", {"pairs": {"actual": [1], "predicted": [2]}})
    assert api.sql(checks) == [(0,)]
    api.call("POST", f"/runs/{run['id']}/finish", {})
    assert api.sql(checks) == [(1,)]
