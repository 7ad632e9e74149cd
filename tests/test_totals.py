import numpy as np
import pandas as pd
import pytest

IDS = ["store", "item", "ds", "cutoff"]


@pytest.fixture
def sales():
    index = pd.MultiIndex.from_product([range(4), range(3), range(10), range(2)])
    frame = index.to_frame(index=False, name=IDS)
    frame[["actual", "predicted"]] = np.random.default_rng(0).normal(9, 2, (len(frame), 2))
    return frame


def test_totals_equal_those_of_pandas(client, sales):
    client.log("a", actual=sales.actual, predicted=sales.predicted, id=sales[IDS])
    client.log("b", actual=sales.actual, predicted=sales.predicted + 1, id=sales[IDS])
    sums = sales[sales["item"] > 0].groupby(["store", "ds", "cutoff"]).sum()
    error = sums.predicted - sums.actual
    asked = {"sum_by": ["store", "ds"], "where": "item > 0"}
    compared = client.compare("a", "b", metric="mae", **asked)
    assert compared["n"] == 80
    assert compared["metrics"]["mae"]["a"] == pytest.approx(error.abs().mean())
    assert compared["metrics"]["mae"]["b"] == pytest.approx((error + 2).abs().mean())
    found = client.metrics("a", **asked)
    assert (found["n"], found["metrics"]["mae"]) == (80, pytest.approx(error.abs().mean()))


def test_a_total_with_a_pending_row_is_left_out(client, sales):
    client.log("a", predicted=sales.predicted, id=sales[IDS], dataset="sales")
    client.actuals("sales", actual=sales.actual[1:], id=sales[IDS][1:])
    assert client.metrics("a", sum_by=["store", "ds"])["n"] == 79


def test_totals_are_sliced_by_their_own_columns_only(client, sales):
    client.log("a", actual=sales.actual, predicted=sales.predicted, id=sales[IDS])
    assert client.metrics("a")["n"] == 240
    found = client.metrics("a", sum_by=["store", "ds"], by="store", average_by="ds")
    assert [each["n"] for each in found["slices"]] == [20] * 4
    assert "totals by store and ds and cutoff" in found["method"]
    with pytest.raises(Exception, match="Add it to `sum_by`"):
        client.metrics("a", sum_by="store", by="item")
