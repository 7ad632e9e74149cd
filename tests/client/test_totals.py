"""`sum_by` on runs, comparisons and gates, from Python and the command line."""

from urllib.request import urlopen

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
    assert found.title().startswith("80 totals.")
    with pytest.raises(Exception, match="Add it to `sum_by`"):
        client.metrics("a", sum_by="store", by="item")


def mae(frame, by):
    sums = frame.groupby(by)[["actual", "predicted"]].sum()
    return len(sums), pytest.approx((sums.predicted - sums.actual).abs().mean())


def log(client, name, frame, ids=IDS, **labels):
    client.log(name, actual=frame.actual, predicted=frame.predicted, id=frame[ids], **labels)


def side_a(client, a, b, **asked):
    found = client.compare(**a, **b, metric="mae", **asked)
    return found["n"], found["metrics"]["mae"]["a"]


TABLES = {"a": "a@all"}, {"b": "b@all"}
SETS = {"a_runs": "name = 'a'"}, {"b_runs": "name = 'b'"}


@pytest.mark.parametrize(("cut", "seeds"), [("store", 1), ("ds", 1), ("store", 2)])
def test_totals_add_across_runs_but_not_across_repeats(client, sales, cut, seeds):
    drawn = pd.concat(sales.assign(seed=seed, predicted=sales.predicted + seed) for seed in range(seeds))
    for _, part in drawn[drawn.ds < 4].groupby([cut, "seed"]):
        for name in "ab":
            log(client, name, part, replace=False)
    n, value = mae(drawn[drawn.ds < 4], ["item", "cutoff", "seed"])
    found = client.metrics("a@all", sum_by="item")
    assert (found["n"], found["metrics"]["mae"]) == (n, value)
    for sides in (TABLES, SETS):
        for rows in ("all", "shared"):
            assert side_a(client, *sides, sum_by="item", rows=rows) == (n / seeds, value)


def test_runs_that_only_number_their_rows_alike_are_added(client, sales):
    for store, part in sales.groupby("store"):
        for name in "ab":
            log(client, name, part, IDS[1:], dataset=f"store{store}")
    assert side_a(client, *SETS, sum_by="ds") == mae(sales, ["ds", "cutoff"])


def test_overlapping_windows_are_not_added(client, sales):
    once = sales[sales.cutoff == 0]
    windows = pd.concat(once[once.ds.between(at, at + 4)].assign(fold=at) for at in (0, 3, 5))
    for fold, part in windows.groupby("fold"):
        for name in "ab":
            log(client, name, part, IDS[:3], params={"fold": int(fold)})
    assert side_a(client, *SETS, sum_by="store") == mae(windows, ["store", "fold"])


def test_uneven_repeats_are_refused(client, sales):
    for store in (0, 1, 1):
        log(client, "a", sales[sales.store == store], replace=False)
    assert client.metrics("a@all", sum_by="store")["n"] == 6
    with pytest.raises(Exception, match="more often than others"):
        client.metrics("a@all", sum_by="ds")


def test_a_wholly_pending_run_holds_its_totals_back(client, sales):
    is_late = (sales.store == 3) & (sales.ds >= 7)
    for _, part in sales.groupby(is_late):
        for name in "ab":
            client.log(name, predicted=part.predicted, id=part[IDS], dataset="sales")
    client.actuals("sales", actual=sales.actual[~is_late], id=sales[IDS][~is_late])
    expected = mae(sales[sales.ds < 7], ["ds", "cutoff"])
    found = client.metrics("a@all", sum_by="ds")
    assert (found["n"], found["metrics"]["mae"], found["pending"]) == (*expected, 6)
    for a, b in (TABLES, SETS):
        for rows in ("all", "shared"):
            assert side_a(client, a, b, sum_by="ds", rows=rows) == expected
            assert client.compare(**a, **b, sum_by="ds", rows=rows)["pending"] == 6
    assert client.metrics("a@all", sum_by="ds", where="store < 3")["n"] == 20


@pytest.fixture
def cancelling(client, sales):
    """a's errors are small and all one way. b's are large, but cancel within a store."""
    log(client, "a", sales.assign(predicted=sales.actual + sales.predicted / 9))
    log(client, "b", sales.assign(predicted=sales.actual + sales.predicted / 90 + 9 * (sales["item"] - 1)))


@pytest.mark.parametrize("limit", [{"max": 1}, {"max_worsening": 0}, {"max": 1, "by": ["store"]}])
def test_a_gate_judges_each_rule_on_its_own_totals(client, cancelling, limit):
    rule = {"metric": "mae", **limit}
    gate = client.gate("b", "a", rules=[rule | {"sum_by": ["store", "ds"]}, rule])
    on_totals, on_rows = gate["rules"]
    assert [(each["n"], each["outcome"]) for each in (on_totals, on_rows)] == [(80, "pass"), (240, "fail")]
    assert "sum_by" not in on_rows
    assert gate["markdown"].count("on totals by store and ds") == 1


def test_a_gate_waits_for_pending_totals(client, sales):
    client.log("a", predicted=sales.predicted, id=sales[IDS], dataset="sales")
    client.actuals("sales", actual=sales.actual[3:], id=sales[IDS][3:])
    gate = client.gate("a", rules=[{"metric": "mae", "max": 1000, "sum_by": "store"}])
    assert (gate["outcome"], gate["pending"]) == ("inconclusive", 2)
    assert "2 totals are pending" in gate["rules"][0]["reason"]


def test_what_shows_rows_refuses_totals(client, cancelling):
    run = client.run("a").id
    for path in ("explain", "pairs", "plots/scatter"):
        with pytest.raises(Exception, match="sum_by"):
            client.get(f"/runs/{run}/{path}", sum_by="store")
    with pytest.raises(Exception, match="sum_by"):
        client.segments("a", "b", sum_by="store")
    assert "the totals by store" in client.compare("a", "b", sum_by="store")["summary"]


@pytest.mark.parametrize("window", ["cutoff", "fold"])
def test_a_backtest_has_totals_but_no_quantiles_or_scales(client, sales, window):
    cv = sales.rename(columns={"actual": "y", "predicted": "m", "cutoff": window}).assign(ds=sales.ds + 10)
    cv["m-lo-80"], cv["m-hi-80"] = cv.m - 1, cv.m + 1
    train = cv[cv[window] == 0].assign(ds=cv.ds - 20)[["store", "item", "ds", "y"]]
    folds = {"fold": "fold"} if window == "fold" else {}
    client.log_backtest(cv, train=train, season=1, series=["store", "item"], **folds)
    found = client.metrics("m", sum_by=["store", "ds"])
    assert (found["n"], found["metrics"]["mae"]) == mae(sales, ["store", "ds", "cutoff"])
    compared = client.metrics("m", sum_by="store", metrics=["mase", "rmsse", "pinball", "wis"])
    assert ["sum_by" in reason for reason in compared["undefined"].values()] == [True] * 4


def test_pages_say_what_shows_single_rows(server, client, cancelling):
    for path in (f"/runs/{client.run('a').id}?", "/compare?a=a&b=b&"):
        with urlopen(f"{server.url}{path}sum_by=store&project={client.project}") as page:
            assert "show single rows" in page.read().decode()
