"""Which changes of a series count as a degradation, and which are its usual ways."""

from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from evalbook.statistics import change_points

MONDAY = datetime(2023, 1, 2, tzinfo=UTC)


def stream(sizes, scales, seed=0, days_apart=1):
    """For each day so many rows, whose errors have that scale."""
    rng = np.random.default_rng(seed)
    day = np.repeat(np.arange(len(scales)), sizes)
    actual = rng.normal(50, 10, len(day))
    return pl.DataFrame(
        {
            "time": [MONDAY + timedelta(int(each) * days_apart) for each in day],
            "day_number": day,
            "store": rng.choice(list("abcdefgh"), len(day)),
            "actual": actual,
            "predicted": actual + rng.normal(size=len(day)) * np.asarray(scales, float)[day],
        }
    )


def degraded(api, name="eta", days=None, **query):
    where = {"where": f"time < '{(MONDAY + timedelta(days)).date()}'"} if days else {}
    return api.get("/history", name=name, **{"metric": "mae", **where, **query})["series"][0]["degraded"]


def day(number):
    return str((MONDAY + timedelta(number)).date())


@pytest.mark.parametrize("seed", range(5))
def test_a_day_counts_by_its_rows(lite, seed):
    lite.frame("eta", stream(([300] * 5 + [2] * 2) * 8, [1] * 49 + [1.5] * 7, seed).drop("day_number"))
    assert degraded(lite, days=49, every="day") is None
    found = degraded(lite, every="day")
    assert day(47) <= found["since"] <= day(49)
    assert (found["before"], found["after"]) == pytest.approx((0.8, 1.2), rel=0.06)


@pytest.mark.parametrize("metric", ["mae", "rmse"])
@pytest.mark.parametrize("rows_that_day", [1, 100])
def test_one_bad_row_is_no_degradation(lite, metric, rows_that_day):
    rows = stream([100] * 30 + [rows_that_day, 100], [1] * 32).drop("day_number")
    rows[3000, "predicted"] = 5000
    lite.frame("eta", rows)
    assert [degraded(lite, days=days, every="day", metric=metric) for days in (31, 32)] == [None, None]


def test_hard_weekends_are_usual_and_hide_no_fault(lite):
    scales = np.tile([1, 1, 1, 1, 1, 3, 3], 6) * np.repeat([1, 1.5], [37, 5])
    lite.frame("eta", stream(200, scales).drop("day_number"))
    assert [days for days in range(5, 38) if degraded(lite, days=days, every="day")] == []
    assert degraded(lite, every="day")["since"] == day(37)


SWINGS = {
    "wave": 1.5 - 0.5 * np.cos(np.arange(52) / 52 * 2 * np.pi),
    "peak": np.where(np.isin(np.arange(52), [46, 47, 48]), 2.5, 1),
}


@pytest.mark.parametrize("swing", SWINGS)
def test_a_yearly_swing_is_usual_in_its_third_year_and_hides_no_fault(lite, swing):
    scales = np.tile(SWINGS[swing], 3)
    lite.frame("eta", stream(200, scales, days_apart=7).drop("day_number"))
    assert [week for week in range(105, 157, 2) if degraded(lite, days=7 * week, every="week")] == []
    scales[128:] *= 1.5
    lite.frame("broken", stream(200, scales[:132], days_apart=7).drop("day_number"))
    assert degraded(lite, "broken", every="week")["since"] == day(7 * 128)


@pytest.mark.parametrize("query", [{}, {"every": "week"}])
def test_only_runs_on_one_fixed_test_set_are_held_against_each_other(lite, query):
    easy, hard = ((np.random.default_rng(scale).normal(size=400), scale) for scale in (1, 3))
    lines = {"harder": [easy] * 6 + [hard] * 6, "worse": [hard] * 6 + [easy] * 6 + [(easy[0], 1.6)]}
    for name, line in lines.items():
        for week, (actual, scale) in enumerate(line):
            predicted = actual + scale * np.random.default_rng(week).normal(size=400)
            lite.log(name, actual.tolist(), predicted.tolist(), evaluated_at=day(7 * week))
    assert degraded(lite, "harder", **query) is None
    found = degraded(lite, "worse", **query)
    assert (found["since"][:10], found["after"] / found["before"]) == (day(84), pytest.approx(1.6, rel=0.1))


def test_the_demo_does_not_call_a_model_sound_above_its_regression(client):
    (series,) = client.get("/history", project="demo", name="boosted-trees")["series"]
    assert (series["points"][-1]["regression"], series["state"]) == (True, "learning")


FAULTS = {
    "bias": pl.col("predicted") + 1,
    "one store": pl.col("actual")
    + (pl.col("predicted") - pl.col("actual")) * (1 + 5 * (pl.col("store") == "c")),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("query", [{}, {"every": "week"}, {"every": "week", "by": "params.kind"}])
def test_the_pairs_show_a_fault_that_the_scatter_of_the_metric_hides(lite, fault, query):
    rows = stream(400, np.tile([1, 1.4, 0.7, 1.1, 0.8], 5), days_apart=7)
    is_late = pl.col("day_number") >= 20
    rows = rows.with_columns(predicted=pl.when(is_late).then(FAULTS[fault]).otherwise("predicted"))
    weeks = rows.partition_by("day_number", include_key=False)
    for week, own in enumerate(weeks):
        lite.frame("eta", own, evaluated_at=day(7 * week), params='{"kind": "tree"}')
    values = [(own["predicted"] - own["actual"]).abs().mean() for own in weeks]
    assert change_points.find(np.array(values), is_ratio=True) is None
    for metric in ("mae", "r2"):
        found = degraded(lite, metric=metric, **query)
        assert found["since"][:10] == day(140)
        assert (found["after"] > found["before"]) == (metric == "mae")


def test_a_change_lasts_until_the_values_are_back():
    values = np.repeat([1, 2, 1], [20, 150, 15]) * np.random.default_rng(0).normal(1, 0.05, 185)
    mondays = [date(2023, 1, 2) + timedelta(weeks=week) for week in range(185)]
    found = [change_points.find(values[:end], days=mondays[:end], is_ratio=True) for end in range(21, 186)]
    assert ({change.since for change in found[:150]}, found[-1]) == ({20}, None)


def test_a_fall_is_a_change_only_if_both_ways_count():
    values = np.repeat([5, 3], [20, 2]) + np.random.default_rng(0).normal(0, 0.1, 22)
    assert (change_points.find(values), change_points.find(values, both_ways=True).since) == (None, 20)


def test_points_of_few_rows_do_not_widen_the_usual_scatter():
    rows = np.tile([300, 300, 2], 12)
    values = np.exp(np.random.default_rng(0).normal(size=36) / np.sqrt(rows)) * np.repeat([1, 1.5], [33, 3])
    assert change_points.find(values, rows, is_ratio=True).since == 33
    assert change_points.find(values, is_ratio=True) is None


@pytest.mark.parametrize("metric", ["r2", "explained_variance", "mae", "rmse"])
def test_two_mildly_bad_weeks_do_not_date_the_step_that_follows(lite, metric):
    scales = np.repeat([1, 1.2, 3], [20, 2, 3])
    lite.frame("eta", stream(1000, scales, days_apart=7).drop("day_number"))
    assert degraded(lite, days=7 * 22, every="week", metric=metric)["since"] == day(7 * 20)
    found = degraded(lite, every="week", metric=metric)
    assert (found["since"], found["shape"]) == (day(7 * 22), "step")


def test_a_rise_that_has_lasted_keeps_its_date_after_a_greater_one():
    values = np.repeat([1, 1.2, 4], [20, 8, 8]) * np.random.default_rng(0).normal(1, 0.02, 36)
    assert change_points.find(values, is_ratio=True).since == 20


def find_with_signal(values, signal):
    """The values swing by a third from point to point, and the signal is steady."""
    count = len(values)
    values = values * np.resize([1, 1.3, 0.75, 1.2, 0.8], count)
    signal = (signal + np.random.default_rng(0).normal(0, 0.02, count))[:, None]
    signals = change_points.Signals(signal, np.ones_like(signal), np.array([0.003]), np.ones(count))
    return change_points.find(values, is_ratio=True, signals=lambda first: signals)


@pytest.mark.parametrize("between", [[1] * 10, [1.5] * 6 + [0.85] * 4, [0.8] * 6 + [1.15] * 4])
def test_a_signal_that_moved_before_the_metric_does_not_date_the_change(between):
    values = np.r_[np.ones(30), between, [1.6] * 3]
    found = find_with_signal(values, np.r_[np.linspace(0, 1, 40), [2] * 3])
    assert (found.since, found.creep) == (40, False)


def test_a_repair_ends_a_fault_though_the_metric_stays_high_by_itself():
    values, signal = np.repeat([1, 3, 2], [30, 8, 3]), np.repeat([0, 1, 0], [30, 8, 3])
    assert find_with_signal(values[:38], signal[:38]).since == 30
    assert find_with_signal(values, signal) is None
    assert find_with_signal(values, np.repeat([0, 1], [30, 11])).since == 30
