"""evalbook.scorer, with scikit-learn itself."""

import pickle

import numpy as np
import pytest
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import evalbook
from tests.support.server import free_port

X, y = load_diabetes(return_X_y=True, as_frame=True)
X.index = y.index = X.index + 1000


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_a_search_logs_its_held_out_folds_and_nothing_else(client, n_jobs):
    scoring = evalbook.scorer("ridge", dataset="diabetes/train", features=["bmi"], params={"data": 7})
    model = make_pipeline(StandardScaler(), Ridge())
    search = GridSearchCV(
        model, {"ridge__alpha": [1, 1000]}, scoring=scoring, cv=2, n_jobs=n_jobs, return_train_score=True
    )
    search.fit(X, y).score(X, y)
    runs = client.runs()
    assert [(run["split"], run["n"], run["params"]["data"]) for run in runs] == [("validation", 221, 7)] * 4
    for index, alpha in enumerate([1, 1000]):
        logged = [-run.metrics["rmse"] for run in runs if run["params"]["ridge__alpha"] == alpha]
        assert np.mean(logged) == pytest.approx(search.cv_results_["mean_test_score"][index])
    assert {client.pairs(run, limit=1).pairs[0]["id"] for run in runs} == {1000, 1221}
    assert "bmi" in client.pairs(runs[0]).pairs[0]


@pytest.mark.parametrize("rows", [X.to_numpy(), X.set_axis([0] * len(X))], ids=["array", "repeated index"])
def test_rows_with_no_index_of_their_own_go_by_position(client, rows):
    folds = KFold(2, shuffle=True, random_state=0)
    scoring = {"ours": evalbook.scorer("ridge", metric="r2"), "theirs": "r2"}
    scores = cross_validate(Ridge(), rows, y, cv=folds, scoring=scoring, return_train_score=True)
    assert list(scores["test_ours"]) == list(scores["test_theirs"])
    assert len(client.runs()) == 2
    assert [row["id"] for row in client.pairs("ridge@1", limit=None).pairs] == list(next(folds.split(X))[1])


def test_a_direct_call_logs_and_claims_no_split(client):
    score = evalbook.scorer("ridge", metric="mae")(Ridge().fit(X, y), X, y)
    (run,) = client.runs()
    assert (run["split"], run.metrics["mae"]) == (None, pytest.approx(-score))


@pytest.mark.parametrize(("features", "spooled"), [((), 2), (["absent"], 0)])
def test_trouble_does_not_cost_the_score(features, spooled):
    url = f"http://127.0.0.1:{free_port()}"
    scoring = {
        "ours": evalbook.scorer("ridge", url=url, features=features),
        "theirs": "neg_root_mean_squared_error",
    }
    scores = cross_validate(Ridge(), X, y, cv=2, scoring=scoring)
    assert scores["test_ours"] == pytest.approx(scores["test_theirs"])
    assert len(evalbook.Client(url).spooled().runs) == spooled


def test_wrong_arguments_raise_before_any_fit_and_a_pickle_holds_no_token(monkeypatch):
    for wrong in ({"metric": "auc"}, {"step": "one"}, {"depth": 3}):
        with pytest.raises((TypeError, ValueError), match=next(iter(wrong))):
            evalbook.scorer("ridge", **wrong)
    monkeypatch.setenv("EVALBOOK_TOKEN", "evb_secret")
    assert b"evb_secret" not in pickle.dumps(evalbook.scorer("ridge"))


def test_the_score_of_several_outputs_is_that_of_the_logged_run(client):
    both = np.c_[y, 100 * y]
    score = evalbook.scorer("two")(Ridge().fit(X, both), X, both)
    assert -score == pytest.approx(client.run("two").metrics["rmse"])
