"""Times with a zone are never matched with times that have none."""

from datetime import datetime, timedelta

import polars as pl
import pytest

from evalbook.cli import local
from evalbook.cli.export import folder, restoring
from evalbook.client.inputs import frames
from evalbook.client.integrations.backtests.windows import check_comparable, read_times
from evalbook.client.transport import Refused
from evalbook.pair_queries import zones
from tests.support.api import parquet

HOURS = [datetime(2026, 3, 1) + timedelta(hours=hour) for hour in range(24)]
VALUES = [float(hour) for hour in range(24)]
BARE = pl.Series(HOURS)
TOKYO = BARE.dt.replace_time_zone("Asia/Tokyo")
PARQUET = "application/vnd.apache.parquet"


def text(times):
    return times.dt.to_string("%Y-%m-%dT%H:%M:%S" + ("%:z" if times.dtype.time_zone else ""))


def predict(api, times, **query):
    rows = pl.DataFrame({"id": times, "predicted": VALUES[: len(times)]})
    return api.frame("eta", rows, dataset="d", actuals="dataset", **query)


def post(api, times, **query):
    rows = pl.DataFrame({"id": times, "actual": VALUES[: len(times)]})
    return api.call("POST", "/actuals", data=parquet(rows), content_type=PARQUET, dataset="d", **query)


FORMS = {
    "hours": (TOKYO, BARE),
    "the other way": (BARE, TOKYO),
    "text": (text(TOKYO), text(BARE)),
    "text and times": (BARE, text(TOKYO)),
    "no row in common": (TOKYO[:3], BARE[:3]),
    "dates": (TOKYO[:1], BARE[:1].dt.date()),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_post_is_refused(lite, form):
    predicted, actual = FORMS[form]
    predict(lite, predicted)
    problem = post(lite, actual, expect=409)
    assert (problem["code"], "time zone" in problem["detail"]) == ("zones_differ", True)
    assert lite.get("/actuals")["posts"] == []
    post(lite, predicted)
    assert lite.get("/runs/eta")["metrics"]["mae"] == 0


@pytest.mark.parametrize("form", FORMS)
def test_a_later_run_is_refused(lite, form):
    predicted, actual = FORMS[form]
    post(lite, actual)
    assert predict(lite, predicted, expect=409)["code"] == "zones_differ"
    assert lite.names() == []
    assert predict(lite, actual)["metrics"]["mae"] == 0


def test_a_post_is_not_a_correction_of_one_with_other_times(lite):
    post(lite, BARE)
    assert post(lite, TOKYO, correct="true", expect=409)["code"] == "zones_differ"


def test_a_column_that_is_matched_on_counts_as_an_id(lite):
    rows = pl.DataFrame({"id": range(24), "at": TOKYO, "predicted": VALUES})
    lite.frame("eta", rows, dataset="d", actuals="dataset")
    body = {"dataset": "d", "on": ["at"], "pairs": {"at": text(BARE).to_list(), "actual": VALUES}}
    assert "'at' in 'eta@1' have a time zone" in lite.call("POST", "/actuals", body, expect=409)["detail"]


def test_a_run_cannot_be_moved_to_such_actuals(lite):
    post(lite, BARE)
    lite.frame("eta", pl.DataFrame({"id": TOKYO, "predicted": VALUES}), dataset="other", actuals="dataset")
    assert lite.call("PATCH", "/runs/eta", {"dataset": "d"}, expect=409)["code"] == "zones_differ"


def test_two_runs_are_compared_only_if_every_row_agrees(lite):
    def log(name, times, actual):
        lite.frame(name, pl.DataFrame({"id": times, "actual": actual, "predicted": VALUES}))

    log("a", TOKYO, 1.0)
    log("b", BARE, 1.0)
    for rows in ("all", "shared"):
        assert lite.compare(rows=rows, expect=409)["code"] == "zones_differ"
    in_utc = TOKYO.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    log("b", in_utc, 2.0)
    assert lite.compare(expect=409)["code"] == "zones_differ"
    log("b", in_utc, 1.0)
    assert lite.compare()["n"] == 24


@pytest.mark.parametrize("name", ["id", "ds", "seen"])
@pytest.mark.parametrize("bare", ["2026-03-01T10:00:00", "2026-03-02"])
def test_one_column_cannot_have_both(lite, name, bare):
    cells = ["2026-03-01T09:00:00+09:00", bare]
    detail = lite.file(f"{name},y,yhat\n{cells[0]},1,2\n{cells[1]},3,4\n", expect=422)["detail"]
    assert all(part in detail for part in ("line 3", "+09:00", "time zone"))
    assert lite.table("a", {name: cells, "y": [1, 3], "yhat": [2, 4]}, expect=422)["code"] == "mixed_zones"


def test_a_missing_time_is_not_one_without_a_zone(lite):
    assert (
        lite.file("seen,y,yhat\n1.3.2026 9:00 PM +09:00,1,2\nNA,3,4\n,5,6\n2.3.2026 8:00 UTC,7,8\n")["n"] == 4
    )


def test_the_batches_of_a_run_cannot_have_both(lite):
    run = "/runs/" + lite.call("POST", "/runs", {"name": "parts", "status": "open"})["id"]
    for number, (times, status) in enumerate([(TOKYO, 200), (BARE, 422)]):
        rows = parquet(pl.DataFrame({"id": times, "actual": VALUES, "predicted": VALUES}))
        reply = lite.call("PUT", f"{run}/batches/{number}", data=rows, content_type=PARQUET, expect=status)
    assert "without a time zone" in reply["detail"]


def test_the_client_is_told(client):
    client.log("eta", predicted=VALUES, id=TOKYO.to_pandas(), dataset="d")
    with pytest.raises(Refused, match="time zone"):
        client.actuals("d", id=HOURS, actual=VALUES)


def test_a_backtests_times_keep_their_zone_when_they_are_text():
    zoned, bare = (read_times("ds", text(times).to_list()) for times in (TOKYO, BARE))
    assert zoned.values[9] == bare.values[0]
    with pytest.raises(ValueError, match="time zone"):
        check_comparable(zoned, bare, "both")
    with pytest.raises(ValueError, match="with and without a zone"):
        read_times("ds", [text(TOKYO)[0], text(BARE)[1]])


@pytest.mark.parametrize("post_first", [True, False])
@pytest.mark.parametrize("in_batches", [True, False])
def test_what_an_earlier_release_matched_is_imported_as_it_was(tmp_path, monkeypatch, post_first, in_batches):
    with local.logged([], {}, []) as (client, _), monkeypatch.context() as earlier:
        earlier.setattr(zones, "refuse_mixed", lambda *_: None)
        steps = [
            lambda: client.log("eta", predicted=VALUES, id=TOKYO, dataset="d"),
            lambda: client.actuals("d", id=BARE, actual=VALUES),
        ]
        for step in steps[::-1] if post_first else steps:
            step()
        earlier.undo()
        folder.write(client, tmp_path)
    if in_batches:
        monkeypatch.setattr(frames, "batch_rows", lambda _: 10)
    with local.logged([], {}, []) as (client, _):
        restoring.read(client, tmp_path)
        assert (client.run("eta").n, client.run("eta").metrics["mae"]) == (15, 9)
