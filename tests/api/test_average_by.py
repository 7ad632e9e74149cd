"""The mean over each combination of several columns."""

import numpy as np
import pytest
from pytest import approx  # noqa: PT013
from scipy import stats

BOTH = ["series", "cutoff"]
SERIES, CUTOFF, _ = np.indices((12, 3, 4)).reshape(3, -1)
ERRORS = dict(zip("ab", np.random.default_rng(0).normal(0, 1 + CUTOFF, (2, len(SERIES))), strict=True))
CELLS = {name: np.sqrt((errors.reshape(12, 3, 4) ** 2).mean(axis=2)) for name, errors in ERRORS.items()}


@pytest.fixture(autouse=True)
def _runs(api):
    for name, errors in ERRORS.items():
        pairs = {"actual": SERIES * 1.0, "predicted": SERIES + errors, "series": SERIES, "cutoff": CUTOFF}
        api.table(name, pairs)


def test_every_route_gives_the_mean_over_combinations(api):
    expected, asked = approx(CELLS["a"].mean()), {"average_by": BOTH, "where": "name = 'a'"}
    assert api.get("/runs/a/metrics", average_by=BOTH)["metrics"]["rmse"] == expected
    assert api.get("/leaderboard", **asked)["boards"][0]["entries"][0]["value"] == expected
    assert api.get("/summary", **asked)["groups"][0]["pooled"] == expected
    assert api.get("/history", **asked)["series"][0]["points"][0]["value"] == expected


@pytest.mark.parametrize(("query", "axis"), [({}, 0), ({"group": "series"}, 1)])
def test_the_unit_is_the_group_or_else_the_first_column(api, query, axis):
    found = api.get("/compare", a="a", b="b", average_by=["cutoff", "series"], **query)
    plain = stats.ttest_rel(CELLS["a"].mean(axis=axis), CELLS["b"].mean(axis=axis)).pvalue
    assert found["metrics"]["rmse"]["p_value"] == approx(plain, abs=0.05)
    assert str(12 if query else 3) in found["method"]


@pytest.mark.parametrize("given", ["series", BOTH])
def test_rules_and_watches_show_it_as_given(api, given):
    rule = {"metric": "rmse", "max": 9, "average_by": given}
    assert api.call("POST", "/gate", {"candidate": "a", "rules": [rule]})["rules"][0]["average_by"] == given
    api.call("PUT", "/watches/w", rule)
    assert api.get("/watches/w")["average_by"] == given
