"""A metric's name in a formula is its value."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

from evalbook.metrics import registry
from evalbook.metrics.formulas import define as metric_of
from evalbook.metrics.pairs import Pairs
from evalbook.metrics.partition import Partition
from evalbook.metrics.scorer import Scorer
from evalbook.protocol import limits
from evalbook.store import definitions
from tests.api.test_forecast_scores import forecast
from tests.api.test_own_metrics import ACTUAL, COST, costs, define, log_both


def test_every_built_in_metric_can_be_named():
    rng = np.random.default_rng(0)
    actual, predicted, scale, weight = rng.uniform(1, 9, (4, 200))
    quantiles = {level: predicted + 4 * level for level in (0.025, 0.1, 0.5, 0.9, 0.975)}
    scorer = Scorer(Pairs(actual, predicted, weight, scale, quantiles, scale), Partition(200, weight))
    for name, metric in registry.BUILT_IN.items():
        mine = [metric_of("alone", name), metric_of("more", f"mean(actual > 0) + 2 * {name} - mae + mae")]
        value, alone, more = (each.values[0] for each in scorer.score([metric, *mine]).values())
        assert (alone, more) == pytest.approx((value, 1 + 2 * value)), name


@pytest.mark.parametrize(
    ("named", "written_out"),
    [
        ("mae + abs(mean_error)", "mean(abs_error) + abs(mean(error))"),
        ("mae + 50 * wape", "mean(abs_error) * (1 + 50 / mean(abs(actual)))"),
        ("if(mae < 99, rmse / median_ae, 0)", "sqrt(mean(error^2)) / median(abs_error)"),
    ],
)
def test_it_is_tested_as_if_written_out(lite, named, written_out):
    for name, errors in zip("ab", np.random.default_rng(0).normal(1, 2, (2, len(ACTUAL))), strict=True):
        lite.log(name, ACTUAL, ACTUAL + errors)
    define(lite, named, "named")
    define(lite, written_out, "written")
    found = lite.compare()["metrics"]
    assert found["named"]["p_value"] is not None
    for field in ("a", "b", "interval", "p_value"):
        assert found["named"][field] == pytest.approx(found["written"][field])


def test_it_is_undefined_for_the_reason_that_its_metric_is(lite):
    for name, formula in (("clipped", "max(r2, 0)"), ("scaled", "mae + mase"), ("cost", "2 * pinball")):
        define(lite, formula, name)
    undefined = lite.log("flat", [1, 1, 1])["undefined"]
    assert ("all the same" in undefined["clipped"], "no scale" in undefined["scaled"]) == (True, True)
    found = forecast(lite, "quantiles", [1])["metrics"]
    assert found["cost"] == pytest.approx(found["wis"])
    define(lite, "3 * pinball")
    assert costs(lite, sort="cost") == {"flat": "absent", "quantiles": pytest.approx(3 * found["pinball"])}


def test_within_an_aggregate_the_name_is_a_column(lite):
    define(lite, "mean(mae) - mae")
    run = lite.table("m", {"actual": [1, 2], "predicted": [2, 3], "mae": [-10, -30]})
    assert run["metrics"]["cost"] == -21


def test_ranks_are_not_pooled_from_sums(lite):
    define(lite, "2 * spearman_r")
    for fold in (0, 1):
        lite.log("m", ACTUAL + 100 * fold, ACTUAL - 100 * fold)
    mine, built_in = (lite.get("/summary", metric=m)["groups"][0]["pooled"] for m in ("cost", "spearman_r"))
    assert mine == pytest.approx(2 * built_in)
    assert mine < 0


def test_it_follows_a_metric_of_the_project(api):
    log_both(api)
    define(api, COST, "unit_cost")
    define(api, "10 * unit_cost")
    assert costs(api, sort="cost") == {"high": 20, "low": 30}
    assert api.compare("low", "high", metrics="cost")["metrics"]["cost"]["a"] == 30
    define(api, "mae", "unit_cost")
    assert costs(api, sort="cost") == {"low": 10, "high": 20}
    assert api.compare("low", "high", metrics="cost")["metrics"]["cost"]["a"] == 10
    # An import defines them in this order.
    assert [each["name"] for each in api.get("/metrics")["metrics"] if each["own"]] == ["unit_cost", "cost"]
    assert "itself" in define(api, "cost / 10", "unit_cost", expect=422)["detail"]
    assert "cost" in api.call("DELETE", "/metrics/unit_cost", expect=409)["detail"]
    api.call("DELETE", "/metrics/cost")
    api.call("DELETE", "/metrics/unit_cost")


def test_the_means_of_named_metrics_count_towards_the_limit(lite):
    many = " + ".join(f"mean(error > {n})" for n in range(15))
    define(lite, many)
    fitting = limits.OWN_AGGREGATES.most // 15
    for n in range(1, fitting):
        define(lite, "cost + cost", f"m{n}")
    assert "OWN_AGGREGATES" in define(lite, "cost", "more", expect=413)["detail"]
    every = " + ".join(["cost", *(f"m{n}" for n in range(1, fitting))])
    define(lite, every, "restored", restore=True)
    define(lite, "restored + cost", "more", restore=True, expect=413)


@pytest.mark.parametrize("other", [("PUT", {"formula": "2 * a"}), ("DELETE", None)])
def test_two_changes_at_once_leave_no_metric_without_its_parts(api, monkeypatch, other):
    for name in "ab":
        define(api, "mae", name)
    both_have_read = threading.Barrier(2, timeout=0.3)

    def meeting(write):
        def slowly(*arguments):
            with suppress(threading.BrokenBarrierError):
                both_have_read.wait()
            return write(*arguments)

        return slowly

    for name in ("put", "remove"):
        monkeypatch.setattr(definitions, name, meeting(getattr(definitions, name)))

    def send(name, method, body):
        return api.app.test_client().open(f"/api/v1/metrics/{name}", method=method, json=body).status_code

    with ThreadPoolExecutor(2) as pool:
        sent = [pool.submit(send, "a", "PUT", {"formula": "2 * b"}), pool.submit(send, "b", *other)]
    assert sorted(each.result() // 100 for each in sent) == [2, 4]
    assert api.log("m")["metrics"]["a"] > 0
