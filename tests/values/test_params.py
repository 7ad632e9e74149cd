"""Params lose nothing, and equal settings give equal params."""

import functools
import subprocess
import sys
from collections import namedtuple
from decimal import Decimal

import numpy as np
import pandas as pd
import pydantic
import pytest
from omegaconf import OmegaConf
from scipy import stats
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer


@pytest.fixture
def stored(client):
    return lambda params: client.log("a", actual=[1], predicted=[1], params=params).params


class Optimizer(pydantic.BaseModel):
    lr: float = 0.1
    betas: tuple[float, float] = (0.9, 0.99)


class Settings(pydantic.BaseModel):
    optimizer: Optimizer = Optimizer()
    password: pydantic.SecretStr = pydantic.SecretStr("hunter2")
    token: str = pydantic.Field("hunter2", exclude=True)


class Config:
    depth = 3

    def __init__(self, rate):
        self.rate, self._cache, self.api_key = rate, {}, "hunter2"

    def describe(self):
        return self.rate


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ([np.inf, -np.inf, np.nan, np.float32("inf"), None], ["inf", "-inf", "nan", "inf", None]),
        (2**127 + 1, str(2**127 + 1)),
        ([np.float32(0.1), np.float16(0.1), np.array(0.1, "f4")], [0.1] * 3),
        (np.float32([[0.1, 1e-7]]), [[0.1, 1e-7]]),
        ([Decimal("0.1"), Decimal(2**63 + 1)], [0.1, 2**63 + 1]),
        (Decimal("0.12345678901234567890123"), "0.12345678901234567890123"),
        ({"b", 10, "a", 9}, [9, 10, "a", "b"]),
        ({1: "x", "1": "y"}, [[1, "x"], ["1", "y"]]),
        (pd.Series({"lr": 0.1}, dtype="f4"), {"lr": 0.1}),
        (pd.Series([3, 4]), [3, 4]),
        (pd.Series([3, 4], ["a", "a"]), [["a", 3], ["a", 4]]),
        (namedtuple("Shape", "rows columns")(1, 2), {"rows": 1, "columns": 2}),
        (np.datetime64("2026-01-01T00:00:00.000000001"), "2026-01-01T00:00:00.000000001"),
        (Ridge(alpha=2, solver="svd"), "Ridge(alpha=2, solver='svd')"),
        (Config(0.5), "Config(api_key='***', depth=3, rate=0.5)"),
    ],
)
def test_a_param_keeps_its_value(stored, given, expected):
    assert stored({"x": given}) == {"x": expected}


def test_omegaconf(stored):
    written = {"layers": [1, {"n": "${lr}"}, "???"], "lr": 0.1, "path": "???", "out": "${hydra:run.dir}"}
    written |= {"lost": "${nowhere}"}
    assert stored(OmegaConf.create(written)) == written | {"layers": [1, {"n": 0.1}, "???"]}


def test_objects_stand_for_their_settings(stored):
    assert stored(Settings()) == {"optimizer": {"lr": 0.1, "betas": [0.9, 0.99]}, "password": "**********"}
    assert stored(pd.Series({"lr": 0.1, "loss": "l1"})) == {"lr": 0.1, "loss": "l1"}
    assert stored(Config(0.5)) == {"api_key": "***", "depth": 3, "rate": 0.5}
    assert stored(Ridge(alpha=2)) == Ridge(alpha=2).get_params()


def test_objects_that_all_hold_each_other_are_described_briefly(stored):
    nodes = [Config(None) for _ in range(50)]
    for node in nodes:
        node.rate = list(nodes)
    assert len(stored({"x": nodes[0]})["x"]) < 5000


def test_an_object_that_holds_itself(stored):
    config, entries = Config(None), {}
    config.rate, entries["self"] = config, entries
    assert stored({"a": config, "b": entries}) == {
        "a": "Config(api_key='***', depth=3, rate=...)",
        "b": {"self": "..."},
    }


@pytest.mark.parametrize(
    "make",
    [
        lambda n: FunctionTransformer(lambda x: x + n),
        lambda n: FunctionTransformer((lambda x: x + 1) if n == 1 else (lambda x: x + 2)),
        lambda n: FunctionTransformer((lambda x: np.sin(x)) if n == 1 else (lambda x: np.cos(x))),
        lambda n: FunctionTransformer(functools.partial(np.round, decimals=n)),
        lambda n: FunctionTransformer(Config(n).describe),
        lambda n: FunctionTransformer(stats.norm(n).cdf),
        lambda n: Ridge(random_state=np.random.RandomState(n)),
        lambda n: Ridge(alpha=np.insert(np.ones(9000), 8000, n)),
        lambda n: ColumnTransformer([("a", "drop", [*range(2000), n, *range(100)])]),
    ],
)
def test_pipelines_have_equal_params_only_if_they_are_equal(stored, make):
    pipelines = [make_pipeline(make(n), Ridge()) for n in (1, 1, 2)]
    a, same, other = (stored({"model": each}) for each in pipelines)
    assert a == same != other
    a, same, other = (stored(each.get_params()) for each in pipelines)
    assert a == same != other


def test_params_are_the_same_in_another_process():
    program = (
        "from evalbook.client.inputs.values import plain;"
        "print(plain([lambda x: [y for y in x if y in {'a', 'b', 'c'}], set('abcdef'), object(), print]))"
    )
    assert len({subprocess.check_output([sys.executable, "-c", program]) for _ in range(3)}) == 1
