"""Values that carry labels are never paired against those labels."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr

LINE = xr.DataArray([1.0, 20, 300], coords={"lat": [10, 20, 30]})
GRID = xr.DataArray([[1.0, 20], [300, 4000]], coords={"lat": [0, 1], "lon": [0, 1]})
BARE = xr.DataArray(GRID.values, dims=["lat", "lon"])
STATIONS = xr.DataArray([1.0, 20], dims="station", coords={"code": ("station", ["x", "y"])})
FRAME = pd.DataFrame({"z": [1.0, 2, 3], "a": [100.0, 200, 300]})
SWAPPED = FRAME[["a", "z"]]


@pytest.mark.parametrize(
    ("actual", "more", "message"),
    [
        (LINE, {"predicted": LINE[::-1]}, "indexes of `actual` and `predicted`"),
        (LINE, {"predicted": LINE.to_series()[::-1]}, "indexes"),
        (LINE, {"weight": LINE[::-1]}, "`weight`"),
        (LINE, {"quantiles": {0.9: LINE[::-1]}}, "`q0.9`"),
        (LINE, {"features": xr.Dataset({"height": LINE[::-1]})}, "`height`"),
        (LINE, {"id": {"place": LINE.lat[::-1]}}, "`place`"),
        (LINE.values, {"predicted": LINE, "group": LINE[::-1]}, "`predicted` and `group`"),
        (STATIONS, {"predicted": STATIONS[::-1]}, "indexes"),
        (GRID, {"predicted": GRID.T}, "dimension"),
        (BARE, {"predicted": BARE.T}, "dimension"),
        (BARE[0], {"predicted": BARE[:, 0]}, "runs along"),
        (GRID, {"weight": GRID.lon + 1}, "'lon' in different places"),
        (GRID, {"predicted": GRID[:, ::-1]}, "their columns"),
        (GRID, {"predicted": GRID.to_pandas()[[1, 0]]}, "columns"),
        (FRAME, {"predicted": SWAPPED}, "different orders"),
        (FRAME, {"quantiles": {0.1: SWAPPED - 1, 0.9: SWAPPED + 1}}, "`q0.1`"),
        (FRAME, {"scale": SWAPPED}, "`scale`"),
        (FRAME, {"weight": SWAPPED}, "`weight`"),
        (FRAME, {"features": {"last": SWAPPED}}, "`last`"),
        (FRAME, {"output": ["a", "z"]}, "`output`"),
        (FRAME, {"predicted": SWAPPED.add_prefix("pred_")}, "different orders"),
        (FRAME, {"predicted": SWAPPED.set_axis(["a_hat", "predZ"], axis=1)}, "different orders"),
        (FRAME, {"predicted": SWAPPED.set_axis(["mean a (kg)", "other"], axis=1)}, "different orders"),
        (FRAME, {"predicted": FRAME.rename(columns={"a": "b"})}, "different columns"),
        (FRAME, {"predicted": pl.from_pandas(SWAPPED)}, "different orders"),
        (FRAME, {"predicted": pa.table(SWAPPED)}, "different orders"),
        (FRAME, {"predicted": [row for _, row in SWAPPED.iterrows()]}, "different orders"),
        (FRAME.values, {"predicted": FRAME, "scale": SWAPPED}, "`predicted` and `scale`"),
        (FRAME.set_axis([1, 2], axis=1), {"predicted": FRAME.set_axis([3, 4], axis=1)}, "different columns"),
        (FRAME.z, {"features": FRAME.set_axis(["x", "x"], axis=1)}, "one name"),
    ],
)
def test_labels_that_disagree_are_refused(client, actual, more, message):
    with pytest.raises(ValueError, match=message):
        client.log("a", **{"actual": actual, "predicted": actual, **more})


@pytest.mark.parametrize(
    ("actual", "predicted"),
    [
        (LINE, LINE[::-1].reindex_like(LINE)),
        (LINE, LINE.to_series()),
        (LINE, LINE.rename(lat="latitude")),
        (LINE, xr.DataArray(LINE.values)),
        (LINE, LINE.expand_dims("member", 1)),
        (FRAME.z.to_xarray(), FRAME.z),
        (GRID, GRID.T.transpose(*GRID.dims)),
        (GRID, BARE),
        (FRAME, FRAME.add_suffix("_pred")),
        (FRAME, pd.DataFrame(FRAME.values)),
        (FRAME, FRAME.set_axis(["z_hat", "predA"], axis=1)),
        (FRAME.set_axis(["y1", "y2"], axis=1), FRAME.set_axis(["out0", "out1"], axis=1)),
        (FRAME.set_axis([1, 2], axis=1), pd.DataFrame(FRAME.values)),
        (pa.table(FRAME), pl.from_pandas(FRAME)),
        (FRAME[["z"]], FRAME[["z"]].set_axis(["a"], axis=1)),
    ],
)
def test_labels_that_agree_or_say_nothing_are_paired(client, actual, predicted):
    assert client.log("a", actual=actual, predicted=predicted).metrics["mae"] == 0


def test_quantiles_and_scales_follow_their_outputs(client):
    run = client.log(
        "a",
        actual=FRAME,
        predicted=FRAME + np.array([1, 100]),
        quantiles={0.1: FRAME - 1, 0.9: FRAME + 1},
        scale=FRAME * 0 + [1, 100],
    )
    assert (run.metrics["coverage"], run.metrics["mase"]) == (1, 1)


def test_coordinates_name_the_outputs(client):
    grid = GRID.assign_coords(lon=["west", "east"])
    run = client.log("a", actual=grid, predicted=grid, id=grid.lat)
    assert [row["output"] for row in client.pairs(run).pairs] == ["west", "east"] * 2
