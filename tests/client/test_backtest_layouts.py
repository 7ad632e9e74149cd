"""The names that AutoGluon, skforecast, mlforecast and forecast hubs give their columns."""

import pandas as pd
import pytest

from evalbook.client.integrations.backtests.runs import model_runs

KEYS = {"ds": [1, 2], "cutoff": [0, 0], "y": [2.0, 3.0]}


@pytest.mark.parametrize(
    "names",
    [
        ("mean", "0.1", "0.9"),
        ("pred", "q_0.1", "q_0.9"),
        ("pred", "lower_bound", "upper_bound"),
        ("M", "M-q-10", "M-q-90"),
    ],
)
def test_quantile_columns_join_their_model(client, names):
    cv = pd.DataFrame(KEYS | dict(zip(names, (2.0, 1.0, 5.0), strict=True)))
    (run,) = client.log_backtest(cv, interval_width=0.8)
    assert (run.name, run.metrics["mae"], run.metrics["coverage_80"]) == (names[0], 0.5, 1)


def test_the_width_of_bounds_is_not_guessed():
    cv = pd.DataFrame(KEYS | {"pred": 2.0, "lower_bound": 1.0, "upper_bound": 5.0})
    with pytest.raises(ValueError, match="interval_width"):
        model_runs(cv, None, {}, {})


@pytest.mark.parametrize(
    ("cutoff", "time"), [("reference_date", "target_end_date"), ("origin_date", "target_date")]
)
def test_a_hub_is_one_file_of_forecasts_and_one_post(client, cutoff, time):
    outputs = [("quantile", "0.25", 1), ("quantile", "0.5", 2), ("quantile", "0.75", 4), ("pmf", "up", 0.3)]
    rows = [(model, place, *output) for model in "ab" for place in ("DE", "FR") for output in outputs]
    hub = pd.DataFrame(rows, columns=["model_id", "location", "output_type", "output_type_id", "value"])
    hub = hub.assign(**{cutoff: "2026-01-10", time: "2026-01-03"}, horizon=-1)
    runs = client.log_backtest(hub, dataset="hub", actuals="dataset")
    seen = pd.DataFrame({"location": ["DE", "FR"], time: "2026-01-03"})
    client.actuals("hub", id=seen, actual=[3.0, 5.0], on=list(seen))
    assert [run.name for run in runs] == ["a", "b"]
    metrics = client.run(runs[0].id).metrics
    assert (metrics["mae"], metrics["coverage_50"]) == (2, 0.5)


DAYS = pd.date_range("2026-01-01", periods=5)
SALES = pd.DataFrame({"unique_id": ["a"] * 5 + ["b"] * 5, "ds": [*DAYS] * 2, "y": [1, 3, 5, 7, 9] * 2})


SKFORECAST = pd.DataFrame({"level": [*"abab"], "fold": [0, 0, 1, 1], "pred": 6.0}, index=DAYS[[3, 3, 4, 4]])


def test_skforecast_has_times_in_its_index_and_actuals_in_train(client):
    client.log_backtest(SKFORECAST, train=SALES, season=1)
    run = client.run("pred")
    assert (run.metrics["mae"], run.metrics["mase"], run["columns"]["group"]) == (2, 1, "unique_id")


def test_row_numbers_are_not_taken_for_times():
    with pytest.raises(ValueError, match="no column 'ds'"):
        model_runs(pd.DataFrame({"fold": 0, "pred": [1.0, 2.0], "y": 1.0}), None, {}, {})


def test_autogluon_takes_its_actuals_from_train_or_waits_for_them(client):
    train = SALES.set_axis(["item_id", "timestamp", "target"], axis=1).set_index(["item_id", "timestamp"])
    forecast = pd.DataFrame({"mean": 6.0}, index=train.index[[3, 4, 8, 9]])
    assert client.log_backtest(forecast, train=train, season=1)[0].metrics["mase"] == 1
    past = train.drop(forecast.index)
    assert client.log_backtest(forecast, train=past, season=1, dataset="d", actuals="dataset")[0].pending == 4
    with pytest.raises(ValueError, match="post them later"):
        client.log_backtest(forecast, train=past, season=1)
    # A time that `train` lacks does not get its neighbour's value.
    (run,) = client.log_backtest(forecast, train=train.drop(forecast.index[:1]), season=1, missing="drop")
    assert (run.n, run.dropped) == (3, 1)


def test_a_board_as_a_frame_has_the_numbers_that_it_prints(client):
    client.log_backtest(SALES.assign(cutoff=pd.Timestamp("2025-12-31"), A=SALES.y + ([1.0] * 5 + [7.0] * 5)))
    board = client.leaderboard(metric="rmse", average_by="unique_id").to_pandas()
    assert board[["value", "rmse"]].to_numpy().tolist() == [[4, 4]]  # Pooled, it is 5.


def test_a_board_says_why_intervals_alone_have_no_wis(client):
    client.log_backtest(pd.DataFrame(KEYS | {"M": 2.0, "M-lo-80": 1.0, "M-hi-80": 5.0}))
    assert "around a median" in str(client.leaderboard(metric="wis"))


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_train_may_be_what_skforecast_was_given(client, zone):
    wide = pd.DataFrame({"a": [1, 3, 5, 7, 9], "b": [0, 1, 2, 3, 4]}, index=DAYS.tz_localize(zone))
    cv = pd.DataFrame({"level": ["b", "a"], "fold": 0, "pred": 6.0}, index=wide.index[[4, 4]])
    assert client.log_backtest(cv, train=wide, season=1)[0].metrics["mase"] == (2 / 1 + 3 / 2) / 2
    assert client.log_backtest(cv[1:].drop(columns="level"), train=wide.a, season=1)[0].metrics["mase"] == 1.5
