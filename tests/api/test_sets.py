"""Sets of runs: seeds are repeats, and folds are pooled."""

import numpy as np
import polars as pl
import pytest
from pytest import approx  # noqa: PT013
from scipy import stats

ACTUAL = np.random.default_rng(0).normal(20, 4, 20_000)
SETS = {"a_runs": "name = 'a'", "b_runs": "name = 'b'"}


def log(api, name, seed, noise=1.0, rows=range(600), ids=True, **labels):
    rows = np.array(rows)
    errors = np.random.default_rng([seed, ord(name)]).normal(0, noise, len(rows))
    columns = {"actual": ACTUAL[rows], "predicted": ACTUAL[rows] + errors, "side": rows % 2}
    api.table(name, columns | ({"id": rows} if ids else {}), params={"seed": seed, "model": name}, **labels)
    return errors


def compare(api, **query):
    return api.get("/compare", **SETS, **query)


@pytest.mark.parametrize("size", [600, 20_000])
def test_seeds_give_the_mean_mae_and_the_root_of_the_mean_mse(lite, size):
    errors = {
        name: np.array([log(lite, name, seed, noise + 0.05 * seed, range(size)) for seed in range(4)])
        for name, noise in (("a", 1), ("b", 1.1))
    }
    found = compare(lite)
    assert found["a"] == {"runs": 4, "test_sets": 1, "where": "name = 'a'"}
    assert (found["n"], found["params"]) == (size, {"model": {"a": "a", "b": "b"}})
    assert found["metrics"]["rmse"]["a"] == approx(np.mean(errors["a"] ** 2) ** 0.5)
    assert found["metrics"]["median_ae"]["b"] == approx(np.median(np.abs(errors["b"]), axis=1).mean())
    # The variance of the seeds' means and that of the rows, less the part that is in both.
    sizes = [np.abs(each) for each in errors.values()]
    change = sizes[1].mean(axis=0) - sizes[0].mean(axis=0)
    variance = change.var(ddof=1) / size
    for each in sizes:
        both = (each - each.mean(axis=0)).var(axis=1, ddof=1).sum() / 3 / size
        variance += (each.mean(axis=1).var(ddof=1) - both) / 4
    low, high = compare(lite, confidence=0.6827)["metrics"]["mae"]["interval"]
    assert found["metrics"]["mae"]["delta"] == approx(change.mean())
    assert 1 < (high - low) / 2 / variance**0.5 < 1.2  # Student's t, on 3 or more degrees of freedom.


def test_no_rows_settle_what_the_luck_of_training_leaves_open(lite):
    for seed, noise in enumerate((1, 1.4, 1.8)):
        log(lite, "a", seed, noise)
        log(lite, "b", seed, noise + 0.15)
    found = compare(lite)
    assert (found["verdict"], found["rows_needed"]) == ("inconclusive", None)
    assert "luck of training" in found["summary"]
    swapped = lite.get("/compare", a_runs=SETS["b_runs"], b_runs=SETS["a_runs"])
    assert swapped["metrics"]["rmse"]["p_value"] == approx(found["metrics"]["rmse"]["p_value"])


def test_each_test_set_counts_once_however_many_runs_it_has(api):
    first = [log(api, "a", seed, 1 + seed, range(100)) for seed in range(3)]
    second = [log(api, "a", seed, 2, range(100, 400)) for seed in range(2)]
    log(api, "b", 0, rows=range(100))
    log(api, "b", 0, rows=range(399, 99, -1))
    found = compare(api, by="side")
    assert (found["n"], found["a"]["test_sets"], found["paired_by"]) == (400, 2, "id")
    assert found["metrics"]["mae"]["a"] == approx((np.abs(first).mean() + 3 * np.abs(second).mean()) / 4)
    assert [each["n"] for each in found["slices"]] == [200, 200]


def test_folds_that_differ_more_than_their_rows_explain_widen_the_interval(lite):
    for fold, noise in enumerate((0.7, 1.6, 0.8, 1.7, 1.2)):
        rows = range(1000 * fold, 1000 * fold + 1000)
        log(lite, "a", fold, 1, rows)
        log(lite, "b", fold, noise, rows)
    assert compare(lite, group="", time="")["verdict"] == "inconclusive"


@pytest.mark.parametrize(("ids", "words"), [(True, "recurs"), (False, "recognised by their actuals")])
def test_rows_that_recur_are_one_unit(lite, ids, words):
    for seed, rows in enumerate((range(400), range(200, 600))):
        for name in "ab":
            log(lite, name, seed, rows=rows, ids=ids)
    assert words in compare(lite)["method"]


def test_sides_must_cover_the_same_test_sets(lite):
    for rows in (range(100), range(100, 300)):
        log(lite, "a", 0, rows=rows)
    log(lite, "b", 0, rows=range(100))
    assert compare(lite, expect=409)["code"] == "test_sets_differ"
    found = compare(lite, rows="shared")
    assert (found["n"], found["only_a"], found["only_b"]) == (100, 200, 0)


def test_a_side_is_one_setting_on_one_split(lite):
    log(lite, "a", 0, split="test")
    log(lite, "b", 0, split="test", step=1)
    assert lite.get("/compare", a="a", b_runs="n > 0", expect=409)["code"] == "run_on_both_sides"
    log(lite, "a", 0, rows=range(600, 900), split="train")
    assert compare(lite, expect=409)["code"] == "mixed_splits"
    assert "split 'test'" in compare(lite, split="test")["summary"]
    log(lite, "b", 0, split="test", step=2)
    assert compare(lite, split="test", expect=409)["code"] == "mixed_checkpoints"
    lite.get("/compare", a="a", b_runs="name = 'c'", split="test", expect=404)
    lite.get("/compare", a="a", a_runs="n > 0", b="b", expect=422)
    lite.get("/compare", a="a", expect=422)


def test_segments_and_the_gate_take_sets(lite):
    rng, rows = np.random.default_rng(1), np.arange(2000)
    for name, seed in np.ndindex(2, 3):
        errors = rng.normal(size=2000) * np.where((rows % 4 == 0) & (name == 1), 2, 1)
        pairs = {"actual": ACTUAL[rows], "predicted": ACTUAL[rows] + errors, "zone": rows % 4}
        lite.frame("ab"[name], pl.DataFrame(pairs), note=str(seed))
    assert lite.get("/compare/segments", **SETS)["segments"][0]["where"] == "zone = 0"
    rules = [{"metric": "mae", "max_worsening": 0.5, "veto_by": "zone"}, {"metric": "mae", "max": 5}]
    body = {"candidate_runs": SETS["b_runs"], "baseline_runs": SETS["a_runs"], "rules": rules}
    gate = lite.call("POST", "/gate", body)
    assert [rule["outcome"] for rule in gate["rules"]] == ["fail", "pass"]
    assert {rule["candidate"] for rule in gate["rules"]} == {compare(lite)["metrics"]["mae"]["b"]}
    assert "(3 runs)" in gate["markdown"]


def test_a_column_of_another_kind_in_one_fold_is_left_out(lite):
    for fold, when in enumerate(("2026-01-01T09:00", "2026-01-01T09:00Z")):
        for name, error in (("a", 1), ("b", 2)):
            lite.file(f"when,actual,predicted\n{when},{fold},{fold + error}\n{when},5,9\n", name=name)
    assert compare(lite)["n"] == 4
    assert "another kind" in compare(lite, by="when", expect=422)["detail"]


def test_folds_with_and_without_weights_are_not_pooled(lite):
    for name in "ab":
        lite.log(name)
        lite.table(name, {"actual": [1, 2], "predicted": [2, 4], "sample_weight": [50, 50]})
    assert compare(lite, expect=409)["code"] == "weights_differ"


def test_the_worst_error_of_a_set_is_that_of_its_worst_run(lite):
    for worst in (1, 1, 10):
        lite.log("b", [0, 0], [0, worst])
    body = {"candidate_runs": SETS["b_runs"], "rules": [{"metric": "max_ae", "max": 5}]}
    assert lite.call("POST", "/gate", body)["rules"][0]["candidate"] == 10


@pytest.mark.parametrize("count", [2, 3, 4])
def test_few_test_sets_must_pass_the_plain_t_test_on_them(lite, count):
    changes = []
    for fold in range(count):
        rows = range(600 * fold, 600 * (fold + 1))
        a, b = log(lite, "a", fold, 1, rows), log(lite, "b", fold, 1.3 + 0.12 * fold, rows)
        changes.append(np.mean(np.abs(b) - np.abs(a)))
    assert compare(lite)["metrics"]["mae"]["p_value"] == approx(stats.ttest_1samp(changes, 0).pvalue)


def test_two_test_sets_that_agree_exactly_are_no_surer_than_their_rows(lite):
    for name, seed in (("a", 0), ("b", 1)):
        errors = np.random.default_rng(seed).normal(size=600)
        for rows in (np.arange(600), np.arange(600, 1200)):
            lite.table(name, {"id": rows, "actual": ACTUAL[rows], "predicted": ACTUAL[rows] + errors})
        lite.table(
            f"whole {name}", {"actual": ACTUAL[:1200], "predicted": ACTUAL[:1200] + np.tile(errors, 2)}
        )
    whole = lite.compare("whole a", "whole b")["metrics"]["mae"]["interval"]
    assert compare(lite)["metrics"]["mae"]["interval"] == approx(whole, rel=0.02)


@pytest.mark.parametrize("other", [{}, {"quantile": "0.2:low"}])
@pytest.mark.parametrize("plain_first", [False, True])
@pytest.mark.parametrize("test_sets", [1, 2])
def test_a_set_that_mixes_quantile_and_plain_runs_has_the_point_metrics(lite, plain_first, test_sets, other):
    rng = np.random.default_rng(0)
    for actual in ACTUAL[: 100 * test_sets].reshape(-1, 100):
        for name, plain in (("a", False), ("b", plain_first), ("b", not plain_first)):
            predicted = actual + rng.normal(size=100)
            frame = pl.DataFrame({"actual": actual, "predicted": predicted, "low": predicted - 1})
            lite.frame(name, frame, **(other if plain else {"quantile": "0.1:low"}))
    for sides in (SETS, {"a_runs": SETS["b_runs"], "b_runs": SETS["a_runs"]}):
        found = lite.get("/compare", **sides)["metrics"]
        assert found["rmse"]["p_value"] is not None
        assert "pinball" not in found
        assert "same levels" in lite.get("/compare", **sides, metric="pinball", expect=422)["detail"]
    rules = [{"metric": "rmse", "max": 2}]
    assert lite.call("POST", "/gate", {"candidate_runs": SETS["b_runs"], "rules": rules})["outcome"] == "pass"


def test_equal_actuals_in_separate_test_sets_are_not_taken_for_one_row(lite):
    for seed, name in enumerate("ab"):
        for actual in ACTUAL[:3000].round(1).reshape(5, -1):
            lite.log(name, actual, actual + np.random.default_rng(seed).normal(size=600))
    assert "can go unnoticed" in compare(lite)["method"]
