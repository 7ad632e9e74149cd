from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from pytest import approx  # noqa: PT013
from scipy import stats
from sklearn import metrics as sk


@pytest.fixture
def orders():
    rng, size = np.random.default_rng(0), 3000
    actual = rng.gamma(5, 10, size)
    return pl.DataFrame(
        {
            "id": np.arange(size),
            "city": rng.choice(["Lyon", "O'Fallon", "Oslo", "Turin"], size),
            "size (m²)": rng.uniform(0, 1, size),
            "day": [date(2026, 1, 1) + timedelta(days=int(each)) for each in rng.integers(0, 200, size)],
            "store": rng.integers(0, 40, size),
            "actual": actual,
            "predicted": actual + rng.normal(0, 5, size),
        }
    )


def rival(orders, extra=0.0, seed=1):
    noise = pl.Series(np.random.default_rng(seed).normal(0, 5, len(orders)))
    return orders.with_columns(predicted=pl.col("actual") + noise + extra)


def test_independent_rows_get_the_paired_t_test(api, orders):
    other = rival(orders, 1.5)
    api.frame("a", orders)
    api.frame("b", other.sample(fraction=1, shuffle=True, seed=0))
    found = api.compare()["metrics"]
    errors = [(frame["predicted"] - frame["actual"]).to_numpy() for frame in (other, orders)]
    for name, power in (("mae", 1), ("mse", 2)):
        test = stats.ttest_rel(*(np.abs(each) ** power for each in errors))
        # The correction for skew can only make it less sure, and here by very little.
        assert found[name]["p_value"] >= test.pvalue * (1 - 1e-9)
        assert (found[name]["p_value"], *found[name]["interval"]) == approx(
            (test.pvalue, *test.confidence_interval()), rel=0.002
        )
    assert found["rmse"]["p_value"] == approx(found["mse"]["p_value"]) == found["r2"]["p_value"]


@pytest.mark.parametrize("confidence", [0.6, 0.95])
def test_interval_p_value_and_verdict_agree(lite, orders, confidence):
    lite.frame("a", orders)
    lite.frame("b", rival(orders, -0.2))
    result = lite.compare(by="store", metrics="all", confidence=confidence)
    for part in (result, *result["slices"]):
        for entry in part["metrics"].values():
            if entry["interval"]:
                low, high = entry["interval"]
                assert low <= entry["delta"] <= high
                assert (low > 0 or high < 0) == (entry["p_value"] < 1 - confidence)
        assert (part["verdict"] != "inconclusive") == (part["metrics"]["rmse"]["p_value"] < 1 - confidence)


def test_degenerate_comparisons_are_sensible(lite):
    def verdict(actual, a, b):
        lite.log("a", actual, a)
        lite.log("b", actual, b)
        result = lite.compare()
        return result["verdict"], result["metrics"]["rmse"]["interval"]

    assert verdict([1], [2], [5]) == ("inconclusive", None)
    assert verdict([1], [2], [2]) == ("tie", None)
    assert verdict([1, 2, 3], [2, 2, 2], [2, 2, 2]) == ("tie", [0, 0])
    assert verdict([1, 2], [2, 3], [3, 4]) == ("inconclusive", None)
    assert verdict([*range(20)], [*range(1, 21)], [*range(2, 22)])[0] == "a"
    assert verdict([*range(20)], [*range(20)], [x + x % 3 for x in range(20)])[0] == "a"
    assert verdict([1, 2, 3], [2, 3, 4], [0, 1, 2]) == ("inconclusive", [0, 0])


def test_equal_biases_of_opposite_sign_have_no_winner(lite, orders):
    lite.frame("a", rival(orders, 3, seed=1))
    lite.frame("b", rival(orders, -3, seed=2))
    assert lite.compare(metric="mean_error")["verdict"] == "inconclusive"


def test_other_test_sets_are_refused_or_shared(api, orders):
    api.frame("a", orders[:2000])
    api.frame("b", rival(orders)[500:])
    assert "id '0'" in api.compare(expect=409)["detail"]
    shared = api.compare(rows="shared")
    assert (shared["n"], shared["only_a"], shared["only_b"]) == (1500, 500, 1000)
    assert shared["metrics"]["mae"]["b"] == approx(
        sk.mean_absolute_error(*rival(orders)[500:2000]["actual", "predicted"])
    )
    api.frame("b", orders[:2000], weight="size (m²)")
    assert api.compare(expect=409)["code"] == "weights_differ"
    api.log("b")
    assert api.compare(expect=409)["code"] == "lengths_differ"


def test_actuals_that_only_float32_confuses_are_still_told_apart(lite):
    lite.log("a", [1e9 + 1, 1e9 + 2], [0, 0])
    lite.log("b", [1e9 + 1, 1e9 + 3], [1, 1])
    assert lite.compare(expect=409)["code"] == "actuals_differ"
    assert lite.get("/leaderboard")["board_count"] == 2


@pytest.mark.parametrize("by", ["city", "size (m²)", "day", "store", ["city", "day"], "actual"])
def test_each_slice_is_what_its_where_selects(lite, orders, by):
    gappy = orders.with_columns(
        pl.when(pl.col("id") % 50 > 0).then(pl.col("city", "size (m²)", "day")).name.keep()
    )
    lite.frame("a", gappy)
    slices = lite.get("/runs/a/metrics", by=by)["slices"]
    assert sum(each["n"] for each in slices) == len(orders)
    assert 4 < len(slices) <= 200
    for each in (*slices[:3], *slices[-3:]):
        alone = lite.get("/runs/a/metrics", where=each["where"])
        assert (alone["n"], {name: alone["metrics"][name] for name in each["metrics"]}) == (
            each["n"],
            approx(each["metrics"]),
        )


def test_dates_of_any_century_can_be_sliced(lite):
    days = [f"{year:04}-06-01" for year in range(2, 2002, 20)]
    lite.table("a", {"day": days, "actual": [1] * 100, "predicted": [2] * 100})
    slices = lite.get("/runs/a/metrics", by="day")["slices"]
    assert (slices[0]["value"], sum(each["n"] for each in slices)) == ("[0002-06-01, 0070-01-01)", 100)


def test_slices_page_and_sort(api, orders):
    api.frame("a", orders)
    api.frame("b", rival(orders))
    for path, query, sort, key in (
        ("/runs/a/metrics", {}, "-mae", lambda each: each["metrics"]["mae"]),
        ("/compare", {"a": "a", "b": "b"}, "-delta", lambda each: each["metrics"]["rmse"]["delta"]),
    ):
        everything = api.get(path, by="store", **query)["slices"]
        first = api.get(path, by="store", sort=sort, limit=25, **query)
        second = api.get(path, by="store", sort=sort, limit=25, cursor=first["next"], **query)
        assert (first["slice_count"], second["next"]) == (40, None)
        assert [each["value"] for each in first["slices"] + second["slices"]] == [
            each["value"] for each in sorted(everything, key=key)[::-1]
        ]
    alone = api.compare(where="store = 0")["metrics"]["mae"]["p_value"]
    assert everything[0]["metrics"]["mae"]["p_value"] == approx(min(1, 40 * alone))


def test_where_on_pairs(lite, orders):
    lite.frame("a", orders)
    where = "city like 'O%' and not (`size (m²)` > 0.5 or day < '2026-02-01')"
    where += " and abs_error > 1 and store not in (1, 2)"
    expected = orders.filter(
        pl.col("city").str.starts_with("O"),
        pl.col("size (m²)") <= 0.5,
        pl.col("day") >= date(2026, 2, 1),
        (pl.col("predicted") - pl.col("actual")).abs() > 1,
        ~pl.col("store").is_in([1, 2]),
    )
    assert lite.get("/runs/a/metrics", where=where)["n"] == len(expected)
    nothing = lite.get("/runs/a/metrics", where="store < 0", by="city")
    assert (nothing["n"], nothing["metrics"]["mae"], nothing["slices"]) == (0, None, [])
    assert lite.compare("a", "a", where="store < 0", by="city")["verdict"] == "inconclusive"
    assert "'city'" in lite.get("/runs/a/metrics", where="citty = 'x'", expect=422)["detail"]
    lite.compare("a", "a", where="error > 0", expect=422)


def test_average_by_tests_the_series_means(api, orders):
    frames = {"a": orders, "b": rival(orders, 1)}
    means = {}
    for name, frame in frames.items():
        api.frame(name, frame)
        rmse = ((pl.col("predicted") - pl.col("actual")) ** 2).mean().sqrt()
        means[name] = frame.group_by("store").agg(rmse).sort("store")["predicted"].to_numpy()
    entry = api.compare(average_by="store")["metrics"]["rmse"]
    assert (entry["a"], entry["p_value"]) == approx(
        (means["a"].mean(), stats.ttest_rel(means["b"], means["a"]).pvalue)
    )
    values = [entry["value"] for entry in api.get("/leaderboard", average_by="store")["boards"][0]["entries"]]
    assert values == approx(sorted(each.mean() for each in means.values()))
    api.get("/leaderboard", average_by="stroe", expect=422)


def test_roles_choose_the_test_and_can_be_overridden(lite, orders):
    lite.frame("a", orders, group="store", time="day")
    lite.frame("b", rival(orders))
    assert "shocks common" in lite.compare()["method"]
    assert "40 groups" in lite.compare(time="")["method"]
    assert "cosine" in lite.compare(group="")["method"]
    assert "independent" in lite.compare(group="", time="")["method"]
    assert "Diebold-Mariano" in lite.compare(horizon=2)["method"]
    lite.compare(horizon=2, time="", expect=422)


def test_quantile_metrics(api, orders):
    middle = pl.col("predicted")
    frame = orders.with_columns(lo=middle - 6, mid=middle, hi=middle + pl.col("store") - 1.5).drop(
        "predicted"
    )
    run = api.frame("a", frame, quantile=["0.1:lo", "0.5:mid", "0.9:hi"])
    actual, low, high = (frame[name].to_numpy() for name in ("actual", "lo", "hi"))
    losses = [
        sk.mean_pinball_loss(actual, frame[name], alpha=level)
        for name, level in (("lo", 0.1), ("mid", 0.5), ("hi", 0.9))
    ]
    found = api.get("/runs/a/metrics")
    assert run["columns"]["predicted"] == "mid"
    assert [each["pinball"] for each in found["quantiles"]] == approx(losses)
    assert (found["quantiles"][0]["hit_rate"], found["crossings"]) == (
        approx(np.mean(actual <= low)),
        (frame["store"] < 2).sum(),
    )
    expected = {
        "pinball": np.mean(losses),
        "wql": 2 * np.mean(losses) / actual.mean(),
        "coverage": np.mean((low <= actual) & (actual <= high)),
        "interval_width": np.mean(high - low),
        "interval_score": np.mean(
            high - low + 10 * np.maximum(low - actual, 0) + 10 * np.maximum(actual - high, 0)
        ),
    }
    assert {name: found["metrics"][name] for name in expected} == approx(expected)
    api.frame("b", orders)
    assert api.names(where="coverage > 0.5") == ["a"]
    api.compare(metric="pinball", expect=422)


def test_the_rows_that_got_worse_most(api):
    api.table("a", {"id": ["x", "y", "z"], "actual": [1, 2, 3], "predicted": [1, 5, 4]})
    api.table("b", {"id": ["z", "y", "x"], "actual": [3, 2, 1], "predicted": [4, 2, -3]})
    rows = api.get("/compare/pairs", a="a", b="b")["pairs"]
    assert rows[0] == {
        "id": "x",
        "actual": 1,
        "predicted_a": 1,
        "predicted_b": -3,
        "error_a": 0,
        "error_b": -4,
        "delta": 4,
    }
    assert api.get("/compare/pairs", a="a", b="b", sort="delta", limit=1)["pairs"][0]["id"] == "y"


@pytest.mark.parametrize(
    ("fault", "where"),
    [
        (pl.col("city") == "O'Fallon", "city = 'O''Fallon'"),
        (pl.col("store") == 17, "store = 17"),
        ((pl.col("city") == "Oslo") & (pl.col("size (m²)") >= 0.7), "city = 'Oslo' and `size (m²)` >= 0.7"),
    ],
)
def test_a_planted_fault_is_the_first_segment_and_fails_the_gate(lite, orders, fault, where):
    lite.frame("a", orders)
    lite.frame("b", rival(orders, fault * 15))
    first = lite.get("/compare/segments", a="a", b="b")["segments"][0]
    assert first["where"].startswith(where) or first["where"][:-3].startswith(where[:-1])
    pasted = lite.compare(where=first["where"])
    assert (pasted["n"], pasted["metrics"]["rmse"]["delta"]) == (first["n"], approx(first["delta"]))
    rule = {"metric": "rmse", "max_worsening": 0.1, "by": "store" if "store" in where else "city"}
    assert (
        lite.call("POST", "/gate", {"candidate": "b", "baseline": "a", "rules": [rule]})["outcome"] == "fail"
    )


def test_noise_and_a_runs_own_error_column_yield_no_segment(api, orders):
    for name, frame in (("a", orders), ("b", rival(orders))):
        api.frame(name, frame.with_columns(miss=(pl.col("predicted") - pl.col("actual")).abs()))
    found = api.get("/compare/segments", a="a", b="b")
    assert (found["segments"], found["features"]) == ([], ["city", "size (m²)", "day", "store"])


@pytest.mark.parametrize("metric", ["mae", "median_ae"])
@pytest.mark.parametrize(
    ("roles", "average_by"), [({"group": "store"}, "series"), ({"group": "series", "output": "series"}, None)]
)
def test_averaged_cells_inside_groups_still_vary(lite, metric, roles, average_by):
    rng, row = np.random.default_rng(0), np.arange(12)
    for name in "ab":
        pairs = {"store": row // 2, "series": row, "actual": 0 * row, "predicted": rng.normal(size=12)}
        lite.table(name, pairs, columns=roles)
        lite.table(f"plain-{name}", pairs, columns={"group": roles["group"]})
    averaged = lite.compare(metric=metric, average_by=average_by)["metrics"][metric]
    plain = lite.compare("plain-a", "plain-b")["metrics"]["mae"]  # Each series is one row.
    assert averaged["p_value"] == pytest.approx(plain["p_value"])


def test_mase_needs_one_scale(lite):
    for name, scale in (("a", 1), ("b", 2)):
        lite.table(name, {"actual": [1, 2], "predicted": [2, 4], "s": [scale] * 2}, columns={"scale": "s"})
    assert lite.compare(metric="mase", expect=409)["code"] == "scales_differ"
    assert lite.compare()["verdict"] == "tie"


def test_the_order_and_names_of_id_columns_leave_the_fingerprint_alone(lite):
    pairs = {"s": ["x", "x", "y"], "h": [1, 2, 1], "actual": [1, 2, 3], "predicted": [1, 2, 4]}
    runs = [lite.table("a", pairs, columns={"id": names}) for names in (["s", "h"], ["h", "s"])]
    pairs["a"] = pairs.pop("s")
    runs.append(lite.table("a", pairs, columns={"id": ["a", "h"]}))
    assert len({run["fingerprint"] for run in runs}) == 1


@pytest.mark.parametrize("columns", [{"output": "target"}, {}])
def test_runs_whose_outputs_differ_are_refused(lite, columns):
    pairs = {"actual": [1, 2, 3, 4], "predicted": [1, 2, 3, 5]}
    lite.table("a", pairs | {"target": list("xyxy")}, columns={"output": "target"})
    lite.table("b", pairs | {"target": list("xxyy")}, columns=columns)
    assert lite.compare(expect=409)["code"] == "outputs_differ"
