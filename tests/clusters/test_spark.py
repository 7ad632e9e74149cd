"""log_spark on real PySpark, whose executors have only the files of evalbook-client."""

import datetime as dt
import os
import re
import shutil
import sys
import threading
import tomllib
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import evalbook
from evalbook import Client, Refused
from tests.support.server import wait_until
from tests.support.trouble import Trouble

pyspark = pytest.importorskip("pyspark", reason="PySpark is not installed: pip install pyspark")

ROOT = Path(__file__).parents[2]
SERVER_LIBRARIES = ["flask", "sqlalchemy", "polars", "scipy", "marshmallow", "msgspec", "blake3"]
PAIR = {"actual": "y", "predicted": "p"}


def client_alone(folder):
    """A folder that gives evalbook-client, and makes importing a library of the server fail."""
    build = tomllib.loads((ROOT / "client/pyproject.toml").read_text())["tool"]["hatch"]["build"]
    (folder / "evalbook").mkdir()
    for source, target in build["targets"]["wheel"]["force-include"].items():
        (folder / target).symlink_to((ROOT / "client" / source).resolve())
    for name in SERVER_LIBRARIES:
        (folder / f"{name}.py").write_text(f"raise ModuleNotFoundError('No {name} on executors.')")
    return folder


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    """Where Spark writes its log, and the events that its UI is made of."""
    return tmp_path_factory.mktemp("records")


@pytest.fixture(scope="module")
def spark(tmp_path_factory, records):
    if not shutil.which("java"):
        pytest.skip("Java is not installed: apt-get install default-jre-headless")
    work = tmp_path_factory.mktemp("spark")
    (work / "log4j2.properties").write_text(
        "rootLogger.level=info\nrootLogger.appenderRef.file.ref=file\n"
        f"appender.file.type=File\nappender.file.name=file\nappender.file.fileName={records}/spark.log\n"
    )
    settings = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",  # It starts sooner.
        "spark.eventLog.enabled": "true",
        "spark.eventLog.compress": "false",
        "spark.eventLog.dir": str(records),
        "spark.sql.warehouse.dir": str(work),
        "spark.sql.session.timeZone": "Asia/Tokyo",
        "spark.sql.shuffle.partitions": "3",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("SPARK_CONF_DIR", str(work))
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("PYTHONPATH", str(client_alone(tmp_path_factory.mktemp("executors"))))
        session = pyspark.sql.SparkSession.builder.master("local[2,3]").config(map=settings).getOrCreate()
    java = session.sparkContext._gateway.proc
    yield session
    session.stop()
    java.stdin.close()
    java.wait(30)


def trips(spark, rows=1000, partitions=4):
    return spark.range(0, rows, 1, partitions).selectExpr("id as trip", "sin(id) as y", "cos(id) as p")


def same_by_log(client, table, **roles):
    return client.log("local", **PAIR, features=table, **roles)


def assert_same(client, run, expected, folder):
    assert (run.n, run.fingerprint, run.metrics) == (expected.n, expected.fingerprint, expected.metrics)
    ours, theirs = (
        pq.read_table(client.download(each, folder / f"{each.id}.parquet")) for each in (run, expected)
    )
    assert ours.schema == theirs.schema
    assert [name for name in ours.column_names if ours[name] != theirs[name]] == []


def test_the_recipe(spark, client, capsys, tmp_path):
    df = trips(spark)
    exec(re.findall(r"```python\n(.*?)```", (ROOT / "docs/spark.md").read_text(), re.DOTALL)[0], {"df": df})
    assert capsys.readouterr().out.startswith("1000 0.")
    assert_same(client, client.run("eta"), same_by_log(client, df.toArrow(), id="trip"), tmp_path)


def test_executors_cannot_import_the_server(spark):
    names = [*SERVER_LIBRARIES, "evalbook.store", "evalbook.client"]

    def importable(_):
        for name in names:
            try:
                __import__(name)
                yield pa.record_batch({"name": [name]})
            except ImportError:
                pass

    found = spark.range(0, 1, 1, 1).mapInArrow(importable, "name string").collect()
    assert [row.name for row in found] == ["evalbook.client"]


def test_a_task_that_dies_half_way_and_comes_back_in_another_order_counts_once(spark, client, tmp_path):
    url, project, sent = client.transport.url, client.project, tmp_path / "sent"

    def unsteady(batches):
        import time

        attempt = pyspark.TaskContext.get().attemptNumber()
        table = pa.Table.from_batches(batches)
        if pyspark.TaskContext.get().partitionId() == 1 and attempt == 0:
            yield from table.slice(0, 580_000).to_batches(10_000)
            reader = Client(url, project=project)
            for _ in range(600):  # Until both this attempt and the other partition have sent a batch.
                if reader.runs("status = 'open'")[0].n >= 1_100_000:
                    sent.touch()
                    break
                time.sleep(0.05)
            os._exit(1)
        yield from (table[::-1] if attempt else table).to_batches(10_000)

    steady = trips(spark, 1_200_000, 2)
    run = client.log_spark(steady.mapInArrow(unsteady, steady.schema), "eta", **PAIR, id="trip")
    assert sent.exists()
    table = steady.toArrow()
    final = pa.concat_tables([table[:600_000], table[600_000:][::-1]])
    assert_same(client, run, same_by_log(client, final, id="trip"), tmp_path)
    assert run.fingerprint == same_by_log(client, table, id="trip").fingerprint


def test_a_failed_job_leaves_no_run(spark, client):
    df = trips(spark).selectExpr("*", "if(trip = 999, raise_error('the model broke'), 1) as x")
    with pytest.raises(Exception, match="the model broke"):
        client.log_spark(df, "eta", **PAIR, id="trip")
    assert client.runs() == []


def test_wrong_values_raise_as_they_do_in_log_and_leave_no_run(spark, client):
    df = trips(spark, 10, 2)
    with pytest.raises(ValueError, match=r"^In partition 1: `y` is missing or not finite at index 2\."):
        client.log_spark(df.selectExpr("if(trip = 7, null, y) as y", "p"), "eta", **PAIR)
    with pytest.raises(Refused, match=r"^In partition 0: .* cannot be put in time order") as refusal:
        client.log_spark(df.coalesce(1).selectExpr("*", "'soon' as t"), "eta", **PAIR, time="t")
    assert (refusal.value.status, refusal.value.code) == (422, "invalid_time")
    with pytest.raises(Refused, match="must be unique"):
        client.log_spark(df.union(df), "eta", **PAIR, id="trip")
    with pytest.raises(Refused, match="The pairs are empty"):
        client.log_spark(df.where("trip < 0"), "eta", **PAIR)
    assert client.runs() == []


@pytest.mark.parametrize(
    ("more", "error", "message"),
    [
        ({"id": "tripp"}, ValueError, "Did you mean 'trip'"),
        ({"features": ["parts"]}, TypeError, "is of type array<double>"),
        ({}, ValueError, "Two columns are called 'x'"),
    ],
)
def test_mistakes_raise_before_the_server_is_asked(spark, client, monkeypatch, more, error, message):
    df = trips(spark).selectExpr("*", "array(y, p) as parts", "1 as x", "2 as x")
    monkeypatch.setattr(client.transport, "call", None)
    with pytest.raises(error, match=message):
        client.log_spark(df, "eta", **PAIR, **more)


def test_types_gaps_and_odd_names(spark, client, tmp_path):
    from pyspark.ml.linalg import Vectors, VectorUDT

    noon = dt.datetime(2026, 3, 29, 12)
    features = {
        "a.b": ("decimal(9,2)", Decimal("1.25")),
        "back`tick": ("float", 0.1),
        "with space": ("long", 2**60 + 1),
        "größe": ("tinyint", 3),
        "Y": ("boolean", True),
        "c0": ("string", "north"),
        "day": ("date", noon.date()),
        "instant": ("timestamp", noon.replace(tzinfo=dt.UTC)),
        "wall": ("timestamp_ntz", noon),
        "took": ("interval day to second", dt.timedelta(seconds=90)),
        "nothing": ("void", None),
    }
    kinds = ", ".join(f"c{place} {kind}" for place, (kind, _) in enumerate(features.values()))
    schema = pyspark.sql.types.StructType.fromDDL(f"k decimal(38,0), y decimal(9,3), p float, {kinds}")
    schema.add("vector", VectorUDT()).add("parts", pyspark.sql.types.StructType.fromDDL("a int"))
    full, gaps = [value for _, value in features.values()], [None] * len(features)

    def row(key, actual, cells):
        return (Decimal(key), actual and Decimal(actual), 0.1, *cells, Vectors.dense([1, 2]), (1,))

    partitions = [
        [row(1, "1.5", full)],
        [],
        [row(10**30, "2.5", gaps)],
        [row(3, None, gaps)],
        [row(4, "3.125", full), row(5, "4", gaps)],
    ]
    rows = spark.sparkContext.parallelize(partitions, len(partitions)).flatMap(lambda part: part)
    plain = ["k", "y", "p", *features]
    df = spark.createDataFrame(rows, schema)
    table = df.drop("vector", "parts").toArrow().rename_columns(plain)
    run = client.log_spark(df.toDF(*plain, "vector", "parts"), "eta", **PAIR, id="k", missing="drop")
    assert (run.n, run.dropped) == (4, 1)
    assert_same(client, run, same_by_log(client, table, id="k", missing="drop"), tmp_path)
    first, second, third, _ = client.pairs(run).pairs
    assert (second["k"], first["a.b"], first["with space"]) == (str(10**30), 1.25, 2**60 + 1)
    assert (first["instant"], first["wall"]) == ("2026-03-29T12:00:00Z", "2026-03-29T12:00:00")
    assert (first["took"], third["took"], third["day"]) == (90, 90, "2026-03-29")


def test_roles_labels_and_sorted_rows_without_ids(spark, client, tmp_path, caplog):
    extra = ["trip % 5 + 1 as w", "trip % 7 as g", "p - 1 as low", "p + 1 as high", "'x' as unwanted"]
    df = trips(spark).selectExpr("*", *extra).orderBy("y")
    roles = {"weight": "w", "group": "g", "quantiles": {0.1: "low", 0.9: "high"}, "id": ""}
    run = evalbook.log_spark(df, "eta", **PAIR, **roles, features=["trip"], params={"depth": 3})
    assert_same(client, run, same_by_log(client, df.drop("unwanted").toArrow(), **roles), tmp_path)
    assert run.params == {"depth": 3}
    assert "no ids" not in caplog.text


def test_an_outage_is_waited_out_and_the_token_is_in_none_of_sparks_records(spark, client, records):
    proxy, token = Trouble(client.transport.url), f"secret-{os.urandom(8).hex()}"
    proxy.become("well")

    def batches_asked():
        return sum("/batches/" in path for path in proxy.paths)

    def outage():
        wait_until(batches_asked)
        proxy.become("503")
        asked = batches_asked()
        wait_until(lambda: batches_asked() > asked + 3)
        proxy.become("well")

    thread = threading.Thread(target=outage)
    thread.start()
    try:
        run = evalbook.log_spark(trips(spark, 80, 8), "eta", **PAIR, id="trip", url=proxy.url, token=token)
    finally:
        thread.join()
        proxy.become("down")
    assert run.n == 80
    assert batches_asked() > 8
    assert set(proxy.authorizations) == {f"Bearer {token}"}
    with pytest.raises(ValueError, match="missing"):  # The server has no tokens, and ignores this one.
        evalbook.log_spark(trips(spark, 1, 1).selectExpr("y", "null as p"), "bad", **PAIR, token=token)
    written = [path.read_text(errors="replace") for path in records.rglob("*") if path.is_file()]
    assert sum("log_to_evalbook" in text for text in written) >= 2
    assert not any(token in text for text in written)
