"""What results look like when they are printed."""

import pytest

from evalbook import wording
from evalbook.client.monitor_results import History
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


def history(value=1.0, learning=False, **lengths):
    def points(count):
        return [{"period": f"p{index}", "n": 5, "value": value} for index in range(count)]

    series = [
        {"name": name, "time": "at", "learning": learning, "points": points(n)} for name, n in lengths.items()
    ]
    return History(metric="mape", series=series)


def test_a_long_history_shows_the_newest_points_of_each_series():
    shown = [row[:2] for row in history(a=100, b=2, c=50).table()[1:]]
    assert shown[:2] == [["… 81 earlier", ""], ["a", "p81"]]
    assert shown[19:23] == [["a", "p99"], ["b", "p0"], ["b", "p1"], ["… 31 earlier", ""]]
    assert shown[-1] == ["c", "p49"]
    assert len(history(a=100).table(None)) == 101


def test_a_verdict_says_what_it_rests_on():
    assert history(a=12).remarks()[0] == "a shows no lasting worsening in its 12 periods."
    assert "in its 5 periods. So few can hide one: try a shorter `every`." in history(a=5).remarks()[0]
    assert "its mape is undefined throughout" in history(None, learning=True, a=12).remarks()[0]


@pytest.mark.parametrize(("share", "said"), [(1.3, "all"), (0.8, "80%")])
def test_a_segment_accounts_for_no_more_than_all_of_a_change(share, said):
    assert wording.shift("MAE", "x = 1", share, 1, 2).endswith(f"accounts for {said} of the change.")
