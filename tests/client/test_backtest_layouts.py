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


def test_a_hub_is_one_file_of_forecasts_and_one_post(client):
    outputs = [("quantile", "0.25", 1), ("quantile", "0.5", 2), ("quantile", "0.75", 4), ("pmf", "up", 0.3)]
    rows = [(model, place, *output) for model in "ab" for place in ("DE", "FR") for output in outputs]
    hub = pd.DataFrame(rows, columns=["model_id", "location", "output_type", "output_type_id", "value"])
    hub = hub.assign(reference_date="2026-01-10", target_end_date="2026-01-03", horizon=-1)
    runs = client.log_backtest(hub, dataset="hub", actuals="dataset")
    seen = pd.DataFrame({"location": ["DE", "FR"], "target_end_date": "2026-01-03"})
    client.actuals("hub", id=seen, actual=[3.0, 5.0], on=list(seen))
    assert [run.name for run in runs] == ["a", "b"]
    metrics = client.run(runs[0].id).metrics
    assert (metrics["mae"], metrics["coverage_50"]) == (2, 0.5)
