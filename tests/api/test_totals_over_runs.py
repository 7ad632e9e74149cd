"""Boards, summaries and histories of rows that are combined, against pandas."""

import numpy as np
import pandas as pd
from pytest import approx  # noqa: PT013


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


def weeks(rows):
    return [week for _, week in rows.groupby(rows.ds.dt.to_period("W"))]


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
