"""Histories by calendar period, and since when a series has been worse."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx  # noqa: PT013

from benchmarks import drift
from evalbook.expressions import grammar
from evalbook.expressions.literals import write_filter
from evalbook.statistics import change_points

MONDAY = datetime(2026, 1, 5, tzinfo=UTC)


def days(first, count, noise=1.0, seed=0, rain_noise=1.0):
    """A row for every hour."""
    hours = np.arange(first * 24, (first + count) * 24)
    actual = np.random.default_rng(first).normal(50, 9, len(hours))
    is_rain = hours % 5 == 0
    errors = np.random.default_rng([first, seed]).normal(0, noise, len(hours)) * np.where(
        is_rain, rain_noise, 1
    )
    return pl.DataFrame(
        {
            "id": hours,
            "at": [MONDAY + timedelta(hours=hour) for hour in hours.tolist()],
            "weather": np.where(is_rain, "rain", "dry"),
            "actual": actual,
            "predicted": actual + errors,
        }
    )


def series(api, **query):
    (found,) = api.get("/history", **query)["series"]
    return found


ERROR = pl.col("predicted") - pl.col("actual")
ORACLES = {
    "rmse": (ERROR**2).mean().sqrt(),
    "median_ae": ERROR.abs().median(),
    "r2": 1 - (ERROR**2).mean() / pl.col("actual").var(ddof=0),
}


@pytest.mark.parametrize("metric", ORACLES)
@pytest.mark.parametrize(("every", "length", "zone"), [("week", "1w", "UTC"), ("month", "1mo", "Asia/Tokyo")])
def test_periods_pool_their_rows_exactly(api, metric, every, length, zone):
    frames = [days(0, 3), days(3, 1, noise=3), days(4, 30, noise=2), days(34, 2)]
    for frame in frames:
        api.frame("eta", frame)
    period = pl.col("at").dt.convert_time_zone(zone).dt.date().dt.truncate(length)
    expected = pl.concat(frames).group_by(period).agg(pl.len(), value=ORACLES[metric]).sort("at")
    found = series(api, every=every, zone=zone, metric=metric)
    assert found["time"] == "at"
    assert [(p["period"], p["n"]) for p in found["points"]] == [(str(at), n) for at, n, _ in expected.rows()]
    assert [p["value"] for p in found["points"]] == approx(expected["value"].to_list())
    assert all(p["interval"][0] < p["value"] < p["interval"][1] for p in found["points"])


def test_where_and_by_take_the_rows_features(lite):
    frame = days(0, 14, rain_noise=3)
    lite.frame("eta", frame)
    lite.frame("other", frame)
    lite.log("plain")
    dry, rain = lite.get("/history", every="week", name="eta", by="weather")["series"]
    filtered = series(lite, every="week", where="weather = 'rain' and name != 'other'")
    assert (dry["slice"], rain["slice"], rain["where"]) == ("dry", "rain", "weather = 'rain'")
    assert [(p["n"], approx(p["value"])) for p in rain["points"]] == [
        (p["n"], p["value"]) for p in filtered["points"]
    ]
    assert len(lite.get("/history", every="week", name=["eta", "plain"])["series"]) == 2
    assert "weather" in lite.get("/history", every="week", name="eta", by="wether", expect=422)["detail"]
    for wrong in ({"zone": "Mars/Base"}, {"x": "step"}, {"where": "weather = 'dry' or step = 1"}):
        lite.get("/history", every="week", expect=422, **wrong)


def test_a_run_logged_again_replaces_and_one_that_says_so_repeats(lite):
    frames = [days(0, 7, noise, seed) for seed, noise in enumerate((9, 1, 2))]
    for frame, seed in zip(frames, (0, 0, 1), strict=True):
        lite.table(
            "eta",
            frame.with_columns(pl.col("at").dt.to_string()).to_dict(as_series=False),
            params={"seed": seed},
            replace=not seed,
        )
    found = series(lite, every="week")
    assert (found["replaced"], found["points"][0]["n"]) == (1, 336)
    assert found["points"][0]["value"] == approx(pl.concat(frames[1:]).select(ORACLES["rmse"]).item())


def test_rows_without_a_time_go_by_their_runs(lite):
    for day, error in ((0, 1), (1, 3), (7, 2)):
        lite.log(
            "eta", [day, 9], [day + error, 9 + error], evaluated_at=(MONDAY + timedelta(day)).isoformat()
        )
    found = series(lite, every="week", metric="mae")
    assert (found["time"], [(p["n"], p["value"]) for p in found["points"]]) == (
        "evaluated_at",
        [(4, 2), (2, 2)],
    )
    page = lite.get("/history", every="week", limit=1)
    assert series(lite, every="week", limit=1, cursor=page["next"])["points"][0]["period"] == "2026-01-05"


def test_a_step_is_dated_sized_and_located_and_ends_with_recovery(lite):
    for week in range(16):
        lite.frame("eta", days(7 * week, 7, rain_noise=5 if week >= 12 else 1))
    found = series(lite, every="week")["degraded"]
    assert (found["since"], found["shape"]) == (str((MONDAY + timedelta(weeks=12)).date()), "step")
    assert (found["before"], found["after"]) == approx((1, 5.8**0.5), rel=0.1)
    for segment in (found["segments"][0], series(lite)["degraded"]["segments"][0]):
        assert (segment["where"], segment["share"]) == ("weather = 'rain'", approx(1, abs=0.1))
    lite.frame("eta", days(7 * 16, 7))
    assert series(lite, every="week")["degraded"] is None


def test_a_period_that_has_only_begun_decides_nothing(lite):
    lite.frame("eta", days(0, 70))
    lite.frame("eta", days(70, 2, noise=9))
    found = series(lite, every="week")
    assert (found["degraded"], found["learning"], found["points"][-1]["decides"]) == (None, False, False)
    lite.frame("eta", days(72, 5, noise=9))
    assert series(lite, every="week")["degraded"]["segments"] == []


@pytest.mark.parametrize("metric", ["rmse", "r2"])
def test_a_creep_on_a_frozen_test_set_is_found(lite, metric):
    for version in range(30):
        lite.frame("net", days(0, 40, noise=1 + 0.01 * version, seed=version))
    assert series(lite, metric=metric)["degraded"]["p_value"] < 0.001


def test_a_step_is_found_while_two_splits_alternate(lite):
    for week in range(12):
        for split, noise in (("train", 0.2), ("test", 3 if week >= 10 else 1)):
            at = (MONDAY + timedelta(weeks=week)).isoformat()
            lite.frame("net", days(7 * week, 7, noise), split=split, evaluated_at=at)
    test, train = lite.get("/history")["series"]
    assert (test["degraded"]["since"], train["degraded"]) == (test["points"][10]["evaluated_at"], None)


def test_x_orders_by_step(lite):
    for step in (30, None, 10, 20):
        lite.log("net", step=step)
    assert [point["step"] for point in series(lite, x="step")["points"]] == [10, 20, 30]


def test_slices_by_date_follow_the_zone(lite):
    lite.frame("eta", days(0, 3))
    slices = lite.get("/runs/eta/metrics", by="at", zone="Asia/Tokyo")["slices"]
    assert [each["n"] for each in slices] == [15, 24, 24, 9]
    assert (
        lite.get("/runs/eta/metrics", where=slices[1]["where"])["metrics"]["mae"]
        == slices[1]["metrics"]["mae"]
    )


def test_a_new_change_is_found_after_an_old_fault_or_an_improvement():
    noise = 1 + 0.03 * np.random.default_rng(0).normal(size=60)
    for start in ([1] * 10 + [4] * 5 + [1] * 15, [5] * 30):
        assert change_points.find(np.r_[start, [1] * 26, [1.3] * 4] * noise, is_ratio=True).since == 56


def test_a_tiny_change_of_an_exact_series_is_none():
    assert change_points.find(np.r_[[1] * 20, [1.0001] * 20], is_ratio=True) is None


def test_the_simulated_year_keeps_its_rates():
    # benchmarks/drift.py runs 2,000 trials of each.
    assert drift.false_alarms(drift.evalbook_rule, 100) <= 0.05
    assert drift.false_alarms(drift.evalbook_rule, 200, 0.5) <= 0.15
    assert drift.step_found(drift.evalbook_rule, 100)[1] >= 0.9
    assert drift.creep_found(drift.evalbook_rule, 30)[0] == 1


TESTS = [
    "x = 1",
    "`a b` in ('it''s', 'b')",
    "y is null",
    "y is not null",
    "z like 'a%'",
    "x >= -1.5",
    "f != true",
]


@given(
    st.recursive(
        st.sampled_from(TESTS),
        lambda inner: st.tuples(inner, st.sampled_from(["and", "or not"]), inner).map(
            lambda parts: "({} {} {})".format(*parts)
        ),
        max_leaves=6,
    )
)
def test_a_written_filter_parses_to_itself(where):
    tree = grammar.parse(where)
    assert grammar.parse(write_filter(tree)) == tree


def test_the_running_period_decides_only_once_it_is_nearly_whole(lite):
    today = datetime.now(UTC)
    for back, size in ((2, 10), (1, 10), (0, 7)):
        lite.log("eta", [back] * size, [1] * size, evaluated_at=(today - timedelta(weeks=back)).isoformat())
    assert [point["decides"] for point in series(lite, every="week")["points"]] == [True, True, False]


def test_a_past_week_waits_for_the_days_that_a_late_feed_has_yet_to_log(lite):
    lite.frame("eta", days(0, 75))
    assert not series(lite, every="week")["points"][-1]["decides"]
    lite.frame("eta", days(76, 1))
    assert series(lite, every="week")["points"][-1]["decides"]


def test_a_week_of_seven_dates_has_a_usable_interval(lite):
    lite.frame("eta", days(0, 140).with_columns(pl.col("at").dt.date()), time="at")
    assert all(point["interval"][1] < 1.5 * point["value"] for point in series(lite, every="week")["points"])


def post_actuals(api, frame):
    api.call(
        "POST",
        "/actuals",
        {"dataset": "rides", "pairs": frame.select("id", "actual").to_dict(as_series=False)},
    )


def test_mostly_pending_periods_and_runs_decide_nothing(api):
    weeks = [days(7 * week, 7, noise=9 if week == 9 else 1) for week in range(10)]
    for week in weeks:
        api.frame("eta", week.drop("actual"), dataset="rides", actuals="dataset")
    assert [(p["n"], p["pending"], p["value"]) for p in series(api, every="week")["points"]] == [
        (0, 168, None)
    ] * 10
    post_actuals(api, pl.concat(weeks).head(9 * 168 + 60))
    for query in ({"every": "week"}, {}):
        found = series(api, **query)
        last = found["points"][-1]
        assert (last["n"], last["pending"], last["decides"], found["degraded"]) == (60, 108, False, None)
    post_actuals(api, weeks[-1])
    assert series(api, every="week")["degraded"]["since"] == "2026-03-09"


def test_a_shadow_compares_on_what_has_come_and_a_gate_waits_for_the_rest(lite):
    for week in range(3):
        for name, noise in (("old", 2), ("new", 1)):
            lite.frame(
                name, days(7 * week, 7, noise, noise).drop("actual"), dataset="rides", actuals="dataset"
            )
    sides = {"baseline_runs": "name = 'old'", "candidate_runs": "name = 'new'"}
    body = sides | {"rules": [{"metric": "mae", "max_worsening": 0}]}
    assert lite.call("POST", "/gate", body | {"allow_pending": True})["outcome"] == "inconclusive"
    assert lite.compare("old", "new", expect=409)["code"] == "actuals_pending"
    assert lite.get("/leaderboard")["boards"] == []
    post_actuals(lite, pl.concat([days(0, 7), days(7, 7).head(32)]))
    found = lite.get("/compare", a_runs=sides["baseline_runs"], b_runs=sides["candidate_runs"])
    assert (found["verdict"], found["n"], found["pending"]) == ("b", 200, 304)
    assert lite.call("POST", "/gate", body)["outcome"] == "inconclusive"
    assert lite.call("POST", "/gate", body | {"allow_pending": True})["outcome"] == "pass"
    best = lite.get("/summary")["groups"][0]
    assert (best["key"], best["n"], best["pending"]) == ("new", 200, 304)
    assert best["pooled"] == approx(found["metrics"]["rmse"]["b"])
    (board,) = lite.get("/leaderboard", group_by="name")["boards"]
    assert [entry["tied_with_best"] for entry in board["entries"]] == [True, False]


def test_the_demo_has_a_model_that_degrades_and_a_shadow_that_does_not(client):
    frozen, retrained = client.get("/history", project="demo", name=["eta", "eta-retrained"], every="week")[
        "series"
    ]
    assert (frozen["degraded"]["since"], frozen["degraded"]["segments"][0]["where"]) == (
        "2026-08-31",
        "weather = 'rain'",
    )
    assert (retrained["degraded"], len(retrained["points"])) == (None, 4)


def test_runs_without_the_column_are_counted_and_the_newest_may_not_be_one(lite):
    lite.frame("eta", days(0, 7).drop("weather"))
    lite.frame("eta", days(7, 7))
    assert series(lite, every="week", where="weather = 'dry'")["left_out"] == 1
    lite.frame("eta", days(14, 7).rename({"weather": "sky"}))
    assert "eta@3" in lite.get("/history", every="week", by="weather", expect=422)["detail"]


def test_midnights_without_a_zone_are_dates_and_missing_times_are_named(lite):
    months = [datetime(2026, 1, 1), datetime(2026, 2, 1), None]
    lite.frame(
        "eta",
        pl.DataFrame({"at": months, "actual": [1, 2, 3], "predicted": [2, 2, 2]}),
        evaluated_at="2026-03-05",
    )
    found = series(lite, every="month", zone="America/New_York")
    assert [point["period"] for point in found["points"]] == ["2026-01-01", "2026-02-01", "2026-03-01"]
    assert found["time"] == "at, evaluated_at"


def test_a_weeks_interval_does_not_depend_on_where_its_runs_end(lite):
    rows = days(0, 21)
    lite.frame("whole", rows)
    for low, high in [(0, 9), (9, 169), (169, 400), (400, 504)]:
        lite.frame("cut", rows[low:high])
    whole, cut = (series(lite, name=name, every="week")["points"] for name in ("whole", "cut"))
    assert np.array([each["interval"] for each in cut]) == approx(
        np.array([each["interval"] for each in whole])
    )


@pytest.mark.parametrize("column", ["step", "status", "mae", "name"])
def test_a_column_named_like_a_field_of_runs_selects_rows_as_on_the_whole_model(lite, column):
    pairs = {"time": ["2026-01-05"] * 3, "actual": [1, 1, 1], "predicted": [2, 4, 9], column: [1, 2, 2]}
    lite.table("m", pairs | {"wind": [1.5, 2.5, 3.5]}, step=1)
    lite.log("other")
    for where, expected in ((f"{column} = 1", (1, 1)), (f"{column} = 2 and version = 1", (2, 5.5))):
        whole = lite.get("/runs/m@all/metrics", where=where)
        assert (whole["n"], whole["metrics"]["mae"]) == expected
        (series,) = lite.get("/history", name="m", metric="mae", every="week", where=where)["series"]
        assert [(each["n"], each["value"]) for each in series["points"]] == [expected]
        drift = lite.get("/drift", name="m", where=where)["columns"]
        assert {point["n"] for each in drift for point in each["points"]} == {expected[0]}
    (series,) = lite.get("/history", every="week", where="name = 'other'")["series"]
    assert series["name"] == "other"
