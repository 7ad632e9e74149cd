import csv
import io

import pytest

from evalbook.protocol import limits


def table(api, path, **query):
    text = api.get(path, format="csv", **query).decode()
    assert api.last.mimetype == "text/csv"
    return list(csv.DictReader(io.StringIO(text)))


def test_runs_are_whole_flat_and_safe_in_a_spreadsheet(lite):
    lite.log("=1+1", predicted=[3, 7, 8], params={"opt": {"lr": -1e-7}, "sizes": [1, 2]}, tags={"by": "@me"})
    for _ in range(52):
        lite.log("plain")
    rows = table(lite, "/runs")
    assert len(rows) == 53
    wanted = {"name": "'=1+1", "mae": "1.0", "params.opt.lr": "-1e-7", "params.sizes": "[1,2]"}
    assert rows[-1].items() >= (wanted | {"tags.by": "'@me"}).items()
    assert rows[0]["tags.by"] == ""
    assert len(table(lite, "/runs", limit=2)) == 2
    assert lite.get("/runs", format="csv", where="n = 0").startswith(b"id,project,name")
    assert len(lite.get("/runs", format="json")["runs"]) == 50


def test_boards_summaries_and_histories(lite):
    for name, error in (("a", 1), ("a", 2), ("b", 3)):
        lite.log(name, [1, 2], [1 + error, 2 + error], params={"depth": error})
    board = table(lite, "/leaderboard", baseline="b")
    assert [(row["rank"], row["name"], row["params.depth"]) for row in board] == [
        ("1", "a", "2"),
        ("2", "b", "3"),
    ]
    assert float(board[0]["skill"]) == pytest.approx(1 / 3)
    assert table(lite, "/leaderboard", group_by="name,params.depth")[0]["params.depth"] == "1"
    assert [(row["name"], row["mean"]) for row in table(lite, "/summary")] == [("a", "1.5"), ("b", "3.0")]
    assert [row["value"] for row in table(lite, "/history")] == ["1.0", "2.0", "3.0"]
    assert table(lite, "/history", every="day").pop().keys() >= {"period", "low", "high"}


def test_slices_of_a_run_and_of_a_comparison(lite):
    count = limits.SLICES_PAGE.most + 1
    for name, error in (("a", 1), ("b", 3)):
        pairs = {"actual": [0] * count, "predicted": [error] * count, "shop": [f"s{i}" for i in range(count)]}
        lite.call("POST", "/runs", {"name": name, "pairs": pairs})
    rows = table(lite, "/runs/a/metrics", by="shop", metrics="mae")
    assert len({row["shop"] for row in rows}) == count
    assert rows[0] == {"where": "shop = 's0'", "shop": "s0", "n": "1", "mae": "1.0"}
    assert table(lite, "/compare", a="a", b="b", by="shop", limit=1)[0]["rmse.delta"] == "2.0"
    assert "Add `by`" in lite.get("/runs/a/metrics", format="csv", expect=422)["detail"]


def test_openapi_offers_csv(lite):
    paths = lite.http.get("/openapi.json").json["paths"]
    for path in ("runs", "leaderboard", "summary", "history", "compare", "runs/{run}/metrics"):
        route = paths[f"/api/v1/{path}"]["get"]
        assert "text/csv" in route["responses"]["200"]["content"]
        assert "csv" in next(p for p in route["parameters"] if p["name"] == "format")["schema"]["enum"]
