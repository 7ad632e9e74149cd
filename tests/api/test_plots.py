import numpy as np
import polars as pl
import pytest


def test_a_large_run_is_binned_and_keeps_its_outlier(lite):
    rng = np.random.default_rng(0)
    actual = rng.normal(size=200_000)
    predicted = actual + rng.normal(size=len(actual))
    actual[77], predicted[77] = 0, 40
    lite.frame(
        "a",
        pl.DataFrame({"actual": actual, "predicted": predicted, "kind": rng.choice(["x", "y"], len(actual))}),
    )
    scatter = lite.get("/runs/a/plots/scatter")
    assert (scatter["binned"], sum(scatter["count"]), len(lite.last.data) < 60_000) == (
        True,
        len(actual),
        True,
    )
    assert (0, 40, 1) in zip(scatter["x"], scatter["y"], scatter["count"], strict=True)
    histogram = lite.get("/runs/a/plots/histogram")
    assert (sum(histogram["count"]) + histogram["below"] + histogram["above"], histogram["max"]) == (
        len(actual),
        40,
    )
    assert histogram["edges"][-1] < 10
    trend = lite.get("/runs/a/plots/trend", x="kind")
    assert (trend["x_axis"]["categories"], sum(trend["count"])) == (["x", "y"], len(actual))


def test_a_small_comparison_shows_both_lines_through_the_points(lite):
    for name, slope, intercept in (("a", 2, 1), ("b", 1, 3)):
        lite.table(name, {"x": [4, 2, 3], "actual": [9, 4, 8]}, line={"slope": slope, "intercept": intercept})
    plot = lite.get("/compare/plots/trend", a="a", b="b", x="x")
    assert [plot[key] for key in ("binned", "x", "actual", "a", "b")] == [
        False,
        [2, 3, 4],
        [4, 8, 9],
        [5, 7, 9],
        [5, 6, 7],
    ]
    for kind in ("scatter", "histogram", "trend"):
        assert lite.get(f"/runs/a/plots/{kind}", where="x > 9")["n"] == 0


@pytest.mark.parametrize("unit", [1, 2.0**1022])
def test_a_trend_is_weighted_as_the_metrics_are(lite, unit):
    weights = [3.0 * unit, unit, 0]
    lite.frame(
        "a",
        pl.DataFrame({"actual": [1, 5, 9], "predicted": [2, 6, 999], "weight": weights, "x": 1}),
        weight="weight",
    )
    found = lite.get("/runs/a/plots/trend", x="x")
    assert (found["n"], found["actual"], found["predicted"]) == (2, [2], [3])
