import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import evalbook
from evalbook import Client, Refused, Unreachable
from evalbook.client import partitions
from tests.support.trouble import Trouble

ROLES = {"actual": "y", "predicted": "p", "id": "k"}


def rows(*ids):
    return {"k": list(ids), "y": [k * 1.5 for k in ids], "p": [k + 0.25 for k in ids]}


def ids_of(client, run):
    return [pair["k"] for pair in client.pairs(run).pairs]


@pytest.fixture
def proxy(client):
    trouble = Trouble(client.transport.url)
    yield trouble
    trouble.become("down")


def test_only_the_attempts_with_receipts_count_and_partitions_keep_their_order(client):
    def dies_half_way():
        yield rows(4)
        raise MemoryError

    with evalbook.open_partitioned("eta", **ROLES) as run:
        remote = pickle.loads(pickle.dumps(run))
        with pytest.raises(MemoryError):
            remote.send(1, dies_half_way())
        receipts = [
            remote.send(3, pl.DataFrame(rows(5))),
            remote.send(1, [pd.DataFrame(rows(3)), rows(), pa.table(rows(4))]),
            remote.send(2, []),
            remote.send(0, rows(2, 1)),
        ]
        remote.send(0, rows(1, 2))  # A speculative attempt that lost.
        result = run.finish(receipts)
    with pytest.raises(Refused, match="is finished"):
        remote.send(0, rows(9))
    whole = client.log("whole", features=rows(2, 1, 3, 4, 5), **ROLES)
    assert (result.n, result.fingerprint, result.metrics) == (5, whole.fingerprint, whole.metrics)
    assert ids_of(client, result) == [2, 1, 3, 4, 5]


def test_attempts_that_draw_one_number_cannot_mix_their_rows(client, monkeypatch):
    monkeypatch.setattr(partitions.secrets, "randbelow", lambda _: 7)
    with client.open_partitioned("eta", **ROLES) as run:
        receipt = run.send(0, [rows(1), rows(2)])
        with pytest.raises(Refused, match="other content"):
            run.send(0, [rows(2), rows(1)])
        assert ids_of(client, run.finish([receipt])) == [1, 2]


@pytest.mark.parametrize(("numbers", "message"), [([0, 2], "1 has no receipt"), ([0, 1, 1], "1 has two")])
def test_each_partition_needs_one_receipt(client, numbers, message):
    with pytest.raises(ValueError, match=message), client.open_partitioned("eta", **ROLES) as run:
        run.finish([run.send(number, rows(k)) for k, number in enumerate(numbers)])
    assert client.runs() == []


def test_a_block_without_a_finish_raises_and_leaves_no_run(client):
    with pytest.raises(RuntimeError, match="not finished"), client.open_partitioned("eta", **ROLES) as run:
        run.send(0, rows(1))
    assert client.runs() == []


def test_the_most_partitions_fit_in_one_finish(client):
    run, most = client.open_partitioned("eta", **ROLES), partitions.PARTITIONS
    with pytest.raises(ValueError, match="at most 40,000 partitions"):
        run.send(most, rows(1))
    first = run.send(most - 1, rows(1)).first
    with pytest.raises(Refused, match="have not arrived"):
        run.finish((number, first + 2 * number, 2) for number in range(most))


def test_many_small_partitions_from_several_threads(client):
    with client.open_partitioned("eta", **ROLES) as run, ThreadPoolExecutor(4) as pool:
        result = run.finish(pool.map(lambda k: run.send(k, rows(k)), range(100)))
    assert ids_of(client, result) == list(range(100))


def test_actuals_can_come_later(client):
    with client.open_partitioned("eta", predicted="p", id=["k"], features=[], dataset="trips") as run:
        assert run.finish([run.send(0, rows(1, 2))]).pending == 2
    client.actuals("trips", id={"k": [1]}, actual=[1])
    assert client.run("eta").metrics["mae"] == 0.25


@pytest.mark.parametrize(("given", "warns"), [({}, True), ({"id": ""}, False), ({"id": "k"}, False)])
def test_a_run_without_ids_gives_a_warning(client, caplog, given, warns):
    with client.open_partitioned("eta", actual="y", predicted="p", **given) as run:
        run.finish([run.send(0, rows(1))])
    assert ("has no ids" in caplog.text) == warns


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({"actual": np.zeros(2)}, TypeError, "`actual` must be the name of a column"),
        ({"quantiles": ["p"]}, TypeError, "`quantiles` must be a dict"),
        ({"predicted": None}, TypeError, "Give `predicted`"),
        ({"actual": None}, TypeError, "give the `dataset`"),
        ({"depth": 3}, TypeError, "Unknown argument 'depth'"),
        ({"strict": False}, ValueError, "cannot be spooled"),
    ],
)
def test_wrong_arguments_open_no_run(client, given, error, message):
    with pytest.raises(error, match=message):
        client.open_partitioned("eta", **ROLES | given)
    assert client.runs() == []


def test_a_run_does_not_overtake_one_that_waits_in_the_spool(client, proxy):
    job = Client(proxy.url)
    assert job.log("eta", actual=[1], predicted=[1]).status == "spooled"
    proxy.become("well")
    with job.open_partitioned("eta", **ROLES) as run:
        assert run.finish([run.send(0, rows(1))]).version == 2


def test_an_outage_that_lasts_raises_and_names_the_run_that_is_left(client, proxy, caplog):
    proxy.become("well")
    run = Client(proxy.url, timeout=1).open_partitioned("eta", **ROLES)
    proxy.become("503")
    with pytest.raises(Unreachable), run:
        run.send(0, rows(1))
    assert f"`evalbook delete {client.runs()[0].id}`" in caplog.text
