"""What the sweep page counts, and how it draws it."""

import html
import json
import re
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest

ACTUAL = np.arange(40.0)


def log(lite, error, step=None, **params):
    lite.log("net", ACTUAL, ACTUAL + error * (-1) ** ACTUAL, params=params, step=step)


def sweep(lite, param):
    text = lite.http.get(f"/sweep?metric=mae&param={param}").text
    drawing = json.loads(re.search("data-drawing='(.*?)'", text)[1])
    return text, drawing, drawing["lines"][0]["points"]


def search_of(point):
    return parse_qs(urlsplit(point["href"]).query)["where"][0]


def test_each_trial_counts_at_its_last_step(lite):
    for seed, last in ((0, 100), (1, 80)):
        log(lite, 1 + seed, last, lr=1, seed=seed)
        log(lite, 9, 10, lr=1, seed=seed)
        log(lite, 4, 10, lr=2, seed=seed)
        log(lite, 3, 100, lr=2, seed=seed)
    groups = lite.get("/summary", group_by="params.lr", metric="mae")["groups"]
    found = [
        (each["key"], each["mean"], each["pooled"], each["count"], each["earlier_steps"]) for each in groups
    ]
    assert found == [(1, 1.5, 1.5, 2, 2), (2, 3, 3, 2, 2)]
    text, _, points = sweep(lite, "params.lr")
    assert [point["y"] for point in points] == [1.5, 3]
    assert "at its last step. That leaves out 4 earlier checkpoints" in text
    assert "80 to 100" in text
    compared = lite.get("/compare", a_runs=search_of(points[0]), b_runs=search_of(points[1]), metric="mae")
    assert (compared["a"]["runs"], compared["b"]["runs"]) == (2, 2)
    text, _, points = sweep(lite, "step")
    assert [point["y"] for point in points] == [6.5, 2, pytest.approx(7 / 3)]
    assert "last step" not in text


def test_a_run_without_a_step_counts_if_it_follows_the_checkpoints(lite):
    for error, step, lr in ((5, 1, 1), (2, None, 1), (4, None, 2), (3, 1, 2)):
        log(lite, error, step, lr=lr)
    _, _, points = sweep(lite, "params.lr")
    assert [point["y"] for point in points] == [2, 3]
    assert [len(lite.get("/runs", where=search_of(point))["runs"]) for point in points] == [1, 1]


def test_lists_can_be_ticked_and_values_stand_in_their_natural_order(lite):
    for layers, c in (([128], "0.5"), ([64, 32], "10"), ([8], "100"), ([64], 2), ([8], "auto"), ([8], None)):
        log(lite, 1, layers=layers, c=c)
    assert sweep(lite, "params.c")[1]["x"]["values"] == ["0.5", "2", "10", "100", "auto", "None"]
    text, drawing, _ = sweep(lite, "params.layers")
    assert drawing["x"]["values"] == ["[8]", "[64]", "[64,32]", "[128]"]
    ticks = re.findall('data-side="a" value="(.*?)"', text)
    assert sorted(len(lite.get("/runs", where=html.unescape(each))["runs"]) for each in ticks) == [1, 1, 1, 3]


def test_zero_none_and_a_diverged_seed_leave_the_chart_readable(lite):
    for alpha, error in ((0, 1.3), (0.001, 1.2), (0.1, 1), (10, 1.1), (10, 9000), (None, 1.15)):
        log(lite, error, alpha=alpha)
    lite.log("unrelated")
    text, drawing, points = sweep(lite, "params.alpha")
    assert drawing["x"]["kind"] == "log"
    assert [label for _, label in drawing["x"]["ticks"]] == ["0", "0.001", "0.1", "10", "None"]
    assert [point["x"] for point in points] == [place for place, _ in drawing["x"]["ticks"]]
    assert [point["y"] for point in points] == pytest.approx([1.3, 1.2, 1, 1.4, 1.15])
    assert points[3]["bad"]
    assert points[3]["tip"][1].endswith("500.55")
    assert "Runs of unrelated that have no params.alpha are left out" in text
