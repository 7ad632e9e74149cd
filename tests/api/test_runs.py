import gzip
import io
from dataclasses import replace
from datetime import UTC, date, datetime

import numpy as np
import polars as pl
import pytest
from openapi_spec_validator import validate

from evalbook.metrics import registry, terms
from evalbook.metrics.scorer import Scorer
from evalbook.protocol.values import CHUNK_ROWS
from evalbook.server.app import create_app
from evalbook.services.admin.demo import add_demo
from tests.support.api import Api, parquet


def test_a_logged_run_reads_back_the_same(api):
    run = api.log(
        "ridge",
        params={"depth": 3, "seed": 2**62 + 1, "opt": {"lr": 0.1}, "none": None},
        tags={"a": "b"},
        step=7,
    )
    assert api.last.headers["Location"] == f"/api/v1/runs/{run['id']}"
    assert api.get(f"/runs/{run['id']}") == run
    assert run["params"] == {"depth": 3, "seed": 2**62 + 1, "opt": {"lr": 0.1}, "none": None}
    assert run["columns"] == {"actual": "actual", "predicted": "predicted"}
    assert run["undefined"] == {"mase": "the run has no scale column"}
    assert api.get("/projects")["projects"][0].items() >= {"name": "default", "runs": 1}.items()


def test_references(api):
    first, second, third = (api.log("ridge")["id"] for _ in range(3))
    api.call("POST", "/runs", {"name": "ridge", "status": "open"})
    api.call("PUT", "/aliases/champion", {"run": "ridge@1"})
    expected = {"ridge": third, "ridge@2": second, "ridge@previous": second, "@champion": first}
    assert {reference: api.get(f"/runs/{reference}")["id"] for reference in expected} == expected
    api.get("/runs/ridge@4", expect=404)
    api.get("/runs/ridge", project="other", expect=404)
    assert "'ridge'" in api.get("/runs/rigde", expect=404)["detail"]


def test_a_version_is_never_given_twice(api):
    api.log("ridge")
    api.call("DELETE", "/runs/ridge", expect=204)
    assert api.log("ridge")["version"] == 2
    api.log("lasso")
    assert api.call("PATCH", "/runs/lasso", {"name": "ridge"})["version"] == 3
    assert api.log("lasso")["version"] == 2


def test_an_edit_merges_and_reaches_search(api):
    api.log("ridge", params={"depth": 3, "alpha": 1}, tags={"team": "x"})
    changes = {
        "params": {"depth": 9, "alpha": None},
        "tags": {"ok": "yes"},
        "evaluated_at": "2020-01-01T01:00+01:00",
    }
    run = api.call("PATCH", "/runs/ridge", changes)
    assert (run["params"], run["tags"], run["evaluated_at"]) == (
        {"depth": 9},
        {"team": "x", "ok": "yes"},
        "2020-01-01T00:00:00Z",
    )
    assert (api.names(where="params.depth = 3"), api.names(where="params.depth = 9")) == ([], ["ridge"])
    api.call("PATCH", "/runs/ridge", {"project": "moved"})
    assert (api.names(where="mae > 0"), api.names(where="mae > 0", project="moved")) == ([], ["ridge"])
    api.call("PATCH", f"/runs/{run['id']}", {"actual": [1]}, expect=422)


def test_an_idempotency_key_stores_once(api):
    key = {"Idempotency-Key": "k"}
    run = api.log("ridge", headers=key)
    assert api.log("ridge", headers=key) == run
    api.log("ridge", predicted=[1, 2, 3], headers=key, expect=409)
    api.log("lasso", headers=key, expect=409)
    api.call("DELETE", "/runs/ridge")
    api.log("ridge", headers=key, expect=409)
    assert api.names() == []


def test_a_pinned_run_stays(api):
    api.log("ridge")
    api.call("PUT", "/aliases/champion", {"run": "ridge"})
    assert "@champion" in api.call("DELETE", "/runs/ridge", expect=409)["detail"]
    api.call("PATCH", "/runs/ridge", {"project": "other"}, expect=409)
    api.call("DELETE", "/aliases/champion")
    api.call("DELETE", "/runs/ridge", expect=204)


def test_runs_share_chunks_and_a_delete_frees_only_its_own(api):
    actual = np.arange(CHUNK_ROWS + 5.0)
    for name, shift in (("a", 0.5), ("b", 0.25)):
        api.frame(
            name, pl.DataFrame({"id": actual.astype(int), "actual": actual, "predicted": actual + shift})
        )
    assert api.sql("SELECT count(*) FROM chunks") == [(8,)]
    api.compare()
    api.call("DELETE", "/runs/a")
    assert api.get("/runs/b/metrics")["metrics"]["mae"] == 0.25
    api.call("DELETE", "/runs/b")
    api.wait_for_jobs()
    assert [api.sql(f"SELECT count(*) FROM {table}") for table in ("chunks", "results", "run_values")] == [
        [(0,)]
    ] * 3


def test_every_format_gives_one_fingerprint(lite):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(
        {
            "day": [date(2026, 1, d) for d in range(1, 21)],
            "store": ["007", "7"] * 10,
            "actual": rng.normal(size=20),
            "predicted": 0.0,
        }
    )
    roles = {"id": ["store", "day"]}
    as_text = frame.cast({"day": pl.String})
    files = [
        ("text/csv", frame.write_csv().encode()),
        ("text/csv", frame.cast({"actual": pl.Float32}).write_csv().encode()),
        ("application/gzip", gzip.compress(frame.reverse().write_csv().encode())),
        ("application/x-ndjson", frame.write_ndjson().encode()),
        ("application/vnd.apache.parquet", parquet(as_text.cast({"actual": pl.Float32}))),
        ("application/vnd.apache.parquet", parquet(frame.cast({"day": pl.Datetime("ns")}))),
        ("application/vnd.apache.arrow.file", frame.write_ipc(None, compression="zstd").getvalue()),
        ("application/vnd.apache.arrow.stream", frame.write_ipc_stream(None).getvalue()),
    ]
    runs = [lite.file(content, media_type, **roles) for media_type, content in files]
    runs.append(lite.table("file", as_text.to_dicts(), columns=roles))
    form = {"file": (io.BytesIO(files[0][1]), "pairs.csv"), "name": "file", **roles}
    runs.append(lite.call("POST", "/runs", data=form, content_type="multipart/form-data"))
    assert len({run["fingerprint"] for run in runs}) == 1
    assert {lite.compare(runs[0]["id"], run["id"])["verdict"] for run in runs} == {"tie"}


def test_labels_and_a_line_in_the_query(lite):
    run = lite.file(
        "x,y\n2,4\n3,8\n4,9\n", slope=2, intercept=1, step=3, param=["depth:3", "kind:a:b"], tags='{"a": "b"}'
    )
    assert (run["metrics"]["mse"], run["step"], run["params"], run["tags"]) == (
        2 / 3,
        3,
        {"depth": 3, "kind": "a:b"},
        {"a": "b"},
    )


def test_pairs_come_back_bit_for_bit(api):
    rng = np.random.default_rng(1)
    size = CHUNK_ROWS + 3
    frame = pl.DataFrame(
        {
            "id": np.arange(size) + 2**60,
            "actual": rng.normal(size=size) * 1e-300,
            "predicted": rng.normal(size=size),
        }
    )
    extras = {
        "text": ['a,"b"\n', None, "é"],
        "count": [1, None, 3],
        "share": [0.1, None, -0.0],
        "flag": [True, None, False],
    }
    extras |= {
        "day": [date(2026, 1, 2), None, None],
        "at": [datetime(2026, 1, 2, 3, 4, 5, 6, UTC), None, None],
    }
    frame = frame.hstack(pl.DataFrame(extras)[np.arange(size) % 3])
    api.frame("run", frame)
    assert pl.read_parquet(api.get("/runs/run/pairs", format="parquet")).equals(frame)
    assert pl.read_csv(api.get("/runs/run/pairs", format="csv"), schema=frame.schema).equals(frame)
    assert pl.read_parquet(api.get("/runs/run/pairs", format="parquet", where="count = 3")).equals(
        frame.filter(count=3)
    )
    assert api.get("/runs/run/pairs", limit=1)["pairs"][0]["at"] == "2026-01-02T03:04:05.000006Z"


def test_pairs_page_worst_first(api):
    errors = np.random.default_rng(2).integers(-9, 9, 100)
    api.table(
        "run",
        {"id": np.arange(100), "price": np.zeros(100), "pred": errors, "error": ["mine"] * 100},
        columns={"actual": "price"},
    )
    rows, cursor = [], None
    while page := api.get("/runs/run/pairs", sort="-abs_error", where="id >= 10", limit=7, cursor=cursor):
        rows += page["pairs"]
        if not (cursor := page["next"]):
            break
    assert [row["id"] for row in rows] == sorted(range(10, 100), key=lambda row: -abs(errors[row]))
    assert all(
        row["error"] == row["pred"] == -row["residual"] and row["columns.error"] == "mine" for row in rows
    )


def test_csv_keeps_formulas_as_text(lite):
    lite.table(
        "run",
        {
            "=head": ["=1+1", "@SUM(A1)", "-2+3", "-5", "\t=x", "fine"],
            "actual": [-1] * 6,
            "predicted": [0] * 6,
        },
    )
    found = pl.read_csv(lite.get("/runs/run/pairs", format="csv"))
    assert found["'=head"].to_list() == ["'=1+1", "'@SUM(A1)", "'-2+3", "-5", "'\t=x", "fine"]
    assert found["actual"][0] == -1


def test_nothing_is_computed_twice_by_any_worker(api, database_url, monkeypatch):
    api.table("a", {"x": [1, 1, 2], "actual": [4, 8, 9], "predicted": [5, 7, 9]})
    api.log("b", predicted=[5, 6, 7])
    calls = [
        ("/compare", {"a": "a", "b": "b", "by": "x"}),
        ("/runs/a/metrics", {}),
        ("/runs/a/explain", {}),
        ("/leaderboard", {}),
        ("/runs/a", {}),
    ]
    first = [api.get(path, **query) for path, query in calls]
    monkeypatch.delattr(Scorer, "score")
    other = Api(create_app(database_url, tokenless=True))
    assert [other.get(path, **query) for path, query in calls] == first
    other.database.close()


def test_no_answer_outlives_an_edit_or_a_delete(api):
    api.log("a")
    api.log("b", predicted=[5, 6, 7])
    api.log("b", predicted=[4, 8, 9])
    assert api.compare()["metrics"]["mae"]["b"] == 0
    api.get("/runs/a/explain")
    api.call("DELETE", "/runs/b")
    api.call("PATCH", "/runs/a", {"name": "renamed", "unit": "kg", "params": {"k": 1}})
    result = api.compare("renamed")
    assert (result["metrics"]["mae"]["b"], result["params"]) == (5 / 3, {"k": {"a": 1, "b": None}})
    assert result["summary"].startswith("renamed")
    assert "kg" in api.get("/runs/renamed/explain")["readings"]["mae"]


def test_a_new_or_changed_metric_reaches_old_runs(api, monkeypatch):
    api.log("a")
    api.log("b", predicted=[5, 6, 7])
    api.compare()
    monkeypatch.setitem(
        registry.BUILT_IN, "mae", replace(registry.BUILT_IN["mae"], combine=lambda m: 3 * m, version=2)
    )
    monkeypatch.setitem(
        registry.BUILT_IN, "level", registry.Metric("level", "level", "", (terms.predicted,), stored=True)
    )
    assert api.get("/runs/a")["metrics"]["level"] == 7
    assert api.names(where="mae > 4 and level = 6") == ["b"]
    assert api.compare()["metrics"]["mae"]["delta"] == pytest.approx(3)


@pytest.mark.parametrize(
    ("request_", "status", "fragment"),
    [
        ({"data": "{", "content_type": "application/json"}, 400, "not valid JSON"),
        ({"data": "[1]", "content_type": "application/json"}, 422, "object"),
        ({"data": "a", "content_type": "application/x-www-form-urlencoded"}, 415, "text/csv"),
        ({"data": "a", "content_type": "application/vnd.apache.parquet", "name": "x"}, 400, "Parquet"),
        ({"data": "actual,predicted\n1,2", "content_type": "text/csv"}, 422, "`name`"),
        ({"data": "a", "content_type": "text/csv", "nmae": "x"}, 422, "Did you mean 'name'"),
        ({"body": {"name": "x", "actuals": [1]}}, 422, "Did you mean 'actual'"),
        ({"body": {"name": "x\0", "actual": [1], "predicted": [1]}}, 422, "printable"),
        ({"body": {"name": "x", "actual": [1], "predicted": [1], "params": {"a": "\0"}}}, 422, "NUL"),
        ({"body": {"name": "x", "actual": [1], "predicted": [1], "tags": {"a": 1}}}, 422, "text"),
        ({"body": {"name": "x", "actual": [1], "predicted": [1], "step": 1.5}}, 422, "whole"),
        ({"body": {"name": "x", "actual": [1]}}, 422, "one way"),
        (
            {"body": {"name": "x", "pairs": {"actual": [1], "predicted": [1]}, "columns": {"weight": "w"}}},
            422,
            "Unknown column 'w'",
        ),
    ],
)
def test_errors_name_their_cause(lite, request_, status, fragment):
    assert fragment in lite.call("POST", "/runs", expect=status, **request_)["detail"]


def test_routing_errors_are_problems_too(lite):
    assert lite.get("/nothing", expect=404)["code"] == "not_found"
    assert lite.call("PUT", "/runs", expect=405)["code"] == "method_not_allowed"
    assert "'limit'" in lite.get("/runs", limt=3, expect=422)["detail"]


def test_the_openapi_document_is_valid_and_whole(lite):
    document = lite.http.get("/openapi.json").json
    validate(document)
    documented = sum(method != "parameters" for methods in document["paths"].values() for method in methods)
    assert documented == sum(rule.rule.startswith("/api/") for rule in lite.app.url_map.iter_rules())
    assert [each["name"] for each in lite.get("/metrics")["metrics"]] == list(registry.BUILT_IN)


def test_the_demo_is_added_once(api):
    add_demo(api.database)
    api.call("DELETE", "/runs/houses", project="demo")
    before = api.get("/runs", project="demo")
    add_demo(api.database)
    assert api.get("/runs", project="demo") == before
    assert api.compare("line-a", "line-b", project="demo")["metrics"]["mae"]["delta"] == 1


def test_a_large_test_set_with_other_actuals_is_another_test_set(lite):
    frame = pl.select(id=pl.int_range(CHUNK_ROWS + 1), actual=1.0, predicted=2.0)
    first = lite.frame("a", frame)["fingerprint"]
    assert lite.frame("b", frame.with_columns(predicted=3.0))["fingerprint"] == first
    assert lite.frame("c", frame.with_columns(actual=5.0))["fingerprint"] != first


def test_a_restore_never_answers_with_another_projects_run(api):
    theirs = api.log("theirs", project="theirs")
    restore = {name: theirs[name] for name in ("id", "version", "created_at")}
    mine = api.log("mine", project="mine", restore=restore)
    assert (mine["name"], mine["project"], mine["id"] == theirs["id"]) == ("mine", "mine", False)
