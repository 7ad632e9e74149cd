"""evalbook.scorer, with scikit-learn itself."""

import pickle

import numpy as np
import polars as pl
import pytest
from sklearn import config_context
from sklearn.datasets import load_diabetes
from sklearn.feature_selection import RFECV
from sklearn.linear_model import Ridge
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneOut, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import evalbook
from evalbook.client.logger import Logger
from evalbook.client.transport import Transport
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


RMSE = "neg_root_mean_squared_error"
WEIGHTS = np.random.default_rng(0).exponential(size=len(y))


def searched(scoring, model=None, rows=X, n_jobs=None, **fit):
    search = GridSearchCV(model or Ridge(), {"alpha": [100, 0.1]}, scoring=scoring, cv=2, n_jobs=n_jobs)
    results = search.set_params(refit=False).fit(rows, y.to_numpy(), **fit).cv_results_
    return [list(scores) for name, scores in results.items() if name.startswith("mean_test")]


@pytest.mark.parametrize("rows", [X.to_numpy(), pl.DataFrame(X.to_dict("list"))], ids=["NumPy", "Polars"])
def test_a_feature_that_is_not_there_costs_no_score(client, caplog, rows):
    assert searched(evalbook.scorer("ridge", features=["agee"]), rows=rows) == searched(RMSE, rows=rows)
    assert "`features` names 'agee'" in caplog.text


@pytest.mark.parametrize("error", [RuntimeError, MemoryError, pl.exceptions.PanicException])
def test_no_failure_of_logging_costs_a_score(client, caplog, monkeypatch, error):
    def fail(*_, **__):
        raise error("Broken.")

    monkeypatch.setattr(Logger, "log", fail)
    assert searched(evalbook.scorer("ridge")) == searched(RMSE)
    assert "Broken." in caplog.text


@pytest.mark.parametrize("n_jobs", [None, 2])
@pytest.mark.parametrize("within", [lambda one: one, lambda one: {"a": one, "b": get_scorer("r2")}])
def test_weights_count_as_for_its_own_scorers(client, within, n_jobs):
    ours = searched(within(evalbook.scorer("ridge")), n_jobs=n_jobs, sample_weight=WEIGHTS)
    assert ours == searched(within(RMSE), sample_weight=WEIGHTS)
    assert np.mean([-run.metrics["rmse"] for run in client.runs()]) == pytest.approx(np.mean(ours[0]))


@pytest.mark.parametrize(("wanted", "n_jobs"), [(True, None), (True, 2), (False, None)])
@pytest.mark.parametrize("within", [lambda one: one, lambda one: {"a": one}])
def test_metadata_routing(client, within, wanted, n_jobs):
    with config_context(enable_metadata_routing=True):
        model = Ridge().set_fit_request(sample_weight=True)
        with pytest.raises(ValueError, match="not explicitly set as requested"):
            searched(within(evalbook.scorer("ridge")), model, sample_weight=WEIGHTS)
        ours, theirs = (
            searched(
                within(each.set_score_request(sample_weight=wanted)), model, X, n_jobs, sample_weight=WEIGHTS
            )
            for each in (evalbook.scorer("ridge"), get_scorer(RMSE))
        )
    assert ours == theirs
    assert np.mean([-run.metrics["rmse"] for run in client.runs()]) == pytest.approx(np.mean(ours))


def test_it_warns_once_where_it_logs_nothing(client, caplog):
    GridSearchCV(Ridge(), {}, scoring=evalbook.scorer("a"), cv=2, return_train_score=True).fit(X, y).score(
        X, y
    )
    assert not caplog.text
    ours, theirs = (RFECV(Ridge(), scoring=each, cv=2).fit(X, y) for each in (evalbook.scorer("b"), RMSE))
    assert list(ours.cv_results_["mean_test_score"]) == list(theirs.cv_results_["mean_test_score"])
    assert caplog.text.count("logs nothing") == 1
    assert not client.runs("name = 'b'")


@pytest.mark.filterwarnings("ignore:R.2 score is not well-defined")
def test_an_undefined_score_is_nan_and_no_error(client):
    scoring = evalbook.scorer("ridge", metric="r2")
    scores = cross_val_score(Ridge(), X[:3], y[:3], scoring=scoring, cv=LeaveOneOut(), error_score="raise")
    assert np.isnan(scores).all()


def test_a_saved_search_holds_no_secret_and_its_copies_still_have_the_token(client, monkeypatch):
    scoring = evalbook.scorer("ridge", token="evb_hunter2", params={"password": "hunter2", "f": lambda: 1})
    saved = pickle.dumps(GridSearchCV(Ridge(), {}, scoring=scoring))
    assert b"hunter2" not in saved
    used = []
    monkeypatch.setattr(Logger, "log", lambda self, *_, **__: used.append(self.transport.token_id))
    pickle.loads(saved).set_params(cv=2).fit(X, y)
    assert used == [Transport(client.transport.url, "evb_hunter2").token_id] * 2


def test_a_scorer_that_an_earlier_release_pickled_finds_its_class():
    assert pickle.loads(b"cevalbook.client.scorers\nScorer\n.") is type(evalbook.scorer("m"))
