"""What a job's columns hold is what is stored."""

import uuid
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from dateutil import tz

from evalbook.client.inputs import arrays
from evalbook.client.inputs.columns import as_column
from evalbook.client.inputs.values import plain

BIG = [2**63 + 1, 2**63 + 3, 5]
# Half past two comes twice in Berlin on this night.
INSTANTS = [datetime(2026, 10, 25, hour, 30, tzinfo=timezone.utc) for hour in (0, 1)]


def log(client, rows, **more):
    return client.log("a", actual=range(rows), predicted=range(rows), **more)


def cells(client, run, name, where=None):
    return [row[name] for row in client.pairs(run, where).pairs]


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        (BIG, BIG),
        (np.array(BIG, dtype=np.uint64), BIG),
        ([np.uint64(BIG[0]), np.uint64(BIG[1]), np.int64(5)], BIG),
        (list(map(Decimal, BIG)), BIG),
        (pa.array(map(Decimal, BIG), pa.decimal128(38, 2)), BIG),
        ([2**127 + 1, 2**127 + 2, -5], [2**127 + 1, 2**127 + 2, -5]),
        (pd.Series([2**64 + 1, 2**64 + 2]), [2**64 + 1, 2**64 + 2]),
        ([2**60 + 1, 2**60 + 2, 0.5], [2**60 + 1, 2**60 + 2, 0.5]),
        ([Decimal(f"0.{10**20 + n}") for n in (1, 2)], [f"0.{10**20 + n}" for n in (1, 2)]),
    ],
)
def test_ids_are_exact(client, ids, expected):
    run = log(client, len(ids), id=ids)
    assert list(map(str, cells(client, run, "id"))) == list(map(str, expected))


@pytest.mark.parametrize(
    "values",
    [
        pd.array([2**60 + 1, None], dtype="Int64"),
        pd.Series(pd.Categorical([2**60 + 1, None])),
        pl.Series([2**60 + 1, None]),
        pa.array([2**60 + 1, None]),
        [2**60 + 1, float("nan")],
    ],
)
def test_whole_numbers_with_a_gap(client, values):
    assert cells(client, log(client, 2, features={"x": values}), "x") == [2**60 + 1, None]
    assert client.log("a", actual=values, predicted=[1, 2], missing="drop").n == 1
    with pytest.raises(ValueError, match="missing or not finite at index 1"):
        client.log("a", actual=values, predicted=[1, 2])


def test_long_decimals_and_huge_numbers_are_still_numbers(client):
    run = client.log("a", actual=[Decimal(1) / 3], predicted=[10**30], features={"x": [Decimal(1) / 3]})
    assert (run.metrics["mae"], cells(client, run, "x")) == (1e30, [1 / 3])


@pytest.mark.parametrize(
    "values",
    [
        np.float32([0.1, 0.7, np.nan]),
        [np.float32(0.1), np.float32(0.7), None],
        np.ma.array(np.float32([0.1, 0.7, 1]), mask=[0, 0, 1]),
        pd.Series([0.1, 0.7, None], dtype="Float32"),
        pl.Series([0.1, 0.7, None], dtype=pl.Float32),
        pa.array([0.1, 0.7, None], pa.float32()),
    ],
)
def test_float32_filters_and_prints_as_typed(client, values):
    run = log(client, 3, features={"x": values}, params={"lr": np.float32(0.1)})
    assert (cells(client, run, "x", "x = 0.1"), cells(client, run, "x", "x > 0.1")) == ([0.1], [0.7])
    assert (len(client.runs("params.lr = 0.1")), len(client.runs("params.lr > 0.1"))) == (1, 0)


@pytest.mark.parametrize(
    ("levels", "typed"),
    [
        (np.linspace(0.05, 0.95, 19), [n / 20 for n in range(1, 20)]),
        (np.arange(0.1, 1, 0.1), [n / 10 for n in range(1, 10)]),
        (np.arange(0.01, 0.995, 0.01, dtype=np.float32), [n / 100 for n in range(1, 100)]),
        (np.float32([0.025, 1 / 3, 0.5]).tolist(), [0.025, 1 / 3, 0.5]),
        (np.float32([1e-7, 0.12345, 0.5, 0.9999999]), [1e-7, 0.12345, 0.5, 0.9999999]),
    ],
)
def test_levels_are_those_that_were_meant(client, levels, typed):
    run = client.log("a", actual=[1, 2], quantiles={level: [1, 2] for level in levels})
    assert sorted(map(float, run.columns["quantiles"])) == typed


@pytest.mark.parametrize("convert", [lambda index: index, pd.Series, list, pd.Categorical])
@pytest.mark.parametrize(
    ("frequency", "starts"),
    [
        ("W", ["2026-01-05", "2026-01-12"]),
        ("Q", ["2026-01-01", "2026-04-01"]),
        ("min", ["2026-01-07T00:00:00", "2026-01-07T00:01:00"]),
    ],
)
def test_a_period_is_its_start(client, convert, frequency, starts):
    periods = convert(pd.period_range("2026-01-07", periods=2, freq=frequency))
    assert cells(client, log(client, 2, time=periods), "time") == starts


@pytest.mark.parametrize(
    "times",
    [
        [each.astimezone(tz.gettz("Europe/Berlin")) for each in INSTANTS],
        list(pd.DatetimeIndex(INSTANTS).tz_convert("Europe/Berlin")),
        pa.array(INSTANTS, pa.timestamp("s", "Europe/Berlin")),
        pa.chunked_array([INSTANTS], pa.timestamp("ns", "Europe/Berlin")),
        pl.Series(INSTANTS).dt.convert_time_zone("Europe/Berlin"),
    ],
)
def test_times_over_a_change_of_the_clocks(client, times):
    assert cells(client, log(client, 2, id=times), "id") == ["2026-10-25T00:30:00Z", "2026-10-25T01:30:00Z"]


def test_a_padded_batch_is_dropped_on_request(client):
    with client.open_run("a", repeats="drop") as run:
        run.add(actual=[1, 2], predicted=[2, 2], id=[7, 8])
        run.add(actual=[3, 1], predicted=[3, 2], id=[9, 7])
    assert (run.result.n, run.result.metrics["mae"]) == (3, 1 / 3)


def test_only_exact_repeats_may_be_dropped():
    extras = {"id": [7, 7], "features": {"x": [np.nan, np.nan]}}
    exact = arrays.to_frame([1, 1], [2, 2], extras, {})
    arrays.check_whole_run(exact, drop_repeats=True)
    with pytest.raises(ValueError, match="repeats='drop'"):
        arrays.check_whole_run(exact)
    with pytest.raises(ValueError, match="different values of `predicted`"):
        arrays.check_whole_run(arrays.to_frame([1, 1], [2, 3], extras, {}), drop_repeats=True)


def test_one_instant_in_two_zones_is_one_id(client):
    with pytest.raises(ValueError, match="occurs twice"):
        log(client, 2, id=[INSTANTS[0], INSTANTS[0].astimezone(tz.gettz("Europe/Berlin"))])


def test_log_drops_exact_repeats(client):
    assert client.log("a", actual=[1, 2, 1], predicted=[2, 2, 2], id=[7, 8, 7], repeats="drop").n == 2


def test_durations_with_gaps_are_seconds_like_those_without(client):
    took = [timedelta(seconds=90), None]
    run = client.log("eta", actual=[1, 2], predicted=[1, 2], features={"took": took})
    assert [pair["took"] for pair in client.pairs(run).pairs] == [90, None]


@pytest.mark.parametrize(
    "cells",
    [
        [uuid.UUID(int=1), uuid.UUID(int=2**127)],
        [date(2026, 1, 31), date(1, 1, 1)],
        [True, False],
        [-(2**63), 2**63 - 1],
        [2**64, -(2**63) - 1],
        [np.int64(3), np.int64(-4)],
        [np.uint64(2**64 - 1), np.uint64(0)],
    ],
)
def test_a_column_of_one_type_is_written_as_its_cells_would_be(cells):
    sent = as_column("x", np.array([*cells, pd.NA, float("nan")], dtype=object)).values.tolist()
    assert repr(sent) == repr([*map(plain, cells), None, None])


@pytest.mark.parametrize("cells", [[], ["a"] * 90 + [None] * 5 + ["", "b", "a"], list(map(str, range(200)))])
def test_text_from_polars_is_read_whether_or_not_it_repeats(cells):
    assert as_column("series", pl.Series(cells, dtype=pl.String)).values.tolist() == cells
