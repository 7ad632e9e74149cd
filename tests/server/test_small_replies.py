"""A small reply takes little memory, or the request is refused."""

import os
import subprocess
import sys
import tempfile
import tracemalloc

import numpy as np
import orjson
import polars as pl
import pytest

from evalbook import scratch
from evalbook.pair_queries import listing
from evalbook.protocol import frame, limits
from evalbook.services.history import calendar
from evalbook.services.inspect import pairs


def traced_mib(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] / limits.MIB
    finally:
        tracemalloc.stop()


def noisy(n, seed=0, **features):
    actual = np.random.default_rng(9).normal(size=n)
    predicted = actual + np.random.default_rng(seed).normal(size=n)
    return pl.DataFrame({"actual": actual, "predicted": predicted, **features})


def daily(days, stores, first=0):
    rows = np.arange(days * stores)
    day = pl.Series(first + rows // stores, dtype=pl.Int32).cast(pl.Date)
    return noisy(len(rows), day=day, store=rows % stores)


def percentiles(count, first=0):
    return "+".join(f"percentile(error, {(first + each + 1) / 1000})" for each in range(count))


def define(api, name, formula, expect=None, **body):
    return api.call("PUT", f"/metrics/{name}", {"formula": formula, **body}, expect=expect)


def test_a_history_of_too_many_points_is_refused_before_they_are_made(lite, monkeypatch):
    lite.frame("a", daily(10_000, 100))
    monkeypatch.setattr(calendar, "_cell", None)
    assert "(HISTORY_POINTS)" in lite.get("/history", every="day", by="store", limit=1, expect=413)["detail"]
    watch = {"metric": "mae", "every": "day", "by": "store"}
    assert "(HISTORY_POINTS)" in lite.call("PUT", "/watches/w", watch, expect=413)["detail"]
    monkeypatch.undo()
    assert len(lite.get("/history", every="day", by="store", where="store = 7", limit=1)["series"]) == 1


def test_the_points_of_all_runs_and_names_count_together_also_once_cached(lite, monkeypatch):
    for name, first in [("a", 0), ("a", 0), ("a", 5), ("b", 0)]:
        lite.frame(name, daily(5, 2, first))
    asked = {"every": "day", "by": "store"}
    monkeypatch.setattr(limits.HISTORY_POINTS, "most", 30)
    assert sum(len(each["points"]) for each in lite.get("/history", **asked)["series"]) == 30
    monkeypatch.setattr(limits.HISTORY_POINTS, "most", 29)
    assert "(HISTORY_POINTS)" in lite.get("/history", **asked, expect=413)["detail"]
    lite.get("/history", **asked, name="a")
    monkeypatch.setattr(limits.SLICES, "most", 19)
    assert "(SLICES)" in lite.get("/history", **asked, name="a", expect=413)["detail"]


def test_a_projects_metrics_are_bounded_together(lite):
    for index in range(4):
        define(lite, f"m{index}", percentiles(49))
    assert "(OWN_AGGREGATES)" in define(lite, "more", percentiles(5), 413)["detail"]
    define(lite, "more", percentiles(4))
    define(lite, "more", percentiles(49), project="other")
    define(lite, "imported", percentiles(49), restore=True)
    define(lite, "m0", percentiles(48))
    define(lite, "m0", percentiles(49), 413)


def test_a_project_that_has_more_is_scored_in_bounded_memory(lite):
    for index in range(6):
        define(lite, f"m{index}", percentiles(49, 49 * index), restore=True)
    a, found = noisy(70_000), []
    lite.frame("b", noisy(70_000, 1))
    assert traced_mib(lambda: found.append(lite.frame("a", a))) < 120
    expected = np.quantile(a["predicted"] - a["actual"], np.arange(1, 50) / 1000).sum()
    assert found[0]["metrics"]["m0"] == pytest.approx(expected)
    assert traced_mib(lambda: lite.compare(metrics="m0,m1,m2")) < 250


def test_metrics_times_runs_times_series_are_bounded(lite, monkeypatch):
    for seed, name in enumerate("aab"):
        lite.frame(name, noisy(100, seed, series=np.arange(100) // 2))
    monkeypatch.setattr(limits.SCORES, "most", 100)
    lite.compare(average_by="series", metrics="rmse")
    lite.get("/runs/a/metrics", average_by="series", metrics="rmse,mae")
    for path, asked in [
        ("/compare", {"a": "a", "b": "b", "metrics": "rmse,mae"}),
        ("/compare", {"a_runs": "name = 'a'", "b": "b", "metrics": "rmse"}),
        ("/runs/a/metrics", {}),
        ("/runs/a/metrics", {"metrics": "rmse,mae", "by": "predicted"}),
    ]:
        assert "(SCORES)" in lite.get(path, average_by="series", **asked, expect=413)["detail"]
    assert lite.log("outputs", [[1] * 50] * 2, [[3] * 50] * 2)["metrics"]["mae"] == pytest.approx(2)


@pytest.mark.parametrize("sort", ["x", "-x", "flag,-x", "-word,flag", "-abs_error"])
def test_sorted_pages_follow_each_other_through_ties_and_gaps(lite, sort):
    random = np.random.default_rng(0)
    kinds = {"x": [-1.5, 0.0, 2.0, None], "flag": [True, False, None], "word": ["é", "B", "a", None]}
    features = {
        name: [values[at] for at in random.integers(len(values), size=60)] for name, values in kinds.items()
    }
    lite.frame("a", noisy(60, place=range(60), **features))
    asked, cursor, found = {"sort": sort, "where": "place != 3"}, None, []
    while not found or cursor:
        page = lite.get("/runs/a/pairs", **asked, limit=7, cursor=cursor)
        found, cursor = found + page["pairs"], page["next"]
    assert found == lite.get("/runs/a/pairs", **asked)["pairs"]


def test_a_deep_sorted_page_keeps_no_more_rows_than_it_shows(lite, monkeypatch):
    lite.frame("a", noisy(1000))
    cursor, sizes, sort = lite.get("/runs/a/pairs", sort="error", limit=900)["next"], [], pl.DataFrame.sort
    monkeypatch.setattr(
        pl.DataFrame, "sort", lambda own, *a, **k: sizes.append(len(own)) or sort(own, *a, **k)
    )
    lite.get("/runs/a/pairs", sort="error", limit=2, cursor=cursor)
    assert set(sizes) == {2}


def test_a_wide_page_of_two_runs_is_made_in_parts(lite, monkeypatch):
    for seed, name in enumerate("ab"):
        lite.frame(name, noisy(500, seed, **{f"{name}{at}": np.arange(500.0) + at for at in range(100)}))
    path = "/api/v1/compare/pairs?a=a&b=b&limit=499"
    whole, sizes, records = lite.http.get(path).json, [], listing._records
    monkeypatch.setattr(pairs, "_WHOLE_PAGE_BYTES", limits.MIB)
    monkeypatch.setattr(listing, "_records", lambda part: sizes.append(len(part)) or records(part))
    assert lite.http.get(path).json == whole
    assert len(sizes) > 1
    assert sum(sizes) == 499


def test_a_frame_whose_columns_share_their_bytes_is_refused_before_they_are_read(lite):
    columns = {f"c{at}": {"dtype": "<i2", "offset": 1, "count": 500_000} for at in range(200)}
    data = frame.opening(orjson.dumps({"name": "a", "pairs": columns})) + bytes(1_000_001)
    asked = {"data": data, "content_type": frame.CONTENT_TYPE}
    assert traced_mib(lambda: lite.call("POST", "/runs", **asked, expect=413)) < 20
    assert "(REQUEST_CELLS)" in lite.last.text


def test_the_folder_of_a_killed_process_is_removed_and_one_in_use_stays(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    killed = "import os\nfrom evalbook import scratch\nwith scratch.folder(): os.kill(os.getpid(), 9)"
    subprocess.run([sys.executable, "-c", killed], env=os.environ | {"TMPDIR": str(tmp_path)}, check=False)
    with scratch.folder() as in_use:
        assert len(list(tmp_path.iterdir())) == 2
        for each in tmp_path.iterdir():
            os.utime(each, (0, 0))
        with scratch.folder() as new:
            assert set(map(str, tmp_path.iterdir())) == {in_use, new}
