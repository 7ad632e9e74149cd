"""Boards, summaries and histories are remembered, but never past a change of what they rest on."""

import pytest

from evalbook.services import recent
from evalbook.store import changes
from tests.store.test_statements import statements

QUESTIONS = [
    ("/leaderboard", {}),
    ("/leaderboard", {"metric": "cost"}),
    ("/leaderboard", {"split": "test"}),
    ("/leaderboard", {"project": "other"}),
    ("/leaderboard", {"baseline": "a"}),
    ("/summary", {}),
    ("/summary", {"metric": "cost"}),
    ("/summary", {"dataset": "live"}),
    ("/history", {}),
    ("/history", {"name": "a"}),
]
CHANGES = {
    "log": lambda api: api.log("a", predicted=[4, 8, 8]),
    "edit": lambda api: api.call("PATCH", "/runs/b", {"note": "seen"}),
    "move": lambda api: api.call("PATCH", "/runs/b", {"project": "other"}),
    "delete": lambda api: api.call("DELETE", "/runs/b"),
    "pin": lambda api: api.call("PUT", "/aliases/champion", {"run": "b"}),
    "post": lambda api: api.call(
        "POST", "/actuals", {"dataset": "live", "pairs": {"id": [1], "actual": [3]}}
    ),
    "redefine": lambda api: api.call("PUT", "/metrics/cost", {"formula": "mean(3 * abs(error))"}),
    "reverse": lambda api: api.call(
        "PUT", "/metrics/cost", {"formula": "mean(abs(error))", "better": "higher"}
    ),
}


def answers(api, *, afresh=False):
    found = []
    for path, query in QUESTIONS:
        if afresh:
            recent._recent.clear()
        found.append(api.get(path, **query))
    return found


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_shows_at_once(api, change):
    api.call("PUT", "/metrics/cost", {"formula": "mean(abs(error))"})
    api.log("a", split="test")
    api.log("b", predicted=[1, 2, 3])
    api.table("live", {"id": [1, 2], "predicted": [1, 2]}, dataset="live", actuals="dataset")
    api.wait_for_jobs()
    before = answers(api)
    CHANGES[change](api)
    api.wait_for_jobs()
    assert before != answers(api) == answers(api, afresh=True)


@pytest.mark.parametrize("path", ["/leaderboard", "/summary", "/history"])
def test_the_same_question_reads_no_run_again(api, path):
    api.log("a")
    first = api.get(path)
    api.log("a", project="other")
    with statements(api) as seen:
        assert api.get(path) == first
    assert not [statement for statement in seen if "FROM runs" in statement]


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_writers_of_one_project_do_not_wait_for_each_other(api):
    api.log("a")
    with api.database.write() as slow:
        changes.of_names(slow, [("default", "a")])
        api.log("a")
        api.log("b")
        assert api.get("/summary")["group_count"] == 2
    api.log("a")
    assert api.sql("SELECT count(*) FROM change_marks WHERE name = 'a'") == [(2,)]
