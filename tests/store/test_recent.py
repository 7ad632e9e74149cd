import errno
import os

import numpy as np
import polars as pl
import pytest
from cachetools import TTLCache

from evalbook.out_of_core import chunked
from evalbook.pair_queries import dependence, slicing
from evalbook.protocol import limits
from evalbook.services import recent
from tests.support.little_room import shrink


def log(api, name="a", **labels):
    actual = np.arange(2000.0).tolist()
    return api.frame(
        name, pl.DataFrame({"actual": actual, "predicted": actual[::-1], "id": range(2000)}), **labels
    )


def test_recent_chunks_keep_within_their_room_and_are_let_go(lite, monkeypatch):
    now = [0]
    cache = TTLCache(10_000, recent.KEEP_SECONDS, lambda: now[0], recent._recent.getsizeof)
    monkeypatch.setattr(recent, "_recent", cache)
    log(lite)
    lite.call("GET", "/runs/a/metrics")
    assert len(cache) == 1  # Of two chunks of 8,000 bytes.
    assert not recent.forget_old()
    now[0] = recent.KEEP_SECONDS + 1
    assert recent.forget_old()
    assert cache.currsize == 0


def test_kept_columns_give_their_room_back():
    before = chunked._held
    column = chunked.materialised_from(1000, [np.ones(1000)])
    assert chunked._held <= before + 8000
    del column
    assert chunked._held <= before


def test_a_full_temporary_folder_is_a_503(lite, monkeypatch):
    def append(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    log(lite)
    shrink(monkeypatch)
    monkeypatch.setattr(chunked._SpillFile, "append", append)
    assert "TMPDIR" in lite.get("/runs/a/metrics", where="actual > 5", expect=503)["detail"]


def test_a_post_names_the_run_that_is_too_large_to_take_it(lite, monkeypatch):
    log(lite, dataset="shop")
    monkeypatch.setattr(limits.WHOLE_RUN_ROWS, "most", 1999)
    post = {"dataset": "shop", "pairs": [{"id": 1, "actual": 5}]}
    assert "rows in 'a@1'" in lite.call("POST", "/actuals", post, expect=413)["detail"]


def test_runs_that_share_a_column_have_it_grouped_once(lite, monkeypatch):
    grouped, by_value = [], slicing._by_value

    def counting(column):
        if isinstance(column, chunked.Remembering) and not column.content.startswith("rows"):  # Not a sample.
            grouped.append(column[:1].name)
        return by_value(column)

    monkeypatch.setattr(slicing, "_by_value", counting)
    errors = np.repeat([1.0, 3.0], 10_000)
    shops = np.repeat(["north", "south"], 10_000)
    for name, field, values in (
        ("a", "shop", shops),
        ("b", "shop", shops),
        ("c", "shop", shops[::-1]),
        ("d", "area", shops),
    ):
        lite.table(name, {"actual": 0 * errors, "predicted": errors, field: values})
        page = lite.get(f"/runs/{name}/metrics", by=field, metrics="mae")
        found = {each["value"]: each["metrics"]["mae"] for each in page["slices"]}
        assert found == {values[0]: 1, values[-1]: 3}
    assert grouped == ["shop", "shop", "area"]


def test_runs_that_share_labels_have_their_combinations_found_once(lite, monkeypatch):
    found, crossed = [], slicing._crossed
    monkeypatch.setattr(slicing, "_crossed", lambda levels: found.append(levels) or crossed(levels))
    shops, days = np.repeat(["north", "south"], 10_000), np.tile([1, 2], 10_000)
    for name, error, day, totals in (("a", 1, days, 4), ("b", 2, days, 4), ("c", 1, np.sort(days), 2)):
        lite.table(name, {"actual": 0.0 * day, "predicted": 0.0 * day + error, "shop": shops, "day": day})
        answer = lite.get(f"/runs/{name}/metrics", sum_by=["shop", "day"], metrics="mae")
        assert answer["metrics"]["mae"] == error * 20_000 / totals
    assert len(found) == 2


def test_totals_take_missing_labels_weights_and_a_filter_that_leaves_nothing(lite):
    pairs = {"actual": [0] * 5, "predicted": [1, 2, 3, 4, 9], "weight": [1, 3, 6, 6, 1], "none": [None] * 5}
    lite.table("a", pairs | {"shop": ["x", "x", None, None, "y"]}, columns={"weight": "weight"})
    asked = {"sum_by": ["shop", "none"], "metrics": "mae"}
    found = lite.get("/runs/a/metrics", where="predicted < 9", **asked)
    assert (found["n"], found["metrics"]["mae"]) == (2, (2 * 3 + 6 * 7) / 8)
    assert lite.get("/runs/a/metrics", where="predicted > 9", **asked)["n"] == 0


@pytest.mark.parametrize("last", [7, 1])  # With 1 there are too many stretches to hold.
def test_text_in_stretches_is_grouped_as_other_text_is(last):
    rng = np.random.default_rng(0)
    lengths = np.append(rng.integers(1, 40, 9000), np.full(140_000 // last, last))
    column = pl.Series("shop", ["b", None, "a", "", "c"] * 10 + ["d"])
    column = column.gather(np.repeat(rng.integers(0, 50, len(lengths)), lengths)).append(column[-1:])
    found = slicing.by_values([column])
    assert found.values()[0].to_list() == ["", "a", "b", "c", "d", None]
    assert found.values()[0].gather(found.grouping.codes[:]).equals(column)


def test_a_remembered_sample_is_of_the_same_rows_and_is_read_once():
    kept, reads, shops = {}, [], pl.Series("shop", ["a", "b", "b"])
    column = chunked.Remembering(
        chunked.Computed(3, lambda rows: reads.append(rows) or shops[rows]),
        "shops",
        lambda name, work_out, _: kept[name] if name in kept else kept.setdefault(name, work_out()),
    )
    samples = [dependence._sample_of(column, np.array(rows)) for rows in ([0, 1], [1, 2], [0, 1])]
    assert [dependence.groups(each).count for each in samples] == [2, 1, 2]
    assert len(reads) == 2


@pytest.mark.parametrize("kind", [pl.Date, pl.Datetime("ns", "UTC")])
def test_dates_in_stretches_keep_their_kind(kind):
    column = pl.Series("cutoff", [9, None, 3]).cast(kind).gather(np.repeat([0, 1, 2, 0], 5000))
    found = slicing.by_values([column])
    assert found.grouping.counts().tolist() == [5000, 10_000, 5000]
    assert found.values()[0].gather(found.grouping.codes[:]).equals(column, check_dtypes=True)
