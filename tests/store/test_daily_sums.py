"""A run is stored with the sums of each of its days, which give that day's metrics."""

from datetime import date

import numpy as np
import polars as pl
import pytest

from evalbook.metrics.registry import BUILT_IN
from evalbook.metrics.sums import Sums
from evalbook.pair_queries.columns import FrameColumns, resolved
from evalbook.protocol.roles import Roles
from evalbook.services import daily_sums
from evalbook.services.inspect.scores import stored_scores, summed_terms

METRICS = [metric for metric in BUILT_IN.available(quantiles=False) if summed_terms(metric)]


def rows(n, days):
    rng = np.random.default_rng(n)
    actual = rng.gamma(4, 5, n) + 1e6
    at = np.datetime64("2026-01-05", "us") + rng.integers(0, days * 86_400, n).astype("m8[s]")
    columns = {
        "at": at,
        "actual": actual,
        "predicted": actual + rng.normal(0, 2, n),
        "w": rng.integers(0, 4, n),
    }
    frame = pl.DataFrame(columns).with_columns(pl.col("w").cast(float))
    return frame.with_columns(pl.when(pl.int_range(pl.len()) % 7 > 0).then("actual"))


@np.errstate(all="ignore")
def by_day(daily, metric):
    terms = summed_terms(metric)
    means = np.frombuffer(daily.means[metric.name]).reshape(-1, len(terms)).T
    sums = Sums(np.frombuffer(daily.weight), dict(zip(terms, means, strict=True)))
    return sums.grouped(np.array(daily.blocks) // 24)[1].value(metric)


@pytest.mark.parametrize(("n", "days", "weight"), [(300, 1, None), (300, 3, "w"), (150_000, 2, "w")])
def test_the_days_give_what_their_rows_do(n, days, weight):
    frame, roles = rows(n, days), Roles("actual", "predicted", weight=weight)
    whole, pending = FrameColumns("", roles, frame), frame["actual"].null_count()
    parts = frame.sort("at").with_columns(day=pl.col("at").dt.date()).partition_by("day", include_key=False)
    expected = [stored_scores(FrameColumns("", roles, part.drop_nulls()), BUILT_IN).scores for part in parts]
    stored = stored_scores(resolved(whole, pending), BUILT_IN).sums.daily
    for daily in stored, daily_sums.computed(whole, pending, METRICS, None):
        assert daily.days == [date(2026, 1, 5 + day) for day in range(days)]
        assert daily.n == [part["actual"].count() for part in parts]
        assert daily.pending == [part["actual"].null_count() for part in parts]
        assert daily.means["mase"] == b""
        for metric in (metric for metric in METRICS if metric.name != "mase"):
            assert by_day(daily, metric) == pytest.approx([e.metrics[metric.name] for e in expected], 1e-8)


def test_a_day_of_equal_actuals_has_no_r2_and_rows_without_a_time_have_no_day():
    days = [date(2026, 1, 5)] * 70 + [date(2026, 1, 6)] * 70 + [None] * 10
    actual = [0.1] * 70 + [0.7] * 70 + [*range(10)]
    frame = pl.DataFrame({"day": days, "actual": actual, "predicted": 0.3})
    daily = stored_scores(FrameColumns("", Roles("actual", "predicted"), frame), BUILT_IN).sums.daily
    assert (daily.days[-1], daily.n) == (None, [70, 70, 10])
    assert np.isfinite(by_day(daily, BUILT_IN["r2"])).tolist() == [False, False, True]
