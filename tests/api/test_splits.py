"""Train is never mistaken for test."""

import pytest


@pytest.mark.parametrize(
    ("labels", "split"),
    [
        ({"dataset": "train"}, "train"),
        ({"dataset": "houses/Val"}, "validation"),
        ({"dataset": "m5_hold-out"}, "test"),
        ({"dataset": "housesTest"}, "test"),
        ({"dataset": "contest"}, None),
        ({"dataset": "train delays"}, None),
        ({"dataset": "night train", "split": ""}, None),
        ({"dataset": "train", "split": "2026"}, "2026"),
        ({}, None),
    ],
)
def test_a_split_is_given_or_follows_from_the_dataset(lite, labels, split):
    assert lite.log("a", **labels)["split"] == split
    assert lite.names(where=f"split = '{split}'" if split else "split is null") == ["a"]


def test_an_edit_of_the_dataset_moves_only_a_split_that_was_not_given(lite):
    def edit(**labels):
        return lite.call("PATCH", "/runs/a", labels)["split"]

    lite.log("a", dataset="train")
    assert [edit(dataset="test"), edit(split="mine"), edit(dataset="val"), edit(split=None)] == [
        "test",
        "mine",
        "mine",
        "validation",
    ]


@pytest.fixture
def logged(api):
    for _ in range(2):
        for offset, dataset in enumerate(("h-test", "h-val", "h-train")):
            api.log("ridge", [4, 8, 9 + offset], dataset=dataset)
    return api


def test_split_and_dataset_narrow_names_and_lists(logged):
    def version(reference, **query):
        return logged.get(f"/runs/{reference}", **query)["version"]

    assert [version("ridge"), version("ridge", split="test"), version("ridge", split="val")] == [6, 4, 5]
    assert [version("ridge@previous"), version("ridge@previous", dataset="h-test")] == [3, 1]
    assert version("ridge@2", split="test") == 2
    assert [run["version"] for run in logged.get("/runs", split="validation")["runs"]] == [5, 2]
    assert "split 'other'" in logged.get("/runs/ridge", split="other", expect=404)["detail"]
    assert logged.names(split="") == []


def test_a_verdict_on_a_name_that_ends_on_train_needs_a_split(logged):
    problem = logged.compare("ridge@previous", "ridge", expect=409)
    assert (problem["code"], "split=test" in problem["detail"]) == ("ambiguous_split", True)
    assert logged.compare("ridge@previous", "ridge", split="train")["b"]["version"] == 6
    gate = {"candidate": "ridge", "rules": [{"metric": "mae", "max": 9}]}
    assert logged.call("POST", "/gate", gate, expect=409)["code"] == "ambiguous_split"
    assert logged.call("POST", "/gate", gate | {"split": "test"})["candidate"]["version"] == 4
    assert logged.call("POST", "/gate", gate, split="test")["candidate"]["version"] == 4
    logged.log("fitted", dataset="train")
    assert logged.call("POST", "/gate", gate | {"candidate": "fitted"})["outcome"] == "pass"
