"""A project's own metrics are stored, searched and cached like the built-in ones."""

import numpy as np
import pytest

from evalbook.protocol import limits
from evalbook.services.admin import access, checkup
from evalbook.services.caller import Caller
from evalbook.services.runs import rescoring
from evalbook.store import runs, scores
from tests.support.api import Api
from tests.support.jobs import run_next

COST = "mean(if(error < 0, -3 * error, error))"
ACTUAL = np.arange(10.0, 50.0)


def define(api, formula=COST, name="cost", *, expect=None, project=None, **more):
    return api.call("PUT", f"/metrics/{name}", {"formula": formula, **more}, expect=expect, project=project)


def log_both(api, **labels):
    """`low` costs 3 and has the better RMSE; `high` costs 2."""
    return api.log("low", ACTUAL, ACTUAL - 1, **labels), api.log("high", ACTUAL, ACTUAL + 2, **labels)


def work(api):
    while run_next(api.database):
        pass


def costs(api, **query):
    return {run["name"]: run["metrics"].get("cost", "absent") for run in api.get("/runs", **query)["runs"]}


@pytest.fixture
def idle(api, monkeypatch):
    """With no runner and no patience, so that the test decides when old runs follow."""
    log_both(api)
    api.app.extensions["job_runner"].stop()
    monkeypatch.setattr(rescoring, "_WAIT_SECONDS", 0)
    return api


def test_old_and_new_runs_are_ranked_by_it_everywhere(api):
    log_both(api)
    assert define(api, unit="EUR").items() >= {"formula": COST, "unit": "EUR", "own": True}.items()
    assert api.log("far", ACTUAL, ACTUAL + 7)["metrics"]["cost"] == 7
    assert api.names(where="cost < 5", sort="cost") == ["high", "low"]
    entries = api.get("/leaderboard", metric="cost")["boards"][0]["entries"]
    assert [entry["value"] for entry in entries] == [2, 3, 7]
    assert [group["pooled"] for group in api.get("/summary", metric="cost")["groups"]] == [2, 3, 7]
    assert api.get("/history", metric="cost", name="low")["series"][0]["points"][0]["value"] == 3
    assert api.compare("low", "high", metric="cost")["metrics"]["cost"]["delta"] == -1
    assert api.get("/metrics")["metrics"][-1] == api.get("/metrics/cost")
    assert checkup.check(api.database).problems == []


def test_only_a_search_that_uses_it_waits_and_none_shows_an_old_value(idle):
    define(idle, "mean(abs_error)")
    define(idle, "mean(error)", "bias")
    work(idle)
    define(idle)
    for path, query in [
        ("/runs", {"sort": "-cost"}),
        ("/runs", {"where": "n > 1 and metrics.cost < 5"}),
        ("/leaderboard", {"metric": "cost"}),
        ("/summary", {"metric": "cost"}),
        ("/summary", {"group_by": "cost"}),
        ("/history", {"metric": "cost"}),
    ]:
        assert idle.get(path, expect=503, **query)["code"] == "rescoring"
    assert costs(idle, sort="bias") == {"low": None, "high": None}
    assert idle.get("/runs")["runs"][0]["undefined"]["cost"] == rescoring.NOT_YET
    assert idle.get("/leaderboard")["boards"][0]["entries"][0]["run"]["metrics"]["cost"] is None
    assert checkup.check(idle.database).problems == []
    assert idle.get("/runs/low")["metrics"]["cost"] == 3
    work(idle)
    assert costs(idle, where="cost > 2") == {"low": 3}


def test_only_what_changed_is_scored_again(idle, monkeypatch):
    define(idle, "mean(error)", "bias")
    idle.log("elsewhere", project="other")
    work(idle)
    asked, real = [], rescoring.stored_scores
    monkeypatch.setattr(
        rescoring,
        "stored_scores",
        lambda *given: asked.append([each.name for each in given[-1]]) or real(*given),
    )
    define(idle)
    define(idle, "mean(error)", "bias", better="nearer zero")
    work(idle)
    assert asked == [["cost"], ["cost"]]
    assert costs(idle, project="other") == {"elsewhere": "absent"}


def test_a_batch_leaves_a_run_that_changed_while_it_was_scored(idle, monkeypatch):
    define(idle)
    real = scores.replace

    def overtaken(session, changes):
        moved = runs.by_seq(session, changes[0][0].seq)
        moved.project = "other"
        runs.save(session, moved)
        real(session, changes)

    monkeypatch.setattr(scores, "replace", overtaken)
    rescoring.catch_up(idle.database, "default")
    assert idle.sql("SELECT project FROM run_values WHERE field = 'cost'") == [("default",)]


def test_a_search_is_refused_if_the_metric_changes_under_it(idle, monkeypatch):
    define(idle)
    work(idle)
    real = runs.by_seqs

    def redefining(*arguments):
        monkeypatch.undo()
        idle.sql("UPDATE metric_definitions SET formula = 'mean(error)'")
        rescoring.catch_up(idle.database, "default")
        return real(*arguments)

    monkeypatch.setattr(runs, "by_seqs", redefining)
    assert idle.get("/runs", sort="cost", expect=503)["code"] == "rescoring"


def test_a_change_reaches_cached_answers_and_spares_those_of_other_metrics(lite):
    def answers():
        return [
            lite.get("/runs/low/metrics")["metrics"]["cost"],
            lite.get("/runs/low/metrics", metrics="all")["metrics"]["cost"],
            lite.get("/runs/low/metrics", metrics="cost")["metrics"]["cost"],
            lite.compare("low", "high")["metrics"]["cost"]["a"],
        ]

    log_both(lite)
    define(lite)
    assert answers() == [3] * 4
    lite.get("/runs/low/metrics", metrics="mae")
    before = lite.sql("SELECT count(*) FROM results")
    define(lite, "mean(error)")
    lite.get("/runs/low/metrics", metrics="mae")
    assert lite.sql("SELECT count(*) FROM results") == before
    assert answers() == [-1] * 4


def test_a_deleted_metric_is_gone_at_once(idle):
    define(idle)
    work(idle)
    idle.call("DELETE", "/metrics/cost")
    assert set(costs(idle).values()) == {"absent"}
    idle.get("/runs", sort="cost", expect=422)
    idle.get("/runs/low/metrics", metrics="cost", expect=422)
    assert idle.call("DELETE", "/metrics/cost", expect=404)["code"] == "metric_not_found"
    idle.call("DELETE", "/metrics/mae", expect=422)
    work(idle)
    assert idle.sql("SELECT * FROM run_values WHERE field = 'cost'") == []


def test_a_run_has_the_metrics_of_its_own_project(lite):
    define(lite, "mean(error)")
    define(lite, project="shop")
    low, high = log_both(lite, project="shop")
    assert lite.get(f"/runs/{low['id']}/metrics")["metrics"]["cost"] == 3
    assert lite.compare(low["id"], high["id"], metric="cost")["metrics"]["cost"]["delta"] == -1
    assert lite.call("PATCH", f"/runs/{low['id']}", {"project": "default"})["metrics"]["cost"] == -1
    assert lite.names(where="cost < 0") == ["low"]
    assert "cost" not in lite.call("PATCH", f"/runs/{low['id']}", {"project": "bare"})["metrics"]


def test_a_gate_takes_the_project_in_its_body(lite):
    define(lite, project="shop", name="loss")
    log_both(lite, project="shop")
    body = {"project": "shop", "rules": [{"metric": "loss", "max": 2.5}]}
    outcomes = [
        lite.call("POST", "/gate", body | {"candidate_runs": f"name = '{name}'"})["outcome"]
        for name in ("low", "high")
    ]
    assert outcomes == ["fail", "pass"]


def test_sets_are_pooled_from_their_pairs(lite):
    define(lite, "mean(abs_error) ^ 2")
    lite.log("a", [1, 2], [2, 3])
    lite.log("a", [5, 6], [8, 9])
    assert lite.get("/summary", metric="cost")["groups"][0]["pooled"] == pytest.approx(4)


def test_late_actuals_are_scored_and_a_missing_column_has_a_reason(lite):
    define(lite, "mean(abs_error * price)")
    assert "price" in lite.log("bare")["undefined"]["cost"]
    pairs = {"id": [1, 2], "predicted": [1, 2], "price": [10, 20]}
    lite.table("a", pairs, dataset="sales", actuals="dataset", columns={"id": "id"})
    lite.call("POST", "/actuals", {"dataset": "sales", "pairs": {"id": [1, 2], "actual": [2, 3]}})
    assert costs(lite, where="cost > 0") == {"a": 15}


def test_a_watch_follows_the_definition(lite):
    def watch():
        lite.wait_for_jobs()
        return lite.get("/watches/w")

    log_both(lite)
    define(lite)
    assert lite.call("PUT", "/watches/w", {"metric": "cost", "max": 2.5})["state"] == "firing"
    define(lite, "mean(abs_error)")
    assert watch()["state"] == "ok"
    lite.call("DELETE", "/metrics/cost")
    assert "cost" in watch()["error"]


def test_pages_show_it(lite):
    define(lite, project="shop", unit="EUR")
    low, high = (
        lite.table(
            name, {"actual": ACTUAL, "predicted": ACTUAL + off, "store": ["x", "y"] * 20}, project="shop"
        )
        for name, off in (("low", -1), ("high", 2))
    )
    for path in (
        "/runs?project=shop&sort=cost",
        f"/runs/{low['id']}?by=store&sort=-cost",
        f"/compare?a={low['id']}&b={high['id']}&metric=cost&by=store",
        f"/compare/segments?a={low['id']}&b={high['id']}&metric=cost",
        "/leaderboard?project=shop&metric=cost",
        "/history?project=shop&metric=cost",
    ):
        page = lite.http.get(path)
        assert (page.status_code, "Unknown" in page.text) == (200, False), path
        assert "segments" in path or ">cost" in page.text, path
    assert "3 EUR" in lite.http.get(f"/runs/{low['id']}").text
    assert ">cost" not in lite.http.get("/leaderboard").text


@pytest.mark.parametrize(
    "name", ["mae", "MAE", "coverage_80", "all", "n", "unit", "and", "a.b", "1st", "a b"]
)
def test_a_name_that_is_taken_or_cannot_be_searched_is_refused(lite, name):
    assert define(lite, name=name, expect=422)["code"] == "invalid_metric_name"


def test_a_bad_formula_or_one_too_many_stores_nothing(lite, monkeypatch):
    monkeypatch.setattr(limits.OWN_METRICS, "most", 1)
    define(lite)
    define(lite, "mean(error", expect=422)
    assert "OWN_METRICS" in define(lite, name="other", expect=413)["detail"]
    assert lite.sql("SELECT formula FROM metric_definitions") == [(COST,)]
    assert define(lite, "mean(error)")["formula"] == "mean(error)"


def test_it_takes_the_write_role_in_the_project(lite):
    reader, writer = (
        Api(lite.app, access.create_token(Caller(lite.database), role, role, project="shop").secret)
        for role in ("read", "write")
    )
    define(reader, expect=403)
    define(writer, project="other", expect=403)
    writer.call("PUT", "/metrics/cost", {"formula": COST, "project": "other"}, expect=403)
    define(writer)
    reader.call("DELETE", "/metrics/cost", expect=403)
    assert reader.get("/metrics/cost")["formula"] == COST


def test_the_coverage_of_an_unusual_interval_outlasts_a_definition_and_is_shown(lite):
    pairs = {"actual": ACTUAL, "predicted": ACTUAL + 1, "low": ACTUAL - 1, "high": ACTUAL + 2}
    for name in "ab":
        lite.table(name, pairs, columns={"quantiles": {"0.18": "low", "0.82": "high"}})
    define(lite)
    assert lite.get("/runs/a")["metrics"].items() >= {"coverage_64": 1, "cost": 1}.items()
    assert "64% coverage" in lite.http.get("/compare?a=a&b=b").text
