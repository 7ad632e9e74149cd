"""With `rows=shared`, only pending rows that both sides have are waited for."""

import pytest


def log(api, name, n, known):
    actual = [row + 1 if row < known else None for row in range(n)]
    pairs = {"id": [*range(n)], "actual": actual, "predicted": [row + 2 for row in range(n)]}
    api.table(name, pairs, dataset=name, actuals="dataset")


@pytest.mark.parametrize(("n", "known", "pending"), [(100, 100, 0), (101, 100, 1), (90, 10, 80)])
def test_a_pending_row_counts_only_if_both_sides_have_it(lite, n, known, pending):
    log(lite, "prod", 101, known)
    log(lite, "shad", n, n)
    for sides in (
        {"a": "prod@all", "b": "shad@all"},
        {"a": "shad", "b": "prod"},
        {"a_runs": "name = 'prod'", "b_runs": "name = 'shad'"},
    ):
        assert lite.get("/compare", rows="shared", **sides)["pending"] == pending
        assert lite.get("/compare", rows="shared", where="id < 10", **sides)["pending"] == 0
    gate = {"candidate": "shad@all", "baseline": "prod@all", "rows": "shared"}
    found = lite.call("POST", "/gate", gate | {"rules": [{"metric": "mae", "max_worsening": 0.02}]})
    assert (found["pending"], found["outcome"]) == (pending, "inconclusive" if pending else "pass")


def test_a_limit_waits_for_all_rows_of_the_candidate(lite):
    log(lite, "prod", 100, 100)
    log(lite, "shad", 101, 100)
    rules = [{"metric": "mae", "max_worsening": 0.02, "max": 5}]
    gate = {"candidate": "shad@all", "baseline": "prod@all", "rows": "shared", "rules": rules}
    assert lite.call("POST", "/gate", gate)["outcome"] == "inconclusive"
