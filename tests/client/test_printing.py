"""What results look like when they are printed."""

import pytest

from evalbook.client.results import Metrics, Result


@pytest.mark.parametrize("name", ["interval", "p_value"])
@pytest.mark.parametrize("value", ["daily", 15, 123.25, ["a"]])
def test_a_column_may_be_named_like_a_statistic(name, value):
    assert Result(pairs=[{name: value}]).table() == [[name], [str(value)]]


def test_slices_show_the_many_metrics_that_were_named():
    named = dict.fromkeys(["mae", "rmse", "r2", "mean_error", "mse", "smape", "wape", "max_error"], 1.0)
    assert Metrics(slices=[{"value": "a", "n": 3, "metrics": named}]).table()[0] == ["value", "n", *named]


def test_a_nested_param_is_a_column(client):
    client.log("a", actual=[1, 2], predicted=[1, 3], params={"opt": {"lr": 0.125}})
    assert "0.125" in client.runs().result(["params.opt.lr"]).text()
    assert "0.125" in client.runs().result(["params.opt"]).text()
    assert list(client.runs().to_pandas()["params.opt.lr"]) == [0.125]
