"""Watches on histories that get worse."""

import numpy as np
import polars as pl
import pytest

from tests.api.test_history import days


def weeks(api, first, count, **how):
    api.frame("eta", days(7 * first, 7 * count, **how))
    api.work()


def test_a_calendar_watch_learns_fires_names_the_segment_and_resolves(one):
    one.put("any", every="week")
    one.put("large", every="week", min_worsening=2)
    one.put("dry", every="week", where="weather = 'dry'", min_worsening=0.2)
    one.put("sliced", every="week", by="weather", min_worsening=2)

    def states():
        return [watch["state"] for watch in one.get("/watches")["watches"]]

    weeks(one, 0, 2)
    assert states() == ["learning"] * 4
    weeks(one, 2, 14)
    assert (states(), one.alerts()) == (["ok"] * 4, [])
    weeks(one, 16, 4, rain_noise=5)
    assert states() == ["firing", "ok", "ok", "firing"]
    (text,) = one.alerts("text", watch="any")
    assert "worse since 2026-04-27" in text
    assert "Where `weather = " in text
    assert [reason["where"] for reason in one.get("/watches/sliced")["reasons"]] == ["weather = 'rain'"]
    weeks(one, 20, 6)
    assert one.alerts(watch="any") == ["watch.firing", "watch.resolved"]


def test_a_period_that_has_only_begun_breaks_no_bound(one):
    one.put(every="week", max=2)
    weeks(one, 0, 3)
    one.frame("eta", days(21, 1, noise=9))
    one.work()
    assert one.state() == "ok"
    one.frame("eta", days(22, 6, noise=9))
    one.work()
    assert "for the week of 2026-01-26, above the maximum of 2." in one.alerts("text")[0]


@pytest.mark.parametrize(
    ("metric", "reached", "missed"),
    [("r2", 0.3, 0.6), ("mean_error", 3, 9), ("coverage", 3, 9)],
)
def test_min_worsening_follows_the_direction_of_the_metric(one, metric, reached, missed):
    """R² falls from 0.97 to 0.55, the mean error from -1 to -6, and 80% intervals cover 83%, then 98%."""
    for version in range(18):
        rng, late = np.random.default_rng(version), version >= 13
        actual = rng.normal(50, 9, 1000)
        predicted = actual + rng.normal(-6 if late else -1, 1, 1000)
        width = np.where(np.arange(1000) < (980 if late else 830) + rng.integers(-3, 4), 99, 1e-6)
        columns = {"actual": actual, "predicted": predicted, "lo": predicted - width, "hi": predicted + width}
        one.table(
            "eta",
            pl.DataFrame(columns).to_dict(as_series=False),
            columns={"quantiles": {"0.1": "lo", "0.9": "hi"}},
        )
    states = [one.put(metric=metric, min_worsening=each)["state"] for each in (reached, missed)]
    assert states == ["firing", "ok"]
