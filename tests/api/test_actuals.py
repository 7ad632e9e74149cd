"""Actuals that come before or after their predictions, or are corrected."""

import io

import numpy as np
import polars as pl
import pytest

from evalbook.protocol.values import CHUNK_ROWS
from evalbook.services.actuals import index
from evalbook.services.admin import access, checkup
from evalbook.services.caller import Caller
from evalbook.services.stored_columns import StoredColumns
from evalbook.store import runs
from tests.support.api import Api, parquet


def waiting(api, name="eta", ids=(1, 2, 3), predicted=(30, 12, 45), expect=None, more=None, **labels):
    labels = {"dataset": "deliveries", "actuals": "dataset", **labels}
    return api.table(name, {"id": ids, "predicted": predicted, **(more or {})}, expect=expect, **labels)


def post(api, ids, actual, expect=None, headers=None, more=None, **said):
    body = {"dataset": "deliveries", "pairs": {"id": ids, "actual": actual, **(more or {})}, **said}
    return api.call("POST", "/actuals", body, expect=expect, headers=headers)


def counts(reply):
    return [reply[name] for name in ("added", "changed", "unchanged", "unmatched", "runs")]


def state(run):
    return run["n"], run["pending"], run["revision"], run["metrics"]["mae"]


def test_a_run_waits_for_its_actuals(api):
    run = waiting(api)
    assert (run["status"], *state(run)) == ("finished", 0, 3, 1, None)
    assert run["undefined"]["mae"] == "no actuals have arrived yet"
    assert counts(post(api, [1, 2], [28, 15])) == [2, 0, 0, 0, 1]
    assert state(api.get("/runs/eta")) == (2, 1, 2, 2.5)
    assert api.names(where="pending = 1 and revision = 2 and mae < 3") == ["eta"]
    for route in ("metrics", "explain"):
        reply = api.get(f"/runs/eta/{route}")
        assert (reply["n"], reply["pending"], reply["metrics"]["mae"]) == (2, 1, 2.5)
    assert [row["actual"] for row in api.get("/runs/eta/pairs")["pairs"]] == [28, 15, None]
    assert counts(post(api, [2, 3, 4], [15, 41, 0])) == [1, 0, 1, 1, 1]
    assert state(api.get("/runs/eta")) == (3, 0, 3, pytest.approx(3))
    assert state(api.get("/runs/eta", revision=2)) == (2, 1, 2, 2.5)
    assert api.get("/runs/eta/metrics", revision=2)["metrics"]["mae"] == 2.5
    assert [row["actual"] for row in api.get("/runs/eta/pairs", revision=1)["pairs"]] == [None] * 3
    assert api.get("/runs/eta", revision=4, expect=404)["code"] == "revision_not_found"


def own(api, name, actual=(28, 15, 40), more=None, **labels):
    pairs = {"id": [1, 2, 3], "actual": actual, "predicted": [30, 12, 45], **(more or {})}
    return api.table(name, pairs, **{"dataset": "deliveries", **labels})


def actuals(api, run, **query):
    return [row["actual"] for row in api.get(f"/runs/{run}/pairs", **query)["pairs"]]


def undo(api, reply, expect=None):
    return api.call("DELETE", f"/actuals/{reply['id']}", expect=expect)


def post_frame(api, frame, **query):
    return api.call("POST", "/actuals", data=parquet(frame), content_type="application/octet-stream", **query)


@pytest.mark.parametrize("arrived", [[], [2]])
def test_every_route_and_page_of_one_run_works_while_it_waits(lite, arrived):
    more = {"city": ["a", "b", "a"], "ds": ["2026-01-01", "2026-01-02", "2026-01-03"], "q": [1, 2, 3]}
    run = waiting(lite, more=more, columns={"quantiles": {"0.1": "q"}})
    if arrived:
        post(lite, arrived, [15])
    n = len(arrived)
    for plot, x in [(plot, x) for plot in ("scatter", "histogram", "trend") for x in (None, "city", "ds")]:
        assert lite.get(f"/runs/eta/plots/{plot}", x=x, where="predicted > 0")["n"] == n
    sliced = lite.get("/runs/eta/metrics", by="city")
    assert (len(sliced["slices"]), sliced["pending"], sliced["metrics"]["mae"]) == (
        n,
        3 - n,
        3 if n else None,
    )
    assert lite.get("/runs/eta/metrics", by="cty", expect=422)["code"] == "unknown_column"
    assert lite.get("/runs/eta/explain", where="city = 'b'")["n"] == n
    assert len(actuals(lite, "eta", sort="-abs_error")) == n
    assert len(actuals(lite, "eta", sort="-predicted", where="city = 'a'")) == 2
    assert len(lite.get("/runs/eta/columns")["columns"]) == 6
    for format, read in (("csv", pl.read_csv), ("parquet", pl.read_parquet)):
        assert read(io.BytesIO(lite.get("/runs/eta/pairs", format=format)))["actual"].null_count() == 3 - n
    for page in (f"/runs/{run['id']}", f"/runs/{run['id']}?by=city", "/runs"):
        assert lite.http.get(page, follow_redirects=True).status_code == 200
    assert checkup.check(lite.database).problems == []


def test_a_waiting_run_needs_ids_a_dataset_and_predictions(lite):
    pairs = {"predicted": [1, 2]}
    assert lite.table("a", pairs, dataset="d", actuals="dataset", expect=422)["code"] == "missing_column"
    assert waiting(lite, dataset=None, expect=422)["code"] == "missing_dataset"
    assert waiting(lite, ids=[1, 1, 2], expect=422)["code"] == "duplicate_id"
    assert waiting(lite, predicted=[1, None, 2], expect=422)["code"] == "missing_value"
    assert waiting(lite, more={"sample_weight": [0, 0, 0]}, expect=422)["code"] == "invalid_weight"
    assert lite.names() == []


def test_only_a_column_called_actual_is_taken_unasked(lite):
    assert state(waiting(lite, more={"y": [1, 2, 3]}))[:2] == (0, 3)
    assert state(waiting(lite, more={"actual": [28, None, None]})) == (1, 2, 1, 2)
    assert state(waiting(lite, more={"y": [28, None, 45]}, columns={"actual": "y"})) == (2, 1, 1, 1)


def test_rows_of_no_weight_may_arrive_first(lite):
    waiting(lite, more={"sample_weight": [0, 1, 1]})
    post(lite, [1], [28])
    assert state(lite.get("/runs/eta")) == (1, 2, 2, None)
    assert lite.get("/runs/eta/metrics")["metrics"]["mae"] is None
    assert lite.get("/runs/eta/explain")["metrics"]["mae"] is None


def test_files_previews_and_batches(api):
    csv = {"content_type": "text/csv", "dataset": "deliveries"}
    seen = api.call(
        "POST", "/preview", data=b"id,forecast\na,1\nb,2\n", content_type="text/csv", actuals="dataset"
    )
    assert (seen["n"], seen["pending"], seen["problem"]) == (0, 2, None)
    assert counts(api.call("POST", "/actuals", data=b"id;observed\nc;3,5\n", decimal="comma", **csv))[3] == 1
    api.file(
        "order,forecast\na,1\nb,2\nc,3\n", name="whole", id="order", actuals="dataset", dataset="deliveries"
    )
    run = api.call(
        "POST", "/runs", {"name": "parts", "status": "open", "dataset": "deliveries", "actuals": "dataset"}
    )
    for number, text in enumerate([b"id,forecast\na,1\n", b"id,forecast\nb,2\nc,3\n"]):
        api.call("PUT", f"/runs/{run['id']}/batches/{number}", data=text, content_type="text/csv")
    assert counts(api.call("POST", "/actuals", data=b"order,y_true\nb,4\n", **csv)) == [1, 0, 0, 0, 1]
    finished = api.call("POST", f"/runs/{run['id']}/finish", {})
    assert state(finished) == (2, 1, 1, 1.25)
    assert finished["fingerprint"] == api.get("/runs/whole")["fingerprint"]


def test_rows_that_have_actuals_are_the_same_test_set_as_a_run_of_those_alone(lite):
    rng = np.random.default_rng(0)
    size = 2 * CHUNK_ROWS + 9
    table = pl.DataFrame(
        {"id": rng.permutation(size), "actual": rng.random(size), "predicted": rng.random(size), "kind": "a"}
    )
    known = table.filter(pl.col("id") % 5 > 0)
    lite.frame("a", table.drop("actual"), dataset="d", actuals="dataset")
    post_frame(lite, known.select("id", "actual").sort("id"), dataset="d")
    plain, late = lite.frame("b", known), lite.get("/runs/a")
    assert (late["fingerprint"], late["metrics"]) == (plain["fingerprint"], plain["metrics"])
    assert lite.compare()["n"] == len(known)
    with lite.database.read() as connection:
        run = runs.by_id(connection, late["id"])
    assert pl.concat(StoredColumns(lite.database, run).frames()).select(known.columns).equals(known)
    assert StoredColumns.with_pending(lite.database, run).series("actual").null_count() == run.pending
    post_frame(lite, table.select("id", "actual"), dataset="d")
    assert StoredColumns(lite.database, run).n == len(known)  # A reader keeps the revision that it found.
    assert StoredColumns.by_seq(lite.database, run.seq, run.content).n == len(known)


def test_another_value_needs_correct_and_then_reaches_every_run(api):
    first = own(api, "own")
    own(api, "elsewhere", dataset="other")
    waiting(api)
    api.call("PUT", "/aliases/champion", {"run": "own"})
    post(api, [1, 2, 3], [28, 15, 40])
    assert api.get("/runs/own/metrics")["metrics"]["mae"] == pytest.approx(10 / 3)
    assert post(api, [3], [45], expect=409)["code"] == "actual_conflict"
    assert counts(post(api, [3], [45], correct=True, dry_run=True)) == [0, 1, 0, 0, 2]
    assert len(api.get("/actuals")["posts"]) == 1
    assert actuals(api, "own") == [28, 15, 40]
    fix = post(api, [2, 3], [15, 45], correct=True)
    assert counts(fix) == [0, 1, 1, 0, 2]
    now = api.get("/runs/@champion")
    assert (now["id"], now["version"], now["revision"]) == (first["id"], 1, 2)
    assert api.get("/runs/own/metrics")["metrics"]["mae"] == pytest.approx(5 / 3)
    assert api.get("/runs/own", revision=1) == first
    assert actuals(api, "elsewhere") == [28, 15, 40]

    late = own(api, "late")
    assert "1 superseded actual" in late["notes"][0]
    assert (late["fingerprint"], late["revision"]) == (now["fingerprint"], 1)
    assert "notes" not in own(api, "fixed", [28, 15, 45])
    assert state(waiting(api, "challenger"))[:3] == (3, 0, 1)

    assert undo(api, api.get("/actuals", dataset="deliveries")["posts"][1], 409)["code"] == "not_latest"
    undo(api, fix)
    for name in ("own", "eta", "late", "challenger"):
        assert actuals(api, name) == [28, 15, 40]
    assert actuals(api, "fixed") == [28, 15, 45]
    assert api.get("/runs/own")["revision"] == 3
    assert undo(api, fix, 404)["code"] == "post_not_found"
    api.wait_for_jobs()
    assert actuals(api, "own", revision=2) == [28, 15, 45]
    assert checkup.check(api.database).problems == []


def test_unmatched_actuals_are_kept_and_can_be_corrected(lite):
    assert counts(post(lite, ["1", "2"], [28, 14])) == [0, 0, 0, 2, 0]
    assert "an earlier post" in post(lite, [2], [15], expect=409)["detail"]
    post(lite, [2], [15], correct=True)
    assert state(waiting(lite)) == (2, 1, 1, 2.5)
    assert actuals(lite, "eta", revision=0) == [None] * 3


def test_a_float32_copy_is_no_other_value(lite):
    frame = pl.DataFrame({"id": [1], "actual": pl.Series([0.1], dtype=pl.Float32), "predicted": [1.0]})
    lite.frame("narrow", frame, dataset="deliveries")
    assert counts(post(lite, [1], [0.1])) == [0, 0, 1, 0, 0]


def test_an_id_must_name_one_row(lite):
    waiting(lite, "monday", more={"ds": ["2026-01-05"] * 3})
    waiting(lite, "tuesday", more={"ds": ["2026-01-06"] * 3})
    refusal = post(lite, [1], [5], expect=409)
    assert (refusal["code"], "on=id&on=ds" in refusal["detail"]) == ("ambiguous_id", True)
    post(lite, [1], [5], more={"ds": ["2026-01-06"]}, on=["id", "ds"])
    assert (actuals(lite, "monday")[0], actuals(lite, "tuesday")[0]) == (None, 5)

    for split in ("val", "test"):
        waiting(lite, split, dataset="splits", split=split)
    assert "split=" in post(lite, [1], [5], dataset="splits", expect=409)["detail"]
    assert post(lite, [1], [5], dataset="splits", split="validation")["runs"] == 1
    assert post(lite, [1], [6], dataset="splits", split="test")["runs"] == 1
    assert (actuals(lite, "val")[0], actuals(lite, "test")[0]) == (5, 6)

    own(lite, "a", dataset="reused")
    own(lite, "b", [1, 2, 3], dataset="reused")
    assert post(lite, [1], [5], dataset="reused", correct=True, expect=409)["code"] == "ambiguous_id"


def test_a_later_run_does_not_take_the_actuals_of_another_day(lite):
    post(lite, [1, 2, 3], [5, 6, 7])
    assert waiting(lite, more={"ds": ["2026-01-05"] * 3})["n"] == 3
    tuesday = waiting(lite, more={"ds": ["2026-01-06"] * 3})
    assert (tuesday["n"], "different times" in tuesday["notes"][0]) == (0, True)


def test_a_backtest_matches_on_series_and_time(lite):
    days = ["2026-01-02", "2026-01-03", "2026-01-03"]
    pairs = {"unique_id": ["s"] * 3, "ds": days, "cutoff": [1, 1, 2], "predicted": [1, 2, 3]}
    said = {"dataset": "d", "actuals": "dataset", "columns": {"id": ["unique_id", "cutoff", "ds"]}}
    lite.table("before", pairs, **said)
    file = {"data": b"ds,unique_id,y\n2026-01-03,s,9\n", "content_type": "text/csv", "dataset": "d"}
    assert "`on`" in lite.call("POST", "/actuals", expect=422, **file)["detail"]
    assert counts(lite.call("POST", "/actuals", on=["unique_id", "ds"], **file)) == [1, 0, 0, 0, 1]
    lite.table("after", pairs, **said)
    assert actuals(lite, "before") == actuals(lite, "after") == [None, 9, 9]


def test_outputs_are_matched_too(lite):
    waiting(lite, ids=[1, 1, 2], more={"target": ["a", "b", "a"]}, columns={"output": "target"})
    assert post(lite, [1], [5], expect=422)["code"] == "missing_column"
    assert post(lite, [1], [5], on=["id"], expect=409)["code"] == "ambiguous_id"
    post(lite, [1], [5], more={"target": ["b"]})
    assert actuals(lite, "eta") == [None, 5, None]


def test_bad_posts_store_nothing(lite):
    waiting(lite)
    assert post(lite, [1, 1], [2, 3], expect=422)["code"] == "duplicate_id"
    assert post(lite, [1, 2], [2, None], expect=422)["code"] == "missing_value"
    assert post(lite, [1, None], [2, 3], expect=422)["code"] == "missing_value"
    assert post(lite, [1], ["soon"], expect=422)["code"] == "invalid_number"
    assert post(lite, [], [], expect=422)["code"] == "empty"
    assert post(lite, [1], [2], dataset="", expect=422)["code"] == "invalid_field"
    assert lite.get("/actuals")["posts"] == []
    assert counts(post(lite, [1, 1, 2], [2, 2, None], missing="drop")) == [1, 0, 0, 0, 1]


def test_a_repeat_gives_the_first_reply(api):
    waiting(api)
    key = {"Idempotency-Key": "k"}
    post(api, [1], [28], headers=key, dry_run=True)
    first = post(api, [1], [28], headers=key)
    assert post(api, [1], [28], headers=key) == first
    assert post(api, [2], [15], headers=key, expect=409)["code"] == "idempotency_conflict"
    undo(api, first)
    assert post(api, [1], [28], headers=key, expect=409)["code"] == "post_undone"


def test_posts_are_listed_by_page_and_stay_in_their_project(lite):
    ids = [post(lite, [number], [1])["id"] for number in range(3)]
    page = lite.get("/actuals", limit=2)
    rest = lite.get("/actuals", cursor=page["next"])
    assert [each["id"] for each in page["posts"] + rest["posts"]] == ids[::-1]
    assert lite.get(f"/actuals/{ids[0]}/pairs") == b"id,actual,previous\n0,1.0,\n"
    assert waiting(lite, project="other")["n"] == 0
    stranger = Api(lite.app, access.create_token(Caller(lite.database), "t", "write", "other").secret)
    assert stranger.get("/actuals")["posts"] == []
    undo(stranger, {"id": ids[-1]}, 404)


def test_a_moved_run_keeps_its_actuals_and_takes_those_of_its_new_dataset(api):
    waiting(api)
    first = post(api, [1], [28])
    post(api, [2], [15], dataset="new")
    assert api.call("PATCH", "/runs/eta", {"dataset": None}, expect=422)["code"] == "missing_dataset"
    assert state(api.call("PATCH", "/runs/eta", {"dataset": "new"})) == (2, 1, 3, 2.5)
    undo(api, first)
    assert post(api, [3], [1])["runs"] == 0
    undo(api, api.get("/actuals", dataset="new")["posts"][0])
    assert actuals(api, "eta") == [28, None, None]


def test_a_fix_under_forty_runs_stores_each_changed_chunk_once_and_all_is_freed_in_the_end(lite):
    rng = np.random.default_rng(1)
    table = pl.DataFrame({"id": range(CHUNK_ROWS + 100), "actual": rng.random(CHUNK_ROWS + 100)})
    for number in range(40):
        lite.frame("m", table.with_columns(predicted=pl.lit(number / 2)), dataset="deliveries")
    size = "SELECT sum(length(data)) FROM (SELECT data FROM chunks UNION ALL SELECT row_keys FROM row_pages)"
    [(before,)] = lite.sql(size)
    fix = post(lite, list(range(30)), [2] * 30, correct=True)
    assert counts(fix) == [0, 30, 0, 0, 40]
    assert 0 < lite.sql(size)[0][0] - before - 8 * CHUNK_ROWS < 1500
    undo(lite, fix)
    for version in range(1, 41):
        lite.call("DELETE", f"/runs/m@{version}")
    lite.wait_for_jobs()
    assert lite.sql(size) == [(None,)]


def test_check_finds_damage_to_revisions_posts_and_the_index(lite):
    waiting(lite)
    post(lite, [1], [28])
    post(lite, [9], [1], dataset="unmatched")
    lite.sql("UPDATE row_pages SET row_keys = x'00'")
    assert "index of the ids" in checkup.check(lite.database).problems[0]
    assert checkup.check(lite.database, repair=True).repaired
    assert checkup.check(lite.database).problems == []
    lite.sql("UPDATE revisions SET n = 2")
    lite.sql("UPDATE chunks SET data = x'00' WHERE hash NOT IN (SELECT hash FROM run_chunks)")
    problems = " ".join(checkup.check(lite.database).problems)
    assert "revision 1 does not match" in problems
    assert "of actuals to 'unmatched'" in problems


def test_a_post_reaches_its_runs_when_there_is_no_time_to_index_the_others(lite, monkeypatch):
    monkeypatch.setattr(index, "CATCH_UP_SECONDS", 0)
    for day in range(4):
        lite.table(f"day{day}", {"id": [day], "actual": [1], "predicted": [1]}, dataset="deliveries")
    assert counts(post(lite, [2], [5], correct=True)) == [0, 1, 0, 0, 1]
    assert post(lite, [3], [5], expect=409)["code"] == "actual_conflict"
    lite.wait_for_jobs()
    assert lite.sql("SELECT count(*) FROM runs WHERE indexed") == [(4,)]


def test_scoring_an_old_revision_again_leaves_the_latest_alone(lite):
    own(lite, "own")
    post(lite, [3], [45], correct=True)
    lite.sql("UPDATE revisions SET scored_with = 'older'")
    assert lite.get("/runs/own", revision=1)["metrics"]["mae"] == pytest.approx(10 / 3)
    assert state(lite.get("/runs/own")) == (3, 0, 2, pytest.approx(5 / 3))


def test_ids_that_lost_their_leading_zeros_are_pointed_out(api):
    waiting(api, ids=["007", "008", "100"])
    reply = post(api, [7, 8, 100], [1, 2, 3], dry_run=True)
    assert (reply["added"], reply["unmatched"]) == (1, 2)
    assert "leading zeros, such as '007'" in reply["notes"][0]
    assert "notes" not in post(api, [100], [3], dry_run=True)
    assert "notes" not in post(api, ["007", "009"], [1, 2], dry_run=True)
    waiting(api, ids=["a", "0", "10"], dataset="other")
    assert "notes" not in post(api, [7], [1], dataset="other")


def test_a_mistyped_dataset_is_named_as_a_cause_of_unknown_ids(api):
    api.table(
        "eta", {"order": [1], "predicted": [3]}, dataset="d", actuals="dataset", columns={"id": "order"}
    )
    body = {"dataset": "e", "pairs": {"order": [1], "actual": [2]}}
    assert "No run with ids is on this dataset" in api.call("POST", "/actuals", body, expect=422)["detail"]
    assert api.call("POST", "/actuals", body | {"dataset": "d"})["added"] == 1


def test_a_comparison_of_a_waiting_day_points_to_the_whole_model(api):
    waiting(api, ids=(4, 5, 6))
    waiting(api)
    waiting(api, "shadow")
    assert "'eta@2' is a single run; 'eta@all' has" in api.compare("eta", "shadow", expect=409)["detail"]
    assert "single run" not in api.compare("shadow", "eta@1", expect=409)["detail"]
