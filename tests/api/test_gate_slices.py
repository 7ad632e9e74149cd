"""A gate on slices and on shared rows, and how many rows would settle what it leaves open."""

import numpy as np
import pytest

from tests.api.test_standings import gate

VETO = {"metric": "rmse", "max_worsening": 0.05, "veto_by": "region"}


def log(api, name, seed, size=5000, noise=1.0, **labels):
    rows = np.arange(size)
    actual = np.random.default_rng(size).normal(0, 3, size)
    predicted = actual + np.random.default_rng(seed).normal(size=size) * noise
    api.table(name, {"id": rows, "region": rows % 20, "actual": actual, "predicted": predicted}, **labels)


def test_an_equal_retrain_passes_a_veto_and_is_told_what_was_not_decided(lite):
    log(lite, "old", 1, dataset="rents test")
    log(lite, "new", 2, dataset="rents test")
    result = gate(lite, VETO)
    (rule,) = result["rules"]
    assert (result["outcome"], result["dataset"], result["split"]) == ("pass", "rents test", "test")
    assert rule["undecided"] == [each["slice"] for each in rule["slices"] if each["outcome"] != "pass"] != []
    assert "rents test" in result["markdown"]
    (strict,) = gate(lite, {"metric": "rmse", "max_worsening": 0.05, "by": "region"})["rules"]
    assert strict["outcome"] == "inconclusive"
    assert strict["rows_needed"] > 5000
    gate(lite, VETO | {"by": "region"}, expect=422)


def test_one_slice_that_is_clearly_worse_vetoes(lite):
    log(lite, "old", 1)
    log(lite, "new", 2, noise=np.where(np.arange(5000) % 20 == 7, 1.6, 0.9))
    (rule,) = gate(lite, VETO)["rules"]
    assert (rule["outcome"], rule["slices"][0]["slice"]) == ("fail", 7)


def test_a_slice_passes_as_it_would_alone(lite):
    log(lite, "old", 1)
    log(lite, "new", 2)
    rule = {"metric": "rmse", "max_worsening": 0.15}
    slices = gate(lite, rule | {"by": "region"})["rules"][0]["slices"]
    alone = gate(lite, *(rule | {"where": each["where"]} for each in slices))["rules"]
    assert [each["outcome"] for each in slices] == [each["outcome"] for each in alone]
    assert {each["outcome"] for each in slices} == {"pass", "inconclusive"}


@pytest.mark.parametrize(("most", "outcome"), [(2, "fail"), (50, "pass")])
def test_a_limit_is_judged_on_the_whole_run_and_the_report_counts_shared_rows(lite, most, outcome):
    actual = np.arange(1000.0)
    lite.table("old", {"id": np.arange(30), "actual": actual[:30], "predicted": actual[:30] + 1})
    lite.table(
        "new", {"id": np.arange(1000), "actual": actual, "predicted": actual + np.where(actual < 30, 1, 9)}
    )
    rules = [{"metric": "mae", "max": most, "max_worsening": 0.1}]
    result = lite.call(
        "POST", "/gate", {"candidate": "new", "baseline": "old", "rows": "shared", "rules": rules}
    )
    assert (result["outcome"], result["n"]) == (outcome, 30)
    assert "the 30 pairs that they share" in result["markdown"]


def test_the_rows_needed_settle_a_difference_of_the_size_seen(lite):
    rng = np.random.default_rng(3)
    errors = rng.normal(size=(2, 200)) * [[1], [1.08]]

    def compared(size):
        order = rng.permutation(size) % 200
        for name, each in zip("ab", errors, strict=True):
            lite.log(name, order * 1.0, order + each[order])
        return lite.compare()

    needed = compared(200)["rows_needed"]
    assert compared(needed // 800 * 200 or 200)["verdict"] == "inconclusive"
    settled = compared(-(-needed // 200) * 200)
    assert (settled["verdict"] in "ab", settled["rows_needed"]) == (True, None)


def test_a_newer_version_that_is_still_open_is_named(lite):
    lite.log("new")
    lite.call("POST", "/runs", {"name": "new", "status": "open"})
    assert "new@2" in gate(lite, {"metric": "mae", "max": 9}, baseline=None)["notes"][0]


def test_rows_that_the_candidate_skipped_are_named(lite):
    lite.table("old", {"id": [1, 2, 3], "actual": [1, 2, 3], "predicted": [2, 3, 4]})
    lite.table("new", {"id": [1, 2], "actual": [1, 2], "predicted": [2, 3]})
    body = {"candidate": "new", "baseline": "old", "rows": "shared"}
    result = lite.call("POST", "/gate", body | {"rules": [{"metric": "mae", "max_worsening": 0}]})
    assert "lacks 1 pair" in result["markdown"]


def test_a_pass_reads_as_one(lite):
    for name, error in (("old", 3), ("new", 1)):
        predicted = [row + error + row % 7 / 10 for row in range(200)]
        lite.table(name, {"actual": list(range(200)), "predicted": predicted, "sky": ["rain", "sun"] * 100})
    rules = [{"metric": "mae", "max_worsening": 0.02, "veto_by": "sky"}]
    (rule,) = lite.call("POST", "/gate", {"candidate": "new", "baseline": "old", "rules": rules})["rules"]
    assert rule["reason"].startswith("on all rows it is better by 2")
    assert rule["reason"].endswith("; none of 2 slices fails")
