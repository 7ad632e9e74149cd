"""Worked examples, and numbers that other tools get wrong."""

import math

import numpy as np
import polars as pl
import pytest
from pytest import approx  # noqa: PT013

HOUSES = {
    "size": [1500, 1200, 1800, 1400, 1600],
    "actual": [300, 250, 380, 290, 330],
    "predicted": [310, 240, 350, 300, 340],
}
POINTS = {"x": [2, 3, 4], "actual": [4, 8, 9]}


def test_houses(api):
    run = api.table("houses", HOUSES, unit="$1000s")
    assert [run["metrics"][name] for name in ("mae", "mse", "rmse", "r2")] == approx(
        [14, 260, 16.1245, 0.8617], abs=1e-4
    )
    assert [row["residual"] for row in api.get("/runs/houses/pairs")["pairs"]] == [-10, 10, 30, -10, -10]
    working = api.get("/runs/houses/explain")
    assert [working[name] for name in ("n", "sum_abs_error", "ssr", "mean_actual", "sst")] == [
        5,
        70,
        1300,
        310,
        9400,
    ]
    assert working["readings"]["mae"] == "off by 14 $1000s on average"
    assert working["readings"]["r2"] == "explains 86% of the variance"
    assert {step["name"]: step["working"] for step in working["steps"]}["r2"] == "1 − 1,300 / 9,400"


def test_line_a_against_line_b(api):
    a = api.table("line-a", POINTS, line={"slope": 2, "intercept": 1, "x": "x"})
    b = api.table("line-b", POINTS, line={"slope": 1, "intercept": 3, "x": "x"})
    assert [(row["predicted"], row["error"]) for row in api.get("/runs/line-a/pairs")["pairs"]] == [
        (5, 1),
        (7, -1),
        (9, 0),
    ]
    assert [a["metrics"][name] for name in ("mean_error", "mae", "mse")] == approx([0, 2 / 3, 2 / 3])
    assert [b["metrics"][name] for name in ("mae", "mse")] == approx([5 / 3, 3])
    assert "the errors cancel" in api.get("/runs/line-a/explain")["readings"]["mean_error"]
    result = api.compare("line-a", "line-b")
    mae = result["metrics"]["mae"]
    assert (mae["delta"], mae["p_value"], *mae["interval"]) == approx((1, 0.2254, -1.484, 3.484), abs=5e-4)
    assert (mae["better"], result["metrics"]["mse"]["better"], result["verdict"]) == (
        "a",
        "a",
        "inconclusive",
    )
    assert result["summary"] == (
        "line-a has the lower MAE (0.667 against 1.67) and MSE (0.667 against 3), but 3 pairs cannot rule"
        " out chance."
    )


@pytest.mark.parametrize(
    ("actual", "predicted", "weight", "expected"),
    [
        ([0, 10], [3, 12], None, {"mape": None, "wape": 0.5, "mae": 2.5}),
        ([0.1, 0.1, 0.1], [0.1, 0.1, 0.2], None, {"r2": None}),
        ([4], [9], None, {"mae": 5, "r2": None, "explained_variance": None}),
        ([4, 1], [9, 1], [1, 0], {"mae": 5, "r2": None, "explained_variance": None}),
        ([1e9 + 1, 1e9 + 2, 1e9 + 3], [1e9 + 1, 1e9 + 2, 1e9 + 4], None, {"r2": 0.5}),
        ([1e-6, 2e-6, 3e-6], [1e-6, 2e-6, 4e-6], None, {"r2": 0.5}),
        ([1, 2, 6], [2, 3, 4], None, {"r2": 4 / 7, "mape": 11 / 18}),
        ([-10, 10], [-12, 12], None, {"mape": 0.2, "rmsle": None}),
        ([100, 0], [80, 0], None, {"smape": 1 / 9}),
        ([1, 3], [-0.5, 3], None, {"msle": math.log(4) ** 2 / 2}),
        ([1, 3], [-1, 3], None, {"msle": None, "mae": 1}),
        ([0, 0], [1e200, 1e200], None, {"mae": 1e200, "mse": None}),
        ([0, 0], [1e-200, 1e-200], None, {"mae": 1e-200, "rmse": None}),
        ([[1], [2], [3]], [1, 2, 3], None, {"mse": 0}),
        ([0, 0, 0, 0], [1, 2, 4, 9], [1, 1, 1, 1], {"median_ae": 3}),
        ([0, 5], [1, 6], [0, 1], {"mape": 0.2}),
    ],
)
def test_awkward_numbers(lite, actual, predicted, weight, expected):
    lite.table(
        "run", {"actual": actual, "predicted": predicted, **({"sample_weight": weight} if weight else {})}
    )
    found = lite.get("/runs/run/metrics")
    for name, value in expected.items():
        assert found["metrics"][name] == (value and approx(value, rel=1e-12, abs=0))
    assert {name for name, value in found["metrics"].items() if value is None} == set(found["undefined"])


def test_a_missing_value_is_refused_or_dropped(api):
    body = '{"name": "gappy", "actual": [10, 20, 90], "predicted": [11, 21, NaN]}'
    assert (
        "row 3" in api.call("POST", "/runs", data=body, content_type="application/json", expect=422)["detail"]
    )
    run = api.call("POST", "/runs", data=body, content_type="application/json", missing="drop")
    assert (run["metrics"]["mae"], run["n"], run["dropped"]) == (1, 2, 1)
    api.log("whole", [10, 20, 90], [11, 21, 95])
    assert [len(board["entries"]) for board in api.get("/leaderboard")["boards"]] == [1, 1]


@pytest.mark.parametrize(
    ("dtype", "actual", "predicted", "mse"), [(pl.UInt8, 10, 30, 400), (pl.Int32, 0, 50_000, 2.5e9)]
)
def test_narrow_integers_do_not_wrap(lite, dtype, actual, predicted, mse):
    frame = pl.DataFrame({"actual": [actual], "predicted": [predicted]}).cast(dtype)
    assert lite.frame("run", frame)["metrics"]["mse"] == mse


@pytest.mark.parametrize(
    ("actual", "predicted"),
    [
        ([1, 2], [1]),
        ([True, False], [1, 0]),
        ([1, True], [1, 1]),
        ([], []),
        (["1"], [1]),
        ([[1, 2], [3]], [[1, 2], [3, 4]]),
        ([{}], [1]),
    ],
)
def test_malformed_arrays_are_refused(lite, actual, predicted):
    lite.log("run", actual, predicted, expect=422)
    assert lite.names() == []


@pytest.mark.parametrize("weight", [[1, -1, 1], [0, 0, 0]])
def test_bad_weights_are_refused(lite, weight):
    pairs = {"actual": [1, 2, 3], "predicted": [1, 2, 3], "sample_weight": weight}
    assert lite.table("run", pairs, expect=422)["code"] == "invalid_weight"


def test_a_repeated_id_is_named(api):
    pairs = {"id": ["x", "y", "z", "x"], "actual": [1, 2, 3, 1], "predicted": [1, 2, 3, 1]}
    assert "'x'" in api.table("run", pairs, expect=422)["detail"]


def test_ids_pair_in_any_order_and_as_numbers_or_text(api):
    a = api.table("a", {"id": [1, 2, 3], "actual": [10, 20, 30], "predicted": [11, 22, 33]})
    b = api.table("b", {"id": ["3", "1", "2"], "actual": [30, 10, 20], "predicted": [33, 11, 22]})
    result = api.compare()
    assert (result["paired_by"], result["verdict"], a["fingerprint"]) == ("id", "tie", b["fingerprint"])


def test_one_other_actual_is_another_test_set(api):
    actual = np.arange(20_000.0)
    a = api.log("a", actual, actual)
    b = api.log("b", np.append(actual[:-1], 5), actual)
    assert a["fingerprint"] != b["fingerprint"]
    assert "row 20,000" in api.compare(expect=409)["detail"]


def test_outputs_are_scored_apart_and_averaged(api):
    assert api.log("two", [[0, 0], [0, 0]], [[1, 7], [1, 7]])["metrics"]["rmse"] == 4
    assert [each["metrics"]["rmse"] for each in api.get("/runs/two/metrics", by="output")["slices"]] == [1, 7]


def test_awkward_names_stay_distinct(api):
    names = ["eu/ridge", "top 5%", "it's", "模型", "Ridge", "ridge", "a@1"]
    ids = {name: api.log(name, predicted=[5, 7, index])["id"] for index, name in enumerate(names)}
    for name in names:
        assert api.names(where="name = '{}'".format(name.replace("'", "''"))) == [name]
        assert api.compare(name, "ridge")["a"]["id"] == api.get("/resolve", run=name)["id"] == ids[name]
        assert "/" in name or api.get(f"/runs/{name}")["id"] == ids[name]
    assert api.names(sort="name") == sorted(names)
