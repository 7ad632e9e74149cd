"""Boards, summaries and histories set side by side only what is comparable."""

import numpy as np
import pytest
from pytest import approx  # noqa: PT013

ACTUALS = {
    name: np.random.default_rng(seed).normal(10, 3, 200 + 50 * seed)
    for seed, name in enumerate(("test", "validation", "train", "fold-1", "fold-2"))
}


def model(api, name, noise, on="test", seed=0, ids=False, **labels):
    actual = ACTUALS[on]
    pairs = {
        "actual": actual,
        "predicted": actual + np.random.default_rng(seed + 9).normal(0, noise, len(actual)),
    }
    if ids:
        pairs["id"] = [f"{on}-{row}" for row in range(len(actual))]
    return api.table(name, pairs, **{"dataset": on, **labels})


def names(board):
    return [entry["run"]["name"] for entry in board["entries"]]


@pytest.fixture
def overfit(api):
    for name, noises in (("small", (1, 1, 1)), ("big", (1.5, 1.5, 0.01))):
        for on, noise in zip(("test", "validation", "train"), noises, strict=True):
            model(api, name, noise, on)
    return api


def test_training_boards_come_last_and_stay_out_of_overall(overfit):
    result = overfit.get("/leaderboard")
    assert [(board["dataset"], board["split"], names(board)[0]) for board in result["boards"]] == [
        ("validation", "validation", "small"),
        ("test", "test", "small"),
        ("train", "train", "big"),
    ]
    assert [(row["name"], row["boards"], row["win_rate"]) for row in result["overall"]] == [
        ("small", 2, 1),
        ("big", 2, 0),
    ]
    assert overfit.get("/leaderboard", split="test")["board_count"] == 1


def test_summaries_and_histories_never_mix_splits(overfit):
    groups = overfit.get("/summary")["groups"]
    assert [(group["split"], group["key"], group["count"], group["comparable"]) for group in groups] == [
        ("test", "small", 1, True),
        ("test", "big", 1, True),
        ("validation", "small", 1, True),
        ("validation", "big", 1, True),
        ("train", "big", 1, True),
        ("train", "small", 1, True),
    ]
    series = overfit.get("/history", name="big")["series"]
    assert [(each["split"], len(each["points"])) for each in series] == [
        ("test", 1),
        ("validation", 1),
        ("train", 1),
    ]


def test_a_run_without_a_split_joins_the_others_on_its_test_set(lite):
    for on in ("test", "train"):
        model(lite, "labelled", 1, on)
        model(lite, "bare", 2, on, dataset=None)
    boards = lite.get("/leaderboard")["boards"]
    assert [(board["split"], board["entry_count"]) for board in boards] == [("test", 2), ("train", 2)]


@pytest.mark.parametrize("metric", ["rmse", "r2", "mean_error", "p90_ae"])
def test_the_best_trial_under_one_name_can_be_seen(api, metric):
    trials = [model(api, "sweep", noise) for noise in (3, 1, 2, 4)]
    model(api, "rival", 5)
    model(api, "rival", 4.5)
    api.call("PUT", "/aliases/champion", {"run": "sweep@3"})
    (board,) = api.get("/leaderboard", metric=metric)["boards"]
    (everyone,) = api.get("/leaderboard", metric=metric, entries="all")["boards"]
    assert [entry["run"]["version"] for entry in everyone["entries"]] == [2, 3, 1, 4, 2, 1]
    values = [entry["value"] for entry in everyone["entries"]]
    assert [entry["better_version"] for entry in board["entries"]] == [
        {"run": trials[1]["id"], "version": 2, "value": values[0]},
        None,
    ]
    assert [(each["alias"], each["run"]["id"], each["value"]) for each in board["pinned"]] == [
        ("champion", trials[2]["id"], values[1])
    ]
    (narrow,) = api.get("/leaderboard", metric=metric, where="version != 2")["boards"]
    assert narrow["entries"][0]["better_version"]["version"] == 3


def test_a_version_on_other_actuals_is_neither_better_nor_pinned_beside(lite):
    lite.log("a", [1e9 + 1, 1e9 + 3], [1e9, 1e9])
    lite.call("PUT", "/aliases/champion", {"run": "a"})
    lite.log("a", [1e9 + 1, 1e9 + 2], [0, 0])
    board = lite.get("/leaderboard")["boards"][0]
    assert (board["entries"][0]["better_version"], board["pinned"]) == (None, [])
    assert lite.get("/history")["series"][0]["points"][1]["tested_against"] is None


def test_a_test_set_logged_with_and_without_ids_is_one(api):
    first = model(api, "a", 1, ids=True)
    model(api, "a", 2)
    model(api, "b", 3, ids=True)
    (board,) = api.get("/leaderboard")["boards"]
    assert (names(board), board["entries"][0]["better_version"]["version"]) == (["a", "b"], 1)
    assert [(g["test_sets"], g["n"], g["comparable"]) for g in api.get("/summary")["groups"]] == [
        (1, 200, True)
    ] * 2
    point = api.get("/history", name="a")["series"][0]["points"][1]
    assert (point["tested_against"], point["test_set_changed"], point["regression"]) == (
        first["id"],
        False,
        True,
    )


def test_a_model_that_skips_the_hard_row_comes_last(api):
    api.file("actual,predicted\n10,11\n20,21\n90,\n", name="skips", missing="drop")
    api.file("actual,predicted\n10,11\n20,21\n90,70\n", name="whole")
    assert [(g["key"], g["n"], g["dropped"], g["comparable"]) for g in api.get("/summary")["groups"]] == [
        ("whole", 3, 0, True),
        ("skips", 2, 1, False),
    ]


def test_quantiles_at_other_levels_are_not_ranked_against_each_other(lite):
    actual = ACTUALS["test"]
    for name, (low, high) in (("a", ("0.1", "0.9")), ("b", ("0.1", "0.9")), ("a", ("0.01", "0.99"))):
        pairs = {"actual": actual, "low": actual - 1, "mid": actual + 0.5, "high": actual + 1}
        run = lite.table(name, pairs, columns={"quantiles": {low: "low", "0.5": "mid", high: "high"}})
    boards = lite.get("/leaderboard", metric="pinball")["boards"]
    assert [(board["levels"], names(board)) for board in boards] == [
        ([0.1, 0.5, 0.9], ["a", "b"]),
        ([0.01, 0.5, 0.99], ["a"]),
    ]
    assert lite.get("/leaderboard", metric="mae")["board_count"] == 1
    assert (
        lite.get("/history", metric="pinball", name="a")["series"][0]["points"][1]["tested_against"] is None
    )
    assert [g["pooled"] is None for g in lite.get("/summary", metric="pinball")["groups"]] == [False, True]
    last = lite.get("/summary", metric="pinball", group_by="id")["groups"][-1]
    assert (last["key"], last["comparable"]) == (run["id"], False)


def test_actuals_rounded_to_float32_are_not_ranked_where_they_are_not_compared(lite):
    precise = 1.7e9 + np.random.default_rng(0).uniform(0, 1e6, 300)
    rounded = precise.astype(np.float32).astype(float)
    lite.log("precise", precise, precise + np.tile([10, -10], 150))
    assert lite.log("rounded", rounded, rounded)["metrics"]["rmse"] == 0
    assert lite.compare("precise", "rounded", expect=409)["code"] == "actuals_differ"
    assert sorted(map(names, lite.get("/leaderboard")["boards"])) == [["precise"], ["rounded"]]
    groups = lite.get("/summary")["groups"]
    assert [(group["key"], group["comparable"]) for group in groups] == [
        ("precise", True),
        ("rounded", False),
    ]


def test_a_point_is_tested_against_its_own_test_set_on_any_page(api):
    model(api, "a", 1)
    runs = [
        model(api, "net", noise, on, split="weekly")
        for noise, on in ((1, "fold-1"), (1, "fold-2"), (3, "fold-1"), (0.5, "fold-2"))
        if model(api, "net", 1, "train")
    ]
    whole = api.get("/history")["series"]
    points = whole[1]["points"]
    assert [point["tested_against"] for point in points] == [None, None, runs[0]["id"], runs[1]["id"]]
    assert [point["regression"] for point in points] == [False, False, True, False]
    for limit in (1, 2, 4):
        paged, cursor = [], None
        while cursor or not paged:
            page = api.get("/history", limit=limit, cursor=cursor)
            paged += [point for each in page["series"] for point in each["points"]]
            cursor = page["next"]
        expected = [point for each in whole for point in each["points"]]
        assert sorted(paged, key=lambda p: p["run"]) == sorted(expected, key=lambda p: p["run"])


@pytest.fixture
def folds(api):
    for depth, noise in ((3, 1), (9, 4)):
        for seed, on in enumerate(("fold-1", "fold-1", "fold-1", "fold-2")):
            model(api, "net", noise * (1 + seed / 100), on, seed, params={"depth": depth})
    model(api, "net", 0.1, "fold-1", params={"depth": 1})
    return api


def test_each_test_set_counts_once_by_its_rows(folds):
    runs = folds.get("/runs", where="params.depth = 3", sort="version")["runs"]
    mse = [run["metrics"]["mse"] for run in runs]
    first, _, partial = folds.get("/summary", group_by="params.depth")["groups"]
    assert first["pooled"] == approx(np.average([np.mean(mse[:3]), mse[3]], weights=[350, 400]) ** 0.5)
    assert (first["n"], first["test_sets"], partial["key"], partial["comparable"]) == (750, 2, 1, False)


def test_sets_are_ranked_and_tested_as_sets(folds):
    both, partial = folds.get("/leaderboard", group_by="params.depth")["boards"]
    assert [(e["key"], e["runs"], e["tied_with_best"]) for e in both["entries"]] == [
        (3, 4, True),
        (9, 4, False),
    ]
    assert (both["n"], both["test_sets"], both["dataset"], partial["dataset"]) == (750, 2, None, "fold-1")
    compared = folds.get("/compare", a_runs="params.depth = 3", b_runs="params.depth = 9")["metrics"]["rmse"]
    assert both["entries"][1]["p_value"] == approx(compared["p_value"], abs=0)
    folds.call("PUT", "/aliases/champion", {"run": "net@1"})
    boards = folds.get("/leaderboard", group_by="params.depth")["boards"]
    assert [len(board["pinned"]) for board in boards] == [0, 1]
    folds.get("/leaderboard", group_by="name", entries="all", expect=422)


@pytest.mark.parametrize("metric", ["mae", "rmse", "smape", "r2", "wape", "median_ae", "max_ae", "pearson_r"])
@pytest.mark.parametrize("role", [None, "weight", "output"])
@pytest.mark.parametrize("test_sets", [["test"], ["fold-1", "fold-2"]])
def test_pooled_is_what_a_comparison_of_the_sets_gives(lite, metric, role, test_sets):
    rng = np.random.default_rng(0)
    for on in test_sets:
        actual = ACTUALS[on]
        extra = np.arange(len(actual)) % 2 + 1
        for name in "aabb":
            noise = rng.normal(0, rng.uniform(1, 3, 3)[extra])
            pairs = {"actual": actual, "predicted": actual + noise, "extra": extra}
            lite.table(name, pairs, columns={role: "extra"} if role else {})
    pooled = {group["key"]: group["pooled"] for group in lite.get("/summary", metric=metric)["groups"]}
    compared = lite.get("/compare", a_runs="name = 'a'", b_runs="name = 'b'", metric=metric)["metrics"][
        metric
    ]
    assert pooled == approx({side: compared[side] for side in "ab"})


def test_checkpoints_of_one_trial_are_not_a_set(lite):
    for step in (1, 2):
        model(lite, "net", 1 / step, step=step)
    lite.get("/leaderboard", group_by="name", expect=409)
    assert lite.get("/leaderboard", group_by="name,step")["boards"][0]["entries"][0]["key"] == ["net", 2]
