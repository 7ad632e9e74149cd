"""The scores that forecasters are judged by: WIS, the coverage of each interval, and weighted series."""

import numpy as np
import pytest

from evalbook.metrics import registry

ACTUAL = np.arange(40.0)
LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)


def forecast(api, name, misses, levels=LEVELS, **labels):
    """The 50% interval reaches 1 to each side, and the 90% interval 1.8."""
    median = ACTUAL + np.resize(misses, len(ACTUAL))
    pairs = {"actual": ACTUAL, "predicted": median} | {f"q{q}": median + 4 * (q - 0.5) for q in levels}
    columns = {"predicted": "predicted", "quantiles": {str(q): f"q{q}" for q in levels}}
    return api.table(name, pairs, columns=columns, **labels)


def test_wis_needs_central_intervals_around_a_median(lite):
    assert forecast(lite, "central", [0])["metrics"]["wis"] == pytest.approx((0.25 * 2 + 0.05 * 3.6) / 2.5)
    for levels in ((0.1, 0.9), (0.1, 0.5, 0.8), (0.1, 0.6, 0.9)):
        run = forecast(lite, "other", [0], levels)
        assert run["metrics"]["wis"] is None
        assert "central intervals" in run["undefined"]["wis"]


def test_wis_and_every_coverage_are_searched_ranked_and_followed(api):
    forecast(api, "a", [0, 1.5], evaluated_at="2026-01-01")
    forecast(api, "b", [0, 3, 3, 3], evaluated_at="2026-01-01")
    api.log("point", ACTUAL, ACTUAL)
    assert api.names(where="wis > 0", sort="-wis") == ["b", "a"]
    assert api.names(where="coverage_50 < 0.4") == ["b"]
    assert api.names(where="metrics.coverage_90 > 0", sort="coverage_90") == ["b", "a"]
    board = api.get("/leaderboard", metric="coverage_50", where="coverage_90 > 0")["boards"][0]
    assert [(each["run"]["name"], each["value"]) for each in board["entries"]] == [("a", 0.5), ("b", 0.25)]
    for every in (None, "day"):
        found = api.get("/history", metric="coverage_50", name="b", every=every, where="coverage_90 > 0")
        assert [point["value"] for point in found["series"][0]["points"]] == [0.25]
    assert api.compare(metric="wis")["metrics"]["wis"]["p_value"] is not None


def test_runs_of_an_earlier_release_get_them(lite, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.delitem(registry.BUILT_IN, "wis")
        earlier.setattr(registry, "coverages", lambda levels: [])
        assert not {"wis", "coverage_50"} & forecast(lite, "a", [0, 1.5])["metrics"].keys()
    assert lite.names(where="wis > 0 and coverage_50 = 0.5") == ["a"]


def series(api, name, errors, weights, lengths=4, **columns):
    """Each series has one error and one weight on all its rows."""
    each = {"series": np.arange(len(errors)), "predicted": errors, "weight": weights, **columns}
    pairs = {key: np.repeat(values, lengths) for key, values in each.items()}
    rows = len(pairs["series"])
    roles = {role: role for role in ("weight", "squared_scale", "output") if role != "output" or role in each}
    return api.table(name, pairs | {"actual": np.zeros(rows), "squared_scale": np.ones(rows)}, columns=roles)


def averaged(api, name="a", **query):
    return api.get(f"/runs/{name}/metrics", metrics="rmsse", average_by="series", **query)


def test_each_series_counts_by_its_mean_weight(lite):
    series(lite, "a", [1, 9, 2, 4, 50], [9, 1, 1, 3, 0], [2, 7, 3, 3, 3], store=[*"xxyyy"])
    assert averaged(lite, where="store = 'x'")["metrics"]["rmsse"] == pytest.approx(1.8)
    found = averaged(lite, by="store")
    assert found["metrics"]["rmsse"] == pytest.approx(32 / 14)
    assert [each["metrics"]["rmsse"] for each in found["slices"]] == pytest.approx([1.8, 3.5])


def test_outputs_count_equally_whatever_their_weights(lite):
    series(lite, "a", [1, 9, 2, 4], [9, 1, 100, 300], output=[*"xxyy"])
    assert averaged(lite)["metrics"]["rmsse"] == pytest.approx((1.8 + 3.5) / 2)
    pooled = lite.get("/runs/a/metrics", metrics="mae", average_by="output")
    assert pooled["metrics"]["mae"] == pytest.approx((1.8 + 3.5) / 2)


def test_the_test_of_weighted_series_is_that_of_their_weighted_scores(lite):
    rng = np.random.default_rng(0)
    weights, lengths = rng.uniform(1, 9, 60), rng.integers(2, 9, 60)
    for name in "ab":
        errors = rng.uniform(1, 3, 60)
        series(lite, name, errors, weights, lengths)
        series(lite, f"one-row-{name}", errors, weights, 1)
    found = lite.compare(metric="rmsse", average_by="series", group="series", time="")["metrics"]["rmsse"]
    rows = lite.compare("one-row-a", "one-row-b", metric="mae", group="series", time="")["metrics"]["mae"]
    for field in ("a", "b", "interval", "p_value"):
        assert found[field] == pytest.approx(rows[field], rel=0.01)
    board = lite.get("/leaderboard", metric="rmsse", average_by="series", where="name in ('a', 'b')")
    values = [each["value"] for each in board["boards"][0]["entries"]]
    assert values == pytest.approx(sorted([rows["a"], rows["b"]]))


def test_the_history_of_a_coverage_outlives_pruning(lite):
    for day, misses in ((1, [0, 3]), (20, [0])):
        forecast(lite, "a", misses, evaluated_at=f"2025-01-{day:02}", dataset="live")
    assert lite.call("POST", "/prune", {"name": "a", "before": "2025-01-10"})["runs"] == 1
    (found,) = lite.get("/history", metric="coverage_50", name="a", every="day")["series"]
    assert [point["value"] for point in found["points"]] == [0.5, 1]
