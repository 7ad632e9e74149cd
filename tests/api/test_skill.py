"""Skill against a baseline, and a leaderboard's slices."""

import numpy as np
import pytest
from pytest import approx  # noqa: PT013

from evalbook.client.results import Leaderboard
from evalbook.protocol import limits

SERIES, HORIZON = np.indices((40, 4)).reshape(2, -1) + 1


def model(api, name, noise, seed=0, shift=0, **labels):
    actual = SERIES * 10.0 + shift
    predicted = actual + np.random.default_rng(seed).normal(0, noise * HORIZON)
    pairs = {"actual": actual, "predicted": predicted, "series": SERIES, "horizon": HORIZON}
    return api.table(name, pairs, columns={"group": "series"}, **labels)


def entries(api, board=0, **query):
    found = api.get("/leaderboard", **query)["boards"][board]["entries"]
    return {each["key"] or each["run"]["name"]: each for each in found}


@pytest.fixture
def models(lite):
    for seed, (name, noise) in enumerate((("naive", 2), ("ets", 1), ("close", 1.8))):
        model(lite, name, noise, seed)
    return lite


@pytest.mark.parametrize("query", [{}, {"metric": "mae"}, {"average_by": ["series", "horizon"]}])
def test_the_interval_excludes_0_exactly_where_the_comparison_rejects(models, query):
    found = entries(models, baseline="naive", **query)
    assert (found["naive"]["skill"], found["naive"]["skill_interval"]) == (0, [0, 0])
    low, high = found["ets"]["skill_interval"]
    assert 0 < low < found["ets"]["skill"] < high < 1
    assert found["ets"]["skill"] == approx(1 - found["ets"]["value"] / found["naive"]["value"])
    p_value = models.compare("naive", "close", **query)["metrics"][query.get("metric", "rmse")]["p_value"]
    for factor in (0.99, 1.01):
        close = entries(models, baseline="naive", confidence=1 - p_value * factor, **query)["close"]
        assert (close["skill_interval"][0] * close["skill_interval"][1] > 0) == (factor > 1)


def test_a_baseline_may_be_filtered_out_or_an_alias_or_a_set(models):
    expected = entries(models, baseline="naive")["ets"]["skill"]
    assert entries(models, baseline="naive", where="name = 'ets'")["ets"]["skill"] == expected
    models.call("PUT", "/aliases/old", {"run": "naive"})
    model(models, "naive", 2, seed=9)
    assert entries(models, baseline="@old")["ets"]["skill"] == expected
    sets = entries(models, baseline="naive", group_by="name")
    assert sets["ets"]["skill"] == approx(1 - sets["ets"]["value"] / sets["naive"]["value"])
    assert sets["ets"]["skill_interval"][0] < sets["ets"]["skill"] < sets["ets"]["skill_interval"][1]
    assert sets["naive"]["skill_interval"] == [0, 0]


def test_skill_that_makes_no_sense_has_a_reason(models):
    model(models, "perfect", 0)
    model(models, "ets", 1, shift=1)
    for query, reason in (
        ({"baseline": "naive", "metric": "r2"}, "lower is better"),
        ({"baseline": "perfect"}, "value is 0"),
        ({"baseline": "naive", "board": 1}, "no run on this test set"),
    ):
        found = entries(models, **query)["ets"]
        assert (found["skill"], found["skill_interval"]) == (None, None)
        assert reason in found["skill_reason"]
    assert "Did you mean 'naive'?" in models.get("/leaderboard", baseline="niave", expect=422)["detail"]
    assert not {"skill", "slices"} & entries(models)["ets"].keys()


def test_slices_are_those_of_the_run(models):
    models.log("plain")
    assert (
        entries(models, by="horizon")["ets"]["slices"]
        == (models.get("/runs/ets/metrics", by="horizon")["slices"])
    )
    assert "slices" not in entries(models, board=1, by="horizon")["plain"]
    assert "p90_ae" in entries(models, by="horizon", metric="p90_ae")["ets"]["slices"][0]["metrics"]
    assert "horizon" in models.get("/leaderboard", by="horizn", expect=422)["detail"]


def test_the_client_and_the_page_show_models_by_horizon(models):
    board = Leaderboard(models.get("/leaderboard", by="horizon", baseline="naive"))
    best = board.boards[0]["entries"][0]
    assert board.printed_rows()[0]["horizon=4"] == best["slices"][3]["metrics"]["rmse"]
    assert "Skill is against naive" in board.text()
    page = models.http.get("/leaderboard?by=horizon&baseline=naive").text
    assert "RMSE by horizon" in page
    assert f"{best['skill']:.1%}" in page


@pytest.mark.parametrize(("limit", "most"), [("SLICED_ENTRIES", 2), ("SLICES_PAGE", 11)])
def test_the_slices_of_a_leaderboard_are_bounded(models, monkeypatch, limit, most):
    monkeypatch.setattr(getattr(limits, limit), "most", most)
    assert f"({limit})" in models.get("/leaderboard", by="horizon", expect=413)["detail"]
    assert len(entries(models, by="horizon", limit=2)) == 2


def test_the_page_takes_sets_and_several_averaged_columns(models):
    query = "by=horizon&baseline=naive&group_by=name&average_by=series&average_by=horizon"
    page = models.http.get(f"/leaderboard?{query}").text
    assert "averaged by series and horizon" in page
    assert "RMSE by horizon" in page
