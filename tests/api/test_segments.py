"""Segments are where b is worse than it is elsewhere, described by columns that are no predictions."""

import numpy as np
import polars as pl
import pytest

SERIES, HORIZON = np.indices((1000, 8)).reshape(2, -1) + 1
ACTUAL = 100.0 + SERIES


def noise(seed):
    return np.random.default_rng(seed).normal(0, np.sqrt(HORIZON))


def search(api, errors, features=None, **query):
    shared = {"series": SERIES, "horizon": HORIZON, "region": SERIES % 5, **(features or {})}
    for name, each in (("a", noise(0)), ("b", errors)):
        api.table(name, {"actual": ACTUAL, "predicted": ACTUAL + each, **shared}, columns={"group": "series"})
    return api.get("/compare/segments", a="a", b="b", **query)


@pytest.mark.parametrize("metric", ["mae", "rmse"])
@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("horizon", [1, 8, None])
def test_only_what_is_worse_than_elsewhere_is_found(lite, metric, seed, horizon):
    found = search(lite, noise(seed) * np.where(horizon == HORIZON, 1.6, 1.2), metric=metric)["segments"]
    assert [each["where"] for each in found] == ([f"horizon = {horizon}"] if horizon else [])


def test_predictions_are_searched_only_if_named(lite):
    other = ACTUAL + noise(2)
    predictions = {
        "AutoETS": other * 3,
        "AutoETS-lo-80": other - 50,
        "yhat_lower": other - 50,
        "pred_ridge": other + 10,
        "Theta": other,
        "lag_copy": ACTUAL + noise(0),
    }
    inputs = {"lag_1": other, "forecast_horizon": HORIZON, "area": other * 7}
    found = search(lite, noise(1), predictions | inputs)
    assert set(found["features"]) == {"series", "horizon", "region", *inputs}
    assert lite.get("/compare/segments", a="a", b="b", by="Theta")["features"] == ["Theta"]


def test_a_column_that_only_b_has_is_listed_and_one_of_single_rows_is_refused(lite):
    rows = pl.DataFrame({"id": range(12_000), "actual": 1.0, "predicted": 2.0})
    lite.frame("a", rows)
    lite.frame("b", rows.with_columns(note=pl.format("row {}", "id")).reverse())
    assert lite.get("/compare/pairs", a="a", b="b", sort="id", limit=1)["pairs"][0]["note"] == "row 0"
    assert "of their own" in lite.get("/compare/segments", a="a", b="b", by="note", expect=422)["detail"]


def test_a_segment_counts_its_rows_as_a_slice_does(lite):
    errors = noise(1) * np.where(HORIZON == 8, 2, 1)
    (found,) = search(lite, errors, {"sample_weight": SERIES % 2})["segments"]
    assert found["n"] == lite.compare(where=found["where"])["n"] == 1000
