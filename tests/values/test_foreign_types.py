"""Types of libraries that the client's old environment does not have."""

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_narrow_floats_are_numbers(client, dtype):
    values = np.array([1.5, 2], dtype)
    run = client.log("a", actual=[1, 2], predicted=values, features={"x": values}, params={"x": values[0]})
    assert (run.metrics["mae"], run.params, client.pairs(run).pairs[0]["x"]) == (0.25, {"x": 1.5}, 1.5)


def test_ids_of_128_bits_in_polars(client):
    run = client.log("a", actual=[1, 2], predicted=[1, 2], id=pl.Series([2**100 + 1, 5], dtype=pl.Int128))
    assert [row["id"] for row in client.pairs(run).pairs] == [str(2**100 + 1), "5"]


@pytest.mark.parametrize(
    "convert",
    [
        lambda times: xr.DataArray([1], coords={"time": times}).time,
        lambda times: xr.Dataset({"at": ("row", times.array)})["at"],
        lambda times: pd.Series(times).astype(pd.ArrowDtype(pa.timestamp("us", "Asia/Kolkata"))),
        lambda times: pa.array(times).dictionary_encode(),
    ],
)
def test_a_wrapped_time_keeps_its_zone(client, convert):
    times = pd.DatetimeIndex(["2026-01-01 05:30"], tz="Asia/Kolkata")
    run = client.log("a", actual=[1], predicted=[1], time=convert(times))
    assert client.pairs(run).pairs[0]["time"] == "2026-01-01T00:00:00Z"
