"""Boards and summaries that are brought up to date name by name, and pooled from stored sums."""

import numpy as np
import pytest

from evalbook.services import recent
from evalbook.services.rankings import groups
from evalbook.store import results
from tests.store.test_statements import statements

QUESTIONS = [
    ("/leaderboard", {}),
    ("/leaderboard", {"entries": "all", "metric": "cost"}),
    ("/leaderboard", {"where": "params.depth = 1", "metric": "mean_error"}),
    ("/leaderboard", {"group_by": "name,params.depth", "metric": "r2"}),
    ("/summary", {}),
    ("/summary", {"group_by": "params.depth", "metric": "cost"}),
    ("/summary", {"where": "mae < 1", "metric": "p90_ae"}),
]
POOLED = ["mae", "rmse", "r2", "wape", "smape", "rmsle", "explained_variance", "pearson_r", "ratio", "tail"]


def log(api, rng, name, test_set, columns=(), **labels):
    n = 12 + 4 * test_set
    actual = 10 + 3 * test_set + np.sin(np.arange(n))
    table = {"id": np.arange(n) + 100 * test_set, "actual": actual, "predicted": rng.normal(actual, 1)}
    more = {"weight": 1 + np.arange(n) % (3 + test_set), "output": np.arange(n) % 2}
    table |= {column: more[column] for column in columns}
    roles = {"columns": {column: column for column in columns}}
    return api.table(name, {key: values.tolist() for key, values in table.items()}, **roles, **labels)["id"]


def test_an_answer_that_was_brought_up_to_date_is_that_of_a_new_worker(api, monkeypatch):
    rng, ids = np.random.default_rng(0), []

    def name():
        return f"model-{rng.integers(4)}"

    def add():
        test_set, params = int(rng.integers(2)), {"depth": int(rng.integers(2))}
        ids.append(log(api, rng, name(), test_set, params=params, dataset=f"set-{test_set}"))

    def edit(**labels):
        api.call("PATCH", f"/runs/{rng.choice(ids)}", labels)

    def define():
        api.call("PUT", "/metrics/cost", {"formula": f"sqrt(mean({rng.integers(2, 999)} * abs(error)))"})

    def post():
        pairs = {"id": [int(rng.integers(12))], "actual": [rng.normal(10)]}
        api.call("POST", "/actuals", {"dataset": "set-0", "pairs": pairs, "correct": True})

    changes = [
        add,
        define,
        post,
        lambda: edit(name=name()),
        lambda: edit(params={"depth": int(rng.integers(2))}),
        lambda: edit(note=str(rng.random())),
        lambda: api.call("PATCH", f"/runs/{ids.pop(rng.integers(len(ids)))}", {"project": "other"}),
        lambda: api.call("DELETE", f"/runs/{ids.pop(rng.integers(len(ids)))}"),
    ]
    define()
    for _ in range(14):
        add()
    for change in rng.permutation(changes * 3):
        change()
        api.wait_for_jobs()
        brought_up = [api.get(path, **query) for path, query in QUESTIONS]
        with monkeypatch.context() as new_worker:
            new_worker.setattr(recent, "_recent", {})
            assert brought_up == [api.get(path, **query) for path, query in QUESTIONS]


def test_a_restored_backup_shows_at_once(api):
    api.log("a")
    marks, before = api.sql("SELECT mark FROM change_marks"), api.get("/summary")
    api.log("a", predicted=[0, 0, 0])
    api.log("b")
    assert api.get("/summary") != before
    api.call("DELETE", "/runs/a@2")
    api.call("DELETE", "/runs/b")
    api.sql("DELETE FROM change_marks WHERE name = 'b'")
    api.sql(f"UPDATE change_marks SET mark = {marks[0][0]}")
    assert api.get("/summary", limit=7) == before


def test_only_the_name_that_changed_is_read_again(api, monkeypatch):
    for name in "aabbc":
        api.log(name)
    api.get("/summary")
    api.log("b")
    read, real = [], groups.values_of
    monkeypatch.setattr(
        groups, "values_of", lambda *given, **more: read.extend(given[1]) or real(*given, **more)
    )
    assert sorted(group["count"] for group in api.get("/summary")["groups"]) == [1, 2, 3]
    assert [run.name for run in read] == ["b"] * 3


@pytest.mark.parametrize("columns", [(), ("weight",), ("weight", "output")])
@pytest.mark.parametrize("test_sets", [(0, 0, 0), (0, 1, 2), (0, 0, 1, 1, 1)])
def test_sums_pool_as_the_pairs_do(api, columns, test_sets):
    rng = np.random.default_rng(1)
    api.call("PUT", "/metrics/tail", {"formula": "percentile(abs_error, 0.8) / mean(actual)"})
    for index, test_set in enumerate(test_sets):
        log(api, rng, f"seed-{index % 2}", test_set, columns, tags={"side": "a"})
    for test_set in set(test_sets):
        log(api, rng, "rival", test_set, columns, split="other")
    api.call("PUT", "/metrics/ratio", {"formula": "mean(error * error) / mean(actual)"})
    api.wait_for_jobs()
    sides = {"a_runs": "tags.side = 'a'", "b_runs": "name = 'rival'", "metrics": ",".join(POOLED)}
    expected = {name: each["a"] for name, each in api.get("/compare", **sides)["metrics"].items()}

    def pooled(names):
        recent._recent.clear()
        asked = {"group_by": "tags.side", "where": sides["a_runs"]}
        return {name: api.get("/summary", metric=name, **asked)["groups"][0]["pooled"] for name in names}

    with statements(api) as seen:
        pooled(["rmse", "r2", "ratio"])
    assert not [statement for statement in seen if "FROM chunks" in statement]
    assert pooled(POOLED) == pytest.approx(expected, rel=1e-10)
    with api.database.write() as session:  # As an older release left them.
        session.connection().exec_driver_sql("UPDATE run_details SET sums = NULL")
        results.clear(session)
    assert pooled(POOLED) == pytest.approx(expected, rel=1e-10)
