import numpy as np
import polars as pl
import pytest

from evalbook.metrics.scorer import Scorer
from evalbook.protocol import limits
from evalbook.protocol.values import CHUNK_ROWS
from tests.support.api import Api, parquet


def start(api, **labels):
    return "/runs/" + api.call("POST", "/runs", {"name": "parts", "status": "open", **labels})["id"]


def test_batches_in_any_order_and_any_form(api):
    run = start(api)
    api.call("PUT", f"{run}/batches/2", data="actual,predicted\n0,5\n", content_type="text/csv")
    api.call("PUT", f"{run}/batches/0", {"actual": [0, 0], "predicted": [1, 1]})
    assert "1" in api.call("POST", f"{run}/finish", {"batches": 3}, expect=409)["detail"]
    api.call("PUT", f"{run}/batches/1", {"pairs": [{"predicted": 1, "actual": 0}]})
    api.call("POST", f"{run}/finish", {"batches": 2}, expect=409)
    finished = api.call("POST", f"{run}/finish", {"batches": 3})
    assert finished["metrics"]["rmse"] == pytest.approx(7**0.5)
    assert [row["predicted"] for row in api.get(f"{run}/pairs")["pairs"]] == [1, 1, 1, 5]
    assert api.call("POST", f"{run}/finish") == finished


def test_a_batch_can_be_repeated_but_not_changed(api):
    run, batch = start(api), {"actual": [1], "predicted": [2]}
    for _ in range(2):
        api.call("PUT", f"{run}/batches/0", batch)
    api.call("PUT", f"{run}/batches/0", {"actual": [1], "predicted": [3]}, expect=409)
    api.call("PUT", f"{run}/batches/1", {"pairs": {"actual": [1], "predicted": [2], "x": [1]}}, expect=422)
    assert api.call("POST", f"{run}/finish")["n"] == 1
    api.call("PUT", f"{run}/batches/0", batch)
    api.call("PUT", f"{run}/batches/1", batch, expect=409)


@pytest.mark.parametrize("cuts", [(1, 2), (CHUNK_ROWS,), (1000, CHUNK_ROWS + 7, 2 * CHUNK_ROWS)])
def test_batching_changes_nothing_not_even_the_chunks(api, cuts):
    rng, size = np.random.default_rng(0), 2 * CHUNK_ROWS + 50
    frame = pl.DataFrame(
        {
            "key": rng.permutation(size),
            "actual": 1e9 + rng.normal(size=size),
            "predicted": 1e9,
            "cut": rng.choice(["a", "b"], size),
        }
    )
    whole = api.frame("whole", frame, id="key")
    chunks = api.sql("SELECT count(*) FROM chunks")
    run = start(api, columns={"id": "key"})
    for number, (low, high) in enumerate(zip((0, *cuts), (*cuts, size), strict=True)):
        api.call(
            "PUT",
            f"{run}/batches/{number}",
            data=parquet(frame[low:high]),
            content_type="application/vnd.apache.parquet",
        )
    finished = api.call("POST", f"{run}/finish")
    assert (finished["metrics"], finished["fingerprint"]) == (whole["metrics"], whole["fingerprint"])
    api.wait_for_jobs()
    assert api.sql("SELECT count(*) FROM chunks") == chunks


def test_columns_widen_across_batches(api):
    run = start(api, missing="drop")
    for number, row in enumerate(
        [
            "7,1,,1000000001,1000000001",
            "007,1.5,a,1000000002,1000000002",
            "8,2,b,1000000003,1000000004",
            "9,1,c,1,",
        ]
    ):
        api.call(
            "PUT",
            f"{run}/batches/{number}",
            data=f"id,x,note,actual,predicted\n{row}\n",
            content_type="text/csv",
        )
    finished = api.call("POST", f"{run}/finish")
    assert (finished["metrics"]["r2"], finished["dropped"]) == (0.5, 1)
    rows = api.get(f"{run}/pairs")["pairs"]
    assert [(row["id"], row["x"], row["note"]) for row in rows] == [
        ("7", 1, None),
        ("007", 1.5, "a"),
        ("8", 2, "b"),
    ]


def test_an_open_run_is_visible_but_not_ranked(api):
    api.log("other")
    run = start(api)
    api.call("POST", f"{run}/finish", expect=422)
    for number in range(2):
        api.call("PUT", f"{run}/batches/{number}", {"pairs": [{"id": "x", "actual": 1, "predicted": 2}]})
    assert "'x'" in api.call("POST", f"{run}/finish", expect=422)["detail"]
    (listed,) = api.get("/runs", where="status = 'open'")["runs"]
    assert (listed["n"], listed["batches"], listed["metrics"]) == (2, 2, {})
    api.get("/runs/parts", expect=404)
    api.compare("other", listed["id"], expect=409)
    assert len(api.get("/leaderboard")["boards"]) == len(api.get("/history")["series"]) == 1
    api.call("DELETE", run)
    api.wait_for_jobs()
    assert api.sql("SELECT count(*) FROM chunks") == [(2,)]


@pytest.mark.parametrize("rows", [('1,"1,234",1', '2,"1,5",1'), ("1,1,1", "2026-01-01,1,1")])
def test_batches_must_be_written_one_way(lite, rows):
    run = start(lite)
    for number, (row, status) in enumerate(zip(rows, (200, 422), strict=True)):
        content = f"ds,y,yhat\n{row}\n"
        lite.call("PUT", f"{run}/batches/{number}", data=content, content_type="text/csv", expect=status)


def test_a_batch_that_arrives_during_a_finish_is_not_lost(api, monkeypatch):
    run, score = start(api), Scorer.score
    api.call("PUT", f"{run}/batches/0", {"actual": [0], "predicted": [1]})

    def score_beside_a_late_batch(*arguments, **options):
        Api(api.app).call("PUT", f"{run}/batches/1", {"actual": [0], "predicted": [3]})
        return score(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Scorer, "score", score_beside_a_late_batch)
        assert api.call("POST", f"{run}/finish", expect=409)["code"] == "batch_arrived"
    assert api.call("POST", f"{run}/finish")["metrics"]["mae"] == 2


def test_the_digest_of_an_opening_is_the_one_that_earlier_releases_stored(lite):
    lite.call("POST", "/runs", {"name": "parts", "status": "open"}, headers={"Idempotency-Key": "k"})
    assert lite.sql("SELECT digest FROM request_keys") == [("5ce3892f4614056f2ee0fb32810d801d",)]


def test_text_that_looks_like_dates_in_one_batch_stays_as_it_was_written(lite):
    ids = ["2026-01-31T12:00:00Z", "2026-02-01T08:30:00+01:00", "unknown"]
    rows = [{"id": each, "day": "2026-01-31", "actual": 1, "predicted": 2} for each in ids]
    whole, run = lite.table("whole", rows), start(lite, missing="drop")
    lite.call("PUT", f"{run}/batches/0", {"pairs": [rows[0] | {"actual": None}, *rows[:2]]})
    lite.call("PUT", f"{run}/batches/1", {"pairs": rows[2:]})
    assert lite.call("POST", f"{run}/finish")["fingerprint"] == whole["fingerprint"]
    assert lite.get(f"{run}/pairs")["pairs"] == lite.get("/runs/whole/pairs")["pairs"]


def test_batches_of_text_that_must_be_typed_together_have_a_limit(lite, monkeypatch):
    monkeypatch.setattr(limits.WHOLE_RUN_ROWS, "most", 1)
    run = "/runs/" + lite.call("POST", "/runs", {"name": "text", "status": "open"})["id"]
    sent = {"data": b"y,yhat,version\n1,2,3.10\n", "content_type": "text/csv"}
    lite.call("PUT", f"{run}/batches/0", **sent)
    assert "WHOLE_RUN_ROWS" in lite.call("PUT", f"{run}/batches/1", **sent, expect=413)["detail"]
    assert lite.call("POST", f"{run}/finish")["n"] == 1
