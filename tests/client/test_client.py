from argparse import Namespace
from datetime import datetime, timezone
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import evalbook
from tests.support.server import free_port


class Tensor:
    """What the client needs of a PyTorch tensor, which refuses to become an array while it has a gradient."""

    def __init__(self, values, dtype="torch.bfloat16", attached=True):
        self.values, self.dtype, self.attached = values, dtype, attached

    def detach(self):
        return Tensor(self.values, self.dtype, attached=False)

    def cpu(self):
        return self

    def float(self):
        return Tensor(self.values, "torch.float32", self.attached)

    def numpy(self):
        assert (self.attached, self.dtype) == (False, "torch.float32")
        return np.float32(self.values)


@pytest.mark.parametrize(
    "convert",
    [
        list,
        tuple,
        np.uint8,
        np.float16,
        pd.Series,
        pl.Series,
        pa.array,
        Tensor,
        lambda values: [Tensor(value) for value in values],
        lambda values: np.array(values, dtype=">f8")[:, None],
        lambda values: np.repeat(values, 2)[::2],
        lambda values: pd.DataFrame({"y": values}),
        lambda values: pd.Series(values, dtype="Float64"),
    ],
)
def test_any_kind_of_array(client, convert):
    run = client.log("a", actual=convert([4, 8, 9]), predicted=convert([5, 7, 9]))
    assert (run.metrics["mse"], run.n) == (2 / 3, 3)


def test_roles_and_features_keep_their_values(client):
    features = pd.DataFrame(
        {
            "shop": pd.Categorical(["007", "b"]),
            "at": pd.to_datetime(["2026-01-01T01:00", None]).tz_localize("Europe/Paris"),
            "count": pd.array([2**60 + 1, None], dtype="Int64"),
            "flag": [True, False],
            "day": [1, 2],
        }
    )
    params = {
        "depth": np.int64(3),
        "rate": np.float32(0.5),
        "path": Path("x"),
        "layers": (1, 2),
        "nan": float("nan"),
    }
    run = client.log(
        "a",
        actual=[1, 2],
        quantiles={0.1: [0, 0], 0.5: [1, 3]},
        features=features,
        id=["shop", "day"],
        time="day",
        weight=[1, 3],
        params=params,
        tags={"fold": 1},
        evaluated_at=datetime(2026, 1, 1, tzinfo=timezone.utc),
    )
    assert (run.metrics["mae"], run.columns["id"], run.tags, run.evaluated_at) == (
        0.75,
        ["shop", "day"],
        {"fold": "1"},
        "2026-01-01T00:00:00Z",
    )
    assert run.params == {"depth": 3, "rate": 0.5, "path": "x", "layers": [1, 2], "nan": "nan"}
    rows = [list(row.values())[:4] for row in client.pairs(run).pairs]
    assert rows == [["007", "2026-01-01T00:00:00Z", 2**60 + 1, True], ["b", None, None, False]]


def test_a_multi_index_a_namespace_and_a_squeezed_row(client):
    index = pd.MultiIndex.from_tuples([("x", 1)], names=["shop", "day"])
    run = client.log("a", actual=[1], predicted=np.ones((1, 1)).squeeze(), id=index, params=Namespace(lr=0.1))
    assert (run.n, run.columns["id"], run.params) == (1, ["shop", "day"], {"lr": 0.1})


@pytest.mark.parametrize(
    "text",
    [
        "2026-01-31T12:00:00.5Z",
        "2026-01-31T12:00:00.500000000Z",
        "2026-01-31 13:00:00.50+0100",
        "2026-01-31T13:00:00.500+01:00",
        "2026-01-31T07:00:00,5-05",
    ],
)
def test_the_usual_forms_of_a_time(client, text):
    run = client.log("a", actual=[1], predicted=[1], evaluated_at=text)
    assert run.evaluated_at == "2026-01-31T12:00:00.500000Z"


def test_multi_output_arrays(client):
    actual = pd.DataFrame({"low": [0, 0], "high": [0, 0]})
    run = client.log("a", actual=actual, predicted=np.array([[1, 7], [1, 7]]), id=["x", "y"])
    assert run.metrics["rmse"] == 4
    assert client.metrics(run, by="output").to_pandas().set_index("output")["rmse"].to_dict() == {
        "high": 7,
        "low": 1,
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"actual": pd.Series([1, 2]), "predicted": pd.Series([2, 1], index=[1, 0])}, "indexes"),
        ({"actual": pd.Series([1, 2]), "features": pd.DataFrame({"x": [1, 2]}, index=[5, 6])}, "indexes"),
        ({"predicted": [1, 2, 3]}, "shape"),
        ({"predicted": [[1, 2], [3]]}, "differ in length"),
        ({"actual": [np.ones(3), np.ones(3)], "predicted": np.ones((2, 3))}, "Concatenate"),
        ({"id": ["x", None]}, "missing at index 1"),
        ({"group": [1, np.nan]}, "missing at index 1"),
        ({"features": {"x": pd.Series([[1], [2, 3]])}}, "holds lists"),
        ({"features": {"ID": [7, 7]}}, "occurs twice"),
        ({"predicted": [[1, 2], [1, 2]]}, "shape"),
        ({"actual": [], "predicted": []}, "at least one"),
        ({"predicted": [1, float("nan")]}, "index 1"),
        ({"predicted": np.ma.array([1, 2], mask=[False, True])}, "index 1"),
        ({"predicted": [True, 2]}, "not numbers"),
        ({"predicted": None}, "Give `predicted`"),
        ({"id": ["x", "x"]}, "'x'"),
        ({"weight": [1, -1]}, "negative"),
        ({"weight": [0, 0]}, "Every weight"),
        ({"step": "1"}, "step"),
        ({"step": 1.5}, "`step` must be a whole number, not 1.5"),
        ({"evaluated_at": "yesterday"}, "`evaluated_at` is .yesterday.*ISO 8601"),
        ({"evaluated_at": pd.NaT}, "not a time"),
        ({"repeats": "keep"}, "`repeats`: Must be"),
        ({"quantiles": {0.3: [1, 2], 0.1 + 0.2: [1, 2]}}, "level 0.3 twice"),
        ({"quantiles": {"low": [1, 2]}}, "between 0 and 1, not low"),
        ({"quantiles": [[1, 2]]}, "dict from levels"),
        ({"time": [datetime(2026, 1, 1), datetime.now(timezone.utc)]}, "with and without a zone"),
        ({"depth": 3}, "params"),
        ({"name": ""}, "blank"),
    ],
)
def test_wrong_arguments_raise_even_with_no_server(arguments, message, tmp_path):
    given = {
        "name": "a",
        "actual": [1, 2],
        "predicted": [1, 2],
        "url": f"127.0.0.1:{free_port()}",
        **arguments,
    }
    with pytest.raises((TypeError, ValueError), match=message):
        evalbook.log(**given)
    assert not (tmp_path / "spool").exists()


def test_the_pair_cannot_be_given_by_position():
    with pytest.raises(TypeError):
        evalbook.log("a", [1], [2])


def test_the_rest_of_the_api_prints_and_converts(client, tmp_path):
    a = client.log("eu/<ridge>", actual=[4, 8, 9], predicted=[4, 8, 9.0008], features={"x": [1, 1, 2]})
    b = client.edit(
        client.log("b", actual=[4, 8, 9], predicted=[4, 8, 9.0011]), params={"depth": 3}, note="\x1b[2J"
    )
    client.set_alias("champion", "eu/<ridge>")
    gate = client.gate(b, "@champion", rules=[{"metric": "mae", "max": 1e-9}])
    results = [
        a,
        client.runs(),
        client.metrics(a),
        client.explain("eu/<ridge>"),
        client.pairs(a),
        client.compare(a, b, by="x"),
    ]
    results += [
        client.compare_pairs(a, b),
        client.leaderboard(),
        client.summary(),
        client.history(),
        client.projects(),
        client.catalogue(),
        gate,
    ]
    for result in results:
        assert len(result.to_pandas()) == len(result.to_polars()) > 0
        assert ("\n" in repr(result), "<ridge>" in result._repr_html_()) == (True, False)
    assert "2.1333e-7 4.0333e-7" in " ".join(repr(client.compare(a, b)).split())
    assert (bool(gate), client.segments(a, b).segments, list(client.aliases())) == (False, [], ["champion"])
    assert pl.read_parquet(client.download("eu/<ridge>", tmp_path / "a.parquet"))["x"].to_list() == [1, 1, 2]
    client.delete_alias("champion")
    client.delete("eu/<ridge>")
    assert client.runs().to_pandas()["params.depth"].tolist() == [3]


def test_a_gate_takes_numpy_numbers(client):
    run = client.log("a", actual=[1, 2], predicted=[1, 3])
    assert client.gate(run, rules=[{"metric": "mae", "max": np.float32(0.75)}], confidence=np.float64(0.9))
