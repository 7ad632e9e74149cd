"""Boards, summaries, histories and watches of rows that are combined, against pandas."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx  # noqa: PT013

from evalbook.protocol import tables

DAILY = ["store", "ds"]
ROLES = ("weight", "output")


def sales(seed=0, days=21):
    dates = pd.date_range("2026-01-05", periods=days)  # A Monday.
    rows = pd.MultiIndex.from_product([dates, ["x", "y", "z"], range(4)], names=["ds", "store", "item"])
    rows = rows.to_frame(index=False)
    rows["actual"] = np.random.default_rng(99).integers(20, 60, len(rows)) * 1.0
    return rows.assign(predicted=rows.actual + np.random.default_rng(seed).normal(0, 3, len(rows)))


def log(api, name, rows, **labels):
    pairs = rows.assign(ds=rows.ds.dt.strftime("%Y-%m-%d")).astype(object).where(rows.notna(), None)
    roles = {"id": ["ds", "store", "item"], "time": "ds"} | ({"weight": "weight"} if "weight" in rows else {})
    api.table(name, pairs.to_dict("list"), columns=roles, **labels)


def errors(rows, by):
    """Of each total. It is NaN if the total is pending."""
    return (rows.predicted - rows.actual).groupby([rows[name] for name in by]).sum(skipna=False)


def mae(rows, by=DAILY):
    return errors(rows, by).abs().mean()


def weeks(rows):
    return [week for _, week in rows.groupby(rows.ds.dt.to_period("W"))]


def points(api, **query):
    return api.get("/history", metric="mae", **query)["series"][0]["points"]


def test_series_count_by_their_weights_on_every_route(lite):
    rows = sales().assign(weight=lambda rows: rows.item + 1 + 9.0 * (rows.store == "x"))
    log(lite, "a", rows)

    def weighted(rows):
        stores = [own for _, own in rows.groupby("store")]
        each = [np.average((own.predicted - own.actual) ** 2, weights=own.weight) ** 0.5 for own in stores]
        return approx(np.average(each, weights=[own.weight.mean() for own in stores]))

    asked, expected = {"average_by": "store"}, weighted(rows)
    assert lite.get("/runs/a/metrics", **asked)["metrics"]["rmse"] == expected
    for more in ({}, {"rows": "shared"}, {"entries": "models"}, {"group_by": "name"}):
        assert lite.get("/leaderboard", **asked, **more)["boards"][0]["entries"][0]["value"] == expected
    assert lite.get("/summary", **asked)["groups"][0]["pooled"] == expected
    assert lite.get("/history", **asked)["series"][0]["points"][0]["value"] == expected
    by_week = lite.get("/history", every="week", **asked)["series"][0]["points"]
    assert [point["value"] for point in by_week] == [*map(weighted, weeks(rows))]


@pytest.mark.parametrize("more", [{}, {"rows": "shared"}, {"entries": "models"}, {"group_by": "name"}])
def test_a_board_ranks_by_the_totals(lite, more):
    noisy, biased = sales(), sales().assign(predicted=lambda rows: rows.actual + 2)
    log(lite, "noisy", noisy)
    log(lite, "biased", biased)
    assert lite.get("/leaderboard", metric="mae", **more)["boards"][0]["entries"][0]["value"] == approx(2)
    asked = {"metric": "mae", "sum_by": DAILY, "baseline": "biased", "by": "store"} | more
    board = lite.get("/leaderboard", **asked)["boards"][0]
    first, second = board["entries"]
    assert board["n"] == 63
    assert (first["value"], second["value"]) == (approx(mae(noisy)), approx(8))
    assert first["skill"] == approx(1 - mae(noisy) / 8)
    compared = lite.get("/compare", a="noisy", b="biased", metric="mae", sum_by=DAILY)
    assert second["p_value"] == approx(compared["metrics"]["mae"]["p_value"])
    stores = [(21, approx(mae(own))) for _, own in noisy.groupby("store")]
    assert [(each["n"], each["metrics"]["mae"]) for each in first["slices"]] == stores


def test_a_total_takes_its_rows_from_several_runs(lite):
    rows = sales()
    for _, own in rows.groupby("store"):
        log(lite, "a", own)
    asked, expected = {"metric": "mae", "sum_by": "ds"}, approx(mae(rows, ["ds"]))
    assert lite.get("/runs/a@all/metrics", sum_by="ds")["metrics"]["mae"] == expected
    assert lite.get("/leaderboard", entries="models", **asked)["boards"][0]["entries"][0]["value"] == expected
    assert lite.get("/summary", **asked)["groups"][0]["pooled"] == expected
    assert [each["value"] for each in points(lite, sum_by="ds")] == [
        approx(mae(own, ["ds"])) for _, own in rows.groupby("store")
    ]
    assert [(each["n"], each["value"]) for each in points(lite, sum_by="ds", every="week")] == [
        (7, approx(mae(week, ["ds"]))) for week in weeks(rows)
    ]


@pytest.mark.parametrize(
    "more", [{"entries": "models"}, {"group_by": "name"}, {"group_by": "name", "rows": "shared"}]
)
def test_a_run_that_has_no_actuals_yet_holds_its_totals_back(lite, more):
    rows = sales()
    rows.loc[(rows.item == 0) & (rows.ds > "2026-01-20"), "actual"] = None
    doubled = rows.assign(predicted=rows.predicted * 2)
    for name, each in (("a", rows), ("b", doubled)):
        for _, own in each.groupby(each.actual.isna()):
            log(lite, name, own, actuals="dataset", dataset="d")
    asked, expected = {"metric": "mae", "sum_by": DAILY}, (48, 15, approx(mae(rows)))
    whole = lite.get("/runs/a@all/metrics", sum_by=DAILY)
    assert (whole["n"], whole["pending"], whole["metrics"]["mae"]) == expected
    group = lite.get("/summary", **asked)["groups"][0]
    assert (group["n"], group["pending"], group["pooled"]) == expected
    board = lite.get("/leaderboard", baseline="b", by="store", **asked, **more)["boards"][0]
    first = board["entries"][0]
    assert (board["n"], first["pending"], first["value"]) == expected
    assert first["skill"] == approx(1 - mae(rows) / mae(doubled))
    assert [each["n"] for each in first["slices"]] == [16] * 3
    assert [(each["n"], each["pending"]) for each in points(lite, sum_by=DAILY)] == [(63, 0), (0, 15)]


def test_a_period_is_scored_as_the_same_rows_of_the_whole_model_are(lite):
    log(lite, "a", sales(seed=1))
    log(lite, "a", sales().query("item > 1 and ds > '2026-01-08'"))  # It replaces some rows.
    for by in (DAILY, "ds"):
        found = points(lite, sum_by=by, every="week")[0]
        whole = lite.get("/runs/a@all/metrics", sum_by=by, where="ds < '2026-01-12'")
        assert (found["n"], found["value"]) == (whole["n"], approx(whole["metrics"]["mae"]))
        assert found["interval"][0] < found["value"] < found["interval"][1]


def test_a_period_that_is_cut_short_does_not_decide_though_it_has_all_its_totals(lite):
    log(lite, "a", sales(days=23))
    found = points(lite, sum_by="store", every="week")
    assert [(each["n"], each["decides"]) for each in found] == [(3, True)] * 3 + [(3, False)]


@pytest.mark.parametrize("by", [DAILY, ["store"]])
@pytest.mark.parametrize("run_for_each", ["ds", "item", None])
def test_a_period_has_the_totals_of_its_own_rows(lite, by, run_for_each):
    rows = sales(days=14)
    rows.loc[len(rows) - 1, "actual"] = None
    for _, own in rows.groupby(run_for_each or np.zeros(len(rows))):
        log(lite, "a", own, **({"actuals": "dataset", "dataset": "d"} if own.actual.hasnans else {}))

    def expected(rows):
        each = [errors(week, by) for week in weeks(rows)]
        return [
            (own.count(), own.isna().sum(), approx(own.abs().mean()) if own.count() else None) for own in each
        ]

    def found(points):
        return [(each["n"], each["pending"], each["value"]) for each in points]

    assert found(points(lite, sum_by=by, every="week")) == expected(rows)
    assert found(points(lite, sum_by=by, every="week", where="item < 3")) == expected(rows[rows.item < 3])
    series = lite.get("/history", metric="mae", sum_by=by, every="week", by="store")["series"]
    assert [found(each["points"]) for each in series] == [expected(own) for _, own in rows.groupby("store")]


@pytest.mark.parametrize("every", ["day", None])
def test_a_bias_that_only_the_totals_show_is_found_and_watched(lite, every):
    rows = sales(days=28)
    error = rows.predicted - rows.actual
    centred = error - error.groupby([rows.ds, rows.store]).transform("mean") * 0.8
    rows["predicted"] = rows.actual + centred.where(rows.ds < "2026-01-26", centred.abs())
    for day, own in rows.groupby("ds") if not every else [(rows.ds.max(), rows)]:
        log(lite, "a", own, evaluated_at=day.isoformat() + "Z")
    asked = {"metric": "mae"} | ({"every": every} if every else {})
    assert lite.get("/history", **asked)["series"][0]["degraded"] is None
    degraded = lite.get("/history", sum_by=DAILY, **asked)["series"][0]["degraded"]
    assert (degraded["since"][:10], degraded["cause"]) == ("2026-01-26", "bias")
    assert degraded["after"] == approx(mae(rows[rows.ds >= "2026-01-26"]))
    for more, state in (({"sum_by": DAILY}, "firing"), ({}, "ok")):
        lite.call("PUT", "/watches/w", asked | more | ({"stale_after": "never"} if every else {}))
        watch = lite.get("/watches/w")
        assert (watch["state"], watch["sum_by"]) == (state, more.get("sum_by"))


def test_the_table_of_watches_names_the_columns(lite):
    lite.call("PUT", "/watches/w", {"sum_by": DAILY})
    (row,) = tables.WATCHES.rows(lite.get("/watches"), {})
    assert row["sum_by"] == "store, ds"


def test_a_column_that_does_not_suit_is_refused(lite):
    log(lite, "a", sales())
    routes = [("/leaderboard", {}), ("/leaderboard", {"entries": "models"}), ("/summary", {})]
    for route, more in [*routes, ("/history", {}), ("/history", {"every": "week"})]:
        assert "'store'" in lite.get(route, sum_by="stor", expect=422, **more)["detail"]
        assert "labels" in lite.get(route, sum_by="actual", expect=422, **more)["detail"]


def test_the_pages_say_that_they_count_totals(lite):
    log(lite, "a", sales())
    assert "63 totals" in lite.http.get("/leaderboard?sum_by=store&sum_by=ds").text
    page = lite.http.get("/history?name=a&every=week&sum_by=store&sum_by=ds").text
    assert "totals by store and ds" in page
    assert ">Totals<" in page


def test_totals_that_cannot_be_added_say_why(lite):
    rows = sales(days=7)
    for stores in ("x", "y", "yz"):
        log(lite, "a", rows[rows.store.isin([*stores])], replace=False)
    asked = {"metric": "mae", "sum_by": "ds"}
    why = lite.get("/runs/a@all/metrics", sum_by="ds", expect=409)["detail"]
    assert lite.get("/history", every="week", expect=409, **asked)["detail"] == why
    # Shared rows are matched one by one, so there the second y is a repeat of the first.
    (entry,) = lite.get("/leaderboard", entries="models", **asked)["boards"][0]["entries"]
    assert entry["value"] == approx(mae(rows, ["ds"]))
    asked["group_by"] = "name"
    (group,) = lite.get("/summary", **asked)["groups"]
    assert (group["pooled"], group["reason"]) == (None, why)
    (entry,) = lite.get("/leaderboard", **asked)["boards"][0]["entries"]
    assert (entry["value"], entry["reason"]) == (None, group["reason"])
    for route in ("/summary", "/leaderboard"):
        assert b"more often than others" in lite.get(route, format="csv", **asked)
    for page in ("/sweep", "/leaderboard"):
        assert "more often than others" in lite.http.get(page, query_string=asked).text


def everywhere(api, **asked):
    """The count and the MAE of model a on each route. All its rows are in one week."""
    whole, asked = api.get("/runs/a@all/metrics", **asked), asked | {"metric": "mae"}
    found = [(whole["n"], whole["metrics"]["mae"])]
    for more in ({"entries": "models"}, {"group_by": "name"}, {"group_by": "name", "rows": "shared"}):
        (board,) = api.get("/leaderboard", **asked, **more)["boards"]
        found.append((board["n"], board["entries"][0]["value"]))
    found += [(each["n"], each["pooled"]) for each in api.get("/summary", **asked)["groups"]]
    (series,) = api.get("/history", every="week", **asked)["series"]
    return found + [(each["n"], each["value"]) for each in series["points"]]


@pytest.mark.parametrize("column", ["weight", "fold", "cutoff", "output"])
def test_every_route_weighs_totals_and_keeps_folds_and_outputs_apart(lite, column):
    rows = sales(days=7).assign(**{column: lambda rows: 1 + rows.item // 3 + 2 * (rows.ds.dt.day % 2)})
    roles = {"id": ["ds", "store", "item"], "time": "ds"} | ({column: column} if column in ROLES else {})
    for _, own in rows.groupby("store"):
        lite.table("a", own.assign(ds=own.ds.dt.strftime("%Y-%m-%d")).to_dict("list"), columns=roles)
    if column == "weight":
        expected = 7, np.average(errors(rows, ["ds"]).abs(), weights=rows.groupby("ds").weight.mean())
    elif column == "output":
        expected = 14, np.mean([mae(own, ["ds"]) for _, own in rows.groupby("output")])
    else:
        expected = 14, mae(rows, ["ds", column])
    assert everywhere(lite, sum_by="ds") == [approx(expected)] * 6


def test_a_param_called_fold_does_not_split_totals(lite):
    rows = sales(days=7)
    for fold, own in rows.groupby("item"):
        log(lite, "a", own, params={"fold": fold})
    assert everywhere(lite, sum_by="store") == [approx((3, mae(rows, ["store"])))] * 6


def test_a_history_of_totals_starts_after_the_pruned_runs(lite):
    first, second = weeks(sales(days=14))
    for week in (first, second):
        log(lite, "a", week, evaluated_at=f"{week.ds.max().date()}")
    assert len(points(lite, sum_by=DAILY, every="week")) == 2
    lite.call("POST", "/prune", {"name": "a", "before": "2026-01-12"})
    assert len(points(lite, every="week")) == 2
    assert lite.get("/history", sum_by=DAILY, every="week")["pruned_before"] == "2026-01-12"
    assert everywhere(lite, sum_by=DAILY) == [approx((21, mae(second)))] * 6
