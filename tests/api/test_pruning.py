"""Pruning frees a model's old runs, and its history stays."""

from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta

import numpy as np
import pytest

from evalbook.services.actuals import trimming
from evalbook.services.admin import access, checkup
from evalbook.services.caller import Caller
from evalbook.store.models import Base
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


def test_histories_of_means_do_not_change(api):
    api.call("PUT", "/metrics/late", {"formula": "mean(if(error < 0, -3 * error, error))"})
    for number in range(0, 10, 2):
        log(api, number, number + 1, params={"model": number // 6})
    log(api, 2, off=5, only=slice(4), params={"model": 0})
    asked = [
        (metric, every) for metric in ("mae", "rmse", "r2", "late") for every in ("day", "week", "month")
    ]
    before, whole = [points(api, *each) for each in asked], series(api, every="day")
    assert prune(api, 9, dry_run=True) == counts(5, 52)
    assert len(versions(api)) == 6
    assert prune(api, 9) == counts(5, 52)
    assert versions(api) == [5]
    for each, expected in zip(asked, before, strict=True):
        assert points(api, *each) == pytest.approx(expected), each
    assert series(api, every="day") | {"points": None} == whole | {"points": None}
    assert prune(api, 9) == counts()
    assert is_sound(api)


def test_a_history_outlives_the_last_run_and_the_space_is_freed(api):
    for number in range(3):
        log(api, number, waits=True)
        post(api, number)
    before = points(api)
    api.get("/runs/eta@1/metrics", by="region")
    assert prune(api, 3) == counts(3, 18, 3)
    api.wait_for_jobs()
    lasting = {"names", "pruned_runs", "change_marks"}
    for table in set(Base.metadata.tables) - lasting:
        assert api.sql(f"SELECT count(*) FROM {table}") == [(0,)], table
    assert points(api) == pytest.approx(before)
    assert log(api, 3)["version"] == 4


def test_an_interval_that_needs_the_rows_is_not_made_from_some_of_them(lite):
    for number in range(14):
        log(lite, number, columns={"group": "id"})
    before = points(lite)
    prune(lite, 3)
    assert points(lite) == pytest.approx(before)
    assert [point["interval"] is None for point in series(lite)["points"]] == [True, False]


@pytest.mark.parametrize(
    "query", [{"metric": "median_ae"}, {"zone": "Asia/Tokyo"}, {"where": "region = 'a'"}, {"every": None}]
)
def test_other_histories_start_later_and_say_so(lite, query):
    for number in (0, 7):
        log(lite, number)
    assert "pruned_before" not in series(lite, **query)
    prune(lite, 7)
    found = series(lite, **query)
    assert (len(found["points"]), found["pruned_before"]) == (1, day(7))


def test_a_metric_that_came_after_the_pruning_starts_later(lite):
    for number in (0, 7):
        log(lite, number)
    prune(lite, 7)
    lite.call("PUT", "/metrics/size", {"formula": "mean(abs(error))"})
    found = series(lite, "size")
    assert ([point["period"] for point in found["points"]], found["pruned_before"]) == ([day(7)], day(7))


def test_totals_stay_with_their_name_and_dataset(lite):
    log(lite, 0)
    log(lite, 1, dataset="other")
    log(lite, 0, name="shadow")
    asked = [{"dataset": "live"}, {"where": "dataset = 'other' and name like 'e%'"}, {}]
    before = [points(lite, **query) for query in asked]
    prune(lite, 2)
    assert [points(lite, **query) for query in asked] == [pytest.approx(each) for each in before]
    assert [each["name"] for each in lite.get("/history", name="shadow", every="day")["series"]] == ["shadow"]
    assert lite.get("/history", every="day", project="other")["series"] == []


def test_the_table_of_a_model_says_where_it_was_cut(lite):
    for number in range(3):
        log(lite, number)
        log(lite, number, name="shadow")
    prune(lite, 1)
    table = lite.get("/runs/eta@all")
    assert (table["n"], table["pruned_before"]) == (12, day(1))
    assert lite.get("/runs/eta@all/metrics")["pruned_before"] == day(1)
    assert lite.compare("shadow@all", "eta@all", rows="shared")["pruned_before"] == day(1)
    assert "pruned_before" not in lite.get("/runs/shadow@all")


def test_pinned_and_waiting_runs_stay(api):
    log(api, 0)
    log(api, 1, waits=True)
    post(api, 1, only=slice(4))
    log(api, 2)
    api.call("PUT", "/aliases/champion", {"run": "eta@1"})
    before = points(api)
    assert prune(api, 5) == counts(1, 6, kept=2)
    assert prune(api, 5, pending=True) == counts(1, 6, 1, kept=1)
    assert (versions(api), points(api)) == ([1], pytest.approx(before))


def test_a_replaced_row_never_comes_back(api):
    log(api, 0, 9, off=100)
    log(api, 0, 1)
    log(api, 1, off=1)
    log(api, 2)
    before = points(api)
    assert prune(api, 5, dry_run=True) == prune(api, 5) == counts(3, 24)
    assert points(api) == pytest.approx(before)
    assert api.get("/runs/eta@all")["n"] == 6
    assert prune(api, 10) == counts(1, 12)
    assert points(api) == pytest.approx(before)


def test_a_later_delete_counts_no_row_twice(lite):
    log(lite, 0, off=100)
    log(lite, 0, 9, only=slice(4))
    prune(lite, 5)
    assert points(lite)[day(0), "n"] == 6
    lite.call("DELETE", "/runs/eta@2")
    assert points(lite)[day(0), "n"] == 2


def test_repeats_stay_repeats(lite):
    log(lite, 0)
    log(lite, 0, off=2, replace=False)
    log(lite, 1)
    before = points(lite, "rmse")
    lite.call("PUT", "/aliases/champion", {"run": "eta@2"})
    prune(lite, 5)
    assert points(lite, "rmse") == pytest.approx(before)
    lite.call("DELETE", "/aliases/champion")
    prune(lite, 5)
    assert (versions(lite), points(lite, "rmse")) == ([], pytest.approx(before))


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


@pytest.mark.parametrize(
    ("meanwhile", "expected"),
    [
        (lambda api: api.call("PUT", "/aliases/champion", {"run": "eta@1"}), counts(kept=1)),
        (lambda api: post(api, 0), counts(1, 6, 2)),
        (lambda api: log(api, 0, waits=True, name="shadow"), counts(1, 6)),
        (lambda api: api.call("DELETE", "/runs/eta@1"), counts()),
    ],
    ids=["a pin", "a post", "a shadow", "a delete"],
)
def test_a_change_before_the_transaction_is_noticed(lite, monkeypatch, meanwhile, expected):
    log(lite, 0, waits=True)
    post(lite, 0, only=slice(3))
    rest = trimming.rest

    def overtaken(*arguments):
        monkeypatch.setattr(trimming, "rest", rest)
        found = rest(*arguments)
        with ThreadPoolExecutor() as other:
            other.submit(meanwhile, lite).result()
        return found

    monkeypatch.setattr(trimming, "rest", overtaken)
    assert prune(lite, 5, pending=True) == expected
    assert is_sound(lite)


def test_a_degradation_since_pruned_weeks_is_still_found(lite):
    for week in range(12):
        log(lite, 7 * week, 7 * week + 1, off=20 * (week >= 8))
    since = series(lite)["degraded"]["since"]
    prune(lite, 56)
    assert series(lite)["degraded"]["since"] == since == day(56)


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
