import pytest

from evalbook.metrics.scorer import Scorer
from evalbook.protocol import limits
from tests.support.api import Api


def start(api, **labels):
    return "/runs/" + api.call("POST", "/runs", {"name": "parts", "status": "open", **labels})["id"]


def put(api, run, number, predicted, **more):
    body = {"actual": [0] * len(predicted), "predicted": predicted}
    return api.call("PUT", f"{run}/batches/{number}", body, tentative="true", **more)


def test_only_the_kept_batches_count_and_the_others_are_freed(api):
    whole = api.log("whole", [0, 0, 0], [1, 2, 3])
    chunks = api.sql("SELECT count(*) FROM chunks")
    run = start(api, missing="drop", dropped=10)
    for number, predicted in {10: [2, None, None, 9], 20: [1, None], 21: [2], 35: [3], 40: [8]}.items():
        put(api, run, number, predicted)
    keep = {"keep": [[35, 1], [20, 2]]}
    finished = api.call("POST", f"{run}/finish", keep)
    assert (finished["n"], finished["dropped"]) == (3, 11)
    assert (finished["fingerprint"], finished["metrics"]) == (whole["fingerprint"], whole["metrics"])
    assert [row["predicted"] for row in api.get(f"{run}/pairs")["pairs"]] == [1, 2, 3]
    assert api.get(f"{run}/batches")["numbers"] == [20, 21, 35]
    api.wait_for_jobs()
    assert api.sql("SELECT count(*) FROM chunks") == chunks
    assert api.call("POST", f"{run}/finish", keep) == finished
    assert api.call("POST", f"{run}/finish", {"keep": [[20, 2]]}, expect=409)["code"] == "run_finished"
    assert put(api, run, 40, [8], expect=409)["code"] == "run_finished"


def test_pending_rows_of_a_batch_that_is_left_out_do_not_count(lite):
    run = start(lite, dataset="d", actuals="dataset")
    for number, actual in enumerate([None, 1]):
        lite.call("PUT", f"{run}/batches/{number}", {"pairs": [{"id": 1, "actual": actual, "predicted": 2}]})
    finished = lite.call("POST", f"{run}/finish", {"keep": [[1, 1]]})
    assert (finished["n"], finished["pending"]) == (1, 0)


@pytest.mark.parametrize(
    ("body", "status", "code"),
    [
        ({}, 409, "batches_tentative"),
        ({"keep": [[0, 2]]}, 409, "batches_missing"),
        ({"keep": []}, 422, "empty"),
        ({"keep": [[1, 0]]}, 422, "invalid_field"),
        ({"keep": [[0]]}, 422, "invalid_field"),
        ({"keep": [[0, 2**62]]}, 413, "limit_exceeded"),
    ],
)
def test_a_wrong_finish_leaves_the_run_open(lite, body, status, code):
    run = start(lite)
    put(lite, run, 0, [1])
    assert lite.call("POST", f"{run}/finish", body, expect=status)["code"] == code
    assert lite.call("POST", f"{run}/finish", {"keep": [[0, 1]]})["n"] == 1


def test_a_batch_that_arrives_during_the_finish_changes_nothing(api, monkeypatch):
    run, score = start(api, missing="drop"), Scorer.score
    put(api, run, 0, [1])

    def score_beside_a_late_batch(*arguments, **options):
        put(Api(api.app), run, 1, [3, None])
        return score(*arguments, **options)

    monkeypatch.setattr(Scorer, "score", score_beside_a_late_batch)
    finished = api.call("POST", f"{run}/finish", {"keep": [[0, 1]]})
    assert (finished["n"], finished["dropped"], finished["metrics"]["mae"]) == (1, 0, 1)
    assert api.get(f"{run}/batches")["numbers"] == [0]


def test_attempts_have_room_beyond_the_limit_and_the_finished_run_has_none(lite, monkeypatch):
    monkeypatch.setattr(limits.RUN_ROWS, "most", 2)
    run = start(lite)
    put(lite, run, 0, [1, 2])
    put(lite, run, 1, [2, 1])
    assert "twice RUN_ROWS" in put(lite, run, 2, [1], expect=413)["detail"]
    lite.call("POST", f"{run}/finish", {"keep": [[0, 2]]}, expect=413)
    assert lite.call("POST", f"{run}/finish", {"keep": [[1, 1]]})["n"] == 2
