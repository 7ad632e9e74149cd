"""Leaderboards, summaries, history and the gate."""

import numpy as np
import pytest
from pytest import approx  # noqa: PT013

ACTUAL = np.random.default_rng(0).normal(10, 3, 2000)


def model(api, name, noise, seed=0, actual=ACTUAL, **labels):
    return api.log(
        name, actual, actual + np.random.default_rng(seed + 1).normal(0, noise, len(actual)), **labels
    )


def test_a_board_for_each_test_set_with_ties(api):
    model(api, "best", 9)
    for seed, (name, noise) in enumerate((("best", 1), ("close", 1.04), ("poor", 2))):
        model(api, name, noise, seed)
    model(api, "poor", 1, actual=ACTUAL[:500])
    model(api, "best", 2, actual=ACTUAL[:500])
    result = api.get("/leaderboard")
    found = [
        (e["rank"], e["run"]["name"], e["run"]["version"], e["tied_with_best"])
        for e in result["boards"][0]["entries"]
    ]
    assert found == [(1, "best", 2, True), (2, "close", 1, True), (3, "poor", 1, False)]
    overall = {row["name"]: (row["mean_rank"], row["win_rate"]) for row in result["overall"]}
    assert overall == {"best": (1.5, 0.5), "close": (2, 0.5), "poor": (2, 0.5)}
    for metric in ("r2", "p90_ae"):
        assert (
            api.get("/leaderboard", metric=metric, where="n > 500")["boards"][0]["entries"][-1]["run"]["name"]
            == "poor"
        )


def test_an_undefined_value_has_no_rank(api):
    api.log("negative", predicted=[-5, 7, 9])
    api.log("fine")
    entries = api.get("/leaderboard", metric="rmsle")["boards"][0]["entries"]
    assert [(entry["rank"], entry["tied_with_best"]) for entry in entries] == [(1, True), (None, False)]


def test_summary_over_seeds(api):
    runs = [model(api, "net", depth, seed, params={"depth": depth}) for depth in (2, 1) for seed in range(3)]
    model(api, "net", 3)
    groups = api.get("/summary", metric="mae", group_by="params.depth")["groups"]
    values = [run["metrics"]["mae"] for run in runs[3:]]
    assert [(group["key"], group["count"]) for group in groups] == [(1, 3), (2, 3), (None, 1)]
    assert [groups[0][name] for name in ("mean", "std", "min", "max")] == approx(
        [np.mean(values), np.std(values, ddof=1), min(values), max(values)]
    )
    assert (groups[0]["best"]["metrics"]["mae"], groups[2]["std"]) == (min(values), None)
    assert api.get("/summary", group_by="name,params.depth")["groups"][0]["key"] == ["net", 1]


def test_history_marks_regressions_and_new_test_sets(api):
    for seed, noise in enumerate((1, 1.02, 2, 1)):
        model(api, "net", noise, seed)
    model(api, "net", 5, actual=ACTUAL[:500])
    points = api.get("/history", name="net")["series"][0]["points"]
    assert [point["regression"] for point in points] == [False, False, True, False, False]
    assert [point["test_set_changed"] for point in points] == [False, False, False, False, True]
    newest = api.get("/history", limit=3)
    older = api.get("/history", limit=3, cursor=newest["next"])
    assert older["series"][0]["points"] + newest["series"][0]["points"] == points


def gate(api, *rules, candidate="new", baseline="old", **options):
    return api.call(
        "POST", "/gate", {"candidate": candidate, "baseline": baseline, "rules": rules}, **options
    )


@pytest.mark.parametrize(
    ("noise", "rule", "outcome"),
    [
        (0.8, {"metric": "rmse", "max_worsening": 0.02}, "pass"),
        (1.02, {"metric": "rmse", "max_worsening": 0.02}, "inconclusive"),
        (1.3, {"metric": "rmse", "max_worsening": 0.02}, "fail"),
        (1.3, {"metric": "r2", "max_worsening_absolute": 0.01}, "fail"),
        (1.3, {"metric": "mae", "max_worsening": 0.5}, "pass"),
        (1, {"metric": "mae", "max": 0.5}, "fail"),
        (1, {"metric": "r2", "min": 0.5}, "pass"),
        (1, {"metric": "mase", "max": 1}, "fail"),
    ],
)
def test_gate_outcomes(lite, noise, rule, outcome):
    model(lite, "old", 1)
    model(lite, "new", noise, seed=5)
    result = gate(lite, rule)
    assert result["outcome"] == outcome
    assert outcome in result["markdown"].splitlines()[0]


def test_a_less_negative_r2_is_an_improvement(api):
    model(api, "old", 3 * 1.5**0.5)
    model(api, "new", 3 * 1.1**0.5, seed=1)
    (rule,) = gate(api, {"metric": "r2", "max_worsening": 0.02})["rules"]
    assert (rule["baseline"], rule["candidate"], rule["outcome"]) == (
        approx(-0.5, abs=0.1),
        approx(-0.1, abs=0.1),
        "pass",
    )


def test_a_baseline_of_zero_tolerates_no_relative_worsening(lite):
    model(lite, "old", 0)
    model(lite, "new", 1)
    assert gate(lite, {"metric": "mae", "max_worsening": 10})["outcome"] == "fail"


def test_a_gate_that_proves_nothing_is_an_error(api):
    model(api, "new", 1)
    api.call("PUT", "/aliases/champion", {"run": "new"})
    assert (
        gate(api, {"metric": "mae", "max_worsening": 0}, baseline="@champion", expect=422)["code"]
        == "same_run"
    )
    gate(api, {"metric": "mae"}, baseline=None, expect=422)
    gate(api, {"metric": "mae", "max_worsening": 0}, baseline=None, expect=422)
    gate(api, baseline=None, expect=422)


def test_names_stay_text_in_the_report(lite):
    name = "a|b <img src=x> [x](y) @team `z` snake_case"
    lite.log(name)
    report = gate(lite, {"metric": "mae", "max": 1}, candidate=name, baseline=None)["markdown"]
    assert r"a\|b &lt;img src=x&gt; \[x\](y) @&#8203;team \`z\` snake_case" in report


def test_a_rule_by_slice_also_holds_on_all_rows(lite):
    lite.table("new", {"actual": [0, 0, 0], "predicted": [1, 1, 100], "g": list("aab")})
    result = gate(lite, {"metric": "mae", "max": 2, "by": "g", "min_rows": 2}, baseline=None)
    assert result["outcome"] == "fail"
    assert "leaving out 1" in result["rules"][0]["reason"]


def test_an_entry_that_cannot_be_tested_is_not_called_tied(lite):
    model(lite, "good", 1)
    model(lite, "poor", 50)
    entries = lite.get("/leaderboard", metric="max_ae")["boards"][0]["entries"]
    assert [entry["tied_with_best"] for entry in entries] == [True, None]


def test_a_board_corrects_for_every_pair_of_its_entries(lite):
    for seed, noise in enumerate((1, 1.05, 1.06, 1.07)):
        model(lite, f"m{seed}", noise, seed)
    best, *rivals = lite.get("/leaderboard")["boards"][0]["entries"]
    plain = [lite.compare(best["run"]["id"], e["run"]["id"])["metrics"]["rmse"]["p_value"] for e in rivals]
    assert min(plain) < 1 / 6
    assert [entry["p_value"] for entry in rivals] == approx([min(1, 6 * each) for each in plain])


@pytest.mark.parametrize(("fraction", "absolute"), [(0.5, 0.001), (0.001, 0.5)])
def test_of_two_tolerances_the_larger_holds(lite, fraction, absolute):
    model(lite, "old", 1)
    model(lite, "new", 1.3, seed=5)
    rule = {"metric": "rmse", "max_worsening": fraction, "max_worsening_absolute": absolute}
    assert gate(lite, rule)["outcome"] == "pass"
