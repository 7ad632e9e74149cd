"""Actuals that come before or after their predictions, or are corrected."""

import pytest


def waiting(api, name="eta", ids=(1, 2, 3), predicted=(30, 12, 45), expect=None, more=None, **labels):
    labels = {"dataset": "deliveries", "actuals": "dataset", **labels}
    return api.table(name, {"id": ids, "predicted": predicted, **(more or {})}, expect=expect, **labels)


def post(api, ids, actual, expect=None, headers=None, more=None, **said):
    body = {"dataset": "deliveries", "pairs": {"id": ids, "actual": actual, **(more or {})}, **said}
    return api.call("POST", "/actuals", body, expect=expect, headers=headers)


def counts(reply):
    return [reply[name] for name in ("added", "changed", "unchanged", "unmatched", "runs")]


def state(run):
    return run["n"], run["pending"], run["revision"], run["metrics"]["mae"]


def test_a_run_waits_for_its_actuals(api):
    run = waiting(api)
    assert (run["status"], *state(run)) == ("finished", 0, 3, 1, None)
    assert run["undefined"]["mae"] == "no actuals have arrived yet"
    assert counts(post(api, [1, 2], [28, 15])) == [2, 0, 0, 0, 1]
    assert state(api.get("/runs/eta")) == (2, 1, 2, 2.5)
    assert api.names(where="pending = 1 and revision = 2 and mae < 3") == ["eta"]
    for route in ("metrics", "explain"):
        reply = api.get(f"/runs/eta/{route}")
        assert (reply["n"], reply["pending"], reply["metrics"]["mae"]) == (2, 1, 2.5)
    assert [row["actual"] for row in api.get("/runs/eta/pairs")["pairs"]] == [28, 15, None]
    assert counts(post(api, [2, 3, 4], [15, 41, 0])) == [1, 0, 1, 1, 1]
    assert state(api.get("/runs/eta")) == (3, 0, 3, pytest.approx(3))
    assert state(api.get("/runs/eta", revision=2)) == (2, 1, 2, 2.5)
    assert api.get("/runs/eta/metrics", revision=2)["metrics"]["mae"] == 2.5
    assert [row["actual"] for row in api.get("/runs/eta/pairs", revision=1)["pairs"]] == [None] * 3
    assert api.get("/runs/eta", revision=4, expect=404)["code"] == "revision_not_found"
