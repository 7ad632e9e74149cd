"""What a job sends is what is stored, and is found again as its owner wrote it."""

import io
import json

import numpy as np
import polars as pl
import pytest

from tests.support.api import parquet

BIG = [2**64 + 1, 2**64 + 3, 2**200 + 1, 5]


def test_json_ids_and_params_past_64_bits_are_exact(api):
    pairs = {"id": BIG, "actual": [1, 2, 3, 2**70], "predicted": [1, 2, 3, 2**70]}
    body = {"name": "a", "pairs": pairs, "params": {"seed": 2**127 + 1, "more": [{"seed": -(2**70)}]}}
    run = api.call("POST", "/runs", data=json.dumps(body), content_type="application/json")
    assert run["params"] == {"seed": str(2**127 + 1), "more": [{"seed": str(-(2**70))}]}
    assert [int(row["id"]) for row in api.get("/runs/a/pairs")["pairs"]] == BIG
    assert [api.names(where=f"params.seed = {2**127 + step}") for step in (1, 2)] == [["a"], []]
    assert api.get("/runs/a/metrics", where=f"id = {BIG[1]}")["n"] == 1
    lines = "".join(json.dumps({"id": id, "actual": 1, "predicted": 2}) + "\n" for id in BIG)
    assert api.file(lines, "application/x-ndjson", param=f"seed:{2**127 + 1}")["params"]["seed"] == str(
        2**127 + 1
    )


@pytest.fixture(params=["at once", "in batches"])
def float32_run(lite, request):
    values = np.float32([0.1, 0.7, 0.1, 0.3])
    frame = pl.DataFrame({"rate": values, "wide": values.astype(float), "actual": values, "predicted": 0.0})
    if request.param == "at once":
        return lite.frame("a", frame)
    run = "/runs/" + lite.call("POST", "/runs", {"name": "a", "status": "open"})["id"]
    for number, part in enumerate(frame.iter_slices(3)):
        lite.call(
            "PUT", f"{run}/batches/{number}", data=parquet(part), content_type="application/octet-stream"
        )
    return lite.call("POST", f"{run}/finish")


@pytest.mark.usefixtures("float32_run")
def test_float32_filters_and_prints_as_it_was_typed(lite):
    def count(where):
        return lite.get("/runs/a/metrics", where=where)["n"]

    assert [count(f"rate {test}") for test in ("= 0.1", "> 0.1", ">= 0.7", "in (0.3, 0.7)")] == [2, 2, 1, 2]
    assert (count("actual = 0.1"), count("wide = 0.1")) == (2, 0)
    assert [row["rate"] for row in lite.get("/runs/a/pairs")["pairs"]] == [0.1, 0.7, 0.1, 0.3]
    assert [each["value"] for each in lite.get("/runs/a/metrics", by="rate")["slices"]] == [0.1, 0.3, 0.7]
    binned = lite.get("/runs/a/metrics", by="rate", bins=2)["slices"]
    assert [count(each["where"]) for each in binned] == [each["n"] for each in binned]
    assert lite.get("/runs/a/pairs", format="csv").splitlines()[1].startswith(b"0.1,0.100000001")
    downloaded = pl.read_parquet(io.BytesIO(lite.get("/runs/a/pairs", format="parquet")))
    assert downloaded.dtypes[:3] == [pl.Float32, pl.Float64, pl.Float64]


PADDED = {"id": [1, 2, 3, 1], "actual": [0, 0, 0, 0], "predicted": [1, 2, 6, 1]}


def test_exact_repeats_can_be_dropped_and_no_others(lite):
    assert "repeats=drop" in lite.table("a", PADDED, expect=422)["detail"]
    run = lite.table("a", PADDED, repeats="drop")
    assert (run["n"], run["metrics"]["mae"], run["notes"]) == (
        3,
        3,
        ["Left out 1 exact repeat of earlier rows."],
    )
    assert (
        lite.table("a", PADDED | {"predicted": [1, 2, 6, 9]}, repeats="drop", expect=422)["code"]
        == "duplicate_id"
    )
    lite.log("a", [1, 1], [2, 2], repeats="drop", expect=422)


@pytest.mark.parametrize(("opening", "finish"), [({"repeats": "drop"}, {}), ({}, {"repeats": "drop"})])
def test_exact_repeats_can_be_dropped_across_batches(api, opening, finish):
    run = "/runs/" + api.call("POST", "/runs", {"name": "a", "status": "open", **opening})["id"]
    for number, rows in enumerate((slice(2), slice(2, 4))):
        api.call("PUT", f"{run}/batches/{number}", {"pairs": {name: v[rows] for name, v in PADDED.items()}})
    finished = api.call("POST", f"{run}/finish", finish)
    assert finished["fingerprint"] == api.table("b", PADDED, repeats="drop")["fingerprint"]
    assert (finished["n"], finished["metrics"]["mae"]) == (3, 3)


def test_levels_lose_their_rounding_noise(lite):
    levels = {"0.49999999999999994": "mid", "0.30000000000000004": "low"}
    run = lite.table("a", {"actual": [1], "low": [0], "mid": [3]}, columns={"quantiles": levels})
    assert (run["columns"]["quantiles"], run["metrics"]["mae"]) == ({"0.3": "low", "0.5": "mid"}, 2)
