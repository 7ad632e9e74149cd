"""A run that was scored while it was damaged is scored again once it is whole."""

from datetime import date, timedelta

import pytest

from tests.support.jobs import run_next
from tests.support.minio import objects

DAMAGED = "the stored pairs are damaged"


@pytest.fixture(params=["database", "bucket"])
def harmed(request, database_url, opened):
    """A store, and a function that spoils all its chunks."""
    if request.param == "database":
        api = opened(database_url)
        return api, lambda: api.sql("UPDATE chunks SET data = substr(data, 2)")
    bucket = request.getfixturevalue("bucket")
    return request.getfixturevalue("stored"), lambda: bucket.delete(list(objects(bucket)))


def work(api):
    while run_next(api.database):
        pass


def define_cost(api):
    api.call("PUT", "/metrics/cost", {"formula": "mean(abs(predicted - actual)) * 3"})
    work(api)


def test_logging_the_pairs_again_in_any_project_brings_back_lists_boards_and_watches(harmed):
    api, spoil = harmed
    api.log("a")
    spoil()
    define_cost(api)
    api.call("PUT", "/watches/w", {"metric": "cost", "max": 1})
    work(api)

    def seen():
        (listed,) = api.get("/runs")["runs"]
        (series,) = api.get("/history", metric="cost")["series"]
        return listed["metrics"]["cost"], series["points"][0]["value"], api.get("/watches/w")["state"]

    assert (seen(), api.get("/runs/a")["undefined"]["cost"]) == ((None, None, "learning"), DAMAGED)
    api.call("POST", "/runs", {"name": "b", "actual": [4, 8, 9], "predicted": [5, 7, 9]}, project="other")
    work(api)
    assert (seen(), api.names(where="cost = 2")) == ((2, 2, "firing"), ["a"])
    assert "cost" not in api.get("/runs/a")["undefined"]


def test_a_watch_that_met_damage_is_checked_again_when_it_is_mended(harmed):
    api, spoil = harmed
    api.call("PUT", "/watches/w", {"name": "a", "every": "day", "max": 1})
    days = [str(date(2020, 1, 1) + timedelta(days=day)) for day in range(3)]
    run = {"pairs": {"time": days, "actual": [1, 2, 3], "predicted": [6, 7, 8]}}
    api.call("POST", "/runs", {"name": "a", **run})
    spoil()
    work(api)
    assert "damaged" in api.get("/watches/w")["error"]
    api.call("POST", "/runs", {"name": "b", **run}, project="other")
    work(api)
    assert [api.get("/watches/w")[field] for field in ("state", "error")] == ["firing", None]


def test_a_run_whose_objects_were_restored_is_scored_when_it_is_read(one, bucket):
    one.log("a")
    saved = {path: bucket.get(path).bytes() for path in objects(bucket)}
    bucket.delete(list(saved))
    define_cost(one)
    assert [one.get("/runs/a")["metrics"][name] for name in ("cost", "mae")] == [None, 2 / 3]
    for path, data in saved.items():
        bucket.put(path, data)
    assert (one.get("/runs/a")["metrics"]["cost"], one.names(where="cost = 2")) == (2, ["a"])
