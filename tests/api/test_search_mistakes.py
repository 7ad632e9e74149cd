"""A search or a grouping that would quietly give the wrong runs is refused, with its cause."""

import html

import pytest

from tests.support.server import evalbook


def test_numbers_that_are_stored_as_text_are_named_wherever_runs_are_searched(api):
    for name, alpha in (("a", "0.1"), ("b", "1e-3"), ("c", "auto")):
        api.log(name, params={"alpha": alpha})
    for where in (
        "params.alpha < 1",
        "params.alpha = 0.001",
        "params.alpha != 0.1",
        "params.alpha in (5, 0.1)",
    ):
        replies = [api.get(path, where=where, expect=422) for path in ("/runs", "/leaderboard", "/summary")]
        replies += [api.get("/history", where=where, every=every, expect=422) for every in (None, "day")]
        replies.append(api.get("/compare", a_runs=where, b="c", expect=422))
        gate = {"candidate_runs": where, "rules": [{"metric": "mae", "max": 1}]}
        replies.append(api.call("POST", "/gate", gate, expect=422))
        assert all("'params.alpha' holds numbers as text" in reply["detail"] for reply in replies)
    for page in ("/runs", "/leaderboard", "/history", "/sweep"):
        assert "holds numbers as text" in api.http.get(page, query_string={"where": "params.alpha < 1"}).text
    assert api.names(where="params.alpha in ('0.1')") == ["a"]
    assert api.names(where="params.alpha = 7") == []


def test_text_is_named_only_where_it_would_be_passed_over(api):
    for name, alpha in (("number", 0.5), ("word", "auto"), ("range", "1-2"), ("huge", 2**70)):
        api.log(name, params={"alpha": str(alpha) if name == "huge" else alpha})
    assert api.names(where="params.alpha < 1") == ["number"]
    api.log("text", params={"alpha": "0.5"})
    assert "'0.5'" in api.get("/runs", where="params.alpha < 1", expect=422)["detail"]
    assert api.names(where="params.alpha = 0.5") == ["number"]
    assert api.names(where="params.alpha = '0.5'") == ["text"]


def test_a_number_in_quotes_is_named(api):
    api.log("a", params={"depth": 3})
    for where in ("params.depth = '3'", "params.depth < '10'"):
        assert "take no quotes" in api.get("/runs", where=where, expect=422)["detail"]
    assert api.names(where="params.depth = 'none'") == api.names(where="params.depth = '4'") == []
    api.log("b", params={"depth": "none"})
    assert "take no quotes" in api.get("/runs", where="params.depth = '3'", expect=422)["detail"]


@pytest.mark.parametrize("field", ["params.x", "tags.x"])
def test_runs_are_not_grouped_by_a_field_that_none_has(lite, field):
    assert lite.get("/summary", group_by=field)["groups"] == []
    lite.log("a", params={"depth": 3})
    for path in ("/summary", "/leaderboard"):
        detail = lite.get(path, group_by=f"name,{field}", expect=422)["detail"]
        assert f"No run has '{field}'" in detail
        assert "params.depth" in detail
    for page in ("/leaderboard?group_by=", "/sweep?param=", "/sweep?param=params.depth&lines="):
        assert f"No run has '{field}'" in html.unescape(lite.http.get(page + field).text)


def test_the_commands_say_the_same(client):
    client.log("a", actual=[1, 2], predicted=[2, 2], params={"alpha": "0.1"})
    for command, said in (
        (["runs", "--where", "params.alpha < 1"], "holds numbers as text"),
        (["summary", "--group-by", "params.x"], "No run has 'params.x'"),
    ):
        done = evalbook(*command)
        assert (done.returncode, said in done.stderr) == (2, True)


@pytest.mark.parametrize("own", [{}, {"max_iter": 100}])
def test_a_board_does_not_pool_two_models_as_seeds_of_a_setting(lite, own):
    for alpha in (1, 2):
        lite.log("ridge", predicted=[4, 8, 9 + alpha], params={"alpha": alpha})
        lite.log("lasso", predicted=[4, 8, 90 + alpha], params={"alpha": alpha} | own)
    assert lite.get("/leaderboard", group_by="params.alpha", expect=409)["code"] == "mixed_models"
    assert lite.get("/leaderboard", group_by="name,params.alpha")["boards"][0]["entry_count"] == 4


@pytest.mark.parametrize("named_by", ["trial", "seed", "fold"])
def test_names_of_trials_seeds_and_folds_are_pooled(lite, named_by):
    for alpha in (1, 2):
        for repeat in (0, 1):
            name = f"{named_by}-{repeat}" + (f"-{alpha}" if named_by == "trial" else "")
            params = {"alpha": alpha} | ({"seed": repeat} if named_by == "seed" else {})
            lite.log(name, actual=[4, 8, 9 + repeat * (named_by == "fold")], params=params)
    (board,) = lite.get("/leaderboard", group_by="params.alpha")["boards"]
    assert [entry["runs"] for entry in board["entries"]] == [2, 2]


def test_a_status_that_no_run_can_have_is_named(lite):
    for where in ("status = 'finshed'", "status != 'Open'", "status in ('open', 'done')"):
        assert "'open', 'finished'" in lite.get("/runs", where=where, expect=422)["detail"]


def test_where_knows_the_synonyms_of_a_split(lite):
    lite.log("a", dataset="h-val")
    lite.log("b", dataset="h-test")
    assert lite.names(where="split = 'val'") == lite.names(split="val") == ["a"]
    assert lite.names(where="split != 'dev'") == lite.names(where="split in ('holdout', 'x')") == ["b"]


def test_spaces_may_follow_the_commas_of_group_by(lite):
    lite.log("a", params={"alpha": 1})
    for path in ("/summary", "/leaderboard"):
        assert lite.get(path, group_by="name, params.alpha") == lite.get(path, group_by="name,params.alpha")
