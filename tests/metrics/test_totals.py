"""Which rows `sum_by` adds up, and which runs repeat each other."""

from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalbook.domain.questions import MetricsQuestion
from evalbook.errors import Invalid
from evalbook.metrics.formulas import define
from evalbook.out_of_core.chunked import Subset
from evalbook.pair_queries import repeats, totals
from evalbook.pair_queries.columns import FrameColumns
from evalbook.pair_queries.pooling import pooled
from evalbook.protocol.roles import Roles
from evalbook.services.inspect import scores

IDS = ["store", "item", "ds"]


@settings(max_examples=25)
@given(
    seed=st.integers(0, 999),
    by=st.lists(st.sampled_from(IDS), min_size=1, max_size=2, unique=True),
    apart=st.sampled_from(["cutoff", "fold", "horizon", "output"]),
    weighted=st.booleans(),
    runs=st.integers(1, 3),
)
def test_totals_equal_pandas_however_rows_are_cut_into_runs(seed, by, apart, weighted, runs):
    rng, ids = np.random.default_rng(seed), [*IDS, apart]
    frame = pd.MultiIndex.from_product([range(3)] * 4).to_frame(index=False, name=ids)
    frame = frame.sample(60, random_state=seed)
    frame[["actual", "predicted", "w"]] = rng.uniform(1, 9, (60, 3))
    roles = Roles("actual", "predicted", ids, weight="w" if weighted else None)
    roles = replace(roles, output="output") if apart == "output" else roles
    parts = [
        [FrameColumns("run", roles, pl.DataFrame(frame[at::runs].to_dict("list")))] for at in range(runs)
    ]
    found = scores.evaluate(parts, MetricsQuestion(["mae"], "actual > 2", sum_by=tuple(by)))
    how = {"actual": "sum", "predicted": "sum", "w": "mean"}
    sums = frame[frame.actual > 2].groupby([*by, apart], as_index=False).agg(how)
    cells = [each for _, each in sums.groupby("output")] if apart == "output" else [sums]
    means = [np.average(abs(c.predicted - c.actual), weights=c.w if weighted else None) for c in cells]
    assert (found.n, found.metrics["mae"]) == (len(sums), pytest.approx(np.mean(means)))


def run(ids=("item",), time=None, group=None, **columns):
    """Each prediction is 1 too high, so a total's error is the number of its rows."""
    frame = pl.DataFrame(columns | {"all": 0}).cast({pl.Int32: pl.Int64}).cast({"actual": float})
    roles = Roles("actual", "predicted", list(ids), time=time, group=group)
    return FrameColumns("run", roles, frame.with_columns(predicted=pl.col("actual") + 1))


def summed(*runs, by=("all",), waiting=None):
    return scores.ScoredSet([[each] for each in runs], MetricsQuestion(sum_by=by), waiting).selection


ITEMS = np.arange(20)
ACTUAL = ITEMS + 0.1


@pytest.mark.parametrize(
    ("first", "second", "are_repeats"),
    [
        pytest.param(ACTUAL, ACTUAL + (ITEMS < 2), True, id="a few are revised"),
        pytest.param(ACTUAL, ACTUAL + (ITEMS < 3), False, id="too many differ"),
        pytest.param(ACTUAL, ACTUAL.astype(np.float32), True, id="float32"),
        pytest.param(1.0 * (ITEMS == 0), 1.0 * (ITEMS == 1), False, id="only zeros agree"),
    ],
)
def test_runs_repeat_each_other_if_their_actuals_agree(first, second, are_repeats):
    assert summed(run(item=ITEMS, actual=first), run(item=ITEMS, actual=second)).n == 1 + are_repeats


def test_without_ids_repeats_are_known_by_their_actuals():
    assert summed(run((), actual=ACTUAL), run((), actual=ACTUAL[1:])).n == 2
    assert summed(run((), actual=ACTUAL), run((), actual=ACTUAL + 50)).n == 1


@pytest.mark.parametrize(("time", "by"), [("day", ("all",)), (None, ("all", "day"))])
def test_equal_rows_of_another_day_are_no_repeats(time, by):
    rows = pooled([run(time=time, item=ITEMS, actual=ACTUAL, day=day) for day in (1, 2)])
    assert repeats.families(rows, rows.test_sets, by) is None


@pytest.mark.parametrize("most", [300, 1000])
def test_a_sample_of_many_rows_shows_their_repeats(monkeypatch, most):
    monkeypatch.setattr(repeats, "_MOST_COMPARED", most)
    items = np.arange(300)
    runs = [run(item=items, actual=items + shift) for shift in (0.5, 0.5, 0.7, 0.7)]
    assert summed(*runs).n == 2


def test_totals_keep_their_test_sets_unless_they_span_them():
    runs = [run(item=ITEMS + 50 * at, actual=ACTUAL, store=at) for at in range(2)]
    assert summed(*runs, by=("store",)).folds.codes.tolist() == [0, 1]
    assert summed(*runs).folds is None
    assert summed(runs[0], runs[0]).folds.codes.tolist() == [0, 1]


def test_a_horizon_splits_totals_only_where_no_cutoff_does():
    columns = {"item": [1, 1], "horizon": [1, 2], "actual": [3, 4]}
    assert summed(run(("item", "horizon"), **columns)).n == 2
    assert summed(run(("item", "horizon"), cutoff=0, **columns)).n == 1
    assert summed(run(**columns | {"item": [1, 2]})).n == 1


def test_totals_of_series_are_series():
    rows = run(time="day", group="item", item=[1, 2], day=1, cutoff=0, store=7, actual=[3, 4])
    for by, expected in {
        ("day", "store"): ("store", "day"),
        ("store", "item"): ("item", "cutoff"),
        ("day",): (None, "day"),
    }.items():
        roles = summed(rows, by=by).source.roles
        assert (roles.group, roles.time) == expected
    assert summed(run(item=[1, 2], actual=[3, 4])).source.roles.group is None


@pytest.mark.parametrize(
    ("late", "left"),
    [({"store": [None]}, 2), ({"store": [1.0]}, 2), ({"store": [5]}, 3), ({}, 0)],
)
def test_a_pending_row_holds_back_the_totals_that_it_may_belong_to(late, left):
    rows = run(item=[1, 2, 3], store=[1, 2, None], actual=[3, 4, 5])
    assert summed(rows, by=("store",), waiting=[run(item=[4], actual=[None], **late)]).n == left


@pytest.mark.parametrize("name", ["actual", "predicted", "error"])
def test_only_labels_make_totals(name):
    with pytest.raises(Invalid, match="column of labels"):
        summed(run(item=ITEMS, actual=ACTUAL), by=(name,))


def test_a_formula_reads_the_residual_of_totals_but_no_column_of_rows():
    scorer = scores.ScoredSet([[run(item=ITEMS, actual=ACTUAL)]], MetricsQuestion(sum_by=("all",))).scorer()
    found = scorer.score([define("low", "mean(residual)"), define("items", "mean(item)")])
    assert found["low"].values[0] == pytest.approx(-20)
    assert "totals have no column" in found["items"].reasons[0]


def test_a_pending_row_with_a_label_of_another_kind_holds_nothing_back():
    rows = run(item=[1, 2], store=[1, 2], actual=[3, 4])
    assert summed(rows, by=("store",), waiting=[run(item=[4], store=["x"], actual=[None])]).n == 2
    assert totals.count_pending([], MetricsQuestion(sum_by=("store",))) == 0


def test_where_tests_rows_and_not_their_totals():
    question = MetricsQuestion(["mae"], "actual < 3", sum_by=("all",))
    assert scores.evaluate([[run(item=ITEMS, actual=ACTUAL)]], question).metrics["mae"] == pytest.approx(3)


def test_rows_that_are_not_scored_make_no_repeats():
    first, second = (run(item=ITEMS, actual=ACTUAL) for _ in range(2))
    first.rows, second.rows = Subset(ITEMS % 2 == 0), Subset(ITEMS % 2 == 1)
    assert summed(first, second).n == 1
