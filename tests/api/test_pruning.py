"""Pruning frees a model's old runs, and its history stays."""

from datetime import date, timedelta

import numpy as np

from evalbook.services.admin import access, checkup
from evalbook.services.caller import Caller
from tests.support.api import Api

FIRST = date(2025, 1, 6)  # A Monday.
ROWS = 6


def day(number):
    return str(FIRST + timedelta(days=number))


def rows_of(numbers, *, off=0.0, only=slice(None), actuals=True):
    """The same ids and actuals for a day every time. `off` moves the predictions."""
    found = []
    for number in numbers:
        actual, error = np.random.default_rng(number).uniform(1, 9, (2, ROWS)).tolist()
        found += [
            {"id": f"{number}-{i}", "time": day(number), "predicted": actual[i] + error[i] + off}
            | {"region": "ab"[i % 2]}
            | ({"actual": actual[i]} if actuals else {})
            for i in range(ROWS)
        ][only]
    return found


def log(api, *numbers, name="eta", off=0.0, only=slice(None), waits=False, **labels):
    labels = {"dataset": "live", "evaluated_at": day(max(numbers))} | labels
    labels |= {"actuals": "dataset"} if waits else {}
    return api.table(name, rows_of(numbers, off=off, only=only, actuals=not waits), **labels)


def post(api, *numbers, only=slice(None)):
    pairs = [{"id": row["id"], "actual": row["actual"]} for row in rows_of(numbers, only=only)]
    return api.call("POST", "/actuals", {"dataset": "live", "pairs": pairs})


def prune(api, number, expect=None, **options):
    return api.call("POST", "/prune", {"name": "eta", "before": day(number), **options}, expect=expect)


def counts(runs=0, rows=0, posts=0, kept=0):
    return {"runs": runs, "rows": rows, "posts": posts, "kept": kept}


def series(api, metric="mae", every="week", **query):
    (found,) = api.get("/history", name="eta", metric=metric, every=every, **query)["series"]
    return found


def points(api, *asked, **query):
    """Flat, so that `approx` can compare them."""
    return {
        (point["period"], field): point[field]
        for point in series(api, *asked, **query)["points"]
        for field in ("n", "pending", "value")
    }


def versions(api):
    return sorted(run["version"] for run in api.get("/runs", where="name = 'eta'")["runs"])


def is_sound(api):
    api.wait_for_jobs()
    return checkup.check(api.database).problems == []


def test_only_the_actuals_that_no_one_else_needs_are_deleted(api):
    log(api, 0, waits=True)
    log(api, 1, waits=True, only=slice(4))
    log(api, 2, waits=True)
    log(api, 2, waits=True, name="shadow", only=slice(1))
    _, unmatched, shared = (post(api, number)["id"] for number in range(3))
    assert prune(api, 5, dry_run=True) == prune(api, 5) == counts(3, 16, 1)
    assert [each["id"] for each in api.get("/actuals")["posts"]] == [shared, unmatched]
    for id, expected in ((unmatched, ["1-4", "1-5"]), (shared, ["2-0"])):
        lines = api.get(f"/actuals/{id}/pairs").decode().splitlines()[1:]
        assert [line.split(",")[0] for line in lines] == expected
    assert log(api, 1, waits=True, name="late")["n"] == 2
    api.call("DELETE", f"/actuals/{shared}")
    assert api.get("/runs/shadow")["pending"] == 1
    assert is_sound(api)


def test_old_rows_are_refused_however_they_come(api):
    log(api, 0)
    log(api, 1, name="other")
    log(api, 2, dataset="other")
    api.call("PUT", "/aliases/champion", {"run": "eta@2"})
    prune(api, 5)
    prune(api, 3)  # The day never moves back.
    timeless = api.log("eta", evaluated_at=day(5))
    opened = api.call("POST", "/runs", {"name": "eta", "status": "open"})
    api.call("PUT", f"/runs/{opened['id']}/batches/0", {"pairs": rows_of([4])})
    for refusal in (
        log(api, 4, 5, expect=409),
        api.log("eta", evaluated_at=f"{day(4)}T23:59:59Z", expect=409),
        api.call("POST", f"/runs/{opened['id']}/finish", expect=409),
        api.call("PATCH", "/runs/other", {"name": "eta"}, expect=409),
        api.call("PATCH", "/runs/eta@2", {"dataset": "live"}, expect=409),
        api.call("PATCH", f"/runs/{timeless['id']}", {"evaluated_at": day(4)}, expect=409),
    ):
        assert (refusal["code"], day(5) in refusal["detail"]) == ("pruned", True)
    api.call("PATCH", "/runs/eta@2", {"note": "still fine"})
    assert log(api, 5, evaluated_at=day(0))["version"] == 5


def test_a_dry_run_refuses_no_later_run(lite):
    log(lite, 0)
    prune(lite, 5, dry_run=True)
    assert log(lite, 1)["version"] == 2


def test_bad_requests_delete_nothing(lite):
    log(lite, 0)
    assert "'eta'" in prune(lite, 5, name="etaa", expect=404)["detail"]
    assert "2026-01-31" in prune(lite, 5, before="400d", expect=422)["detail"]
    assert "future" in prune(lite, 5, before="2925-01-01", expect=422)["detail"]
    prune(lite, 5, project="other", expect=404)
    reader = Api(lite.app, access.create_token(Caller(lite.database), "test", "read").secret)
    prune(reader, 5, expect=403)
    assert versions(reader) == [1]
