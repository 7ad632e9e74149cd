"""A calendar history has each row's latest prediction, and reads no pairs where daily sums suffice."""

from datetime import date

import numpy as np
import polars as pl
import pytest
from pytest import approx  # noqa: PT013

from evalbook.metrics.registry import BUILT_IN
from evalbook.pair_queries.columns import FrameColumns
from evalbook.protocol.roles import Roles
from evalbook.services.history import calendar, totals
from evalbook.services.inspect.scores import stored_scores
from evalbook.services.stored_columns import StoredColumns
from evalbook.statistics import independence
from tests.api.test_history import series

ERROR = pl.col("predicted") - pl.col("actual")
ORACLES = {
    "mae": ERROR.abs().mean(),
    "wape": ERROR.abs().sum() / pl.col("actual").abs().sum(),
    "r2": 1 - (ERROR**2).mean() / pl.col("actual").var(ddof=0),
    "pearson_r": pl.corr("actual", "predicted"),
    "late": (ERROR < -1).mean(),
}


def day(number, n=60, errors=None, seed=0):
    rng = np.random.default_rng([number, seed])
    actual = np.random.default_rng(number).gamma(5, 6, n) + number
    at = np.datetime64("2026-01-05", "us") + ((number * n + np.arange(n)) * 86_400 // n).astype("m8[s]")
    predicted = actual + (rng.normal(0, 2, n) if errors is None else errors)
    return pl.DataFrame({"id": np.arange(n) + number * n, "at": at, "actual": actual, "predicted": predicted})


def assert_points(found, rows, metric="mae", length="1w"):
    period = pl.col("at").dt.date().dt.truncate(length)
    expected = rows.group_by(period).agg(pl.len(), value=ORACLES[metric]).sort("at").rows()
    assert [(p["period"], p["n"], p["value"]) for p in found["points"]] == [
        (str(at), n, approx(value)) for at, n, value in expected
    ]
    assert all(p["interval"][0] <= p["value"] <= p["interval"][1] for p in found["points"] if p["interval"])


@pytest.fixture
def read(monkeypatch):
    """The runs whose pairs have been read."""
    seen, real = set(), StoredColumns._chunk
    monkeypatch.setattr(StoredColumns, "_chunk", lambda self, *at: seen.add(self.title) or real(self, *at))
    return seen


def test_no_pair_is_read_for_any_metric_built_from_means(api, read):
    days = [day(number) for number in range(24, 33)]
    for rows in days:
        api.frame("eta", rows)
    api.call("PUT", "/metrics/late", {"formula": "mean(error < -1)"})
    api.get("/runs", sort="late")
    read.clear()
    for metric in ORACLES:
        for every, length in {"day": "1d", "week": "1w", "month": "1mo", "quarter": "1q"}.items():
            assert_points(series(api, every=every, metric=metric), pl.concat(days), metric, length)
    assert not read
    assert all(point["interval"] for point in series(api, every="day")["points"])


def test_another_zone_reads_only_the_runs_at_the_ends_of_periods(lite, read):
    for number in range(9):
        lite.frame("eta", day(number, 120))
    read.clear()
    found = series(lite, every="week", metric="mae", zone="+12:00")
    assert [point["n"] for point in found["points"]] == [780, 300]
    assert read == {"eta@1", "eta@7", "eta@8"}


def test_a_post_revises_the_sums(lite, read):
    rows = day(0)
    lite.frame("eta", rows.drop("actual"), dataset="d", actuals="dataset")
    known = rows.filter(pl.col("id") % 4 > 0)
    lite.call("POST", "/actuals", {"dataset": "d", "pairs": known["id", "actual"].to_dict(as_series=False)})
    read.clear()
    found = series(lite, every="week", metric="mae")
    assert_points(found, known)
    assert (found["points"][0]["pending"], read) == (15, set())


@pytest.mark.parametrize("query", [{}, {"where": "actual > 0"}, {"by": "kind"}, {"average_by": "kind"}])
def test_a_rerun_with_fewer_rows_and_a_backfill_replace_their_rows(lite, query):
    days = [day(number).with_columns(kind=pl.lit("a")) for number in range(9)]
    for rows in days:
        lite.frame("eta", rows)
    rerun = day(8, seed=1).with_columns(kind=pl.lit("a"))[3:]
    backfill = pl.concat(days[:7]).with_columns(pl.col("predicted") + 1)
    lite.frame("eta", rerun)
    lite.frame("eta", backfill)
    found = series(lite, every="week", metric="mae", **query)
    assert_points(found, pl.concat([backfill, days[7], days[8][:3], rerun]))
    assert (found["replaced"], found["replaced_rows"]) == (7, 7 * 60 + 57)
    lite.call("DELETE", "/runs/eta@10")
    assert_points(series(lite, every="week", metric="mae", **query), pl.concat([backfill, *days[7:]]))


def test_a_partly_replaced_run_is_read_once(lite, read):
    lite.frame("eta", day(0, 200))
    lite.frame("eta", day(0, 200, seed=1).gather_every(2))
    series(lite, every="week")
    read.clear()
    series(lite, every="month")
    assert not read


def test_outputs_are_averaged_and_weights_count(lite, monkeypatch):
    for number in range(2):
        rows = day(number).with_columns(w=pl.col("id") % 3, target=pl.col("id") % 5 < number + 1)
        lite.frame("eta", rows.cast({"target": pl.String}), weight="w", output="target")
    pooled = lite.get("/summary", metric="r2")["groups"][0]["pooled"]
    monkeypatch.setattr(calendar, "score", lambda *_: [])  # Their interval would come from the rows.
    assert series(lite, every="week", metric="r2")["points"][0]["value"] == approx(pooled)


def test_where_and_by_take_the_columns_that_all_adds(lite):
    days = [day(number) for number in range(3)]
    for rows, version in zip(days, "aab", strict=True):
        lite.frame("eta", rows, params=f'{{"v": "{version}"}}')
    old, new = lite.get("/history", every="week", metric="mae", by="params.v")["series"]
    assert_points(old, pl.concat(days[:2]))
    assert_points(series(lite, every="week", metric="mae", where=new["where"]), days[2])
    assert_points(series(lite, every="week", metric="mae", where="time >= '2026-01-06'"), pl.concat(days[1:]))
    lite.call("PATCH", "/runs/eta@2", {"params": {"v": "b"}})
    assert_points(lite.get("/history", every="week", metric="mae", by="params.v")["series"][0], days[0])


def test_params_that_change_now_and_then_are_marked(lite):
    for number in range(9):
        when = f"2026-01-{5 + number:02}T00:00:00Z"
        params = {"sha": number, "model": {"version": 1 + (number > 7)}, "depth": 3}
        lite.log("eta", [number, 9], [1, 2], evaluated_at=when, params=params)
    assert series(lite, every="week")["changes"] == [
        {"period": "2026-01-12", "field": "params.model.version", "from": 1, "to": 2}
    ]


@pytest.mark.parametrize("store", ["store", "id"])
def test_errors_that_are_alike_within_stores_widen_the_interval(lite, store):
    rng = np.random.default_rng(0)
    levels = rng.normal(0, 3, 60)
    for number in range(7):
        stores = rng.permutation(60)
        rows = day(number, errors=levels[stores] + rng.normal(0, 0.1, 60))
        lite.frame("eta", rows.with_columns(pl.Series(store, stores)))
    low, high = series(lite, every="week", metric="mean_error")["points"][0]["interval"]
    assert high - low == approx(4 * levels.std() / 60**0.5, rel=0.3)


def week_of_cities(api, spread, shares=None):
    """Each city's errors have a level of their own. Some rows have no city."""
    rng = np.random.default_rng(0)
    levels, names = rng.normal(0, spread, 41), pl.Series("city", [*(f"c{each}" for each in range(40)), None])
    for number in range(7):
        cities = rng.choice(41, 3000, p=shares)
        rows = day(number, 3000, errors=levels[cities] + rng.normal(0, 1, 3000))
        api.frame("eta", rows.with_columns(names[cities], hour=pl.col("at").dt.hour()))


@pytest.mark.parametrize(("spread", "shares"), [(0, None), (1, [0.6] + [0.01] * 40)])
def test_categories_that_are_no_units_have_no_pair_read(lite, read, spread, shares):
    week_of_cities(lite, spread, shares)
    read.clear()
    assert series(lite, every="week", metric="mean_error")["points"][0]["interval"]
    assert not read


@pytest.mark.parametrize("spread", [0.07, 1])
def test_units_of_large_runs_widen_the_interval_even_if_they_differ_little(lite, spread):
    week_of_cities(lite, spread)
    whole = lite.get("/runs/eta@all/metrics", metrics="mean_error")
    assert "city" in str(whole)
    low, high = series(lite, every="week", metric="mean_error")["points"][0]["interval"]
    assert high - low == approx(4 * (spread**2 / 41 + 1 / 21_000) ** 0.5, rel=0.25)


def test_bucket_sums_show_many_small_units_and_seldom_invent_them():
    rng = np.random.default_rng(0)

    def is_found(added_variance):
        levels = rng.normal(0, (added_variance / 20) ** 0.5, 1000)  # Each has 20 rows.
        sums = []
        for units in rng.integers(0, 1000, (5, 4000)):
            errors = independence.standardised(3 + 5 * (levels[units] + rng.normal(size=4000)))
            sums.append(independence.bucket_sums(units % independence.BUCKETS, [errors]))
        return independence.within_buckets(sums) < 0.02

    assert sum(is_found(0.5) for _ in range(50)) >= 47
    assert sum(is_found(0) for _ in range(50)) <= 4


def coverage(metric, truth, memory, days, n, trials):
    """Of the 95% intervals of periods whose errors follow an AR(1) with a variance of 1."""
    from scipy.signal import lfilter

    shocks = np.random.default_rng(0).normal(0, (1 - memory**2) ** 0.5, trials * 7 * n)
    errors = lfilter([1], [1, -memory], shocks)
    at = np.datetime64("2026-01-05", "us") + (np.arange(len(errors)) * 86_400 // n).astype("m8[s]")
    actual = np.random.default_rng(1).normal(0, 2, len(errors))
    frame = pl.DataFrame({"at": at, "actual": actual, "predicted": actual + errors})
    daily = stored_scores(FrameColumns("", Roles("actual", "predicted"), frame), BUILT_IN).sums.daily
    found = totals.score([totals.Totals(daily, date.min, "", ())], days, BUILT_IN[metric], 0.05)
    return np.mean([low <= truth <= high for _, (low, high) in found.values()])


@pytest.mark.parametrize(("metric", "truth"), [("mean_error", 0), ("rmse", 1), ("r2", 0.75)])
@pytest.mark.parametrize(("every", "memory"), [("day", 0), ("day", 0.7), ("week", 0), ("week", 0.95)])
def test_intervals_from_blocks_cover(metric, truth, every, memory):
    assert 0.915 < coverage(metric, truth, memory, every, 96, 400) < 0.995
