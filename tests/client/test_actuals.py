"""Predictions first, and their actuals later."""

import numpy as np
import pandas as pd
import pytest

import evalbook
from evalbook import Client, Refused
from evalbook.protocol import limits
from tests.support.server import free_port

RULES = [{"metric": "mae", "max": 5}]


def predict(client, name="eta"):
    return client.log(name, predicted=[30, 12, 45], id=[1, 2, 3], dataset="deliveries")


def test_actuals_fill_pending_rows_and_every_table_counts_the_rest(client):
    assert "0 pairs, 3 pending" in repr(predict(client))
    predict(client, "other")
    post = evalbook.actuals("deliveries", id=np.array([2, 1, 9]), actual=pd.Series([15, 28, 1]))
    assert (post.status, post.added, post.unmatched, post.runs) == ("stored", 2, 1, 2)
    assert "Unmatched actuals are kept" in repr(post)
    run = client.run("eta")
    assert (run.metrics["mae"], run.pending) == (2.5, 1)
    assert "2 pairs, 1 pending, dataset deliveries, revision 2" in repr(run)
    assert not client.gate("eta", rules=RULES)
    allowed = client.gate("eta", rules=RULES, allow_pending=True)
    assert allowed
    tables = [client.runs(), client.metrics("eta"), client.compare("eta", "other"), allowed]
    for result in (*tables, client.leaderboard(), client.summary(), client.history("eta")):
        assert "pending" in repr(result), type(result)


def test_a_correction_is_tried_made_read_past_and_undone(client, tmp_path):
    client.log("eta", actual=[1, 2], predicted=[1, 2], id=["a", "b"], dataset="d")
    with pytest.raises(Refused, match="correct"):
        client.actuals("d", id=["b"], actual=[6])
    trial = client.actuals("d", id=["b"], actual=[6], correct=True, dry_run=True)
    assert (trial.status, trial.changed, client.run("eta").revision) == ("dry_run", 1, 1)
    post = client.actuals("d", id=["b"], actual=[6], correct=True, key="fix 1")
    assert client.actuals("d", id=["b"], actual=[6], correct=True, key="fix 1").id == post.id
    assert [each["id"] for each in client.posts("d").posts] == [post.id]
    assert [client.run("eta", revision=at).metrics["mae"] for at in (1, 2)] == [0, 2]
    assert client.metrics("eta", revision=1).metrics["mae"] == 0
    assert [row["actual"] for row in client.pairs("eta", revision=1).pairs] == [1, 2]
    assert list(pd.read_csv(client.download("eta", tmp_path / "old.csv", revision=1)).actual) == [1, 2]
    client.undo_actuals(post)
    assert client.run("eta").metrics["mae"] == 0


def test_outputs_are_named_by_their_columns_on_both_sides(client):
    predicted = pd.DataFrame({"low": [1.0, 2.0], "high": [10.0, 20.0]}, index=[7, 8])
    client.log("net", predicted=predicted, id=predicted.index, dataset="d")
    actual = predicted[["high", "low"]].iloc[::-1] + 1
    assert client.actuals("d", id=actual.index, actual=actual).added == 4
    assert client.run("net").metrics["mae"] == 1


def test_a_backtest_takes_one_actual_for_all_its_cutoffs(client):
    day = pd.Timestamp("2026-01-05")
    rows = pd.DataFrame({"store": "a", "day": day, "cutoff": [1, 2]})
    client.log("net", predicted=[4, 6], id=rows, dataset="d")
    client.actuals("d", id={"store": ["a"], "day": [day]}, actual=[5], on=["store", "day"])
    assert (client.run("net").n, client.run("net").metrics["mae"]) == (2, 1)


def test_batches_may_leave_out_their_actuals_if_the_first_does(client):
    with client.open_run("net", dataset="d") as run:
        run.add(predicted=[1], id=[1])
        run.add(predicted=[2], id=[2])
        run.add(actual=[1, None], predicted=[1, 1], id=[3, 4])
    assert (run.result.n, run.result.pending) == (1, 3)
    with client.open_run("own", dataset="e") as run:
        run.add(actual=[1], predicted=[1], id=[1])
        with pytest.raises(TypeError, match="as the earlier batches"):
            run.add(predicted=[1], id=[2])


def test_several_processes_say_beforehand_that_the_actuals_come_later(client):
    shared = {"dataset": "d", "key": "k", "world_size": 2}
    with pytest.raises(TypeError, match="pass actuals='dataset'"):
        client.open_run("net", **shared).add(predicted=[1], id=[1])
    with client.open_run("net", actuals="dataset", rank=1, **shared):
        pass  # A rank with no rows opens the same run.
    with client.open_run("net", actuals="dataset", **shared) as run:
        run.add(predicted=[1], id=[1])
    assert (run.result.status, run.result.pending) == ("finished", 1)


def test_a_post_past_the_limit_goes_in_parts_that_stand_or_fall_together(client, monkeypatch):
    ids = np.arange(400)
    client.log("net", predicted=ids, id=ids, dataset="d")
    client.actuals("d", id=[399], actual=[400])
    monkeypatch.setattr(limits.BODY_BYTES, "most", 2000)
    with pytest.raises(ValueError, match="A correction is one request"):
        client.actuals("d", id=ids, actual=ids, correct=True)
    with pytest.raises(Refused):
        client.actuals("d", id=ids, actual=ids + 2)
    assert client.run("net").n == 1
    post = client.actuals("d", id=ids, actual=ids + 1)
    assert (post.added, post.unchanged, len(post.parts), client.run("net").n) == (399, 1, 4, 400)
    client.undo_actuals(post)
    assert client.run("net").n == 1


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("log", {"predicted": [1], "dataset": "d"}, "give `id` and `dataset`"),
        ("log", {"predicted": [1], "id": [1]}, "give the `dataset`"),
        ("log", {"predicted": [1, 2], "id": [1], "dataset": "d"}, "but `predicted` has"),
        ("log", {"actual": [None], "predicted": [1], "id": [1], "dataset": "d"}, "missing or not finite"),
        ("log", {"actual": [None], "predicted": [1], "actuals": "dataset", "dataset": "d"}, "give `id`"),
        ("actuals", {"id": None, "actual": [1]}, "in `id` the ids"),
        ("actuals", {"id": [1, 1], "actual": [1, 2]}, "occurs twice"),
        ("actuals", {"id": [1], "actual": [np.nan]}, "missing='drop'"),
        ("actuals", {"id": pd.Series([1, 2]), "actual": pd.Series([1, 2], [1, 0])}, "indexes"),
        ("actuals", {"id": {"a": [1]}, "actual": [1], "on": ["a", "b"]}, "`on` names 'b'"),
        ("actuals", {"id": [1], "actual": [1], "correct": "false"}, "True or False"),
        ("actuals", {"id": [1], "actual": [1], "weight": [1]}, "Unknown argument"),
    ],
)
def test_wrong_arguments_raise_at_once_with_no_server(method, arguments, message):
    client = Client(f"127.0.0.1:{free_port()}")
    with pytest.raises((TypeError, ValueError), match=message):
        getattr(client, method)("x", **arguments)
    assert client.spooled().runs == []
