"""Drift in a model's inputs and predictions."""

from datetime import timedelta

import numpy as np
import polars as pl

from evalbook.pair_queries import profiles
from evalbook.services.caller import Caller
from evalbook.services.history import drift
from tests.api.test_history import MONDAY

KM, CITY = pl.col("km"), pl.col("city")


def days(first, count, each=48):
    """Rows that all wait for their actuals."""
    rows, rng = np.arange(first * each, (first + count) * each), np.random.default_rng(first)
    return pl.DataFrame(
        {
            "id": rows,
            "at": pl.Series(MONDAY.timestamp() * 1e6 + rows * (86400e6 / each)).cast(pl.Int64),
            "km": rng.lognormal(1.4, 0.4, len(rows)),
            "city": rng.choice(["Oslo", "Bergen", "Bodø"], len(rows), p=[0.6, 0.3, 0.1]),
            "actual": pl.Series([None] * len(rows), dtype=pl.Float64),
            "predicted": rng.normal(30, 5, len(rows)),
        }
    ).with_columns(pl.col("at").cast(pl.Datetime("us", "UTC")))


def log(api, *frames, name="eta"):
    for frame in frames:
        api.frame(name, frame, dataset=name, actuals="dataset")


def week(number):
    return str((MONDAY + timedelta(weeks=number)).date())


def test_other_use_cases_get_the_drifted_columns_and_read_only_what_is_new(lite, monkeypatch):
    log(lite, *(days(7 * number, 7) for number in range(8)))
    caller, read, profile = Caller(lite.database), [], profiles.profile
    assert drift.drifted(caller) == []
    monkeypatch.setattr(profiles, "profile", lambda *given: read.append(given[0]) or profile(*given))
    log(lite, days(56, 7).with_columns(KM * 1000))
    assert [(each.name, each.column, each.kind) for each in drift.drifted(caller)] == [("eta", "km", "shift")]
    assert {*map(str, read)} == {week(8)}
    monkeypatch.delattr(drift, "_runs")
    assert len(drift.drifted(caller, ["eta"])) == 1
