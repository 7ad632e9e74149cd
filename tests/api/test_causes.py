"""Why a series is degraded."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from pytest import approx  # noqa: PT013

from evalbook.domain.questions import MetricsQuestion
from evalbook.metrics.registry import BUILT_IN
from evalbook.pair_queries.columns import FrameColumns
from evalbook.protocol.roles import Roles
from evalbook.services.history import causes
from evalbook.services.inspect.scores import ScoredSet

MONDAY = datetime(2026, 1, 5, tzinfo=UTC)
BROKEN = 12 * 7  # The first day of each fault.
LATE, ERROR, RAIN = pl.col("day") >= BROKEN, pl.col("e"), pl.col("weather") == "rain"
IN_RAIN = ERROR.sign() * (1 + 4 * RAIN) + ERROR / 10  # Five times as large there, and always.


def stream(days=BROKEN + 14, rain=(0.2, 0.2), seed=0):
    """Two rows an hour, with an error `e` that is the same everywhere."""
    rng, n = np.random.default_rng(seed), days * 48
    day = np.arange(n) // 48
    return pl.DataFrame(
        {
            "at": [MONDAY + timedelta(minutes=30 * row) for row in range(n)],
            "day": day,
            "weather": np.where(rng.random(n) < np.where(day < BROKEN, *rain), "rain", "dry"),
            "city": rng.choice(list("abcdefgh"), n),
            "km": rng.integers(0, 10, n) * 1.0,
            "actual": rng.normal(50, 9, n),
            "e": rng.normal(0, 1, n),
        }
    )


def times(condition, factor):
    return ERROR * pl.when(condition).then(factor).otherwise(1)


def pairs(rows, error):
    return rows.with_columns(predicted=pl.col("actual") + error).drop("e", "day")


def degraded(api, rows, error, options=(), **query):
    api.frame("eta", pairs(rows, error), **dict(options))
    return api.get("/history", **{"every": "week", "metric": "mae"} | query)["series"][0]["degraded"]


def explained(rows, error):
    """For a change that is too small, or too uneven, for a history to be sure of."""
    run = FrameColumns("eta", Roles(actual="actual", predicted="predicted"), pairs(rows, error))
    late = rows["day"].to_numpy() >= BROKEN
    return causes.find(ScoredSet([[run]], MetricsQuestion()), [run], BUILT_IN["mae"], late | True, late)


@pytest.mark.parametrize("metric", ["mae", "rmse", "r2", "mape", "wape"])
def test_more_rain_is_a_change_of_shares(lite, metric):
    found = degraded(lite, stream(BROKEN + 28, (0.1, 0.5)), IN_RAIN, metric=metric)
    (rain,) = found["segments"]
    assert (found["cause"], rain["where"]) == ("mix", "weather = 'rain'")
    assert (rain["rows_before"], rain["rows_after"]) == approx((0.1, 0.5), abs=0.03)
    assert rain["share"] == approx(1, abs=0.15)
    assert found["text"].startswith("The share of rows where weather = 'rain' went from ")


def test_shares_go_by_weight(lite):
    rows = stream().with_columns(w=pl.when(LATE & RAIN).then(4.0).otherwise(1.0))
    found = degraded(lite, rows, IN_RAIN, {"weight": "w"})
    (rain,) = found["segments"]
    assert (found["cause"], rain["where"]) == ("mix", "weather = 'rain'")
    assert (rain["rows_before"], rain["rows_after"]) == approx((0.2, 0.5), abs=0.05)


def test_longer_trips_are_a_change_of_shares_also_within_a_range(lite):
    rows = stream(BROKEN + 28)
    km = np.random.default_rng(1).gamma(np.where(rows["day"] < BROKEN, 4, 9))
    found = degraded(lite, rows.with_columns(km=km), ERROR.sign() * pl.col("km") ** 2)
    assert (found["cause"], found["segments"][0]["where"][:5]) == ("mix", "km >=")


def test_a_change_of_shares_may_be_spread_over_several_stores():
    rows = stream(BROKEN + 28)
    rng, late = np.random.default_rng(1), rows["day"].to_numpy() >= BROKEN
    # In each of four regions, rows move from an easy store to a hard one.
    store = 2 * rng.integers(0, 4, len(rows)) + (rng.random(len(rows)) < np.where(late, 0.8, 0.2))
    sizes = np.array([1, 4, 5, 8, 9, 12, 13, 16])[store]
    assert explained(rows.with_columns(store=store), ERROR.sign() * pl.Series(sizes)).cause == "mix"


def test_a_counter_is_no_cause():
    rows = stream(BROKEN + 28).with_columns(week=pl.col("day") // 7)
    sizes = pl.col("week").replace_strict({11: 4, 12: 5, 13: 5, 14: 5}, default=1)
    assert explained(rows, ERROR.sign() * sizes).segments == []


def test_a_few_days_are_held_against_the_same_weekdays():
    error = ERROR.sign() * (1 + 4 * (pl.col("day") % 7 < 2)) * (1 + LATE / 5)
    assert explained(stream(BROKEN + 3), error).segments == []


def test_three_bad_days_in_a_row_blame_no_weekdays():
    sizes = (pl.col("day") - BROKEN).replace_strict({1: 4, 2: 5, 3: 7}, default=1)
    assert explained(stream(BROKEN + 7), ERROR.sign() * sizes).segments == []


def test_a_new_and_harder_category_is_a_change_of_shares(lite):
    found = degraded(lite, stream(rain=(0, 0.3)), IN_RAIN)
    (rain,) = found["segments"]
    assert (found["cause"], rain["before"], rain["rows_before"]) == ("mix", None, 0)


@pytest.mark.parametrize("metric", ["mae", "rmse", "r2", "wape", "median_ae"])
@pytest.mark.parametrize(("offset", "side"), [(3, "high"), (-3, "low")])
def test_an_offset_is_a_bias_though_it_shows_most_in_easy_rows(lite, metric, offset, side):
    found = degraded(lite, stream(), times(pl.col("km") > 6, 4) + LATE * offset, metric=metric)
    assert (found["cause"], found["segments"]) == ("bias", [])
    assert found["text"].startswith(f"The predictions are now too {side}: ")


@pytest.mark.parametrize(
    ("inside", "where"),
    [
        (RAIN, "weather = 'rain'"),
        (~RAIN, "weather = 'dry'"),
        (pl.col("city").is_in(["b", "e", "g"]), "city in ('b', 'e', 'g')"),
        (pl.col("km") >= 7, "km >= 7"),
        (pl.col("at").dt.hour().is_between(9, 12), "`at.hour` >= 9 and `at.hour` < 13"),
        (pl.col("at").dt.hour().is_in([23, 0, 1]), "`at.hour` in (0, 1, 23)"),
        (pl.col("at").dt.weekday() > 5, "`at.weekday` >= 6"),
    ],
)
def test_an_offset_in_some_rows_is_a_segment_that_its_filter_selects(lite, inside, where):
    rows = stream()
    found = degraded(lite, rows, ERROR + (LATE & inside) * 8)
    (segment,) = found["segments"]
    assert (found["cause"], segment["where"]) == ("segment", where)
    assert segment["n"] == len(rows.filter(LATE & inside))
    assert segment["rows_after"] == approx(segment["n"] / len(rows.filter(LATE)))
    assert segment["share"] == approx(1, abs=0.1)
    points = lite.get("/history", every="week", where=where)["series"][0]["points"]
    assert sum(point["n"] for point in points[-2:]) == segment["n"]
    assert lite.get("/runs/eta@all/metrics", where=where)["n"] == len(rows.filter(inside))


def test_errors_that_triple_everywhere_blame_no_segment(lite):
    found = degraded(lite, stream(), times(RAIN, 5) * (1 + 2 * LATE))
    assert (found["cause"], found["segments"]) == ("other", [])


def test_errors_that_grow_with_those_of_a_naive_forecast_are_harder_data(lite):
    rows = stream().with_columns(actual=50 + (pl.col("actual") - 50) * (1 + 2 * LATE))
    found = degraded(lite, rows, times(LATE, 3))
    assert (found["cause"], found["segments"]) == ("harder_data", [])


@pytest.mark.parametrize("days", [3, 4, 9, 11])
def test_a_history_by_day_blames_no_weekday_for_a_change_on_all_days(lite, days):
    rows = stream(BROKEN + days).with_columns(weekday=pl.col("day") % 7)
    luck = np.random.default_rng(days).lognormal(0, 0.15, BROKEN + days)[rows["day"]]
    error = times(pl.col("weekday") < 2, 1.5) * pl.Series(luck) * (1 + 4 * LATE)
    found = degraded(lite, rows, error, every="day")
    assert (found["cause"], found["segments"]) == ("other", [])


def test_each_slice_has_a_cause_of_its_own(lite):
    lite.frame("eta", pairs(stream(), times(LATE & ~RAIN & (pl.col("city") == "c"), 12) + (LATE & RAIN) * 4))
    dry, rain = (each["degraded"] for each in lite.get("/history", every="week", by="weather")["series"])
    assert (dry["cause"], dry["segments"][0]["where"], rain["cause"]) == ("segment", "city = 'c'", "bias")


def test_a_history_by_run_has_a_cause(lite):
    for week in pairs(stream(BROKEN + 28, (0.1, 0.5)), IN_RAIN).iter_slices(7 * 48):
        lite.frame("eta", week)
    assert lite.get("/history")["series"][0]["degraded"]["cause"] == "mix"


def test_a_mean_error_that_moves_is_a_bias_though_errors_hardly_grow(lite):
    found = degraded(
        lite, stream(BROKEN + 28), 1 - 2 * (pl.int_range(pl.len()) % 2) - LATE / 2, metric="mean_error"
    )
    assert (found["cause"], found["text"][:31]) == ("bias", "The predictions are now too low")


def test_a_storm_on_two_thursdays_does_not_blame_thursday(lite):
    rows = stream(BROKEN + 28)
    found = degraded(lite, rows, times(pl.col("day").is_in([BROKEN + 3, BROKEN + 17]), 12) * (1 + 2 * LATE))
    assert (found["cause"], found["segments"]) == ("other", [])


@pytest.mark.parametrize(
    ("inside", "outside", "where"),
    [
        (None, "a", "x is null"),
        (None, 1.5, "x is null"),
        (True, False, "x = true"),
        ("it's", "b", "x = 'it''s'"),
        ("a" * 20_000, "b", None),
    ],
    ids=["no text", "no number", "flag", "quote", "too long"],
)
def test_any_value_can_make_a_segment_if_a_filter_can_name_it(lite, inside, outside, where):
    rows = stream().with_columns(x=pl.when(RAIN).then(pl.lit(inside)).otherwise(pl.lit(outside)))
    found = degraded(lite, rows.with_columns(e=times(LATE & RAIN, 9)).drop("weather"), ERROR)
    assert [each["where"] for each in found["segments"]] == ([where] if where else [])


def test_a_comparison_takes_the_hour_of_a_time_too(lite):
    for name in "ab":
        lite.frame(name, pairs(stream(2), ERROR + (name == "b")))
    assert lite.get("/compare", a="a", b="b", where="at.hour < 6")["n"] == 24
